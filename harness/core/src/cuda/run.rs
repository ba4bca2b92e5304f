//! The kernel times of one run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{DeviceActivity, DurationBucket};
use crate::model::Metric;

/// The shape under which the probe sums the launches of a kernel that has too many shapes.
pub(super) const OTHER_SHAPES: &str = "other";

/// All launches of all processes of one run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct KernelRun {
    /// By mangled name.
    pub kernels: BTreeMap<String, KernelLaunches>,
    pub notes: Vec<String>,
    /// True if the program runs until a time target, so that its launch count does not measure its
    /// work.
    pub open_ended: bool,
    #[serde(default)]
    pub device: DeviceActivity,
    /// By mangled name. See [`KernelRun::get_share_seconds`].
    #[serde(default)]
    pub share_seconds: BTreeMap<String, f64>,
    /// By mangled name.
    #[serde(default)]
    pub duration_buckets: BTreeMap<String, Vec<DurationBucket>>,
    /// By description of a rejected launch (kernel and error): the number of launches that were
    /// rejected for lack of resources.
    #[serde(default)]
    pub rejected_launches: BTreeMap<String, u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct KernelLaunches {
    /// By grid, block and bytes of dynamic shared memory, such as `4096x1x1,256x1x1,0`.
    pub shapes: BTreeMap<String, LaunchTotal>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct LaunchTotal {
    pub count: u64,
    pub seconds: f64,
}

impl std::ops::AddAssign for LaunchTotal {
    fn add_assign(&mut self, other: LaunchTotal) {
        *self = LaunchTotal {
            count: self.count + other.count,
            seconds: self.seconds + other.seconds,
        };
    }
}

impl KernelLaunches {
    pub fn launch_count(&self) -> u64 {
        self.shapes.values().map(|launches| launches.count).sum()
    }

    pub fn total_seconds(&self) -> f64 {
        self.shapes.values().map(|launches| launches.seconds).sum()
    }
}

impl KernelRun {
    /// A metric of the `device` scope. `None` if the run did not use a GPU.
    pub fn get_device_metric(&self, metric: &str) -> Option<f64> {
        (metric == Metric::TIME.name() && self.has_activity()).then_some(self.device.busy_seconds)
    }

    pub fn has_activity(&self) -> bool {
        !self.kernels.is_empty() || !self.device.transfers.is_empty()
    }

    /// The sum over all kernels.
    pub fn total_kernel_seconds(&self) -> f64 {
        self.kernels
            .values()
            .map(KernelLaunches::total_seconds)
            .sum()
    }
}
