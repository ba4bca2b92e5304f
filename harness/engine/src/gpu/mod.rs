//! The GPUs of this machine: their identity, their disturbances, the probe that times their
//! kernels, and NVIDIA's tools.

mod devices;
mod driver;
mod locate;
mod monitor;
mod nvml;
mod probe;
mod sass;

pub(crate) use devices::{detect_gpus, find_default_gpu, find_used_gpus};
pub(crate) use locate::find_tools;
pub(crate) use monitor::GpuMonitor;
pub(crate) use probe::{GpuProbe, is_opencl, read_kernel_records};
pub(crate) use sass::disassemble_kernel;
