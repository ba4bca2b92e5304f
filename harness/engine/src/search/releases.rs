//! Evidence on whether a compiler release's slowdown persists. A release cannot be reverted, so the
//! generated code is compared instead.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use perfbisect_core::binary;
use perfbisect_core::model::{Artifact, Digest};
use perfbisect_core::search::{ConfirmedStep, EffectTest, SearchConclusion, SearchStrategy};
use perfbisect_system::Result;

use super::candidates::{CandidateChoice, CandidateSpace};
use super::driver::Driver;
use super::oracle::Oracle;

/// A release that exceeds the bad endpoint by this fraction of the total effect has another
/// slowdown.
const MIN_OVERSHOOT_FRACTION: f64 = 0.1;

/// The digests of functions and kernels, by symbol.
type CodeDigests = BTreeMap<String, BTreeSet<Digest>>;

/// The first of the `later` releases, or the bad endpoint, from which on the code that changed
/// between `sides` is the same as before that change.
pub(super) fn find_restored_code<C: CandidateSpace>(
    oracle: &mut Oracle,
    candidates: &C,
    sides: &[CandidateChoice<C>; 2],
    later: &[CandidateChoice<C>],
) -> Result<Option<CandidateChoice<C>>> {
    let [_, bad] = candidates.create_strategy().endpoints();
    if sides[1] == bad {
        return Ok(None);
    }
    let Some(artifacts) = oracle.build_sides(candidates, sides)? else {
        return Ok(None);
    };
    let [before, after] = artifacts.each_ref().map(|artifact| read_code(artifact));
    let mut first_restored = None;
    for choice in later.iter().chain([&bad]).rev() {
        let Some(artifact) = oracle.build_choice(candidates, choice)? else {
            continue;
        };
        if !matches_changed_code([&before, &after], &read_code(&artifact), &before) {
            break;
        }
        first_restored = Some(choice.clone());
    }
    Ok(first_restored)
}

/// If there are more slowdowns than the endpoints show, one was fixed, and timing cannot tell
/// which. Only the steps whose code is still present at the bad endpoint are kept then.
pub(super) fn drop_ambiguous_releases<C: CandidateSpace>(
    driver: &Driver<C>,
    oracle: &mut Oracle,
    conclusion: &mut SearchConclusion<CandidateChoice<C>>,
) -> Result<()> {
    let Some(endpoints) = driver.get_endpoint_comparison() else {
        return Ok(());
    };
    let total_effect = driver.answers().total_effect;
    let margin = driver
        .answers()
        .threshold
        .max(total_effect.size * MIN_OVERSHOOT_FRACTION);
    let step_sum: f64 = conclusion.steps.iter().map(|step| step.effect.low).sum();
    let exceeds_endpoints = conclusion.steps.len() > 1 && step_sum > total_effect.high + margin;
    for step in std::mem::take(&mut conclusion.steps) {
        let is_ambiguous = exceeds_endpoints || has_later_peak(driver, oracle, &step, margin)?;
        if is_ambiguous && !has_code_evidence(driver, oracle, &step, &endpoints.artifacts[1])? {
            oracle.session().add_note(format_args!(
                "{} has such an effect, but so has another release, and a later one fixes \
                 one of them.",
                driver.describe_step(&step)?
            ));
            conclusion.is_complete = false;
        } else {
            conclusion.steps.push(step);
        }
    }
    Ok(())
}

/// Whether a release after `step` is slower than both that step's release and the bad endpoint.
fn has_later_peak<C: CandidateSpace>(
    driver: &Driver<C>,
    oracle: &mut Oracle,
    step: &ConfirmedStep<CandidateChoice<C>>,
    margin: f64,
) -> Result<bool> {
    let candidates = driver.candidates();
    let [good, bad] = driver.strategy().endpoints();
    let Ok(history) = driver.answers().get_history(&step.sides) else {
        return Ok(false);
    };
    let good_label = Some(candidates.format_label(&good));
    let probes = &oracle.session().finding().probes;
    let get_level = |choice: &CandidateChoice<C>| {
        let label = candidates.format_label(choice);
        let probe = probes
            .iter()
            .find(|probe| probe.candidate == label && probe.against == good_label)?;
        Some(driver.sign() * probe.estimate?.ratio.ln())
    };
    let levels = history
        .checkpoints
        .iter()
        .filter_map(|choice| Some((choice, get_level(choice)?)));
    let Some((peak, peak_level)) = levels.max_by(|(_, a), (_, b)| a.total_cmp(b)) else {
        return Ok(false);
    };
    if peak_level <= driver.answers().total_effect.size + margin {
        return Ok(false);
    }
    for lower in [step.sides[1].clone(), bad] {
        let difference =
            oracle.compare_choices(candidates, &[lower, peak.clone()], Some(margin))?;
        if !matches!(
            difference.to_effect_test(driver.sign()),
            Some(EffectTest::Confirmed(_))
        ) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Whether `bad` has the code that `step` introduced, or `step` is the last change to its hot code.
fn has_code_evidence<C: CandidateSpace>(
    driver: &Driver<C>,
    oracle: &mut Oracle,
    step: &ConfirmedStep<CandidateChoice<C>>,
    bad: &Arc<Artifact>,
) -> Result<bool> {
    let Some(sides) = oracle.build_sides(driver.candidates(), &step.sides)? else {
        return Ok(false);
    };
    if let Some(hot_code) = driver.get_endpoint_hot_code()
        && hot_code.differs_between(&sides)
        && !hot_code.differs_between(&[sides[1].clone(), bad.clone()])
    {
        return Ok(true);
    }
    let [before, after] = sides.each_ref().map(|artifact| read_code(artifact));
    Ok(matches_changed_code(
        [&before, &after],
        &read_code(bad),
        &after,
    ))
}

/// Whether some symbols differ between `before` and `after`, and all of them are equal in `actual`
/// and `expected`.
fn matches_changed_code(
    [before, after]: [&CodeDigests; 2],
    actual: &CodeDigests,
    expected: &CodeDigests,
) -> bool {
    let symbols = before.keys().chain(after.keys());
    let changed = symbols
        .filter(|symbol| before.get(*symbol) != after.get(*symbol))
        .collect_vec();
    !changed.is_empty()
        && changed
            .iter()
            .all(|symbol| actual.get(*symbol) == expected.get(*symbol))
}

fn read_code(artifact: &Artifact) -> CodeDigests {
    let mut digests = CodeDigests::new();
    for binary in &artifact.binaries {
        // A build may remove its intermediate programs.
        let Ok(bytes) = std::fs::read(artifact.root.join(&binary.path)) else {
            continue;
        };
        for function in binary::read_functions(&bytes) {
            digests
                .entry(function.symbol)
                .or_default()
                .insert(function.digest);
        }
    }
    for kernel in artifact.kernels() {
        digests
            .entry(kernel.symbol.clone())
            .or_default()
            .insert(kernel.digest);
    }
    digests
}
