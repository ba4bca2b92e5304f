use crate::support::{CheckedReplace, Project, SPIN, get_column};
use crate::{create_slowdown_project, get_only_comparison};

#[test]
fn injected_slowdown_regresses_and_report_suggests_a_bisection() {
    let project = create_slowdown_project(SPIN, "");
    let run = project
        .run_perfbisect("run --json")
        .assert_exit_code(1)
        .parse_json();
    let comparison = get_only_comparison(&run);
    for (key, value) in [
        ("workload", "spin"),
        ("scope", "program"),
        ("metric", "time"),
        ("verdict", "regressed"),
    ] {
        assert_eq!(comparison[key], value);
    }
    assert_eq!(
        [&comparison["baseline"], &comparison["candidate"]],
        ["gcc/fast", "gcc/slow"]
    );
    let [low, ratio, high] = [
        &comparison["interval"][0],
        &comparison["ratio"],
        &comparison["interval"][1],
    ]
    .map(|value| value.as_f64().unwrap());
    assert!(
        1.0 < low && low <= ratio && ratio <= high && ratio > 2.0,
        "{comparison}"
    );
    assert_eq!(run["cost"]["compiles"], 2);
    for figure in ["cpu_time", "peak_memory", "compile_time", "code_size"] {
        assert!(
            run["cells"][1]["figures"][figure].as_f64().unwrap() > 0.0,
            "{figure}"
        );
    }
    (project.run_perfbisect("show 1").assert_exit_code(0))
        .assert_output_contains("only gcc/slow had: -DWORK=20")
        .assert_output_contains(
            "perfbisect bisect flags perfbisect.yaml --toolchain gcc --good=-O2 '--bad=-O2 \
             -DWORK=20'",
        );
}

#[test]
fn speed_up_is_improved_and_exits_zero() {
    let run = create_slowdown_project(SPIN, "")
        .run_perfbisect("run --flags slow --flags fast --json")
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(get_only_comparison(&run)["verdict"], "improved");
}

#[test]
fn equal_code_is_identical_and_not_timed() {
    let project = Project::with_files(&[("spin.c", SPIN)]);
    let run = project
        .run_perfbisect("run spin.c --toolchains gcc --flags=-O2 '--flags=-O2 -g -Wall' --json")
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(get_only_comparison(&run)["verdict"], "identical");
    assert_eq!(get_only_comparison(&run)["pairs"], 0);
    // On a busy machine the two first runs may disagree, which up to three more pairs refute.
    assert!(run["cost"]["executions"].as_u64().unwrap() <= 8, "{run:#}");
}

#[test]
fn faster_wrong_output_is_never_improved() {
    let project = create_slowdown_project(
        &SPIN.replace_once(r#""checksum=42\n""#, r#""checksum=%d\n", WORK"#),
        "",
    );
    let run = project
        .run_perfbisect("run --flags slow --flags fast --json")
        .assert_exit_code(1)
        .parse_json();
    assert_eq!(get_only_comparison(&run)["verdict"], "wrong-output");
    assert!(get_only_comparison(&run)["ratio"].as_f64().unwrap() < 0.5);
    project
        .run_perfbisect("show 1")
        .assert_output_contains("checksum=20")
        .assert_output_contains("checksum=2\n");
}

#[test]
fn program_that_exits_early_is_never_improved() {
    let project = create_slowdown_project(
        &SPIN.replace_once("    spin();", "    if (WORK < 5) return 0;\n    spin();"),
        "",
    );
    let run = project
        .run_perfbisect("run --flags slow --flags fast --json")
        .assert_exit_code(1)
        .parse_json();
    assert_eq!(get_only_comparison(&run)["verdict"], "wrong-output");
}

#[test]
fn verify_command_reads_the_output_and_reruns_when_changed() {
    let project = create_slowdown_project(SPIN, "    verify: {command: ./verify.sh}\n");
    project.write("verify.sh", "#!/bin/sh\ngrep -q checksum=42\n");
    assert_eq!(
        get_only_comparison(
            &project
                .run_perfbisect("run --json")
                .assert_exit_code(1)
                .parse_json()
        )["verdict"],
        "regressed"
    );
    project.write(
        "verify.sh",
        "#!/bin/sh\ngrep -q checksum=43 || { echo not the answer; exit 1; }\n",
    );
    project
        .run_perfbisect("run")
        .assert_exit_code(1)
        .assert_output_contains("wrong-output")
        .assert_output_contains("not the answer");
}

#[test]
fn custom_metric_is_tested_in_its_own_direction() {
    let source = SPIN.replace_once(
        "    return 0;",
        r#"    printf("speed: %d.5 items/s\n", 1000 / WORK); return 0;"#,
    );
    let project = create_slowdown_project(
        &source,
        "    metrics: [{name: rate, pattern: 'speed: (\\S+)', better: higher}]\n",
    );
    let run = project
        .run_perfbisect("run --json")
        .assert_exit_code(1)
        .parse_json();
    let rate = run["comparisons"]
        .as_array()
        .unwrap()
        .iter()
        .find(|comparison| comparison["metric"] == "rate")
        .unwrap();
    assert_eq!(rate["verdict"], "regressed");
    assert!((rate["ratio"].as_f64().unwrap() - 50.5 / 500.5).abs() < 1e-9);
}

#[test]
fn different_arguments_are_never_compared() {
    let suite = "workloads: [{name: spin, sources: [spin.c]}]\n\
         matrix: {toolchains: [gcc], args: {small: '1', large: '9'}}";
    let run = Project::with_files(&[("spin.c", SPIN), ("perfbisect.yaml", suite)])
        .run_perfbisect("run --json")
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(run["comparisons"], serde_json::json!([]));
    assert_eq!(
        get_column(&run["cells"], "run_command"),
        ["./spin 1", "./spin 9"]
    );
}

#[test]
fn against_gates_an_uncommitted_change() {
    let project = create_slowdown_project(SPIN, "");
    project.commit_all("Start");
    let unchanged_run = project
        .run_perfbisect("run --against HEAD --json")
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(
        get_column(&unchanged_run["comparisons"], "verdict"),
        ["identical", "identical"]
    );
    project.write("spin.c", SPIN.replace_once("WORK 2", "WORK 30"));
    let run = project
        .run_perfbisect("run --against HEAD --flags fast --junit ../report.xml --json")
        .assert_exit_code(1)
        .parse_json();
    assert_eq!(
        [
            &get_only_comparison(&run)["baseline"],
            &get_only_comparison(&run)["verdict"]
        ],
        ["gcc/fast at HEAD", "regressed"]
    );
    assert!(project.read("../report.xml").contains("<failure"));
    assert_eq!(project.run_shell("git status --porcelain"), "M spin.c");
}

#[test]
fn callgrind_counts_instructions_on_request() {
    let run = create_slowdown_project(SPIN, "")
        .run_perfbisect("run --flags fast --callgrind --json")
        .assert_exit_code(0)
        .parse_json();
    let count = run["cells"][0]["figures"]["callgrind_instructions"]
        .as_f64()
        .unwrap();
    assert!((8e6..4e7).contains(&count), "{count}");
}

#[test]
fn bad_input_exits_two_before_any_work() {
    let project = create_slowdown_project(SPIN, "");
    project
        .run_perfbisect("run --workload spinn")
        .assert_exit_code(2)
        .assert_output_contains("choose with --workload: spin");
    project
        .run_perfbisect("run --toolchains gcc,no-such-cc")
        .assert_exit_code(2)
        .assert_output_contains("no-such-cc");
    project
        .run_perfbisect("run missing.yaml")
        .assert_exit_code(2)
        .assert_output_contains("missing.yaml");
    project
        .run_perfbisect("run --threshold 5")
        .assert_exit_code(2)
        .assert_output_contains("3%");
    project
        .run_perfbisect("run --csv no/such/report.csv")
        .assert_exit_code(2)
        .assert_output_contains("report.csv");
    Project::new()
        .run_perfbisect("run")
        .assert_exit_code(2)
        .assert_output_contains("perfbisect init");
    assert_eq!(
        project
            .run_perfbisect("show --json")
            .assert_exit_code(0)
            .parse_json()["runs"],
        serde_json::json!([])
    );
}
