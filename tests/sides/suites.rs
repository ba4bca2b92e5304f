//! A revision is built with its own suite file.

use super::*;

fn create_project(workload: &str, matrix: &str) -> Project {
    let program = format_program("", "argc > 1 ? atoi(argv[1]) : DELAY");
    let project = Project::with_files(&[
        ("app.c", &program),
        ("perfbisect.yaml", &format_suite(workload, matrix)),
    ]);
    project.commit_all("first");
    project
}

#[test]
fn changed_flags_are_compared() {
    let project = create_project(
        "sources: [app.c]",
        "flags: {release: -DDELAY=5, other: -DDELAY=6}",
    );
    project.write(
        "perfbisect.yaml",
        format_suite(
            "sources: [app.c]",
            "flags: {release: -DDELAY=80, other: -DDELAY=6}",
        ),
    );
    assert_verdicts(
        &run_json(&project, "--against HEAD --flags release"),
        &["regressed"],
    );
    assert_no_change(&run_json(&project, "--against HEAD --flags=-DDELAY=7"));
}

#[test]
fn changed_toolchains_file_is_compared() {
    let project = create_project("sources: [app.c]", "");
    project.write(
        "toolchains.yaml",
        "toolchains: {ours: {cc: gcc, flags: -DDELAY=5}}",
    );
    project.commit_all("second");
    project.write(
        "toolchains.yaml",
        "toolchains: {ours: {cc: gcc, flags: -DDELAY=80}}",
    );
    assert_verdicts(
        &run_json(&project, "--against HEAD --toolchains ours"),
        &["regressed"],
    );
}

#[test]
fn one_sided_workloads_are_new_and_removed() {
    let project = create_project("sources: [app.c]", "flags: [-DDELAY=5]");
    project.run_shell("git mv app.c extra.c; sed -i 's/app/extra/g' perfbisect.yaml");
    let run = project
        .run_perfbisect("run --json --against HEAD")
        .assert_exit_code(0)
        .parse_json();
    assert_verdicts(&run, &["new", "removed"]);
    assert_eq!(
        get_column(&run["comparisons"], "workload"),
        ["extra", "app"]
    );
    assert_verdicts(
        &run_json(&project, "--against HEAD --workload extra"),
        &["new"],
    );
}

#[test]
fn renamed_workload_and_entry_are_still_compared() {
    let project = create_project("sources: [app.c]", "flags: {old: -DDELAY=5}");
    project.write("app.c", format_program("", "80"));
    project.run_shell("sed -i 's/name: app/name: renamed/; s/old:/new:/' perfbisect.yaml");
    let run = run_json(&project, "--against HEAD");
    assert_verdicts(&run, &["regressed"]);
    assert_eq!(get_column(&run["comparisons"], "workload"), ["renamed"]);
}

#[test]
fn changed_command_is_reported() {
    let project = create_project("sources: [app.c], run: ./app 5", "flags: [-DDELAY=5]");
    project.run_shell("sed -i 's/app 5/app 80/' perfbisect.yaml");
    let run = run_json(&project, "--against HEAD");
    assert_verdicts(&run, &["regressed"]);
    assert_contains(
        &run["comparisons"][0]["notes"],
        "`run` changed from `./app 5` to `./app 80`",
    );

    project.run_shell("sed -i 's/app 80/app 80 | tr ok no/' perfbisect.yaml");
    assert_verdicts(&run_json(&project, "--against HEAD"), &["new"]);
}

#[test]
fn present_suite_applies_where_the_revision_has_no_valid_one() {
    let project = Project::with_files(&[("app.c", &format_program("", "5"))]);
    project.commit_all("no suite");
    project.write("perfbisect.yaml", "workloads: [");
    project.commit_all("invalid suite");
    project.write("perfbisect.yaml", format_suite("sources: [app.c]", ""));
    project.write("app.c", format_program("", "80"));
    assert_verdicts(&run_json(&project, "--against HEAD~1"), &["regressed"]);
    let run = run_json(&project, "--against HEAD");
    assert_verdicts(&run, &["regressed"]);
    assert_contains(&run["comparisons"][0]["notes"], "its own is invalid");
}

#[test]
fn revision_missing_from_shallow_clone_fails_before_any_build() {
    let project = create_project("sources: [app.c]", "flags: [-DDELAY=5]");
    project.commit_all("second");
    project.run_shell("git clone -q --depth 1 file://$PWD ../shallow");
    project
        .run_perfbisect("run ../shallow --against HEAD~1")
        .assert_exit_code(2)
        .assert_output_contains("--unshallow");
    assert!(!project.get_store_path().join("artifacts").exists());
}
