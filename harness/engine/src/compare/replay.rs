//! Decides kernels' verdicts from a replay, where it agrees with the whole runs.

use std::collections::HashSet;

use itertools::Itertools;
use perfbisect_core::cuda::{BuildKernel, KernelRun, ReplayRule};
use perfbisect_core::model::{ScopeKind, Verdict};
use perfbisect_system::Result;

use super::measured_artifact::MeasuredArtifact;
use super::pair_state::PairState;
use crate::gpu::GpuMonitor;
use crate::measure::{self, KernelReplay, ReplayedBuild, Runner};

/// The kernel replay of one batch.
pub(super) struct BatchReplay {
    replay: KernelReplay,
    /// The side index of each replayed build.
    side_indices: Vec<usize>,
}

impl BatchReplay {
    /// Replays the kernels of all `open_sides` in the program of the first that uses a GPU. `None`
    /// if none does.
    pub(crate) fn run_replay(
        runner: &Runner,
        sides: &[MeasuredArtifact],
        open_sides: &HashSet<usize>,
        monitor: &GpuMonitor,
    ) -> Result<Option<BatchReplay>> {
        let side_indices = open_sides
            .iter()
            .copied()
            .filter(|&index| sides[index].uses_gpu())
            .sorted()
            .collect_vec();
        let Some(host_run) = side_indices
            .first()
            .and_then(|&index| sides[index].traced_run.as_ref())
        else {
            return Ok(None);
        };
        let create_build = |&index: &usize| ReplayedBuild {
            artifact: &sides[index].artifact,
            run: sides[index]
                .get_traced_sample()
                .map(|sample| &sample.kernels),
        };
        let builds = side_indices.iter().map(create_build).collect_vec();
        let mut replay = if host_run.opencl {
            KernelReplay::from_refusal("OpenCL kernels are never replayed")
        } else {
            measure::replay_kernels(runner, &builds, host_run.sample.wall)?
        };
        if let Some(reason) = monitor.find_disturbance(Some(&host_run.sample.kernels))
            && !replay.times.is_empty()
        {
            replay = KernelReplay::from_refusal(&format!("during the replay, {reason}"));
        }
        Ok(Some(BatchReplay {
            replay,
            side_indices,
        }))
    }

    /// Tests the open kernel and `device` rows of a pair, using the replay and all whole runs so
    /// far, including the traced runs.
    pub(crate) fn decide_verdicts(
        &self,
        pair_state: &mut PairState,
        sides: &[MeasuredArtifact],
        comparison_count: usize,
        round_count: usize,
    ) {
        let runs = self
            .side_indices
            .iter()
            .map(|&index| list_kernel_runs(&sides[index]))
            .collect_vec();
        let times = &self.replay.times;
        let builds = self.find_builds(pair_state.sides);
        for row in pair_state.rows.values_mut() {
            let comparison = &mut row.comparison;
            if comparison.timing != Verdict::Inconclusive {
                continue;
            }
            let kernels = builds.and_then(|builds| find_kernels(builds, &row.symbols));
            let kernels = kernels.as_ref();
            let rule = ReplayRule {
                threshold: comparison.threshold,
                comparison_count,
                round_count,
            };
            comparison.replayed = kernels
                .and_then(|kernels| times.compare_kernel(kernels))
                .map(|pair| pair.ratio);
            let decision = if comparison.quantity.scope_kind == ScopeKind::Device {
                builds.and_then(|builds| times.decide_device_verdict(builds, &runs, rule))
            } else {
                kernels.and_then(|kernels| times.decide_kernel_verdict(kernels, &runs, rule))
            };
            if let Some((verdict, estimate)) = decision {
                comparison.verdict = verdict;
                comparison.timing = verdict;
                comparison.estimate = Some(estimate);
                comparison.more_seconds = None;
            }
        }
    }

    /// Adds to each kernel's row what the replay observed, or why the kernel was not replayed.
    pub(crate) fn add_notes(&self, pair_state: &mut PairState) {
        let builds = self.find_builds(pair_state.sides);
        for row in pair_state.rows.values_mut() {
            if row.comparison.quantity.scope_kind == ScopeKind::Kernel {
                let kernels = builds.and_then(|builds| find_kernels(builds, &row.symbols));
                row.comparison
                    .notes
                    .extend(self.describe_kernel(kernels.as_ref()));
            }
        }
    }

    fn describe_kernel(&self, kernels: Option<&[BuildKernel; 2]>) -> Option<String> {
        let Some(kernels) = kernels else {
            return Some("not replayed: its scope is the sum of several kernels".into());
        };
        match self.replay.times.compare_kernel(kernels) {
            Some(pair) if pair.outputs_differ => {
                Some("in a replay, the two sides wrote different bits from the same input".into())
            }
            Some(_) => None,
            None => Some(format!(
                "not replayed: {}",
                self.replay.find_refusal(kernels)
            )),
        }
    }

    /// The build indices of the sides at `pair_sides`, if both were replayed.
    fn find_builds(&self, pair_sides: [usize; 2]) -> Option<[usize; 2]> {
        let find_build = |side| self.side_indices.iter().position(|&index| index == side);
        Some([find_build(pair_sides[0])?, find_build(pair_sides[1])?])
    }
}

fn list_kernel_runs(side: &MeasuredArtifact) -> Vec<&KernelRun> {
    let samples = side
        .get_traced_sample()
        .into_iter()
        .chain(side.samples.iter().flatten());
    samples.map(|sample| &sample.kernels).collect()
}

/// Each side's kernel. `None` unless both have exactly one symbol.
fn find_kernels(builds: [usize; 2], symbols: &[Vec<String>; 2]) -> Option<[BuildKernel; 2]> {
    let [[baseline_symbol], [candidate_symbol]] = symbols.each_ref().map(Vec::as_slice) else {
        return None;
    };
    Some([
        BuildKernel::new(builds[0], baseline_symbol),
        BuildKernel::new(builds[1], candidate_symbol),
    ])
}
