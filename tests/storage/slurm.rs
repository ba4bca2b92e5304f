//! Multi-cluster Slurm, with mock commands: a job is visible only to a command that addresses its
//! cluster.

use crate::create_plain_project;
use crate::support::{CheckedReplace, CommandOutput, Project, wait_until};

/// Logs each call. The submitted array stays pending on the cluster `remote`.
const MOCK_SLURM: &str = r#"#!/bin/sh
log=$(dirname "$0")/calls
command=$(basename "$0")
case "$*" in *--clusters=remote*) cluster=remote ;; *) cluster=local ;; esac
echo "$command $cluster" >> "$log"
if [ "$command $cluster" = "squeue remote" ] && grep -q sbatch "$log"; then
    printf 'CLUSTER: remote\n0 PENDING Priority\n1 PENDING Priority\n'
fi
"#;

/// Returns the calls of a run that is interrupted after its first poll of the submitted job.
fn record_calls(project: &Project, variables: &[(&str, &str)]) -> String {
    for command in ["sbatch", "squeue", "scancel", "sinfo", "scontrol"] {
        project.write(&format!("../bin/{command}"), MOCK_SLURM);
    }
    project.write("../bin/calls", "");
    let search_path = format!(
        "{}:{}",
        project.get_sibling_path("bin").display(),
        std::env::var("PATH").unwrap()
    );
    let mut command = project.build_command("run --executor slurm");
    command
        .env("PATH", search_path)
        .envs(variables.iter().copied());
    let child = command
        .stdout(std::process::Stdio::piped())
        .stderr(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    wait_until("the job is polled", || {
        project.read("../bin/calls").matches("squeue").count() >= 2
    });
    project.run_shell(&format!("kill -INT {}", child.id()));
    CommandOutput::from_child(child).assert_exit_code(3);
    let calls = project.read("../bin/calls");
    let mut calls: Vec<_> = calls.lines().collect();
    calls.retain(|call| *call != "squeue remote");
    calls.join(", ")
}

#[test]
fn every_command_addresses_the_jobs_cluster() {
    for (options, variables) in [
        (
            r#"["--clusters=remote"]"#,
            &[("SLURM_CLUSTERS", "other")][..],
        ),
        (r#"["-M", "remote"]"#, &[]),
        ("[]", &[("SBATCH_CLUSTERS", "remote")]),
    ] {
        let project = create_plain_project();
        let slurm_section = format!(r#""slurm": {{"options": {options}}}, "matrix":"#);
        project.write(
            "perfbisect.yaml",
            project
                .read("perfbisect.yaml")
                .replace_once(r#""matrix":"#, &slurm_section),
        );
        assert_eq!(
            record_calls(&project, variables),
            "scontrol remote, sbatch remote, scancel remote",
            "{options}"
        );
    }
}
