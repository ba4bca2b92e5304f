//! Selects the launches that dominate a kernel's time, so that a profiler measures those and no
//! warm-up launch.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::KernelRun;

/// Up to this many launches are selected, until they represent [`COVERED_SHARE`] of the kernel's
/// time.
const MAX_SAMPLE_SIZE: usize = 3;
const COVERED_SHARE: f64 = 0.9;
/// A launch represents those whose duration is within this factor of its own.
const SIMILAR_FACTOR: f64 = 1.25;
/// Durations within this fraction are taken as the same work, which keeps exact counters exact.
const SAME_WORK_TOLERANCE: f64 = 0.05;
/// Starting the profiler once more costs about as much as profiling this many launches.
const MAX_EXTRA_LAUNCHES: usize = 6;

/// A kernel's launches of similar duration, with one sample launch.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DurationBucket {
    pub count: u64,
    pub seconds: f64,
    /// The 1-based launch index, as `ncu --kernel-id` takes it.
    pub sample_ordinal: u64,
    pub sample_seconds: f64,
}

impl DurationBucket {
    fn get_distance(&self, other: &DurationBucket) -> f64 {
        (self.sample_seconds / other.sample_seconds).ln().abs()
    }

    /// The number of launches of `selected`'s sample that equal the work of this bucket.
    fn get_equivalent_count(&self, selected: &DurationBucket) -> f64 {
        let count = self.count as f64;
        let scaled_count = self.seconds / selected.sample_seconds;
        if (scaled_count / count - 1.0).abs() < SAME_WORK_TOLERANCE {
            count
        } else {
            scaled_count
        }
    }
}

/// The launches of one kernel to profile.
#[derive(Debug, Clone, PartialEq)]
pub struct LaunchSample {
    /// By ordinal. A counter's weighted sum over these is its mean over all launches.
    pub weights: BTreeMap<u64, f64>,
    /// The ordinal of the launch that represents the most time.
    pub costliest_ordinal: u64,
    pub launch_count: u64,
}

impl LaunchSample {
    /// `None` if `run` did not launch `symbol`.
    pub fn select_for_kernel(run: &KernelRun, symbol: &str) -> Option<LaunchSample> {
        let buckets = run
            .duration_buckets
            .get(symbol)?
            .iter()
            .filter(|bucket| bucket.sample_seconds > 0.0);
        let buckets = buckets
            .sorted_by(|a, b| b.seconds.total_cmp(&a.seconds))
            .collect_vec();
        let sum_seconds =
            |buckets: &[&DurationBucket]| buckets.iter().map(|bucket| bucket.seconds).sum::<f64>();
        let mut selected = Vec::new();
        let mut uncovered = buckets.clone();
        while selected.len() < MAX_SAMPLE_SIZE
            && sum_seconds(&uncovered) > (1.0 - COVERED_SHARE) * sum_seconds(&buckets)
        {
            let costliest = uncovered[0];
            uncovered.retain(|bucket| bucket.get_distance(costliest) > SIMILAR_FACTOR.ln());
            selected.push(costliest);
        }
        let launch_count: u64 = buckets.iter().map(|bucket| bucket.count).sum();
        let mut weights = BTreeMap::new();
        for bucket in buckets {
            let nearest = selected
                .iter()
                .min_by(|a, b| a.get_distance(bucket).total_cmp(&b.get_distance(bucket)))?;
            *weights.entry(nearest.sample_ordinal).or_default() +=
                bucket.get_equivalent_count(nearest) / launch_count as f64;
        }
        Some(LaunchSample {
            weights,
            costliest_ordinal: selected.first()?.sample_ordinal,
            launch_count,
        })
    }
}

/// Kernels for one run of the profiler, which takes one set of ordinals for all of them.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ProfileGroup {
    pub samples: BTreeMap<String, LaunchSample>,
}

impl ProfileGroup {
    /// Partitions `symbols` into groups, adding a kernel to a group if that profiles at most
    /// `MAX_EXTRA_LAUNCHES` unneeded launches.
    pub fn group_kernels(run: &KernelRun, symbols: &[String]) -> Vec<ProfileGroup> {
        let mut groups: Vec<ProfileGroup> = Vec::new();
        for symbol in symbols {
            let Some(sample) = LaunchSample::select_for_kernel(run, symbol) else {
                continue;
            };
            let add_kernel = |group: &ProfileGroup| {
                let mut group = group.clone();
                group.samples.insert(symbol.clone(), sample.clone());
                group
            };
            let is_cheap = |group: &&mut ProfileGroup| {
                add_kernel(group).count_launches()
                    <= group.count_launches() + sample.weights.len() + MAX_EXTRA_LAUNCHES
            };
            match groups.iter_mut().find(is_cheap) {
                Some(group) => *group = add_kernel(group),
                None => groups.push(add_kernel(&ProfileGroup::default())),
            }
        }
        groups
    }

    pub fn get_ordinals(&self) -> BTreeSet<u64> {
        self.samples
            .values()
            .flat_map(|sample| sample.weights.keys().copied())
            .collect()
    }

    fn count_launches(&self) -> usize {
        let ordinals = self.get_ordinals();
        self.samples
            .values()
            .map(|sample| ordinals.range(..=sample.launch_count).count())
            .sum()
    }

    /// The weight of each launch of `symbol` that the profiler reports, in launch order.
    pub(super) fn get_weights(&self, symbol: &str) -> Option<Vec<f64>> {
        let sample = self.samples.get(symbol)?;
        let get_weight = |ordinal| sample.weights.get(ordinal).copied().unwrap_or(0.0);
        Some(
            self.get_ordinals()
                .range(..=sample.launch_count)
                .map(get_weight)
                .collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cuda::record::tests::{read_record, read_recorded};

    #[test]
    fn recorded_warm_up_launches_are_not_selected() {
        for name in ["warm-up-1", "warm-up-33"] {
            let sample = LaunchSample::select_for_kernel(&read_recorded(name), "gather").unwrap();
            assert_eq!(sample.weights.keys().collect_vec(), [&20]);
            assert!((0.83..0.87).contains(&sample.weights[&20]), "{sample:?}");
        }
    }

    #[test]
    fn sample_size_is_bounded_for_many_durations() {
        let lines = (1..=30u64).map(|index| {
            format!(
                "bucket\tk\t{}\t{}\t{index}\t{}\n",
                1 << (30 - index),
                1 << 30,
                1 << index
            )
        });
        let sample = LaunchSample::select_for_kernel(
            &read_record(&(lines.collect::<String>() + "end\n")).unwrap(),
            "k",
        )
        .unwrap();
        assert_eq!(sample.weights.len(), MAX_SAMPLE_SIZE);
    }

    #[test]
    fn kernels_share_a_profiler_run_unless_their_ordinals_multiply() {
        let count_groups = |get_ordinal: fn(usize) -> usize| {
            let lines = (0..20)
                .map(|index| format!("bucket\t{index}\t100\t1000\t{}\t10\n", get_ordinal(index)));
            let run = read_record(&(lines.collect::<String>() + "end\n")).unwrap();
            ProfileGroup::group_kernels(&run, &(0..20).map(|index| index.to_string()).collect_vec())
                .len()
        };
        assert_eq!(
            (count_groups(|_| 64), count_groups(|index| index + 1)),
            (1, 5)
        );
    }
}
