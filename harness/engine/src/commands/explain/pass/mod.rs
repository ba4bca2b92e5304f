//! Finds a changed default, a pass that makes the code slower, or a lost optimisation.
//!
//! Switches are tried in tiers, the most informative first, until one restores the speed. A switch
//! that does not change the slow code is not timed.

mod harmful;
mod limits;
mod lost;

use itertools::Itertools;
use lost::Ineffective;
use perfbisect_core::compiler::{CompilerSwitch, SwitchPurpose};
use perfbisect_core::model::{
    Cause, CauseRole, Culprit, CulpritKind, Endpoint, Estimate, ExplanationStepKind,
};
use perfbisect_system::Result;

use super::base::Experimenter;
use super::context::ExplainContext;
use super::query;
use super::stage::StageResult;
use super::switches::{SwitchExperiment, SwitchExperiments};
use super::trail::Trail;

const STEP: ExplanationStepKind = ExplanationStepKind::Pass;

/// A pass is a culprit if a full comparison shows this fraction of the slowdown.
const MIN_CULPRIT_FRACTION: f64 = 0.5;
/// If nothing else is found, a pass is suspected whose switch leaves at most this fraction.
const MAX_PARTIAL_FRACTION: f64 = 0.4;

pub(super) fn find_culprit_passes(
    experiments: &mut SwitchExperiments,
    stage_result: StageResult,
    trail: &mut Trail,
) -> Result<()> {
    let base = experiments.base();
    let context = base.context();
    if !base
        .slow_code()
        .get_family(Endpoint::Bad)
        .get_driver()
        .has_pass_switches()
    {
        return trail.record_unsettled(STEP, "nvcc and ptxas cannot list or limit their passes.");
    }
    experiments.try_switches(query::list_changed_defaults(base.slow_code())?, trail)?;
    let mut causes = Vec::from_iter(find_changed_default(experiments, trail)?);
    if causes.is_empty() {
        let mut search = PassSearch {
            good: Experimenter::new(base, Endpoint::Good)?,
            bad: experiments,
            stage_result,
        };
        causes = search.find_causes(trail)?;
        for cause in &causes {
            trail.add_culprit(to_culprit(cause));
        }
    }

    if causes.is_empty() {
        return trail.record_unsettled(STEP, describe_missing_cause(experiments));
    }
    let summary = causes
        .iter()
        .map(|cause| describe_cause(context, cause))
        .join(" ");
    trail.explanation_mut().causes = causes;
    trail.record_settled(STEP, summary)
}

/// The experiments on both endpoints.
struct PassSearch<'e, 'a> {
    good: Experimenter<'a>,
    bad: &'e mut SwitchExperiments<'a>,
    stage_result: StageResult,
}

impl PassSearch<'_, '_> {
    fn find_causes(&mut self, trail: &mut Trail) -> Result<Vec<Cause>> {
        let base = self.bad.base();
        let driver = base.slow_code().get_family(Endpoint::Bad).get_driver();
        self.bad.try_switches(
            driver.list_pass_switches(base.context().get_code_target()),
            trail,
        )?;
        let mut loss = None;
        if !self.bad.has_restoring_switch() {
            loss = self.find_lost_optimisation(Ineffective::SameCode, trail)?;
            if loss.is_none() {
                loss = self.find_lost_optimisation(Ineffective::SameTime, trail)?;
            }
        }
        if loss.is_some() {
            self.bad.try_reverting_switches(trail)?;
        }
        if !self.bad.has_restoring_switch() {
            self.bad
                .try_rare_switches(query::list_other_options(base)?, trail)?;
        }
        if !self.bad.has_restoring_switch() && loss.is_none() {
            loss = self.find_lost_optimisation(Ineffective::SameCode, trail)?;
            if loss.is_none() {
                self.bad
                    .try_rare_switches(query::list_other_passes(base)?, trail)?;
            }
        }

        let max_fraction = if loss.is_none() {
            MAX_PARTIAL_FRACTION
        } else {
            0.0
        };
        let mut causes = Vec::from_iter(loss);
        causes.extend(self.find_harmful_passes(max_fraction, trail)?);
        // No limit affects ptxas.
        let is_ptxas =
            self.stage_result == StageResult::BackEndOnly && base.context().is_on_device();
        if causes.is_empty()
            && !is_ptxas
            && let Some(bisection) = driver.get_pass_bisection()
        {
            causes.extend(self.search_pass_limits(bisection, trail)?);
        }
        Ok(causes)
    }

    /// The pass that `switch` disables, unless the stage step has excluded it. A pass of the host's
    /// back end is never excluded, because different IR may trigger it.
    fn get_suspected_pass<'s>(&self, switch: &'s CompilerSwitch) -> Option<&'s str> {
        let SwitchPurpose::Disables { pass, back_end } = &switch.purpose else {
            return None;
        };
        let is_host_back_end = *back_end && !self.bad.base().context().is_on_device();
        (self.stage_result == StageResult::AnyStage || is_host_back_end).then_some(pass)
    }
}

/// Finds a default whose reversal restores the speed, and adds its culprits.
fn find_changed_default(
    experiments: &SwitchExperiments,
    trail: &mut Trail,
) -> Result<Option<Cause>> {
    let base = experiments.base();
    for entry in experiments.list_restoring() {
        let SwitchPurpose::Undoes(new_default) = &entry.switch.purpose else {
            continue;
        };
        let Some(estimate) = confirm_restoration(experiments.experimenter(), entry, trail)? else {
            continue;
        };
        let cause = Cause {
            role: CauseRole::Default,
            name: new_default.join(" "),
            flags: entry.switch.to_shell_text(),
            estimate,
        };
        trail.add_culprit(to_culprit(&cause));
        let driver = base.slow_code().get_family(Endpoint::Bad).get_driver();
        let pass_switches = driver.list_pass_switches(base.context().get_code_target());
        if let Some(pass_switch) = pass_switches
            .iter()
            .find(|switch| switch.args == entry.switch.args)
            && let SwitchPurpose::Disables { pass, .. } = &pass_switch.purpose
        {
            let culprit = Culprit::new(CulpritKind::Pass, pass)
                .with_detail("it makes the code slower, and is now enabled by default");
            trail.add_culprit(Culprit {
                estimate: Some(estimate),
                ..culprit
            });
        }
        return Ok(Some(cause));
    }
    Ok(None)
}

/// The ratio of the bad endpoint to the build of `entry`, if a full comparison confirms it.
fn confirm_restoration(
    bad: &Experimenter,
    entry: &SwitchExperiment,
    trail: &mut Trail,
) -> Result<Option<Estimate>> {
    let Some(restored) = bad.build_variant(&entry.experiment.variant, trail)? else {
        return Ok(None);
    };
    let context = bad.base().context();
    context.confirm_slowdown(
        &restored,
        bad.get_base_artifact(),
        MIN_CULPRIT_FRACTION,
        trail,
    )
}

fn to_culprit(cause: &Cause) -> Culprit {
    let (kind, detail) = match cause.role {
        CauseRole::Default => (CulpritKind::Flag, "a changed default"),
        CauseRole::Harm => (CulpritKind::Pass, "it now makes the code slower"),
        CauseRole::Lost => (CulpritKind::Pass, "a lost optimisation: it no longer helps"),
    };
    Culprit {
        estimate: Some(cause.estimate),
        ..Culprit::new(kind, &cause.name).with_detail(detail)
    }
}

fn describe_cause(context: &ExplainContext, cause: &Cause) -> String {
    let [good, bad] = context.get_labels();
    let Cause {
        name,
        flags,
        estimate,
        ..
    } = cause;
    match cause.role {
        CauseRole::Default => {
            format!("A default changed: {bad} now implies {name}, and {flags} undoes it.")
        }
        CauseRole::Harm => format!("{name} makes the code slower: {bad} is fast with {flags}."),
        CauseRole::Lost => {
            let ratio = estimate.ratio.max(estimate.ratio.recip());
            format!(
                "The gain from {name} was lost: {good} is {ratio:.2}x slower with {flags}, and \
                 {bad} gains nothing from that pass."
            )
        }
    }
}

fn describe_missing_cause(experiments: &SwitchExperiments) -> String {
    let switch_count = experiments.iter_compiled().count();
    if switch_count == 0 && !experiments.base().context().can_compile() {
        return "The bundle contains no builds with passes disabled.".into();
    }
    let changed_count = experiments
        .iter_compiled()
        .filter(|entry| {
            !experiments
                .experimenter()
                .is_base_code(entry.experiment.fingerprint)
        })
        .count();
    format!(
        "No single pass causes the slowdown: of {switch_count} switches, {changed_count} changed \
         the slow code, and none was confirmed."
    )
}
