//! Hunks between revisions, and in the working tree.

use crate::support::{CheckedReplace, Project};
use crate::{assert_found, create_base_project, format_main, format_work_function};

/// A file with one hunk for each of `count` values.
fn format_constants(count: usize, value: usize) -> String {
    (0..count)
        .map(|index| format!("int value{index} = {value};\n/* after {index} */\n"))
        .collect()
}

fn list_file_metadata(project: &Project) -> String {
    project.run_shell("find . -type f | sort | xargs stat -c '%n %s %y'")
}

#[test]
fn one_hunk_among_200_is_printed_as_a_patch_that_applies() {
    let project = create_base_project();
    project.commit_file("data.c", format_constants(199, 1));
    project.run_shell("git tag -f good");
    project.write("data.c", format_constants(199, 2));
    project.commit_file("first.c", format_work_function("first", 9, 0));
    let finding = project.run_bisect("edits --good good --bad HEAD");
    assert_found(&finding, &["first.c:5"]);
    assert!(
        finding["cost"]["builds"].as_u64().unwrap() <= 16,
        "{finding:#}"
    );
    std::fs::write(
        project.get_sibling_path("patch"),
        finding["culprits"][0]["patch"].as_str().unwrap(),
    )
    .unwrap();
    project.run_shell("git checkout -q good; git apply --unidiff-zero ../patch");
    assert_eq!(project.read("first.c"), format_work_function("first", 9, 0));
}

#[test]
fn interdependent_hunks_are_reported_together() {
    let project = create_base_project();
    project.write(
        "extra.c",
        "void second(void);\nvoid audit(void) { for (int n = 0; n < 9; n++) second(); }\n",
    );
    project.write(
        "main.c",
        format_main("first(); second(); void audit(void); audit();"),
    );
    project.write(
        "first.c",
        format_work_function("first", 1, 1).replace_every("sink", "drain"),
    );
    project.commit_all("Audit");
    assert_found(
        &project.run_bisect("edits --good good --bad HEAD"),
        &["extra.c:1", "main.c:4"],
    );
}

#[test]
fn uncommitted_changes_are_searched_without_modifying_checkout() {
    let project = create_base_project();
    project.write("first.c", format_work_function("first", 1, 1));
    project.run_shell("git add first.c; make -s");
    project.write("second.c", format_work_function("second", 9, 1));
    project.write("notes.txt", "untracked\n");
    let before = list_file_metadata(&project);
    project
        .run_perfbisect("bisect edits --good HEAD")
        .assert_exit_code(0)
        .assert_output_contains("edit second.c:5")
        .assert_output_contains("+    for (i = 0; i < (9)");
    assert_eq!(list_file_metadata(&project), before);
}

#[test]
fn commit_bisection_does_not_modify_checkout() {
    let project = create_base_project();
    let culprit = project.commit_file("first.c", format_work_function("first", 9, 0));
    project.add_empty_commits(2);
    project.write("second.c", "uncommitted, and does not compile");
    let before = list_file_metadata(&project);
    assert_found(&project.run_bisect("commits --good good"), &[&culprit]);
    assert_eq!(list_file_metadata(&project), before);
}

#[test]
fn renamed_file_is_searched_by_hunks() {
    let project = create_base_project();
    project.run_shell("git mv first.c renamed.c");
    project.commit_file("renamed.c", format_work_function("first", 9, 0));
    assert_found(
        &project.run_bisect("edits --good good --bad HEAD"),
        &["renamed.c:5"],
    );
}

#[test]
fn untracked_source_is_an_edit_and_required_script_is_kept() {
    let project = create_base_project();
    let start = "void first(void);\n__attribute__((constructor)) void start(void) { for (int n = 0; n < \
         9; n++) first(); }\n";
    project.write("start.c", start);
    assert_found(&project.run_bisect("edits --good HEAD"), &["start.c:1"]);
    project.run_shell("rm start.c");
    project.write(
        "perfbisect.yaml",
        crate::SUITE.replace_once("./app", "./run.sh"),
    );
    project.write("run.sh", "#!/bin/sh\nexec ./app\n");
    project.write("first.c", format_work_function("first", 9, 0));
    assert_found(&project.run_bisect("edits --good HEAD"), &["first.c:5"]);
}

#[test]
fn sources_above_the_suites_directory_are_searched() {
    let project = create_base_project();
    project.commit_file(
        "bench/perfbisect.yaml",
        "workloads: [{name: app, sources: [../main.c, ../first.c, ../second.c]}]\nthreshold: 25%\n",
    );
    project.run_shell("git tag -f good");
    project.commit_file("second.c", format_work_function("second", 1, 1));
    let culprit = project.commit_file("first.c", format_work_function("first", 9, 0));
    project.add_empty_commits(2);
    assert_found(
        &project.run_bisect("edits bench --good good --bad HEAD"),
        &["first.c:5"],
    );
    assert_found(
        &project.run_bisect("commits bench --good good"),
        &[&culprit],
    );
}

#[test]
fn symlink_change_is_not_attributed_to_a_hunk() {
    let project = create_base_project();
    project.write("quick.txt", format_work_function("first", 1, 0));
    project.write("slow.txt", format_work_function("first", 9, 0));
    project.run_shell("ln -sf quick.txt first.c");
    project.commit_all("Link");
    project.run_shell("git tag -f good; ln -sf slow.txt first.c");
    project.commit_file("notes.txt", "harmless\n");
    let finding = project
        .run_perfbisect("bisect edits --good good --bad HEAD --json")
        .assert_exit_code(3)
        .assert_output_contains("first.c")
        .parse_json();
    assert_eq!(finding["culprits"], serde_json::json!([]));
}
