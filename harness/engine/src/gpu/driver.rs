//! The CUDA driver in perfbisect's own process: it stays initialized between a workload's runs, and
//! lists the devices.

use std::ffi::{c_int, c_uint};
use std::sync::LazyLock;

use libloading::Library;

/// `cuInit` creates no context, so it uses no GPU memory and does not occupy a GPU in exclusive
/// mode.
static DRIVER: LazyLock<Option<Library>> = LazyLock::new(|| {
    // SAFETY: the driver may be loaded into any process, and is never unloaded. The type is the
    // declaration in cuda.h.
    unsafe {
        let driver = Library::new("libcuda.so.1").ok()?;
        driver
            .get::<unsafe extern "C" fn(c_uint) -> c_int>(c"cuInit")
            .ok()?(0);
        Some(driver)
    }
});

/// While any process has called `cuInit`, others start 0.14 s sooner. If it fails, programs only
/// start more slowly.
pub(super) fn keep_initialized() {
    LazyLock::force(&DRIVER);
}

/// The UUIDs of the visible devices by CUDA ordinal, each as 32 hex digits. Empty if the driver
/// cannot tell.
pub(super) fn list_device_uuids() -> Vec<String> {
    let get_uuid = |ordinal: c_int| {
        let driver = DRIVER.as_ref()?;
        let mut device = 0;
        let mut uuid = [0; 16];
        // SAFETY: the types are the declarations in cuda.h, and both pointers are to locals that
        // outlive the calls.
        let exists = unsafe {
            let get_device = driver
                .get::<unsafe extern "C" fn(*mut c_int, c_int) -> c_int>(c"cuDeviceGet")
                .ok()?;
            let get_uuid = driver
                .get::<unsafe extern "C" fn(*mut [u8; 16], c_int) -> c_int>(c"cuDeviceGetUuid_v2")
                .ok()?;
            get_device(&mut device, ordinal) == 0 && get_uuid(&mut uuid, device) == 0
        };
        exists.then(|| format!("{:032x}", u128::from_be_bytes(uuid)))
    };
    (0..).map_while(get_uuid).collect()
}
