//! The test cluster of `docker/cluster`, for one project.

use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::support::{CommandOutput, Project, get_repository_path, wait_until};

/// Only one cluster runs at a time, since each has four containers.
static CLUSTER_LOCK: Mutex<()> = Mutex::new(());

pub(crate) struct Cluster<'a> {
    project: &'a Project,
    name: String,
    _lock: MutexGuard<'static, ()>,
}

impl<'a> Cluster<'a> {
    pub(crate) fn start(project: &'a Project) -> Cluster<'a> {
        let _lock = CLUSTER_LOCK.lock().unwrap_or_else(PoisonError::into_inner);
        let cluster = Cluster {
            project,
            name: format!("perfbisect-test-{}", std::process::id()),
            _lock,
        };
        let base_image = CommandOutput::from_command(&mut Command::new(get_repository_path(
            "docker/base-image",
        )));
        std::fs::copy(
            env!("CARGO_BIN_EXE_perfbisect"),
            project.get_sibling_path("perfbisect"),
        )
        .unwrap();
        CommandOutput::from_command(
            cluster
                .create_script_command()
                .args(["up", ".."])
                .env("BASE", base_image.assert_exit_code(0).stdout.trim()),
        )
        .assert_exit_code(0);
        cluster
    }

    fn create_script_command(&self) -> Command {
        let mut command = Command::new(get_repository_path("docker/cluster/cluster"));
        command
            .env("CLUSTER", &self.name)
            .current_dir(&self.project.root);
        command
    }

    /// Runs a shell command on the controller.
    pub(crate) fn run_shell(&self, line: &str) -> CommandOutput {
        CommandOutput::from_command(self.create_script_command().args(["run", "sh", "-c", line]))
    }

    pub(crate) fn spawn_perfbisect(&self, line: &str) -> Child {
        let line = format!(
            "echo $$ > ../pid; exec ../perfbisect --store ../cluster-store --executor slurm \
             --json {line}"
        );
        self.create_script_command()
            .args(["run", "sh", "-c", &line])
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    }

    pub(crate) fn run_perfbisect(&self, line: &str) -> CommandOutput {
        CommandOutput::from_child(self.spawn_perfbisect(line))
    }

    /// The pending and running jobs, as `NAME NODE`.
    pub(crate) fn list_queued_jobs(&self) -> Vec<String> {
        self.run_shell("squeue -h -r -t PD,R -o '%j %N'")
            .stdout
            .lines()
            .map(String::from)
            .collect()
    }

    /// Waits until a measurement runs, and returns its node.
    pub(crate) fn wait_for_measuring_node(&self) -> String {
        let mut node = None;
        wait_until("a measurement starts", || {
            let running = self
                .list_queued_jobs()
                .into_iter()
                .find(|job| job.contains("-measure-") && job.contains(" node"));
            node = running.map(|job| job.split_once(' ').unwrap().1.to_owned());
            node.is_some()
        });
        node.unwrap()
    }

    /// How many measurement jobs were ever submitted.
    pub(crate) fn count_measurement_jobs(&self) -> usize {
        self.run_shell("squeue -h -r -t all -o %j")
            .stdout
            .matches("-measure-")
            .count()
    }

    pub(crate) fn kill_node(&self, node: &str) {
        CommandOutput::from_command(
            Command::new("docker").args(["kill", &format!("{}-{node}", self.name)]),
        )
        .assert_exit_code(0);
    }
}

impl Drop for Cluster<'_> {
    fn drop(&mut self) {
        self.create_script_command().arg("down").status().ok();
    }
}
