//! The compiler switches that the pass and remedy steps have tried on the bad endpoint.

use itertools::Itertools;
use perfbisect_core::compiler::{self, CompilerSwitch};
use perfbisect_core::model::Endpoint;
use perfbisect_core::text;
use perfbisect_system::Result;

use super::base::{Experiment, ExperimentBase, Experimenter};
use super::trail::Trail;

/// A tier of rare switches is skipped if compiling with all of them would take longer.
const MAX_TIER_COMPILE_SECONDS: f64 = 600.0;
/// A build restores the speed if its ratio to the good endpoint is at most this.
pub(super) const MAX_RESTORED_RATIO: f64 = 1.1;
/// Screening cannot order effect fractions that differ by less.
const FRACTION_RESOLUTION: f64 = 0.15;

pub(super) struct SwitchExperiment {
    pub switch: CompilerSwitch,
    pub experiment: Experiment,
}

pub(super) struct SwitchExperiments<'a> {
    experimenter: Experimenter<'a>,
    /// In the order in which they were tried.
    entries: Vec<SwitchExperiment>,
}

impl<'a> SwitchExperiments<'a> {
    pub(super) fn new(base: &'a ExperimentBase<'a>) -> Result<Self> {
        Ok(SwitchExperiments {
            experimenter: Experimenter::new(base, Endpoint::Bad)?,
            entries: Vec::new(),
        })
    }

    pub(super) fn base(&self) -> &'a ExperimentBase<'a> {
        self.experimenter.base()
    }

    pub(crate) fn experimenter(&self) -> &Experimenter<'a> {
        &self.experimenter
    }

    pub(crate) fn experimenter_mut(&mut self) -> &mut Experimenter<'a> {
        &mut self.experimenter
    }

    /// The experiments whose switch the compiler accepts.
    pub(crate) fn iter_compiled(&self) -> impl Iterator<Item = &SwitchExperiment> {
        self.entries
            .iter()
            .filter(|entry| entry.experiment.fingerprint.is_some())
    }

    /// Screens those of `switches` that were not tried yet.
    pub(crate) fn try_switches(
        &mut self,
        mut switches: Vec<CompilerSwitch>,
        trail: &mut Trail,
    ) -> Result<()> {
        switches.retain(|switch| {
            self.entries
                .iter()
                .all(|entry| entry.switch.args != switch.args)
        });
        self.entries
            .extend(screen_switches(&mut self.experimenter, switches, trail)?);
        Ok(())
    }

    /// Tries the switches that revert the flag differences between the endpoints.
    pub(crate) fn try_reverting_switches(&mut self, trail: &mut Trail) -> Result<()> {
        let [good, bad] = self.base().context().artifacts();
        self.try_switches(
            compiler::list_reverting_switches(&good.variant, &bad.variant),
            trail,
        )
    }

    /// Tries a long list of `switches` that rarely help, unless that would take too long.
    pub(crate) fn try_rare_switches(
        &mut self,
        switches: Vec<CompilerSwitch>,
        trail: &mut Trail,
    ) -> Result<()> {
        let seconds = self.experimenter.estimate_compile_seconds(switches.len());
        if seconds <= MAX_TIER_COMPILE_SECONDS || !self.base().context().can_compile() {
            return self.try_switches(switches, trail);
        }
        trail.session_mut().add_note(format_args!(
            "{} rarer switches were not tried: compiling with them would take {}.",
            switches.len(),
            text::format_seconds(seconds)
        ));
        Ok(())
    }

    /// The experiments with at most `max_fraction` of the slowdown, the fastest first. Near ties
    /// stay in the order in which they were tried.
    pub(crate) fn list_faster_than(&self, max_fraction: f64) -> Vec<&SwitchExperiment> {
        self.entries
            .iter()
            .filter_map(|entry| Some((entry, entry.experiment.effect_fraction?)))
            .filter(|&(_, fraction)| fraction <= max_fraction)
            .sorted_by_key(|(_, fraction)| (fraction.max(0.0) / FRACTION_RESOLUTION) as u32)
            .map(|(entry, _)| entry)
            .collect()
    }

    /// The experiments that restore the speed, within the precision of screening.
    pub(crate) fn list_restoring(&self) -> Vec<&SwitchExperiment> {
        let max_fraction =
            MAX_RESTORED_RATIO.ln() / self.base().context().get_slowdown_ratio().ln();
        self.list_faster_than(max_fraction.clamp(0.12, 0.3))
    }

    pub(crate) fn has_restoring_switch(&self) -> bool {
        !self.list_restoring().is_empty()
    }
}

pub(super) fn screen_switches(
    experimenter: &mut Experimenter,
    switches: Vec<CompilerSwitch>,
    trail: &mut Trail,
) -> Result<Vec<SwitchExperiment>> {
    let variants = switches
        .iter()
        .map(|switch| experimenter.create_switch_variant(switch))
        .collect();
    let experiments = experimenter.screen_variants(variants, trail)?;
    Ok(switches
        .into_iter()
        .zip(experiments)
        .map(|(switch, experiment)| SwitchExperiment { switch, experiment })
        .collect())
}
