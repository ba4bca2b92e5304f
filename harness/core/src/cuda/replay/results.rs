//! Parses and evaluates the probe's log of a replay.

use std::collections::HashMap;

use itertools::Itertools;

use super::selection::SelectedLaunch;
use super::verdict::{self, BuildTiming};
use super::{BuildKernel, ReplayPlan, ReplayRule};
use crate::cuda::{KernelLaunches, KernelRun};
use crate::model::{Estimate, Verdict};
use crate::stats::median;

/// A replay is evidence on the `device` scope only if the replayed kernels make up this share of
/// it.
const MIN_DEVICE_SHARE: f64 = 0.5;

#[derive(Debug, Default)]
pub struct ReplayResults {
    kernels: HashMap<BuildKernel, KernelTiming>,
    /// The reason that the probe stopped replaying. Earlier launches remain valid.
    pub refusal: Option<String>,
    pub fault: Option<ReplayFault>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReplayFault {
    pub kernel: BuildKernel,
    /// The name of the driver's error.
    pub error: String,
}

#[derive(Debug)]
struct KernelTiming {
    /// The kernel's index in the plan.
    kernel_index: usize,
    /// The extrapolated time of all launches of the kernel.
    seconds: f64,
    /// The checksum of device memory after each launch; `None` if the kernel's result is not
    /// reproducible.
    checksums: Vec<Option<u64>>,
}

/// One selected launch with one build's code.
struct LaunchTiming {
    checksum: Option<u64>,
    /// Median nanoseconds with the cache state that the program has (`in_program`), and directly
    /// after another build's launch (`cold`).
    in_program: f64,
    cold: f64,
}

/// Identifies a [`LaunchTiming`].
#[derive(PartialEq, Eq, Hash)]
struct LaunchKey {
    /// The launch's number in the plan.
    number: usize,
    build: usize,
}

impl LaunchKey {
    fn parse(number: &str, build: &str) -> Option<LaunchKey> {
        Some(LaunchKey {
            number: number.parse().ok()?,
            build: build.parse().ok()?,
        })
    }
}

impl LaunchTiming {
    fn parse(checksum: &str, in_program: &str, cold: &str) -> Option<LaunchTiming> {
        Some(LaunchTiming {
            checksum: checksum.parse().ok(),
            in_program: parse_median(in_program)?,
            cold: parse_median(cold)?,
        })
    }
}

/// The median of a comma-separated `list`.
fn parse_median(list: &str) -> Option<f64> {
    let values: Vec<f64> = list.split(',').map(str::parse).try_collect().ok()?;
    Some(median(&values))
}

impl KernelTiming {
    /// Returns `None` unless each of `launches` was timed with the code of `build`.
    fn from_launches(
        kernel_index: usize,
        launches: &[SelectedLaunch],
        build: usize,
        timings: &HashMap<LaunchKey, LaunchTiming>,
    ) -> Option<KernelTiming> {
        let mut nanoseconds = 0.0;
        let mut checksums = Vec::new();
        for (index, launch) in launches.iter().enumerate() {
            let timing = timings.get(&LaunchKey {
                number: launch.number,
                build,
            })?;
            nanoseconds += launch.weight * timing.in_program;
            // A kernel's first launch runs with a cold instruction cache.
            if index == 0 {
                nanoseconds += timing.cold - timing.in_program;
            }
            checksums.push(timing.checksum);
        }
        Some(KernelTiming {
            kernel_index,
            seconds: nanoseconds / 1e9,
            checksums,
        })
    }
}

/// One kernel under two builds.
#[derive(Debug, Clone, PartialEq)]
pub struct ReplayedPair {
    /// Candidate over baseline.
    pub ratio: f64,
    /// True if the two kernels wrote different bits from the same initial memory.
    pub outputs_differ: bool,
}

impl ReplayResults {
    /// Parses the probe's `log`. A kernel has a timing for a build only if all of its selected
    /// launches were timed.
    pub fn parse(plan: &ReplayPlan, log: &str) -> ReplayResults {
        let mut results = ReplayResults::default();
        let mut timings = HashMap::new();
        // A line without a newline was cut off.
        let complete_lines = log
            .split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n'));
        for line in complete_lines {
            match line.split('\t').collect_vec()[..] {
                ["times", number, build, checksum, in_program, cold] => {
                    if let Some(key) = LaunchKey::parse(number, build)
                        && let Some(timing) = LaunchTiming::parse(checksum, in_program, cold)
                    {
                        timings.insert(key, timing);
                    }
                }
                ["refused", reason] => results.refusal = Some(reason.into()),
                ["fault", number, build, error] => {
                    results.fault = LaunchKey::parse(number, build)
                        .and_then(|key| plan.find_launched_kernel(key.number, key.build))
                        .map(|kernel| ReplayFault {
                            kernel: kernel.clone(),
                            error: error.into(),
                        });
                }
                _ => {}
            }
        }
        for (index, planned) in plan.kernels.iter().enumerate() {
            for version in &planned.versions {
                let build = version.kernel.build;
                if let Some(timing) =
                    KernelTiming::from_launches(index, &planned.launches, build, &timings)
                {
                    results.kernels.insert(version.kernel.clone(), timing);
                }
            }
        }
        results
    }

    pub fn is_empty(&self) -> bool {
        self.kernels.is_empty()
    }

    /// Compares the baseline's and the candidate's version of one kernel.
    pub fn compare_kernel(&self, kernels: &[BuildKernel; 2]) -> Option<ReplayedPair> {
        let [old, new] = self.get_timings(kernels)?;
        let mut checksum_pairs = old.checksums.iter().zip(&new.checksums);
        Some(ReplayedPair {
            ratio: new.seconds / old.seconds,
            outputs_differ: checksum_pairs.any(|pair| matches!(pair, (Some(a), Some(b)) if a != b)),
        })
    }

    /// The time of `build` divided by that of the host (build 0), for a replay of a single kernel.
    pub fn get_ratio_to_host(&self, build: usize) -> Option<f64> {
        let (_, timing) = self.iter_build_kernels(build).next()?;
        let (_, host_timing) = self.iter_build_kernels(0).next()?;
        Some(timing.seconds / host_timing.seconds)
    }

    /// The verdict on `kernels` on which the replay and the whole `runs` of each build agree.
    pub fn decide_kernel_verdict(
        &self,
        kernels: &[BuildKernel; 2],
        runs: &[Vec<&KernelRun>],
        rule: ReplayRule,
    ) -> Option<(Verdict, Estimate)> {
        let [baseline_timing, _] = self.get_timings(kernels)?;
        let mut build_timings = HashMap::new();
        for (kernel, timing) in &self.kernels {
            if timing.kernel_index != baseline_timing.kernel_index {
                continue;
            }
            let get_seconds = |run: &&KernelRun| {
                run.kernels
                    .get(&kernel.symbol)
                    .map_or(0.0, KernelLaunches::total_seconds)
            };
            let build_timing = BuildTiming {
                replayed_seconds: timing.seconds,
                whole_run_seconds: runs[kernel.build].iter().map(get_seconds).collect(),
            };
            build_timings.insert(kernel.build, build_timing);
        }
        let sides = kernels
            .each_ref()
            .map(|kernel| &build_timings[&kernel.build]);
        verdict::decide_verdict(sides, &build_timings.values().collect_vec(), rule)
    }

    /// Like [`Self::decide_kernel_verdict`], for the `device` scope of two `builds`. The replay
    /// predicts it as the replayed kernels plus the rest of the baseline's busy time, so whole runs
    /// agree only if overlap and copies did not change.
    pub fn decide_device_verdict(
        &self,
        builds: [usize; 2],
        runs: &[Vec<&KernelRun>],
        rule: ReplayRule,
    ) -> Option<(Verdict, Estimate)> {
        let [baseline, candidate] = builds;
        let candidate_seconds = self.get_seconds_by_kernel_index(candidate);
        let (common_symbols, common_indices): (Vec<String>, Vec<usize>) = self
            .iter_build_kernels(baseline)
            .filter(|(_, timing)| candidate_seconds.contains_key(&timing.kernel_index))
            .map(|(kernel, timing)| (kernel.symbol.clone(), timing.kernel_index))
            .unzip();
        let first_run = runs[baseline].first()?;
        let covered_seconds = first_run.get_share_seconds(&common_symbols);
        if covered_seconds < MIN_DEVICE_SHARE * first_run.device.busy_seconds {
            return None;
        }
        let other_seconds = (first_run.device.busy_seconds - covered_seconds).max(0.0);

        let mut build_timings = HashMap::new();
        for (build, build_runs) in runs.iter().enumerate() {
            let seconds = self.get_seconds_by_kernel_index(build);
            let kernel_seconds: Option<f64> =
                common_indices.iter().map(|index| seconds.get(index)).sum();
            let Some(kernel_seconds) = kernel_seconds else {
                continue;
            };
            let whole_run_seconds = build_runs
                .iter()
                .map(|run| run.device.busy_seconds)
                .collect();
            build_timings.insert(
                build,
                BuildTiming {
                    replayed_seconds: kernel_seconds + other_seconds,
                    whole_run_seconds,
                },
            );
        }
        let sides = builds.map(|build| &build_timings[&build]);
        verdict::decide_verdict(sides, &build_timings.values().collect_vec(), rule)
    }

    fn iter_build_kernels(
        &self,
        build: usize,
    ) -> impl Iterator<Item = (&BuildKernel, &KernelTiming)> {
        self.kernels
            .iter()
            .filter(move |(kernel, _)| kernel.build == build)
    }

    fn get_seconds_by_kernel_index(&self, build: usize) -> HashMap<usize, f64> {
        self.iter_build_kernels(build)
            .map(|(_, timing)| (timing.kernel_index, timing.seconds))
            .collect()
    }

    /// Returns `None` unless both `kernels` were timed as versions of one planned kernel.
    fn get_timings(&self, kernels: &[BuildKernel; 2]) -> Option<[&KernelTiming; 2]> {
        let old = self.kernels.get(&kernels[0])?;
        let new = self.kernels.get(&kernels[1])?;
        (old.kernel_index == new.kernel_index).then_some([old, new])
    }
}

#[cfg(test)]
mod tests {
    use super::super::plan::tests::create_three_build_plan;
    use super::*;

    #[test]
    fn launch_times_are_summed_and_incomplete_build_is_omitted() {
        let log = "times\t0\t0\t7\t100,100\t100\ntimes\t0\t1\t7\t100,100\t700\n\
             times\t0\t2\t7\t100,100\t100\ntimes\t1\t0\t8\t300,300\t300\n\
             times\t1\t1\t9\t500,700\t900\ntimes\t1\t2\t8\t300,300\t3";
        let results = ReplayResults::parse(&create_three_build_plan(), log);
        let compare_with_host = |build| {
            results.compare_kernel(&[
                BuildKernel::new(0, "spills"),
                BuildKernel::new(build, "spills"),
            ])
        };
        assert_eq!(
            [1, 2].map(compare_with_host),
            [
                Some(ReplayedPair {
                    ratio: 2.0,
                    outputs_differ: true
                }),
                None
            ]
        );
    }

    #[test]
    fn fault_identifies_build_and_symbol() {
        let results = ReplayResults::parse(
            &create_three_build_plan(),
            "fault\t1\t2\tCUDA_ERROR_ILLEGAL_ADDRESS\n",
        );
        assert_eq!(
            results.fault,
            Some(ReplayFault {
                kernel: BuildKernel::new(2, "spills"),
                error: "CUDA_ERROR_ILLEGAL_ADDRESS".into()
            })
        );
    }
}
