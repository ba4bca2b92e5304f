//! Converts the runs of two builds into one sequence of sample pairs per kernel.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::matching::{KernelMatch, match_kernels};
use super::run::OTHER_SHAPES;
use super::{KernelLaunches, KernelRun, LaunchTotal};
use crate::model::Pair;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct KernelPairs {
    pub paired: Vec<PairedKernel>,
    /// The scopes of kernels that only the baseline, or only the candidate, launched.
    pub unmatched_scopes: [Vec<String>; 2],
}

#[derive(Debug, Clone, PartialEq)]
pub struct PairedKernel {
    pub scope: String,
    pub symbols: [Vec<String>; 2],
    /// In seconds, in the order of the runs. Runs that have no launch shape in common give no pair.
    pub pairs: Vec<Pair>,
    /// True if `pairs` are mean times per launch, not sums over the run. Further runs can set this,
    /// which changes all pairs.
    pub per_launch: bool,
    pub notes: Vec<String>,
}

/// `baseline[i]` and `candidate[i]` must be the runs of one sample pair.
pub fn pair_kernels(baseline: &[&KernelRun], candidate: &[&KernelRun]) -> KernelPairs {
    let matching = match_kernels([list_symbols(baseline), list_symbols(candidate)]);
    let paired = matching
        .matches
        .into_iter()
        .map(|kernel_match| pair_kernel(kernel_match, baseline, candidate));
    KernelPairs {
        paired: paired.collect(),
        unmatched_scopes: matching.unmatched_scopes,
    }
}

fn list_symbols<'a>(runs: &[&'a KernelRun]) -> BTreeSet<&'a str> {
    let symbols = runs.iter().flat_map(|run| run.kernels.keys());
    symbols.map(String::as_str).collect()
}

fn pair_kernel(
    kernel_match: KernelMatch,
    baseline: &[&KernelRun],
    candidate: &[&KernelRun],
) -> PairedKernel {
    let KernelMatch {
        scope,
        symbols,
        note,
    } = kernel_match;
    let sum_runs = |runs: &[&KernelRun], symbols: &[String]| {
        runs.iter()
            .map(|run| sum_kernels(run, symbols))
            .collect_vec()
    };
    let old_runs = sum_runs(baseline, &symbols[0]);
    let new_runs = sum_runs(candidate, &symbols[1]);
    let is_open_ended = baseline.iter().chain(candidate).any(|run| run.open_ended);
    let per_launch =
        is_open_ended || !has_constant_count(&old_runs) || !has_constant_count(&new_runs);

    let mut notes = Vec::from_iter(note);
    let run_pairs = old_runs.iter().zip(&new_runs);
    let pairs = if per_launch {
        notes.push("compared per launch, because the number of launches varies".into());
        // A build may derive its single launch shape from its register count or its library's
        // tuning, so two single shapes are compared even if they differ.
        let match_shapes = if has_single_shape(&old_runs) && has_single_shape(&new_runs) {
            zip_shapes
        } else {
            list_common_shapes
        };
        run_pairs
            .filter_map(|(old, new)| compute_mean_launch_times(&match_shapes(old, new)))
            .collect()
    } else {
        let old_count = old_runs[0].launch_count();
        let new_count = new_runs[0].launch_count();
        if old_count != new_count {
            notes.push(format!(
                "launched {old_count} times by the baseline, {new_count} by the candidate"
            ));
        }
        run_pairs
            .map(|(old, new)| [old.total_seconds(), new.total_seconds()])
            .collect()
    };
    PairedKernel {
        scope,
        symbols,
        pairs,
        per_launch,
        notes,
    }
}

fn has_constant_count(runs: &[KernelLaunches]) -> bool {
    runs.iter().map(KernelLaunches::launch_count).all_equal()
}

fn has_single_shape(runs: &[KernelLaunches]) -> bool {
    runs.iter().flat_map(|run| run.shapes.keys()).all_equal()
}

fn sum_kernels(run: &KernelRun, symbols: &[String]) -> KernelLaunches {
    let mut sum = KernelLaunches::default();
    for (shape, launches) in symbols
        .iter()
        .filter_map(|symbol| run.kernels.get(symbol))
        .flat_map(|kernel| &kernel.shapes)
    {
        *sum.shapes.entry(shape.clone()).or_default() += *launches;
    }
    sum
}

fn zip_shapes(old: &KernelLaunches, new: &KernelLaunches) -> Vec<[LaunchTotal; 2]> {
    let totals = old.shapes.values().zip(new.shapes.values());
    totals.map(|(old, new)| [*old, *new]).collect()
}

fn list_common_shapes(old: &KernelLaunches, new: &KernelLaunches) -> Vec<[LaunchTotal; 2]> {
    old.shapes
        .iter()
        .filter(|(shape, _)| *shape != OTHER_SHAPES)
        .filter_map(|(shape, total)| Some([*total, *new.shapes.get(shape)?]))
        .collect()
}

/// The mean launch time on each side, with each of `shapes` weighted equally on both sides.
fn compute_mean_launch_times(shapes: &[[LaunchTotal; 2]]) -> Option<Pair> {
    let mut sums = [0.0; 2];
    let mut total_weight = 0.0;
    for [old, new] in shapes {
        let weight = old.count.min(new.count) as f64;
        sums[0] += weight * old.seconds / old.count as f64;
        sums[1] += weight * new.seconds / new.count as f64;
        total_weight += weight;
    }
    (total_weight > 0.0).then(|| sums.map(|sum| sum / total_weight))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A run of the kernel `k`. Each tuple is a shape, a launch count and the seconds per launch.
    fn create_run(shapes: &[(&str, u64, f64)]) -> KernelRun {
        let launches = |&(shape, count, launch_seconds): &(&str, u64, f64)| {
            (
                shape.to_owned(),
                LaunchTotal {
                    count,
                    seconds: count as f64 * launch_seconds,
                },
            )
        };
        let kernel = KernelLaunches {
            shapes: shapes.iter().map(launches).collect(),
        };
        KernelRun {
            kernels: [("k".to_owned(), kernel)].into(),
            ..KernelRun::default()
        }
    }

    fn pair_single_kernel(old: &[KernelRun], new: &[KernelRun]) -> PairedKernel {
        pair_kernels(&old.iter().collect_vec(), &new.iter().collect_vec())
            .paired
            .remove(0)
    }

    #[test]
    fn constant_launch_counts_are_compared_as_sums() {
        let old = create_run(&[("a", 10, 1.0)]);
        let new = create_run(&[("a", 20, 1.0)]);
        let kernel = pair_single_kernel(&[old.clone(), old], &[new.clone(), new]);
        assert_eq!(
            (kernel.per_launch, kernel.pairs),
            (false, vec![[10.0, 20.0]; 2])
        );
        assert_eq!(
            kernel.notes,
            ["launched 10 times by the baseline, 20 by the candidate"]
        );
    }

    #[test]
    fn changed_shape_distribution_does_not_change_ratio() {
        let old = [
            create_run(&[("small", 90, 1.0), ("large", 10, 8.0)]),
            create_run(&[("small", 70, 1.0)]),
        ];
        let new = [
            create_run(&[("small", 10, 1.0), ("large", 90, 8.0)]),
            create_run(&[("large", 5, 8.0)]),
        ];
        let kernel = pair_single_kernel(&old, &new);
        assert_eq!((kernel.per_launch, kernel.pairs), (true, vec![[4.5, 4.5]]));
    }

    #[test]
    fn open_ended_run_is_compared_per_launch() {
        let mark_open_ended = |run| KernelRun {
            open_ended: true,
            ..run
        };
        assert_eq!(
            pair_single_kernel(
                &[mark_open_ended(create_run(&[("a", 10, 1.0)]))],
                &[mark_open_ended(create_run(&[("b", 5, 2.0)]))]
            )
            .pairs,
            [[1.0, 2.0]]
        );
    }
}
