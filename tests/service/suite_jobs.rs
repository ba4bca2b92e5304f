//! Schedules, regression states, and failing suite jobs.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::create_spin_project;
use crate::receiver::WebhookReceiver;
use crate::server::fetch_status;
use crate::support::{CheckedReplace, CommandOutput, SPIN, get_column, wait_until};

#[test]
fn schedule_starts_runs() {
    let receiver = WebhookReceiver::start();
    let project = create_spin_project(&receiver, "schedule: '*/2 * * * * *'");
    let server = project.start_service();
    assert_eq!(server.wait_for_job(2, "done")["reason"], "the schedule");
    assert!(server.get_json("/")["suites"][0]["next"].is_string());
}

#[test]
fn missed_runs_are_notified_and_run_once() {
    let receiver = WebhookReceiver::start();
    let project = create_spin_project(&receiver, "schedule: '0 2 1 1 *'");
    let server = project.start_service();
    let store = rusqlite::Connection::open(project.get_store_path().join("results.db")).unwrap();
    let rewind_sql = "UPDATE marks SET value = json_set(value, '$[1]', '2020-06-01T00:00:00Z') WHERE name = \
         'rung app'";
    wait_until("the schedule mark is stored", || {
        store
            .prepare("SELECT 1 FROM marks")
            .unwrap()
            .exists([])
            .unwrap()
    });
    server.stop(Signal::SIGTERM);
    assert_eq!(store.execute(rewind_sql, []).unwrap(), 1);

    let server = project.start_service();
    let message = receiver.wait_for_notification(1);
    assert_eq!(message["event"], "missed");
    assert!(message["title"].as_str().unwrap().contains("never started"));
    server.wait_for_job(1, "done");
    assert_eq!(
        (
            server.get_json("/jobs")["jobs"].as_array().unwrap().len(),
            server.count_notifications()
        ),
        (1, 1)
    );
}

#[test]
fn each_failure_is_notified_once_and_shown_on_overview() {
    let receiver = WebhookReceiver::start();
    let project = create_spin_project(&receiver, "timeout: 20s");
    let server = project.start_service();
    let assert_failure = |count, expected_text: &str| {
        server.run_suite_job("failed");
        let message = receiver.wait_for_notification(count);
        assert!(
            message["event"] == "failed"
                && message["text"].as_str().unwrap().contains(expected_text),
            "{message:#}"
        );
        assert!(server.get_text("/").contains("Run app failed"));
    };
    project.write("spin.c", "int main(void) { return missing; }");
    assert_failure(1, "1 cell failed");
    server.run_suite_job("failed");
    assert_eq!(server.count_notifications(), 1);
    project.run_shell("mv perfbisect.yaml ..");
    assert_failure(2, "has no perfbisect.yaml");
    project.run_shell("mv ../perfbisect.yaml .");
    project.set_spin_work(2);
    server.run_suite_job("done");
    assert_eq!(receiver.wait_for_notification(3)["event"], "fixed");
    assert!(server.get_text("/").contains("Nothing needs attention"));
}

#[test]
fn hanging_run_fails_at_timeout() {
    let receiver = WebhookReceiver::start();
    let project = create_spin_project(&receiver, "timeout: 2s");
    project.block_workload();
    project.start_service().run_suite_job("failed");
    assert_eq!(project.count_leftover_processes(), 0);
    let _server = project.start_service();
    assert!(
        receiver.wait_for_notification(1)["text"]
            .as_str()
            .unwrap()
            .contains("longer than its `timeout`")
    );
}

#[test]
fn notification_is_sent_when_search_budget_is_exhausted() {
    let receiver = WebhookReceiver::start();
    let project = create_spin_project(&receiver, "search_budget: 5s");
    // Only the first two builds succeed; those of a search hang.
    let build = "mkdir BUILT1 || mkdir BUILT2 || sleep 600; cc spin.c -o spin";
    let build = build.replace_every("BUILT", project.get_sibling_path("built").to_str().unwrap());
    let suite = format!("name: app\nworkloads: [{{name: spin, build: '{build}', run: ./spin}}]\n");
    project.write(
        "perfbisect.yaml",
        suite + "matrix: {flags: [-DWORK=1, -DWORK=9]}\n",
    );
    project.write("spin.c", SPIN);
    let server = project.start_service();
    server.run_suite_job("done");
    assert_eq!(
        receiver.wait_for_notification(1)["items"][0]["culprits"],
        json!([])
    );
    assert!(server.get_text("/regressions/1").contains("interrupted"));
    assert_eq!(project.count_leftover_processes(), 0);
}

#[test]
fn deleted_branch_is_notified() {
    let receiver = WebhookReceiver::start();
    let project = create_spin_project(&receiver, "watch: trunk, poll: 1s");
    project.commit_all("Start");
    project.run_shell("git branch trunk");
    let server = project.start_service();
    server.wait_for_job(1, "done");
    project.run_shell("git branch -D trunk");
    assert!(
        receiver.wait_for_notification(1)["text"]
            .as_str()
            .unwrap()
            .contains("trunk")
    );
    assert!(
        server
            .get_text("/")
            .contains("The branch of app cannot be read")
    );
}

#[test]
fn accepted_regression_moves_anchor() {
    let receiver = WebhookReceiver::start();
    let project = create_spin_project(&receiver, "");
    let server = project.start_service();
    server.run_suite_job("done");
    project.set_spin_work(8);
    let job = server.run_suite_job("done");
    assert_eq!(receiver.wait_for_notification(1)["event"], "regression");
    assert!(
        job["searches"] == json!([])
            && server
                .get_text("/regressions/1")
                .contains("no commit records"),
        "{job:#}"
    );
    let triage = |body| fetch_status(server.build_request("POST /api/regressions/1").json(&body));
    assert_eq!(
        [
            json!({"state": "fixed"}),
            json!({"link": "javascript:alert(1)"})
        ]
        .map(triage),
        [400; 2]
    );
    assert_eq!(
        server.post_json("/regressions/1", json!({"state": "accepted"}))["state"],
        "accepted"
    );

    let run = server.get_json(&format!("/runs/{}", server.run_suite_job("done")["run"]));
    assert_eq!(
        (
            get_column(&run["comparisons"], "verdict"),
            server.count_notifications()
        ),
        (vec!["identical"], 1)
    );
    project.set_spin_work(32);
    server.run_suite_job("done");
    assert_eq!(
        receiver.wait_for_notification(2)["items"][0]["regression"],
        2
    );
}

#[test]
fn retention_removes_old_runs_and_keeps_regressions() {
    let receiver = WebhookReceiver::start();
    let project = create_spin_project(&receiver, "search: false");
    let server = project.start_service();
    server.run_suite_job("done");
    project.set_spin_work(8);
    server.run_suite_job("done");
    server.stop(Signal::SIGTERM);
    let store = rusqlite::Connection::open(project.get_store_path().join("results.db")).unwrap();
    store
        .execute_batch("UPDATE runs SET started = 0; DELETE FROM marks WHERE name = 'collected'")
        .unwrap();

    project.write(
        "../nightly.yaml",
        receiver.format_config("search: false") + "retention: {results: 30d}\n",
    );
    let server = project.start_service();
    server.run_suite_job("done");
    assert_eq!(
        [1, 2, 3].map(|run| fetch_status(server.build_request(&format!("GET /runs/{run}")))),
        [404, 404, 200]
    );
    let page = server.get_text("/regressions/1");
    let link = page
        .split("href=\"")
        .find(|rest| rest.starts_with("/comparisons/"))
        .unwrap()
        .split('"')
        .next();
    assert!(server.get_text(link.unwrap()).contains("regressed"));
}

#[test]
fn invalid_config_prevents_startup() {
    let project = create_spin_project(&WebhookReceiver::start(), "");
    for (config, expected_text) in [
        (
            "suites: [{target: project, shedule: x}]",
            "did you mean `schedule`",
        ),
        (
            "suites: [{target: project, schedule: nightly}]",
            "0 2 * * *",
        ),
        (
            "suites: [{target: project, schedule: 0 2 30 2 *}]",
            "has no future occurrence",
        ),
        (
            "suites: [{target: project, workloads: [spun]}]",
            "no workload is named `spun`",
        ),
        ("suites: [{target: nowhere}]", "nowhere"),
        (
            "suites: [{target: project}, {target: project}]",
            "two suites are named `app`",
        ),
        ("timezone: Mars/Olympus", "Mars/Olympus"),
        (
            "webhooks: [{url_env: PERFBISECT_UNSET}]",
            "$PERFBISECT_UNSET is not set",
        ),
        ("webhooks: [{url: 'file:///hook'}]", "http://"),
    ] {
        project.write("../nightly.yaml", config);
        CommandOutput::from_command(&mut project.service_command())
            .assert_exit_code(2)
            .assert_output_contains("nightly.yaml:1")
            .assert_output_contains(expected_text);
    }
}
