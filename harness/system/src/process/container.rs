//! Runs a supervisor inside a container, through Docker or Podman.
//!
//! The store and the user's cache are mounted at their host paths, so no path needs translating.
//! The container exits with its supervisor, when the pool is dropped or its process dies.

mod mounts;
mod runtime;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use itertools::Itertools;
pub use mounts::LAUNCHER_PATH;
use mounts::{BindMount, list_executable_mounts};
use perfbisect_core::model::Env;
pub use runtime::ContainerRuntime;

use super::{Command, FileAccesses};
use crate::Result;
use crate::layout::get_cache_directory;

/// Two commands run in the same container if they have equal specifications.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct ContainerSpec {
    image: String,
    store_directory: Option<PathBuf>,
    read_only: Vec<PathBuf>,
    /// The command's CUDA kernels are timed.
    needs_gpu: bool,
}

impl ContainerSpec {
    pub(super) fn from_command(command: &Command, store_directory: &Path) -> Option<ContainerSpec> {
        let image = command.image.clone()?;
        let extra_mounts = std::env::var_os("PERFBISECT_MOUNTS").unwrap_or_default();
        let cupti = command
            .env
            .get(perfbisect_probe::CUPTI_VARIABLE)
            .map(PathBuf::from);
        let needs_gpu = cupti.is_some();
        let read_only = get_cache_directory()
            .into_iter()
            .chain(cupti)
            .chain(std::env::split_paths(&extra_mounts));
        let read_only = read_only
            .filter(|path| path.is_absolute() && path.exists())
            .unique()
            .collect();
        Some(ContainerSpec {
            image,
            store_directory: store_directory.canonicalize().ok(),
            read_only,
            needs_gpu,
        })
    }

    fn is_shared(&self, path: &Path) -> bool {
        self.store_directory
            .iter()
            .chain(&self.read_only)
            .any(|shared| path.starts_with(shared))
    }

    /// Removes the paths of the image's files. The image digest covers them, and on the host those
    /// paths name other files.
    pub(crate) fn retain_shared_paths(&self, accesses: &mut FileAccesses) {
        accesses.retain_paths(|path| self.is_shared(path));
    }
}

#[derive(Debug, Clone)]
pub(super) struct Container {
    pub spec: ContainerSpec,
    runtime: ContainerRuntime,
    name: String,
    /// The environment that the image defines.
    env: Env,
}

impl Container {
    pub(super) fn new(spec: ContainerSpec) -> Result<Container> {
        let runtime = ContainerRuntime::detect()?.clone();
        let env = runtime.inspect_image(&spec.image)?.get_env();
        let name = format!(
            "perfbisect-{}-{:08x}",
            std::process::id(),
            rand::random::<u32>()
        );
        Ok(Container {
            spec,
            runtime,
            name,
            env,
        })
    }

    /// The command that creates the container and starts this executable in it.
    pub(crate) fn build_run_command(&self, has_gpus: bool) -> Result<Command> {
        // Without NVIDIA's container toolkit, the runtime rejects the GPU option. That is an error
        // only for a GPU program.
        if has_gpus && (self.spec.needs_gpu || self.accepts_gpu_option()) {
            return self.build_run_command_with(&[self.get_gpu_option()]);
        }
        self.build_run_command_with(&[])
    }

    fn get_gpu_option(&self) -> &'static str {
        if self.runtime.is_podman {
            "--device=nvidia.com/gpu=all"
        } else {
            "--gpus=all"
        }
    }

    /// Starts a test container, once for each process.
    fn accepts_gpu_option(&self) -> bool {
        static IS_ACCEPTED: OnceLock<bool> = OnceLock::new();
        *IS_ACCEPTED.get_or_init(|| {
            let test_container = Container {
                name: format!("{}-gpus", self.name),
                ..self.clone()
            };
            let command = test_container.build_run_command_with(&[self.get_gpu_option()]);
            command.is_ok_and(|command| command.arg("--version").read_stdout().is_ok())
        })
    }

    fn build_run_command_with(&self, extra_options: &[&str]) -> Result<Command> {
        let mut mounts = self
            .spec
            .read_only
            .iter()
            .map(|path| BindMount::read_only(path))
            .collect_vec();
        mounts.extend(list_executable_mounts()?);
        mounts.extend(
            self.spec
                .store_directory
                .as_deref()
                .map(BindMount::read_write),
        );
        let command = Command::new(&self.runtime.program)
            .args([
                "run",
                "--interactive",
                "--rm",
                "--pull=never",
                "--log-driver=none",
                "--no-healthcheck",
            ])
            // A workload must run as it does on the host: with no seccomp filter overhead, and with
            // the same shared memory.
            .args([
                "--network=host",
                "--ipc=host",
                "--security-opt=seccomp=unconfined",
                "--security-opt=label=disable",
            ])
            .args(&self.runtime.user_args)
            .args(extra_options)
            .args(mounts.iter().map(BindMount::format_option))
            .args(["--name", &self.name, "--entrypoint", LAUNCHER_PATH]);
        Ok(command.arg(&self.spec.image))
    }

    /// The command that starts another instance of this executable in the running container.
    pub(crate) fn build_exec_command(&self) -> Command {
        Command::new(&self.runtime.program).args([
            "exec",
            "--interactive",
            &self.name,
            LAUNCHER_PATH,
        ])
    }

    /// The command with the image's variables in place of those that it inherited from the host.
    pub(crate) fn adapt_command(&self, command: &Command) -> Command {
        let mut command = command.clone();
        for (name, image_value) in &self.env {
            let inherited = std::env::var(name).ok().filter(|value| !value.is_empty());
            let value = command
                .env
                .entry(name.clone())
                .or_insert_with(|| image_value.clone());
            if let Some(prefix) = inherited.and_then(|inherited| value.strip_suffix(&inherited)) {
                *value = format!("{prefix}{image_value}");
            }
        }
        command
            .env
            .retain(|name, value| name != "TMPDIR" || self.spec.is_shared(Path::new(value)));
        Command {
            image: None,
            ..command
        }
    }
}
