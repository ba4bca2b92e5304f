//! The sequential test on the times and custom metrics of a batch's pairs.

use std::collections::HashSet;

use itertools::Itertools;
use perfbisect_system::Result;
use perfbisect_system::events::Event;

use super::measured_artifact::MeasuredArtifact;
use super::outputs::collect_output_evidence;
use super::pair_state::{PairState, RoundContext};
use super::replay::BatchReplay;
use super::rounds::{self, SequentialTest};
use super::{MeasurementBatch, cache};
use crate::measure::Runner;

struct TimingTest<'a> {
    runner: &'a Runner<'a>,
    batch: &'a MeasurementBatch,
    pair_states: &'a mut [PairState],
    replay: Option<BatchReplay>,
}

/// Samples `sides` until all `pair_states` are closed.
pub(super) fn run_timing_test(
    runner: &Runner,
    batch: &MeasurementBatch,
    sides: &mut [MeasuredArtifact],
    pair_states: &mut [PairState],
) -> Result<()> {
    let mut test = TimingTest {
        runner,
        batch,
        pair_states,
        replay: None,
    };
    let monitor = rounds::start_gpu_monitor(sides, &test);
    if let Some(monitor) = monitor.as_ref().filter(|_| batch.sampling.replay) {
        test.replay = BatchReplay::run_replay(runner, sides, &test.list_open_sides(), monitor)?;
    }
    if test.replay.is_some() {
        test.evaluate_round(sides, 0)?;
    }
    rounds::sample_rounds(runner, monitor.as_ref(), sides, &mut test)
}

impl TimingTest<'_> {
    fn list_open_pairs(&self) -> impl Iterator<Item = &PairState> {
        self.pair_states
            .iter()
            .filter(|pair_state| pair_state.is_open)
    }

    /// Estimates the unsteady rows of the whole run, assuming that each batch has as many as this.
    fn estimate_unsteady_count(&self) -> usize {
        let batch_count = self.batch.run_pair_count.div_ceil(self.pair_states.len());
        let local_count: usize = self
            .pair_states
            .iter()
            .map(PairState::count_unsteady_rows)
            .sum();
        (local_count + 1) * batch_count - 1
    }

    fn estimate_remaining_seconds(
        &self,
        pair_state: &PairState,
        sides: &[MeasuredArtifact],
    ) -> Option<f64> {
        let remaining_budget = self.batch.sampling.budget - pair_state.sum_run_seconds(sides);
        let needed_seconds = pair_state
            .list_open_comparisons()
            .filter_map(|comparison| comparison.more_seconds)
            .reduce(f64::max)?;
        Some(needed_seconds.min(remaining_budget.max(0.0)))
    }
}

impl SequentialTest for TimingTest<'_> {
    fn is_complete(&self) -> bool {
        self.list_open_pairs().next().is_none()
    }

    fn list_open_sides(&self) -> HashSet<usize> {
        self.list_open_pairs()
            .flat_map(|pair_state| pair_state.sides)
            .collect()
    }

    fn report_progress(&self, sides: &[MeasuredArtifact]) {
        let pair_count = self.pair_states.len();
        let closed_count = pair_count - self.list_open_pairs().count();
        let remaining_seconds = self
            .list_open_pairs()
            .map(|pair_state| self.estimate_remaining_seconds(pair_state, sides));
        self.runner.runtime().emit_event(Event::Progress {
            activity: format!("Timing {}", self.batch.artifacts[0].variant.workload.name),
            steps: Some((closed_count as u64, pair_count as u64)),
            seconds_left: remaining_seconds.sum(),
            is_search_estimate: false,
        });
    }

    fn record_disturbance(&mut self, side_index: usize, reason: &str) {
        for pair_state in self.pair_states.iter_mut() {
            if pair_state.is_open && pair_state.sides.contains(&side_index) {
                pair_state.disturbances.push(reason.into());
            }
        }
    }

    /// Tests the open pairs, and caches those that it closes.
    fn evaluate_round(&mut self, sides: &mut [MeasuredArtifact], round_count: usize) -> Result<()> {
        let context = RoundContext {
            sampling: &self.batch.sampling,
            replay: self.replay.as_ref(),
            round_count,
            run_pair_count: self.batch.run_pair_count,
            unsteady_count: self.estimate_unsteady_count(),
        };
        for pair_state in self
            .pair_states
            .iter_mut()
            .filter(|pair_state| pair_state.is_open)
        {
            let pair = pair_state.get_sides(sides);
            if pair.iter().any(|side| side.has_failed()) {
                pair_state.close_as_failed(pair, context.sampling);
                continue;
            }
            pair_state.evaluate_round(sides, &context);
            if sides[pair_state.sides[1]].needs_output_evidence.take() {
                collect_output_evidence(self.runner, sides, pair_state.sides)?;
                pair_state.evaluate_round(sides, &context);
            }
            if let Some(key) = pair_state.cache_key
                && pair_state.is_reusable()
            {
                let rows = pair_state.rows.values().collect_vec();
                cache::store_cached(self.runner.runtime(), key, &rows)?;
            }
        }
        Ok(())
    }
}
