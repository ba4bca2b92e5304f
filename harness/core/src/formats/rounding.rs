//! Times that a console report prints with too few digits, such as `0.000 ms`.

use statrs::statistics::Statistics;

use super::parse::Benchmark;
use crate::model::{Comparison, Verdict};
use crate::text;

/// A time is coarse if its resolution exceeds this fraction of it, which means fewer than three
/// significant digits.
const MAX_RELATIVE_RESOLUTION: f64 = 0.0101;
/// Rounding errors do not average out, so coarse repetitions count as at most this many.
const MAX_COARSE_REPETITIONS: usize = 3;

/// The value of the last digit of a decimal number without an exponent.
pub(super) fn get_resolution(number: &str) -> f64 {
    10f64.powi(
        -(number
            .split_once('.')
            .map_or(0, |(_, decimals)| decimals.len()) as i32),
    )
}

fn is_coarse(seconds: f64, resolution: f64) -> bool {
    resolution > MAX_RELATIVE_RESOLUTION * seconds
}

impl Benchmark {
    /// Sets `resolution`, the value of the last printed digit in seconds. For a coarse time, the
    /// rounding error is added to `spread`.
    pub(super) fn with_resolution(mut self, resolution: f64) -> Benchmark {
        self.resolution = resolution;
        let sample_spread = (self.samples.len() > 1)
            .then(|| (self.samples.as_slice().std_dev(), self.samples.len()));
        if self
            .seconds
            .is_some_and(|seconds| is_coarse(seconds, resolution))
            && let Some((deviation, count)) = self.spread.or(sample_spread)
        {
            self.spread = Some((
                deviation.hypot(resolution / 2.0),
                count.min(MAX_COARSE_REPETITIONS),
            ));
        }
        self
    }
}

/// Makes a comparison of two times inconclusive if rounding to these resolutions, in seconds, could
/// explain its verdict.
pub fn discount_rounding(comparison: &mut Comparison, [old_resolution, new_resolution]: [f64; 2]) {
    let Some([old, new]) = comparison.values else {
        return;
    };
    if !is_coarse(old, old_resolution) && !is_coarse(new, new_resolution) {
        return;
    }
    let min_ratio = (new - new_resolution / 2.0).max(0.0) / (old + old_resolution / 2.0);
    let max_ratio = (new + new_resolution / 2.0) / (old - old_resolution / 2.0).max(0.0);
    let margin = 1.0 + comparison.threshold;
    let is_proven = match comparison.timing {
        Verdict::Regressed => min_ratio > margin,
        Verdict::Improved => max_ratio < margin.recip(),
        Verdict::Unchanged => max_ratio < margin && min_ratio > margin.recip(),
        _ => true,
    };
    if !is_proven {
        comparison.verdict = Verdict::Inconclusive;
        comparison.timing = Verdict::Inconclusive;
        comparison.estimate = None;
        let resolution = text::format_seconds(old_resolution.max(new_resolution));
        comparison.notes.push(format!(
            "the harness rounds this time to {resolution}: use a smaller unit, or JSON"
        ));
    }
}
