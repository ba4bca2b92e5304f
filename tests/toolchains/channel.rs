//! A conda channel on the loopback interface whose `gcc@1` and `gcc@2` are scripts around the
//! machine's gcc.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::support::Project;

/// How package downloads behave.
#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) enum NetworkState {
    Healthy,
    Truncating,
    /// Serves another package's bytes.
    Swapped,
    /// Sends half of the body, then blocks while this state lasts.
    Stalled,
    /// Nothing is served, not even the index.
    Down,
}

pub(crate) struct MockChannel {
    pub url: String,
    state: Arc<Mutex<(NetworkState, usize)>>,
    files: Project,
}

impl MockChannel {
    pub(crate) fn start() -> MockChannel {
        let empty = r#"{"packages": {}}"#;
        let files = Project::with_files(&[
            ("noarch/repodata.json", empty),
            ("linux-64/repodata.json", empty),
        ]);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new((NetworkState::Healthy, 0)));
        let root = files.root.clone();
        let shared = state.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let root = root.clone();
                let shared = shared.clone();
                std::thread::spawn(move || handle_request(stream, &root, &shared));
            }
        });
        let channel = MockChannel { url, state, files };
        for version in ["1.5.0", "2.1.0"].iter() {
            channel.publish_release(version, "");
        }
        channel
    }

    /// Adds a release whose default flags are `flags`.
    pub(crate) fn publish_release(&self, version: &str, flags: &str) {
        let files = &self.files;
        let mut index: serde_json::Value =
            serde_json::from_str(&files.read("linux-64/repodata.json")).unwrap();
        for (name, program) in [("gcc_impl_linux-64", "gcc"), ("gxx_impl_linux-64", "g++")] {
            let depends =
                Vec::from_iter((program == "g++").then(|| format!("gcc_impl_linux-64 {version}")));
            let mut record = json!({"name": name, "version": version, "build": "0", "build_number": 0,
                                    "depends": depends, "subdir": "linux-64"});
            let file = format!("{name}-{version}-0.tar.bz2");
            let path = format!("bin/x86_64-conda-linux-gnu-{program}");
            let script =
                format!("#!/bin/sh\n# {version}\nexec /usr/bin/{program} {flags} \"$@\"\n");
            files.write(&format!("new/{path}"), &script);
            files.write("new/info/index.json", record.to_string());
            let size = script.len();
            let checksum = files.run_shell(&format!("sha256sum new/{path}"));
            let entry = json!({"_path": path, "path_type": "hardlink", "size_in_bytes": size, "sha256": checksum[..64]});
            files.write(
                "new/info/paths.json",
                json!({"paths_version": 1, "paths": [entry]}).to_string(),
            );
            let checksum = files.run_shell(&format!(
                "tar -C new -cjf linux-64/{file} bin info; rm -r new; sha256sum linux-64/{file}"
            ));
            record["sha256"] = checksum[..64].into();
            index["packages"][file] = record;
        }
        files.write("linux-64/repodata.json", index.to_string());
    }

    pub(crate) fn set_network_state(&self, network_state: NetworkState) {
        self.state.lock().unwrap().0 = network_state;
    }

    /// The number of package downloads that have started.
    pub(crate) fn get_download_count(&self) -> usize {
        self.state.lock().unwrap().1
    }
}

fn handle_request(
    mut stream: TcpStream,
    root: &Path,
    state: &Mutex<(NetworkState, usize)>,
) -> Option<()> {
    let headers: Vec<_> = BufReader::new(&stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let (method, path) = headers.first()?.split_once(" /")?;
    let mut path = path.split(' ').next()?.to_owned();
    let is_package = path.ends_with(".tar.bz2");
    state.lock().unwrap().1 += usize::from(is_package);
    let network_state = state.lock().unwrap().0;
    (network_state != NetworkState::Down).then_some(())?;
    if network_state == NetworkState::Swapped {
        path = path.replace("1.5.0", "2.1.0");
    }
    let (status, body) =
        std::fs::read(root.join(path)).map_or((404, Vec::new()), |body| (200, body));
    write!(
        stream,
        "HTTP/1.1 {status} -\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    )
    .ok()?;
    let is_truncated = is_package
        && matches!(
            network_state,
            NetworkState::Truncating | NetworkState::Stalled
        );
    let sent_bytes = if method == "HEAD" {
        0
    } else {
        body.len() / if is_truncated { 2 } else { 1 }
    };
    stream.write_all(&body[..sent_bytes]).ok()?;
    while is_truncated && state.lock().unwrap().0 == NetworkState::Stalled {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    Some(())
}
