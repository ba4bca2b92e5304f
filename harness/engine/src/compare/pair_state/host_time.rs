//! The host side of a GPU program: its wall time less its device time.

use itertools::Itertools;
use perfbisect_core::stats::{self, median};
use perfbisect_core::text;

use super::rows::RowSource;
use crate::measure::Sample;

/// The seconds by which the GPU driver's start-up differs from run to run.
const START_UP_JITTER_SECONDS: f64 = 0.1;
/// The same for the gaps between a run's launches, which hold allocations and the loading of
/// kernels.
const IDLE_JITTER_SECONDS: f64 = 0.01;
/// From this many pairs on, a majority of them shows a change without a margin for jitter.
const MIN_MAJORITY_PAIRS: usize = 5;

impl RowSource<'_> {
    /// Whether 80% of the pairs exceed `threshold` in the same direction, by more than their device
    /// time changed.
    pub(crate) fn is_host_change_likely(&self, threshold: f64) -> bool {
        let jitter = if self.samples.len() < MIN_MAJORITY_PAIRS {
            START_UP_JITTER_SECONDS
        } else {
            0.0
        };
        let is_slower = |from: &Sample, to: &Sample| {
            let old = &from.kernels.device;
            let new = &to.kernels.device;
            let host_increase =
                to.wall - from.wall - (new.busy_seconds - old.busy_seconds).max(0.0);
            // The gaps come from the GPU's time stamps, so the driver's start-up is not in them.
            let idle_increase = new.idle_seconds - old.idle_seconds;
            let margin = from.wall * threshold;
            host_increase > margin.max(jitter) || idle_increase > margin.max(IDLE_JITTER_SECONDS)
        };
        let count_slower = |from: usize, to: usize| {
            self.samples
                .iter()
                .filter(|pair| is_slower(pair[from], pair[to]))
                .count()
        };
        // The baseline's first run is often the one that loads the driver.
        let faster_count = if self.samples.len() > 1 {
            count_slower(1, 0)
        } else {
            0
        };
        5 * count_slower(0, 1).max(faster_count) >= 4 * self.samples.len()
    }

    /// The note that replaces a verdict on `program`: the largest slowdown that the samples do not
    /// exclude.
    pub(crate) fn describe_untested_host(&self, threshold: f64) -> String {
        let get_host_seconds = |sample: &Sample| sample.wall - sample.kernels.device.busy_seconds;
        let increases = self
            .samples
            .iter()
            .map(|[from, to]| get_host_seconds(to) - get_host_seconds(from))
            .collect_vec();
        let wall = median(
            &self
                .samples
                .iter()
                .map(|[baseline, _]| baseline.wall)
                .collect_vec(),
        );
        let by_jitter = median(&increases).max(0.0) + START_UP_JITTER_SECONDS;
        let by_interval = stats::get_upper_bound_of_mean(&increases);
        let bound = if increases.len() < MIN_MAJORITY_PAIRS {
            by_jitter.min(by_interval)
        } else {
            by_interval
        };
        let bound = bound.max(threshold * wall);
        format!(
            "`program` has no verdict: a slower host side of up to {} ({:.0}% of its time) \
             could have been missed; `--scope program` judges it",
            text::format_seconds(bound),
            100.0 * bound / wall
        )
    }
}
