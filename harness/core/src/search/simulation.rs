//! Answers a search's questions from known performance levels, with random classification errors.

use std::collections::BTreeSet;

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{
    Classification, EffectTest, LogEffect, SearchAnswers, SearchConclusion, SearchQuestion,
    SearchStrategy, StepHistory,
};

pub(super) struct SimulatedTarget {
    /// The probability of a wrong classification.
    pub error_rate: f64,
    /// Each refutation lowers the error rate, as more samples would.
    pub improves_after_refutation: bool,
    pub seed: u64,
    pub parallelism: usize,
}

pub(super) struct SimulationResult<C> {
    pub conclusion: SearchConclusion<C>,
    pub built: BTreeSet<C>,
    pub round_count: usize,
    pub comparison_count: usize,
}

impl SimulatedTarget {
    pub(crate) fn without_errors() -> SimulatedTarget {
        SimulatedTarget::with_error_rate(0.0, 0)
    }

    pub(crate) fn with_error_rate(error_rate: f64, seed: u64) -> SimulatedTarget {
        SimulatedTarget {
            error_rate,
            improves_after_refutation: true,
            seed,
            parallelism: 1,
        }
    }

    /// `level` gives the logarithm of a candidate's time, or `None` if it does not build.
    pub(super) fn run_search<S: SearchStrategy>(
        &self,
        run_search: &S,
        level: impl Fn(&S::Choice) -> Option<f64>,
    ) -> SimulationResult<S::Choice> {
        self.search_with_history(run_search, level, |_| StepHistory::default())
    }

    pub(crate) fn search_with_history<S: SearchStrategy>(
        &self,
        search: &S,
        level: impl Fn(&S::Choice) -> Option<f64>,
        trace_step: impl Fn(&[S::Choice; 2]) -> StepHistory<S::Choice>,
    ) -> SimulationResult<S::Choice> {
        let mut rng = StdRng::seed_from_u64(self.seed);
        let get_increase =
            |from: &S::Choice, to: &S::Choice| level(to).unwrap() - level(from).unwrap();
        let effect = |size| LogEffect {
            size,
            low: size - 0.01,
            high: size + 0.01,
        };
        let [good, bad] = search.endpoints();
        let mut answers = SearchAnswers::new(effect(get_increase(&good, &bad)), 0.02);
        answers.parallelism = self.parallelism;
        let mut built = BTreeSet::from([good, bad]);
        let mut round_count = 0;
        let mut comparison_count = 0;
        while round_count + comparison_count < 2000 {
            match search.advance_search(&answers) {
                Ok(conclusion) => {
                    return SimulationResult {
                        conclusion,
                        built,
                        round_count,
                        comparison_count,
                    };
                }
                Err(SearchQuestion::Classify {
                    candidates,
                    interval,
                    ..
                }) => {
                    round_count += 1;
                    let [good, bad] = &interval.endpoints;
                    let error_rate = self.error_rate.powi(if self.improves_after_refutation {
                        1 + interval.refutation_count as i32
                    } else {
                        1
                    });
                    for candidate in candidates {
                        built.insert(candidate.clone());
                        if level(&candidate).is_none() {
                            answers.mark_untestable(candidate);
                            continue;
                        }
                        let is_bad = (get_increase(good, &candidate)
                            > 0.4 * get_increase(good, bad))
                            != rng.random_bool(error_rate);
                        answers.set_classification(
                            &interval,
                            candidate,
                            if is_bad {
                                Classification::Bad
                            } else {
                                Classification::Good
                            },
                        );
                    }
                }
                Err(SearchQuestion::Trace { sides }) => {
                    answers.set_history(sides.clone(), trace_step(&sides));
                }
                Err(SearchQuestion::Compare { sides, min_effect }) => {
                    comparison_count += 1;
                    built.extend(sides.clone());
                    if let Some(untestable) = sides.iter().find(|side| level(side).is_none()) {
                        answers.mark_untestable(untestable.clone());
                        continue;
                    }
                    let size = get_increase(&sides[0], &sides[1]);
                    answers.set_effect_test(
                        sides,
                        min_effect,
                        if size > min_effect {
                            EffectTest::Confirmed(effect(size))
                        } else {
                            EffectTest::Refuted
                        },
                    );
                }
            }
        }
        panic!("the search did not terminate within 2000 questions");
    }
}

impl<C> SimulationResult<C> {
    pub(super) fn list_changes(&self) -> Vec<Vec<usize>> {
        self.conclusion
            .steps
            .iter()
            .map(|step| step.changes.clone())
            .sorted()
            .collect()
    }
}
