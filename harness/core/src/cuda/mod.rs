//! CUDA kernels: names, machine code, times and counters.

mod counters;
mod cubin;
mod device;
mod fatbin;
mod launch_error;
mod launch_sample;
mod matching;
mod names;
mod overlap;
mod pairs;
mod record;
mod replay;
mod run;
mod spills;

pub use counters::{LineCount, format_ncu_metrics, parse_ncu_counters, parse_ncu_line_counts};
pub use cubin::extract_kernels;
pub(crate) use device::{DeviceActivity, Transfers};
pub use device::{LAUNCH_JITTER_SECONDS, describe_device_change};
pub(crate) use fatbin::normalize_fatbins;
pub use fatbin::{Cubin, extract_cubins, extract_ptx};
pub use launch_sample::{DurationBucket, LaunchSample, ProfileGroup};
pub use names::get_source_name;
pub use overlap::Overlap;
pub use pairs::{PairedKernel, pair_kernels};
pub use record::RecordError;
pub use replay::{
    BuildKernel, CubinId, MAX_REPLAY_ROUNDS, ReplayBuild, ReplayFault, ReplayPlan, ReplayResults,
    ReplayRule,
};
pub(crate) use run::LaunchTotal;
pub use run::{KernelLaunches, KernelRun};
pub use spills::Spills;
