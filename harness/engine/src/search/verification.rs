//! Checks that confirmed steps still cause the symptom at the bad endpoint, by reverting them
//! there.

use itertools::Itertools;
use perfbisect_core::model::Variant;
use perfbisect_core::search::{
    Classification, ConfirmedStep, EffectTest, SearchConclusion, SearchStrategy,
};
use perfbisect_system::Result;

use super::candidates::{CandidateChoice, CandidateSpace};
use super::classifier::Classifier;
use super::driver::Driver;
use super::oracle::Oracle;
use super::releases::drop_ambiguous_releases;

/// How often the history is searched again with the known steps reverted.
const MAX_REPEATED_SEARCHES: usize = 4;
/// A culprit must keep this fraction of its effect at the bad endpoint.
const MIN_REMAINING_FRACTION: f64 = 0.2;

/// Adds the steps that other steps masked, and moves those without an effect at the bad endpoint to
/// `conclusion.reverted`.
pub(super) fn verify_steps<C: CandidateSpace>(
    driver: &Driver<C>,
    oracle: &mut Oracle,
    conclusion: &mut SearchConclusion<CandidateChoice<C>>,
) -> Result<()> {
    if driver.candidates().are_releases() {
        return drop_ambiguous_releases(driver, oracle, conclusion);
    }
    let [_, bad] = driver.strategy().endpoints();
    // A subset search has already compared the bad endpoint without its step.
    if let [step] = &conclusion.steps[..]
        && (driver.candidates().has_same_files([&step.sides[1], &bad]) || is_subset_search(driver))
    {
        return Ok(());
    }
    let is_explained = add_masked_steps(driver, oracle, conclusion)?;
    if !is_explained || conclusion.steps.len() > 1 {
        drop_ineffective_steps(driver, oracle, conclusion)?;
    }
    conclusion.is_complete &= !conclusion.steps.is_empty();
    Ok(())
}

fn is_subset_search<C: CandidateSpace>(driver: &Driver<C>) -> bool {
    driver.strategy().remove_changes(&[]).is_some()
}

/// Searches the history with the known steps reverted, until its bad endpoint is good. Returns
/// whether that was reached.
fn add_masked_steps<C: CandidateSpace>(
    driver: &Driver<C>,
    oracle: &mut Oracle,
    conclusion: &mut SearchConclusion<CandidateChoice<C>>,
) -> Result<bool> {
    let endpoints = driver.strategy().endpoints();
    let min_effect = driver.answers().total_effect.size * MIN_REMAINING_FRACTION;
    let log_threshold = oracle.session().get_log_threshold();
    // A commit that reverts one slowdown and adds another shows no increase until the first
    // slowdown is removed.
    let masking = if conclusion.steps.is_empty() {
        conclusion.reverted.clone()
    } else {
        Vec::new()
    };
    for _ in 0..MAX_REPEATED_SEARCHES {
        let sides = masking
            .iter()
            .chain(&conclusion.steps)
            .map(|step| step.sides.clone())
            .collect_vec();
        if sides.is_empty() {
            return Ok(false);
        }
        let Some(reverted) = driver.candidates().revert_steps(&sides)? else {
            return Ok(false);
        };
        let Some(variant) = oracle.resolve_variant(&reverted, &endpoints[1])? else {
            return Ok(false);
        };
        match classify_by_running(driver, oracle, &variant)? {
            None => return Ok(false),
            Some(Classification::Good) => {
                conclusion.is_complete |= !conclusion.reverted.is_empty();
                return Ok(true);
            }
            Some(Classification::Bad) => {}
        }
        let difference = oracle.compare_choices(&reverted, &endpoints, Some(min_effect))?;
        let Some(mut inner) = Driver::new(&reverted, &difference, driver.sign(), log_threshold)
        else {
            return Ok(difference.to_effect_test(driver.sign()) == Some(EffectTest::Refuted));
        };
        let mut masked = inner.run_search(oracle)?;
        masked.steps.retain(|step| {
            conclusion
                .steps
                .iter()
                .all(|other| other.sides != step.sides)
        });
        conclusion.inconclusive.extend(masked.inconclusive);
        conclusion.is_complete = masked.is_complete && !masked.steps.is_empty();
        if masked.steps.is_empty() {
            break;
        }
        conclusion.steps.extend(masked.steps);
    }
    Ok(false)
}

/// Classifies `variant` between the endpoints without using fingerprints.
fn classify_by_running<C: CandidateSpace>(
    driver: &Driver<C>,
    oracle: &mut Oracle,
    variant: &Variant,
) -> Result<Option<Classification>> {
    if let Some(endpoints) = driver.get_endpoint_comparison() {
        return Classifier::new(endpoints.clone()).classify_variant(oracle.session(), variant);
    }
    let [good, _] = driver.strategy().endpoints();
    match (
        oracle.resolve_variant(driver.candidates(), &good)?,
        oracle.get_failure_tester(),
    ) {
        (Some(good), Some(tester)) => tester.classify_variant(oracle.session(), &good, variant, 0),
        _ => Ok(None),
    }
}

/// Keeps the steps that have an effect at the bad endpoint, with or without the other steps.
fn drop_ineffective_steps<C: CandidateSpace>(
    driver: &Driver<C>,
    oracle: &mut Oracle,
    conclusion: &mut SearchConclusion<CandidateChoice<C>>,
) -> Result<()> {
    let steps = std::mem::take(&mut conclusion.steps);
    // If reverting one step ends a failure, the other steps fail only in combinations that differ
    // from the bad endpoint.
    if driver.get_endpoint_comparison().is_none() && is_subset_search(driver) {
        for step in &steps {
            if let Some(EffectTest::Confirmed(_)) = test_step(driver, oracle, step, &[])? {
                conclusion.steps.push(step.clone());
            }
        }
        if !conclusion.steps.is_empty() {
            return Ok(());
        }
    }
    for step in &steps {
        let others = steps
            .iter()
            .filter(|other| *other != step)
            .cloned()
            .collect_vec();
        let mut test = test_step(driver, oracle, step, &others)?;
        if test == Some(EffectTest::Refuted) && !others.is_empty() {
            test = test_step(driver, oracle, step, &[])?.or(test);
        }
        match test {
            Some(EffectTest::Confirmed(_)) => conclusion.steps.push(step.clone()),
            Some(EffectTest::Refuted) => conclusion.reverted.push(step.clone()),
            Some(EffectTest::Inconclusive) => {
                conclusion.inconclusive.push(step.sides.clone());
                conclusion.is_complete = false;
            }
            None => {
                let names = driver.describe_step(step)?;
                oracle.session().add_note(format_args!(
                    "The bad endpoint could not be tested with {names} reverted."
                ));
                conclusion.steps.push(step.clone());
            }
        }
    }
    Ok(())
}

/// Tests the effect of `step` on the bad endpoint without the steps `removed`. `None` if either
/// build is untestable.
fn test_step<C: CandidateSpace>(
    driver: &Driver<C>,
    oracle: &mut Oracle,
    step: &ConfirmedStep<CandidateChoice<C>>,
    removed: &[ConfirmedStep<CandidateChoice<C>>],
) -> Result<Option<EffectTest>> {
    let all_removed = [removed, std::slice::from_ref(step)].concat();
    let Some(without_step) = remove_from_bad_endpoint(driver, oracle, &all_removed)? else {
        return Ok(None);
    };
    let Some(with_step) = remove_from_bad_endpoint(driver, oracle, removed)? else {
        return Ok(None);
    };
    let min_effect =
        step.effect.size.min(driver.answers().total_effect.size) * MIN_REMAINING_FRACTION;
    let difference = oracle.compare_variants([&without_step, &with_step], Some(min_effect))?;
    Ok(difference.to_effect_test(driver.sign()))
}

/// The bad endpoint without `steps`; `None` if they cannot be reverted there.
fn remove_from_bad_endpoint<C: CandidateSpace>(
    driver: &Driver<C>,
    oracle: &mut Oracle,
    steps: &[ConfirmedStep<CandidateChoice<C>>],
) -> Result<Option<Variant>> {
    let changes = steps
        .iter()
        .flat_map(|step| &step.changes)
        .copied()
        .collect_vec();
    if let Some(choice) = driver.strategy().remove_changes(&changes) {
        return oracle.resolve_variant(driver.candidates(), &choice);
    }
    let sides = steps.iter().map(|step| step.sides.clone()).collect_vec();
    let Some(reverted) = driver.candidates().revert_steps(&sides)? else {
        return Ok(None);
    };
    let [_, bad] = driver.strategy().endpoints();
    oracle.resolve_variant(&reverted, &bad)
}
