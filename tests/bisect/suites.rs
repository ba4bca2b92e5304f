//! Each commit is built with its own suite file.

use crate::support::{CheckedReplace, Project};
use crate::{SUITE, assert_found, create_base_project, format_main};

const SLEEP: &str = "int usleep(unsigned); usleep(DELAY * 1000);";

fn format_suite(delay: u32) -> String {
    format!("{SUITE}matrix:\n  flags:\n    usual: -DDELAY={delay}\n")
}

fn create_project() -> Project {
    let project = create_base_project();
    project.write("main.c", format_main(SLEEP));
    project.commit_file("perfbisect.yaml", format_suite(5));
    project.run_shell("git tag -f good");
    project
}

#[test]
fn commit_that_only_changes_the_suites_flags_is_found() {
    let project = create_project();
    project.commit_file("perfbisect.yaml", "workloads: [");
    project.commit_file("perfbisect.yaml", format_suite(5));
    let culprit = project.commit_file("perfbisect.yaml", format_suite(65));
    project.commit_file("notes.txt", "later\n");
    assert_found(&project.run_bisect("commits --good good"), &[&culprit]);
    // The bad commit's suite is used if the working tree's is invalid.
    project.write("perfbisect.yaml", "workloads: [");
    assert_found(&project.run_bisect("commits --good good"), &[&culprit]);
}

#[test]
fn commit_that_changes_the_run_command_is_described() {
    let project = create_project();
    let culprit = project.commit_file(
        "perfbisect.yaml",
        format_suite(5).replace_once("./app", "./app && sleep 0.06"),
    );
    let finding = project.run_bisect("commits --good good");
    assert_found(&finding, &[&culprit]);
    assert!(
        finding["culprits"][0]["detail"]
            .as_str()
            .unwrap()
            .contains("`run` changed"),
        "{finding:#}"
    );
}
