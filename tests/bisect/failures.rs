//! Bad endpoints that time out, crash, do not build or give wrong output.

use serde_json::Value;

use crate::support::{CheckedReplace, Project, get_column};
use crate::{SUITE, assert_found, format_main};

const HANG: &str = "int pause(void); pause();";

fn format_function(name: &str, body: &str) -> String {
    format!("#include <stdio.h>\nvoid {name}(void) {{\n{body}\n}}\n")
}

/// A project whose functions do nothing, with a timeout of 3 s.
fn create_project() -> Project {
    let project = crate::create_base_project();
    project.write(
        "perfbisect.yaml",
        SUITE.replace_once("./app", "./app, timeout: 3"),
    );
    project.write("first.c", format_function("first", ""));
    project.commit_file("second.c", format_function("second", ""));
    project.run_shell("git tag -f good");
    project
}

impl Project {
    fn commit_body(&self, name: &str, body: &str) -> String {
        self.commit_file(&format!("{name}.c"), format_function(name, body))
    }
}

#[track_caller]
fn assert_failure_found(finding: &Value, symptom: &str, names: &[&str]) {
    assert_found(finding, names);
    assert_eq!(finding["symptom"], symptom);
}

#[test]
fn only_bad_endpoint_and_culprit_reach_the_timeout() {
    let project = create_project();
    let log = project.get_sibling_path("long-runs");
    let hang = format!(
        "int usleep(unsigned); usleep(2500000); FILE *log = fopen(\"{}\", \"a\"); \
         fputc('x', log); fclose(log); {HANG}",
        log.display()
    );
    project.add_empty_commits(2);
    let culprit = project.commit_body("first", &hang);
    for index in 0..10 {
        project.commit_body("second", &format!("volatile int value = {index};"));
    }
    assert_failure_found(
        &project.run_bisect("commits --good good"),
        "timeout",
        &[&culprit],
    );
    assert!(std::fs::read(log).unwrap().len() <= 2);
}

#[test]
fn timeout_is_bisected_by_flags_edits_and_versions() {
    let project = create_project();
    project.commit_body("first", &format!("#if LEVEL > 2\n{HANG}\n#endif"));
    assert_failure_found(
        &project.run_bisect("flags --good= '--bad=-g -DLEVEL=3 -Wall'"),
        "timeout",
        &["-DLEVEL=3"],
    );
    let entries =
        (1..=4).map(|number| format!("  r{number}: {{cc: gcc, flags: -DLEVEL={number}}}\n"));
    project.commit_file(
        "toolchains.yaml",
        format!("toolchains:\n{}", entries.collect::<String>()),
    );
    assert_failure_found(
        &project.run_bisect("versions --good r1 --bad r4 --among r2,r3"),
        "timeout",
        &["r3"],
    );
    project.write("second.c", format_function("second", HANG));
    project.write("notes.txt", "harmless\n");
    assert_failure_found(
        &project.run_bisect("edits --good HEAD"),
        "timeout",
        &["second.c:3"],
    );
}

#[test]
fn broken_build_is_bisected_past_an_earlier_repaired_one() {
    let project = create_project();
    project.commit_body("first", "int value = MISSING;");
    project.add_empty_commits(8);
    project.commit_file(
        "first.c",
        "#define MISSING 0\n".to_owned() + &format_function("first", "int value = MISSING;"),
    );
    let culprit = project.commit_body("second", "syntax error");
    project.add_empty_commits(1);
    project
        .run_perfbisect("bisect commits --good good")
        .assert_exit_code(3)
        .assert_output_contains("--symptom build-failure");
    let finding = project.run_bisect("commits --good good --symptom build-failure");
    assert_failure_found(&finding, "build-failure", &[&culprit]);
    assert!(
        finding["culprits"][0]["ratio"].is_null() && finding["cost"]["executions"] == 0,
        "{finding:#}"
    );
}

#[test]
fn hunk_that_only_fails_without_its_declaration_is_not_blamed_for_a_broken_build() {
    let project = create_project();
    // The identifier exists at the good endpoint, so the two hunks that share it are not clustered.
    project.commit_file(
        "main.c",
        "/* limit */\n".to_owned() + &format_main("first();"),
    );
    project.run_shell("git tag -f good");
    project.write(
        "first.c",
        format_function("first", "extern int limit; volatile int value = limit;"),
    );
    project.write("main.c", project.read("main.c") + "int limit;\n");
    project.commit_body("second", "syntax error");
    let finding = project.run_bisect("edits --good good --bad HEAD --symptom build-failure");
    assert_failure_found(&finding, "build-failure", &["second.c:3"]);
}

#[test]
fn two_crashes_are_both_named() {
    let project = create_project();
    project.add_empty_commits(2);
    let earlier = project.commit_body("first", "__builtin_trap();");
    project.add_empty_commits(2);
    let later = project.commit_body("second", "__builtin_trap();");
    project.add_empty_commits(1);
    // Any failure symptom selects the failure that the bad endpoint has.
    assert_failure_found(
        &project.run_bisect("commits --good good --symptom build-failure"),
        "run-failure",
        &[&earlier, &later],
    );
}

#[test]
fn intermittent_crash_has_no_culprit() {
    let project = create_project();
    let marker = project.get_sibling_path("marker").display().to_string();
    let body = format!(
        "if (remove(\"{marker}\")) {{ fclose(fopen(\"{marker}\", \"w\")); __builtin_trap(); }}"
    );
    project.commit_body("first", &body);
    let finding = project
        .run_perfbisect("bisect commits --good good --symptom run-failure --json")
        .assert_exit_code(3)
        .parse_json();
    assert_eq!(get_column(&finding["culprits"], "name"), [""; 0]);
}

#[test]
fn wrong_output_is_bisected() {
    let project = create_project();
    project.commit_body("first", "puts(\"energy 13.605\");");
    project.run_shell("git tag -f good");
    project.commit_body("second", "volatile int value = 1;");
    let passing = project.commit_body("second", "volatile int value = 2;");
    let culprit = project.commit_body("first", "puts(\"energy 27.211\");");
    project.commit_body("second", "volatile int value = 3;");
    assert_failure_found(
        &project.run_bisect("commits --good good --symptom wrong-output"),
        "wrong-output",
        &[&culprit],
    );
    let finding = project.run_bisect(&format!(
        "commits --good good --bad {passing} --symptom wrong-output"
    ));
    assert_eq!(finding["outcome"], "no-difference");
}

#[test]
fn failing_good_endpoint_and_unknown_symptom_are_errors() {
    let project = create_project();
    project.commit_body("first", "__builtin_trap();");
    project.add_empty_commits(1);
    project
        .run_perfbisect("bisect commits --good HEAD~ --symptom run-failure")
        .assert_exit_code(3)
        .assert_output_contains("the good end");
    project
        .run_perfbisect("bisect commits --good good --symptom slow")
        .assert_exit_code(2)
        .assert_output_contains("wrong-output");
}
