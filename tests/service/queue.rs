//! The queue neither loses nor repeats a job, however the service terminates.

use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::create_spin_project;
use crate::receiver::WebhookReceiver;
use crate::support::{CommandOutput, get_column, wait_until};

#[test]
fn jobs_resume_after_sigterm_and_sigkill() {
    let receiver = WebhookReceiver::start();
    let project = create_spin_project(&receiver, "search: false");
    let mut server = project.start_service();
    server.run_suite_job("done");
    project.set_spin_work(20);
    project.block_workload();
    let running = server.submit_job();
    project.wait_until_blocked();
    let queued = server.submit_job();
    assert_eq!(
        server.submit_job(),
        queued,
        "a duplicate request returns the same job"
    );

    for (signal, code, crash_count) in [(Signal::SIGTERM, Some(0), 0), (Signal::SIGKILL, None, 1)] {
        assert_eq!(server.stop(signal), code);
        wait_until("the workload ends with the service", || {
            project.count_leftover_processes() == 0
        });
        server = project.start_service();
        project.wait_until_blocked();
        assert_eq!(
            server.get_json(&format!("/jobs/{running}"))["deaths"],
            crash_count
        );
        assert_eq!(
            get_column(&server.get_json("/jobs")["jobs"], "state"),
            ["queued", "running", "done"]
        );
    }
    project.unblock_workload();
    server.wait_for_job(running, "done");
    server.wait_for_job(queued, "done");
    assert_eq!(receiver.wait_for_notification(1)["event"], "regression");
    assert_eq!(server.count_notifications(), 1);

    let log = project.read("../service.log");
    let lines: Vec<Value> = log
        .lines()
        .map(|line| serde_json::from_str(line).expect(line))
        .collect();
    assert!(
        lines
            .iter()
            .any(|line| line["job"] == running && line["state"] == "done"),
        "{log}"
    );
}

#[test]
fn job_fails_after_repeated_crashes() {
    let receiver = WebhookReceiver::start();
    let project = create_spin_project(&receiver, "");
    project.block_workload();
    let mut server = project.start_service();
    let job = server.submit_job();
    for _ in 0..3 {
        project.wait_until_blocked();
        server.stop(Signal::SIGKILL);
        wait_until("the workload ends with the service", || {
            project.count_leftover_processes() == 0
        });
        server = project.start_service();
    }
    server.wait_for_job(job, "failed");
    assert!(
        receiver.wait_for_notification(1)["text"]
            .as_str()
            .unwrap()
            .contains("crashed 3 times")
    );
}

#[test]
fn running_and_queued_jobs_can_be_cancelled() {
    let receiver = WebhookReceiver::start();
    let project = create_spin_project(&receiver, "");
    project.block_workload();
    let server = project.start_service();
    let running = server.submit_job();
    project.wait_until_blocked();
    for job in [server.submit_job(), running] {
        server.post_json(&format!("/jobs/{job}/cancel"), json!({}));
        server.wait_for_job(job, "cancelled");
    }
    assert_eq!(
        (
            project.count_leftover_processes(),
            server.count_notifications()
        ),
        (0, 0)
    );
    project.unblock_workload();
    server.run_suite_job("done");
}

#[test]
fn cli_waits_for_service_measurement_lock() {
    let receiver = WebhookReceiver::start();
    let project = create_spin_project(&receiver, "");
    project.write(
        "../other/other.c",
        "#include <stdio.h>\nint main(void) { return !fopen(RAN, \"w\"); }\n",
    );
    project.block_workload();
    let server = project.start_service();
    let job = server.submit_job();
    project.wait_until_blocked();

    let mut command = project.build_command(&format!(
        r#"run ../other/other.c --flags='-DRAN=\"{}\"'"#,
        project.get_sibling_path("ran").display()
    ));
    let stderr_file = std::fs::File::create(project.get_sibling_path("stderr")).unwrap();
    let child = command
        .env("PERFBISECT_LOCK", project.get_sibling_path("lock"))
        .stdout(Stdio::piped())
        .stderr(stderr_file)
        .spawn();
    wait_until("the command waits for the lock", || {
        project
            .read("../stderr")
            .contains("Waiting for another perfbisect")
    });
    assert!(!project.get_sibling_path("ran").exists());
    project.unblock_workload();
    CommandOutput::from_child(child.unwrap()).assert_exit_code(0);
    assert!(project.get_sibling_path("ran").exists());
    server.wait_for_job(job, "done");

    CommandOutput::from_command(&mut project.service_command())
        .assert_exit_code(2)
        .assert_output_contains("another service");
}

#[test]
fn webhook_delivery_is_retried_after_restart() {
    let receiver = WebhookReceiver::start();
    let project = create_spin_project(&receiver, "");
    project.write("spin.c", "not C");
    receiver.with_state(|state| state.is_down = true);
    let server = project.start_service();
    server.run_suite_job("failed");
    wait_until("the delivery is retried", || {
        receiver.with_state(|state| state.rejected_count >= 2)
    });
    assert!(server.get_text("/").contains("503"));
    server.stop(Signal::SIGKILL);

    receiver.with_state(|state| state.is_down = false);
    let server = project.start_service();
    assert_eq!(receiver.wait_for_notification(1)["event"], "failed");
    wait_until("no delivery is pending", || {
        server.get_json("/")["undelivered"] == json!([])
    });
}
