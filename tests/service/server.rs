//! A running `perfbisect serve`, and requests to it.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};

use crate::support::{Project, wait_until, wait_until_with_timeout};

/// A search on a loaded machine may take minutes.
const JOB_TIMEOUT: Duration = Duration::from_secs(300);

pub(crate) struct TestServer {
    process: Child,
    client: Client,
    log: PathBuf,
    pub url: String,
    pub token: String,
}

impl Project {
    /// The `serve` command, with the `nightly.yaml` next to the project's directory.
    pub(crate) fn service_command(&self) -> Command {
        self.build_command("serve --json --listen 127.0.0.1:0 --config ../nightly.yaml")
    }

    pub(crate) fn start_service(&self) -> TestServer {
        TestServer::start(self, &mut self.service_command())
    }
}

impl TestServer {
    /// `command` must have `--json`. The measurement lock is private to the project, since some
    /// tests hold it for long.
    pub(crate) fn start(project: &Project, command: &mut Command) -> TestServer {
        let log = project.get_sibling_path("service.log");
        command.env("PERFBISECT_LOCK", project.get_sibling_path("lock"));
        command.stdout(Stdio::piped()).stderr(
            std::fs::File::options()
                .create(true)
                .append(true)
                .open(&log)
                .unwrap(),
        );
        let mut process = command.spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        let startup_info: Value = serde_json::from_str(&line)
            .unwrap_or_else(|_| panic!("{}", project.read("../service.log")));
        let port = startup_info["listen"]
            .as_str()
            .unwrap()
            .rsplit_once(':')
            .unwrap()
            .1;
        let token = startup_info["token_file"]
            .as_str()
            .map(|path| project.read(path).trim().to_owned());
        #[expect(deprecated, reason = "no request here uses TLS")]
        rustls::crypto::ring::default_provider()
            .install_default()
            .ok();
        let client = Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .unwrap();
        TestServer {
            process,
            client,
            log,
            url: format!("http://127.0.0.1:{port}"),
            token: token.unwrap_or_default(),
        }
    }

    /// A request such as `GET /runs`, without the token.
    pub(crate) fn build_anonymous_request(&self, line: &str) -> RequestBuilder {
        let (method, path) = line.split_once(' ').unwrap();
        self.client.request(
            method.parse::<Method>().unwrap(),
            format!("{}{path}", self.url),
        )
    }

    pub(crate) fn build_request(&self, line: &str) -> RequestBuilder {
        self.build_anonymous_request(line).bearer_auth(&self.token)
    }

    #[track_caller]
    pub(crate) fn get_text(&self, path: &str) -> String {
        fetch_successful_body(self.build_request(&format!("GET {path}")))
    }

    #[track_caller]
    pub(crate) fn get_json(&self, path: &str) -> Value {
        serde_json::from_str(&self.get_text(&format!("/api{path}"))).unwrap()
    }

    #[track_caller]
    pub(crate) fn post_json(&self, path: &str, body: Value) -> Value {
        serde_json::from_str(&fetch_successful_body(
            self.build_request(&format!("POST /api{path}")).json(&body),
        ))
        .unwrap()
    }

    /// Enqueues the suite `app`, and returns the job id.
    #[track_caller]
    pub(crate) fn submit_job(&self) -> i64 {
        self.post_json("/jobs", json!({"suite": "app"}))["job"]
            .as_i64()
            .unwrap()
    }

    /// Waits until `job` has finished, and asserts its state.
    #[track_caller]
    pub(crate) fn wait_for_job(&self, job: i64, expected_state: &str) -> Value {
        let get_job = || {
            self.build_request(&format!("GET /api/jobs/{job}"))
                .send()
                .unwrap()
                .json::<Value>()
                .unwrap()
        };
        wait_until_with_timeout(&format!("job {job} ends"), JOB_TIMEOUT, || {
            get_job()["ended"].is_string()
        });
        let job = get_job();
        assert_eq!(job["state"], expected_state, "{job:#}");
        job
    }

    /// Runs the suite `app` to completion.
    #[track_caller]
    pub(crate) fn run_suite_job(&self, expected_state: &str) -> Value {
        self.wait_for_job(self.submit_job(), expected_state)
    }

    /// The number of notifications in the feed.
    pub(crate) fn count_notifications(&self) -> usize {
        self.get_text("/feed.atom").matches("<entry>").count()
    }

    /// Sends a signal, and returns the exit code.
    pub(crate) fn stop(mut self, signal: Signal) -> Option<i32> {
        kill(Pid::from_raw(self.process.id() as i32), signal).unwrap();
        wait_until("the service stops", || {
            self.process.try_wait().unwrap().is_some()
        });
        self.process.wait().unwrap().code()
    }
}

impl Drop for TestServer {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
        if std::thread::panicking() {
            eprintln!(
                "--- the service's log\n{}",
                std::fs::read_to_string(&self.log).unwrap_or_default()
            );
        }
    }
}

pub(crate) fn fetch_status(request: RequestBuilder) -> u16 {
    request.send().unwrap().status().as_u16()
}

#[track_caller]
fn fetch_successful_body(request: RequestBuilder) -> String {
    let response = request.send().unwrap();
    let status = response.status();
    let url = response.url().clone();
    let text = response.text().unwrap();
    assert!(status.is_success(), "{url}: {status}: {text}");
    text
}
