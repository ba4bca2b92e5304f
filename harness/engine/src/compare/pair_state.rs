//! The state of one artifact pair during sampling: its quantities, and which of them have a
//! verdict.

mod gpu_rows;
mod host_time;
mod rows;

use indexmap::IndexMap;
use itertools::Itertools;
use perfbisect_core::cuda;
use perfbisect_core::model::{Comparison, Digest, Metric, Quantity, ScopeKind, Verdict};
use perfbisect_core::stats::{self, DecisionRule};

pub(super) use self::rows::ComparisonRow;
use self::rows::RowSource;
use super::measured_artifact::MeasuredArtifact;
use super::replay::BatchReplay;
use super::{ROLE_NAMES, SamplingOptions, StopCondition};
use crate::measure::Sample;

/// After `n` rounds, the next test waits for `n / TEST_INTERVAL_DIVISOR` further ones, so that
/// testing does not take longer than sampling.
const TEST_INTERVAL_DIVISOR: usize = 32;

pub(super) struct PairState {
    /// The indices of the baseline and the candidate among the batch's artifacts.
    pub sides: [usize; 2],
    pub rows: IndexMap<Quantity, ComparisonRow>,
    pub is_open: bool,
    /// The key under which the result is cached.
    pub cache_key: Option<Digest>,
    /// The reason for each discarded sample.
    pub disturbances: Vec<String>,
    next_test_round: usize,
}

/// The inputs of one evaluation that all pairs of a batch share.
pub(super) struct RoundContext<'a> {
    pub sampling: &'a SamplingOptions,
    pub replay: Option<&'a BatchReplay>,
    /// If it is 0, only `replay` and the traced runs can close a pair.
    pub round_count: usize,
    /// The number of pairs in the whole run.
    pub run_pair_count: usize,
    /// See [`DecisionRule::unsteady_count`].
    pub unsteady_count: usize,
}

/// The rows that `sampling` selects, each with the one pair of values in `samples` and no verdict.
pub(super) fn build_single_run_rows(
    sides: [&MeasuredArtifact; 2],
    samples: [&Sample; 2],
    sampling: &SamplingOptions,
) -> Vec<ComparisonRow> {
    let source = RowSource {
        sides,
        traced: &[],
        samples: &[samples],
        sampling,
    };
    source.build_rows()
}

impl PairState {
    pub(super) fn new(sides: [usize; 2], cache_key: Option<Digest>) -> PairState {
        PairState {
            sides,
            rows: IndexMap::new(),
            is_open: true,
            cache_key,
            disturbances: Vec::new(),
            next_test_round: 0,
        }
    }

    pub(crate) fn get_sides<'a>(
        &self,
        all_sides: &'a [MeasuredArtifact],
    ) -> [&'a MeasuredArtifact; 2] {
        self.sides.map(|index| &all_sides[index])
    }

    /// Closes the pair with `rows` that were not measured now, and so are not cached.
    pub(crate) fn close_with(&mut self, rows: Vec<ComparisonRow>) {
        self.rows = rows
            .into_iter()
            .map(|row| (row.comparison.quantity.clone(), row))
            .collect();
        self.is_open = false;
        self.cache_key = None;
    }

    /// Closes the pair without timing, because both sides are the same program.
    pub(crate) fn close_as_identical(
        &mut self,
        sides: [&MeasuredArtifact; 2],
        sampling: &SamplingOptions,
    ) {
        let mut rows = match get_traced_samples(sides) {
            Some(samples) => build_single_run_rows(sides, samples, sampling),
            None => Vec::new(),
        };
        for row in &mut rows {
            let measured = &row.comparison;
            let quantity = measured.quantity.clone();
            row.comparison = Comparison {
                better: measured.better,
                threshold: measured.threshold,
                ..Comparison::new(&measured.workload, quantity, ["", ""], Verdict::Identical)
            };
        }
        self.close_with(rows);
        if let Some(reason) = sides.iter().find_map(|side| side.outputs.get_rejection()) {
            self.override_verdict(Verdict::WrongOutput, reason);
        }
    }

    pub(crate) fn close_as_failed(
        &mut self,
        sides: [&MeasuredArtifact; 2],
        sampling: &SamplingOptions,
    ) {
        let notes = sides.iter().zip(ROLE_NAMES).filter_map(|(side, role)| {
            Some(format!("{role}: {}", side.result.failure.as_ref()?.reason))
        });
        let row =
            ComparisonRow::new_failed(sides[0], sampling.get_primary_quantity(), notes.collect());
        self.close_with(vec![row]);
    }

    pub(crate) fn count_unsteady_rows(&self) -> usize {
        self.list_open_comparisons()
            .filter(|comparison| !stats::is_steady(&comparison.samples, comparison.threshold))
            .count()
    }

    pub(crate) fn list_open_comparisons(&self) -> impl Iterator<Item = &Comparison> {
        self.rows
            .values()
            .map(|row| &row.comparison)
            .filter(|comparison| comparison.timing == Verdict::Inconclusive)
    }

    /// The total run time of both sides in the rounds so far.
    pub(crate) fn sum_run_seconds(&self, all_sides: &[MeasuredArtifact]) -> f64 {
        self.get_sides(all_sides)
            .iter()
            .flat_map(|side| &side.round_seconds)
            .sum()
    }

    /// Tests the samples so far, and closes the pair if its stop condition holds or its budget is
    /// exhausted.
    pub(crate) fn evaluate_round(
        &mut self,
        all_sides: &[MeasuredArtifact],
        context: &RoundContext,
    ) {
        let RoundContext {
            sampling,
            replay,
            round_count,
            ..
        } = *context;
        let sides = self.get_sides(all_sides);
        let run_seconds = self.sum_run_seconds(all_sides);
        let is_limit_reached = sampling.is_limit_reached(round_count, run_seconds);
        if round_count < self.next_test_round && !is_limit_reached {
            return;
        }
        self.next_test_round = round_count + 1 + round_count / TEST_INTERVAL_DIVISOR;
        if let Some(reason) = describe_rejected_launches(sides) {
            let row =
                ComparisonRow::new_failed(sides[0], sampling.get_primary_quantity(), vec![reason]);
            self.close_with(vec![row]);
            return;
        }
        let traced_samples = get_traced_samples(sides);
        let round_samples = list_round_samples(sides);
        let mut source = RowSource {
            sides,
            traced: &[],
            samples: &round_samples,
            sampling,
        };
        if round_count == 0 {
            source.samples = traced_samples.as_slice();
        } else if sides.iter().all(|side| side.is_traced_run_usable) {
            source.traced = traced_samples.as_slice();
        }
        self.update_rows(&source);
        self.test_rows(all_sides, context, run_seconds / round_count.max(1) as f64);

        let has_samples = !source.samples.is_empty();
        let is_last_round =
            is_limit_reached || (has_samples && self.is_classified(&sampling.until));
        if !(is_last_round || (has_samples && self.is_timing_complete(&sampling.until))) {
            return;
        }
        // So few runs of the baseline may not show all the variation in its output.
        let has_too_few_runs = replay.is_some() && round_count < cuda::MAX_REPLAY_ROUNDS;
        if !self.apply_output_check(sides, is_last_round, has_too_few_runs) {
            self.next_test_round = 0;
            return;
        }
        if let Some(replay) = replay {
            replay.add_notes(self);
        }
        self.close(&source);
    }

    /// Updates the samples of every open row.
    fn update_rows(&mut self, source: &RowSource) {
        for row in source.build_rows() {
            let quantity = row.comparison.quantity.clone();
            let previous_row = self.rows.get(&quantity);
            if previous_row
                .is_none_or(|previous| is_comparison_open(&previous.comparison, source.sampling))
            {
                self.rows.insert(quantity, row);
            }
        }
    }

    /// Gives each open row the verdict of the replay, or else that of its samples.
    fn test_rows(
        &mut self,
        all_sides: &[MeasuredArtifact],
        context: &RoundContext,
        seconds_per_pair: f64,
    ) {
        let comparison_count = context.run_pair_count * self.rows.len();
        if let Some(replay) = context.replay {
            replay.decide_verdicts(self, all_sides, comparison_count, context.round_count);
        }
        for row in self.rows.values_mut() {
            let comparison = &mut row.comparison;
            if is_comparison_open(comparison, context.sampling) {
                let rule = DecisionRule {
                    unsteady_count: context.unsteady_count,
                    min_unchanged_pairs: stats::get_min_unchanged_pairs(seconds_per_pair),
                    ..DecisionRule::new(comparison.threshold, comparison.better, comparison_count)
                };
                let outcome = stats::test_paired(&comparison.samples, &rule);
                comparison.verdict = outcome.verdict;
                comparison.timing = outcome.verdict;
                comparison.estimate = outcome.estimate;
                comparison.more_seconds = outcome
                    .pairs_needed
                    .map(|pair_count| pair_count as f64 * seconds_per_pair)
                    .filter(|seconds| *seconds > 0.0);
                comparison.notes.extend(outcome.notes);
            }
            row.discount_overlap();
        }
    }

    /// Whether `until` is a sign test that has ended, or whose quantity the sides do not report.
    fn is_classified(&self, until: &StopCondition) -> bool {
        matches!(until, StopCondition::Classified { .. })
            && self
                .rows
                .values()
                .map(|row| &row.comparison)
                .all(|comparison| {
                    comparison.timing == Verdict::Failed
                        || until.is_classified_by(&comparison.samples)
                })
    }

    /// Whether all verdicts that `until` waits for are known.
    fn is_timing_complete(&self, until: &StopCondition) -> bool {
        if until.needs_new_samples() {
            return false;
        }
        let comparisons = self
            .rows
            .values()
            .filter(|row| row.keeps_pair_open)
            .map(|row| &row.comparison);
        let largest_change = comparisons
            .clone()
            .filter(|comparison| comparison.timing.is_changed())
            .map(get_weighted_change)
            .reduce(f64::max);
        let mut open_comparisons =
            comparisons.filter(|comparison| comparison.timing == Verdict::Inconclusive);
        match (until, largest_change) {
            (StopCondition::Worst, Some(largest_change)) => open_comparisons.all(|comparison| {
                comparison.quantity.metric == Metric::TIME
                    && get_weighted_change(comparison) < largest_change
            }),
            _ => open_comparisons.next().is_none(),
        }
    }

    fn close(&mut self, source: &RowSource) {
        self.is_open = false;
        self.remove_unsampled_wall_time(source);
        for row in self.rows.values_mut() {
            let comparison = &mut row.comparison;
            comparison.align_values_with_ratio();
            if let Some(reason) = row.advisory_reason.take()
                && comparison.timing == Verdict::Inconclusive
            {
                comparison.advisory = !source.is_scope_named();
                comparison.more_seconds = None;
                comparison.notes.push(reason);
            }
        }
        if self.rows.is_empty() {
            self.add_unmeasured_row(source);
        }
        let disturbance_counts = std::mem::take(&mut self.disturbances).into_iter().counts();
        for (reason, count) in disturbance_counts.into_iter().sorted() {
            self.add_note(&format!("{count} runs were left out: {reason}"));
        }
        let kernels = cuda::pair_kernels(&source.get_runs(0), &source.get_runs(1));
        for (scopes, role) in kernels.unmatched_scopes.iter().zip(ROLE_NAMES) {
            if !scopes.is_empty() {
                self.add_note(&format!("only the {role} launches {}", scopes.join(", ")));
            }
        }
    }

    /// Replaces a GPU program's wall time, if it has no verdict, by a note on the `device` row.
    fn remove_unsampled_wall_time(&mut self, source: &RowSource) {
        let Some(index) = self
            .rows
            .values()
            .position(ComparisonRow::is_unsampled_wall_time)
        else {
            return;
        };
        let threshold = self.rows[index].comparison.threshold;
        self.rows.shift_remove_index(index);
        let mut comparisons = self.rows.values_mut().map(|row| &mut row.comparison);
        if let Some(device) =
            comparisons.find(|comparison| comparison.quantity.scope_kind == ScopeKind::Device)
            && !source.samples.is_empty()
        {
            device.notes.push(source.describe_untested_host(threshold));
        }
    }

    /// Reports that no sample has a selected quantity. That is a failure, unless samples were
    /// discarded.
    fn add_unmeasured_row(&mut self, source: &RowSource) {
        let quantity = source.sampling.get_primary_quantity();
        let name = source
            .sampling
            .scope
            .clone()
            .unwrap_or_else(|| quantity.to_string());
        let note = format!("no run of both sides measured `{name}`");
        let mut row = ComparisonRow::new_failed(source.sides[0], quantity.clone(), vec![note]);
        if !self.disturbances.is_empty() {
            row.comparison.verdict = Verdict::Inconclusive;
            row.comparison.timing = Verdict::Inconclusive;
        }
        self.rows.insert(quantity, row);
    }

    /// Whether the pair is closed with a result that a later run may reuse.
    pub(crate) fn is_reusable(&self) -> bool {
        let is_unfinished = |comparison: &Comparison| {
            comparison.affects_exit_code()
                && matches!(comparison.verdict, Verdict::Inconclusive | Verdict::Failed)
        };
        !self.is_open && !self.rows.values().any(|row| is_unfinished(&row.comparison))
    }

    pub(crate) fn add_note(&mut self, note: &str) {
        for row in self.rows.values_mut() {
            row.comparison.notes.push(note.into());
        }
    }

    /// Replaces every verdict but `failed`, and adds `reason` as a note.
    pub(crate) fn override_verdict(&mut self, verdict: Verdict, reason: &str) {
        for row in self.rows.values_mut() {
            if row.comparison.verdict != Verdict::Failed {
                row.comparison.verdict = verdict;
            }
        }
        self.add_note(reason);
    }
}

/// The absolute change of a comparison's value. That of the device time is halved, since a kernel
/// that accounts for half of it is the more specific finding.
fn get_weighted_change(comparison: &Comparison) -> f64 {
    let change = comparison
        .values
        .map_or(0.0, |[baseline, candidate]| (candidate - baseline).abs());
    match comparison.quantity.scope_kind {
        ScopeKind::Device => change / 2.0,
        _ => change,
    }
}

/// A side whose launches CUDA rejects does less work, which would be reported as a speed-up.
fn describe_rejected_launches(sides: [&MeasuredArtifact; 2]) -> Option<String> {
    let [baseline, candidate] =
        get_traced_samples(sides)?.map(|sample| &sample.kernels.rejected_launches);
    for (role, launches, other_launches) in [
        ("candidate", candidate, baseline),
        ("baseline", baseline, candidate),
    ] {
        for (description, count) in launches {
            if other_launches.get(description) < Some(count) {
                return Some(format!("{role}: {description}"));
            }
        }
    }
    None
}

fn get_traced_samples([baseline, candidate]: [&MeasuredArtifact; 2]) -> Option<[&Sample; 2]> {
    Some([
        baseline.get_traced_sample()?,
        candidate.get_traced_sample()?,
    ])
}

/// The samples of the rounds in which neither side's was discarded.
fn list_round_samples([baseline, candidate]: [&MeasuredArtifact; 2]) -> Vec<[&Sample; 2]> {
    std::iter::zip(&baseline.samples, &candidate.samples)
        .filter_map(|(baseline, candidate)| Some([baseline.as_ref()?, candidate.as_ref()?]))
        .collect()
}

/// A verdict is final, since the sequential test is valid at the first round that decides it. A
/// caller that needs the samples gets all of them, though.
fn is_comparison_open(comparison: &Comparison, sampling: &SamplingOptions) -> bool {
    match comparison.timing {
        Verdict::Inconclusive => true,
        Verdict::Failed => false,
        _ => sampling.until.needs_new_samples(),
    }
}
