//! Selects the launches that represent a kernel in a replay.

use itertools::Itertools;

use crate::cuda::KernelLaunches;
use crate::cuda::run::OTHER_SHAPES;

/// A kernel's `MAX_SHAPE_COUNT` most expensive shapes must cover at least `MIN_COVERED_SHARE` of
/// its time.
const MAX_SHAPE_COUNT: usize = 4;
const MIN_COVERED_SHARE: f64 = 0.95;
/// An instruction cache miss adds about 10 µs to a launch, which is negligible from this duration
/// on.
const SHORT_LAUNCH_SECONDS: f64 = 0.005;

#[derive(Debug)]
pub(super) struct SelectedLaunch {
    /// Unique within the plan.
    pub number: usize,
    pub shape: String,
    /// Its index among the launches of its shape.
    pub index: u64,
    /// The number of launches that it represents.
    pub weight: f64,
    /// The mean time of a launch of its shape.
    pub seconds: f64,
}

impl SelectedLaunch {
    pub(super) fn is_short(&self) -> bool {
        self.seconds < SHORT_LAUNCH_SECONDS
    }
}

/// Selects an early and a late launch of each dominant shape, and numbers them from `numbers`.
/// Returns `None` if the time of `kernel` is spread over too many shapes.
pub(super) fn select_launches(
    kernel: &KernelLaunches,
    numbers: &mut impl Iterator<Item = usize>,
) -> Option<Vec<SelectedLaunch>> {
    let dominant_shapes = kernel
        .shapes
        .iter()
        .filter(|(shape, _)| *shape != OTHER_SHAPES)
        .sorted_by(|(_, a), (_, b)| b.seconds.total_cmp(&a.seconds))
        .take(MAX_SHAPE_COUNT);
    let mut selected = Vec::new();
    let mut covered_seconds = 0.0;
    for (shape, total) in dominant_shapes {
        let mut indices = vec![total.count / 4, total.count * 3 / 4];
        indices.dedup();
        for &index in &indices {
            selected.push(SelectedLaunch {
                number: numbers.next()?,
                shape: shape.clone(),
                index,
                weight: total.count as f64 / indices.len() as f64,
                seconds: total.seconds / total.count as f64,
            });
        }
        covered_seconds += total.seconds;
        if covered_seconds >= MIN_COVERED_SHARE * kernel.total_seconds() {
            return Some(selected);
        }
    }
    None
}
