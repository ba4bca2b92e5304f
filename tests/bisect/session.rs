//! Interruptions, bad input, and the command that repeats a search.

use std::process::Stdio;

use crate::support::{CheckedReplace, Project, wait_until};
use crate::{SUITE, assert_found, create_base_project, format_work_function};

/// Each commit changes only a script, which logs the commit's number. The fourth one waits while
/// `../gate` exists.
#[test]
fn killed_search_resumes_without_repeating_probes() {
    let project = create_base_project();
    let [log, gate] =
        ["log", "gate"].map(|name| project.get_sibling_path(name).display().to_string());
    let script = |number: u32| {
        let wait = if number == 4 {
            format!("while test -e {gate}; do sleep 0.05; done")
        } else {
            String::new()
        };
        format!(
            "#!/bin/sh\necho {number} >> {log}\n{wait}\nsleep {}\n",
            if number < 3 { 0.01 } else { 0.1 }
        )
    };
    project.write(
        "perfbisect.yaml",
        SUITE.replace_once("./app", "./app && ./run.sh"),
    );
    let commits: Vec<_> = (0..=16)
        .map(|number| project.commit_file("run.sh", script(number)))
        .collect();
    let line = format!("commits --good {}", commits[0]);
    let count_runs = |number: &str| {
        std::fs::read_to_string(&log)
            .unwrap_or_default()
            .lines()
            .filter(|line| *line == number)
            .count()
    };

    std::fs::write(&gate, "").unwrap();
    let mut first = project
        .build_command(&format!("bisect {line}"))
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("the second probe", || count_runs("4") > 0);
    first.kill().unwrap();
    first.wait().unwrap();
    std::fs::remove_file(&gate).unwrap();
    let before = count_runs("8");

    let resumed = project
        .run_perfbisect(&format!("bisect {line} --json"))
        .assert_exit_code(0)
        .assert_output_contains("Resuming search 1")
        .parse_json();
    assert_found(&resumed, &[&commits[3]]);
    assert!(before > 0 && count_runs("8") == before && resumed["search"] == 1);
}

#[test]
fn printed_command_repeats_search_after_branch_moves() {
    let project = create_base_project();
    let culprit = project.commit_file("first.c", format_work_function("first", 9, 0));
    let finding = project.run_bisect("commits --good good --flags='-g -DNAME=\"a b\"'");
    project.commit_file("first.c", format_work_function("first", 1, 0));
    let repeated = project.run_bisect(
        finding["command"]
            .as_str()
            .unwrap()
            .strip_prefix("perfbisect bisect ")
            .unwrap(),
    );
    assert_found(&repeated, &[&culprit]);
    assert_eq!(
        (&repeated["command"], &repeated["search"]),
        (&finding["command"], &2.into())
    );
}

#[test]
fn input_errors_name_the_invalid_value() {
    let project = create_base_project();
    project
        .run_perfbisect("bisect commits --good nowhere")
        .assert_exit_code(2)
        .assert_output_contains("`nowhere` names no commit");
    project
        .run_perfbisect("bisect commits --good good --compiler")
        .assert_exit_code(2)
        .assert_output_contains("how to build the compiler");
    project
        .run_perfbisect("bisect versions --good gcc --bad no-such-cc")
        .assert_exit_code(2)
        .assert_output_contains("no-such-cc");
    project
        .run_perfbisect("bisect flags --good= --bad=\"-DX='\"")
        .assert_exit_code(2)
        .assert_output_contains("-DX=");
    project
        .run_perfbisect("bisect edits --good good --cell other")
        .assert_exit_code(2)
        .assert_output_contains("other");
    project.run_shell("git checkout -q --orphan apart; git commit -qm Apart");
    project
        .run_perfbisect("bisect commits --good good")
        .assert_exit_code(2)
        .assert_output_contains("no history in common");
    let unversioned = Project::with_files(&[("main.c", "int main(void) {}")]);
    unversioned
        .run_perfbisect("bisect commits main.c --good HEAD")
        .assert_exit_code(2)
        .assert_output_contains("git");
}

#[test]
fn endpoint_build_failure_includes_compiler_output() {
    let project = create_base_project();
    project.commit_file("first.c", "int broken = MISSING;\n");
    project
        .run_perfbisect("bisect commits --good good")
        .assert_exit_code(3)
        .assert_output_contains("the bad end")
        .assert_output_contains("MISSING");
}
