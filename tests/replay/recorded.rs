//! Verdicts on whole GPU programs, from the activity in `tests/gpu/recorded`.

use std::process::Command;

use serde_json::Value;

use crate::server::TestServer;
use crate::support::{CheckedReplace, CommandOutput, Project, get_column, get_repository_path};
use crate::{build_driver, build_simulated_command};

/// A project whose two cells replay the recordings `baseline` and `candidate`.
pub(crate) fn create_project([baseline, candidate]: [&str; 2]) -> Project {
    let cells = format!("{{old: {{RECORDING: {baseline}}}, new: {{RECORDING: {candidate}}}}}");
    let suite =
        format!("workloads: [{{name: app, sources: [recorded.c]}}]\nmatrix: {{env: {cells}}}\n");
    let project = Project::with_files(&[
        ("recorded.c", include_str!("recorded.c")),
        ("perfbisect.yaml", &suite),
    ]);
    build_driver(&project);
    project
}

pub(crate) fn build_command(project: &Project, line: &str) -> Command {
    let mut command = build_simulated_command(project, line);
    command.env("RECORDINGS", get_repository_path("tests/gpu/recorded"));
    command
}

fn run_perfbisect(project: &Project, line: &str) -> CommandOutput {
    CommandOutput::from_command(&mut build_command(project, line))
}

#[track_caller]
fn run_recordings(recordings: [&str; 2], exit_code: i32) -> Value {
    run_perfbisect(&create_project(recordings), "run --counters none --json")
        .assert_exit_code(exit_code)
        .parse_json()
}

#[track_caller]
pub(crate) fn get_row<'a>(run: &'a Value, scope: &str) -> &'a Value {
    let mut rows = run["comparisons"].as_array().unwrap().iter();
    rows.find(|row| row["scope"] == scope)
        .unwrap_or_else(|| panic!("no row of `{scope}` in {run:#}"))
}

#[track_caller]
fn assert_has_note(row: &Value, text: &str) {
    assert!(
        row["notes"].to_string().contains(text),
        "no note with `{text}` in {row:#}"
    );
}

#[test]
fn changed_overlap_gives_the_device_a_verdict_and_the_kernel_none() {
    let cases = [
        (["streams-8", "streams-1"], 1, "regressed"),
        (["streams-1", "streams-8"], 0, "improved"),
    ];
    for (recordings, exit_code, verdict) in cases {
        let run = run_recordings(recordings, exit_code);
        let kernel = get_row(&run, "iterate");
        assert_eq!(get_row(&run, "device")["verdict"], verdict);
        assert_eq!(
            (&kernel["verdict"], &kernel["advisory"]),
            (&"inconclusive".into(), &true.into())
        );
        assert_has_note(kernel, "its overlap changed");
    }
}

#[test]
fn added_copies_regress_the_device_in_the_terminal_the_dashboard_and_explain() {
    let project = create_project(["copies-1", "copies-40"]);
    run_perfbisect(&project, "run --counters none")
        .assert_exit_code(1)
        .assert_output_contains("device_to_device_from_16MiB")
        .assert_output_contains("idle_time")
        .assert_output_contains("app iterate: not replayed: the build has no machine code");
    let run = project.run_perfbisect("show 1 --json").parse_json();
    let device = get_row(&run, "device");
    assert_eq!(
        (&device["verdict"], &get_row(&run, "iterate")["verdict"]),
        (&"regressed".into(), &"unchanged".into())
    );
    assert_eq!(device["values"][1], 0.004963647);
    run_perfbisect(&project, &format!("explain --comparison {}", device["id"]))
        .assert_output_contains("device_to_device_time rose from 63.8 µs to 2.61 ms");
    let server = TestServer::start(
        &project,
        &mut project.build_command("serve --json --listen 127.0.0.1:0"),
    );
    assert!(
        server
            .get_text(&format!("/comparisons/{}", device["id"]))
            .contains("device_to_device_bytes")
    );
}

#[test]
fn slower_host_side_gets_verdict_or_upper_bound() {
    let run = run_recordings(["host-0", "host-60"], 1);
    assert_eq!(
        ["program", "device"].map(|scope| &get_row(&run, scope)["verdict"]),
        ["regressed", "unchanged"]
    );
    let run = run_recordings(["warm-up-1", "warm-up-33"], 1);
    if !get_column(&run["comparisons"], "scope").contains(&"program") {
        return assert_has_note(
            get_row(&run, "device"),
            "`program` has no verdict: a slower host side of up to",
        );
    }
    assert_ne!(get_row(&run, "program")["verdict"], "inconclusive");
}

#[test]
fn minor_kernel_counts_only_if_it_clearly_regressed_or_is_named() {
    assert_eq!(
        get_row(&run_recordings(["tiny-1", "tiny-300"], 1), "tiny")["verdict"],
        "regressed"
    );
    let project = create_project(["tiny-1", "slower"]);
    let recording =
        std::fs::read_to_string(get_repository_path("tests/gpu/recorded/tiny-1.kernels")).unwrap();
    project.write(
        "../recordings/slower.kernels",
        recording.replace_every("\t1440", "\t1560"),
    );
    project.write("../recordings/tiny-1.kernels", recording);
    let run = |line| {
        CommandOutput::from_command(
            build_command(&project, line).env("RECORDINGS", project.get_sibling_path("recordings")),
        )
    };
    let output = run("run --counters none --json")
        .assert_exit_code(0)
        .parse_json();
    assert!(get_row(&output, "tiny")["weight"].as_f64().unwrap() < 0.001);
    assert_has_note(
        get_row(&output, "tiny"),
        "the threshold was raised to 10.0%: it takes under 1% of the device time",
    );
    run("run --counters none --scope tiny")
        .assert_exit_code(1)
        .assert_output_contains("raised to 6.9%");
}

#[test]
fn rejected_launch_fails_the_comparison_with_its_error() {
    for (recording, error) in [
        ("block-size-1024", "LAUNCH_OUT_OF_RESOURCES"),
        ("block-size-2048", "INVALID_VALUE"),
    ] {
        let run = run_recordings(["block-size-512", recording], 3);
        assert_eq!(get_column(&run["comparisons"], "verdict"), ["failed"]);
        assert_has_note(
            &run["comparisons"][0],
            &format!("candidate: launches of wide failed with CUDA_ERROR_{error}"),
        );
    }
}

#[test]
fn device_time_has_a_history_and_is_bisected() {
    let project = create_project(["", ""]);
    project.write(
        "perfbisect.yaml",
        "workloads: [{name: app, sources: [recorded.c]}]\n",
    );
    let commit = |index: usize| {
        let recording = if index < 2 { "streams-8" } else { "streams-1" };
        let source = include_str!("recorded.c");
        project.write(
            "recorded.c",
            format!("#define RECORDING \"{recording}\"\nint version = {index};\n{source}"),
        );
        project.commit_all("Change the program")
    };
    commit(0);
    run_perfbisect(&project, "run --counters none").assert_exit_code(0);
    let commits: Vec<_> = (1..4).map(commit).collect();
    let run = run_perfbisect(&project, "run --counters none --json")
        .assert_exit_code(1)
        .parse_json();
    assert_eq!(
        ["axis", "verdict"].map(|key| &get_row(&run, "device")[key]),
        ["history", "regressed"]
    );
    let finding = run_perfbisect(&project, "bisect commits --good HEAD~3 --json")
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(
        (get_column(&finding["culprits"], "name"), &finding["scope"]),
        (vec![&*commits[1]], &"device".into())
    );
}
