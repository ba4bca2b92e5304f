//! Starts one process, times it, and collects its output.

mod accounting;
mod clocks;
mod disturb;
mod tracee;

use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::sync::{LazyLock, OnceLock, mpsc};
use std::time::{Duration, Instant};

use accounting::{ExitTiming, read_thread_wait_seconds};
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;

use super::poll_loop::PollLoop;
use super::trace::Tracer;
use super::{Command, FileAccesses, ProcessOutput, Termination};

/// Whether the child is a trusted tool, or a build or workload.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SpawnMode {
    /// The child stays in this process group, so that it receives Ctrl-C and can prompt for
    /// passwords.
    Tool,
    /// The child gets a new process group, which is killed when it exits.
    Supervised,
}

impl SpawnMode {
    /// The number of bytes that is kept of each output stream.
    fn get_capture_limit(self) -> usize {
        match self {
            SpawnMode::Tool => 256 << 20,
            SpawnMode::Supervised => 8 << 20,
        }
    }
}

/// A child stays a zombie until it is reaped, so `pid` cannot be reused while it may still be
/// signalled.
#[derive(Clone, Copy)]
struct ChildProcess {
    pid: Pid,
    start_time: Instant,
}

/// A child that has exited but has not been reaped.
struct ExitedChild {
    pid: Pid,
    timing: ExitTiming,
    /// A descriptor that is ready from now on.
    exit_fd: OwnedFd,
    accesses: Option<FileAccesses>,
}

/// Kills a child when its timeout expires or `should_stop` returns true.
struct Watchdog<'a> {
    timeout: Option<Duration>,
    should_stop: &'a dyn Fn() -> bool,
    has_timed_out: bool,
}

impl Watchdog<'_> {
    fn check_child(&mut self, child: ChildProcess) {
        self.has_timed_out |= self
            .timeout
            .is_some_and(|timeout| child.start_time.elapsed() > timeout);
        if self.has_timed_out || (self.should_stop)() {
            kill(child.pid, Signal::SIGKILL).ok();
        }
    }
}

/// Runs `command` to completion. The child is killed as soon as `should_stop` returns true.
pub(super) fn run(
    command: &Command,
    mode: SpawnMode,
    should_stop: impl Fn() -> bool,
) -> io::Result<ProcessOutput> {
    static HAS_PIDFDS: LazyLock<bool> = LazyLock::new(|| open_pidfd(Pid::this()).is_ok());
    let (stdout, stdout_writer) = io::pipe()?;
    let (stderr, stderr_writer) = io::pipe()?;
    // `std_command` keeps the write ends open until this function returns, so that no end-of-file
    // wakes the poll loop before the child exits.
    let mut std_command = prepare_std_command(command, mode)?;
    std_command.stdout(stdout_writer).stderr(stderr_writer);

    let mut poll_loop = PollLoop::new([stdout, stderr], mode.get_capture_limit());
    let mut watchdog = Watchdog {
        timeout: command.timeout,
        should_stop: &should_stop,
        has_timed_out: false,
    };
    let child = if command.traced || command.disturb_timing.is_some() || !*HAS_PIDFDS {
        run_from_new_thread(command, &mut std_command, &mut poll_loop, &mut watchdog)?
    } else {
        run_from_this_thread(&mut std_command, &mut poll_loop, &mut watchdog)?
    };

    let mut output = accounting::reap_child(child.pid, mode, &child.timing)?;
    [output.stdout, output.stderr] = poll_loop.drain_output(child.exit_fd.as_fd())?;
    output.accesses = child.accesses;
    if watchdog.has_timed_out && output.termination == Termination::Signalled(libc::SIGKILL) {
        output.termination = Termination::TimedOut;
    }
    Ok(output)
}

fn prepare_std_command(command: &Command, mode: SpawnMode) -> io::Result<std::process::Command> {
    let mut std_command = command.to_std_command();
    std_command.stdin(open_stdin(command)?);
    if mode == SpawnMode::Supervised {
        std_command.process_group(0);
        if command.traced {
            // Linux includes the parent in a child's peak memory, unless the child is forked.
            // Setting a group id makes the standard library fork, which is too slow for a timed
            // run.
            std_command.gid(nix::unistd::getegid().as_raw());
        }
    }
    if command.disturb_timing.is_some() {
        disturb::prepare_command(&mut std_command);
    }
    Ok(std_command)
}

/// Used for timed runs: a switch between threads would cost a tenth of a short program's run time.
fn run_from_this_thread(
    std_command: &mut std::process::Command,
    poll_loop: &mut PollLoop,
    watchdog: &mut Watchdog,
) -> io::Result<ExitedChild> {
    let child = spawn_child(std_command)?;
    let exit_fd = open_pidfd(child.pid)?;
    let mut previous_wait_seconds = None;
    poll_loop.run_until_exit(exit_fd.as_fd(), || {
        watchdog.check_child(child);
        previous_wait_seconds = read_thread_wait_seconds();
    })?;
    let timing = ExitTiming::measure_now(child.start_time, previous_wait_seconds);
    Ok(ExitedChild {
        pid: child.pid,
        timing,
        exit_fd,
        accesses: None,
    })
}

/// Spawns the child and waits for it on a dedicated thread, because a seccomp filter applies
/// permanently to one thread and its children. The calling thread runs `poll_loop`.
fn run_from_new_thread(
    command: &Command,
    std_command: &mut std::process::Command,
    poll_loop: &mut PollLoop,
    watchdog: &mut Watchdog,
) -> io::Result<ExitedChild> {
    let (exit_reader, exit_writer) = io::pipe()?;
    let (tracer_sender, tracer_receiver) = mpsc::channel();
    let spawned_child = OnceLock::new();
    std::thread::scope(|scope| {
        let parent_thread = scope.spawn(|| -> io::Result<_> {
            let _closed_on_exit = exit_writer;
            tracer_sender.send(Tracer::install_on_thread(command)).ok();
            let child = spawn_child(std_command)?;
            spawned_child.set(child).ok();
            Ok((child.pid, wait_for_exit(command, child)))
        });
        poll_loop.tracer = tracer_receiver.recv().ok().flatten();
        let poll_result = poll_loop.run_until_exit(exit_reader.as_fd(), || {
            if let Some(&child) = spawned_child.get() {
                watchdog.check_child(child);
            }
        });
        // Once the listener is closed, a traced child's system calls fail instead of blocking.
        let accesses = poll_loop.tracer.take().and_then(Tracer::into_accesses);
        let (pid, timing) = parent_thread.join().expect("waiting does not panic")?;
        poll_result?;
        Ok(ExitedChild {
            pid,
            timing,
            exit_fd: exit_reader.into(),
            accesses,
        })
    })
}

/// Blocks until `child` exits, without reaping it.
fn wait_for_exit(command: &Command, child: ChildProcess) -> ExitTiming {
    let previous_wait_seconds = read_thread_wait_seconds();
    if let Some(disturbance) = command.disturb_timing {
        disturb::trace_until_exit(child.pid, disturbance);
    }
    let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
    while waitid(Id::Pid(child.pid), flags) == Err(Errno::EINTR) {}
    ExitTiming::measure_now(child.start_time, previous_wait_seconds)
}

fn open_stdin(command: &Command) -> io::Result<Stdio> {
    let Some(text) = &command.input else {
        return Ok(Stdio::null());
    };
    let mut file = tempfile::tempfile()?;
    file.write_all(text.as_bytes())?;
    file.rewind()?;
    Ok(file.into())
}

fn spawn_child(command: &mut std::process::Command) -> io::Result<ChildProcess> {
    let start_time = Instant::now();
    Ok(ChildProcess {
        pid: Pid::from_raw(command.spawn()?.id() as i32),
        start_time,
    })
}

/// A descriptor that becomes readable when `pid` exits. Requires Linux 5.3, and a sandbox may
/// forbid it.
fn open_pidfd(pid: Pid) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointers.
    let fd = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0) })?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}
