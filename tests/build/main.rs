//! Project builds through the shim and its cache.

#[path = "../support/mod.rs"]
mod support;

mod bypass;
mod cache;
mod copies;
mod cuda;
mod init;
mod pipelines;
mod projects;

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use support::{CheckedReplace, CommandOutput, Project};

/// Prints whether gcc or clang compiled it, and the macro `V`.
const PRINT_COMPILER_SOURCE: &str = r#"#include <stdio.h>
#ifndef V
#define V 0
#endif
#ifdef __clang__
#define BY "clang"
#else
#define BY "gcc"
#endif
int main(void) { printf("%s %d\n", BY, V); }
"#;

/// A suite with one workload that builds `./app` with gcc.
fn format_suite(build: &str) -> String {
    format!(
        "workloads:\n  - name: app\n    build: {}\n    run: ./app\n\
         matrix: {{toolchains: [gcc-12]}}\n",
        Value::from(build)
    )
}

fn create_project(build: &str, files: &[(&str, &str)]) -> Project {
    let project = Project::with_files(files);
    project.write("perfbisect.yaml", format_suite(build));
    project
}

/// The first cell of a run.
struct FirstCell {
    run: Value,
    /// The artifact's record, or null if the build failed.
    artifact: Value,
}

impl FirstCell {
    #[track_caller]
    fn from_command(project: &Project, command: &mut Command) -> FirstCell {
        let run = CommandOutput::from_command(command.args([
            "--json",
            "--budget",
            "1s",
            "--counters",
            "none",
        ]))
        .parse_json();
        let id = run["cells"][0]["artifact"].as_str().unwrap_or("none");
        let record = std::fs::read(
            project
                .get_store_path()
                .join("artifacts")
                .join(id)
                .join("artifact.json"),
        );
        FirstCell {
            artifact: record.map_or(Value::Null, |record| {
                serde_json::from_slice(&record).unwrap()
            }),
            run,
        }
    }

    #[track_caller]
    fn get_root(&self) -> PathBuf {
        assert!(
            self.run["cells"][0]["failure"].is_null() && !self.artifact.is_null(),
            "{:#}",
            self.run
        );
        self.artifact["root"].as_str().unwrap().into()
    }

    /// Runs the cell's program and returns its standard output.
    #[track_caller]
    fn run_program(&self) -> String {
        let line = self.artifact["variant"]["workload"]["run"]
            .as_str()
            .unwrap_or_default();
        CommandOutput::from_command(
            Command::new("sh")
                .current_dir(self.get_root())
                .args(["-c", line]),
        )
        .assert_exit_code(0)
        .stdout
        .trim()
        .into()
    }

    fn get_compile_count(&self) -> u64 {
        self.run["cost"]["compiles"].as_u64().unwrap()
    }

    /// The failure's reason, followed by its log.
    #[track_caller]
    fn get_failure(&self) -> String {
        let failure = &self.run["cells"][0]["failure"];
        assert!(!failure.is_null(), "it did not fail: {:#}", self.run);
        format!(
            "{}\n{}",
            failure["reason"].as_str().unwrap(),
            failure["log"].as_str().unwrap()
        )
    }
}

#[track_caller]
fn run_suite(project: &Project, options: &str) -> FirstCell {
    FirstCell::from_command(
        project,
        &mut project.build_command(&format!("run {options}")),
    )
}

#[track_caller]
fn assert_contains(text: &str, expected: &str) {
    assert!(
        text.contains(expected),
        "{expected:?} is missing from:\n{text}"
    );
}
