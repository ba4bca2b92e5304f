//! Records an OpenCL process's launches, as a layer of the ICD loader.
//!
//! Profiling is enabled on every queue, and every launch and buffer transfer gets an event. The
//! constants are those of the Khronos headers.

mod commands;
mod dispatch;
mod transfers;

use std::ffi::{CString, c_char};
use std::sync::OnceLock;

use commands::{EnqueuedCommand, query_info, track_command};
use dispatch::{
    BUILD_PROGRAM, CREATE_QUEUE, CREATE_QUEUE_WITH_PROPERTIES, DispatchTable, DispatchTables,
    ENQUEUE_RANGE, ENQUEUE_TASK, ENTRY_COUNT, Handle, KERNEL_INFO, TABLES, call_next_layer,
};

use crate::dynamic::copy_c_string;
use crate::process_totals::{LaunchShape, Operation};
use crate::record::RecordFile;

const CL_INVALID_VALUE: i32 = -30;
const CL_LAYER_API_VERSION: u32 = 0x4240;
const CL_LAYER_API_VERSION_100: u32 = 100;
const CL_QUEUE_PROPERTIES: u64 = 0x1093;
const CL_QUEUE_PROFILING_ENABLE: u64 = 2;
const CL_KERNEL_FUNCTION_NAME: u32 = 0x1190;

static RECORD: OnceLock<RecordFile> = OnceLock::new();

/// # Safety
/// As `cl_layer.h` specifies: `value` is null or has room for `size` bytes, and `required_size` is
/// null or writable.
#[cfg_attr(injected, unsafe(no_mangle))]
#[allow(non_snake_case)]
pub unsafe extern "C" fn clGetLayerInfo(
    name: u32,
    size: usize,
    value: *mut u32,
    required_size: *mut usize,
) -> i32 {
    if name != CL_LAYER_API_VERSION || (!value.is_null() && size < size_of::<u32>()) {
        return CL_INVALID_VALUE;
    }
    // SAFETY: the caller guarantees that both pointers are null or writable.
    unsafe {
        if let Some(value) = value.as_mut() {
            *value = CL_LAYER_API_VERSION_100;
        }
        if let Some(required_size) = required_size.as_mut() {
            *required_size = size_of::<u32>();
        }
    }
    0
}

/// # Safety
/// As `cl_layer.h` specifies: `next_table` holds `count` functions, and `size` and `table` are
/// writable.
#[cfg_attr(injected, unsafe(no_mangle))]
#[allow(non_snake_case)]
pub unsafe extern "C" fn clInitLayer(
    count: u32,
    next_table: *const usize,
    size: *mut u32,
    table: *mut *const usize,
) -> i32 {
    // A second loader in the process would need a table of its own.
    if (count as usize) < ENTRY_COUNT
        || RecordFile::from_environment().is_none_or(|record| RECORD.set(record).is_err())
    {
        return CL_INVALID_VALUE;
    }
    let mut hooks = [0; ENTRY_COUNT];
    hooks[CREATE_QUEUE] = create_queue as *const () as usize;
    hooks[CREATE_QUEUE_WITH_PROPERTIES] = create_queue_with_properties as *const () as usize;
    hooks[BUILD_PROGRAM] = build_program as *const () as usize;
    hooks[ENQUEUE_RANGE] = enqueue_range as *const () as usize;
    hooks[ENQUEUE_TASK] = enqueue_task as *const () as usize;
    transfers::install_hooks(&mut hooks);
    // SAFETY: the caller guarantees that `next_table` has `count` entries, and that `size` and
    // `table` are writable.
    unsafe {
        let next_layer = next_table.cast::<DispatchTable>().read();
        let tables = TABLES.get_or_init(|| DispatchTables { next_layer, hooks });
        *size = ENTRY_COUNT as u32;
        *table = tables.hooks.as_ptr();
    }
    0
}

unsafe extern "C" fn create_queue(
    context: Handle,
    device: Handle,
    flags: u64,
    error: Handle,
) -> Handle {
    // SAFETY: forwards the program's arguments, with the profiling flag added.
    unsafe {
        call_next_layer!(
            CREATE_QUEUE,
            context => Handle,
            device => Handle,
            flags | CL_QUEUE_PROFILING_ENABLE => u64,
            error => Handle,
        )
    }
}

unsafe extern "C" fn create_queue_with_properties(
    context: Handle,
    device: Handle,
    property_list: *const u64,
    error: Handle,
) -> Handle {
    // SAFETY: forwards the program's arguments. `property_list` is null or a zero-terminated list
    // of names and values, as is `properties`.
    unsafe {
        let mut properties = vec![CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE];
        let mut cursor = property_list;
        while !cursor.is_null() && *cursor != 0 {
            match (*cursor, *cursor.add(1)) {
                (CL_QUEUE_PROPERTIES, flags) => properties[1] |= flags,
                (name, value) => properties.extend([name, value]),
            }
            cursor = cursor.add(2);
        }
        properties.push(0);
        call_next_layer!(
            CREATE_QUEUE_WITH_PROPERTIES,
            context => Handle,
            device => Handle,
            properties.as_ptr() => *const u64,
            error => Handle,
        )
    }
}

unsafe extern "C" fn build_program(
    program: Handle,
    count: u32,
    devices: Handle,
    options: *const c_char,
    notify: Handle,
    data: Handle,
) -> i32 {
    // SAFETY: forwards the program's arguments. `options` is null or null-terminated, and
    // `combined_options` outlives the call.
    unsafe {
        let extra_options = std::env::var(crate::OPENCL_OPTIONS_VARIABLE).ok();
        let combined_options = extra_options.and_then(|extra_options| {
            CString::new(format!("{} {extra_options}", copy_c_string(options))).ok()
        });
        let options = combined_options
            .as_ref()
            .map_or(options, |combined| combined.as_ptr());
        call_next_layer!(
            BUILD_PROGRAM,
            program => Handle,
            count => u32,
            devices => Handle,
            options => *const c_char,
            notify => Handle,
            data => Handle,
        )
    }
}

unsafe extern "C" fn enqueue_task(
    queue: Handle,
    kernel: Handle,
    wait_count: u32,
    wait_list: Handle,
    event: *mut Handle,
) -> i32 {
    // SAFETY: the standard defines a task as this one-dimensional launch of size 1.
    unsafe { enqueue_range(queue, kernel, 1, 0, &1, &1, wait_count, wait_list, event) }
}

unsafe extern "C" fn enqueue_range(
    queue: Handle,
    kernel: Handle,
    dimensions: u32,
    offset: Handle,
    global: *const usize,
    local: *const usize,
    wait_count: u32,
    wait_list: Handle,
    program_event: *mut Handle,
) -> i32 {
    let mut event = 0;
    // SAFETY: forwards the program's arguments, with the probe's event. After the call succeeds,
    // `global` and `local` are null or have `dimensions` entries, and `kernel` and `event` are
    // valid.
    unsafe {
        let result: i32 = call_next_layer!(
            ENQUEUE_RANGE,
            queue => Handle,
            kernel => Handle,
            dimensions => u32,
            offset => Handle,
            global => *const usize,
            local => *const usize,
            wait_count => u32,
            wait_list => Handle,
            &mut event => *mut Handle,
        );
        if result != 0 {
            return result;
        }
        let read_sizes = |size_list: *const usize| {
            [0, 1, 2].map(|axis| {
                if size_list.is_null() || axis >= dimensions {
                    1
                } else {
                    *size_list.add(axis as usize) as u32
                }
            })
        };
        let name = query_info(KERNEL_INFO, kernel, CL_KERNEL_FUNCTION_NAME, [0u8; 1024])
            .unwrap_or([0; 1024]);
        let name = name.into_iter().take_while(|byte| *byte != 0).collect();
        let shape = LaunchShape {
            grid: read_sizes(global),
            block: read_sizes(local),
            shared: 0,
        };
        track_command(
            EnqueuedCommand {
                event,
                name,
                operation: Operation::Launch { shape },
            },
            program_event,
        );
    }
    0
}
