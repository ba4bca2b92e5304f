//! The library that times the kernels of an unmodified workload.
//!
//! The CUDA driver loads the file that `CUDA_INJECTION64_PATH` names, and the OpenCL loader those
//! in `OPENCL_LAYERS`. The probe then times every launch on the device, sums the times, and writes
//! one record file per process.

mod api_calls;
mod busy_time;
mod cuda;
mod cupti;
mod driver;
mod dynamic;
mod exit;
mod kernel_totals;
mod opencl;
mod overlap;
mod process_totals;
mod record;
mod replay;

pub use busy_time::{BusyTime, Span};
pub use cuda::InitializeInjection;
pub use opencl::{clGetLayerInfo, clInitLayer};

/// This package, compiled as a shared library.
#[cfg(not(injected))]
pub static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libperfbisect_probe.so"));

/// The environment variable that names the directory for the record files.
pub const RECORDS_VARIABLE: &str = "PERFBISECT_RECORDS";
/// The environment variable that names the CUPTI library.
pub const CUPTI_VARIABLE: &str = "PERFBISECT_CUPTI";
/// The environment variable that names the file with a replay plan.
pub const REPLAY_VARIABLE: &str = "PERFBISECT_REPLAY";
/// The environment variable that holds options to append in every `clBuildProgram` call.
pub const OPENCL_OPTIONS_VARIABLE: &str = "PERFBISECT_OPENCL_OPTIONS";
