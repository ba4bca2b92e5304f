//! `perfbisect bisect`, on real compilers and repositories with large planted slowdowns.

mod alignment;
mod commits;
mod edits;
mod failures;
mod flags;
mod history;
mod metrics;
mod reverts;
mod session;
mod settings;
mod suites;
#[path = "../support/mod.rs"]
mod support;
mod versions;

use serde_json::Value;
use support::{Project, get_column};

const SUITE: &str = "workloads:\n  - {name: app, build: make, run: ./app}\nthreshold: 25%\n";

const MAKEFILE: &str = "CFLAGS = -O1\nOBJECTS = $(patsubst %.c,%.o,$(wildcard *.c lib/*.c))\n\
                        app: $(OBJECTS)\n\t$(CC) $(CFLAGS) -o $@ $^\n";

/// A function that takes `work` units of time. `salt` changes its code and not its speed.
fn format_work_function(name: &str, work: impl std::fmt::Display, salt: u32) -> String {
    format!(
        "static volatile unsigned long sink;\n\
         __attribute__((noinline)) void {name}(void) {{\n\
         \x20   unsigned long h = sink + {salt};\n\
         \x20   long i;\n\
         \x20   for (i = 0; i < ({work}) * 2000000L; i++)\n\
         \x20       h = (h ^ (h >> 29) ^ i) * 0x9e3779b97f4a7c15u;\n\
         \x20   sink = h;\n\
         }}\n"
    )
}

fn format_main(body: &str) -> String {
    format!(
        "#include <stdio.h>\nvoid first(void), second(void);\n\
         int main(void) {{\n{body}\nputs(\"done\");\n\
         }}\n"
    )
}

/// A make project in which `main` calls `first` and `second`, committed and tagged `good`.
fn create_base_project() -> Project {
    let project = Project::with_files(&[
        ("perfbisect.yaml", SUITE),
        ("Makefile", MAKEFILE),
        ("main.c", &format_main("first(); second();")),
        ("first.c", &format_work_function("first", 1, 0)),
        ("second.c", &format_work_function("second", 1, 0)),
    ]);
    project.commit_all("Start");
    project.run_shell("git tag good");
    project
}

impl Project {
    /// Commits one changed file.
    fn commit_file(&self, path: &str, text: impl AsRef<[u8]>) -> String {
        self.write(path, text);
        self.commit_all(&format!("Change {path}"))
    }

    /// Creates `commit_count` commits that change no file.
    fn add_empty_commits(&self, commit_count: usize) {
        self.run_shell(&format!(
            "for n in $(seq {commit_count}); do git commit -q --allow-empty -m \"Idle $n\"; done"
        ));
    }

    #[track_caller]
    fn run_bisect(&self, arguments: &str) -> Value {
        self.run_perfbisect(&format!("bisect {arguments} --json"))
            .assert_exit_code(0)
            .parse_json()
    }
}

#[track_caller]
fn assert_found(finding: &Value, names: &[&str]) {
    assert_eq!(finding["outcome"], "found", "{finding:#}");
    assert_eq!(
        get_column(&finding["culprits"], "name"),
        names,
        "{finding:#}"
    );
}

/// The number of probes with this `method`.
fn count_probes(finding: &Value, method: &str) -> usize {
    get_column(&finding["probes"], "method")
        .iter()
        .filter(|actual| **actual == method)
        .count()
}
