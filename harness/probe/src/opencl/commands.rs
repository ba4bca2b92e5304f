//! Tracks enqueued commands, and adds their times to the record when they complete.

use std::collections::VecDeque;
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use super::RECORD;
use super::dispatch::{
    EVENT_INFO, Handle, PROFILING_INFO, RELEASE_EVENT, RETAIN_EVENT, WAIT, call_next_layer,
};
use crate::exit;
use crate::process_totals::Operation;

const CL_EVENT_COMMAND_EXECUTION_STATUS: u32 = 0x11d3;
const CL_PROFILING_COMMAND_START: u32 = 0x1282;
const CL_PROFILING_COMMAND_END: u32 = 0x1283;

/// Oldest first. The probe holds a reference to each command's event.
static PENDING_COMMANDS: Mutex<VecDeque<EnqueuedCommand>> = Mutex::new(VecDeque::new());

pub(super) struct EnqueuedCommand {
    pub event: Handle,
    /// A kernel's name or a transfer's direction.
    pub name: Vec<u8>,
    pub operation: Operation,
}

/// Queues `command` for timing, and returns its event in `program_event` unless that is null.
///
/// # Safety
/// The caller must own a reference to the command's event, which it gives up. `program_event` must
/// be null or writable.
pub(super) unsafe fn track_command(command: EnqueuedCommand, program_event: *mut Handle) {
    static FIRST_COMMAND: Once = Once::new();
    // SAFETY: the caller guarantees that the event is valid and that `program_event` is null or
    // writable.
    unsafe {
        if let Some(program_event) = program_event.as_mut() {
            *program_event = command.event;
            let _: i32 = call_next_layer!(RETAIN_EVENT, command.event => Handle);
        }
    }
    lock_pending_commands().push_back(command);
    // Exit hooks run in reverse order of registration. The runtime is initialized by now, so this
    // hook runs before its shutdown.
    FIRST_COMMAND.call_once(|| {
        RECORD.wait().create_file();
        exit::register_exit_hook(finish_recording);
    });
    record_completed_commands();
}

/// Calls a `clGet...Info` function. `value` is the buffer for its result.
///
/// # Safety
/// `function_index` must be that of a `clGet...Info` function, `object` must be valid for it, and
/// `T` must be the type of `name`.
pub(super) unsafe fn query_info<T>(
    function_index: usize,
    object: Handle,
    name: u32,
    mut value: T,
) -> Option<T> {
    // SAFETY: the caller guarantees the function's type and the validity of `object`.
    let result: i32 = unsafe {
        call_next_layer!(
            function_index,
            object => Handle,
            name => u32,
            size_of::<T>() => usize,
            &mut value => *mut T,
            null_mut() => *mut usize,
        )
    };
    (result == 0).then_some(value)
}

fn lock_pending_commands() -> MutexGuard<'static, VecDeque<EnqueuedCommand>> {
    PENDING_COMMANDS
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
}

/// Stops at the first command that is still queued or running.
fn record_completed_commands() {
    let has_ended = |command: &mut EnqueuedCommand| {
        // SAFETY: the probe holds a reference to each pending event, and the status is a `cl_int`.
        let status = unsafe {
            query_info(
                EVENT_INFO,
                command.event,
                CL_EVENT_COMMAND_EXECUTION_STATUS,
                0i32,
            )
        };
        // 0 is `CL_COMPLETE`, and a negative status is an error.
        status.is_none_or(|status| status <= 0)
    };
    let mut pending_commands = lock_pending_commands();
    while let Some(command) = pending_commands.pop_front_if(has_ended) {
        record_command(command);
    }
}

/// Adds `command`, which was pending, to the totals, and releases its event.
fn record_command(command: EnqueuedCommand) {
    // SAFETY: the probe holds a reference to the event, and profiling times are `cl_ulong`.
    let query_time = |name| unsafe { query_info(PROFILING_INFO, command.event, name, 0u64) };
    let interval = match (
        query_time(CL_PROFILING_COMMAND_START),
        query_time(CL_PROFILING_COMMAND_END),
    ) {
        (Some(start), Some(end)) if start <= end => Some(start..end),
        _ => None,
    };
    RECORD
        .wait()
        .lock_totals()
        .add_operation(&command.name, &command.operation, interval);
    // SAFETY: this releases the probe's own reference, and the event is not used again.
    let _: i32 = unsafe { call_next_layer!(RELEASE_EVENT, command.event => Handle) };
}

extern "C" fn finish_recording() {
    RECORD.wait().finalize_file(|| {
        let events: Vec<Handle> = lock_pending_commands()
            .iter()
            .map(|command| command.event)
            .collect();
        exit::wait_with_timeout(move || {
            for event in events {
                // SAFETY: the probe holds a reference to each pending event.
                let _: i32 = unsafe { call_next_layer!(WAIT, 1 => u32, &event => *const Handle) };
            }
        });
        for command in lock_pending_commands().drain(..) {
            record_command(command);
        }
    });
}
