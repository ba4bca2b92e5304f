//! Compares artifacts.
//!
//! Pairs that share an artifact form a measurement batch. A batch runs on one machine, in rounds:
//! each round runs every artifact of an open comparison once, in random order. It needs no
//! database, so it can run on any node.

mod batch;
mod cache;
mod counter_test;
mod counters;
mod disagreement;
mod grouping;
mod measured_artifact;
mod options;
mod outputs;
mod pair_state;
mod readings;
mod recheck;
mod replay;
mod rounds;
mod screening;
mod shortcuts;
mod timing_test;

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use perfbisect_core::model::{Artifact, Axis, Comparison};
use perfbisect_system::Result;
use serde::{Deserialize, Serialize};

pub(crate) use self::batch::MeasurementBatch;
pub(crate) use self::measured_artifact::{ArtifactMeasurement, CapturedOutput};
pub use self::options::{CounterSelection, SamplingOptions};
pub(crate) use self::options::{MIN_PAIRS, StopCondition};
pub(crate) use self::outputs::{OutputSet, OutputVerdict};
pub(crate) use self::screening::screen_candidates;
use crate::measure::RunResult;

/// The names of the two sides of a pair, by index.
const ROLE_NAMES: [&str; 2] = ["baseline", "candidate"];

#[derive(Debug, Clone)]
pub struct ArtifactPair {
    pub baseline: Arc<Artifact>,
    pub candidate: Arc<Artifact>,
    pub axis: Axis,
}

/// A baseline and a candidate, as indices into a list of artifacts.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct PairIndices {
    pub baseline: usize,
    pub candidate: usize,
    pub axis: Axis,
}

impl PairIndices {
    pub fn new(baseline: usize, candidate: usize, axis: Axis) -> PairIndices {
        PairIndices {
            baseline,
            candidate,
            axis,
        }
    }

    pub(crate) fn to_array(self) -> [usize; 2] {
        [self.baseline, self.candidate]
    }
}

/// The results, in the order of the given pairs and artifacts.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Measurements {
    pub comparisons: Vec<Vec<Comparison>>,
    pub sides: Vec<ArtifactMeasurement>,
}

/// Runs batches, in this process or on other machines.
pub(crate) trait BatchExecutor {
    /// Returns one result for each of `batches`, in order.
    fn run_batches(&self, batches: &[MeasurementBatch]) -> Result<Vec<Measurements>>;
}

pub(crate) fn compare_pairs(
    executor: &dyn BatchExecutor,
    pairs: &[ArtifactPair],
    sampling: &SamplingOptions,
) -> Result<Vec<Vec<Comparison>>> {
    let mut artifacts: Vec<Arc<Artifact>> = Vec::new();
    let mut indices = HashMap::new();
    let mut get_index = |artifact: &Arc<Artifact>| {
        *indices.entry(Arc::as_ptr(artifact)).or_insert_with(|| {
            artifacts.push(artifact.clone());
            artifacts.len() - 1
        })
    };
    let pair_indices = pairs
        .iter()
        .map(|pair| {
            PairIndices::new(
                get_index(&pair.baseline),
                get_index(&pair.candidate),
                pair.axis,
            )
        })
        .collect_vec();
    Ok(measure_artifacts(executor, &artifacts, &pair_indices, sampling)?.comparisons)
}

pub(crate) fn measure_artifacts(
    executor: &dyn BatchExecutor,
    artifacts: &[Arc<Artifact>],
    pairs: &[PairIndices],
    sampling: &SamplingOptions,
) -> Result<Measurements> {
    let groups = grouping::group_pairs(artifacts.len(), pairs);
    let create_batch = |group: &grouping::BatchGroup| MeasurementBatch {
        artifacts: group
            .artifact_indices
            .iter()
            .map(|&index| artifacts[index].clone())
            .collect(),
        pairs: group.renumber_pairs(pairs),
        run_pair_count: pairs.len(),
        sampling: sampling.clone(),
    };
    let batches = groups.iter().map(create_batch).collect_vec();
    let mut results = executor.run_batches(&batches)?;
    recheck::recheck_reused(executor, &batches, &mut results)?;
    let mut merged = Measurements {
        comparisons: vec![Vec::new(); pairs.len()],
        sides: vec![ArtifactMeasurement::default(); artifacts.len()],
    };
    for (group, result) in groups.into_iter().zip(results) {
        for (index, side) in group.artifact_indices.into_iter().zip(result.sides) {
            if merged.sides[index].failure.is_none() {
                merged.sides[index] = side;
            }
        }
        for (index, comparisons) in group.pair_indices.into_iter().zip(result.comparisons) {
            merged.comparisons[index] = comparisons;
        }
    }
    Ok(merged)
}

pub(crate) fn capture_output(
    executor: &dyn BatchExecutor,
    artifact: Arc<Artifact>,
    run_count: usize,
    fresh: bool,
) -> Result<RunResult<CapturedOutput>> {
    let sampling = SamplingOptions {
        until: StopCondition::OutputRuns(run_count),
        fresh,
        ..SamplingOptions::default()
    };
    let measurement = measure_artifacts(executor, &[artifact], &[], &sampling)?
        .sides
        .remove(0);
    Ok(match measurement.failure {
        Some(failure) => Err(failure),
        None => Ok(measurement.captured_output.unwrap_or_default()),
    })
}
