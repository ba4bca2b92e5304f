//! `identical`, a reused verdict and a reused tree hold only where they are proven.
//! `tests/generated` has more inputs.

use serde_json::Value;

use crate::support::{CheckedReplace, Project, get_column};
use crate::{create_sleeping_project, get_only_comparison};

fn run_fast_cell(project: &Project) -> Value {
    project
        .run_perfbisect("run --flags fast --json")
        .parse_json()
}

#[test]
fn builds_that_differ_only_in_debug_information_are_identical_after_one_run_each() {
    let project = create_sleeping_project("", "sources: [app.c]");
    let run = project
        .run_perfbisect("run --flags=-DDELAY=200 '--flags=-DDELAY=200 -g' --json")
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(get_only_comparison(&run)["verdict"], "identical");
    assert_eq!(run["cost"]["executions"], 2);
}

#[test]
fn program_that_reads_its_own_size_is_timed_against_its_debug_build() {
    let statements =
        r#"struct stat info; stat("app", &info); if (info.st_size > 25000) delay = 100;"#;
    let project = create_sleeping_project(statements, "sources: [app.c]");
    let run = project
        .run_perfbisect("run --flags=-DDELAY=10 '--flags=-DDELAY=10 -g3' --json")
        .assert_exit_code(1)
        .parse_json();
    assert_eq!(get_only_comparison(&run)["verdict"], "regressed");
    assert_ne!(
        run["cells"][0]["fingerprint"],
        run["cells"][1]["fingerprint"]
    );
}

#[test]
fn output_that_disagrees_under_one_fingerprint_is_wrong() {
    let statements =
        r#"struct stat info; stat("stamp", &info); printf("total=%ld\n", info.st_mtime);"#;
    let project = create_sleeping_project(
        statements,
        "build: 'gcc app.c -o app && touch -d @$(cat value) stamp', run: ./app",
    );
    project.write("value", "1000");
    project.commit_all("base");
    project.write("value", "2000");
    for _ in 0..2 {
        let run = project
            .run_perfbisect("run --flags fast --against HEAD --json")
            .assert_exit_code(1)
            .parse_json();
        assert_eq!(get_only_comparison(&run)["verdict"], "wrong-output");
    }
}

#[test]
fn tree_is_reused_only_while_the_run_ignores_the_generated_files_that_differ() {
    for (statements, is_reused) in [("", true), (r#"fgetc(fopen("stamp.d", "r"));"#, false)] {
        let project = create_sleeping_project(
            statements,
            "build: 'date +%N > stamp.d && gcc app.c -o app', run: ./app",
        );
        let [first, second] = [run_fast_cell(&project), run_fast_cell(&project)];
        assert_eq!(
            get_column(&first["cells"], "artifact") == get_column(&second["cells"], "artifact"),
            is_reused
        );
    }
}

#[test]
fn input_that_is_opened_for_update_but_not_changed_keeps_the_fingerprint() {
    let project = create_sleeping_project(r#"fgetc(fopen("input", "r+"));"#, "sources: [app.c]");
    project.write("input", "1");
    assert!(run_fast_cell(&project)["cells"][0]["fingerprint"].is_string());
}

#[test]
fn run_that_uses_io_uring_is_always_timed_with_a_note() {
    let project = create_sleeping_project("syscall(425, 1, 0);", "sources: [app.c]");
    project
        .run_perfbisect("run")
        .assert_exit_code(1)
        .assert_output_contains("always timed: it uses io_uring");
    assert_eq!(
        get_only_comparison(&project.run_perfbisect("run --json").parse_json())["reused"],
        false
    );
}

#[test]
fn unused_math_library_is_loaded_by_no_compilers_program() {
    let project = Project::with_files(&[
        ("empty.c", "int main(void) {}"),
        (
            "root.c",
            "double cbrt(double); int main(int count, char **_) { return cbrt(count) < 0; }",
        ),
    ]);
    for (name, expected_count) in [("empty", "0"), ("root", "2")] {
        project
            .run_perfbisect(&format!(
                "run {name}.c --toolchains gcc,clang-19 --threshold 500%"
            ))
            .assert_exit_code(0);
        let script =
            format!("readelf -d ../store/artifacts/*/tree/{name} | grep -c libm.so || true");
        assert_eq!(project.run_shell(&script), expected_count);
    }
}

#[test]
fn untracked_file_that_the_run_ignores_costs_no_build() {
    let project = create_sleeping_project("", "build: 'gcc app.c -o app', run: ./app");
    project.commit_all("base");
    project.write("notes.txt", "untracked");
    project.write(
        "app.c",
        project
            .read("app.c")
            .replace_once("= DELAY", "= 10 * DELAY"),
    );
    let run = project
        .run_perfbisect("run --flags fast --against HEAD --json")
        .assert_exit_code(1)
        .parse_json();
    assert_eq!(get_only_comparison(&run)["reused"], false);
    assert_eq!(run["cost"]["builds"], 2);
}
