//! Comparisons of each build with the anchor from an earlier run.

use serde_json::Value;

use crate::support::{CheckedReplace, Project, get_column};

/// Reports an exact time in a benchmark harness's format, so verdicts are deterministic. The time
/// is the product of `COST`, the number in the file `MACHINE` outside the project, and the number
/// in the file `input`.
const PROGRAM: &str = r#"#include <stdio.h>
#include "build.h"
static double read(const char *path) {
    double value = 1;
    FILE *file = fopen(path, "r");
    if (file && fscanf(file, "%lf", &value) != 1) value = 1;
    return value;
}
int main(void) {
    double time = COST * read(MACHINE) * read("input");
    printf("Benchmark Time CPU Iterations\nwork %f s %f s 1\nchecksum=%d\n", time, time, ANSWER);
    return 0;
}
"#;

fn format_suite(run: &str, extra_settings: &str) -> String {
    format!(
        "name: nights\nworkloads:\n  - name: app\n    build: $CC -O1 app.c -o app\n    run: \
         {run}\n{extra_settings}"
    )
}

fn create_project() -> Project {
    let project = Project::with_files(&[
        ("app.c", PROGRAM),
        ("input", "1"),
        ("perfbisect.yaml", &format_suite("./app", "")),
    ]);
    std::fs::write(project.get_sibling_path("machine"), "1").unwrap();
    write_build_header(&project, 1.0, 42);
    project
}

fn write_build_header(project: &Project, cost: f64, checksum: u32) {
    let machine = project.get_sibling_path("machine");
    project.write(
        "build.h",
        format!("#define COST {cost:?}\n#define ANSWER {checksum}\n#define MACHINE {machine:?}\n"),
    );
}

#[track_caller]
fn assert_run(project: &Project, exit_code: i32, expected_verdicts: &[&str]) -> Value {
    let run = project
        .run_perfbisect("run --json")
        .assert_exit_code(exit_code)
        .parse_json();
    assert_eq!(
        get_column(&run["comparisons"], "verdict"),
        expected_verdicts,
        "{run:#}"
    );
    run
}

fn list_changes(project: &Project) -> Vec<(i64, String)> {
    let series = project
        .run_perfbisect("history --json")
        .assert_exit_code(0)
        .parse_json();
    let parse_change = |parse_change: &Value| {
        (
            parse_change["run"].as_i64().unwrap(),
            parse_change["cause"].as_str().unwrap().to_owned(),
        )
    };
    series["series"][0]["changes"]
        .as_array()
        .unwrap()
        .iter()
        .map(parse_change)
        .collect()
}

#[test]
fn slower_build_is_reported_until_accepted() {
    let project = create_project();
    assert_run(&project, 0, &[]);
    assert_eq!(
        assert_run(&project, 0, &["identical"])["cost"]["executions"],
        0
    );
    write_build_header(&project, 1.5, 42);
    let slower = assert_run(&project, 1, &["regressed"]);
    assert!((slower["comparisons"][0]["ratio"].as_f64().unwrap() - 1.5).abs() < 1e-9);
    let repeated = assert_run(&project, 1, &["regressed"]);
    assert_eq!(
        (
            &repeated["cost"]["executions"],
            &repeated["comparisons"][0]["reused"]
        ),
        (&0.into(), &true.into())
    );
    project
        .run_perfbisect("history accept 4")
        .assert_exit_code(0)
        .assert_output_contains("is now compared with run 4");
    project
        .run_perfbisect("history accept 4")
        .assert_exit_code(2)
        .assert_output_contains("nothing to accept");
    assert_run(&project, 0, &["identical"]);
    assert_eq!(list_changes(&project), [(3, "build".into())]);
    project
        .run_perfbisect("history show 1")
        .assert_exit_code(0)
        .assert_output_contains("1.500x at run 3 (build)");
}

#[test]
fn machine_drift_is_not_a_regression() {
    let project = create_project();
    assert_run(&project, 0, &[]);
    std::fs::write(project.get_sibling_path("machine"), "2").unwrap();
    write_build_header(&project, 1.001, 42);
    assert_run(&project, 0, &["unchanged"]);
    let point = &project
        .run_perfbisect("history show 1 --json")
        .assert_exit_code(0)
        .parse_json()["points"][1];
    assert_eq!(
        [&point["value"], &point["level"]].map(|value| format!("{:.3}", value.as_f64().unwrap())),
        ["2.002", "1.001"]
    );
}

#[test]
fn anchor_accumulates_small_slowdowns_and_advances_on_improvement() {
    let project = create_project();
    assert_run(&project, 0, &[]);
    for (step, exit_code, verdict) in [
        (1, 0, "unchanged"),
        (3, 0, "unchanged"),
        (5, 1, "regressed"),
    ] {
        write_build_header(&project, 1.005f64.powi(step), 42);
        assert_run(&project, exit_code, &[verdict]);
    }
    write_build_header(&project, 0.5, 42);
    assert_run(&project, 0, &["improved"]);
    write_build_header(&project, 1.0, 42);
    assert_run(&project, 1, &["regressed"]);
}

#[test]
fn changed_command_or_output_restarts_series() {
    let project = create_project();
    assert_run(&project, 0, &[]);
    project.write("perfbisect.yaml", format_suite("./app --large", ""));
    assert!(
        assert_run(&project, 0, &[])["notes"]
            .to_string()
            .contains("series restarted")
    );
    write_build_header(&project, 1.0, 43);
    assert_run(&project, 1, &["wrong-output"]);
    assert_run(&project, 0, &["identical"]);
    project.write("input", "1.0");
    write_build_header(&project, 1.0, 44);
    assert!(
        assert_run(&project, 0, &[])["notes"]
            .to_string()
            .contains("its input input changed")
    );
    assert_eq!(list_changes(&project), []);
}

#[test]
fn slowdown_survives_changed_input_command_and_output() {
    let project = create_project();
    assert_run(&project, 0, &[]);
    project.write("input", "3");
    assert!(
        assert_run(&project, 1, &["regressed"])["comparisons"][0]["notes"]
            .to_string()
            .contains("its input input changed")
    );
    project.write("perfbisect.yaml", format_suite("./app --large", ""));
    assert_run(&project, 1, &["regressed"]);
    project.write("input", "1");
    write_build_header(&project, 2.0, 43);
    assert_eq!(
        assert_run(&project, 1, &["wrong-output"])["comparisons"][0]["timing"],
        "regressed"
    );
    assert_run(&project, 1, &["regressed"]);
    write_build_header(&project, 2.0, 44);
    assert_run(&project, 1, &["wrong-output"]);
    write_build_header(&project, 1.0, 44);
    assert_run(&project, 0, &["unchanged"]);
}

#[test]
fn generated_file_keeps_anchor() {
    let project = create_project();
    project.write(
        "app.c",
        PROGRAM.replace_once("double time =", "read(\"build_info.txt\"); double time ="),
    );
    project.write(
        "perfbisect.yaml",
        format_suite("./app", "").replace_once("$CC", "date +%N > build_info.txt && $CC"),
    );
    assert_run(&project, 0, &[]);
    assert_run(&project, 0, &["unchanged"]);
    write_build_header(&project, 1.5, 42);
    let run = assert_run(&project, 1, &["regressed"]);
    assert!(
        run["comparisons"][0]["baseline"]
            .as_str()
            .unwrap()
            .ends_with("of run 1"),
        "{run:#}"
    );
    write_build_header(&project, 1.0, 43);
    assert_run(&project, 1, &["wrong-output"]);
}

#[test]
fn stored_readings_use_workload_threshold() {
    let project = create_project();
    project.write("perfbisect.yaml", format_suite("./app", "threshold: 60%\n"));
    assert_run(&project, 0, &[]);
    write_build_header(&project, 1.5, 42);
    assert_run(&project, 0, &["unchanged"]);
    let other_project = Project::new();
    other_project.write(
        "runs.json",
        project
            .run_perfbisect("export 1 2")
            .assert_exit_code(0)
            .stdout,
    );
    other_project
        .run_perfbisect("import runs.json")
        .assert_exit_code(0);
    let row = &other_project
        .run_perfbisect("compare 1 2 --json")
        .parse_json()["comparisons"][0];
    assert_eq!(
        (&row["threshold"], &row["unpaired"]),
        (&0.6.into(), &true.into())
    );
    assert_ne!(row["verdict"], "regressed");
}

#[test]
fn output_changed_by_flag_stays_wrong() {
    let project = create_project();
    project.write("app.c", PROGRAM.replace_once("ANSWER);", "ANSWER + BUG);"));
    let set_bug_flag = |bug: u32| {
        project.write(
            "perfbisect.yaml",
            format_suite(
                "./app",
                &format!("matrix:\n  flags: {{plain: -DBUG={bug}}}\n"),
            ),
        );
    };
    set_bug_flag(0);
    assert_run(&project, 0, &[]);
    set_bug_flag(1);
    assert_run(&project, 1, &["wrong-output"]);
    assert_run(&project, 1, &["wrong-output"]);
    set_bug_flag(0);
    assert_run(&project, 0, &["identical"]);
}

#[test]
fn compare_is_paired_only_if_artifacts_are_stored() {
    let project = create_project();
    assert_run(&project, 0, &[]);
    write_build_header(&project, 1.5, 42);
    assert_run(&project, 1, &["regressed"]);
    std::fs::write(project.get_sibling_path("machine"), "3").unwrap();
    let paired = project
        .run_perfbisect("compare 2 1 --json")
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(
        (
            &paired["comparisons"][0]["verdict"],
            &paired["comparisons"][0]["unpaired"]
        ),
        (&"improved".into(), &false.into())
    );
    assert_eq!(
        paired["comparisons"][0]["values"],
        serde_json::json!([4.5, 3.0])
    );

    let other_project = Project::new();
    other_project.write(
        "runs.json",
        project
            .run_perfbisect("export 1 2")
            .assert_exit_code(0)
            .stdout,
    );
    other_project
        .run_perfbisect("import runs.json")
        .assert_exit_code(0);
    let unpaired = other_project
        .run_perfbisect("compare 1 2 --json")
        .assert_exit_code(1)
        .parse_json();
    assert_eq!(
        (
            &unpaired["comparisons"][0]["unpaired"],
            &unpaired["cost"]["executions"]
        ),
        (&true.into(), &0.into())
    );
    other_project
        .run_perfbisect("compare 1 9")
        .assert_exit_code(2)
        .assert_output_contains("no run 9");
}
