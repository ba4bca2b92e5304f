//! A small helper process that runs builds and workloads for the runtime.
//!
//! It reads one [`Command`] per line and responds with a [`ProcessOutput`]. It is a subreaper: a
//! command's orphans are reparented to it and killed when the command exits. When its standard
//! input closes, which happens however perfbisect exits, it kills all descendants and exits.

mod pool;

use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::ExitCode;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
pub(crate) use pool::SupervisorPool;

use super::confinement::WritePolicy;
use super::spawn::{self, SpawnMode};
use super::{Command, ProcessOutput, Termination};
use crate::CancellationToken;

/// The first argument that starts this executable as a supervisor.
pub const SUPERVISOR_ARGUMENT: &str = "__supervisor";

/// The supervisor's main function.
pub fn serve_requests() -> ExitCode {
    configure_process();
    let cancellation = CancellationToken::from_signals().unwrap_or_default();
    // The pool sends nothing while a command runs, so a readable standard input means end-of-file.
    let should_stop =
        || cancellation.is_cancelled() || is_readable(io::stdin().as_fd(), PollTimeout::ZERO);
    for line in io::stdin().lines().map_while(Result::ok) {
        let Ok(command) = serde_json::from_str::<Command>(&line) else {
            break;
        };
        let output = spawn::run(&command, SpawnMode::Supervised, should_stop)
            .unwrap_or_else(|error| describe_spawn_failure(&command, &error));
        kill_orphans();
        if should_stop() || send_response(output).is_err() {
            break;
        }
    }
    ExitCode::SUCCESS
}

/// Applies the settings that every command inherits, including the write policy in `argv[2]`.
fn configure_process() {
    nix::sys::prctl::set_child_subreaper(true).ok();
    setrlimit(Resource::RLIMIT_CORE, 0, 0).ok();
    // With this score, the out-of-memory killer selects the workload.
    std::fs::write("/proc/self/oom_score_adj", "1000").ok();
    if let Some(json) = std::env::args().nth(2)
        && let Ok(policy) = serde_json::from_str::<WritePolicy>(&json)
    {
        policy.apply_to_process();
    }
}

fn send_response(mut output: ProcessOutput) -> io::Result<()> {
    let mut response = match serde_json::to_string(&output) {
        Ok(response) => response,
        // A path that is not UTF-8 cannot be serialized, so the accesses are reported as unknown.
        Err(_) => {
            output.accesses = None;
            serde_json::to_string(&output)?
        }
    };
    response.push('\n');
    io::stdout().write_all(response.as_bytes())
}

fn is_readable(source: BorrowedFd, timeout: PollTimeout) -> bool {
    matches!(
        poll(&mut [PollFd::new(source, PollFlags::POLLIN)], timeout),
        Ok(1..)
    )
}

/// A program that cannot be started fails as it would in a shell.
fn describe_spawn_failure(command: &Command, error: &io::Error) -> ProcessOutput {
    ProcessOutput {
        stderr: format!("cannot run {}: {error}", command.program),
        ..ProcessOutput::from_termination(Termination::Exited(127))
    }
}

/// Kills and reaps children until there are none. Killing one reparents its children to this
/// process.
fn kill_orphans() {
    while let Ok(status) = waitpid(None, Some(WaitPidFlag::WNOHANG)) {
        if status == WaitStatus::StillAlive {
            for pid in list_children() {
                kill(pid, Signal::SIGKILL).ok();
            }
            waitpid(None, None).ok();
        }
    }
}

fn list_children() -> impl Iterator<Item = Pid> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.map(Pid::from_raw)
        .filter(|&pid| read_parent_pid(pid) == Some(Pid::this()))
}

fn read_parent_pid(pid: Pid) -> Option<Pid> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The state and the parent follow the command name, which may itself contain parentheses.
    let (_, fields) = stat.rsplit_once(") ")?;
    fields.split(' ').nth(1)?.parse().ok().map(Pid::from_raw)
}
