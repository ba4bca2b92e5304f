//! A whole search, from its endpoints to its culprits.

use perfbisect_core::model::{Culprit, Estimate, SearchOutcome, Symptom};
use perfbisect_core::search::{ConfirmedStep, EffectTest, LogEffect, SearchStrategy};
use perfbisect_system::Result;

use super::candidates::{CandidateChoice, CandidateSpace, CulpritStep, SearchResult};
use super::comparison::{BuildComparison, Difference};
use super::driver::Driver;
use super::endpoints::select_test_mode;
use super::oracle::{Oracle, TestMode};
use super::session::SearchSession;
use super::verification::verify_steps;

/// Finer culprits replace the change that contains them if they leave less than this fraction of
/// its effect unexplained.
const MAX_REMAINDER: f64 = 1.0 / 3.0;

/// Checks the endpoints, searches, verifies each step at the bad endpoint, and writes the outcome
/// and the culprits to the finding. `None` if the endpoints were not shown to differ.
pub(crate) fn bisect_candidates<C: CandidateSpace>(
    session: &mut SearchSession,
    candidates: &C,
    requested_symptom: Option<Symptom>,
) -> Result<Option<SearchResult<CandidateChoice<C>>>> {
    let Some(mode) = select_test_mode(session, candidates, requested_symptom)? else {
        return Ok(None);
    };
    let mut search = CulpritSearch {
        oracle: Oracle::new(session, mode),
        hot_functions: None,
        verifies_steps: true,
    };
    let result = search.find_ranked_steps(candidates)?;
    let finding = session.finding_mut();
    finding.culprits = result.list_culprits();
    finding.outcome = result.get_outcome();
    if finding.outcome == SearchOutcome::Inconclusive {
        session.add_note(
            "The endpoints differ, but no single change was confirmed. The effect may be \
             spread over many.",
        );
    } else if !result.is_complete {
        session.add_note(
            "The culprits account for only a part of the effect. No other change was confirmed.",
        );
    }
    Ok(Some(result))
}

/// Searches between the endpoints of `candidates` on the quantity that `session` already follows,
/// in whichever direction they differ. The finding's culprits and outcome are not changed.
/// `hot_functions`, if known, spares the profile that locates the slowdown.
pub(crate) fn find_culprits<C: CandidateSpace>(
    session: &mut SearchSession,
    candidates: &C,
    hot_functions: Option<Vec<String>>,
) -> Result<SearchResult<CandidateChoice<C>>> {
    let oracle = Oracle::new(session, TestMode::Speed);
    CulpritSearch {
        oracle,
        hot_functions,
        verifies_steps: false,
    }
    .find_ranked_steps(candidates)
}

/// What a search has in common with the searches inside its steps.
struct CulpritSearch<'s, 'a> {
    oracle: Oracle<'s, 'a>,
    hot_functions: Option<Vec<String>>,
    /// Each step must still have its effect at the bad endpoint.
    verifies_steps: bool,
}

impl CulpritSearch<'_, '_> {
    /// Sorts the steps by effect, and sets each culprit's step number and share.
    fn find_ranked_steps<C: CandidateSpace>(
        &mut self,
        candidates: &C,
    ) -> Result<SearchResult<CandidateChoice<C>>> {
        let mut result = self.find_steps(candidates, None)?;
        result
            .steps
            .sort_by(|a, b| b.step.effect.size.total_cmp(&a.step.effect.size));
        let mut total_effect = result.sum_effects();
        if let Some(endpoints) = result.endpoints.as_ref().filter(|_| !result.is_complete) {
            total_effect = total_effect.max(endpoints.get_log_ratio().abs());
        }
        for (index, CulpritStep { step, culprits }) in result.steps.iter_mut().enumerate() {
            for culprit in culprits {
                culprit.step = Some(index + 1);
                culprit.share = Some(step.effect.size / total_effect);
            }
        }
        Ok(result)
    }

    /// `outer_effect` is the signed effect of the change that `candidates` make up, if any.
    fn find_steps<C: CandidateSpace>(
        &mut self,
        candidates: &C,
        outer_effect: Option<f64>,
    ) -> Result<SearchResult<CandidateChoice<C>>> {
        let min_effect = outer_effect.map(|effect| effect.abs() / 3.0);
        let choices = candidates.create_strategy().endpoints();
        let endpoints = self
            .oracle
            .compare_choices(candidates, &choices, min_effect)?;
        let mut result = SearchResult {
            steps: Vec::new(),
            endpoints: endpoints.as_measured().cloned(),
            is_complete: matches!(endpoints, Difference::Failure(EffectTest::Refuted)),
        };
        let measured_effect = endpoints.as_measured().map(BuildComparison::get_log_ratio);
        let sign = outer_effect.or(measured_effect).map_or(1.0, f64::signum);
        let log_threshold = self.oracle.session().get_log_threshold();
        let Some(mut driver) = Driver::new(candidates, &endpoints, sign, log_threshold) else {
            return Ok(result);
        };
        driver.set_hot_functions(self.hot_functions.clone());
        let mut conclusion = driver.run_search(&mut self.oracle)?;
        if self.verifies_steps {
            verify_steps(&driver, &mut self.oracle, &mut conclusion)?;
        }
        result.is_complete = conclusion.is_complete;
        for step in &conclusion.reverted {
            let names = driver.describe_step(step)?;
            self.oracle.session().add_note(format_args!(
                "{names} had such an effect too, but no longer has it at the bad endpoint."
            ));
        }
        if !conclusion.is_complete {
            for sides in &conclusion.inconclusive {
                let [before, after] = sides.each_ref().map(|side| candidates.format_label(side));
                self.oracle.session().add_note(format_args!(
                    "A culprit may lie between {before} and {after}, which are too noisy for a \
                     verdict. Raise --budget."
                ));
            }
        }
        for step in conclusion.steps {
            result.steps.extend(self.refine_step(&driver, step)?);
        }
        Ok(result)
    }

    /// The culprits of `step`, or finer ones inside it. Empty if only code layout causes its
    /// effect.
    fn refine_step<C: CandidateSpace>(
        &mut self,
        driver: &Driver<C>,
        step: ConfirmedStep<CandidateChoice<C>>,
    ) -> Result<Vec<CulpritStep<CandidateChoice<C>>>> {
        let candidates = driver.candidates();
        let estimate = to_estimate(step.effect, driver.sign());
        let names = driver.describe_step(&step)?;
        let difference = self.oracle.compare_choices(candidates, &step.sides, None)?;
        if let Some(builds) = difference.as_measured() {
            if candidates.edits_source()
                && builds.comparison.timing.is_changed()
                && self.oracle.is_layout_effect(builds)?
            {
                self.oracle.session().add_note(format_args!(
                    "{names} gives {:.3}x, but may only have moved code: aligned builds did \
                     not confirm it.",
                    estimate.ratio
                ));
                return Ok(Vec::new());
            }
            if let Some(hot_code) = driver.find_changed_code(&builds.artifacts) {
                self.oracle
                    .session()
                    .add_note(format_args!("The code of {hot_code} changes with {names}."));
            }
        }
        // A failure has no ratio.
        let has_ratio = difference.as_measured().is_some() || !self.oracle.follows_failure();
        let mut culprits = Vec::new();
        for change in &step.changes {
            culprits.push(Culprit {
                estimate: has_ratio.then_some(estimate),
                hidden: step.is_ambiguous,
                ..candidates.describe_change(*change)?
            });
        }
        let outer = CulpritStep { step, culprits };
        if outer.step.changes.len() != 1 || matches!(difference, Difference::Untestable(_)) {
            return Ok(vec![outer]);
        }
        self.search_inside_step(driver, outer)
    }

    /// Searches the finer changes that make up the only change of `outer`.
    fn search_inside_step<C: CandidateSpace>(
        &mut self,
        driver: &Driver<C>,
        mut outer: CulpritStep<CandidateChoice<C>>,
    ) -> Result<Vec<CulpritStep<CandidateChoice<C>>>> {
        let candidates = driver.candidates();
        let artifacts = self.oracle.build_sides(candidates, &outer.step.sides)?;
        let max_remainder = outer.step.effect.size * MAX_REMAINDER;
        let mut steps = Vec::new();
        for inner in candidates.expand_change(outer.step.changes[0], artifacts.as_ref())? {
            let result = self.find_steps(&inner, Some(driver.sign() * outer.step.effect.size))?;
            let is_unchanged = |builds: &BuildComparison| builds.comparison.timing.is_unchanged();
            let is_ruled_out =
                result.is_complete || result.endpoints.as_ref().is_some_and(is_unchanged);
            if result.steps.is_empty() && !is_ruled_out {
                let name = outer.culprits[0].short_name();
                self.oracle
                    .session()
                    .add_note(format_args!("Not all parts of {name} could be ruled out."));
            }
            outer.step.effect.size -= result.sum_effects();
            steps.extend(result.steps);
            if outer.step.effect.size < max_remainder {
                break;
            }
        }
        for culprit in steps.iter_mut().flat_map(|step| &mut step.culprits) {
            culprit
                .within
                .get_or_insert_with(|| outer.culprits[0].name.clone());
        }
        if outer.step.effect.size >= max_remainder {
            steps.push(outer);
        }
        Ok(steps)
    }
}

fn to_estimate(effect: LogEffect, sign: f64) -> Estimate {
    let [ratio, from, to] =
        [effect.size, effect.low, effect.high].map(|value| (sign * value).exp());
    Estimate {
        ratio,
        interval: [from.min(to), from.max(to)],
    }
}
