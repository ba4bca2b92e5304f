//! Queries the CUDA driver at process exit for kernel faults and device UUIDs.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use crate::dynamic::{SharedLibrary, copy_c_string};

/// The errors in `cuda.h` that a kernel causes, such as `CUDA_ERROR_ILLEGAL_ADDRESS`. They are
/// sticky: later calls in the context return them too.
const FAULT_CODES: [c_int; 11] = [214, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721];

pub(crate) fn open_library() -> Result<SharedLibrary, String> {
    SharedLibrary::open("libcuda.so.1".as_ref())
}

pub(crate) fn get_error_name(cuda: &SharedLibrary, error: c_int) -> String {
    type GetErrorName = unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int;
    let mut name = null();
    // SAFETY: the type is the declaration in cuda.h. The call leaves `name` null or points it at a
    // static string.
    unsafe {
        if let Ok(get_name) = cuda.get_function::<GetErrorName>(c"cuGetErrorName") {
            get_name(error, &mut name);
        }
        copy_c_string(name)
    }
}

/// The UUID of the device that this process knows as `ordinal`, as 32 hex digits. Under MIG it is
/// the instance's.
pub(crate) fn get_device_uuid(ordinal: u32) -> Option<String> {
    let cuda = open_library().ok()?;
    let mut device = 0;
    let mut uuid = [0; 16];
    // SAFETY: the types are the declarations in cuda.h, and both pointers are to locals that
    // outlive the calls.
    let has_uuid = unsafe {
        let get_device: unsafe extern "C" fn(*mut c_int, u32) -> c_int =
            cuda.get_function(c"cuDeviceGet").ok()?;
        let get_uuid: unsafe extern "C" fn(*mut [u8; 16], c_int) -> c_int =
            cuda.get_function(c"cuDeviceGetUuid_v2").ok()?;
        get_device(&mut device, ordinal) == 0 && get_uuid(&mut uuid, device) == 0
    };
    has_uuid.then(|| format!("{:032x}", u128::from_be_bytes(uuid)))
}

/// Waits for pending launches, and returns the name of the fault if any launch caused one.
pub(crate) fn wait_for_kernels() -> Result<Option<String>, String> {
    let cuda = open_library()?;
    // SAFETY: the types are the declarations in cuda.h, and every pointer is to a local that
    // outlives its call.
    unsafe {
        let get_context_state: unsafe extern "C" fn(c_int, *mut u32, *mut c_int) -> c_int =
            cuda.get_function(c"cuDevicePrimaryCtxGetState")?;
        let retain_context: unsafe extern "C" fn(*mut *mut c_void, c_int) -> c_int =
            cuda.get_function(c"cuDevicePrimaryCtxRetain")?;
        let set_current_context: unsafe extern "C" fn(*mut c_void) -> c_int =
            cuda.get_function(c"cuCtxSetCurrent")?;
        let synchronize: unsafe extern "C" fn() -> c_int =
            cuda.get_function(c"cuCtxSynchronize")?;
        for device in 0.. {
            let mut flags = 0;
            let mut active = 0;
            let mut context = null_mut();
            let mut result = get_context_state(device, &mut flags, &mut active);
            let is_past_last_device = result != 0;
            if !is_past_last_device && active != 0 {
                result = retain_context(&mut context, device);
                if result == 0 && set_current_context(context) == 0 {
                    result = synchronize();
                }
            }
            if FAULT_CODES.contains(&result) {
                return Ok(Some(get_error_name(&cuda, result)));
            }
            if is_past_last_device {
                break;
            }
        }
    }
    Ok(None)
}
