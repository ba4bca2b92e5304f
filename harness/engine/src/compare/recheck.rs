//! Times a random share of reused verdicts again, since the conditions of a stored verdict can
//! change undetected.

use perfbisect_core::model::{Comparison, Verdict};
use perfbisect_system::Result;

use super::{
    BatchExecutor, CounterSelection, MeasurementBatch, Measurements, PairIndices, SamplingOptions,
};

/// Replaces the rechecked comparisons in `results`, which are those of `batches`.
pub(super) fn recheck_reused(
    executor: &dyn BatchExecutor,
    batches: &[MeasurementBatch],
    results: &mut [Measurements],
) -> Result<()> {
    let mut recheck_batches = Vec::new();
    let mut stored_comparisons = Vec::new();
    for (batch, result) in batches.iter().zip(results) {
        for (&pair, comparisons) in batch.pairs.iter().zip(&mut result.comparisons) {
            let is_reused = comparisons.iter().any(|comparison| comparison.reused);
            if is_reused && rand::random::<f64>() < batch.sampling.recheck_share {
                recheck_batches.push(create_recheck_batch(batch, pair));
                stored_comparisons.push(comparisons);
            }
        }
    }
    if recheck_batches.is_empty() {
        return Ok(());
    }
    let rechecks = executor.run_batches(&recheck_batches)?;
    for (comparisons, recheck) in stored_comparisons.into_iter().zip(rechecks) {
        for retimed in recheck.comparisons.into_iter().flatten() {
            if let Some(stored) = comparisons
                .iter_mut()
                .find(|stored| stored.quantity == retimed.quantity)
            {
                replace_stored(stored, retimed);
            }
        }
    }
    Ok(())
}

fn create_recheck_batch(batch: &MeasurementBatch, pair: PairIndices) -> MeasurementBatch {
    MeasurementBatch {
        artifacts: pair
            .to_array()
            .map(|index| batch.artifacts[index].clone())
            .into(),
        pairs: vec![PairIndices::new(0, 1, pair.axis)],
        run_pair_count: batch.run_pair_count,
        sampling: SamplingOptions {
            fresh: true,
            counters: CounterSelection::None,
            ..batch.sampling.clone()
        },
    }
}

/// Replaces `stored`, except for its counters, if `retimed` confirms or contradicts it.
fn replace_stored(stored: &mut Comparison, mut retimed: Comparison) {
    if contradicts_stored(&retimed, stored) {
        retimed.disproved = Some(stored.verdict);
        retimed.notes.push(format!(
            "timed again, it contradicts the stored verdict `{}`",
            stored.verdict
        ));
    } else if retimed.verdict != stored.verdict {
        // Near the threshold, two measurements that agree may still get different verdicts.
        return;
    }
    retimed.counters = std::mem::take(&mut stored.counters);
    *stored = retimed;
}

fn contradicts_stored(retimed: &Comparison, stored: &Comparison) -> bool {
    let are_disjoint = retimed
        .estimate
        .zip(stored.estimate)
        .is_some_and(|(retimed, stored)| {
            retimed.interval[0] > stored.interval[1] || retimed.interval[1] < stored.interval[0]
        });
    let is_broken = |comparison: &Comparison| {
        matches!(comparison.verdict, Verdict::WrongOutput | Verdict::Failed)
    };
    retimed.verdict != stored.verdict && (are_disjoint || is_broken(retimed) || is_broken(stored))
}
