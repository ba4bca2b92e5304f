//! Finds flags that restore the speed and keep the output, when they are added to the whole build.

mod confirmation;

use confirmation::{ConfirmedRemedy, confirm_remedies};
use itertools::Itertools;
use perfbisect_core::compiler::{self, CompilerSwitch, SwitchPurpose};
use perfbisect_core::model::{Endpoint, ExplanationStepKind};
use perfbisect_system::Result;

use super::context::ExplainContext;
use super::slow_code::SlowCode;
use super::switches::{MAX_RESTORED_RATIO, SwitchExperiments};
use super::trail::Trail;

const STEP: ExplanationStepKind = ExplanationStepKind::Remedy;

/// The number of switches that are combined in pairs, and of those that get a full comparison.
const MAX_SELECTED_SWITCHES: usize = 3;
/// The maximum effect fraction of a switch that is combined with another one.
const MAX_COMBINED_FRACTION: f64 = 0.85;
/// The maximum effect fraction of a switch that gets a full comparison.
const MAX_CONFIRMED_FRACTION: f64 = 0.5;

/// Continues from the switches that the pass step has tried.
pub(super) fn find_remedies(experiments: &mut SwitchExperiments, trail: &mut Trail) -> Result<()> {
    let base = experiments.base();
    let slow_code = base.slow_code();
    let context = base.context();
    let family = slow_code.get_family(Endpoint::Bad);
    let bad = &context.artifacts()[Endpoint::Bad];
    // Device LTO takes effect at link time, so fingerprints of objects cannot screen it.
    let lto_switch = family.get_driver().get_device_lto_switch();
    let (link_time_switches, tuning_switches): (Vec<_>, Vec<_>) =
        compiler::list_tuning_switches(family, context.get_code_target(), bad)
            .into_iter()
            .partition(|switch| Some(switch) == lto_switch.as_ref());

    if !experiments.has_restoring_switch() {
        experiments.try_reverting_switches(trail)?;
    }
    if !experiments.has_restoring_switch() {
        experiments.try_switches(tuning_switches, trail)?;
    }
    if !experiments.has_restoring_switch() {
        let combinations = select_fastest_switches(experiments, MAX_COMBINED_FRACTION)
            .iter()
            .array_combinations()
            .map(|[first, second]| combine_switches(first, second))
            .collect();
        experiments.try_switches(combinations, trail)?;
    }

    let mut switches = select_fastest_switches(experiments, MAX_CONFIRMED_FRACTION);
    switches.extend(link_time_switches);
    let mut remedies = confirm_remedies(slow_code, &switches, trail)?;
    // The switches were screened with aligned code, and may get a slow layout without it.
    if remedies
        .iter()
        .all(|remedy| remedy.slowdown_ratio > MAX_RESTORED_RATIO)
        && let Some(alignment) = base.alignment()
        && let Some(entry) = experiments.list_restoring().first()
    {
        let aligned_switch = combine_switches(&entry.switch, alignment);
        remedies.extend(confirm_remedies(slow_code, &[aligned_switch], trail)?);
    }
    record_remedies(
        context,
        remedies,
        experiments.iter_compiled().count(),
        trail,
    )
}

/// Confirms the `switches` that change the layout, for a slowdown that layout causes.
pub(super) fn select_layout_remedies(
    slow_code: &SlowCode,
    switches: &[CompilerSwitch],
    trail: &mut Trail,
) -> Result<()> {
    let remedies = confirm_remedies(slow_code, switches, trail)?;
    record_remedies(slow_code.context(), remedies, switches.len(), trail)
}

/// The fastest switches with distinct code that leave at most `max_fraction` of the slowdown.
fn select_fastest_switches(
    experiments: &SwitchExperiments,
    max_fraction: f64,
) -> Vec<CompilerSwitch> {
    experiments
        .list_faster_than(max_fraction)
        .into_iter()
        .unique_by(|entry| entry.experiment.fingerprint)
        .take(MAX_SELECTED_SWITCHES)
        .map(|entry| entry.switch.clone())
        .collect()
}

fn combine_switches(first: &CompilerSwitch, second: &CompilerSwitch) -> CompilerSwitch {
    CompilerSwitch {
        args: [&first.args[..], &second.args].concat(),
        purpose: SwitchPurpose::Tunes,
    }
}

fn record_remedies(
    context: &ExplainContext,
    mut remedies: Vec<ConfirmedRemedy>,
    tried_count: usize,
    trail: &mut Trail,
) -> Result<()> {
    let max_ratio = MAX_RESTORED_RATIO.min(context.get_slowdown_ratio().powf(0.3));
    // Among remedies that restore the speed, the least invasive ranks first; among the others, the
    // fastest.
    remedies.sort_by(|a, b| {
        f64::total_cmp(
            &a.slowdown_ratio.max(max_ratio),
            &b.slowdown_ratio.max(max_ratio),
        )
        .then(a.invasiveness.cmp(&b.invasiveness))
        .then(a.slowdown_ratio.total_cmp(&b.slowdown_ratio))
    });
    trail.session_mut().finding_mut().remedies = remedies
        .iter()
        .map(|confirmed| confirmed.remedy.clone())
        .collect();
    let Some(best) = remedies.first() else {
        if tried_count == 0 && !context.can_compile() {
            return trail
                .record_unsettled(STEP, "The bundle contains no builds with likely remedies.");
        }
        let summary =
            format!("None of {tried_count} flags restores the speed and keeps the output.");
        return trail.record_unsettled(STEP, summary);
    };
    let flags = &best.remedy.flags;
    let result = format!(
        "{:.2}x of {}",
        best.slowdown_ratio,
        context.get_label(Endpoint::Good)
    );
    if best.slowdown_ratio <= max_ratio {
        trail.record_settled(STEP, format!("{flags} restores the speed: {result}."))
    } else {
        trail.record_unsettled(
            STEP,
            format!("No flag restores all the speed. {flags} comes nearest: {result}."),
        )
    }
}
