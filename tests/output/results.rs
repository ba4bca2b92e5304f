//! Steady values, lines and files are results.

use serde_json::json;

use crate::{assert_verdict, create_faster_project, create_project};

#[test]
fn wrong_results_are_detected_regardless_of_label() {
    for body in [
        r#"printf("Final temperature = %f\n", CANDIDATE ? 912.004113 : 300.152871);"#,
        r#"printf("eta = 0.25 energy = %s, cpu %ld\n", CANDIDATE ? "-nan" : "-13.605693", clock());"#,
        r#"puts("n=4"); if (CANDIDATE) puts("Verification FAILED");"#,
        r#"puts(CANDIDATE ? "pear\napple\nfig" : "apple\nfig\npear");"#,
    ] {
        assert_verdict(
            &create_faster_project("", &format!("{body} WORK();")),
            "wrong-output",
        );
    }
}

const WRITE_FILES: &str = r#"
    fprintf(fopen("result.txt", "w"), "%f\ncpu %ld\n", 1.234567 + 1e-6 * CANDIDATE, clock());
    fprintf(fopen("trace.log", "w"), "mode %d\n", CANDIDATE);
    WORK();"#;

#[test]
fn written_files_are_checked_also_from_a_stored_first_run() {
    let project = create_faster_project("", WRITE_FILES);
    let notes = assert_verdict(&project, "wrong-output")["notes"].to_string();
    assert!(
        notes.contains(r"- trace.log: mode 0\n+ trace.log: mode 1")
            && !notes.contains("result.txt"),
        "{notes}"
    );
    // Another threshold reuses the first runs, but not the verdict.
    project
        .run_perfbisect("run --threshold 25%")
        .assert_exit_code(1)
        .assert_output_contains("+ trace.log: mode 1");
}

#[test]
fn verify_files_selects_the_files() {
    for (files, expected) in [
        (json!(["*.txt"]), "improved"),
        (json!(["*", "!*.log"]), "improved"),
        (json!([]), "improved"),
        (json!(["./trace.log"]), "wrong-output"),
        (json!(["absent.txt"]), "failed"),
    ] {
        assert_verdict(
            &create_project(
                "",
                WRITE_FILES,
                [80, 8],
                json!({"verify": {"files": files}}),
            ),
            expected,
        );
    }
}

#[test]
fn long_output_passes_if_equal_and_fails_on_one_wrong_row() {
    for (wrong_row, expected) in [(-1, "improved"), (50_000, "wrong-output")] {
        let body = format!(
            r#"printf("elapsed %.*f\n", 6 - 4 * CANDIDATE, clock() * 1e-6);
            for (int i = 0; i < 100000; i++) printf("row %d sum %90d\n", i, i + (CANDIDATE && i == {wrong_row}));
            WORK();"#
        );
        assert_verdict(&create_project("", &body, [400, 1], json!({})), expected);
    }
}

#[test]
fn equal_outputs_cost_no_extra_run() {
    let run = create_faster_project("", r#"puts("sum=5"); WORK();"#)
        .run_perfbisect("run --counters none --json")
        .parse_json();
    let pair_count = run["comparisons"][0]["pairs"].as_u64().unwrap();
    assert_eq!(run["cost"]["executions"], 2 + 2 * pair_count);
}
