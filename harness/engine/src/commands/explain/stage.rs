//! Finds the compiler stage that causes the slowdown, by passing one endpoint's PTX or LLVM IR
//! through the other's back end.

use std::sync::Arc;

use itertools::Itertools;
use perfbisect_core::compiler::{CodeTarget, uses_lto};
use perfbisect_core::model::{
    Artifact, Culprit, CulpritKind, Endpoint, Estimate, ExplanationStepKind,
};
use perfbisect_system::Result;

use super::base::ExperimentBase;
use super::slow_code::SlowCode;
use super::trail::Trail;
use super::variants::{
    can_cross_host_stages, cross_variants, format_crossed_label, have_same_ptxas,
};

const STEP: ExplanationStepKind = ExplanationStepKind::Stage;

/// The effect fractions up to which a crossed build is fast, and from which it is slow.
const MAX_FAST_FRACTION: f64 = 0.3;
const MIN_SLOW_FRACTION: f64 = 0.7;
/// A stage is a culprit if a full comparison shows this fraction of the slowdown.
const MIN_CULPRIT_FRACTION: f64 = 0.25;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum StageResult {
    /// The back end causes all of the slowdown.
    BackEndOnly,
    /// The front or middle end contributes, or could not be excluded.
    AnyStage,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    FrontEnd,
    BackEnd,
}

impl Stage {
    fn get_name(self, target: CodeTarget) -> &'static str {
        match (self, target) {
            (Stage::FrontEnd, CodeTarget::Host) => "front and middle end",
            (Stage::FrontEnd, CodeTarget::Device) => "front end",
            (Stage::BackEnd, CodeTarget::Host) => "back end",
            (Stage::BackEnd, CodeTarget::Device) => "ptxas",
        }
    }

    fn to_culprit(self, target: CodeTarget, estimate: Option<Estimate>) -> Culprit {
        let intermediate = get_intermediate_name(target);
        let detail = match self {
            Stage::FrontEnd => format!("from the source to {intermediate}"),
            Stage::BackEnd => format!("from {intermediate} to machine code"),
        };
        Culprit {
            estimate,
            ..Culprit::new(CulpritKind::Stage, self.get_name(target)).with_detail(detail)
        }
    }
}

/// The representation that the front end passes to the back end.
fn get_intermediate_name(target: CodeTarget) -> &'static str {
    match target {
        CodeTarget::Host => "optimised LLVM IR",
        CodeTarget::Device => "PTX",
    }
}

/// A build with one stage from each endpoint.
struct CrossedBuild {
    /// The endpoint that supplies the front end.
    front: Endpoint,
    artifact: Arc<Artifact>,
    effect_fraction: f64,
}

impl CrossedBuild {
    fn get_bad_stage(&self) -> Stage {
        match self.front {
            Endpoint::Good => Stage::BackEnd,
            Endpoint::Bad => Stage::FrontEnd,
        }
    }
}

pub(super) fn find_culprit_stage(base: &ExperimentBase, trail: &mut Trail) -> Result<StageResult> {
    let context = base.context();
    let target = context.get_code_target();
    if let Some(reason) = find_crossing_obstacle(base.slow_code()) {
        trail.record_unsettled(STEP, reason)?;
        return Ok(StageResult::AnyStage);
    }
    let [good, bad] = context.artifacts();
    if context.is_on_device() && have_same_ptxas(good, bad) {
        let premise = "Both endpoints use the same ptxas, so the difference is in the PTX";
        if context.is_device_time() {
            trail.record_unsettled(STEP, format!("{premise} or in host code."))?;
        } else {
            trail.add_culprit(Stage::FrontEnd.to_culprit(target, context.comparison().estimate));
            trail.record_settled(STEP, format!("{premise} that the front end generates."))?;
        }
        return Ok(StageResult::AnyStage);
    }

    let crossed_builds = screen_crossed_builds(base, trail)?;
    if crossed_builds.is_empty() {
        let reason = if context.can_compile() {
            "Neither back end accepts the other endpoint's code."
        } else {
            "The bundle contains no crossed builds."
        };
        trail.record_unsettled(STEP, reason)?;
        return Ok(StageResult::AnyStage);
    }
    let mut culprit_stages = Vec::new();
    for stage in [Stage::FrontEnd, Stage::BackEnd] {
        if let Some([fast, slow]) = find_isolating_pair(base, &crossed_builds, stage)
            && let Some(estimate) =
                context.confirm_slowdown(fast, slow, MIN_CULPRIT_FRACTION, trail)?
        {
            trail.add_culprit(stage.to_culprit(target, Some(estimate)));
            culprit_stages.push(stage);
        }
    }

    let observations = crossed_builds
        .iter()
        .map(|build| describe_crossed_build(base, build))
        .join(" ");
    let conclusion = match (&culprit_stages[..], target) {
        ([], _) => {
            trail.record_unsettled(
                STEP,
                format!("{observations} A full comparison confirmed neither stage."),
            )?;
            return Ok(StageResult::AnyStage);
        }
        ([Stage::BackEnd], CodeTarget::Device) => "The slowdown follows ptxas.".into(),
        ([stage], _) => format!("The slowdown follows the {}.", stage.get_name(target)),
        _ => "Both stages contribute.".into(),
    };
    trail.record_settled(STEP, format!("{observations} {conclusion}"))?;
    match culprit_stages[..] {
        [Stage::BackEnd] => Ok(StageResult::BackEndOnly),
        _ => Ok(StageResult::AnyStage),
    }
}

/// The reason why the endpoints' stages cannot be crossed, if there is one.
fn find_crossing_obstacle(slow_code: &SlowCode) -> Option<&'static str> {
    let context = slow_code.context();
    let families = Endpoint::BOTH.map(|endpoint| slow_code.get_family(endpoint));
    if !context.is_on_device() && !can_cross_host_stages(families) {
        Some("Only clang and CUDA compilers have stages that can be crossed.")
    } else if context
        .artifacts()
        .iter()
        .any(|artifact| uses_lto(artifact))
    {
        Some("With link-time optimisation the linker runs both stages, so they cannot be crossed.")
    } else {
        None
    }
}

/// Builds and times both combinations of stages. One that fails is omitted.
fn screen_crossed_builds(base: &ExperimentBase, trail: &mut Trail) -> Result<Vec<CrossedBuild>> {
    let labels = base.context().get_labels();
    let base_artifacts = base.artifacts();
    let variants = Endpoint::BOTH.map(|front| {
        let back = front.other();
        let mut variant = cross_variants(
            &base_artifacts[front].variant,
            &base_artifacts[back].variant,
        );
        variant.label = format_crossed_label(labels[front], labels[back]);
        base.slow_code()
            .restrict_variant(&base_artifacts[front], &variant)
    });
    let artifacts = trail.build_variants(&variants)?;
    let screening = base
        .create_classifier()
        .screen_artifacts(trail.session_mut(), &artifacts)?;
    let to_crossed_build = |(index, front): (usize, Endpoint)| {
        Some(CrossedBuild {
            front,
            artifact: artifacts[index].clone()?,
            effect_fraction: screening.get_effect_fraction(index)?,
        })
    };
    Ok(Endpoint::BOTH
        .into_iter()
        .enumerate()
        .filter_map(to_crossed_build)
        .collect())
}

/// A fast and a slow build that differ only in `stage`, if screening suggests such a pair.
fn find_isolating_pair<'b>(
    base: &'b ExperimentBase,
    crossed_builds: &'b [CrossedBuild],
    stage: Stage,
) -> Option<[&'b Arc<Artifact>; 2]> {
    let [good, bad] = base.artifacts();
    // The stage may slow the good endpoint by itself, or only after the other bad stage.
    let slowed_good = crossed_builds
        .iter()
        .find(|build| build.get_bad_stage() == stage && build.effect_fraction > MAX_FAST_FRACTION);
    if let Some(build) = slowed_good {
        return Some([good, &build.artifact]);
    }
    let restored_bad = crossed_builds.iter().find(|build| {
        build.get_bad_stage() != stage && build.effect_fraction < MIN_SLOW_FRACTION
    })?;
    Some([&restored_bad.artifact, bad])
}

fn describe_crossed_build(base: &ExperimentBase, build: &CrossedBuild) -> String {
    let context = base.context();
    let target = context.get_code_target();
    let speed = match build.effect_fraction {
        ..MAX_FAST_FRACTION => "fast",
        ..=MIN_SLOW_FRACTION => "in between",
        _ => "slow",
    };
    format!(
        "The {} of {} through the {} of {} is {speed}.",
        get_intermediate_name(target),
        context.get_label(build.front),
        Stage::BackEnd.get_name(target),
        context.get_label(build.front.other())
    )
}
