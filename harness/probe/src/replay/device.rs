//! The driver calls of a replay. All work is submitted in order to the context's default stream.

use std::ffi::{CString, c_char, c_int};

use crate::driver;
use crate::dynamic::SharedLibrary;
use crate::process_totals::LaunchShape;

/// A driver's object, a device address, or a pointer that is only passed on.
pub(super) type Handle = usize;

const CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: c_int = 8;

/// `cuLaunchKernel_params`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct LaunchParameters {
    pub function: Handle,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared: u32,
    pub stream: Handle,
    pub parameters: Handle,
    pub extra: Handle,
}

impl LaunchParameters {
    pub(super) fn shape(&self) -> LaunchShape {
        LaunchShape {
            grid: self.grid,
            block: self.block,
            shared: self.shared,
        }
    }
}

pub(super) struct ReplayDevice(SharedLibrary);

/// Calls a driver function. The error is the name of its result code.
macro_rules! call_driver {
    ($device:expr, $name:literal $(, $argument:expr => $kind:ty)* $(,)?) => {
        // SAFETY: each use gives the types of cuda.h. The driver checks handles and device
        // addresses itself, and host pointers are to values that outlive the call.
        unsafe {
            let function: unsafe extern "C" fn($($kind),*) -> c_int =
                $device.0.get_function($name)?;
            match function($($argument),*) {
                0 => Ok(()),
                error => Err(driver::get_error_name(&$device.0, error)),
            }
        }
    };
}

impl ReplayDevice {
    pub(super) fn open() -> Result<ReplayDevice, String> {
        driver::open_library().map(ReplayDevice)
    }

    pub(super) fn set_current_context(&self, context: Handle) -> Result<(), String> {
        call_driver!(self, c"cuCtxSetCurrent", context => Handle)
    }

    pub(super) fn synchronize_context(&self) -> Result<(), String> {
        call_driver!(self, c"cuCtxSynchronize")
    }

    pub(super) fn allocate_memory(&self, size: usize) -> Result<Handle, String> {
        let mut address = 0;
        call_driver!(self, c"cuMemAlloc_v2", &mut address => *mut Handle, size => usize)?;
        Ok(address)
    }

    pub(super) fn free_memory(&self, address: Handle) -> Result<(), String> {
        call_driver!(self, c"cuMemFree_v2", address => Handle)
    }

    pub(super) fn copy_memory(
        &self,
        destination: Handle,
        source: Handle,
        size: usize,
    ) -> Result<(), String> {
        call_driver!(
            self,
            c"cuMemcpyDtoDAsync_v2",
            destination => Handle,
            source => Handle,
            size => usize,
            0 => Handle,
        )
    }

    pub(super) fn clear_memory(&self, address: Handle, size: usize) -> Result<(), String> {
        call_driver!(self, c"cuMemsetD8_v2", address => Handle, 0 => u8, size => usize)
    }

    pub(super) fn read_u64_values(
        &self,
        address: Handle,
        count: usize,
    ) -> Result<Vec<u64>, String> {
        let mut values = vec![0; count];
        let size = size_of_val(&values[..]);
        call_driver!(
            self,
            c"cuMemcpyDtoH_v2",
            values.as_mut_ptr() => *mut u64,
            address => Handle,
            size => usize,
        )?;
        Ok(values)
    }

    /// Loads a cubin or null-terminated PTX.
    pub(super) fn load_module(&self, image: &[u8]) -> Result<Handle, String> {
        let mut module = 0;
        call_driver!(
            self,
            c"cuModuleLoadData",
            &mut module => *mut Handle,
            image.as_ptr() => *const u8,
        )?;
        Ok(module)
    }

    pub(super) fn get_function(&self, module: Handle, symbol: &str) -> Result<Handle, String> {
        let mut function = 0;
        let symbol = CString::new(symbol).unwrap_or_default();
        call_driver!(
            self,
            c"cuModuleGetFunction",
            &mut function => *mut Handle,
            module => Handle,
            symbol.as_ptr() => *const c_char,
        )?;
        Ok(function)
    }

    /// # Safety
    /// `parameters` or `extra` must be what `function` takes.
    pub(super) unsafe fn launch_kernel(&self, launch: &LaunchParameters) -> Result<(), String> {
        let &LaunchParameters {
            function,
            grid: [grid_x, grid_y, grid_z],
            block: [block_x, block_y, block_z],
            shared,
            parameters,
            extra,
            ..
        } = launch;
        if shared > 0 {
            call_driver!(
                self,
                c"cuFuncSetAttribute",
                function => Handle,
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => c_int,
                shared => u32,
            )?;
        }
        call_driver!(
            self,
            c"cuLaunchKernel",
            function => Handle,
            grid_x => u32,
            grid_y => u32,
            grid_z => u32,
            block_x => u32,
            block_y => u32,
            block_z => u32,
            shared => u32,
            0 => Handle,
            parameters => Handle,
            extra => Handle,
        )
    }
}
