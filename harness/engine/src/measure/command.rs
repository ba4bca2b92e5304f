//! The command line, environment and confinement with which an artifact runs.

use std::path::{Path, PathBuf};
use std::time::Duration;

use perfbisect_core::model::{Artifact, Env, Verify};
use perfbisect_core::text;
use perfbisect_core::verify::Disturbance;
use perfbisect_system::process::{Command, Confinement, SharedLibrary};
use perfbisect_system::{Result, paths, process};

use super::isolation::{self, BuildFootprint};

/// How an artifact is started. Only a [`Runner`](super::Runner) can start it.
#[derive(Clone)]
pub(crate) struct WorkloadCommand {
    /// The shell command line, run in the artifact's root.
    pub line: String,
    pub(super) command: Command,
    /// The workload's `verify` command, which reads the output of `command`.
    pub(super) verify_command: Option<Command>,
}

impl WorkloadCommand {
    pub(crate) fn new(artifact: &Artifact) -> WorkloadCommand {
        WorkloadCommand::from_line(artifact, &WorkloadCommand::format_line(artifact))
    }

    /// Another command line in the artifact's directory and environment, such as a training run.
    pub(crate) fn from_line(artifact: &Artifact, line: &str) -> WorkloadCommand {
        let workload = &artifact.variant.workload;
        let tree = artifact.get_source_tree();
        let link_targets = BuildFootprint::load(tree).map(|footprint| footprint.link_targets);
        let confinement = isolation::create_confinement(
            tree,
            &workload.origin,
            &link_targets.unwrap_or_default(),
        );
        let verify_command = match &workload.verify {
            Verify::Command(line) => Some(create_command(artifact, line, confinement.clone())),
            _ => None,
        };
        WorkloadCommand {
            line: line.into(),
            command: create_command(artifact, line, confinement),
            verify_command,
        }
    }

    /// The workload's `run` line with the variant's arguments.
    pub(crate) fn format_line(artifact: &Artifact) -> String {
        let variant = &artifact.variant;
        let args = text::join_shell_args(&variant.args);
        format!("{} {args}", variant.workload.run.trim_end())
            .trim_end()
            .to_owned()
    }

    pub(crate) fn get_env(&self) -> &Env {
        &self.command.env
    }

    pub(crate) fn is_containerized(&self) -> bool {
        self.command.image.is_some()
    }

    pub(crate) fn with_env(mut self, env: Env) -> WorkloadCommand {
        self.command.env.extend(env);
        self
    }

    /// Records the files that the run accesses.
    pub(crate) fn with_tracing(mut self) -> WorkloadCommand {
        self.command.traced = true;
        self
    }

    pub(crate) fn with_timeout_factor(mut self, factor: u32) -> WorkloadCommand {
        self.command.timeout = self.command.timeout.map(|timeout| timeout * factor);
        self
    }

    /// Perturbs the run's clocks and scheduling, which excludes tracing.
    pub(crate) fn with_disturbance(
        mut self,
        disturbance: Disturbance,
        timeout: Duration,
    ) -> WorkloadCommand {
        self.command.disturb_timing = Some(disturbance);
        self.command.traced = false;
        self.command = self.command.timeout(timeout);
        self
    }

    /// The output of `ldd` for `binaries`, in the environment of this command.
    pub(crate) fn run_ldd(self, binaries: impl IntoIterator<Item = PathBuf>) -> Result<String> {
        let ldd = Command {
            program: "ldd".into(),
            args: Vec::new(),
            ..self.command
        };
        Ok(ldd.args(binaries).run()?.stdout)
    }
}

fn create_command(artifact: &Artifact, line: &str, confinement: Confinement) -> Command {
    let variant = &artifact.variant;
    let mut command = Command::shell(line)
        .cwd(&artifact.root)
        .env_clear()
        .envs(process::get_inherited_env())
        .envs(&variant.workload.env)
        .envs(&variant.env)
        .timeout(Duration::from_secs_f64(variant.workload.timeout));
    // `srun` needs the variables of its Slurm job. For other commands they would only make every
    // job's fingerprint differ.
    if line.contains("srun") {
        let variables = std::env::vars_os();
        command =
            command.envs(variables.filter(|(name, _)| name.to_string_lossy().starts_with("SLURM")));
    }
    let library_directories = artifact
        .library_dirs
        .iter()
        .map(|directory| get_search_path_entry(artifact, directory));
    prepend_search_path(&mut command, "LD_LIBRARY_PATH", library_directories);
    // The workload's packages may provide its launcher, such as `mpiexec`.
    let prefixes = &variant.recipe.toolchain.prefixes;
    prepend_search_path(
        &mut command,
        "PATH",
        prefixes.iter().map(|prefix| prefix.join("bin")),
    );
    command.confinement = Some(confinement);
    command.image = select_image(artifact, &command);
    command
}

/// An entry cannot contain `:`. If the absolute path does, it is made relative to the artifact's
/// root, in which the run starts.
fn get_search_path_entry(artifact: &Artifact, directory: &Path) -> PathBuf {
    let absolute_path = artifact.root.join(directory);
    if absolute_path.to_string_lossy().contains(':') {
        Path::new(".").join(paths::make_relative(&artifact.root, &absolute_path))
    } else {
        absolute_path
    }
}

fn prepend_search_path(
    command: &mut Command,
    variable: &str,
    directories: impl Iterator<Item = PathBuf>,
) {
    let mut entries: Vec<_> = directories
        .map(|directory| directory.display().to_string())
        .collect();
    if !entries.is_empty() {
        entries.extend(command.env.remove(variable));
        command.env.insert(variable.into(), entries.join(":"));
    }
}

/// The image in which `command` of `artifact` must run, or `None` for the host.
///
/// A program that needs only the language's runtime libraries, and finds them on the host, runs on
/// the host, where its baseline runs and profilers can attach to it. A script, or a program with
/// other libraries, may need any file of the image.
fn select_image(artifact: &Artifact, command: &Command) -> Option<String> {
    let image = artifact.variant.recipe.toolchain.image.as_ref()?;
    let program: PathBuf = artifact.root.join(&command.program).components().collect();
    let binaries: Vec<PathBuf> = artifact
        .binaries
        .iter()
        .map(|binary| artifact.root.join(&binary.path))
        .collect();
    let is_loadable_on_host = |binary: &PathBuf| {
        process::list_shared_libraries(binary).is_ok_and(|libraries| {
            libraries.iter().all(|library| {
                library.path.starts_with(&artifact.root) || is_runtime_library(library)
            })
        })
    };
    if binaries.contains(&program) && binaries.iter().all(is_loadable_on_host) {
        return None;
    }
    Some(image.clone())
}

fn is_runtime_library(library: &SharedLibrary) -> bool {
    const RUNTIME_LIBRARIES: &[&str] = &[
        "loader",
        "libc",
        "libm",
        "libmvec",
        "libpthread",
        "libdl",
        "librt",
        "libgcc_s",
        "libstdc++",
        "libgomp",
        "libcuda",
    ];
    let stem = library.name.split('.').next().unwrap_or_default();
    RUNTIME_LIBRARIES.contains(&stem)
}
