//! The rows that come from the GPU's time stamps: `device`, and one for each kernel.

use itertools::Itertools;
use perfbisect_core::cuda::{self, KernelRun, Overlap, PairedKernel};
use perfbisect_core::model::{
    Comparison, CounterPair, DEVICE, Digest, Metric, MetricDirection, Pair, Quantity, ScopeKind,
    Verdict,
};
use perfbisect_core::stats::median;

use super::rows::{ComparisonRow, RowSource};
use crate::compare::MIN_PAIRS;

/// A kernel with less than this share of the device time is minor: its threshold is at least
/// [`MINOR_KERNEL_THRESHOLD`].
const MINOR_KERNEL_WEIGHT: f64 = 0.01;
const MINOR_KERNEL_THRESHOLD: f64 = 0.1;

impl RowSource<'_> {
    pub(crate) fn build_gpu_rows(&self) -> Vec<ComparisonRow> {
        if !self.sides.iter().all(|side| side.uses_gpu()) || self.get_runs(0).is_empty() {
            return Vec::new();
        }
        let kernels = cuda::pair_kernels(&self.get_runs(0), &self.get_runs(1));
        let varying = kernels.paired.iter().filter(|kernel| kernel.per_launch);
        let device_row = self.build_device_row(varying.map(|kernel| self.get_weight(kernel)).sum());
        let has_changed_code = kernels
            .paired
            .iter()
            .any(|kernel| !self.has_same_code(kernel));
        let mut rows = kernels
            .paired
            .into_iter()
            .map(|kernel| self.build_kernel_row(kernel, has_changed_code))
            .collect_vec();
        rows.push(device_row);
        // Work may have moved into a kernel that only one side launches.
        if kernels.unmatched_scopes.iter().any(|only| !only.is_empty()) {
            rows.push(self.build_kernel_total_row());
        }
        rows
    }

    pub(crate) fn get_runs(&self, side: usize) -> Vec<&KernelRun> {
        self.traced
            .iter()
            .chain(self.samples)
            .map(|pair| &pair[side].kernels)
            .collect()
    }

    fn get_median(&self, side: usize, get_value: impl Fn(&KernelRun) -> f64) -> f64 {
        median(&self.get_runs(side).into_iter().map(get_value).collect_vec())
    }

    fn get_pairs(&self, get_value: impl Fn(&KernelRun) -> f64) -> Vec<Pair> {
        self.traced
            .iter()
            .chain(self.samples)
            .map(|pair| pair.map(|sample| get_value(&sample.kernels)))
            .collect()
    }

    /// `varying_weight` is the share of the device time in kernels whose number of launches varies
    /// between runs.
    fn build_device_row(&self, varying_weight: f64) -> ComparisonRow {
        let pairs = self.get_pairs(|run| run.device.busy_seconds);
        let mut row = self.build_row(
            Quantity::from_scope_time(ScopeKind::Device, DEVICE),
            MetricDirection::Lower,
            pairs,
        );
        let jitter = self.get_median(0, |run| run.get_device_jitter() / run.device.busy_seconds);
        raise_threshold(
            &mut row.comparison,
            jitter,
            "the times of short launches and of host copies vary by that much",
        );
        row.comparison.counters = self.compare_device_figures();
        if varying_weight > MINOR_KERNEL_WEIGHT && !self.is_scope_named() {
            row.make_advisory("the number of launches varies from run to run".into());
        }
        row
    }

    fn compare_device_figures(&self) -> Vec<CounterPair> {
        let figures = [0, 1].map(|side| {
            self.get_runs(side)
                .iter()
                .map(|run| run.get_device_figures())
                .collect_vec()
        });
        let compare_figure = |name: &String| {
            let [baseline, candidate] = figures.each_ref().map(|runs| {
                median(
                    &runs
                        .iter()
                        .map(|figures| figures.get(name).copied().unwrap_or(0.0))
                        .collect_vec(),
                )
            });
            CounterPair {
                name: name.clone(),
                baseline,
                candidate,
            }
        };
        figures
            .iter()
            .flatten()
            .flat_map(|figures| figures.keys())
            .unique()
            .map(compare_figure)
            .collect()
    }

    fn build_kernel_row(&self, kernel: PairedKernel, has_changed_code: bool) -> ComparisonRow {
        let count_launches = |side: usize| {
            let run = self.get_runs(side)[0];
            kernel.symbols[side]
                .iter()
                .filter_map(|symbol| run.kernels.get(symbol))
                .map(cuda::KernelLaunches::launch_count)
                .sum()
        };
        let launch_counts: [u64; 2] = [0, 1].map(count_launches);
        let overlap = Overlap {
            concurrency: [0, 1].map(|side| {
                self.get_median(side, |run| run.get_concurrency(&kernel.symbols[side]))
            }),
            only_others_changed: has_changed_code
                && self.has_same_code(&kernel)
                && launch_counts[0] == launch_counts[1],
        };
        let weight = self.get_weight(&kernel);
        let mut row = self.build_row(
            Quantity::from_scope_time(ScopeKind::Kernel, &kernel.scope),
            MetricDirection::Lower,
            kernel.pairs,
        );
        row.symbols = kernel.symbols;
        row.overlap = Some(overlap);
        row.comparison.notes = kernel.notes;
        row.comparison.weight = Some(weight);
        let launch_count = if kernel.per_launch {
            1
        } else {
            launch_counts[0]
        };
        let jitter_seconds = cuda::LAUNCH_JITTER_SECONDS * launch_count as f64;
        let jitter = row
            .comparison
            .values
            .map_or(0.0, |[seconds, _]| jitter_seconds / seconds);
        let is_minor = weight < MINOR_KERNEL_WEIGHT && !self.is_scope_named();
        let minor_reason = "it takes under 1% of the device time";
        if is_minor && jitter < MINOR_KERNEL_THRESHOLD {
            raise_threshold(&mut row.comparison, MINOR_KERNEL_THRESHOLD, minor_reason);
        } else {
            raise_threshold(
                &mut row.comparison,
                jitter,
                "the time of a launch varies by about 100 ns",
            );
        }
        if is_minor {
            row.make_advisory(minor_reason.into());
        }
        row
    }

    fn build_kernel_total_row(&self) -> ComparisonRow {
        let row = self.build_row(
            Quantity::from_program_metric(Metric::KERNEL_TIME),
            MetricDirection::Lower,
            self.get_pairs(KernelRun::total_kernel_seconds),
        );
        let get_concurrency =
            |run: &KernelRun| run.get_concurrency(&run.kernels.keys().cloned().collect_vec());
        let concurrency = [0, 1].map(|side| self.get_median(side, get_concurrency));
        ComparisonRow {
            overlap: Some(Overlap {
                concurrency,
                only_others_changed: false,
            }),
            ..row
        }
    }

    /// See [`Comparison::weight`].
    fn get_weight(&self, kernel: &PairedKernel) -> f64 {
        let get_share = |side: usize| {
            self.get_median(side, |run| {
                run.get_share_seconds(&kernel.symbols[side]) / run.device.busy_seconds
            })
        };
        get_share(0).max(get_share(1)).min(1.0)
    }

    /// A kernel whose code is in neither build, such as a library's, counts as the same.
    fn has_same_code(&self, kernel: &PairedKernel) -> bool {
        let get_digests = |side: usize| -> Vec<Digest> {
            let codes = self.sides[side]
                .artifact
                .kernels()
                .filter(|code| kernel.symbols[side].contains(&code.symbol));
            codes.map(|code| code.digest).collect()
        };
        get_digests(0) == get_digests(1)
    }
}

/// Raises the threshold to `threshold`, rounded to a tenth of a percent, and notes `reason`.
fn raise_threshold(comparison: &mut Comparison, threshold: f64, reason: &str) {
    let rounded = (threshold * 1000.0).round() / 1000.0;
    if rounded.is_finite() && rounded > comparison.threshold {
        comparison.threshold = rounded;
        comparison.notes.push(format!(
            "the threshold was raised to {:.1}%: {reason}",
            100.0 * rounded
        ));
    }
}

impl ComparisonRow {
    /// Makes the row keep its artifact pair open only while 80% of the samples are slower by more
    /// than the threshold.
    fn make_advisory(&mut self, reason: String) {
        let Comparison {
            samples, threshold, ..
        } = &self.comparison;
        let slower_count = samples
            .iter()
            .filter(|[from, to]| *to > from * (1.0 + threshold))
            .count();
        self.keeps_pair_open = 5 * slower_count >= 4 * samples.len().max(1);
        self.advisory_reason = Some(format!("sampling did not wait for its verdict: {reason}"));
    }

    /// Withdraws the verdict on a change that overlap can account for. More pairs would not
    /// attribute it either.
    pub(crate) fn discount_overlap(&mut self) {
        let comparison = &mut self.comparison;
        let is_ready = comparison.timing.is_changed()
            || (comparison.timing == Verdict::Inconclusive && comparison.pairs >= MIN_PAIRS);
        if is_ready
            && let Some(overlap) = self.overlap
            && let Some(estimate) = comparison.estimate
            && let Some(reason) =
                overlap.explain_change(estimate.ratio, comparison.threshold, comparison.replayed)
        {
            comparison.verdict = Verdict::Inconclusive;
            comparison.timing = Verdict::Inconclusive;
            comparison.more_seconds = None;
            self.keeps_pair_open = false;
            self.advisory_reason = Some(reason);
        }
    }

    /// Whether this is a GPU program's wall time, and nothing suggests that its host side changed.
    pub(crate) fn is_unsampled_wall_time(&self) -> bool {
        let Comparison {
            quantity, timing, ..
        } = &self.comparison;
        !self.keeps_pair_open
            && *timing == Verdict::Inconclusive
            && *quantity == Quantity::program_time()
    }
}
