//! Runs a process tree under ptrace, with faster clocks and delayed threads.
//!
//! A pause would move neither CPU-time clocks nor timings in whole seconds, and a preloaded library
//! would miss static programs and `rdtsc`. Here every read of a clock becomes a system call or a
//! fault, and its result is rewritten.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};

use libc::{c_int, sock_filter};
use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use perfbisect_core::verify::Disturbance;

use super::clocks::{self, CLOCK_SYSCALLS, PendingCall, VirtualClocks};
use super::tracee::{ResumeMode, Tracee};
use crate::process::bpf;

/// All delays of one run add up to at most this many times `max_thread_delay`.
const DELAY_BUDGET: f64 = 4.0;
const POLL_INTERVAL: Duration = Duration::from_micros(100);
const PTRACE_OPTIONS: Options = Options::PTRACE_O_EXITKILL
    .union(Options::PTRACE_O_TRACECLONE)
    .union(Options::PTRACE_O_TRACEEXEC)
    .union(Options::PTRACE_O_TRACEFORK)
    .union(Options::PTRACE_O_TRACESECCOMP)
    .union(Options::PTRACE_O_TRACESYSGOOD)
    .union(Options::PTRACE_O_TRACEVFORK);
/// Selects every tracee of the calling thread, and no child of another thread.
const THREAD_TRACEES: WaitPidFlag = WaitPidFlag::__WALL.union(WaitPidFlag::__WNOTHREAD);

/// A filter that traps `CLOCK_SYSCALLS`, and futex waits that have a timeout.
fn build_filter() -> Vec<sock_filter> {
    // The jumps lead to the last two instructions, which allow the call and trap it.
    let timed_futex_wait = [
        bpf::jump_if_equal(libc::SYS_futex as u32, 0, 6),
        bpf::load_argument(1),
        bpf::apply_mask(clocks::FUTEX_COMMAND_MASK),
        bpf::jump_if_equal(libc::FUTEX_WAIT as u32, 1, 0),
        bpf::jump_if_equal(libc::FUTEX_WAIT_BITSET as u32, 0, 2),
        bpf::load_argument(3),
        bpf::jump_if_equal(0, 0, 1),
    ];
    let mut program = vec![bpf::load_syscall_number()];
    for (index, &number) in CLOCK_SYSCALLS.iter().enumerate() {
        let trap_offset = CLOCK_SYSCALLS.len() - index + timed_futex_wait.len();
        program.push(bpf::jump_if_equal(number as u32, trap_offset, 0));
    }
    program.extend(timed_futex_wait);
    program.push(bpf::return_action(libc::SECCOMP_RET_ALLOW));
    program.push(bpf::return_action(libc::SECCOMP_RET_TRACE));
    program
}

/// Makes the command's process a tracee of the thread that spawns it, which must then call
/// [`trace_until_exit`].
pub(crate) fn prepare_command(command: &mut std::process::Command) {
    let mut filter = build_filter();
    let attach = move || -> io::Result<()> {
        let program = libc::sock_fprog {
            len: filter.len() as u16,
            filter: filter.as_mut_ptr(),
        };
        ptrace::traceme()?;
        nix::sys::prctl::set_no_new_privs()?;
        // SAFETY: `program` points at `filter`, which outlives the call.
        Errno::result(unsafe {
            libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program)
        })?;
        // SAFETY: the call takes no pointers.
        unsafe { libc::prctl(libc::PR_SET_TSC, libc::PR_TSC_SIGSEGV) };
        Ok(())
    };
    // SAFETY: the closure makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(attach) };
}

/// Returns when the process `root` has exited, and leaves it to be reaped.
pub(crate) fn trace_until_exit(root: Pid, disturbance: Disturbance) {
    let mut tracer = ClockTracer {
        disturbance,
        clocks: VirtualClocks::new(disturbance),
        seen_tracees: HashSet::new(),
        pending_calls: HashMap::new(),
        suspended: HashSet::new(),
        resume_times: HashMap::new(),
        delay_counts: HashMap::new(),
        remaining_delay: DELAY_BUDGET * disturbance.max_thread_delay,
    };
    loop {
        tracer.resume_due_threads();
        let mut flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
        flags.set(WaitPidFlag::WNOHANG, !tracer.suspended.is_empty());
        match wait_for_tracee(None, flags) {
            Err(Errno::EINTR) => {}
            Err(_) => return,
            Ok(None) => std::thread::sleep(POLL_INTERVAL),
            Ok(Some(StateChange {
                pid,
                is_trapped: true,
                ..
            })) => {
                // Without `WEXITED`, a root that was killed meanwhile is not reaped here.
                let stop = wait_for_tracee(Some(pid), WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG);
                let status = stop.ok().flatten().map_or(0, |stop| stop.status);
                tracer.handle_stop(Tracee(pid), status & 0xff, status >> 8);
            }
            Ok(Some(exit)) if exit.pid == root => return,
            Ok(Some(exit)) => {
                waitpid(exit.pid, Some(THREAD_TRACEES)).ok();
                tracer.remove_tracee(Tracee(exit.pid));
            }
        }
    }
}

/// A ptrace stop or the exit of a tracee.
struct StateChange {
    pid: Pid,
    is_trapped: bool,
    /// For a stop, the signal in the low byte and the ptrace event above it.
    status: c_int,
}

/// Waits for the tracee `pid`, or for any tracee. Returns `None` if `flags` has `WNOHANG` and no
/// state has changed. nix's `waitid` cannot be used, since it fails on real-time signals.
fn wait_for_tracee(pid: Option<Pid>, flags: WaitPidFlag) -> nix::Result<Option<StateChange>> {
    let (id_type, id) = match pid {
        Some(pid) => (libc::P_PID, pid.as_raw().cast_unsigned()),
        None => (libc::P_ALL, 0),
    };
    // SAFETY: `siginfo_t` consists of integers, so zero is a valid value.
    let mut info: libc::siginfo_t = unsafe { std::mem::zeroed() };
    // SAFETY: the pointer is valid for writes during the call.
    Errno::result(unsafe {
        libc::waitid(id_type, id, &mut info, (flags | THREAD_TRACEES).bits())
    })?;
    // SAFETY: `waitid` either sets these fields of the union or leaves them zero.
    let (raw_pid, status) = unsafe { (info.si_pid(), info.si_status()) };
    if raw_pid == 0 {
        return Ok(None);
    }
    Ok(Some(StateChange {
        pid: Pid::from_raw(raw_pid),
        is_trapped: info.si_code == libc::CLD_TRAPPED,
        status,
    }))
}

struct ClockTracer {
    disturbance: Disturbance,
    clocks: VirtualClocks,
    seen_tracees: HashSet<Tracee>,
    pending_calls: HashMap<Tracee, PendingCall>,
    /// Stopped until their entry in `resume_times`, which a new thread gets from its parent's clone
    /// event.
    suspended: HashSet<Tracee>,
    resume_times: HashMap<Tracee, Instant>,
    /// How many delays each thread has caused.
    delay_counts: HashMap<Tracee, i32>,
    remaining_delay: f64,
}

impl ClockTracer {
    fn handle_stop(&mut self, tracee: Tracee, signal: c_int, event: c_int) {
        const CALL_EXIT: c_int = libc::SIGTRAP | 0x80;
        let mut resume_mode = ResumeMode::UntilNextEvent;
        let mut delivered_signal = 0;
        let is_new = self.seen_tracees.insert(tracee);
        match (signal, event) {
            (libc::SIGSTOP, _) if is_new => return self.suspend_tracee(tracee, None),
            (libc::SIGTRAP, 0) if is_new => {
                ptrace::setoptions(tracee.0, PTRACE_OPTIONS).ok();
                tracee.hide_vdso();
            }
            (_, libc::PTRACE_EVENT_EXEC) => {
                tracee.hide_vdso();
            }
            (_, libc::PTRACE_EVENT_SECCOMP) => {
                if let Some(call) = self.clocks.enter_call(tracee) {
                    self.pending_calls.insert(tracee, call);
                    resume_mode = ResumeMode::UntilSyscallExit;
                }
            }
            (CALL_EXIT, _) => {
                if let Some(call) = self.pending_calls.remove(&tracee) {
                    self.clocks.exit_call(tracee, &call);
                    if call.arms_timer() {
                        let delay = self.take_delay(tracee);
                        return self.suspend_tracee(tracee, Some(delay));
                    }
                }
            }
            (_, libc::PTRACE_EVENT_CLONE | libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK) => {
                // The parent of `vfork` waits for its child in any case.
                let delay = if event == libc::PTRACE_EVENT_VFORK {
                    Duration::ZERO
                } else {
                    self.take_delay(tracee)
                };
                let child_delay = if self.disturbance.delays_children {
                    delay
                } else {
                    Duration::ZERO
                };
                if let Some(child) = tracee.get_new_thread() {
                    self.resume_times
                        .insert(child, Instant::now() + child_delay);
                }
                return self.suspend_tracee(tracee, Some(delay - child_delay));
            }
            (libc::SIGSEGV, _) => {
                let emulated = tracee.emulate_counter_read(|| self.clocks.advance_offsets());
                if emulated.is_none() {
                    delivered_signal = signal;
                }
            }
            _ => delivered_signal = signal,
        }
        tracee.resume_execution(resume_mode, delivered_signal);
    }

    /// A thread's delays shrink quickly, so that its children start in reverse order.
    fn take_delay(&mut self, tracee: Tracee) -> Duration {
        let count = self.delay_counts.entry(tracee).or_default();
        let seconds =
            (self.disturbance.max_thread_delay * 0.3f64.powi(*count)).min(self.remaining_delay);
        *count += 1;
        self.remaining_delay -= seconds;
        Duration::from_secs_f64(seconds)
    }

    fn suspend_tracee(&mut self, tracee: Tracee, delay: Option<Duration>) {
        self.suspended.insert(tracee);
        if let Some(delay) = delay {
            self.resume_times.insert(tracee, Instant::now() + delay);
        }
    }

    fn resume_due_threads(&mut self) {
        let now = Instant::now();
        let is_due = |tracee: &Tracee| {
            self.resume_times
                .get(tracee)
                .is_some_and(|&time| time <= now)
        };
        for tracee in self.suspended.extract_if(is_due).collect::<Vec<_>>() {
            self.resume_times.remove(&tracee);
            tracee.resume_execution(ResumeMode::UntilNextEvent, 0);
        }
    }

    /// The id of a thread that has exited may be used again.
    fn remove_tracee(&mut self, tracee: Tracee) {
        self.seen_tracees.remove(&tracee);
        self.suspended.remove(&tracee);
        self.resume_times.remove(&tracee);
        self.pending_calls.remove(&tracee);
    }
}
