//! Reaps a child, and determines its CPU time, peak memory and time spent waiting for a core.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Instant;

use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;

use super::SpawnMode;
use crate::process::{ProcessOutput, Termination};

pub(super) struct ExitTiming {
    /// The time from the child's start until its exit was observed.
    wall_seconds: f64,
    /// The part of `wall_seconds` that the observing thread spent waiting for a core.
    observer_delay_seconds: Option<f64>,
}

impl ExitTiming {
    /// Must be called as soon as the child has exited. `previous_wait_seconds` is the value of
    /// [`read_thread_wait_seconds`] before this thread last blocked.
    pub(crate) fn measure_now(
        start_time: Instant,
        previous_wait_seconds: Option<f64>,
    ) -> ExitTiming {
        ExitTiming {
            wall_seconds: start_time.elapsed().as_secs_f64(),
            observer_delay_seconds: read_thread_wait_seconds()
                .zip(previous_wait_seconds)
                .map(|(current, previous)| current - previous),
        }
    }
}

/// Reaps the exited child `pid`. The result has no captured output and no file accesses.
pub(super) fn reap_child(
    pid: Pid,
    mode: SpawnMode,
    timing: &ExitTiming,
) -> io::Result<ProcessOutput> {
    // `/proc/PID` disappears when the child is reaped.
    let schedstat = File::open(format!("/proc/{pid}/schedstat")).ok();
    let main_thread = schedstat.and_then(|file| read_scheduler_stats(&file));
    let discards_children = ignores_sigchld(pid);
    if mode == SpawnMode::Supervised {
        killpg(pid, Signal::SIGKILL).ok();
    }
    let (termination, usage) = wait_with_usage(pid)?;
    let cpu_seconds = to_seconds(usage.ru_utime) + to_seconds(usage.ru_stime);

    // Threads and child processes also wait for each other, and that time belongs to the program.
    // `cpu_seconds` excludes the children that it did not reap: they were reparented to this
    // process or discarded by the kernel.
    let has_uncounted_children = discards_children || has_children();
    let mut run_queue_seconds = None;
    if let Some(main_thread) = main_thread
        && let Some(observer_delay_seconds) = timing.observer_delay_seconds
        && main_thread.cpu_seconds > 0.99 * cpu_seconds - 1e-4
        && !has_uncounted_children
    {
        let total_seconds = main_thread.run_queue_seconds + observer_delay_seconds;
        run_queue_seconds = Some(
            total_seconds
                .min(timing.wall_seconds - cpu_seconds)
                .max(0.0),
        );
    }
    Ok(ProcessOutput {
        wall_seconds: timing.wall_seconds,
        cpu_seconds,
        run_queue_seconds,
        peak_memory_bytes: usage.ru_maxrss as u64 * 1024,
        ..ProcessOutput::from_termination(termination)
    })
}

/// Calls `wait4`, which nix does not wrap.
fn wait_with_usage(pid: Pid) -> io::Result<(Termination, libc::rusage)> {
    let mut raw_status = 0;
    // SAFETY: `rusage` consists of integers, so zero is a valid value.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are valid for writes during the call.
    Errno::result(unsafe { libc::wait4(pid.as_raw(), &mut raw_status, 0, &mut usage) })?;
    let status = ExitStatus::from_raw(raw_status);
    let termination = match status.code() {
        Some(code) => Termination::Exited(code),
        None => Termination::Signalled(status.signal().unwrap_or_default()),
    };
    Ok((termination, usage))
}

fn to_seconds(time: libc::timeval) -> f64 {
    time.tv_sec as f64 + time.tv_usec as f64 * 1e-6
}

fn has_children() -> bool {
    waitid(
        Id::All,
        WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT,
    ) != Err(Errno::ECHILD)
}

fn ignores_sigchld(pid: Pid) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let mask = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (libc::SIGCHLD - 1)) != 0)
}

/// The time that a thread has run, and the time that it has waited for a core.
#[derive(Clone, Copy)]
struct SchedulerStats {
    cpu_seconds: f64,
    run_queue_seconds: f64,
}

fn read_scheduler_stats(schedstat: &File) -> Option<SchedulerStats> {
    let mut line = [0; 64];
    let length = schedstat.read_at(&mut line, 0).ok()?;
    let fields = str::from_utf8(&line[..length]).ok()?.split(' ');
    let mut seconds = fields.map(|nanoseconds| Some(nanoseconds.parse::<f64>().ok()? * 1e-9));
    Some(SchedulerStats {
        cpu_seconds: seconds.next()??,
        run_queue_seconds: seconds.next()??,
    })
}

/// The total time that the calling thread has waited for a core.
pub(super) fn read_thread_wait_seconds() -> Option<f64> {
    thread_local! {
        static SCHEDSTAT_FILE: Option<File> = File::open("/proc/thread-self/schedstat").ok();
    }
    SCHEDSTAT_FILE.with(|file| Some(read_scheduler_stats(file.as_ref()?)?.run_queue_seconds))
}
