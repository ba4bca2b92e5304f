//! Only a user accepts a regression, and only a faster cell fixes one.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::browser::Browser;
use crate::fixture::{FAST, SLOW, SUITE, WATCH, assert_events, create_project};
use crate::receiver::WebhookReceiver;
use crate::server::{TestServer, fetch_status};
use crate::support::{CheckedReplace, Project, get_column, get_repository_path};

#[test]
fn slowdown_with_changed_output_is_notified_and_stays_open() {
    let receiver = WebhookReceiver::start();
    let project = create_project(&receiver, "search: false");
    let server = project.start_service();
    server.run_suite_job("done");
    project.commit_program(SLOW, 2);
    server.run_suite_job("done");
    let message = receiver.wait_for_notification(1);
    assert_events(&message, &["regression"]);
    assert!(
        message["title"].as_str().unwrap().contains("x slower"),
        "{message:#}"
    );
    assert!(
        message["text"]
            .as_str()
            .unwrap()
            .contains("The output differs too"),
        "{message:#}"
    );
    server.run_suite_job("done");
    assert_eq!(
        (
            &server.get_json("/regressions/1")["state"],
            server.count_notifications()
        ),
        (&json!("new"), 1)
    );
    project.commit_program(FAST, 2);
    server.run_suite_job("done");
    assert_events(&receiver.wait_for_notification(2), &["fixed"]);
    assert_eq!(
        get_column(&server.get_json("/regressions")["regressions"], "state"),
        ["new", "fixed"]
    );
    project.commit_program(FAST, 1);
    server.run_suite_job("done");
    assert!(
        receiver.wait_for_notification(3)["title"]
            .as_str()
            .unwrap()
            .contains("Fixed: sleep produces different output")
    );
}

#[test]
fn accepting_changed_output_keeps_earlier_slowdown_open() {
    let receiver = WebhookReceiver::start();
    let project = create_project(&receiver, "search: false");
    let server = project.start_service();
    for (milliseconds, checksum) in [(FAST, 1), (SLOW, 1), (SLOW, 2)] {
        project.commit_program(milliseconds, checksum);
        server.run_suite_job("done");
    }
    assert!(
        receiver.wait_for_notification(2)["title"]
            .as_str()
            .unwrap()
            .contains("produces different output")
    );
    server.post_json("/regressions/2", json!({"state": "accepted"}));
    server.run_suite_job("done");
    assert_eq!(
        (
            &server.get_json("/regressions/1")["state"],
            server.count_notifications()
        ),
        (&json!("new"), 2)
    );
    project.commit_program(FAST, 2);
    server.run_suite_job("done");
    assert_events(&receiver.wait_for_notification(3), &["fixed"]);
}

#[test]
fn renamed_workload_supersedes_regression_which_can_be_reopened() {
    let receiver = WebhookReceiver::start();
    let project = create_project(&receiver, "search: false");
    let server = project.start_service();
    server.run_suite_job("done");
    project.commit_program(SLOW, 1);
    server.run_suite_job("done");
    project.write(
        "perfbisect.yaml",
        SUITE.replace_once("name: sleep", "name: renamed"),
    );
    server.run_suite_job("done");
    assert_events(&receiver.wait_for_notification(2), &["superseded"]);
    assert_eq!(
        fetch_status(
            server
                .build_request("POST /api/regressions/1")
                .json(&json!({"state": "fixed"}))
        ),
        400
    );

    let browser = Browser::start();
    browser.sign_in(&server);
    browser
        .wait_for_text("Superseded this week without a fix")
        .click_text("x slower")
        .wait_for_text("the suite no longer has sleep");
    browser
        .click_text("Reopen")
        .wait_for_text("Accept the change");
    server.run_suite_job("done");
    assert_eq!(
        (
            &server.get_json("/regressions/1")["state"],
            server.count_notifications()
        ),
        (&json!("new"), 2)
    );
}

#[test]
fn reopening_an_accepted_regression_restores_its_anchor() {
    let receiver = WebhookReceiver::start();
    let project = create_project(&receiver, "search: false");
    let server = project.start_service();
    let run_suite = || server.get_json(&format!("/runs/{}", server.run_suite_job("done")["run"]));
    run_suite();
    project.commit_program(SLOW, 1);
    run_suite();
    project
        .run_perfbisect("history accept 2")
        .assert_exit_code(0);
    assert_eq!(server.get_json("/regressions/1")["state"], "accepted");
    assert_eq!(
        get_column(&run_suite()["comparisons"], "verdict"),
        ["identical"]
    );

    assert_eq!(
        server.post_json("/regressions/1", json!({"state": "new"}))["state"],
        "new"
    );
    let run = run_suite();
    assert_eq!(get_column(&run["comparisons"], "verdict"), ["regressed"]);
    assert!(
        run["comparisons"][0]["baseline"]
            .as_str()
            .unwrap()
            .ends_with("of run 1"),
        "{run:#}"
    );
    project.commit_program(FAST, 1);
    run_suite();
    assert_events(&receiver.wait_for_notification(2), &["fixed"]);
}

#[test]
fn slower_baseline_supersedes_regression() {
    let receiver = WebhookReceiver::start();
    let project = create_project(&receiver, &format!("{WATCH}, search: false"));
    project.write(
        "perfbisect.yaml",
        format!("{SUITE}matrix: {{flags: {{two: -DLEVEL=2, three: -DLEVEL=3}}}}\n"),
    );
    project.commit_program(&format!("LEVEL == 2 ? {FAST} : {SLOW}"), 1);
    let server = project.start_service();
    server.wait_for_job(1, "done");
    project.commit_program(SLOW, 1);
    server.run_suite_job("done");
    let message = receiver.wait_for_notification(2);
    assert_events(&message, &["regression", "superseded"]);
    assert!(
        message["text"].as_str().unwrap().contains("got slower"),
        "{message:#}"
    );
}

#[test]
fn unverified_series_restart_is_notified() {
    let receiver = WebhookReceiver::start();
    let project = create_project(&receiver, "search: false");
    let server = project.start_service();
    server.run_suite_job("done");
    project.write(
        "perfbisect.yaml",
        SUITE.replace_once(
            "sources: [sleep.c]",
            "build: cc sleep.c -o other, run: ./other",
        ),
    );
    project.commit_program(SLOW, 1);
    server.run_suite_job("done");
    assert_events(&receiver.wait_for_notification(1), &["restarted"]);
}

#[test]
fn contradicted_reused_verdict_is_notified_and_shown() {
    let receiver = WebhookReceiver::start();
    let project = create_project(&receiver, "search: false, recheck_share: 1");
    project.write(
        "perfbisect.yaml",
        format!("{SUITE}matrix: {{flags: {{one: -DLEVEL=1, two: -DLEVEL=2}}}}\n"),
    );
    // No fingerprint includes the priority that a process inherits.
    project.commit_program(&format!("LEVEL == 2 && nice(0) == 19 ? {SLOW} : {FAST}"), 1);
    project.start_service().run_suite_job("done");
    let service = project.service_command();
    let mut command = std::process::Command::new("nice");
    command
        .args(["-n", "19"])
        .arg(service.get_program())
        .args(service.get_args())
        .current_dir(&project.root);
    let server = TestServer::start(
        &project,
        command.env("PERFBISECT_STORE", project.get_store_path()),
    );
    server.run_suite_job("done");
    assert_events(
        &receiver.wait_for_notification(1),
        &["regression", "mismatch"],
    );
    assert!(
        server
            .get_text("/")
            .contains("a reused verdict was contradicted")
    );
    assert!(
        server
            .get_text("/runs/2")
            .contains("mismatch: expected unchanged")
    );
}

/// `results-1-service.db.zst` is a store of the first release, whose service set two regressions to
/// `accepted` automatically: a slowdown with changed output, and a slowdown whose workload was
/// renamed. A user accepted the third.
#[test]
fn legacy_automatic_acceptances_are_superseded_and_can_be_reopened() {
    let project = Project::with_files(&[("../nightly.yaml", "suites: []")]);
    let archive = get_repository_path("tests/data/stored/results-1-service.db.zst");
    project.run_shell(&format!(
        "mkdir ../store; zstd -qd {archive:?} -o ../store/results.db; chmod u+w ../store/results.db"
    ));
    let server = project.start_service();
    let get_states = |server: &TestServer| {
        [1, 2, 3].map(|id| server.get_json(&format!("/regressions/{id}"))["state"].clone())
    };
    assert_eq!(
        get_states(&server),
        ["superseded", "superseded", "accepted"]
    );
    assert!(server.get_text("/regressions/1").contains("x slower"));
    assert_eq!(server.get_json("/regressions/2")["note"], "Seen by a user");
    let verdicts: Vec<_> = server.get_json("/series/1")["points"]
        .as_array()
        .unwrap()
        .iter()
        .map(|point| point["verdict"].clone())
        .collect();
    assert_eq!(
        verdicts,
        [
            json!(null),
            json!("wrong-output"),
            json!("identical"),
            json!("regressed")
        ]
    );

    server.post_json("/regressions/1", json!({"state": "new"}));
    server.stop(Signal::SIGTERM);
    assert_eq!(
        get_states(&project.start_service()),
        ["new", "superseded", "accepted"]
    );
}
