//! Finds a pass that has no switch, by truncating the pass pipeline as with `-opt-bisect-limit`.
//!
//! Plain bisection on the limit finds the wrong pass: limit 0 is slower than either endpoint, time
//! is not monotonic in the limit, and a limit also disables the back end. So a middle-end limit is
//! combined with an unlimited back end, and limits are scanned down from the full compile to the
//! last one with the other endpoint's speed.

use perfbisect_core::compiler::{PassBisection, PassRun};
use perfbisect_core::model::{Cause, CauseRole, Endpoint, Variant};
use perfbisect_system::Result;

use super::{MIN_CULPRIT_FRACTION, PassSearch};
use crate::commands::explain::base::Experimenter;
use crate::commands::explain::query::{self, PassList};
use crate::commands::explain::stage::StageResult;
use crate::commands::explain::trail::Trail;
use crate::commands::explain::variants::cross_variants;

/// The number of limits that are compiled and timed together.
const LIMITS_PER_BATCH: usize = 8;

impl PassSearch<'_, '_> {
    pub(super) fn search_pass_limits(
        &mut self,
        bisection: &dyn PassBisection,
        trail: &mut Trail,
    ) -> Result<Option<Cause>> {
        let base = self.bad.base();
        let bad_passes = query::list_pass_runs(base, Endpoint::Bad)?;
        let mut bad_scan = LimitScan {
            experimenter: self.bad.experimenter_mut(),
            bisection,
            passes: &bad_passes,
        };
        if let Some(run) = bad_scan.find_last_transition(self.stage_result, trail)? {
            return bad_scan.confirm_transition(run, trail);
        }
        if !base.slow_code().has_same_family() {
            return Ok(None);
        }

        let good_passes = query::list_pass_runs(base, Endpoint::Good)?;
        let mut good_scan = LimitScan {
            experimenter: &mut self.good,
            bisection,
            passes: &good_passes,
        };
        let Some(run) = good_scan.find_last_transition(self.stage_result, trail)? else {
            return Ok(None);
        };
        // Low limits are always slow. Only a pass that no longer changes the code under the bad
        // compiler is a lost optimisation.
        let name = bisection.normalize_pass_name(&run.pass);
        let is_active_in_bad = bad_passes
            .runs
            .iter()
            .any(|bad_run| bad_run.changed && bisection.normalize_pass_name(&bad_run.pass) == name);
        if !run.changed || is_active_in_bad {
            return Ok(None);
        }
        good_scan.confirm_transition(run, trail)
    }
}

/// The pass limits of one endpoint.
struct LimitScan<'s, 'a> {
    experimenter: &'s mut Experimenter<'a>,
    bisection: &'s dyn PassBisection,
    passes: &'s PassList,
}

impl<'s> LimitScan<'s, '_> {
    /// The last pass run before which the code has the other endpoint's speed.
    fn find_last_transition(
        &mut self,
        stage_result: StageResult,
        trail: &mut Trail,
    ) -> Result<Option<&'s PassRun>> {
        // Every build with a disabled back end is slow, so the middle end and the back end are
        // scanned separately.
        let (mut middle_end_runs, back_end_runs): (Vec<_>, Vec<_>) = self
            .passes
            .runs
            .iter()
            .rev()
            .partition(|run| run.number <= self.passes.middle_end_count);
        if stage_result == StageResult::BackEndOnly {
            middle_end_runs.clear();
        }
        let endpoint = self.experimenter.endpoint();
        let has_other_speed = |effect_fraction: f64| match endpoint {
            Endpoint::Good => effect_fraction >= 0.7,
            Endpoint::Bad => effect_fraction <= 0.3,
        };
        for batch in middle_end_runs
            .chunks(LIMITS_PER_BATCH)
            .chain(back_end_runs.chunks(LIMITS_PER_BATCH))
        {
            let variants = batch
                .iter()
                .map(|run| self.create_variant(run.number - 1))
                .collect();
            let experiments = self.experimenter.screen_variants(variants, trail)?;
            for (&run, experiment) in batch.iter().zip(experiments) {
                if experiment.effect_fraction.is_some_and(has_other_speed) {
                    return Ok(Some(run));
                }
            }
        }
        Ok(None)
    }

    /// Compares the builds that stop just before and just after `run`.
    fn confirm_transition(&self, run: &PassRun, trail: &mut Trail) -> Result<Option<Cause>> {
        let limit = run.number - 1;
        let before = self
            .experimenter
            .build_variant(&self.create_variant(limit), trail)?;
        let after = self
            .experimenter
            .build_variant(&self.create_variant(run.number), trail)?;
        let (Some(before), Some(after)) = (before, after) else {
            return Ok(None);
        };
        let (role, [fast, slow]) = match self.experimenter.endpoint() {
            Endpoint::Good => (CauseRole::Lost, [after, before]),
            Endpoint::Bad => (CauseRole::Harm, [before, after]),
        };
        let context = self.experimenter.base().context();
        let estimate = context.confirm_slowdown(&fast, &slow, MIN_CULPRIT_FRACTION, trail)?;
        Ok(estimate.map(|estimate| Cause {
            role,
            name: self.bisection.normalize_pass_name(&run.pass),
            flags: format!("its passes stopped just before it, at -opt-bisect-limit={limit}"),
            estimate,
        }))
    }

    fn create_variant(&self, limit: usize) -> Variant {
        let context = self.experimenter.base().context();
        let mut variant = self
            .experimenter
            .create_flag_variant(&self.bisection.get_limit_flags(limit));
        // For device code the relevant back end is ptxas, which the limit does not affect.
        if limit <= self.passes.middle_end_count && !context.is_on_device() {
            variant = cross_variants(&variant, &self.experimenter.get_base_artifact().variant);
        }
        let label = context.get_label(self.experimenter.endpoint());
        variant.label = format!("{label} up to pass {limit}");
        variant
    }
}
