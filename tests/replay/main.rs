//! End-to-end tests of GPU verdicts on the simulated GPU of `driver.c`. This file tests replay,
//! with the real probe and nvcc. `tests/gpu` covers the behaviour of a real driver.

#[expect(dead_code, reason = "the containers' tests use the rest")]
#[path = "../containers/image.rs"]
mod image;
mod machine;
mod recorded;
#[expect(dead_code, reason = "the service's tests use the rest")]
#[path = "../service/server.rs"]
mod server;
#[path = "../support/mod.rs"]
mod support;

use std::process::Command;

use serde_json::Value;
use server::TestServer;
use support::{CommandOutput, Project, get_column};

fn create_cuda_project() -> Project {
    let suite = "workloads: [{sources: [program.cu]}]\nmatrix: {toolchains: [nvcc@12.4]}\n";
    let project = Project::with_files(&[
        ("program.cu", include_str!("program.cu")),
        ("perfbisect.yaml", suite),
    ]);
    build_driver(&project);
    project
}

fn build_driver(project: &Project) {
    project.write("../driver/driver.c", include_str!("driver.c"));
    project.run_shell(
        "cd ../driver; cc -shared -fPIC driver.c -o libcuda.so.1; ln -s libcuda.so.1 \
         libnvidia-ml.so.1",
    );
}

fn build_simulated_command(project: &Project, line: &str) -> Command {
    let mut command = project.build_command(line);
    command
        .env("LD_LIBRARY_PATH", project.get_sibling_path("driver"))
        .env("DAMAGE", project.get_sibling_path("damage"));
    command.env(
        "PERFBISECT_CUPTI",
        project.get_sibling_path("driver/libcuda.so.1"),
    );
    command
}

#[track_caller]
fn run_simulated(project: &Project, line: &str) -> CommandOutput {
    let outcome = CommandOutput::from_command(&mut build_simulated_command(
        project,
        &format!("{line} --json"),
    ));
    assert!(
        !project.get_sibling_path("damage").exists(),
        "a replay changed the program's result"
    );
    outcome
}

/// Runs one build per entry of `builds`. Each entry is the value of `WORD` without its `0x5eed`
/// prefix, plus further flags.
fn run_builds(builds: &[&str]) -> CommandOutput {
    let flags: String = builds
        .iter()
        .map(|build| format!(" '--flags=-DWORD=0x5eed{build}'"))
        .collect();
    run_simulated(
        &create_cuda_project(),
        &format!("run --counters none --scope work{flags}"),
    )
}

/// The kernel's comparison whose candidate label ends with `build`.
#[track_caller]
fn find_comparison(run: &Value, build: &str) -> Value {
    let mut rows = run["comparisons"].as_array().unwrap().iter();
    rows.find(|row| row["candidate"].as_str().unwrap().ends_with(build))
        .unwrap()
        .clone()
}

#[track_caller]
fn assert_near(ratio: &Value, expected: f64) {
    assert!(
        (ratio.as_f64().unwrap() - expected).abs() < 0.002,
        "{ratio} is not {expected}"
    );
}

#[test]
fn matrix_needs_one_run_per_build_and_one_replay() {
    let run = run_builds(&["1800", "1801", "1c00", "1400", "1802"])
        .assert_exit_code(1)
        .parse_json();
    for (build, verdict, ratio) in [
        ("1801", "unchanged", 1.0),
        ("1c00", "regressed", 1.5),
        ("1400", "improved", 0.5),
    ] {
        let row = find_comparison(&run, build);
        assert_eq!(row["verdict"], verdict);
        assert_near(&row["ratio"], ratio);
        assert_near(&row["replayed"], ratio);
    }
    assert_eq!(run["cost"]["executions"], 6);
}

#[test]
fn large_difference_between_two_builds_needs_no_extra_runs() {
    let run = run_builds(&["1800", "1c00"])
        .assert_exit_code(1)
        .parse_json();
    assert_eq!(
        (
            &find_comparison(&run, "1c00")["verdict"],
            &run["cost"]["executions"]
        ),
        (&"regressed".into(), &3.into())
    );
}

#[test]
fn dashboard_shows_replayed_ratio() {
    let project = create_cuda_project();
    run_simulated(
        &project,
        "run --counters none --scope work --flags=-DWORD=0x5eed1800 --flags=-DWORD=0x5eed1c00",
    )
    .assert_exit_code(1);
    let server = TestServer::start(
        &project,
        &mut project.build_command("serve --json --listen 127.0.0.1:0"),
    );
    assert!(
        server
            .get_text("/comparisons/1")
            .contains("replayed in one process</span><b>1.50×")
    );
}

#[test]
fn program_is_sampled_only_for_host_side_change() {
    let project = create_cuda_project();
    let list_regressions = |host_microseconds: u32| {
        let flags = |kernel_word: u32, host_microseconds| {
            format!(
                "'--flags=-DWORD={kernel_word:#x} -DLAUNCHES=300 -DHOST_US={host_microseconds}'"
            )
        };
        let builds = [
            (0x400, 0),
            (0x401, 0),
            (0x402, 0),
            (0xc00, host_microseconds),
        ]
        .map(|(kernel_microseconds, host_microseconds)| {
            flags(0x5eed_1000 + kernel_microseconds, host_microseconds)
        });
        let run = run_simulated(
            &project,
            &format!("run --counters none {}", builds.join(" ")),
        )
        .assert_exit_code(1)
        .parse_json();
        let rows = run["comparisons"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|row| row["verdict"] == "regressed");
        rows.map(|row| {
            (
                row["scope"].as_str().unwrap().to_owned(),
                row["pairs"].as_u64().unwrap(),
            )
        })
        .collect::<Vec<_>>()
    };
    let mut regressions = list_regressions(0);
    regressions.sort();
    assert_eq!(
        regressions,
        [("device".to_owned(), 1), ("work".to_owned(), 1)]
    );
    assert!(
        list_regressions(600_000)
            .iter()
            .any(|(scope, _)| scope == "program")
    );
}

#[test]
fn whole_runs_decide_if_replay_faults_or_disagrees() {
    let [faulting, false_negative, false_positive] = [
        "f800 -DOWN_WORD=0x5eed1800",
        "1801 -DOWN_WORD=0x5eed1c00",
        "1c00 -DOWN_WORD=0x5eed1801",
    ];
    let run = run_builds(&["1800", faulting, false_negative, false_positive, "2800"])
        .assert_exit_code(1)
        .assert_output_contains("ILLEGAL_ADDRESS")
        .parse_json();
    let verdicts = [faulting, false_negative, false_positive, "2800"]
        .map(|build| find_comparison(&run, build)["verdict"].clone());
    assert_eq!(
        verdicts,
        ["unchanged", "regressed", "unchanged", "wrong-output"]
    );
    assert_eq!(find_comparison(&run, faulting)["replayed"], Value::Null);
    assert_near(&find_comparison(&run, false_negative)["ratio"], 1.5);
    assert_near(&find_comparison(&run, false_positive)["replayed"], 1.5);
    assert!(
        find_comparison(&run, "2800")["notes"]
            .to_string()
            .contains("wrote different bits")
    );
}

#[test]
fn managed_memory_falls_back_to_sampling() {
    let run = run_builds(&["1800 -DMANAGED", "1c00 -DMANAGED"])
        .assert_exit_code(1)
        .assert_output_contains("the program uses managed memory")
        .parse_json();
    let row = find_comparison(&run, "1c00 -DMANAGED");
    assert_eq!((&row["replayed"], &row["pairs"]), (&Value::Null, &5.into()));
    assert_eq!(
        row["notes"][0],
        "not replayed: the program uses managed memory"
    );
    // The builds' first runs are one of the pairs.
    assert_eq!(run["cost"]["executions"], 2 * 5 + 1);
}

#[test]
fn bisection_probes_by_replay_and_confirms_by_whole_runs() {
    let project = create_cuda_project();
    let commit_kernel = |kernel_word: u32| {
        project.write(
            "program.cu",
            format!(
                "#define WORD {kernel_word:#x}\n{}",
                include_str!("program.cu")
            ),
        );
        project.commit_all("Change the kernel")
    };
    let commits: Vec<_> = (0..6)
        .map(|step| commit_kernel(0x5eed_1800 + step + if step < 3 { 0 } else { 0x400 }))
        .collect();
    let finding = run_simulated(&project, "bisect commits --good HEAD~5 --scope work")
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(get_column(&finding["culprits"], "name"), [&commits[3]]);
    let methods = get_column(&finding["probes"], "method");
    // Any later probes check that the slowdown was not reverted.
    assert_eq!(
        methods[..4],
        ["comparison", "replay", "replay", "comparison"],
        "{finding:#}"
    );
}

#[test]
fn ptxas_option_cannot_change_a_program_without_device_code() {
    let project = Project::with_files(&[(
        "host.cu",
        "#include <cstdio>\nint main() { puts(\"result=1\"); }\n",
    )]);
    let line = "run host.cu --toolchains nvcc@13.0 --arch sm_90 --flags=-O3 '--flags=-O3 -Xptxas -O1' \
         --json";
    assert_eq!(
        get_column(
            &project
                .run_perfbisect(line)
                .assert_exit_code(0)
                .parse_json()["comparisons"],
            "verdict"
        ),
        ["identical"]
    );
}
