//! The search for minimal subsets: flags, hunks, files, annotations.

use itertools::Itertools;

use super::{
    Classification, ConfirmedStep, EffectTest, LogEffect, MAX_REFUTATIONS, MIN_EFFECT_FRACTION,
    QueryResult, SearchAnswers, SearchConclusion, SearchInterval, SearchStrategy,
};

/// Change indices in ascending order, so that the changes apply in their original order.
type ChangeSet = Vec<usize>;

/// After this many consecutive untestable sets, the remaining changes count as inseparable.
const MAX_UNTESTABLE: usize = 64;
/// A larger set remains because too few of its subsets build, not because all its changes are
/// needed.
const MAX_INTERACTING_CHANGES: usize = 16;

/// Searches changes that apply in any combination.
#[derive(Debug, Clone)]
pub struct SubsetSearch {
    /// Each change's cluster.
    clusters: Vec<usize>,
}

impl SubsetSearch {
    pub fn new(change_count: usize) -> SubsetSearch {
        SubsetSearch::from_clusters((0..change_count).collect())
    }

    /// `clusters` has a cluster index for each change. Changes in one cluster may build only
    /// together, and are separated last.
    pub fn from_clusters(clusters: Vec<usize>) -> SubsetSearch {
        SubsetSearch { clusters }
    }

    /// The subsets of `undecided` to test, coarsest first: halves, quarters and so on, and finally
    /// all pairs.
    fn list_partitions(&self, undecided: &[usize]) -> impl Iterator<Item = ChangeSet> {
        let by_cluster = undecided
            .iter()
            .copied()
            .sorted_by_key(|change| self.clusters[*change])
            .collect_vec();
        let clusters = by_cluster
            .chunk_by(|a, b| self.clusters[*a] == self.clusters[*b])
            .map(<[_]>::to_vec);
        let singles = by_cluster.iter().map(|change| vec![*change]).collect_vec();
        split_in_halves(clusters.collect())
            .chain(split_in_halves(singles))
            .chain(by_cluster.into_iter().combinations(2))
    }

    /// Grows the lower set and shrinks the upper one until no testable set lies between them.
    fn isolate_difference(
        &self,
        [mut low, mut high]: [ChangeSet; 2],
        interval: &SearchInterval<ChangeSet>,
        answers: &SearchAnswers<ChangeSet>,
    ) -> QueryResult<ChangeSet, [ChangeSet; 2]> {
        'narrowed: loop {
            let undecided = subtract_changes(&high, &low);
            let partitions = self
                .list_partitions(&undecided)
                .filter(|partition| !partition.is_empty() && partition.len() < undecided.len());
            let from = low.clone();
            let to = high.clone();
            let sets = partitions
                .flat_map(|partition| {
                    [
                        add_changes(&from, &partition),
                        subtract_changes(&to, &partition),
                    ]
                })
                .unique();
            for set in sets.take(MAX_UNTESTABLE) {
                match answers.get_classification(
                    interval,
                    &set,
                    super::count_halvings(undecided.len()) + 1,
                )? {
                    Some(Classification::Good) => low = set,
                    Some(Classification::Bad) => high = set,
                    None => continue,
                }
                continue 'narrowed;
            }
            return Ok([low, high]);
        }
    }

    /// Isolates one necessary change after another, until those found show the effect alone. `None`
    /// after a wrong classification.
    fn find_sufficient_set(
        &self,
        interval: &SearchInterval<ChangeSet>,
        effect: LogEffect,
        answers: &SearchAnswers<ChangeSet>,
    ) -> QueryResult<ChangeSet, Option<ChangeSet>> {
        let [mut needed, mut bad] = interval.endpoints.clone();
        loop {
            let sides = self.isolate_difference([needed.clone(), bad], interval, answers)?;
            needed = add_changes(&needed, &subtract_changes(&sides[1], &sides[0]));
            if answers.get_classification(interval, &needed, 1)? == Some(Classification::Bad) {
                return Ok(Some(needed));
            }
            // Within a set that was wrongly classified as bad, every change in turn would appear to
            // be necessary.
            if let Some(EffectTest::Refuted | EffectTest::Inconclusive) =
                answers.get_effect_test(&sides, effect.size * MIN_EFFECT_FRACTION)?
            {
                return Ok(None);
            }
            [_, bad] = sides;
        }
    }

    /// Confirms by full comparisons that `set` has the effect, and that removing any one change
    /// reduces it.
    fn confirm_minimal_set(
        &self,
        endpoints: &[ChangeSet; 2],
        total_effect: LogEffect,
        mut set: ChangeSet,
        answers: &SearchAnswers<ChangeSet>,
    ) -> QueryResult<ChangeSet, Confirmation> {
        'dropped: loop {
            let sides = [endpoints[0].clone(), set.clone()];
            let min_effect = total_effect.size * MIN_EFFECT_FRACTION;
            let test = if sides == *endpoints {
                Some(EffectTest::Confirmed(total_effect))
            } else {
                answers.get_effect_test(&sides, min_effect)?
            };
            let effect = match test {
                Some(EffectTest::Confirmed(effect)) => effect,
                Some(EffectTest::Inconclusive) => return Ok(Confirmation::Inconclusive(sides)),
                _ => return Ok(Confirmation::Refuted),
            };
            let changes = subtract_changes(&set, &endpoints[0]);
            if (2..=MAX_INTERACTING_CHANGES).contains(&changes.len()) {
                for change in &changes {
                    let without = subtract_changes(&set, &[*change]);
                    let min_effect = min_effect / changes.len() as f64;
                    if let Some(EffectTest::Refuted | EffectTest::Inconclusive) =
                        answers.get_effect_test(&[without.clone(), set.clone()], min_effect)?
                    {
                        set = without;
                        continue 'dropped;
                    }
                }
            }
            return Ok(Confirmation::Confirmed(ConfirmedStep {
                sides,
                is_ambiguous: changes.len() > MAX_INTERACTING_CHANGES,
                changes,
                effect,
            }));
        }
    }
}

enum Confirmation {
    Confirmed(ConfirmedStep<ChangeSet>),
    Refuted,
    Inconclusive([ChangeSet; 2]),
}

impl SearchStrategy for SubsetSearch {
    type Choice = ChangeSet;

    fn endpoints(&self) -> [ChangeSet; 2] {
        [Vec::new(), (0..self.clusters.len()).collect()]
    }

    fn remove_changes(&self, changes: &[usize]) -> Option<ChangeSet> {
        Some(subtract_changes(&self.endpoints()[1], changes))
    }

    fn advance_search(
        &self,
        answers: &SearchAnswers<ChangeSet>,
    ) -> QueryResult<ChangeSet, SearchConclusion<ChangeSet>> {
        let mut conclusion = SearchConclusion::new();
        let mut interval = SearchInterval {
            endpoints: self.endpoints(),
            refutation_count: 0,
        };
        let mut effect = answers.total_effect;
        while interval.refutation_count < MAX_REFUTATIONS {
            let confirmation = match self.find_sufficient_set(&interval, effect, answers)? {
                Some(set) => self.confirm_minimal_set(&interval.endpoints, effect, set, answers)?,
                None => Confirmation::Refuted,
            };
            let step = match confirmation {
                Confirmation::Confirmed(step) => step,
                failed => {
                    if let Confirmation::Inconclusive(sides) = failed {
                        // Another attempt would reach the same suspect and take as long.
                        if conclusion.inconclusive.contains(&sides) {
                            break;
                        }
                        conclusion.inconclusive.push(sides);
                    }
                    interval.refutation_count += 1;
                    continue;
                }
            };
            // The other changes are tested even if no effect is unexplained: two changes may each
            // suffice for the same slowdown.
            let [good, bad] = interval.endpoints.clone();
            let others = [good, subtract_changes(&bad, &step.changes)];
            let on_top = [step.sides[1].clone(), bad];
            conclusion.steps.push(step);
            if others[0] == others[1] {
                break;
            }
            let unexplained = conclusion.get_unexplained_effect(answers);
            let min_effect = unexplained.unwrap_or(effect.size) / 3.0;
            let mut test = answers.get_effect_test(&others, min_effect)?;
            interval.endpoints = others;
            if unexplained.is_some() && !matches!(test, Some(EffectTest::Confirmed(_))) {
                // The other changes may have an effect, or build at all, only together with the
                // step.
                test = answers.get_effect_test(&on_top, min_effect)?;
                conclusion.add_if_inconclusive(test, on_top.clone());
                interval.endpoints = on_top;
            }
            let Some(EffectTest::Confirmed(remaining_effect)) = test else {
                break;
            };
            effect = remaining_effect;
        }
        Ok(conclusion.set_completeness(answers, interval.refutation_count == MAX_REFUTATIONS))
    }
}

/// The halves of `units`, then their quarters, and so on down to single units.
fn split_in_halves(units: Vec<ChangeSet>) -> impl Iterator<Item = ChangeSet> {
    let count = units.len();
    (1..=super::count_halvings(count))
        .flat_map(|depth| (0..1 << depth).map(move |index| (depth, index)))
        .map(move |(depth, index)| {
            units[(index * count) >> depth..((index + 1) * count) >> depth].concat()
        })
}

fn add_changes(set: &[usize], added: &[usize]) -> ChangeSet {
    set.iter().chain(added).copied().sorted().dedup().collect()
}

fn subtract_changes(set: &[usize], removed: &[usize]) -> ChangeSet {
    let removed: std::collections::BTreeSet<_> = removed.iter().collect();
    set.iter()
        .filter(|change| !removed.contains(change))
        .copied()
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::simulation::SimulatedTarget;
    use super::*;

    /// Each cause adds 0.2 if the set contains all its changes.
    fn simulate_causes(simulate_causes: &[&[usize]]) -> impl Fn(&ChangeSet) -> Option<f64> {
        |set| {
            Some(
                0.2 * simulate_causes
                    .iter()
                    .filter(|cause| cause.iter().all(|change| set.contains(change)))
                    .count() as f64,
            )
        }
    }

    fn generate_distinct(count: usize, change_count: usize) -> impl Strategy<Value = ChangeSet> {
        prop::sample::subsequence((0..change_count).collect_vec(), count).prop_shuffle()
    }

    fn to_sorted(set: &[usize]) -> ChangeSet {
        add_changes(set, &[])
    }

    #[test]
    fn one_culprit_takes_few_builds() {
        for (count, builds) in [(1, 2), (2, 4), (64, 12), (200, 16)] {
            for culprit in 0..count {
                let run = SimulatedTarget::without_errors()
                    .run_search(&SubsetSearch::new(count), simulate_causes(&[&[culprit]]));
                assert_eq!(run.list_changes(), [[culprit]]);
                assert!(
                    run.built.len() <= builds,
                    "{} builds for {culprit} of {count}",
                    run.built.len()
                );
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..crate::create_proptest_config() })]

        #[test]
        fn an_interacting_pair_takes_at_most_24_builds(pair in generate_distinct(2, 64)) {
            let run = SimulatedTarget::without_errors()
                .run_search(&SubsetSearch::new(64), simulate_causes(&[&pair]));
            prop_assert_eq!(run.list_changes(), [to_sorted(&pair)]);
            prop_assert!(run.built.len() <= 24);
        }

        #[test]
        fn independent_causes_are_separate_steps(picked in generate_distinct(3, 40)) {
            let run = SimulatedTarget::without_errors().run_search(
                &SubsetSearch::new(40),
                simulate_causes(&[&picked[..1], &picked[1..]]),
            );
            prop_assert_eq!(
                run.list_changes(),
                [to_sorted(&picked[..1]), to_sorted(&picked[1..])]
                    .into_iter()
                    .sorted()
                    .collect_vec()
            );
            prop_assert!(run.conclusion.is_complete);
        }

        #[test]
        fn redundant_causes_are_both_found(pair in generate_distinct(2, 40)) {
            let level = |set: &ChangeSet| {
                Some(0.2 * f64::from(pair.iter().any(|change| set.contains(change))))
            };
            prop_assert_eq!(
                SimulatedTarget::without_errors()
                    .run_search(&SubsetSearch::new(40), level)
                    .list_changes()
                    .concat(),
                to_sorted(&pair)
            );
        }

        #[test]
        fn search_recovers_from_wrong_classifications(cause in (1..3usize).prop_flat_map(|size| generate_distinct(size, 32)), seed: u64) {
            let run = SimulatedTarget::with_error_rate(0.1, seed)
                .run_search(&SubsetSearch::new(32), simulate_causes(&[&cause]));
            prop_assert_eq!(run.list_changes(), [to_sorted(&cause)]);
        }

        #[test]
        fn random_classifications_never_give_a_wrong_culprit(culprit in 0..32usize, seed: u64) {
            let target = SimulatedTarget {
                improves_after_refutation: false,
                ..SimulatedTarget::with_error_rate(0.5, seed)
            };
            let run = target.run_search(&SubsetSearch::new(32), simulate_causes(&[&[culprit]]));
            prop_assert!(run.list_changes().is_empty() || run.list_changes() == [[culprit]]);
        }

        #[test]
        fn step_includes_only_the_culprits_build_dependencies(picked in generate_distinct(5, 48)) {
            let &[culprit, declaration, partner, first, second] = &picked[..] else {
                unreachable!()
            };
            let level = |set: &ChangeSet| {
                let has = |change| set.contains(&change);
                let builds = has(first) == has(second)
                    && has(culprit) == has(partner)
                    && (has(declaration) || !has(culprit));
                builds.then_some(0.2 * f64::from(has(culprit)))
            };
            prop_assert_eq!(
                SimulatedTarget::without_errors()
                    .run_search(&SubsetSearch::new(48), level)
                    .list_changes(),
                [to_sorted(&picked[..3])]
            );
        }

        #[test]
        fn clusters_avoid_failing_builds(culprit in 0..64usize) {
            let builds =
                |set: &ChangeSet| set.iter().all(|change| set.contains(&((change + 32) % 64)));
            let level =
                |set: &ChangeSet| simulate_causes(&[&[culprit]])(set).filter(|_| builds(set));
            let run = SimulatedTarget::without_errors().run_search(
                &SubsetSearch::from_clusters((0..64).map(|change| change % 32).collect()),
                level,
            );
            prop_assert_eq!(run.list_changes(), [[culprit % 32, culprit % 32 + 32]]);
            prop_assert!(run.built.len() <= 14);
        }
    }
}
