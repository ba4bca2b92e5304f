//! The default output check, on real programs whose candidate is faster or slower than the
//! baseline.

mod clocks;
mod results;
#[path = "../support/mod.rs"]
mod support;

use serde_json::{Value, json};
use support::Project;

const HEADERS: [&str; 11] = [
    "stdio",
    "stdlib",
    "string",
    "time",
    "unistd",
    "signal",
    "pthread",
    "sys/time",
    "sys/times",
    "sys/resource",
    "math",
];

/// A project whose `main` runs `body`. In the baseline `DELAY` is `delays[0]` milliseconds and
/// `CANDIDATE` is 0.
fn create_project(prelude: &str, body: &str, delays: [u32; 2], settings: Value) -> Project {
    let includes = HEADERS
        .map(|name| format!("#include <{name}.h>\n"))
        .concat();
    let source = format!(
        "{includes}#define WORK() usleep(1000 * DELAY)\n{prelude}\nint main(void) {{\n{body}\n}}\n"
    );
    let mut workload = json!({"name": "app", "sources": ["app.c"]});
    workload
        .as_object_mut()
        .unwrap()
        .extend(settings.as_object().unwrap().clone());
    let format_flags =
        |index: usize| format!("-O1 -pthread -DDELAY={} -DCANDIDATE={index}", delays[index]);
    let matrix =
        json!({"toolchains": ["gcc"], "flags": {"old": format_flags(0), "new": format_flags(1)}});
    let suite =
        json!({"budget": "5s", "threshold": "20%", "workloads": [workload], "matrix": matrix});
    Project::with_files(&[
        ("app.c", &source),
        ("perfbisect.yaml", &format!("{suite:#}")),
    ])
}

fn run_comparison(project: &Project) -> Value {
    let outcome = project.run_perfbisect("run --json");
    let comparison = outcome.parse_json()["comparisons"][0].clone();
    assert!(comparison.is_object(), "{outcome:#?}");
    comparison
}

#[track_caller]
fn assert_verdict(project: &Project, expected: &str) -> Value {
    let comparison = run_comparison(project);
    assert_eq!(
        comparison["verdict"],
        expected,
        "{}\n{}",
        project.read("app.c"),
        comparison["notes"]
    );
    comparison
}

/// A project whose candidate is much faster.
fn create_faster_project(prelude: &str, body: &str) -> Project {
    create_project(prelude, body, [80, 8], json!({}))
}

#[test]
fn children_that_are_not_reaped_count_toward_wall_time() {
    let starts = [
        "if (!fork()) for (;;);",
        "if (!fork()) { if (!fork()) for (;;); _exit(0); }",
        "signal(SIGCHLD, SIG_IGN); if (!fork()) for (;;);",
        "pthread_t thread; pthread_create(&thread, 0, spin, 0);",
    ];
    for start in starts {
        let body = format!(
            "for (int i = 0; i < 6 * CANDIDATE; i++) {{ {start} }}
             struct timespec used = {{0}};
             while (used.tv_nsec < 20000000) clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
             puts(\"ok\");"
        );
        let run =
            "exec taskset -c $(awk '/Cpus_allowed_list/ {print $2 + 0}' /proc/self/status) ./app";
        let project = create_project(
            "void *spin(void *unused) { for (;;); }",
            &body,
            [0, 0],
            json!({"run": run}),
        );
        assert_verdict(&project, "regressed");
    }
}

#[test]
fn benchmark_that_rounds_to_zero_is_inconclusive() {
    let body = r#"puts("Benchmark Time CPU Iterations"); printf("BM_add 0.000 ms 0.000 ms %d\n", 1000 * DELAY);"#;
    let comparison = assert_verdict(&create_faster_project("", body), "inconclusive");
    assert!(
        comparison["notes"]
            .to_string()
            .contains("rounds this time to 1 µs"),
        "{comparison}"
    );
}
