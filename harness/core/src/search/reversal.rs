//! Finds the candidate at which a step's effect ends, in an ordered range.

use itertools::Itertools;

use super::{
    Classification, ConfirmedStep, EffectTest, LogEffect, MIN_EFFECT_FRACTION, QueryResult,
    SearchAnswers, SearchInterval,
};

/// The fraction of an effect above which a smaller effect is treated as the same one.
const SAME_EFFECT_FRACTION: f64 = 2.0 / 3.0;

/// A later candidate that lacks all or most of a step's effect.
#[derive(Debug, Clone, Copy)]
pub(super) struct Reversal {
    pub candidate: usize,
    /// The effect that remains after a partial revert.
    pub remaining: Option<LogEffect>,
}

/// The first reversal of `step`, which was found in `interval`. `known_reversals` belong to other
/// steps.
pub(super) fn find_reversal(
    step: &ConfirmedStep<usize>,
    interval: &SearchInterval<usize>,
    interval_effect: LogEffect,
    known_reversals: &[Reversal],
    answers: &SearchAnswers<usize>,
) -> QueryResult<usize, Option<Reversal>> {
    let history = answers.get_history(&step.sides)?;
    if let Some(candidate) = history.reverted_at {
        return Ok(Some(Reversal {
            candidate,
            remaining: None,
        }));
    }
    // The classifier of `interval` already has answers, and suits a step that makes up most of its
    // effect.
    let dominates = step.effect.size > interval_effect.size * SAME_EFFECT_FRACTION;
    let refutation_count = interval
        .refutation_count
        .max(usize::from(history.requires_timing));
    let classifier_interval = SearchInterval {
        endpoints: if dominates {
            interval.endpoints
        } else {
            step.sides
        },
        refutation_count,
    };
    // From another step's reversal on, a good classification is no evidence about this step.
    let limit = known_reversals
        .iter()
        .map(|reversal| reversal.candidate)
        .filter(|candidate| *candidate > step.sides[1])
        .min();
    let checkpoints = history
        .checkpoints
        .iter()
        .take_while(|candidate| limit.is_none_or(|limit| **candidate < limit));
    for (index, &candidate) in checkpoints.enumerate() {
        if answers.get_classification(
            &classifier_interval,
            &candidate,
            history.checkpoints.len() - index,
        )? != Some(Classification::Good)
        {
            continue;
        }
        let remaining = match answers.get_effect_test(
            &[step.sides[0], candidate],
            step.effect.size * MIN_EFFECT_FRACTION,
        )? {
            Some(EffectTest::Refuted | EffectTest::Inconclusive) => None,
            Some(EffectTest::Confirmed(effect))
                if effect.size < step.effect.size * SAME_EFFECT_FRACTION =>
            {
                Some(effect)
            }
            Some(EffectTest::Confirmed(_)) | None => continue,
        };
        return Ok(Some(Reversal {
            candidate,
            remaining,
        }));
    }
    Ok(None)
}

/// Splits `intervals` around the decrease at `candidate`, which would otherwise cancel an adjacent
/// increase. The result is sorted, so that the latest interval is searched first.
pub(super) fn split_intervals(
    intervals: Vec<SearchInterval<usize>>,
    candidate: usize,
    answers: &SearchAnswers<usize>,
) -> Vec<SearchInterval<usize>> {
    let is_testable = |index: &usize| !answers.is_untestable(index);
    let cuts = [
        (0..candidate).rfind(is_testable),
        (candidate..usize::MAX).find(is_testable),
    ];
    let split = |SearchInterval {
                     endpoints: [from, to],
                     refutation_count,
                 }| {
        let inner_cuts = cuts
            .into_iter()
            .flatten()
            .filter(move |cut| from < *cut && *cut < to);
        let bounds = [from].into_iter().chain(inner_cuts).chain([to]);
        bounds
            .tuple_windows()
            .map(move |(from, to)| SearchInterval {
                endpoints: [from, to],
                refutation_count,
            })
    };
    intervals.into_iter().flat_map(split).sorted().collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::simulation::{SimulatedTarget, SimulationResult};
    use super::super::{RangeSearch, StepHistory};
    use super::*;

    const CHANGE_COUNT: usize = 120;

    /// A slowdown that lands at `toggles[0]`, is reverted at `toggles[1]`, lands again at
    /// `toggles[2]`, and so on.
    #[derive(Debug, Clone)]
    struct Slowdown {
        size: f64,
        toggles: Vec<usize>,
    }

    fn get_level(slowdowns: &[Slowdown], candidate: usize) -> f64 {
        let is_active = |slowdown: &&Slowdown| {
            slowdown
                .toggles
                .partition_point(|toggle| *toggle < candidate)
                % 2
                == 1
        };
        slowdowns
            .iter()
            .filter(is_active)
            .map(|slowdown| slowdown.size)
            .sum()
    }

    fn get_effective_landings(slowdowns: &[Slowdown]) -> Vec<Vec<usize>> {
        let active = slowdowns
            .iter()
            .filter(|slowdown| slowdown.toggles.len() % 2 == 1);
        active
            .map(|slowdown| vec![slowdown.toggles[slowdown.toggles.len() - 1]])
            .sorted()
            .collect()
    }

    /// Simulates a search on commits, where the change that reverts a step is known.
    fn search_commits(world: &SimulatedTarget, slowdowns: &[Slowdown]) -> SimulationResult<usize> {
        let trace_step = |sides: &[usize; 2]| {
            let mut pairs = slowdowns
                .iter()
                .flat_map(|slowdown| slowdown.toggles.iter().tuple_windows());
            let revert = pairs.find(|(landing, _)| **landing == sides[0]);
            StepHistory {
                reverted_at: revert.map(|(_, revert)| revert + 1),
                ..StepHistory::default()
            }
        };
        let level = |candidate: &usize| Some(get_level(slowdowns, *candidate));
        world.search_with_history(&RangeSearch::new(CHANGE_COUNT), level, trace_step)
    }

    /// Simulates a search on versions, where later candidates must be measured.
    fn search_versions(
        change_count: usize,
        level: impl Fn(usize) -> f64,
    ) -> SimulationResult<usize> {
        let trace_step = |sides: &[usize; 2]| StepHistory {
            checkpoints: (sides[1] + 1..change_count).collect(),
            ..StepHistory::default()
        };
        SimulatedTarget::without_errors().search_with_history(
            &RangeSearch::new(change_count),
            |index| Some(level(*index)),
            trace_step,
        )
    }

    /// Up to four slowdowns, often equally large, of which the first is in effect at the bad
    /// endpoint.
    fn generate_history(sizes: &[f64]) -> impl Strategy<Value = Vec<Slowdown>> + use<> {
        let changes = prop::sample::subsequence((0..CHANGE_COUNT).collect_vec(), 20).prop_shuffle();
        let shapes =
            prop::collection::vec((prop::sample::select(sizes.to_vec()), 1..=4usize), 1..=4);
        (changes, shapes).prop_map(|(changes, mut shapes)| {
            shapes[0].1 |= 1;
            let create_slowdown =
                |((size, toggle_count), changes): ((f64, usize), &[usize])| Slowdown {
                    size,
                    toggles: changes[..toggle_count].iter().copied().sorted().collect(),
                };
            shapes
                .into_iter()
                .zip(changes.chunks(5))
                .map(create_slowdown)
                .collect()
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 256, ..crate::create_proptest_config() })]

        /// Each size exceeds `MIN_EFFECT_FRACTION` of any total. A smaller step is refuted, and may
        /// leave the search incomplete.
        #[test]
        fn exactly_the_landings_in_effect_are_named(slowdowns in generate_history(&[0.5, 0.6])) {
            let run = search_commits(&SimulatedTarget::without_errors(), &slowdowns);
            prop_assert_eq!(run.list_changes(), get_effective_landings(&slowdowns));
            prop_assert!(run.conclusion.is_complete);
        }

        #[test]
        fn wrong_classifications_never_name_a_reverted_landing(
            slowdowns in generate_history(&[0.5, 0.5, 0.3, 0.8]),
            seed: u64
        ) {
            let run = search_commits(&SimulatedTarget::with_error_rate(0.15, seed), &slowdowns);
            let expected = get_effective_landings(&slowdowns);
            prop_assert!(
                run.list_changes()
                    .iter()
                    .all(|change| expected.contains(change))
            );
            prop_assert!(run.list_changes() == expected || !run.conclusion.is_complete);
        }

        #[test]
        fn checkpoints_reveal_the_last_landing(
            toggles in prop::sample::subsequence((0..16usize).collect_vec(), 5),
            toggle_count in prop::sample::select(vec![1, 3, 5])
        ) {
            let slowdowns = [Slowdown {
                size: 0.5,
                toggles: toggles[..toggle_count].to_vec(),
            }];
            let run = search_versions(16, |candidate| get_level(&slowdowns, candidate));
            prop_assert_eq!(run.list_changes(), get_effective_landings(&slowdowns));
        }
    }

    #[test]
    fn partially_reverted_step_keeps_its_remaining_effect() {
        let levels = [0.0, 1.0, 1.0, 1.0, 1.0, 0.3, 0.3, 1.0, 1.0];
        let run = search_versions(8, |candidate| levels[candidate]);
        let sizes = run
            .conclusion
            .steps
            .iter()
            .map(|step| (step.changes[0], step.effect.size))
            .collect_vec();
        assert_eq!(sizes, [(0, 0.3), (6, 0.7)]);
    }
}
