//! `docker compose up`, from a copy of `docker/` that has the binary under test.

use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::image::TOOLS_IMAGE;
use crate::support::{
    CheckedReplace, CommandOutput, Project, get_repository_path, wait_until,
    wait_until_with_timeout,
};

/// The nightly job includes a search, which a loaded machine prolongs.
const JOB_TIMEOUT: Duration = Duration::from_secs(600);

struct Compose {
    project: Project,
    name: String,
}

impl Compose {
    fn run(&self, arguments: &str) -> CommandOutput {
        // Debian 12 has only the older, separate program.
        let is_plugin =
            CommandOutput::from_command(Command::new("docker").args(["compose", "version"])).code
                == Some(0);
        let mut command = Command::new(if is_plugin {
            "docker"
        } else {
            "docker-compose"
        });
        command
            .args(is_plugin.then_some("compose"))
            .args(["--project-name", &self.name])
            .args(arguments.split(' '));
        command.envs([
            ("BASE", &**TOOLS_IMAGE),
            ("BUILDER", &TOOLS_IMAGE),
            ("PACKAGES", "gcc"),
            ("PERFBISECT_PORT", "127.0.0.1:"),
        ]);
        CommandOutput::from_command(command.current_dir(self.project.root.join("docker")))
    }

    fn read_stdout(&self, arguments: &str) -> String {
        self.run(arguments).assert_exit_code(0).stdout.trim().into()
    }

    /// Starts a new container, and returns its dashboard's address.
    fn start_container(&self) -> String {
        self.read_stdout("up --build --detach");
        format!("http://{}", self.read_stdout("port perfbisect 8080"))
    }
}

impl Drop for Compose {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.run("logs").stdout);
        }
        self.run("down --volumes --rmi local");
        Command::new("docker")
            .args([
                "image",
                "prune",
                "-f",
                "--filter=label=perfbisect.stage=builder",
            ])
            .output()
            .ok();
    }
}

#[test]
fn nightly_job_results_persist_across_containers() {
    let compose = Compose {
        project: Project::new(),
        name: format!("perfbisect-test-{}", std::process::id()),
    };
    let project = &compose.project;
    let docker = get_repository_path("docker");
    let binary = env!("CARGO_BIN_EXE_perfbisect");
    project.run_shell(&format!(
        "cp -r {docker:?} docker; strip {binary:?} -o docker/perfbisect"
    ));
    let config = "docker/config/nightly.yaml";
    project.write(
        config,
        project
            .read(config)
            .replace_once("0 2 * * *", "'*/5 * * * * *'"),
    );
    assert!(
        compose
            .read_stdout("-f compose.yaml -f compose.gpu.yaml config")
            .contains("driver: nvidia")
    );

    #[expect(deprecated, reason = "no request here uses TLS")]
    rustls::crypto::ring::default_provider()
        .install_default()
        .ok();
    let client = reqwest::blocking::Client::builder()
        .no_proxy()
        .build()
        .unwrap();
    let url = compose.start_container();
    wait_until("the service responds", || {
        client
            .get(format!("{url}/healthz"))
            .send()
            .is_ok_and(|response| response.status() == 200)
    });
    assert_eq!(client.get(&url).send().unwrap().status(), 401);
    assert_eq!(compose.read_stdout("exec -T perfbisect id -u"), "10001");
    let token = compose.read_stdout("exec -T perfbisect cat /var/lib/perfbisect/token");
    let fetch_text = |url: String| {
        client
            .get(url)
            .bearer_auth(&token)
            .send()
            .and_then(|response| response.text())
            .unwrap_or_default()
    };
    let fetch_job =
        || serde_json::from_str::<Value>(&fetch_text(format!("{url}/api/jobs/1"))).unwrap();
    wait_until("the nightly job is tracked", || {
        fetch_job()["tracked"] == true
    });
    wait_until_with_timeout("the nightly job has finished", JOB_TIMEOUT, || {
        fetch_job()["state"] != "running"
    });
    assert_eq!(fetch_job()["state"], "done", "{:#}", fetch_job());
    let health_command = format!(
        "docker inspect --format '{{{{.State.Health.Status}}}}' {}",
        compose.read_stdout("ps -q")
    );
    wait_until("the container is healthy", || {
        project.run_shell(&health_command) == "healthy"
    });

    compose.read_stdout("down");
    let url = compose.start_container();
    wait_until("the regression is shown", || {
        fetch_text(url.clone()).contains("1 open regression")
    });
    let overview = fetch_text(url);
    assert!(
        overview.contains("<code>total</code>") && overview.contains("-ftree-"),
        "{overview}"
    );
}
