//! Finds a pass that makes the bad endpoint slower.

use itertools::Itertools;
use perfbisect_core::model::{Cause, CauseRole};
use perfbisect_system::Result;

use super::{PassSearch, confirm_restoration};
use crate::commands::explain::switches::SwitchExperiment;
use crate::commands::explain::trail::Trail;

/// A pass, and the experiment that disables it.
#[derive(Clone, Copy)]
struct SuspectedPass<'e> {
    name: &'e str,
    entry: &'e SwitchExperiment,
}

impl PassSearch<'_, '_> {
    /// Confirms the passes whose switch restores the speed. If there is no such switch, tries the
    /// fastest one that leaves at most `max_fraction` of the slowdown.
    pub(super) fn find_harmful_passes(
        &self,
        max_fraction: f64,
        trail: &mut Trail,
    ) -> Result<Vec<Cause>> {
        let mut entries = self.bad.list_restoring();
        if entries.is_empty() {
            entries = self.bad.list_faster_than(max_fraction);
            entries.truncate(1);
        }
        let mut suspects = entries
            .into_iter()
            .filter_map(|entry| {
                Some(SuspectedPass {
                    name: self.get_suspected_pass(&entry.switch)?,
                    entry,
                })
            })
            .unique_by(|suspect| suspect.name)
            .collect_vec();
        if suspects.len() > 1 {
            suspects = self.narrow_suspects(suspects, trail)?;
        }
        let mut causes = Vec::new();
        for SuspectedPass { name, entry } in suspects {
            if let Some(estimate) = confirm_restoration(self.bad.experimenter(), entry, trail)? {
                let flags = entry.switch.to_shell_text();
                causes.push(Cause {
                    role: CauseRole::Harm,
                    name: name.into(),
                    flags,
                    estimate,
                });
            }
        }
        Ok(causes)
    }

    /// Many switches restore the speed only by removing the input of the harmful pass. So this
    /// prefers passes that change no code under the good compiler, and then the pass without which
    /// the code is most similar to the good endpoint's.
    fn narrow_suspects<'e>(
        &self,
        suspects: Vec<SuspectedPass<'e>>,
        trail: &mut Trail,
    ) -> Result<Vec<SuspectedPass<'e>>> {
        let newly_active = self.select_newly_active(&suspects)?;
        let (candidates, max_count) = if newly_active.is_empty() {
            (suspects, 1)
        } else {
            (newly_active, 2)
        };
        let slow_code = self.bad.base().slow_code();
        let mut distances = Vec::new();
        for suspect in candidates {
            let variant = &suspect.entry.experiment.variant;
            if let Some(restored) = self.bad.experimenter().build_variant(variant, trail)? {
                let distance =
                    slow_code.get_code_distance(self.good.get_base_artifact(), &restored)?;
                distances.push((distance, suspect));
            }
        }
        distances.sort_by_key(|&(distance, _)| distance);
        Ok(distances
            .into_iter()
            .take(max_count)
            .map(|(_, suspect)| suspect)
            .collect())
    }

    /// The `suspects` whose switch does not change the good endpoint's slow code.
    fn select_newly_active<'e>(
        &self,
        suspects: &[SuspectedPass<'e>],
    ) -> Result<Vec<SuspectedPass<'e>>> {
        if !self.bad.base().slow_code().has_same_family() {
            return Ok(Vec::new());
        }
        let variants = suspects
            .iter()
            .map(|suspect| self.good.create_switch_variant(&suspect.entry.switch));
        let fingerprints = self.good.fingerprint_variants(&variants.collect_vec())?;
        Ok(suspects
            .iter()
            .zip(fingerprints)
            .filter(|&(_, fingerprint)| self.good.is_base_code(fingerprint))
            .map(|(&suspect, _)| suspect)
            .collect())
    }
}
