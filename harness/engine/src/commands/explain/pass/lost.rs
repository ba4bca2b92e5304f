//! Finds a lost optimisation: a pass whose switch slows the good endpoint, but has no effect on the
//! bad one.

use std::ops::Range;

use itertools::Itertools;
use perfbisect_core::model::{Cause, CauseRole};
use perfbisect_system::Result;

use super::PassSearch;
use crate::commands::explain::base::Experiment;
use crate::commands::explain::switches::{SwitchExperiment, screen_switches};
use crate::commands::explain::trail::Trail;

/// The maximum number of switches that get a full comparison.
const MAX_CONFIRMED_SWITCHES: usize = 2;

/// In which way a switch has no effect on the bad endpoint.
#[derive(Clone, Copy)]
pub(super) enum Ineffective {
    SameCode,
    /// It changes the code, but not its time.
    SameTime,
}

impl Ineffective {
    /// The effect fractions that such a switch must give the good endpoint.
    fn get_required_fractions(self) -> Range<f64> {
        match self {
            Ineffective::SameCode => 0.35..f64::INFINITY,
            // Slow code masks the loss of many optimisations, so the time must match closely.
            Ineffective::SameTime => 0.8..1.25,
        }
    }
}

impl PassSearch<'_, '_> {
    pub(super) fn find_lost_optimisation(
        &mut self,
        kind: Ineffective,
        trail: &mut Trail,
    ) -> Result<Option<Cause>> {
        let base = self.bad.base();
        if !base.slow_code().has_same_family() {
            return Ok(None);
        }
        let switches = self
            .bad
            .iter_compiled()
            .filter(|entry| self.get_suspected_pass(&entry.switch).is_some())
            .filter(|entry| self.is_ineffective(&entry.experiment, kind))
            .map(|entry| entry.switch.clone())
            .collect();
        let required_fractions = kind.get_required_fractions();
        let closest_entries = screen_switches(&mut self.good, switches, trail)?
            .into_iter()
            .filter_map(|entry| Some((entry.experiment.effect_fraction?, entry)))
            .filter(|(fraction, _)| required_fractions.contains(fraction))
            .sorted_by_key(|(fraction, _)| ((fraction - 1.0).abs() / 0.25) as u32)
            .take(MAX_CONFIRMED_SWITCHES);
        let good = self.good.get_base_artifact();
        let min_fraction = 0.9 * required_fractions.start;
        for (_, SwitchExperiment { switch, experiment }) in closest_entries {
            if let Some(pass) = self.get_suspected_pass(&switch)
                && let Some(slowed) = self.good.build_variant(&experiment.variant, trail)?
                && let Some(estimate) =
                    base.context()
                        .confirm_slowdown(good, &slowed, min_fraction, trail)?
            {
                let flags = switch.to_shell_text();
                return Ok(Some(Cause {
                    role: CauseRole::Lost,
                    name: pass.into(),
                    flags,
                    estimate,
                }));
            }
        }
        Ok(None)
    }

    fn is_ineffective(&self, experiment: &Experiment, kind: Ineffective) -> bool {
        let is_same_code = self.bad.experimenter().is_base_code(experiment.fingerprint);
        let is_same_time = experiment
            .effect_fraction
            .is_some_and(|fraction| (fraction - 1.0).abs() < 0.15);
        match kind {
            Ineffective::SameCode => is_same_code,
            Ineffective::SameTime => !is_same_code && is_same_time,
        }
    }
}
