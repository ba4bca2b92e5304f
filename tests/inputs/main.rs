//! Valid input is accepted: every kind of git repository, compiler command line and path. Foreign
//! code is reported.

mod compilers;
mod foreign_code;
mod git;
mod paths;
#[path = "../support/mod.rs"]
mod support;

use std::process::Command;

use serde_json::{Value, json};
use support::{CommandOutput, Project, get_column};

/// Sleeps `DELAY` milliseconds, which is defined on line 1 unless a flag defines it.
fn format_program(delay: u32) -> String {
    format!(
        "enum {{ DEFAULT_DELAY = {delay} }};\n#include <stdio.h>\n#include <unistd.h>\n\
         #ifndef DELAY\n#define DELAY DEFAULT_DELAY\n#endif\n\
         int main(void) {{ usleep(1000 * DELAY); puts(\"ok\"); }}\n"
    )
}

fn write_suite(project: &Project, build: &str, matrix: Value) {
    let workload = json!({"name": "app", "build": build, "run": "./app"});
    project.write(
        "perfbisect.yaml",
        json!({"workloads": [workload], "matrix": matrix, "threshold": "50%"}).to_string(),
    );
}

/// Two cells, of which the second is slower if its flags reach the compiler.
fn create_delay_matrix(toolchain: &str) -> Value {
    json!({"toolchains": [toolchain], "flags": {"fast": "-DDELAY=5", "slow": "-DDELAY=100"}})
}

#[track_caller]
fn assert_verdicts(command: &mut Command, expected: &[&str]) -> Value {
    let run =
        CommandOutput::from_command(command.args(["--json", "--counters", "none"])).parse_json();
    assert_eq!(
        run["comparisons"]
            .as_array()
            .map(|_| get_column(&run["comparisons"], "verdict")),
        Some(expected.into()),
        "{run:#}"
    );
    run
}
