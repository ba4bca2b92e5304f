//! The clocks that a disturbed run sees: the system calls that read them, or wait on them, are
//! rewritten.

use std::time::{Duration, Instant, SystemTime};

use libc::c_long;
use nix::time::{ClockId, clock_gettime};
use perfbisect_core::verify::Disturbance;

use super::tracee::Tracee;

const NANOSECONDS: f64 = 1e9;
const MICROSECONDS: f64 = 1e6;
const TICKS_PER_SECOND: f64 = 100.0;
/// Below the stack pointer and the ABI's red zone.
const SCRATCH_OFFSET: u64 = 256;

/// The system calls that always cause a ptrace stop. `futex` causes one only if it has a timeout.
pub(crate) const CLOCK_SYSCALLS: &[c_long] = &[
    libc::SYS_clock_gettime,
    libc::SYS_gettimeofday,
    libc::SYS_times,
    libc::SYS_getrusage,
    libc::SYS_wait4,
    libc::SYS_nanosleep,
    libc::SYS_clock_nanosleep,
    libc::SYS_timerfd_settime,
    libc::SYS_timer_settime,
    libc::SYS_setitimer,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_time,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_alarm,
];
pub(crate) const FUTEX_COMMAND_MASK: u32 = 0x7f;

/// A system call between its entry and its exit.
pub(super) struct PendingCall {
    number: c_long,
    args: [u64; 4],
    /// The index of the argument that was pointed at a translated timeout.
    replaced_index: Option<usize>,
}

impl PendingCall {
    pub(crate) fn arms_timer(&self) -> bool {
        #[cfg(target_arch = "x86_64")]
        if self.number == libc::SYS_alarm {
            return self.args[0] != 0;
        }
        [libc::SYS_setitimer, libc::SYS_timer_settime].contains(&self.number)
    }
}

/// Where a system call has its timeout.
struct TimeoutArgument {
    index: usize,
    /// The byte offset of the `timespec` in the structure that the argument points to.
    offset: u64,
    /// The value is a deadline, not a duration.
    is_absolute: bool,
}

impl TimeoutArgument {
    /// `None` if `call` has no timeout that needs translating.
    fn from_call(call: &PendingCall) -> Option<TimeoutArgument> {
        let has_absolute_flag = call.args[1] & libc::TIMER_ABSTIME as u64 != 0;
        match call.number {
            libc::SYS_nanosleep => Some(TimeoutArgument {
                index: 0,
                offset: 0,
                is_absolute: false,
            }),
            libc::SYS_clock_nanosleep => Some(TimeoutArgument {
                index: 2,
                offset: 0,
                is_absolute: has_absolute_flag,
            }),
            libc::SYS_futex => {
                let command = call.args[1] as u32 & FUTEX_COMMAND_MASK;
                Some(TimeoutArgument {
                    index: 3,
                    offset: 0,
                    is_absolute: command == libc::FUTEX_WAIT_BITSET as u32,
                })
            }
            libc::SYS_timerfd_settime | libc::SYS_timer_settime if has_absolute_flag => {
                Some(TimeoutArgument {
                    index: 2,
                    offset: std::mem::offset_of!(libc::itimerspec, it_value) as u64,
                    is_absolute: true,
                })
            }
            _ => None,
        }
    }
}

pub(super) struct VirtualClocks {
    disturbance: Disturbance,
    last_read: Instant,
    /// Seconds by which the monotonic clocks and the CPU-time clocks are ahead.
    wall_offset: f64,
    cpu_offset: f64,
}

impl VirtualClocks {
    pub(super) fn new(disturbance: Disturbance) -> VirtualClocks {
        VirtualClocks {
            disturbance,
            last_read: Instant::now(),
            wall_offset: 0.0,
            cpu_offset: 0.0,
        }
    }

    /// Advances the clocks for one read, and returns the monotonic clock's offset. The steps are
    /// random, so that the ratio and the order of two timings change too.
    pub(crate) fn advance_offsets(&mut self) -> f64 {
        let elapsed = std::mem::replace(&mut self.last_read, Instant::now())
            .elapsed()
            .as_secs_f64();
        for offset in [&mut self.wall_offset, &mut self.cpu_offset] {
            *offset += elapsed * self.disturbance.clock_speed * rand::random_range(0.5..1.5);
            *offset += self.disturbance.max_clock_jump * rand::random_range(0.2..1.0);
        }
        self.wall_offset
    }

    fn get_calendar_offset(&self) -> f64 {
        self.wall_offset + self.disturbance.date_shift
    }

    /// Translates the timeout of a call that is about to run.
    pub(crate) fn enter_call(&self, tracee: Tracee) -> Option<PendingCall> {
        let mut registers = tracee.read_registers()?;
        let mut call = PendingCall {
            number: registers.get_call_number(),
            args: std::array::from_fn(|index| *registers.argument_mut(index)),
            replaced_index: None,
        };
        let Some(argument) = TimeoutArgument::from_call(&call) else {
            return Some(call);
        };
        let address = call.args[argument.index];
        let timeout = read_time(tracee, address + argument.offset, NANOSECONDS)
            .filter(|&seconds| seconds > 0.0)?;
        // The original may be constant or shared with other threads, so the call gets a copy.
        let copy_address = (registers.get_stack_pointer() - SCRATCH_OFFSET) & !15;
        for offset in (0..argument.offset).step_by(8) {
            tracee.write_word(copy_address + offset, tracee.read_word(address + offset)?)?;
        }
        let timeout = if argument.is_absolute {
            self.translate_deadline(timeout)
        } else {
            timeout / self.disturbance.sleep_speed
        };
        write_time(tracee, copy_address + argument.offset, timeout, NANOSECONDS)?;
        *registers.argument_mut(argument.index) = copy_address;
        tracee.write_registers(registers)?;
        call.replaced_index = Some(argument.index);
        Some(call)
    }

    fn translate_deadline(&self, deadline: f64) -> f64 {
        let calendar_time = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_secs_f64();
        let (now, offset) = if deadline - self.wall_offset > calendar_time {
            (calendar_time, self.get_calendar_offset())
        } else {
            (read_monotonic_clock(), self.wall_offset)
        };
        now + (deadline - offset - now).max(0.0) / self.disturbance.sleep_speed
    }

    /// Adds the offsets to the results of a call that has run.
    pub(crate) fn exit_call(&mut self, tracee: Tracee, call: &PendingCall) -> Option<()> {
        let mut registers = tracee.read_registers()?;
        let args = call.args;
        let result = *registers.result_mut();
        if let Some(index) = call.replaced_index {
            *registers.argument_mut(index) = args[index];
            *registers.result_mut() = result;
            return tracee.write_registers(registers);
        }
        if result.cast_signed() < 0 || (call.number == libc::SYS_wait4 && args[3] == 0) {
            return Some(());
        }
        self.advance_offsets();
        let shift_time = |address: u64, offset: f64, resolution: f64| {
            write_time(
                tracee,
                address,
                read_time(tracee, address, resolution)? + offset,
                resolution,
            )
        };
        let shift_word = |address: u64, offset: u64| {
            tracee.write_word(address, tracee.read_word(address)?.wrapping_add(offset))
        };
        match call.number {
            libc::SYS_clock_gettime => shift_time(
                args[1],
                self.get_offset(args[0] as libc::clockid_t),
                NANOSECONDS,
            ),
            libc::SYS_gettimeofday => shift_time(args[0], self.get_calendar_offset(), MICROSECONDS),
            libc::SYS_getrusage | libc::SYS_wait4 => {
                let usage = if call.number == libc::SYS_wait4 {
                    args[3]
                } else {
                    args[1]
                };
                shift_time(usage, self.cpu_offset, MICROSECONDS)?;
                shift_time(usage + 16, self.cpu_offset / 2.0, MICROSECONDS)?;
                // The peak memory and the page fault and context switch counts are not
                // deterministic results either.
                for offset in (32..size_of::<libc::rusage>() as u64).step_by(8) {
                    shift_word(usage + offset, rand::random_range(1 << 20..2 << 20))?;
                }
                Some(())
            }
            libc::SYS_times => {
                *registers.result_mut() += (self.wall_offset * TICKS_PER_SECOND) as u64;
                tracee.write_registers(registers)?;
                let cpu_ticks = (self.cpu_offset * TICKS_PER_SECOND) as u64;
                for offset in (0..size_of::<libc::tms>() as u64).step_by(8) {
                    shift_word(args[0] + offset, cpu_ticks)?;
                }
                Some(())
            }
            #[cfg(target_arch = "x86_64")]
            libc::SYS_time => {
                *registers.result_mut() += self.get_calendar_offset() as u64;
                tracee.write_registers(registers)?;
                shift_word(args[0], self.get_calendar_offset() as u64)
            }
            _ => Some(()),
        }
    }

    fn get_offset(&self, clock: libc::clockid_t) -> f64 {
        match clock {
            libc::CLOCK_REALTIME | libc::CLOCK_REALTIME_COARSE | libc::CLOCK_TAI => {
                self.get_calendar_offset()
            }
            // A negative id names the CPU-time clock of a process or a thread.
            libc::CLOCK_PROCESS_CPUTIME_ID | libc::CLOCK_THREAD_CPUTIME_ID | ..0 => self.cpu_offset,
            _ => self.wall_offset,
        }
    }
}

fn read_monotonic_clock() -> f64 {
    let time = clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux has a monotonic clock");
    Duration::from(time).as_secs_f64()
}

/// The seconds in a `timespec` or a `timeval`, whose second field has `resolution` units per
/// second.
fn read_time(tracee: Tracee, address: u64, resolution: f64) -> Option<f64> {
    Some(tracee.read_word(address)? as f64 + tracee.read_word(address + 8)? as f64 / resolution)
}

fn write_time(tracee: Tracee, address: u64, seconds: f64, resolution: f64) -> Option<()> {
    tracee.write_word(address, (seconds as i64).cast_unsigned())?;
    tracee.write_word(address + 8, (seconds.fract() * resolution) as u64)
}
