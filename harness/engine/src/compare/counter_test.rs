//! The sequential test on a counter or a build figure, for searches that follow one.
//!
//! Each round's timed runs show which scopes exist. The counter is then collected anew for them.

use std::collections::HashSet;
use std::time::Instant;

use indexmap::IndexMap;
use itertools::Itertools;
use perfbisect_core::config::format_unknown_name;
use perfbisect_core::model::{Comparison, CounterPair, Metric, MetricSource, Quantity, Verdict};
use perfbisect_core::stats::{self, DecisionRule};
use perfbisect_system::{Error, Result};

use super::counters::CounterCollector;
use super::measured_artifact::MeasuredArtifact;
use super::pair_state::{self, ComparisonRow};
use super::rounds::{self, SequentialTest};
use super::{MIN_PAIRS, MeasurementBatch, PairIndices, SamplingOptions};
use crate::measure::Runner;

/// The counter's comparisons for one pair.
struct CounterSeries {
    pair: PairIndices,
    /// The canonical indices of the baseline and the candidate.
    sides: [usize; 2],
    /// Both sides are the same program, so they need no timed runs.
    is_identical: bool,
    is_open: bool,
    comparisons: IndexMap<Quantity, Comparison>,
}

struct CounterTest<'a> {
    runner: &'a Runner<'a>,
    batch: &'a MeasurementBatch,
    counter: &'a Metric,
    /// Selects the time rows of the scopes to test.
    scope_selection: SamplingOptions,
    series: Vec<CounterSeries>,
    collector: CounterCollector,
    start_time: Instant,
}

/// The comparisons of `counter` for each pair of `batch`. A pair with a failed side has none.
pub(super) fn run_counter_test(
    runner: &Runner,
    batch: &MeasurementBatch,
    counter: &Metric,
    sides: &mut [MeasuredArtifact],
    canonical_indices: &[usize],
) -> Result<Vec<Vec<Comparison>>> {
    if counter.source() == MetricSource::Compiler {
        return Err(Error::input(format!(
            "a search cannot follow {counter}: a cached compile is not timed again"
        )));
    }
    let create_series = |&pair: &PairIndices| {
        let indices = pair.to_array().map(|index| canonical_indices[index]);
        let [baseline, candidate] = indices.map(|index| &sides[index]);
        CounterSeries {
            pair,
            sides: indices,
            is_identical: baseline.is_identical_to(candidate),
            is_open: !baseline.has_failed() && !candidate.has_failed(),
            comparisons: IndexMap::new(),
        }
    };
    let sampling = &batch.sampling;
    let followed_scope = sampling
        .follow
        .as_ref()
        .map(|quantity| quantity.scope.clone());
    let mut test = CounterTest {
        runner,
        batch,
        counter,
        scope_selection: SamplingOptions {
            scope: followed_scope.or(sampling.scope.clone()),
            ..SamplingOptions::default()
        },
        series: batch.pairs.iter().map(create_series).collect(),
        collector: CounterCollector::default(),
        start_time: Instant::now(),
    };
    let monitor = rounds::start_gpu_monitor(sides, &test);
    rounds::sample_rounds(runner, monitor.as_ref(), sides, &mut test)?;
    let comparisons = test
        .series
        .into_iter()
        .map(|series| series.comparisons.into_values().collect());
    Ok(comparisons.collect())
}

impl SequentialTest for CounterTest<'_> {
    fn is_complete(&self) -> bool {
        self.series.iter().all(|series| !series.is_open)
    }

    fn list_open_sides(&self) -> HashSet<usize> {
        let sampled_series = self
            .series
            .iter()
            .filter(|series| series.is_open && !series.is_identical);
        sampled_series.flat_map(|series| series.sides).collect()
    }

    fn evaluate_round(&mut self, sides: &mut [MeasuredArtifact], round_count: usize) -> Result<()> {
        for index in self.list_open_sides() {
            sides[index].clear_counters();
        }
        let mut all_series = std::mem::take(&mut self.series);
        for series in all_series.iter_mut().filter(|series| series.is_open) {
            self.update_series(series, sides, round_count)?;
        }
        self.series = all_series;
        Ok(())
    }
}

impl CounterTest<'_> {
    fn update_series(
        &mut self,
        series: &mut CounterSeries,
        sides: &mut [MeasuredArtifact],
        round_count: usize,
    ) -> Result<()> {
        let sampling = &self.batch.sampling;
        let pair = series.sides.map(|index| &sides[index]);
        if pair.iter().any(|side| side.has_failed()) {
            series.comparisons.clear();
            series.is_open = false;
            return Ok(());
        }
        let samples = pair.map(|side| match series.is_identical {
            true => side.get_traced_sample(),
            false => side.samples[round_count - 1].as_ref(),
        });
        // A disturbed round is skipped.
        if let [Some(baseline), Some(candidate)] = samples {
            let mut rows = pair_state::build_single_run_rows(
                pair,
                [baseline, candidate],
                &self.scope_selection,
            );
            rows.retain(|row| row.comparison.quantity.metric == Metric::TIME);
            self.collect_counter(series.sides, sides, &rows)?;
            self.add_samples(series, sides, rows)?;
            series.is_open = series.comparisons.values().any(|comparison| {
                if sampling.until.needs_new_samples() {
                    !sampling.until.is_classified_by(&comparison.samples)
                } else {
                    comparison.timing == Verdict::Inconclusive
                }
            });
        }
        if sampling.is_limit_reached(round_count, self.start_time.elapsed().as_secs_f64()) {
            series.is_open = false;
        }
        Ok(())
    }

    /// Takes the runs that give the counter for the scopes of `rows`.
    fn collect_counter(
        &mut self,
        side_indices: [usize; 2],
        sides: &mut [MeasuredArtifact],
        rows: &[ComparisonRow],
    ) -> Result<()> {
        for (role, index) in side_indices.into_iter().enumerate() {
            let side = &mut sides[index];
            match self.counter.source() {
                MetricSource::Binary => {}
                MetricSource::Callgrind => self.collector.count_instructions(self.runner, side)?,
                _ => {
                    let symbols = rows
                        .iter()
                        .flat_map(|row| &row.symbols[role])
                        .cloned()
                        .collect_vec();
                    self.collector
                        .collect_kernel_counters(self.runner, side, &symbols)?;
                    self.collector.collect_program_counters(self.runner, side)?;
                }
            }
        }
        Ok(())
    }

    /// Adds the counter's current values in the scopes of `rows` to `series`, and tests them.
    fn add_samples(
        &self,
        series: &mut CounterSeries,
        sides: &[MeasuredArtifact],
        rows: Vec<ComparisonRow>,
    ) -> Result<()> {
        let results = series.sides.map(|index| &sides[index].result);
        let times = rows
            .into_iter()
            .map(|row| self.batch.complete_comparison(row, series.pair, results))
            .collect_vec();
        let workload = &self.batch.artifacts[series.pair.baseline].variant.workload;
        let is_build_figure = self.counter.source() == MetricSource::Binary;
        for time in &times {
            let Some(values) = time
                .counters
                .iter()
                .find(|values| values.name == self.counter.name())
            else {
                continue;
            };
            let quantity = Quantity {
                metric: self.counter.clone(),
                ..time.quantity.clone()
            };
            let comparison = series
                .comparisons
                .entry(quantity.clone())
                .or_insert_with(|| {
                    let labels = [time.baseline.as_str(), time.candidate.as_str()];
                    Comparison {
                        threshold: self
                            .batch
                            .sampling
                            .get_threshold(workload, quantity.scope_kind),
                        better: self.counter.direction(),
                        ..Comparison::new(&time.workload, quantity, labels, Verdict::Inconclusive)
                    }
                });
            // Identical runs have equal counters. A build figure may still differ, in a binary that
            // they do not run.
            let CounterPair {
                baseline,
                candidate,
                ..
            } = *values;
            let is_same_run = series.is_identical && !is_build_figure;
            comparison
                .samples
                .push([baseline, if is_same_run { baseline } else { candidate }]);
            test_counter(
                comparison,
                is_build_figure || series.is_identical,
                times.len(),
            );
        }
        if series.comparisons.is_empty() && !times.is_empty() {
            return Err(self.create_unknown_counter_error(series.pair, &times));
        }
        Ok(())
    }

    fn create_unknown_counter_error(&self, pair: PairIndices, times: &[Comparison]) -> Error {
        let workload = &self.batch.artifacts[pair.baseline].variant.workload;
        let built_in_metrics = [
            Metric::TIME,
            Metric::CPU_TIME,
            Metric::PEAK_MEMORY,
            Metric::CALLGRIND_INSTRUCTIONS,
        ];
        let custom_names = workload.metrics.iter().map(|metric| metric.name.as_str());
        let counter_names = times
            .iter()
            .flat_map(|time| &time.counters)
            .map(|values| values.name.as_str());
        let known_names = custom_names
            .chain(counter_names)
            .chain(built_in_metrics.iter().map(Metric::name))
            .filter(|name| *name != Metric::COMPILE_TIME.name())
            .unique();
        Error {
            hint: self.collector.list_warnings().into_iter().next(),
            ..Error::input(format_unknown_name(
                "metric",
                self.counter.name(),
                known_names,
            ))
        }
    }
}

/// Sets the verdict of `comparison` from its samples. With `is_exact`, one sample suffices.
fn test_counter(comparison: &mut Comparison, is_exact: bool, comparison_count: usize) {
    let samples = &comparison.samples;
    // A value that is equal in two runs does not vary, and more runs would only repeat it.
    let is_constant = is_exact || (samples.len() > 1 && samples.iter().all_equal());
    let repeat_count = if is_constant { MIN_PAIRS } else { 1 };
    let rule = DecisionRule::new(comparison.threshold, comparison.better, comparison_count);
    let outcome = stats::test_paired(&samples.repeat(repeat_count), &rule);
    comparison.values = samples.last().copied();
    comparison.pairs = samples.len();
    comparison.verdict = outcome.verdict;
    comparison.timing = outcome.verdict;
    comparison.estimate = outcome.estimate;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counter_of_zero_keeps_its_direction() {
        for (values, expected) in [
            ([0.0, 1.0], Verdict::Regressed),
            ([0.0, 0.5], Verdict::Regressed),
            ([0.5, 0.0], Verdict::Improved),
            ([0.0, 0.0], Verdict::Unchanged),
        ] {
            let quantity = Quantity::from_program_metric(Metric::SPILL_BYTES);
            let mut comparison = Comparison {
                threshold: 0.02,
                samples: vec![values],
                ..Comparison::new("app", quantity, ["", ""], Verdict::Inconclusive)
            };
            test_counter(&mut comparison, true, 1);
            assert_eq!(comparison.timing, expected, "{values:?}");
        }
    }
}
