//! The values of one run of a workload.

use std::collections::BTreeMap;

use perfbisect_core::cuda::KernelRun;
use perfbisect_core::model::{BuildFailure, Metric, Pair, Quantity, ScopeKind};
use perfbisect_core::verify::{FileContent, RunOutput};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sample {
    /// The wall time in seconds.
    pub wall: f64,
    /// The CPU time in seconds.
    pub cpu: f64,
    /// The seconds spent in the run queue, if they can be subtracted from `wall`.
    pub waited: Option<f64>,
    /// In bytes.
    pub peak_memory: f64,
    /// The suite's own metrics, by name.
    pub metrics: BTreeMap<String, f64>,
    /// What a benchmark harness reported, in seconds; `None` for a benchmark that it skipped.
    pub benchmarks: Option<BTreeMap<String, Option<f64>>>,
    /// The resolution in seconds of each benchmark's printed time.
    #[serde(default)]
    pub benchmark_resolutions: BTreeMap<String, f64>,
    pub kernels: KernelRun,
    /// Stdout and stderr, with the path of the artifact's tree removed.
    pub output: String,
    /// The files that it wrote, as far as they are known and checked.
    #[serde(default)]
    pub files: BTreeMap<String, FileContent>,
    /// Why the `verify` command rejected the output.
    pub rejected: Option<String>,
}

impl Sample {
    pub(crate) fn take_output(&mut self) -> RunOutput {
        RunOutput {
            text: std::mem::take(&mut self.output),
            files: std::mem::take(&mut self.files),
        }
    }

    /// The values of `quantity` in two runs. Run-queue wait is subtracted from both times or from
    /// neither.
    pub(crate) fn get_value_pair(
        [baseline, candidate]: [&Sample; 2],
        quantity: &Quantity,
    ) -> Option<Pair> {
        match baseline.waited.and(candidate.waited) {
            None if *quantity == Quantity::program_time() => Some([baseline.wall, candidate.wall]),
            _ => Some([
                baseline.get_value(quantity)?,
                candidate.get_value(quantity)?,
            ]),
        }
    }

    /// The value of a quantity that is not a kernel's: kernels first have to be paired.
    pub(crate) fn get_value(&self, quantity: &Quantity) -> Option<f64> {
        match quantity.scope_kind {
            ScopeKind::Kernel => None,
            ScopeKind::Device => self.kernels.get_device_metric(quantity.metric.name()),
            ScopeKind::Benchmark => *self.benchmarks.as_ref()?.get(&quantity.scope)?,
            ScopeKind::Program => self.get_program_value(&quantity.metric),
        }
    }

    /// A custom metric takes precedence over a built-in one of the same name.
    fn get_program_value(&self, metric: &Metric) -> Option<f64> {
        if let Some(&value) = self.metrics.get(metric.name()) {
            Some(value)
        } else if *metric == Metric::TIME {
            Some(self.wall - self.waited.unwrap_or(0.0))
        } else if *metric == Metric::CPU_TIME {
            Some(self.cpu)
        } else if *metric == Metric::PEAK_MEMORY {
            Some(self.peak_memory)
        } else if *metric == Metric::KERNEL_TIME {
            Some(self.kernels.total_kernel_seconds())
        } else {
            None
        }
    }
}

/// A run that does not finish is a result, not an error: it fails only its own cell.
pub(crate) type RunResult<T> = Result<T, BuildFailure>;
