//! `--executor slurm` on a real cluster in containers.

mod cluster;
mod explain;
#[path = "../support/mod.rs"]
mod support;

use cluster::Cluster;
use serde_json::Value;
use support::{CheckedReplace, CommandOutput, Project, SPIN, get_column, wait_until};

const SUITE: &str = "workloads: [{name: one, sources: [spin.c]}, {name: two, sources: [spin.c]}]
matrix:
  toolchains: [gcc]
  flags: {fast: -O2, same: -O2 -Wall, slow: -O2 -DWORK=20, broken: -O2 -DWORK=}
slurm: {partition: main, time: '10:00'}
";

/// The slow cell blocks while the file `hold` exists, so that a test can act during a measurement.
fn create_blocking_project() -> Project {
    let project = Project::with_files(&[("perfbisect.yaml", SUITE)]);
    let wait = format!(
        "    while (WORK + 0 > 2 && !access({:?}, F_OK)) usleep(50000);",
        project.get_sibling_path("hold")
    );
    project.write(
        "spin.c",
        format!(
            "#include <unistd.h>\n{}",
            SPIN.replace_once("    spin();", &format!("{wait}\n    spin();"))
        ),
    );
    project
}

fn list_verdicts(run: &Value) -> Vec<String> {
    let rows = run["comparisons"].as_array().unwrap().iter();
    let mut rows: Vec<_> = rows
        .map(|comparison| {
            format!(
                "{} {} {}",
                comparison["workload"], comparison["candidate"], comparison["verdict"]
            )
        })
        .collect();
    rows.sort();
    rows
}

fn unblock_workload(project: &Project) {
    std::fs::remove_file(project.get_sibling_path("hold")).unwrap();
}

#[test]
fn matrix_gives_local_verdicts_despite_node_failure_and_controller_restart() {
    let project = create_blocking_project();
    let local = project
        .run_perfbisect("run --json")
        .assert_exit_code(1)
        .parse_json();
    let cluster = Cluster::start(&project);
    project.write("../hold", "");
    let running = cluster.spawn_perfbisect("run");
    cluster.kill_node(&cluster.wait_for_measuring_node());
    cluster
        .run_shell("scontrol shutdown slurmctld")
        .assert_exit_code(0);
    unblock_workload(&project);
    let run = CommandOutput::from_child(running)
        .assert_exit_code(1)
        .assert_output_contains("is submitted again")
        .parse_json();
    assert_eq!(list_verdicts(&run), list_verdicts(&local));
    assert_eq!(
        get_column(&run["comparisons"], "verdict"),
        [
            "regressed",
            "regressed",
            "failed",
            "failed",
            "identical",
            "identical"
        ]
    );
    assert!(run["machine"]["host"].as_str().unwrap().starts_with("node"));
}

#[test]
fn bisection_gives_local_culprit_despite_node_failure() {
    let project = create_blocking_project();
    let source = project.read("spin.c");
    let commits: Vec<_> = (0..12)
        .map(|number| {
            let work = if number < 7 { "WORK 2" } else { "WORK 20" };
            project.write(
                "spin.c",
                format!(
                    "{}int unused(void) {{ return {number}; }}\n",
                    source.replace_once("WORK 2", work)
                ),
            );
            project.commit_all(&format!("Change {number}"))
        })
        .collect();
    let search = format!(
        "bisect commits --workload one --good {} --bad HEAD --toolchain gcc",
        commits[0]
    );
    let local = project
        .run_perfbisect(&format!("{search} --json"))
        .assert_exit_code(0)
        .parse_json();
    let cluster = Cluster::start(&project);
    project.write("../hold", "");
    let running = cluster.spawn_perfbisect(&search);
    cluster.kill_node(&cluster.wait_for_measuring_node());
    unblock_workload(&project);
    let cluster_finding = CommandOutput::from_child(running)
        .assert_exit_code(0)
        .parse_json();
    for finding in [local, cluster_finding] {
        assert_eq!(finding["culprits"][0]["name"], commits[7], "{finding:#}");
    }
}

#[test]
fn restart_resumes_jobs_and_interrupt_cancels_them() {
    let project = create_blocking_project();
    let cluster = Cluster::start(&project);
    project.write("../hold", "");
    let first = cluster.spawn_perfbisect("run");
    cluster.wait_for_measuring_node();
    cluster
        .run_shell("kill -KILL $(cat ../pid)")
        .assert_exit_code(0);
    CommandOutput::from_child(first);
    let submitted_count = cluster.count_measurement_jobs();
    unblock_workload(&project);
    let run = cluster
        .run_perfbisect("run")
        .assert_exit_code(1)
        .assert_output_contains("Picking up the jobs")
        .parse_json();
    assert_eq!(list_verdicts(&run).len(), 6);
    assert_eq!(cluster.count_measurement_jobs(), submitted_count);

    project.write("../hold", "");
    let interrupted = cluster.spawn_perfbisect("run --fresh");
    cluster.wait_for_measuring_node();
    cluster
        .run_shell("kill -INT $(cat ../pid)")
        .assert_exit_code(0);
    CommandOutput::from_child(interrupted).assert_exit_code(3);
    wait_until("the queue empties", || {
        cluster.list_queued_jobs().is_empty()
    });

    project.write(
        "perfbisect.yaml",
        project
            .read("perfbisect.yaml")
            .replace_every("main", "absent"),
    );
    cluster
        .run_perfbisect("run")
        .assert_exit_code(2)
        .assert_output_contains("invalid partition");
}

#[test]
fn missing_sbatch_is_reported() {
    let project = create_blocking_project();
    project.write("../bin/empty", "");
    project.run_shell("ln -s $(command -v gcc) $(command -v g++) ../bin");
    CommandOutput::from_command(
        project
            .build_command("run --executor slurm")
            .env("PATH", project.get_sibling_path("bin")),
    )
    .assert_exit_code(2)
    .assert_output_contains("sbatch");
}
