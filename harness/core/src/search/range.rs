//! The search for steps in an ordered range: commits, versions, passes.

use std::cmp::Reverse;
use std::ops::Bound::Excluded;

use itertools::Itertools;

use super::reversal::{find_reversal, split_intervals};
use super::{
    Classification, ConfirmedStep, EffectTest, MAX_REFUTATIONS, MIN_EFFECT_FRACTION, QueryResult,
    SearchAnswers, SearchConclusion, SearchInterval, SearchQuestion, SearchStrategy,
};

/// With this many untestable candidates in an interval, the search stops probing between them.
const MAX_UNTESTABLE: usize = 24;
/// The lower bound of a change's weight.
const MIN_WEIGHT: f64 = 1e-3;
/// Above this many changes, computing a weight for each costs more than it saves.
const MAX_WEIGHTED_CHANGES: usize = 4096;

/// Searches changes that apply in order. A choice is the number of changes applied, so change `k`
/// leads from choice `k` to `k + 1`.
#[derive(Debug, Clone)]
pub struct RangeSearch {
    /// For each candidate, the total weight of the changes before it.
    cumulative_weights: Vec<f64>,
}

impl RangeSearch {
    pub fn new(change_count: usize) -> RangeSearch {
        RangeSearch::from_weights(std::iter::repeat_n(1.0, change_count))
    }

    /// `weights` are the changes' relative probabilities of being a culprit. An improbable culprit
    /// is still found, in more rounds.
    fn from_weights(weights: impl IntoIterator<Item = f64>) -> RangeSearch {
        let mut cumulative_weights = vec![0.0];
        for weight in weights {
            cumulative_weights
                .push(cumulative_weights[cumulative_weights.len() - 1] + weight.max(MIN_WEIGHT));
        }
        RangeSearch { cumulative_weights }
    }

    /// The closest pair of candidates that are classified as good and bad.
    fn narrow_interval(
        &self,
        interval: &SearchInterval<usize>,
        answers: &SearchAnswers<usize>,
    ) -> QueryResult<usize, [usize; 2]> {
        let list_classified_as = |classification| {
            answers
                .list_classified(interval)
                .filter(move |entry| entry.1 == classification)
                .map(|entry| *entry.0)
        };
        // Checkpoints may lie outside the endpoints.
        let bad = list_classified_as(Classification::Bad).fold(interval.endpoints[1], usize::min);
        let good = list_classified_as(Classification::Good)
            .filter(|good| *good < bad)
            .max()
            .unwrap_or(interval.endpoints[0]);
        let candidates = self.select_candidates([good, bad], answers);
        if candidates.is_empty() {
            return Ok([good, bad]);
        }
        Err(SearchQuestion::Classify {
            candidates,
            interval: interval.clone(),
            remaining_rounds: super::count_halvings(bad - good),
        })
    }

    fn select_candidates(
        &self,
        [good, bad]: [usize; 2],
        answers: &SearchAnswers<usize>,
    ) -> Vec<usize> {
        let untestable = answers
            .untestable_candidates()
            .range((Excluded(good), Excluded(bad)))
            .copied()
            .collect_vec();
        if untestable.len() <= 2 {
            let fractions = (1..=answers.parallelism)
                .map(|index| index as f64 / (answers.parallelism + 1) as f64);
            return fractions
                .filter_map(|fraction| self.find_split([good, bad], fraction, answers))
                .unique()
                .collect();
        }
        // Untestable candidates are usually contiguous. Find the boundaries of that range before
        // probing inside it.
        let is_at_edge = |&(from, to): &(usize, usize)| from == good || to == bad;
        let probes_inside = untestable.len() < MAX_UNTESTABLE;
        [good]
            .into_iter()
            .chain(untestable)
            .chain([bad])
            .tuple_windows()
            .filter(|(from, to)| to - from > 1)
            .filter(|gap| probes_inside || is_at_edge(gap))
            .sorted_by_key(|gap @ (from, to)| Reverse((is_at_edge(gap), to - from)))
            .take(answers.parallelism)
            .map(|(from, to)| from.midpoint(to))
            .collect()
    }

    /// The testable candidate whose cumulative weight is closest to `fraction` of the interval's.
    fn find_split(
        &self,
        [good, bad]: [usize; 2],
        fraction: f64,
        answers: &SearchAnswers<usize>,
    ) -> Option<usize> {
        let target_weight = self.cumulative_weights[good]
            + fraction * (self.cumulative_weights[bad] - self.cumulative_weights[good]);
        let get_distance =
            |candidate: &usize| (self.cumulative_weights[*candidate] - target_weight).abs();
        (good + 1..bad)
            .filter(|candidate| !answers.is_untestable(candidate))
            .min_by(|a, b| get_distance(a).total_cmp(&get_distance(b)))
    }
}

impl SearchStrategy for RangeSearch {
    type Choice = usize;

    fn endpoints(&self) -> [usize; 2] {
        [0, self.cumulative_weights.len() - 1]
    }

    /// An effect that a pair of adjacent candidates does not explain must lie before or after them.
    /// One rule therefore finds a second step and recovers from a wrong classification: compare the
    /// endpoints of both subintervals, and search those that differ. A step counts only if its
    /// effect persists at the bad endpoint.
    fn advance_search(
        &self,
        answers: &SearchAnswers<usize>,
    ) -> QueryResult<usize, SearchConclusion<usize>> {
        let mut conclusion = SearchConclusion::new();
        let mut pending = vec![SearchInterval {
            endpoints: self.endpoints(),
            refutation_count: 0,
        }];
        let mut skipped = Vec::new();
        let mut reversals = Vec::new();
        let mut total_refutations = 0;
        while let Some(unexplained) = conclusion.get_unexplained_effect(answers)
            && total_refutations < MAX_REFUTATIONS
            && let Some(interval) = pending.pop()
        {
            // On top of a slowdown that is reverted later, a culprit's ratio is far smaller than at
            // the bad endpoint.
            let dilution = if conclusion.reverted.is_empty() {
                1.0
            } else {
                MIN_EFFECT_FRACTION
            };
            let min_effect = dilution * unexplained / (pending.len() + 2).max(3) as f64;
            let interval_test = if interval.endpoints == self.endpoints() {
                Some(EffectTest::Confirmed(answers.total_effect))
            } else {
                answers.get_effect_test(&interval.endpoints, min_effect)?
            };
            let Some(EffectTest::Confirmed(effect)) = interval_test else {
                conclusion.add_if_inconclusive(interval_test, interval.endpoints);
                skipped.push(interval);
                continue;
            };
            let sides = self.narrow_interval(&interval, answers)?;
            let step_test = if sides == interval.endpoints {
                Some(EffectTest::Confirmed(effect))
            } else {
                answers.get_effect_test(&sides, effect.size * MIN_EFFECT_FRACTION)?
            };
            let mut refutation_count = interval.refutation_count;
            let mut reversal = None;
            if let Some(EffectTest::Confirmed(step_effect)) = step_test {
                let changes = (sides[0]..sides[1]).collect_vec();
                let step = ConfirmedStep {
                    sides,
                    is_ambiguous: changes.len() > 1,
                    changes,
                    effect: step_effect,
                };
                reversal = find_reversal(&step, &interval, effect, &reversals, answers)?;
                match reversal.map_or(Some(step_effect), |reversal| reversal.remaining) {
                    Some(effect) => conclusion.steps.push(ConfirmedStep { effect, ..step }),
                    None => conclusion.reverted.push(step),
                }
                // The unexplained effect has shrunk, so the skipped intervals are tested again with
                // a lower minimum.
                pending.splice(..0, skipped.drain(..));
            } else {
                conclusion.add_if_inconclusive(step_test, sides);
                total_refutations += 1;
                refutation_count += 1;
            }
            pending.extend(list_remainders(interval.endpoints, sides, refutation_count));
            if let Some(reversal) = reversal {
                pending = split_intervals(pending, reversal.candidate, answers);
                reversals.push(reversal);
            }
        }
        Ok(conclusion.set_completeness(answers, total_refutations == MAX_REFUTATIONS))
    }

    fn set_weights(&mut self, weight: &mut dyn FnMut([&usize; 2]) -> f64) {
        let [_, change_count] = self.endpoints();
        if change_count <= MAX_WEIGHTED_CHANGES {
            *self = RangeSearch::from_weights(
                (0..change_count).map(|change| weight([&change, &(change + 1)])),
            );
        }
    }
}

/// The non-empty parts of the interval `endpoints` before and after `sides`, the shorter one first.
fn list_remainders(
    endpoints: [usize; 2],
    sides: [usize; 2],
    refutation_count: usize,
) -> impl Iterator<Item = SearchInterval<usize>> {
    [[endpoints[0], sides[0]], [sides[1], endpoints[1]]]
        .into_iter()
        .filter(|[from, to]| from < to)
        .sorted_by_key(|[from, to]| to - from)
        .map(move |endpoints| SearchInterval {
            endpoints,
            refutation_count,
        })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::simulation::SimulatedTarget;
    use super::super::{LogEffect, StepHistory};
    use super::*;

    fn simulate_steps(simulate_steps: &[(usize, f64)]) -> impl Fn(&usize) -> Option<f64> {
        |candidate| {
            Some(
                simulate_steps
                    .iter()
                    .filter(|step| step.0 < *candidate)
                    .map(|step| step.1)
                    .sum(),
            )
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 96, ..crate::create_proptest_config() })]

        #[test]
        fn one_step_takes_logarithmic_rounds(count in 1..600usize, culprit: prop::sample::Index) {
            let culprit = culprit.index(count);
            let run = SimulatedTarget::without_errors()
                .run_search(&RangeSearch::new(count), simulate_steps(&[(culprit, 0.2)]));
            prop_assert_eq!(run.list_changes(), [[culprit]]);
            prop_assert!(run.conclusion.is_complete && run.comparison_count <= 1);
            prop_assert!(run.round_count <= super::super::count_halvings(count));
        }

        #[test]
        fn parallelism_reduces_rounds(culprit in 0..256usize) {
            let run = SimulatedTarget {
                parallelism: 3,
                ..SimulatedTarget::without_errors()
            }
            .run_search(&RangeSearch::new(256), simulate_steps(&[(culprit, 0.2)]));
            prop_assert_eq!(run.list_changes(), [[culprit]]);
            prop_assert!(run.round_count <= 4);
        }

        #[test]
        fn search_recovers_from_wrong_classifications(culprit in 0..256usize, seed: u64) {
            let run = SimulatedTarget::with_error_rate(0.15, seed)
                .run_search(&RangeSearch::new(256), simulate_steps(&[(culprit, 0.05)]));
            prop_assert_eq!(run.list_changes(), [[culprit]]);
        }

        #[test]
        fn random_classifications_never_give_a_wrong_culprit(culprit in 0..256usize, seed: u64) {
            let target = SimulatedTarget {
                improves_after_refutation: false,
                ..SimulatedTarget::with_error_rate(0.5, seed)
            };
            let run = target.run_search(&RangeSearch::new(256), simulate_steps(&[(culprit, 0.05)]));
            prop_assert!(
                run.list_changes() == [[culprit]]
                    || run.list_changes().is_empty() && !run.conclusion.is_complete
            );
        }

        #[test]
        fn every_step_is_found_with_its_size(
            planted in prop::collection::btree_map(0..200usize, 0.1..0.3f64, 1..4),
            seed: u64
        ) {
            let planted = planted.into_iter().collect_vec();
            let run = SimulatedTarget::with_error_rate(0.03, seed)
                .run_search(&RangeSearch::new(200), simulate_steps(&planted));
            prop_assert_eq!(
                run.list_changes(),
                planted.iter().map(|step| [step.0]).collect_vec()
            );
            for step in run.conclusion.steps {
                let size = planted
                    .iter()
                    .find(|planted| planted.0 == step.changes[0])
                    .unwrap()
                    .1;
                prop_assert!((step.effect.size - size).abs() < 1e-9);
            }
        }

        #[test]
        fn untestable_candidates_give_exactly_the_range_that_they_hide(
            culprit in 0..100usize,
            untestable in prop::collection::btree_set(1..100usize, 0..40)
        ) {
            let level = |candidate: &usize| {
                simulate_steps(&[(culprit, 0.2)])(candidate)
                    .filter(|_| !untestable.contains(candidate))
            };
            let good = (0..=culprit)
                .rfind(|candidate| !untestable.contains(candidate))
                .unwrap();
            let bad = (culprit + 1..)
                .find(|candidate| !untestable.contains(candidate))
                .unwrap();
            prop_assert_eq!(
                SimulatedTarget::without_errors()
                    .run_search(&RangeSearch::new(100), level)
                    .list_changes(),
                [(good..bad).collect_vec()]
            );
        }

        #[test]
        fn weights_change_the_round_count_but_not_the_culprit(
            culprit in 0..512usize,
            suspect in 0..64usize
        ) {
            let mut range = RangeSearch::new(512);
            range.set_weights(&mut |[change, _]| f64::from(change % 64 == suspect));
            let run = SimulatedTarget::without_errors()
                .run_search(&range, simulate_steps(&[(culprit, 0.2)]));
            prop_assert_eq!(run.list_changes(), [[culprit]]);
            prop_assert!(culprit % 64 != suspect || run.round_count <= 6);
        }
    }

    #[test]
    fn long_untestable_range_is_not_scanned_linearly() {
        let level = |index: &usize| {
            simulate_steps(&[(500, 0.2)])(index).filter(|_| !(300..700).contains(index))
        };
        let run = SimulatedTarget::without_errors().run_search(&RangeSearch::new(1000), level);
        assert_eq!(run.conclusion.steps[0].sides, [299, 700]);
        assert!(run.round_count < 50, "{} probes", run.round_count);
    }

    #[test]
    fn fixed_slowdown_is_skipped() {
        let run = SimulatedTarget::without_errors().run_search(
            &RangeSearch::new(64),
            simulate_steps(&[(3, 0.3), (9, -0.3), (50, 0.2)]),
        );
        assert_eq!(run.list_changes(), [[50]]);
    }

    #[test]
    fn effect_overestimated_by_noise_counts_as_explained() {
        let mut answers = SearchAnswers::new(
            LogEffect {
                size: 0.4,
                low: 0.2,
                high: 0.6,
            },
            0.02,
        );
        let conclusion = loop {
            match RangeSearch::new(2).advance_search(&answers) {
                Ok(conclusion) => break conclusion,
                Err(SearchQuestion::Classify { interval, .. }) => {
                    answers.set_classification(&interval, 1, Classification::Good);
                }
                Err(SearchQuestion::Trace { sides }) => {
                    answers.set_history(sides, StepHistory::default());
                }
                Err(SearchQuestion::Compare { sides, min_effect }) => {
                    let step = EffectTest::Confirmed(LogEffect {
                        size: 0.25,
                        low: 0.2,
                        high: 0.3,
                    });
                    answers.set_effect_test(
                        sides,
                        min_effect,
                        if sides == [1, 2] {
                            step
                        } else {
                            EffectTest::Refuted
                        },
                    );
                }
            }
        };
        assert!(conclusion.is_complete && conclusion.steps.len() == 1);
    }

    #[test]
    fn gradual_slowdown_has_no_culprit() {
        let run = SimulatedTarget::without_errors()
            .run_search(&RangeSearch::new(100), |index| Some(*index as f64 * 0.002));
        assert!(run.list_changes().is_empty() && !run.conclusion.is_complete);
    }
}
