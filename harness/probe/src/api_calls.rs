//! Intercepts the program's CUDA API calls for what activity records lack: launch errors and
//! device-launched graphs.

use std::cell::Cell;
use std::ffi::c_char;

use crate::cupti::{Cupti, DOMAIN_DRIVER, DOMAIN_RUNTIME};
use crate::dynamic::copy_c_string;
use crate::record::RecordFile;

/// The ids in `cupti_driver_cbid.h` of `cuLaunchKernel`, `cuLaunchCooperativeKernel` and
/// `cuLaunchKernelEx`, each with its `_ptsz` form.
const DRIVER_LAUNCHES: [u32; 6] = [307, 442, 477, 478, 652, 653];
/// The corresponding ids in `cupti_runtime_cbid.h`, plus `__cudaLaunchKernel`. The runtime rejects
/// some launches without calling the driver.
const RUNTIME_LAUNCHES: [u32; 8] = [211, 214, 269, 270, 430, 431, 505, 506];
const INSTANTIATE_WITH_FLAGS: u32 = 643;
const INSTANTIATE_WITH_PARAMS: [u32; 2] = [656, 657];
/// `CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH`.
const DEVICE_LAUNCH_FLAG: u64 = 4;

/// The leading fields of `CUpti_CallbackData`.
#[repr(C)]
pub(crate) struct CallbackData {
    callback_site: u32,
    pub function: *const c_char,
    pub parameters: *const usize,
    pub result: *const i32,
    pub symbol: *const c_char,
    pub context: usize,
    pub context_id: u32,
}

impl CallbackData {
    /// True before the call (`CUPTI_API_ENTER`), false after it.
    pub(crate) fn is_entry(&self) -> bool {
        self.callback_site == 0
    }
}

thread_local! {
    /// True if the error of the current runtime launch call was already counted in the nested
    /// driver call.
    static IS_COUNTED: Cell<bool> = const { Cell::new(false) };
}

/// The callback ids that [`observe_call`] needs, by domain.
pub(crate) fn list_callbacks() -> impl Iterator<Item = (u32, u32)> {
    let driver_ids = DRIVER_LAUNCHES
        .into_iter()
        .chain(INSTANTIATE_WITH_PARAMS)
        .chain([INSTANTIATE_WITH_FLAGS]);
    driver_ids
        .map(|id| (DOMAIN_DRIVER, id))
        .chain(RUNTIME_LAUNCHES.map(|id| (DOMAIN_RUNTIME, id)))
}

/// # Safety
/// `call` must be what CUPTI passed for `domain` and `id`.
pub(crate) unsafe fn observe_call(
    cupti: &Cupti,
    record: &RecordFile,
    domain: u32,
    id: u32,
    call: &CallbackData,
) {
    let is_runtime = domain == DOMAIN_RUNTIME;
    // Launches are the only runtime calls that are subscribed to.
    let is_launch = is_runtime || DRIVER_LAUNCHES.contains(&id);
    if !call.is_entry() {
        if is_launch {
            // SAFETY: `call` is a launch that has returned.
            unsafe { count_launch_error(record, domain, call) };
        }
    } else if is_runtime {
        IS_COUNTED.set(false);
    } else if id == INSTANTIATE_WITH_FLAGS || INSTANTIATE_WITH_PARAMS.contains(&id) {
        // SAFETY: `call` is the graph instantiation that `id` names.
        let flags = unsafe { read_instantiation_flags(id, call) };
        if flags & DEVICE_LAUNCH_FLAG != 0 {
            let is_traced = cupti.trace_whole_graphs();
            record.lock_totals().are_device_graphs_traced = Some(is_traced);
        }
    }
}

/// # Safety
/// `call` must be a launch that has returned.
unsafe fn count_launch_error(record: &RecordFile, domain: u32, call: &CallbackData) {
    // SAFETY: a call that has returned has a result.
    let error = unsafe { *call.result };
    if error == 0 {
        return;
    }
    let was_counted = IS_COUNTED.replace(true);
    if was_counted && domain == DOMAIN_RUNTIME {
        return;
    }
    // SAFETY: a launch's symbol is null or null-terminated.
    let symbol = unsafe { copy_c_string(call.symbol) };
    record.create_file();
    let mut totals = record.lock_totals();
    *totals.rejected_launches.entry((symbol, error)).or_default() += 1;
}

/// # Safety
/// `call` must be the graph instantiation that `id` names.
unsafe fn read_instantiation_flags(id: u32, call: &CallbackData) -> u64 {
    // SAFETY: the parameters are laid out as in generated_cuda_meta.h. The third is the flags, or
    // null or a `CUDA_GRAPH_INSTANTIATE_PARAMS`, which starts with the flags.
    unsafe {
        let argument = *call.parameters.add(2);
        match id {
            INSTANTIATE_WITH_FLAGS => argument as u64,
            _ => (argument as *const u64).as_ref().copied().unwrap_or(0),
        }
    }
}
