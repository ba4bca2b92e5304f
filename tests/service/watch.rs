//! `watch` follows the upstream branch, and searches find the commit that causes the regression at
//! its tip.

use crate::fixture::{FAST, SLOW, SUITE, WATCH, assert_culprit, assert_events, create_project};
use crate::receiver::WebhookReceiver;
use crate::support::{CheckedReplace, CommandOutput};

#[test]
fn clone_follows_upstream_through_revert_and_force_push() {
    let receiver = WebhookReceiver::start();
    let upstream = create_project(&receiver, WATCH);
    upstream.run_shell("git clone -q . ../clone; echo 'broken: [' > ../clone/perfbisect.yaml");
    upstream.write(
        "../nightly.yaml",
        receiver
            .format_config(WATCH)
            .replace_once("target: project", "target: clone"),
    );
    let list_clone = || upstream.run_shell("cd ../clone; find . -type f -exec sha1sum {} + | sort");
    let clone_files = list_clone();
    let server = upstream.start_service();
    server.wait_for_job(1, "done");

    let first_culprit = upstream.commit_program(SLOW, 1);
    server.run_suite_job("done");
    assert_culprit(&receiver.wait_for_notification(1), &first_culprit);
    upstream.commit_program(FAST, 1);
    let last_good = upstream.commit_all("Good");
    server.run_suite_job("done");
    assert_events(&receiver.wait_for_notification(2), &["fixed"]);

    upstream.run_shell("git reset -q --hard HEAD~1");
    let second_culprit = upstream.commit_program(SLOW, 1);
    upstream.commit_all("After");
    upstream.run_shell("git reflog expire --expire=now --all; git gc -q --prune=now");
    let job = server.run_suite_job("done");
    assert_culprit(&receiver.wait_for_notification(3), &second_culprit);
    assert_eq!(
        server.get_json(&format!("/searches/{}", job["searches"][0]))["good"],
        last_good
    );
    assert_eq!(list_clone(), clone_files);
}

#[test]
fn git_url_target_uses_suite_file_of_branch_tip() {
    let receiver = WebhookReceiver::start();
    let upstream = create_project(&receiver, WATCH);
    let target = format!("target: 'file://{}'", upstream.root.display());
    upstream.write(
        "../nightly.yaml",
        receiver
            .format_config(WATCH)
            .replace_once("target: project", &target),
    );
    upstream.write(
        "perfbisect.yaml",
        format!("{SUITE}matrix: {{flags: {{release: -DDELAY={FAST}}}}}\n"),
    );
    upstream.commit_program("DELAY", 1);
    let server = upstream.start_service();
    server.wait_for_job(1, "done");

    upstream.write(
        "perfbisect.yaml",
        format!("{SUITE}matrix: {{flags: {{release: -DDELAY={SLOW}}}}}\n"),
    );
    let culprit = upstream.commit_all("Change the flags");
    upstream.commit_all("After");
    server.run_suite_job("done");
    assert_culprit(&receiver.wait_for_notification(1), &culprit);
}

#[test]
fn wrong_output_and_build_failures_are_bisected_and_fixes_are_notified() {
    let receiver = WebhookReceiver::start();
    let project = create_project(&receiver, WATCH);
    let server = project.start_service();
    server.wait_for_job(1, "done");
    let faults = [
        (FAST, 2, "done", &["regression"][..]),
        ("undeclared", 1, "failed", &["failed", "failed"]),
    ];
    for (index, (milliseconds, checksum, job_state, events)) in faults.into_iter().enumerate() {
        project.commit_all("Before");
        let culprit = project.commit_program(milliseconds, checksum);
        project.commit_all("After");
        server.run_suite_job(job_state);
        let message = receiver.wait_for_notification(2 * index + 1);
        assert_events(&message, events);
        assert_culprit(&message, &culprit);
        assert!(
            server
                .get_text(&format!("/regressions/{}", index + 1))
                .contains(&format!("since commit {}", &culprit[..10]))
        );
        project.commit_program(FAST, 1);
        server.run_suite_job("done");
        assert_events(&receiver.wait_for_notification(2 * index + 2), &["fixed"]);
    }
}

#[test]
fn failed_search_is_reported() {
    let receiver = WebhookReceiver::start();
    let project = create_project(&receiver, WATCH);
    let server = project.start_service();
    server.wait_for_job(1, "done");
    project.run_shell("git checkout -q --orphan rewritten");
    project.commit_program(SLOW, 1);
    project.run_shell("git branch -f main");
    server.run_suite_job("done");
    for text in [
        receiver.wait_for_notification(1)["text"].to_string(),
        server.get_text("/regressions/1"),
    ] {
        assert!(
            text.contains("The search did not find the cause")
                && text.contains("no history in common"),
            "{text}"
        );
    }
}

#[test]
fn unknown_branch_prevents_startup() {
    let receiver = WebhookReceiver::start();
    let project = create_project(&receiver, "");
    project.run_shell("git clone -q . ../clone");
    for target in [
        "project",
        "clone",
        &format!("'file://{}'", project.root.display()),
    ] {
        project.write(
            "../nightly.yaml",
            format!("suites: [{{target: {target}, watch: mian}}]"),
        );
        let outcome =
            CommandOutput::from_command(&mut project.service_command()).assert_exit_code(2);
        outcome
            .assert_output_contains("nightly.yaml:1")
            .assert_output_contains("mian");
    }
}
