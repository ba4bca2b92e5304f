//! A repository with one sleeping program, which a service runs on request.

use serde_json::Value;

use crate::receiver::WebhookReceiver;
use crate::support::{Project, get_column};

pub(crate) const SUITE: &str =
    "name: app\nthreshold: 40%\nworkloads: [{name: sleep, sources: [sleep.c]}]\n";
pub(crate) const FAST: &str = "10";
pub(crate) const SLOW: &str = "80";
/// The service builds the branch's tip. It polls only once, at its start, and that queues job 1.
pub(crate) const WATCH: &str = "watch: main, poll: 1h";

pub(crate) fn create_project(receiver: &WebhookReceiver, settings: &str) -> Project {
    let project = Project::with_files(&[
        ("perfbisect.yaml", SUITE),
        ("../nightly.yaml", &receiver.format_config(settings)),
    ]);
    project.commit_program(FAST, 1);
    project
}

impl Project {
    /// Commits a program that sleeps for the C expression `milliseconds` and prints `checksum`.
    /// Returns the hash.
    pub(crate) fn commit_program(&self, milliseconds: &str, checksum: u32) -> String {
        let body = format!("usleep(1000 * ({milliseconds})); puts(\"checksum={checksum}\");");
        self.write(
            "sleep.c",
            format!("#include <stdio.h>\n#include <unistd.h>\nint main(void) {{ {body} }}\n"),
        );
        self.commit_all(&format!("Sleep for {milliseconds} ms and print {checksum}"))
    }
}

/// Asserts the events of a notification's items.
#[track_caller]
pub(crate) fn assert_events(message: &Value, expected: &[&str]) {
    assert_eq!(
        get_column(&message["items"], "event"),
        expected,
        "{message:#}"
    );
}

/// Asserts that `commit` is the only culprit commit of the notification's first item.
#[track_caller]
pub(crate) fn assert_culprit(message: &Value, commit: &str) {
    let culprits = message["items"][0]["culprits"].as_array().unwrap().iter();
    let commits: Vec<_> = culprits
        .filter(|culprit| culprit["kind"] == "commit")
        .map(|culprit| &culprit["name"])
        .collect();
    assert_eq!(commits, [commit], "{message:#}");
}
