//! The only module that starts processes.
//!
//! A tool is run directly. A build or a workload is run by a [`supervisor`], so that it is timed
//! from a small process and none of its descendants outlives it, even when perfbisect itself is
//! killed.

mod accesses;
mod bpf;
mod confinement;
pub mod container;
mod libraries;
mod poll_loop;
mod spawn;
pub mod supervisor;
mod trace;

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use accesses::FileAccesses;
pub use confinement::Confinement;
pub use libraries::{SharedLibrary, list_shared_libraries};
use perfbisect_core::model::Env;
use perfbisect_core::text;
use serde::{Deserialize, Serialize};

use crate::{Context, Error, Result};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Command {
    pub program: String,
    pub args: Vec<String>,
    pub cwd: Option<PathBuf>,
    /// Set on top of the inherited environment, or of an empty one after [`Command::env_clear`].
    pub env: Env,
    pub clear_env: bool,
    /// If `None`, standard input is empty.
    pub input: Option<String>,
    pub timeout: Option<Duration>,
    pub traced: bool,
    /// Perturbs the command's clocks and scheduling, to detect which values in its output are
    /// timings.
    pub disturb_timing: Option<perfbisect_core::verify::Disturbance>,
    /// The container image in which a supervisor runs the command.
    pub image: Option<String>,
    /// Set for a project's build and for its runs.
    pub confinement: Option<Confinement>,
}

/// Commands are sent to supervisors as JSON, so their arguments are stored as UTF-8.
fn to_lossy_string(text: impl AsRef<OsStr>) -> String {
    text.as_ref().to_string_lossy().into_owned()
}

impl Command {
    pub fn new(program: impl AsRef<OsStr>) -> Command {
        Command {
            program: to_lossy_string(program),
            ..Command::default()
        }
    }

    /// Parses a user's command line. A line with no shell syntax runs without a shell, so that
    /// shell start-up is not timed.
    pub fn shell(line: &str) -> Command {
        let has_no_shell_syntax = !line.contains(|c| "|&;<>()$`\\*?[]{}#~!\n".contains(c));
        match shlex::split(line).as_deref() {
            Some([program, args @ ..])
                if has_no_shell_syntax && program.contains('/') && !program.contains('=') =>
            {
                Command::new(program).args(args)
            }
            _ => Command::new("/bin/sh").args(["-c", line]),
        }
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Command {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        self.args.extend(args.into_iter().map(to_lossy_string));
        self
    }

    pub fn cwd(self, directory: impl AsRef<Path>) -> Command {
        Command {
            cwd: Some(directory.as_ref().into()),
            ..self
        }
    }

    pub fn env(self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Command {
        self.envs([(name, value)])
    }

    pub fn envs(
        mut self,
        vars: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Command {
        self.env.extend(
            vars.into_iter()
                .map(|(name, value)| (to_lossy_string(name), to_lossy_string(value))),
        );
        self
    }

    /// The command inherits no variables and sees only those in `env`.
    pub fn env_clear(self) -> Command {
        Command {
            clear_env: true,
            ..self
        }
    }

    pub fn input(self, text: impl Into<String>) -> Command {
        Command {
            input: Some(text.into()),
            ..self
        }
    }

    pub fn timeout(self, duration: Duration) -> Command {
        Command {
            timeout: Some(duration),
            ..self
        }
    }

    /// Records the files that the command and its descendants access. Tracing cannot be nested.
    pub fn traced(self) -> Command {
        Command {
            traced: true,
            ..self
        }
    }

    /// This command as the arguments of `program args...`, such as a profiler.
    pub fn wrap_with(
        &self,
        program: impl AsRef<OsStr>,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Command {
        let wrapper = Command {
            program: to_lossy_string(program),
            args: Vec::new(),
            ..self.clone()
        };
        wrapper.args(args).arg(&self.program).args(&self.args)
    }

    /// Runs the command to completion. A failure to start it is an error; a nonzero exit status is
    /// not.
    pub fn run(&self) -> Result<ProcessOutput> {
        spawn::run(self, spawn::SpawnMode::Tool, || false)
            .context(format_args!("cannot run {}", self.program))
    }

    /// The standard output of a tool that must succeed.
    pub fn read_stdout(&self) -> Result<String> {
        let output = self.run()?;
        if output.is_success() {
            return Ok(output.stdout);
        }
        Err(Error::unfinished(format!(
            "`{self}` {}\n{}",
            output.termination,
            text::last_lines(&output.stderr, 20)
        )))
    }

    /// Replaces this process, keeping its standard streams. Returns only if that fails.
    pub fn exec(&self) -> Error {
        Error::unfinished(format!(
            "cannot run {}: {}",
            self.program,
            self.to_std_command().exec()
        ))
    }

    fn to_std_command(&self) -> std::process::Command {
        let mut command = std::process::Command::new(&self.program);
        if self.clear_env {
            command.env_clear();
        }
        if let Some(directory) = &self.cwd {
            command.current_dir(directory);
        }
        command.args(&self.args).envs(&self.env);
        command
    }
}

impl std::fmt::Display for Command {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut argv = vec![self.program.clone()];
        argv.extend_from_slice(&self.args);
        f.write_str(&text::join_shell_args(&argv))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ProcessOutput {
    #[serde(rename = "end")]
    pub termination: Termination,
    /// Of a very long output, only the start and the end are kept.
    pub stdout: String,
    pub stderr: String,
    #[serde(rename = "wall")]
    pub wall_seconds: f64,
    #[serde(rename = "cpu")]
    pub cpu_seconds: f64,
    /// The part of `wall_seconds` spent waiting for a core. Known only for a single-threaded
    /// program.
    #[serde(rename = "waited")]
    pub run_queue_seconds: Option<f64>,
    /// Unless the command was traced and supervised, this is at least the peak memory of its parent
    /// process.
    #[serde(rename = "peak_memory")]
    pub peak_memory_bytes: u64,
    /// `None` unless the command was traced and the kernel permitted that.
    pub accesses: Option<FileAccesses>,
}

impl ProcessOutput {
    /// A result with no output and no resource usage.
    fn from_termination(termination: Termination) -> ProcessOutput {
        ProcessOutput {
            termination,
            stdout: String::new(),
            stderr: String::new(),
            wall_seconds: 0.0,
            cpu_seconds: 0.0,
            run_queue_seconds: None,
            peak_memory_bytes: 0,
            accesses: None,
        }
    }

    pub fn is_success(&self) -> bool {
        self.termination == Termination::Exited(0)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Termination {
    Exited(i32),
    Signalled(i32),
    TimedOut,
}

impl std::fmt::Display for Termination {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Termination::Exited(code) => write!(f, "exited with code {code}"),
            Termination::Signalled(libc::SIGKILL) => {
                f.write_str("was killed by SIGKILL (out of memory?)")
            }
            Termination::Signalled(number) => match nix::sys::signal::Signal::try_from(number) {
                Ok(signal) => write!(f, "was killed by {signal}"),
                Err(_) => write!(f, "was killed by signal {number}"),
            },
            Termination::TimedOut => f.write_str("timed out"),
        }
    }
}

/// The variables that builds and workloads inherit: all except those that describe a terminal, a
/// login session or a CI job. Those differ between invocations, and every variable that a workload
/// can read is part of its fingerprint.
pub fn get_inherited_env() -> Env {
    const EXCLUDED_NAMES: &[&str] = &[
        "_",
        "PWD",
        "OLDPWD",
        "SHLVL",
        "COLUMNS",
        "LINES",
        "COLORTERM",
        "LS_COLORS",
        "WINDOWID",
        "STY",
        "GPG_TTY",
        "MAIL",
        "MAKEFLAGS",
        "MAKELEVEL",
        "MFLAGS",
        "INVOCATION_ID",
        "JOURNAL_STREAM",
        "SYSTEMD_EXEC_PID",
        "NOTIFY_SOCKET",
        "HOSTNAME",
    ];
    const EXCLUDED_PREFIXES: &[&str] = &[
        "TERM",
        "SSH_",
        "TMUX",
        "XDG_SESSION",
        "DBUS_",
        "VSCODE_",
        "GITHUB_",
        "ACTIONS_",
        "RUNNER_",
        "CI_",
        "GITLAB_",
        "BUILDKITE",
        "JENKINS_",
        "SLURM",
        "PERFBISECT_",
    ];
    let is_excluded = |name: &str| {
        EXCLUDED_NAMES.contains(&name)
            || EXCLUDED_PREFIXES
                .iter()
                .any(|prefix| name.starts_with(prefix))
    };
    std::env::vars_os()
        .map(|(name, value)| (to_lossy_string(name), to_lossy_string(value)))
        .filter(|(name, _)| !is_excluded(name))
        .collect()
}

#[cfg(test)]
mod tests;
