//! Records a CUDA process's launches through CUPTI.

use std::alloc::{Layout, alloc, dealloc};
use std::ffi::{c_int, c_void};
use std::path::Path;
use std::sync::OnceLock;

use crate::api_calls::{self, CallbackData};
use crate::cupti::{Cupti, DOMAIN_DRIVER};
use crate::record::RecordFile;
use crate::{driver, exit, replay};

/// Holds about 5,000 launch records, with the alignment that CUPTI requires.
const BUFFER_LAYOUT: Layout = Layout::new::<[u64; 1 << 17]>();

static RECORD: OnceLock<RecordFile> = OnceLock::new();
static CUPTI: OnceLock<Cupti> = OnceLock::new();

/// Called by the driver, once per process. Errors are written to the record, because the workload
/// must keep running.
#[cfg_attr(injected, unsafe(no_mangle))]
#[allow(non_snake_case)]
pub extern "C" fn InitializeInjection() -> c_int {
    if let Some(record) = RecordFile::from_environment()
        && let Some(cupti_path) = std::env::var_os(crate::CUPTI_VARIABLE)
    {
        let record = RECORD.get_or_init(|| record);
        match start_recording(cupti_path.as_ref(), record) {
            Ok(()) => exit::register_exit_hook(finish_recording),
            Err(error) => record.finalize_file(|| {
                record.lock_totals().error = Some(format!("{}: {error}", cupti_path.display()));
            }),
        }
    }
    1
}

fn start_recording(cupti_path: &Path, record: &'static RecordFile) -> Result<(), String> {
    let cupti = Cupti::open(cupti_path)?;
    let cupti = CUPTI.get_or_init(|| cupti);
    cupti.start_recording(on_buffer_requested, on_buffer_completed)?;
    let is_replay = replay::start_replay(cupti, record)?;
    let subscription =
        cupti.subscribe_to_calls(on_api_call, api_calls::list_callbacks(), is_replay);
    // CUPTI allows one subscriber. If the program has already subscribed, its kernels can still be
    // timed.
    if is_replay { subscription } else { Ok(()) }
}

unsafe extern "C" fn on_api_call(_: *mut c_void, domain: u32, id: u32, call: &CallbackData) {
    // SAFETY: `domain`, `id` and `call` are the arguments that CUPTI passed to this callback.
    unsafe {
        if let (Some(record), Some(cupti)) = (RECORD.get(), CUPTI.get()) {
            api_calls::observe_call(cupti, record, domain, id, call);
        }
        if domain == DOMAIN_DRIVER {
            replay::observe_call(call);
        }
    }
}

unsafe extern "C" fn on_buffer_requested(
    buffer: *mut *mut u8,
    size: *mut usize,
    max_records: *mut usize,
) {
    if let Some(record) = RECORD.get() {
        record.create_file();
    }
    // SAFETY: CUPTI passes three writable pointers. If the allocation fails, it counts the null
    // buffer's records as dropped.
    unsafe {
        *buffer = alloc(BUFFER_LAYOUT);
        *size = BUFFER_LAYOUT.size();
        *max_records = 0;
    }
}

unsafe extern "C" fn on_buffer_completed(
    _: *mut c_void,
    _: u32,
    buffer: *mut u8,
    _: usize,
    used_size: usize,
) {
    let (Some(record), Some(cupti)) = (RECORD.get(), CUPTI.get()) else {
        return;
    };
    if buffer.is_null() {
        return;
    }
    let mut totals = record.lock_totals();
    // SAFETY: `on_buffer_requested` allocated `buffer` with `BUFFER_LAYOUT`, and CUPTI no longer
    // uses it.
    unsafe {
        cupti.read_records(buffer, used_size, &mut totals);
        dealloc(buffer, BUFFER_LAYOUT);
    }
}

extern "C" fn finish_recording() {
    let (Some(record), Some(cupti)) = (RECORD.get(), CUPTI.get()) else {
        return;
    };
    record.finalize_file(|| {
        let fault =
            exit::wait_with_timeout(driver::wait_for_kernels).and_then(|result| result.ok()?);
        let error = cupti.flush().err();
        let dropped_count = cupti.take_dropped_count();
        let ordinals = std::mem::take(&mut record.lock_totals().device_ordinals);
        let device_uuids = ordinals
            .into_iter()
            .filter_map(driver::get_device_uuid)
            .collect();
        let mut totals = record.lock_totals();
        totals.device_uuids = device_uuids;
        totals.fault = fault;
        totals.error = error;
        totals.dropped_count = dropped_count;
    });
}
