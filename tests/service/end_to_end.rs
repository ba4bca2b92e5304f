//! The service detects, bisects and explains a regression, and the notification links to the
//! result.

use serde_json::json;

use crate::browser::Browser;
use crate::channel::MockChannel;
use crate::receiver::WebhookReceiver;
use crate::server::TestServer;
use crate::support::{CheckedReplace, Project, get_column};

/// The function `total` is many times faster when vectorized.
const SUM_SOURCE: &str = include_str!("../../docker/config/example/checksum.c");

#[test]
fn compiler_release_regression_is_bisected_remedied_and_fixed() {
    let receiver = WebhookReceiver::start();
    let channel = MockChannel::start();
    let suite = "name: app\nworkloads: [{name: sum, sources: [sum.c]}]\nthreshold: 25%\n\
                 matrix: {toolchains: [gcc@1, gcc@latest], flags: -O3}\n";
    let project = Project::with_files(&[
        ("sum.c", SUM_SOURCE),
        ("perfbisect.yaml", suite),
        ("../nightly.yaml", &receiver.format_config("")),
    ]);
    let mut service = project.service_command();
    service
        .env("PERFBISECT_CHANNEL", &channel.url)
        .env("PERFBISECT_CACHE", project.get_sibling_path("cache"));
    let server = TestServer::start(&project, &mut service);
    let publish_releases = |versions: &[&str], flags| {
        for version in versions.iter() {
            channel.publish_release(version, flags);
        }
        // The channel's index is cached for an hour.
        project.run_shell("rm -r ../cache/index");
    };
    server.run_suite_job("done");
    assert_eq!(server.count_notifications(), 0);

    publish_releases(&["3.1.0"], "");
    channel.publish_release("4.1.0", "-fno-tree-vectorize");
    channel.publish_release("5.1.0", "-fno-tree-vectorize");
    server.run_suite_job("done");
    let message = receiver.wait_for_notification(1);
    assert_eq!(
        get_column(&message["items"], "event"),
        ["regression"],
        "two comparisons have one cause: {message:#}"
    );
    assert!(
        message["title"]
            .as_str()
            .unwrap()
            .ends_with("slower since gcc@4"),
        "{message:#}"
    );
    assert!(
        message["text"]
            .as_str()
            .unwrap()
            .contains("Remedy: -ftree-"),
        "{message:#}"
    );

    let browser = Browser::start();
    browser.open(message["url"].as_str().unwrap());
    browser
        .wait_for_text("slower since gcc@4")
        .wait_for_text("total")
        .wait_for_text("paddb")
        .wait_for_text("sum += bytes[i]");
    browser.wait_for_text(message["items"][0]["remedy"]["flags"].as_str().unwrap());
    let report = browser.evaluate_script("document.querySelector('a[download]').pathname");
    let archive = server
        .build_anonymous_request(&format!("GET {}", report.as_str().unwrap()))
        .send()
        .unwrap()
        .bytes()
        .unwrap();
    project.write("../report.tar.zst", archive);
    assert!(
        project
            .run_shell("tar -tf ../report.tar.zst")
            .contains("/reproduce.sh")
    );
    browser
        .click_text("probes")
        .wait_for_text("Probes")
        .wait_for_text("gcc@3");

    browser.open(message["url"].as_str().unwrap());
    browser
        .click_text("Samples and counters")
        .wait_for_text("interleaved pairs")
        .wait_for_text("compile_time");
    browser.click_text("History").wait_for_text("the build");
    browser
        .click_xpath("(//*[@data-time])[2]")
        .wait_for_text("run 2")
        .wait_for_text("2 regressed");

    browser.open(message["url"].as_str().unwrap());
    browser
        .click_text("Sign in")
        .fill_field("token", &server.token)
        .click_text("Sign in");
    browser
        .fill_field("note", "Reported upstream")
        .fill_field("link", "https://bugs.example/1")
        .click_text("Save")
        .wait_for_text("triaged");
    assert_eq!(
        server.get_json("/regressions/1")["note"],
        "Reported upstream"
    );

    server.run_suite_job("done");
    assert_eq!(
        server.count_notifications(),
        1,
        "a known regression is not notified again"
    );
    publish_releases(&["6.1.0"], "");
    server.run_suite_job("done");
    assert_eq!(receiver.wait_for_notification(2)["event"], "fixed");
    browser.open(&server.url);
    browser.wait_for_text("Nothing needs attention");
}

#[test]
fn commit_on_watched_branch_is_bisected_automatically() {
    let receiver = WebhookReceiver::start();
    let suite =
        "name: app\nworkloads: [{name: sum, build: make sum, run: ./sum}]\nthreshold: 25%\n";
    let project = Project::with_files(&[
        ("sum.c", SUM_SOURCE),
        ("Makefile", "CFLAGS = -O3\n"),
        ("perfbisect.yaml", suite),
        (
            "../nightly.yaml",
            &receiver.format_config("watch: main, poll: 1s"),
        ),
    ]);
    project.commit_all("Start");
    let server = project.start_service();
    server.wait_for_job(1, "done");

    project.run_shell("git switch -qc work");
    project.commit_all("Before");
    project.write(
        "sum.c",
        SUM_SOURCE.replace_once(
            "sum += bytes[i] ^ 0x35;",
            "{ sum += bytes[i] ^ 0x35; asm volatile(\"\"); }",
        ),
    );
    let subject = "Add a <b id=bold>barrier</b> & <!channel>";
    let culprit = project.commit_all(subject);
    project.commit_all("After");
    project.commit_all("Later");
    project.run_shell("git branch -f main");
    server.wait_for_job(2, "done");
    let message = receiver.wait_for_notification(1);
    assert_eq!(
        message["items"][0]["culprits"][0]["name"], culprit,
        "{message:#}"
    );
    assert!(server.get_text("/feed.atom").contains(&culprit[..10]));

    let browser = Browser::start();
    browser.open(message["url"].as_str().unwrap());
    browser
        .wait_for_text(&format!("slower since commit {}", &culprit[..10]))
        .wait_for_text(subject)
        .wait_for_text("total");
    assert_eq!(
        browser.evaluate_script("document.querySelectorAll('#bold').length"),
        json!(0)
    );

    project.run_shell(&format!(
        "git revert --no-edit {culprit}; git branch -f main"
    ));
    server.wait_for_job(3, "done");
    assert_eq!(receiver.wait_for_notification(2)["event"], "fixed");
    browser.open(message["url"].as_str().unwrap());
    browser.wait_for_text("fixed");
}
