//! Each side of a comparison is built from its own files and suite, in a copy that shares nothing
//! writable.

#[path = "../support/mod.rs"]
mod support;

mod inputs;
mod isolation;
mod suites;
mod untracked;

use serde_json::Value;
use support::{Project, get_column};

const HEADERS: &str = "#include <stdio.h>\n#include <stdlib.h>\n#include <unistd.h>\n";

/// A C program that runs `body`, sleeps for `delay_ms` and prints `ok`.
fn format_program(body: &str, delay_ms: &str) -> String {
    format!(
        "{HEADERS}int main(int argc, char **argv) {{\n\
         {body}\nusleep(1000 * ({delay_ms}));\nputs(\"ok\");\n\
         }}\n"
    )
}

/// A suite of the workload `app` under gcc. `workload` and `matrix` are further YAML keys.
fn format_suite(workload: &str, matrix: &str) -> String {
    format!("workloads: [{{name: app, {workload}}}]\nmatrix: {{toolchains: [gcc], {matrix}}}\n")
}

#[track_caller]
fn run_json(project: &Project, options: &str) -> Value {
    project
        .run_perfbisect(&format!(
            "run --json --counters none --threshold 50% {options}"
        ))
        .parse_json()
}

#[track_caller]
fn assert_verdicts(run: &Value, expected: &[&str]) {
    assert_eq!(
        get_column(&run["comparisons"], "verdict"),
        expected,
        "{run:#}"
    );
}

#[track_caller]
fn assert_no_change(run: &Value) {
    let verdicts = get_column(&run["comparisons"], "verdict");
    assert!(
        matches!(verdicts[..], ["identical" | "unchanged"]),
        "{run:#}"
    );
}

#[track_caller]
fn assert_contains(value: &Value, text: &str) {
    assert!(
        value.to_string().contains(text),
        "{text:?} is missing from {value:#}"
    );
}
