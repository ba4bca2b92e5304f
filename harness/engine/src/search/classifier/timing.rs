//! The timed runs of the classifier: a sign test for one candidate, or screening for a batch.

use std::sync::Arc;

use itertools::Itertools;
use perfbisect_core::model::{Artifact, Comparison, Digest, Estimate, Pair, Quantity};
use perfbisect_core::search::{Classification, Screening, SignTest};
use perfbisect_core::stats;
use perfbisect_system::Result;

use crate::compare::{SamplingOptions, StopCondition};
use crate::search::comparison::TestResult;
use crate::search::session::{SearchSession, create_pair, get_run_key};

pub(super) struct SignTestResult {
    pub classification: Classification,
    /// The median and the range of the pairs' ratios.
    pub estimate: Estimate,
}

/// Samples the good endpoint and a candidate until `test` ends or the budget is spent.
pub(super) fn run_sign_test(
    session: &SearchSession,
    artifacts: &[Arc<Artifact>; 2],
    test: SignTest,
) -> Result<TestResult<SignTestResult>> {
    let comparator = session.comparator();
    let identities = artifacts.each_ref().map(|artifact| {
        (
            &artifact.id,
            get_run_key(&artifact.variant),
            &artifact.binaries,
        )
    });
    // The samples are stored rather than the classification, which depends on the endpoints.
    let key = Digest::from_json(&(
        "pairs",
        identities,
        comparator.quantity(),
        test.refutation_count,
    ));
    let mut pairs: Vec<Pair> = session.load_answer(key)?.unwrap_or_default();
    if test.count_needed_pairs(&pairs) > 0 {
        let sampling = SamplingOptions {
            until: StopCondition::Classified {
                test,
                previous_samples: pairs.clone(),
            },
            fresh: false,
            ..comparator.get_sampling_options()
        };
        match comparator.measure_quantity(artifacts, sampling)? {
            Ok(comparison) => pairs.extend(comparison.samples),
            Err(untestable) => return Ok(Err(untestable)),
        }
    }
    session.store_answer(key, &pairs)?;
    Ok(Ok(SignTestResult {
        classification: test.classify_pairs(&pairs),
        estimate: summarize_pairs(&pairs),
    }))
}

fn summarize_pairs(pairs: &[Pair]) -> Estimate {
    let to_ratio = |&[good, candidate]: &Pair| stats::log_ratio(good, candidate).exp();
    let ratios = pairs.iter().map(to_ratio).collect_vec();
    match ratios.iter().copied().minmax().into_option() {
        Some((min, max)) => Estimate {
            ratio: stats::median(&ratios),
            interval: [min, max],
        },
        None => Estimate::ONE,
    }
}

/// Measures the batches that `screening` asks for. Each includes the bad endpoint as a control.
pub(super) fn run_screening(
    session: &SearchSession,
    [good, bad]: &[Arc<Artifact>; 2],
    quantity: &Quantity,
    candidates: &[Option<Arc<Artifact>>],
    screening: &mut Screening,
) -> Result<()> {
    let engine = session.engine();
    let sampling = SamplingOptions {
        follow: Some(quantity.clone()),
        until: StopCondition::Pairs(screening.pair_count()),
        ..session.comparator().get_sampling_options()
    };
    let find_row = |rows: Vec<Comparison>| rows.into_iter().find(|row| row.quantity == *quantity);
    while let Some(indices) = screening.get_next_batch() {
        engine.emit_progress(format_args!("Screening {} builds", indices.len()), None);
        let mut pairs = vec![create_pair(good, bad)];
        pairs.extend(
            indices
                .iter()
                .flat_map(|index| &candidates[*index])
                .map(|it| create_pair(good, it)),
        );
        let results = engine.compare_pairs(&pairs, &sampling)?;
        let mut rows = results.into_iter().map(find_row).collect_vec();
        let control = rows.remove(0);
        screening.add_batch(control.as_ref(), &rows);
    }
    Ok(())
}
