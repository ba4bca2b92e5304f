//! Tests whether code layout alone causes the slowdown.
//!
//! Any one layout may favour either endpoint by chance, so each is represented by its fastest of
//! several layouts.

use std::sync::Arc;

use itertools::Itertools;
use perfbisect_core::compiler::{self, CompilerSwitch};
use perfbisect_core::model::{
    Artifact, Culprit, CulpritKind, Endpoint, ExplanationStepKind, Quantity,
};
use perfbisect_system::Result;

use super::base::ExperimentBase;
use super::context::ExplainContext;
use super::slow_code::SlowCode;
use super::trail::Trail;

const STEP: ExplanationStepKind = ExplanationStepKind::Layout;

/// A layout replaces an endpoint's default only if it lowers the effect fraction by this much: the
/// minimum of several noisy times is biased low.
const MIN_IMPROVEMENT: f64 = 0.25;
/// Experiments use aligned code if it keeps this fraction of the slowdown.
const MIN_ALIGNED_FRACTION: f64 = 0.7;

pub(super) enum LayoutResult<'a> {
    /// Layout causes all or much of the slowdown. These switches speed up the bad endpoint, the
    /// most effective first.
    Implicated(Vec<CompilerSwitch>),
    /// The slowdown persists in other layouts, or none could be tested.
    Excluded(ExperimentBase<'a>),
}

/// Both endpoints in one layout.
struct LayoutSample {
    switch: CompilerSwitch,
    artifacts: [Arc<Artifact>; 2],
    effect_fractions: [f64; 2],
}

pub(super) fn check_layout<'a>(
    slow_code: &'a SlowCode<'a>,
    screening_quantity: Quantity,
    trail: &mut Trail,
) -> Result<LayoutResult<'a>> {
    let context = slow_code.context();
    let mut base = ExperimentBase::new(slow_code, screening_quantity);
    if context.is_on_device() {
        trail.record_unsettled(
            STEP,
            "The driver chooses the addresses of kernels, so alignment and link order do not \
             apply.",
        )?;
        return Ok(LayoutResult::Excluded(base));
    }
    let switches = compiler::list_layout_switches();
    let samples = screen_layouts(&base, &switches, trail)?;
    let Some(first_sample) = samples.first() else {
        trail.record_unsettled(STEP, "No other layout could be built and run.")?;
        return Ok(LayoutResult::Excluded(base));
    };

    let [good_layouts, bad_layouts] =
        Endpoint::BOTH.map(|endpoint| rank_faster_layouts(&samples, endpoint));
    if let Some(bad_layout) = bad_layouts.first()
        && confirm_layout(context, good_layouts.first().copied(), bad_layout, trail)?
    {
        let switches = bad_layouts.iter().map(|sample| sample.switch.clone());
        return Ok(LayoutResult::Implicated(switches.collect()));
    }

    // The first switch aligns all code to cache lines. A bundle contains its experiments in the
    // default layout only.
    let [good_fraction, bad_fraction] = first_sample.effect_fractions;
    if first_sample.switch == switches[0]
        && bad_fraction - good_fraction >= MIN_ALIGNED_FRACTION
        && context.can_compile()
    {
        base = base.with_alignment(first_sample.switch.clone(), first_sample.artifacts.clone());
    }
    let summary = format!(
        "None of {} other alignments and link orders removes the slowdown.",
        samples.len()
    );
    trail.record_settled(STEP, summary)?;
    Ok(LayoutResult::Excluded(base))
}

/// Times both endpoints with each of `switches`. A layout that fails for either one is omitted.
fn screen_layouts(
    base: &ExperimentBase,
    switches: &[CompilerSwitch],
    trail: &mut Trail,
) -> Result<Vec<LayoutSample>> {
    let variants = Endpoint::BOTH
        .into_iter()
        .cartesian_product(switches)
        .map(|(endpoint, switch)| base.slow_code().create_flag_variant(endpoint, &switch.args));
    let artifacts = trail.build_variants(&variants.collect_vec())?;
    let screening = base
        .create_classifier()
        .screen_artifacts(trail.session_mut(), &artifacts)?;
    let create_sample = |(good_index, switch): (usize, &CompilerSwitch)| {
        let bad_index = good_index + switches.len();
        Some(LayoutSample {
            switch: switch.clone(),
            artifacts: [
                artifacts[good_index].clone()?,
                artifacts[bad_index].clone()?,
            ],
            effect_fractions: [
                screening.get_effect_fraction(good_index)?,
                screening.get_effect_fraction(bad_index)?,
            ],
        })
    };
    Ok(switches
        .iter()
        .enumerate()
        .filter_map(create_sample)
        .collect())
}

/// The layouts in which `endpoint` is clearly faster than in its default layout, the fastest first.
fn rank_faster_layouts(samples: &[LayoutSample], endpoint: Endpoint) -> Vec<&LayoutSample> {
    let max_fraction = endpoint.get_effect_fraction() - MIN_IMPROVEMENT;
    samples
        .iter()
        .filter(|sample| sample.effect_fractions[endpoint] < max_fraction)
        .sorted_by(|a, b| a.effect_fractions[endpoint].total_cmp(&b.effect_fractions[endpoint]))
        .collect()
}

/// Whether at least half of the slowdown disappears when each endpoint has its fastest layout. If
/// so, records the step. `good_layout` is `None` if the default layout is the fastest.
fn confirm_layout(
    context: &ExplainContext,
    good_layout: Option<&LayoutSample>,
    bad_layout: &LayoutSample,
    trail: &mut Trail,
) -> Result<bool> {
    let good_fraction = good_layout.map_or(0.0, |sample| sample.effect_fractions[Endpoint::Good]);
    if bad_layout.effect_fractions[Endpoint::Bad] - good_fraction >= 0.5 {
        return Ok(false);
    }
    let [good, bad] = context.artifacts();
    let fastest_good = good_layout.map_or(good, |sample| &sample.artifacts[Endpoint::Good]);
    let fastest_bad = &bad_layout.artifacts[Endpoint::Bad];
    let pairs = [
        [fastest_bad.clone(), bad.clone()],
        [fastest_good.clone(), fastest_bad.clone()],
    ];
    let results = context.compare_pairs(&pairs, trail)?;
    let Some(layout_effect) = context.find_regressed_quantity(&results[0]) else {
        return Ok(false);
    };
    let Some(remainder) = context.find_regressed_quantity(&results[1]) else {
        return Ok(false);
    };
    if context.get_effect_fraction(layout_effect) < 0.4
        || context.get_effect_fraction(remainder) >= 0.6
    {
        return Ok(false);
    }

    let flags = bad_layout.switch.to_shell_text();
    let ratio = remainder.slowdown_ratio();
    if ratio.ln() < 0.3 * context.get_slowdown_ratio().ln() {
        let culprit = Culprit::new(CulpritKind::Layout, "layout")
            .with_detail(format!("it vanishes with {flags}"));
        trail.add_culprit(Culprit {
            estimate: layout_effect.estimate,
            ..culprit
        });
        let [good, bad] = context.get_labels();
        let summary = format!(
            "With {flags}, {bad} is at {ratio:.2}x of {good}: code layout causes the slowdown."
        );
        trail.record_settled(STEP, summary)?;
    } else {
        let summary =
            format!("With {flags}, much of the slowdown disappears, but {ratio:.2}x remains.");
        trail.record_unsettled(STEP, summary)?;
    }
    Ok(true)
}
