//! Broken workloads fail only their own cell, and leave no process running.

use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{
    CheckedReplace, Project, SPIN, get_column, wait_until, wait_until_with_timeout,
};

/// Three cells: `fast`, `slow`, and `broken`, which runs `statement` first.
fn create_broken_project(statement: &str, workload_keys: &str) -> Project {
    let headers = "#include <stdio.h>\n#include <stdlib.h>\n#include <unistd.h>\n";
    let source = SPIN.replace_once(
        "    spin();",
        &format!("#ifdef BROKEN\n{statement}\n#endif\n    spin();"),
    );
    let suite = "matrix:\n  toolchains: [gcc]\n  flags: {fast: -O2, slow: -O2 -DWORK=20, broken: -O2 \
         -DBROKEN}\nworkloads:\n  - name: spin\n    sources: [spin.c]\n";
    Project::with_files(&[
        ("spin.c", &format!("{headers}{source}")),
        ("perfbisect.yaml", &format!("{suite}{workload_keys}")),
    ])
}

#[test]
fn each_failure_kind_is_reported_and_affects_only_its_cell() {
    for (statement, cause) in [
        ("this is not C;", "error: unknown type name"),
        ("*(volatile int *)0 = 1;", "was killed by SIGSEGV"),
        (
            "fputs(\"no input\\n\", stderr); return 7;",
            "exited with code 7",
        ),
        ("for (;;) pause();", "timed out after 3 s"),
    ] {
        let project = create_broken_project(statement, "    timeout: 3s\n");
        let run = project
            .run_perfbisect("run --json")
            .assert_exit_code(1)
            .parse_json();
        assert_eq!(
            get_column(&run["comparisons"], "verdict"),
            ["regressed", "failed"],
            "{statement}"
        );
        project
            .run_perfbisect("show 1")
            .assert_output_contains(cause);
        project
            .run_perfbisect("run --flags broken")
            .assert_exit_code(3)
            .assert_output_contains(cause);
    }
}

#[test]
fn accepted_exit_code_counts_as_finished() {
    create_broken_project("return 7;", "    exit_codes: [0, 7]\n")
        .run_perfbisect("run --flags broken")
        .assert_exit_code(0);
}

#[test]
fn stdin_is_empty_and_output_may_be_huge_or_binary() {
    let statement = r#"if (getchar() != EOF) return 1; static char b[1 << 20] = "\xff\xfe";
                       for (int i = 0; i < 300; i++) fwrite(b, 1, sizeof b, stdout);"#;
    create_broken_project(statement, "")
        .run_perfbisect("run --flags broken")
        .assert_exit_code(0);
}

#[test]
fn orphaned_children_are_terminated() {
    let project = create_broken_project("if (!fork()) { setsid(); fork(); for (;;) pause(); }", "");
    project
        .run_perfbisect("run --flags broken")
        .assert_exit_code(0);
    assert_eq!(project.count_leftover_processes(), 0);
}

#[test]
fn no_workload_outlives_a_signal() {
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let project = create_broken_project(
            r#"if (!fork()) setsid(); fclose(fopen(getenv("MARK"), "w")); for (;;) pause();"#,
            "",
        );
        let mut command = project.build_command("run --flags broken");
        let mut child = command
            .env("MARK", project.get_sibling_path("mark"))
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        // Other tests may hold the measurement lock for a while.
        wait_until_with_timeout("the workload starts", Duration::from_mins(10), || {
            assert_eq!(child.try_wait().unwrap(), None, "perfbisect exited early");
            project.get_sibling_path("mark").exists()
        });
        kill(Pid::from_raw(child.id() as i32), signal).unwrap();
        wait_until("perfbisect exits", || child.try_wait().unwrap().is_some());
        assert_eq!(
            child.wait().unwrap().code(),
            (signal == Signal::SIGINT).then_some(3)
        );
        wait_until("the workload ends", || {
            project.count_leftover_processes() == 0
        });
    }
}

#[test]
fn run_that_uses_no_built_binary_fails() {
    create_broken_project("", "    run: sleep 0\n")
        .run_perfbisect("run")
        .assert_exit_code(3)
        .assert_output_contains("the run uses nothing that gcc built");
}

#[test]
fn several_commands_share_a_new_store() {
    let project = create_broken_project("", "");
    let start = |_| {
        project
            .build_command("run --flags fast --flags slow -q")
            .stdout(Stdio::null())
            .spawn()
            .unwrap()
    };
    let children: Vec<_> = (0..4).map(start).collect();
    assert!(
        children
            .into_iter()
            .all(|mut child| child.wait().unwrap().code() == Some(1))
    );
    assert_eq!(
        project.run_perfbisect("show --json").parse_json()["runs"]
            .as_array()
            .unwrap()
            .len(),
        4
    );
}
