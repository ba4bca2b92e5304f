//! A measurement batch: artifact pairs that are measured together, on one machine.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use perfbisect_core::model::{
    Artifact, Comparison, CounterPair, Figures, Quantity, ScopeKind, Verdict,
};
use perfbisect_system::{Result, Runtime};
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use super::measured_artifact::{ArtifactMeasurement, MeasuredArtifact};
use super::pair_state::ComparisonRow;
use super::{
    CounterSelection, Measurements, PairIndices, SamplingOptions, StopCondition, counter_test,
    counters, shortcuts, timing_test,
};
use crate::gpu::GpuMonitor;
use crate::measure::Runner;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct MeasurementBatch {
    pub artifacts: Vec<Arc<Artifact>>,
    pub pairs: Vec<PairIndices>,
    /// For the Bonferroni correction: the error rate is divided by `run_pair_count` times a pair's
    /// number of quantities.
    pub run_pair_count: usize,
    pub sampling: SamplingOptions,
}

impl MeasurementBatch {
    /// Runs `batches` in order. After an interruption during one's counters, the rest get
    /// `inconclusive` rows without being measured, so that the earlier verdicts are kept.
    pub(crate) fn run_all(
        runtime: &Runtime,
        batches: &[MeasurementBatch],
    ) -> Result<Vec<Measurements>> {
        let mut results = Vec::new();
        for batch in batches {
            let is_interrupted = !results.is_empty()
                && batch.sampling.counters != CounterSelection::None
                && runtime.cancellation.check_cancelled().is_err();
            if is_interrupted {
                results.push(batch.create_interrupted_result(runtime));
            } else {
                results.push(batch.run(runtime)?);
            }
        }
        Ok(results)
    }

    pub(crate) fn run(&self, runtime: &Runtime) -> Result<Measurements> {
        let runner = Runner::acquire(runtime)?;
        let mut sides = self.take_traced_runs(&runner)?;
        if let StopCondition::OutputRuns(run_count) = self.sampling.until {
            let sides = sides
                .into_iter()
                .map(|side| side.capture_output(&runner, run_count));
            return Ok(Measurements {
                comparisons: Vec::new(),
                sides: sides.try_collect()?,
            });
        }
        let canonical_indices =
            shortcuts::find_canonical_indices(&runner, &self.pairs, &mut sides)?;
        let Some(counter) = &self.sampling.counter else {
            return self.measure_times(&runner, &mut sides, &canonical_indices);
        };
        let comparisons =
            counter_test::run_counter_test(&runner, self, counter, &mut sides, &canonical_indices)?;
        Ok(Measurements {
            comparisons,
            sides: list_results(&sides, &canonical_indices),
        })
    }

    /// Takes or loads the traced runs in random order, as a round would.
    fn take_traced_runs(&self, runner: &Runner) -> Result<Vec<MeasuredArtifact>> {
        let runtime = runner.runtime();
        let mut order = self.artifacts.iter().enumerate().collect_vec();
        order.shuffle(&mut rand::rng());
        let has_gpu = !runtime.get_machine().gpus.is_empty();
        let monitor = has_gpu.then(GpuMonitor::start);
        let mut sides = BTreeMap::new();
        for (index, artifact) in order {
            let steps = (sides.len() as u64, self.artifacts.len() as u64);
            runtime.emit_progress(
                format_args!("Warming up {}", artifact.variant.workload.name),
                Some(steps),
            );
            let mut side = MeasuredArtifact::run_traced(runner, artifact, &self.sampling)?;
            let kernels = side.get_traced_sample().map(|sample| &sample.kernels);
            if monitor
                .as_ref()
                .is_some_and(|monitor| monitor.find_disturbance(kernels).is_some())
            {
                side.is_traced_run_usable = false;
            }
            sides.insert(index, side);
        }
        Ok(sides.into_values().collect())
    }

    fn measure_times(
        &self,
        runner: &Runner,
        sides: &mut [MeasuredArtifact],
        canonical_indices: &[usize],
    ) -> Result<Measurements> {
        let runtime = runner.runtime();
        let mut pair_states = Vec::new();
        for pair in &self.pairs {
            let side_indices = pair.to_array().map(|index| canonical_indices[index]);
            pair_states.push(shortcuts::create_pair_state(
                runtime,
                &self.sampling,
                sides,
                side_indices,
            ));
        }
        timing_test::run_timing_test(runner, self, sides, &mut pair_states)?;
        for side in sides.iter_mut() {
            if self.pairs.is_empty() {
                side.sample_unpaired(runner)?;
            }
            side.summarize_samples();
        }
        let distinct_indices = canonical_indices.iter().copied().unique().collect_vec();
        let warnings = counters::collect_counters(
            runner,
            &self.sampling,
            sides,
            &distinct_indices,
            &pair_states,
        )?;
        if !self.sampling.until.needs_new_samples() {
            for &index in &distinct_indices {
                sides[index].store_cached(runtime)?;
            }
        }
        let mut results = list_results(sides, canonical_indices);
        for result in &mut results {
            result.notes.extend_from_slice(&warnings);
        }
        let mut comparisons = Vec::new();
        for (&pair, pair_state) in self.pairs.iter().zip(pair_states) {
            let pair_results = pair.to_array().map(|index| &results[index]);
            let rows = pair_state.rows.into_values();
            comparisons.push(
                rows.map(|row| self.complete_comparison(row, pair, pair_results))
                    .collect(),
            );
        }
        Ok(Measurements {
            comparisons,
            sides: results,
        })
    }

    fn create_interrupted_result(&self, runtime: &Runtime) -> Measurements {
        let result = ArtifactMeasurement {
            machine: runtime.get_machine().clone(),
            ..ArtifactMeasurement::default()
        };
        let row = ComparisonRow::from_comparison(Comparison {
            notes: vec!["interrupted before it was measured".into()],
            ..Comparison::new(
                "",
                Quantity::program_time(),
                ["", ""],
                Verdict::Inconclusive,
            )
        });
        let comparisons = self
            .pairs
            .iter()
            .map(|&pair| vec![self.complete_comparison(row.clone(), pair, [&result; 2])])
            .collect();
        Measurements {
            comparisons,
            sides: vec![result; self.artifacts.len()],
        }
    }

    /// Adds the labels of `pair`, and the counters and resources in its `results`, to the
    /// comparison in `row`.
    pub(super) fn complete_comparison(
        &self,
        row: ComparisonRow,
        pair: PairIndices,
        results: [&ArtifactMeasurement; 2],
    ) -> Comparison {
        let artifacts = pair.to_array().map(|index| &self.artifacts[index]);
        let [baseline_figures, candidate_figures] =
            [0, 1].map(|role| match row.comparison.quantity.scope_kind {
                ScopeKind::Kernel => {
                    results[role].get_kernel_figures(artifacts[role], &row.symbols[role])
                }
                ScopeKind::Program => results[role].get_program_figures(artifacts[role]),
                ScopeKind::Benchmark | ScopeKind::Device => Figures::new(),
            });
        let shared_figures = baseline_figures.into_iter().filter_map(|(name, baseline)| {
            let candidate = *candidate_figures.get(&name)?;
            Some(CounterPair {
                name,
                baseline,
                candidate,
            })
        });
        let [baseline, candidate] = artifacts;
        Comparison {
            workload: candidate.variant.workload.name.clone(),
            baseline: baseline.variant.label.clone(),
            candidate: candidate.variant.label.clone(),
            axis: pair.axis,
            artifacts: Some([baseline.id.clone(), candidate.id.clone()]),
            counters: shared_figures.chain(row.comparison.counters).collect(),
            ..row.comparison
        }
    }
}

/// The result of each artifact, which is that of its canonical side.
fn list_results(
    sides: &[MeasuredArtifact],
    canonical_indices: &[usize],
) -> Vec<ArtifactMeasurement> {
    canonical_indices
        .iter()
        .map(|&index| sides[index].result.clone())
        .collect()
}
