//! The dashboard on a plain store, without a configuration.

use std::collections::BTreeMap;

use serde_json::json;

use crate::browser::Browser;
use crate::create_spin_project;
use crate::fixture::{FAST, SUITE, create_project};
use crate::receiver::WebhookReceiver;
use crate::server::{TestServer, fetch_status};
use crate::support::{CheckedReplace, Project, get_column, wait_until};

const ENTER: &str = "\u{e007}";
const TAB: &str = "\u{e004}";

/// Every page reachable from the overview, including the JSON endpoints, by path. Each request must
/// succeed.
pub(crate) fn crawl_pages(server: &TestServer) -> BTreeMap<String, String> {
    let link = regex::Regex::new(r#"(?:href|src)="(/[^"]*)""#).unwrap();
    let mut pages = BTreeMap::new();
    let mut pending_paths = vec!["/".to_owned()];
    while let Some(path) = pending_paths.pop() {
        // Skip combinations of filters, which are unbounded.
        if !pages.contains_key(&path) && (path.contains("/cell?") || !path.contains('&')) {
            let page = server.get_text(&path);
            pending_paths.extend(
                link.captures_iter(&page)
                    .map(|captures| captures[1].replace("&#38;", "&")),
            );
            pages.insert(path, page);
        }
    }
    pages
}

fn serve_without_config(project: &Project) -> TestServer {
    TestServer::start(
        project,
        &mut project.build_command("serve --json --listen 127.0.0.1:0"),
    )
}

#[test]
fn empty_pages_show_hints_and_invalid_urls_are_rejected() {
    let project = Project::new();
    let server = serve_without_config(&project);
    for path in [
        "/",
        "/regressions",
        "/runs",
        "/series",
        "/searches",
        "/jobs",
    ] {
        let page = server.get_text(path);
        assert!(
            page.split_once("class=\"empty\"")
                .is_some_and(|(_, advice)| advice.contains("<code>")),
            "{page}"
        );
    }
    for (line, expected_code) in [
        ("GET /api/runs/1", 404),
        ("GET /api/runs/99999999999999999999", 404),
        ("GET /api/nothing", 404),
        ("GET /api/series?page=0", 400),
        ("GET /api/regressions?state=odd", 400),
        ("DELETE /api/jobs", 405),
    ] {
        let response = server.build_request(line).send().unwrap();
        assert_eq!(response.status(), expected_code, "{line}");
        assert!(
            response.json::<serde_json::Value>().unwrap()["error"].is_string(),
            "{line}"
        );
        assert_eq!(
            fetch_status(server.build_request(&line.replace("/api", ""))),
            expected_code,
            "{line}"
        );
    }
}

#[test]
fn run_page_shows_failed_baselines_unmatched_workloads_and_line_breaks() {
    let project = create_project(&WebhookReceiver::start(), "");
    project.write(
        "perfbisect.yaml",
        format!("{SUITE}matrix: {{flags: {{broken: -Dmain=, plain: -O1}}}}\n"),
    );
    project.run_perfbisect("run").assert_exit_code(3);
    let second_workload = "{name: added, build: cc sleep.c -o added, run: ./added}";
    project.write(
        "perfbisect.yaml",
        SUITE.replace_once("{name: sleep, sources: [sleep.c]}", second_workload),
    );
    project
        .run_perfbisect("run --against HEAD")
        .assert_exit_code(0);
    project.commit_program(FAST, 2);
    project.write(
        "sleep.c",
        project
            .read("sleep.c")
            .replace_once("checksum=2", "checksum=3"),
    );
    let run = project
        .run_perfbisect("run --against HEAD --json")
        .assert_exit_code(1)
        .parse_json();

    let server = serve_without_config(&project);
    let browser = Browser::start();
    let get_tiles = |run: u32| {
        browser.open(&format!("{}/runs/{run}", server.url));
        browser.evaluate_script(
            "[...document.querySelectorAll('.heat-map tbody td')].map(tile => \
             tile.innerText.trim()).filter(Boolean)",
        )
    };
    assert_eq!(get_tiles(1), json!(["✕ failed", "✕"]));
    assert_eq!(get_tiles(2), json!(["+ new", "− removed"]));
    browser
        .wait_for_text("only the candidate has it")
        .wait_for_text("only the baseline has it");
    browser.open(&format!(
        "{}/comparisons/{}",
        server.url, run["comparisons"][0]["id"]
    ));
    let notes = browser.evaluate_script("document.querySelector('.notes li').innerText");
    assert_eq!(
        notes.as_str().unwrap().lines().count(),
        run["comparisons"][0]["notes"][0]
            .as_str()
            .unwrap()
            .lines()
            .count()
    );
    assert!(notes.as_str().unwrap().contains('\n'), "{notes}");
}

#[test]
fn killed_run_is_shown_as_interrupted() {
    let project = create_spin_project(&WebhookReceiver::start(), "");
    let server = serve_without_config(&project);
    project.block_workload();
    let mut run = project
        .build_command("run")
        .env("PERFBISECT_LOCK", project.get_sibling_path("lock"))
        .spawn()
        .unwrap();
    project.wait_until_blocked();
    assert!(
        ["/", "/runs", "/runs/1"]
            .iter()
            .all(|path| server.get_text(path).contains("in progress"))
    );
    run.kill().unwrap();
    run.wait().unwrap();
    for path in ["/", "/runs", "/runs/1"] {
        wait_until("the run is shown as interrupted", || {
            server.get_text(path).contains("interrupted")
        });
        assert!(!server.get_text(path).contains("in progress"));
    }
}

#[test]
fn search_can_be_started_and_cancelled_and_pages_fit_narrow_viewport() {
    let project = create_spin_project(&WebhookReceiver::start(), "");
    let suite = project
        .read("perfbisect.yaml")
        .replace_once("sources", "git: ., sources");
    project.write("perfbisect.yaml", suite + "matrix: {flags: [-O1, -O2]}\n");
    let mut run_json = json!(null);
    for (work, expected_code) in [(2, 0), (2, 0), (2, 0), (16, 1)] {
        project.set_spin_work(work);
        project.commit_all("Work");
        run_json = project
            .run_perfbisect("run --json --fresh")
            .assert_exit_code(expected_code)
            .parse_json();
    }
    let server = serve_without_config(&project);
    let browser = Browser::start();
    assert_eq!(server.get_json("/runs/4"), run_json);

    browser.sign_in(&server);
    project.block_workload();
    browser
        .click_text("regressed")
        .click_text("Find the cause")
        .wait_for_text("running")
        .click_text("Cancel")
        .wait_for_text("cancelled");
    browser
        .click_text("Comparison")
        .click_text("Find the cause")
        .click_text("Bisection of commits")
        .wait_for_text("Searching.");
    project.unblock_workload();
    server.wait_for_job(2, "done");
    browser.wait_for_text("found").wait_for_text("Probes");
    assert!(get_column(&server.get_json("/searches/2")["culprits"], "name").contains(&"spin"));

    browser.open(&format!("{}/series", server.url));
    browser.press_keys(&format!("{TAB}{ENTER}/O2{ENTER}"));
    wait_until("the list is filtered", || {
        browser.evaluate_script("document.querySelectorAll('tbody tr').length") == 1
    });
    let count_points =
        || browser.evaluate_script("document.querySelectorAll('[data-time]').length");
    assert_eq!(
        (
            browser
                .click_text("spin")
                .wait_for_text("Points")
                .evaluate_script("location.search"),
            count_points()
        ),
        (json!(""), json!(4))
    );
    browser.drag_between("(//*[@data-time])[3]", "(//*[@data-time])[4]");
    wait_until("the chart is zoomed", || count_points() == 2);

    let worst_path = format!("/comparisons/{}", run_json["comparisons"][0]["id"]);
    browser.resize_window(390);
    let pages = crawl_pages(&server);
    for path in [
        "/",
        "/runs",
        "/runs/4",
        &worst_path,
        "/series",
        "/series/1",
        "/searches/1",
        "/jobs",
        "/jobs/2",
    ] {
        assert!(
            pages.contains_key(&format!("/api{path}")),
            "{path} has no JSON endpoint among {:?}",
            pages.keys()
        );
        browser.open(&format!("{}{path}", server.url));
        assert_eq!(
            browser.evaluate_script("document.documentElement.scrollWidth <= innerWidth"),
            true,
            "{path}"
        );
    }
}
