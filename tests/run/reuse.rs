//! A stored verdict is reused exactly as long as none of its inputs has changed.

use serde_json::Value;

use crate::support::{CheckedReplace, CommandOutput, Project, SPIN};
use crate::{create_slowdown_project, get_only_comparison};

/// The comparison between the two cells of this run, apart from those against older builds.
fn find_flags_comparison(run: &Value) -> &Value {
    run["comparisons"]
        .as_array()
        .unwrap()
        .iter()
        .find(|comparison| comparison["axis"] == "flags")
        .unwrap()
}

#[track_caller]
fn is_verdict_reused(project: &Project) -> bool {
    find_flags_comparison(
        &project
            .run_perfbisect("run --json")
            .assert_exit_code(1)
            .parse_json(),
    )["reused"]
        .as_bool()
        .unwrap()
}

#[test]
fn unchanged_run_executes_nothing_and_keeps_its_exit_code() {
    let project = create_slowdown_project(SPIN, "");
    let first = project
        .run_perfbisect("run --json")
        .assert_exit_code(1)
        .parse_json();
    let second = project
        .run_perfbisect("run --json")
        .assert_exit_code(1)
        .parse_json();
    assert_eq!(find_flags_comparison(&second)["reused"], true);
    assert_eq!(
        find_flags_comparison(&second)["ratio"],
        get_only_comparison(&first)["ratio"]
    );
    assert_eq!(
        [&second["cost"]["compiles"], &second["cost"]["executions"]],
        [0, 0]
    );
    let fresh = project
        .run_perfbisect("run --fresh --json")
        .assert_exit_code(1)
        .parse_json();
    assert_eq!(find_flags_comparison(&fresh)["reused"], false);
}

#[test]
fn changed_input_script_library_or_variable_is_measured_again() {
    let project = create_slowdown_project(SPIN, "    run: sh ../../../../start.sh\n");
    let outside = project.root.parent().unwrap().display().to_string();
    project.write(
        "perfbisect.yaml",
        project
            .read("perfbisect.yaml")
            .replace_once("../../../..", &outside),
    );
    project.write("../input", "one");
    project.write(
        "../start.sh",
        format!("cat {outside}/input >/dev/null; LD_PRELOAD={outside}/extra.so ./spin"),
    );
    let build_library = |value: u32| {
        project.run_shell(&format!(
            "echo 'int extra = {value};' | gcc -shared -xc - -o ../extra.so"
        ))
    };
    build_library(1);
    assert!(!is_verdict_reused(&project));
    assert!(is_verdict_reused(&project));
    project.write("../input", "two");
    assert!(
        !is_verdict_reused(&project),
        "an input outside the workload's directory"
    );
    project.write("../start.sh", project.read("../start.sh") + " # edited");
    assert!(!is_verdict_reused(&project), "the script");
    build_library(2);
    assert!(!is_verdict_reused(&project), "a shared library");
    let run = CommandOutput::from_command(
        project
            .build_command("run --json")
            .env("OMP_NUM_THREADS", "7"),
    )
    .assert_exit_code(1)
    .parse_json();
    assert_eq!(find_flags_comparison(&run)["reused"], false, "a variable");
    let run = CommandOutput::from_command(
        project
            .build_command("run --json")
            .env("PERFBISECT_MACHINE", "other"),
    )
    .assert_exit_code(1)
    .parse_json();
    assert_eq!(
        find_flags_comparison(&run)["reused"],
        false,
        "another machine"
    );
    let run = CommandOutput::from_command(
        project
            .build_command("run --json")
            .env("GITHUB_RUN_ID", "99"),
    )
    .assert_exit_code(1)
    .parse_json();
    assert_eq!(
        find_flags_comparison(&run)["reused"],
        true,
        "a variable that the workload never sees"
    );
}

#[test]
fn stateful_run_is_always_measured() {
    let project = create_slowdown_project(SPIN, "");
    project.write("../state", "");
    let state = project.get_sibling_path("state").display().to_string();
    project.write(
        "perfbisect.yaml",
        project.read("perfbisect.yaml") + &format!("    run: cat {state}; ./spin; touch {state}\n"),
    );
    assert!(!is_verdict_reused(&project));
    assert!(!is_verdict_reused(&project));
}

#[test]
fn equal_programs_in_different_environments_are_timed() {
    let source = SPIN.replace_once(
        "    spin();",
        r#"    for (int n = getenv("SLOW") ? 10 : 1; n--;) spin();"#,
    );
    let suite = "workloads: [{name: spin, sources: [spin.c]}]\n\
         matrix: {toolchains: [gcc], env: {a: {}, b: {SLOW: '1'}}}";
    let project = Project::with_files(&[
        ("spin.c", &format!("#include <stdlib.h>\n{source}")),
        ("perfbisect.yaml", suite),
    ]);
    assert_eq!(
        get_only_comparison(
            &project
                .run_perfbisect("run --json")
                .assert_exit_code(1)
                .parse_json()
        )["verdict"],
        "regressed"
    );
}

#[test]
fn sweep_compile_times_bypass_the_cache() {
    let suite = "workloads: [{name: spin, sources: [spin.c]}]\n\
         matrix: {toolchains: [gcc], n: [1, 2], flags: {swept: '-DUNUSED={n}', fixed: -O2}}";
    let project = Project::with_files(&[("spin.c", SPIN), ("perfbisect.yaml", suite)]);
    project.run_perfbisect("run").assert_exit_code(0);
    let run = project
        .run_perfbisect("run --json")
        .assert_exit_code(0)
        .parse_json();
    let runs: Vec<_> = run["cells"]
        .as_array()
        .unwrap()
        .iter()
        .map(|cell| cell["figures"]["compile_runs"].as_f64())
        .collect();
    assert_eq!(runs, [Some(3.0), Some(3.0), None]);
    assert_eq!(run["cost"]["compiles"], 6);
}
