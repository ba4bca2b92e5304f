//! Access control, request validation, escaping and redaction.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::browser::Browser;
use crate::create_spin_project;
use crate::pages::crawl_pages;
use crate::receiver::WebhookReceiver;
use crate::server::{TestServer, fetch_status};
use crate::support::{Project, SPIN, wait_until};

#[test]
fn write_is_authenticated_before_body_is_read() {
    let project = create_spin_project(&WebhookReceiver::start(), "");
    let server = project.start_service();
    for path in [
        "/jobs",
        "/api/jobs",
        "/api/jobs/1/cancel",
        "/api/regressions/1",
        "/logout",
    ] {
        // The body is never sent. A server that waited for it would respond with 408, or with 100
        // first.
        let mut stream = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
        let headers = "Host: localhost\r\nAuthorization: Bearer wrong\r\n\
             Content-Length: 50\r\nExpect: 100-continue";
        write!(stream, "POST {path} HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
        assert_eq!(
            BufReader::new(stream).lines().next().unwrap().unwrap(),
            "HTTP/1.1 401 Unauthorized",
            "{path}"
        );
    }
    assert_eq!(
        fetch_status(
            server
                .build_request("POST /api/jobs")
                .body(vec![b' '; 70_000])
        ),
        413
    );
    assert_eq!(server.get_json("/jobs")["jobs"], json!([]));
    assert_eq!(project.run_shell("stat -c %a ../store/token"), "600");
}

#[test]
fn non_loopback_reads_require_token_unless_public() {
    let project = Project::new();
    for (options, read_status) in [
        ("--listen 127.0.0.1:0", 200),
        ("--listen 0.0.0.0:0", 401),
        ("--listen 127.0.0.1:0 --url https://perf.example", 401),
        ("--listen 0.0.0.0:0 --public", 200),
    ] {
        let server = TestServer::start(
            &project,
            &mut project.build_command(&format!("serve --json {options}")),
        );
        for path in ["/", "/api/runs", "/feed.atom"] {
            let line = format!("GET {path}");
            assert_eq!(
                [
                    server.build_anonymous_request(&line),
                    server.build_request(&line)
                ]
                .map(fetch_status),
                [read_status, 200],
                "{options} {path}"
            );
            assert_eq!(
                fetch_status(server.build_request(&line).header("host", "other.example")),
                403,
                "{options} {path}"
            );
        }
        assert_eq!(
            ["GET /healthz", "POST /api/jobs"]
                .map(|line| fetch_status(server.build_anonymous_request(line))),
            [200, 401]
        );
    }
}

#[test]
fn job_request_accepts_only_configured_suites_and_local_builds() {
    let other_project = Project::with_files(&[("spin.c", SPIN)]);
    other_project
        .run_perfbisect("run spin.c --flags=-DWORK=1 --flags=-DWORK=9 --counters none")
        .assert_exit_code(1);
    other_project
        .run_perfbisect("export -o ../results.json")
        .assert_exit_code(0);
    let project = create_spin_project(&WebhookReceiver::start(), "");
    project
        .run_perfbisect(&format!(
            "import {}",
            other_project.get_sibling_path("results.json").display()
        ))
        .assert_exit_code(0);
    let server = project.start_service();
    for (body, expected_text) in [
        (
            json!({"suite": "app", "flags": "-O0"}),
            "unknown field `flags`",
        ),
        (json!({"suite": project.root}), "unknown suite"),
        (json!({"suite": "cpu-regressions"}), "unknown suite"),
        (json!({"suite": "app", "comparison": 1}), "either"),
        (json!({"comparison": 99}), "no comparison 99"),
        (json!({"comparison": 1}), "not in this store"),
    ] {
        let response = server
            .build_request("POST /api/jobs")
            .json(&body)
            .send()
            .unwrap();
        let status = response.status();
        let text = response.text().unwrap();
        assert!(
            status == 400 && text.contains(expected_text),
            "{body}: {status} {text}"
        );
    }
    assert_eq!(
        fetch_status(server.build_request("GET /searches/..%2F../report")),
        404
    );
    assert_eq!(server.get_json("/jobs")["jobs"], json!([]));
}

#[test]
fn cross_origin_form_is_rejected() {
    let site = WebhookReceiver::start();
    let project = create_spin_project(&site, "");
    let server = project.start_service();
    let browser = Browser::start();
    browser.sign_in(&server);
    // Another port of this host is the hardest case: the browser sends the cookie along.
    let form = format!(
        "<main><form method=post action={}/jobs><button name=suite value=app>Go",
        server.url
    );
    site.with_state(|state| state.page = form);
    browser.open(&site.url);
    browser
        .click_text("Go")
        .wait_for_text("from other sites are refused");
    assert_eq!(server.get_json("/jobs")["jobs"], json!([]));
}

#[test]
fn markup_is_escaped_and_secrets_are_redacted() {
    const MARKUP: &str = "<i id=markup>";
    let secrets = [
        "the-dashboards-token",
        "the-hooks-path",
        "the-sites-password",
    ];
    let slack = WebhookReceiver::start();
    let suite = format!(
        "name: app\nthreshold: 25%\nworkloads:\n- {{name: '{MARKUP}', build: cc spin.c -o \
         spin, run: ./spin}}\n- {{name: broken, build: \"env | grep -e SITE_ -e the-; printf \
         '{MARKUP} \\\\1 <!channel> %s' $SITE_PASSWORD; false\", run: 'true'}}\n\
         matrix: {{flags: {{'\">{MARKUP}': -DWORK=1, '{MARKUP}&': -DWORK=9}}}}\n"
    );
    let config = "suites: [{target: project, search: false}]\n\
         webhooks: [{url_env: PERFBISECT_HOOK, format: slack}]\n";
    let project = Project::with_files(&[
        ("spin.c", SPIN),
        ("perfbisect.yaml", &suite),
        ("../nightly.yaml", config),
    ]);
    let mut service = project.service_command();
    service
        .env("PERFBISECT_TOKEN", secrets[0])
        .env("SITE_PASSWORD", secrets[2]);
    let mut server = TestServer::start(
        &project,
        service.env("PERFBISECT_HOOK", format!("{}/{}", slack.url, secrets[1])),
    );
    server.token = secrets[0].into();
    slack.with_state(|state| state.is_down = true);
    server.run_suite_job("failed");
    wait_until("the webhook's error is shown", || {
        server.get_text("/").contains("503")
    });
    server.post_json(
        "/regressions/1",
        json!({"note": format!("</textarea>{MARKUP}"), "link": "https://x.example/\"><i>"}),
    );

    let pages = crawl_pages(&server);
    assert!(
        pages
            .values()
            .any(|page| page.contains("SITE_PASSWORD=***"))
    );
    let mut all_output = String::new();
    for (path, page) in &pages {
        assert!(
            path.starts_with("/api") || !(page.contains(MARKUP) || page.contains("\"><i>\"")),
            "{path}: {page}"
        );
        all_output += page;
    }
    project.write("../feed.xml", &pages["/feed.atom"]);
    project
        .run_shell("python3 -c 'import xml.dom.minidom; xml.dom.minidom.parse(\"../feed.xml\")'");
    slack.with_state(|state| state.is_down = false);
    let message = slack.wait_for_notification(1)["text"]
        .as_str()
        .unwrap()
        .to_owned();
    assert!(
        message.contains("&lt;i id=markup&gt;")
            && !message.contains(MARKUP)
            && !message.contains("<!"),
        "{message}"
    );

    all_output += &(message
        + &project.read("../service.log")
        + &project.run_perfbisect("export").assert_exit_code(0).stdout);
    for secret in secrets {
        assert!(!all_output.contains(secret), "{secret}");
        assert_eq!(
            project.run_shell(&format!(
                "cat ../store/results.db* | grep -ac {secret} || true"
            )),
            "0"
        );
    }
}
