//! Times the reads, writes, copies and fills of OpenCL buffers.

use super::commands::{EnqueuedCommand, track_command};
use super::dispatch::{DispatchTable, Handle, call_next_layer};
use crate::process_totals::{self, Operation};

// Indices in `cl_icd_dispatch`.
const READ_BUFFER: usize = 48;
const WRITE_BUFFER: usize = 49;
const COPY_BUFFER: usize = 50;
const FILL_BUFFER: usize = 102;

/// Defines a hook for the function at `$index`, whose last parameters are a wait list and an event.
macro_rules! define_hook {
    ($name:ident, $index:expr, $direction:expr, $bytes:ident, ($($parameter:ident: $kind:ty),*)) => {
        unsafe extern "C" fn $name(
            $($parameter: $kind,)*
            wait_count: u32,
            wait_list: Handle,
            program_event: *mut Handle,
        ) -> i32 {
            let mut event = 0;
            // SAFETY: forwards the program's arguments, with the probe's event, which is valid once
            // the call has succeeded.
            unsafe {
                let result: i32 = call_next_layer!($index, $($parameter => $kind,)*
                    wait_count => u32, wait_list => Handle, &mut event => *mut Handle);
                if result == 0 {
                    let operation = Operation::Transfer { bytes: $bytes as u64 };
                    let command = EnqueuedCommand { event, name: $direction.to_vec(), operation };
                    track_command(command, program_event);
                }
                result
            }
        }
    };
}

define_hook!(read_buffer, READ_BUFFER, process_totals::DEVICE_TO_HOST, size,
    (queue: Handle, buffer: Handle, blocking: u32, offset: usize, size: usize, target: Handle));
define_hook!(write_buffer, WRITE_BUFFER, process_totals::HOST_TO_DEVICE, size,
    (queue: Handle, buffer: Handle, blocking: u32, offset: usize, size: usize, source: Handle));
define_hook!(copy_buffer, COPY_BUFFER, process_totals::DEVICE_TO_DEVICE, size,
    (queue: Handle, source: Handle, target: Handle, source_offset: usize, target_offset: usize, size: usize));
define_hook!(fill_buffer, FILL_BUFFER, process_totals::MEMSET, size,
    (queue: Handle, buffer: Handle, pattern: Handle, pattern_size: usize, offset: usize, size: usize));

pub(super) fn install_hooks(table: &mut DispatchTable) {
    table[READ_BUFFER] = read_buffer as *const () as usize;
    table[WRITE_BUFFER] = write_buffer as *const () as usize;
    table[COPY_BUFFER] = copy_buffer as *const () as usize;
    table[FILL_BUFFER] = fill_buffer as *const () as usize;
}
