//! The sampling loop. Every comparison and classification gets its samples here; a
//! [`SequentialTest`] decides when they suffice.

use std::collections::HashSet;

use itertools::Itertools;
use perfbisect_system::Result;
use rand::seq::SliceRandom;

use super::measured_artifact::MeasuredArtifact;
use crate::gpu::GpuMonitor;
use crate::measure::Runner;

/// A test that is evaluated after each round of samples.
pub(super) trait SequentialTest {
    fn is_complete(&self) -> bool;

    /// The indices of the sides that the next round must run. The set never grows.
    fn list_open_sides(&self) -> HashSet<usize>;

    fn report_progress(&self, _sides: &[MeasuredArtifact]) {}

    /// Called when this round's sample of the side at `side_index` is discarded for `reason`.
    fn record_disturbance(&mut self, _side_index: usize, _reason: &str) {}

    fn evaluate_round(&mut self, sides: &mut [MeasuredArtifact], round_count: usize) -> Result<()>;
}

/// Runs the open sides of `test` once in each round, in random order, until `test` is complete.
/// A sample during which `monitor` saw a disturbance is discarded.
pub(super) fn sample_rounds(
    runner: &Runner,
    monitor: Option<&GpuMonitor>,
    sides: &mut [MeasuredArtifact],
    test: &mut dyn SequentialTest,
) -> Result<()> {
    let mut order = (0..sides.len()).collect_vec();
    let mut round = 0;
    while !test.is_complete() {
        let open_sides = test.list_open_sides();
        order.retain(|index| open_sides.contains(index));
        test.report_progress(sides);
        // Each side runs first at least once, so that an order effect never looks like a steady
        // difference.
        if round == 1 {
            order.reverse();
        } else {
            order.shuffle(&mut rand::rng());
        }
        for &index in &order {
            let side = &mut sides[index];
            side.take_sample(runner, round)?;
            let kernels = side.samples[round].as_ref().map(|sample| &sample.kernels);
            if let Some(reason) = monitor.and_then(|monitor| monitor.find_disturbance(kernels)) {
                side.samples[round] = None;
                test.record_disturbance(index, &reason);
            }
        }
        round += 1;
        test.evaluate_round(sides, round)?;
    }
    Ok(())
}

/// Starts a monitor if any open side of `test` uses a GPU.
pub(super) fn start_gpu_monitor(
    sides: &[MeasuredArtifact],
    test: &dyn SequentialTest,
) -> Option<GpuMonitor> {
    let uses_gpu = test
        .list_open_sides()
        .into_iter()
        .any(|index| sides[index].uses_gpu());
    uses_gpu.then(GpuMonitor::start)
}
