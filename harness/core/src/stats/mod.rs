//! Statistical tests: verdicts on paired and unpaired samples, and change points in a series.
//!
//! `docs/statistics.md` gives the method and its assumptions. All arithmetic is on logarithms of
//! ratios.

mod e_value;
mod interval;
mod paired;
mod segmentation;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod unpaired;

pub(crate) use interval::{LogInterval, get_student_quantile};
pub use paired::{get_min_unchanged_pairs, is_steady, test_paired};
pub(crate) use segmentation::ChangePoint;
pub use segmentation::find_change_points;
use statrs::statistics::Statistics;
pub use unpaired::{UnpairedSamples, test_unpaired};

use crate::model::{Estimate, MetricDirection, Verdict};

/// The probability of any false `regressed` or `improved` in a whole run.
const FAMILYWISE_ERROR_RATE: f64 = 0.01;
/// Ratios are clamped to within this factor of one, so that a rise from zero is finite.
const MAX_RATIO: f64 = 1e6;

/// The parameters that turn samples into a verdict.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct DecisionRule {
    /// The smallest change worth reporting, as a fraction.
    pub threshold: f64,
    pub better: MetricDirection,
    /// The number of comparisons in the whole run, including this one.
    pub comparison_count: usize,
    /// How many of those fail [`is_steady`]. The fewer, the sooner two separated sides get a
    /// verdict.
    pub unsteady_count: usize,
    /// `unchanged` requires this many pairs, since fewer may all miss a slowdown that affects only
    /// some runs.
    pub min_unchanged_pairs: usize,
}

impl DecisionRule {
    /// The rule for a run of which only `comparison_count` is known.
    pub fn new(threshold: f64, better: MetricDirection, comparison_count: usize) -> DecisionRule {
        DecisionRule {
            threshold,
            better,
            comparison_count,
            unsteady_count: comparison_count,
            min_unchanged_pairs: paired::MIN_UNCHANGED_PAIRS,
        }
    }

    /// The threshold as a logarithm.
    fn get_log_threshold(&self) -> f64 {
        self.threshold.ln_1p()
    }

    /// 1 if a rise is a regression, -1 if a fall is.
    fn get_regression_sign(&self) -> f64 {
        if self.better == MetricDirection::Higher {
            -1.0
        } else {
            1.0
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct TestOutcome {
    /// `Inconclusive` while the comparison is open.
    pub verdict: Verdict,
    /// With its 95% interval. `None` without samples.
    pub estimate: Option<Estimate>,
    /// For `Inconclusive`: an estimate of how many more pairs a verdict needs.
    pub pairs_needed: Option<usize>,
    pub notes: Vec<String>,
}

impl TestOutcome {
    fn without_samples() -> TestOutcome {
        TestOutcome {
            verdict: Verdict::Inconclusive,
            estimate: None,
            pairs_needed: None,
            notes: Vec::new(),
        }
    }
}

/// The middle value; NaN if there is none.
pub fn median(values: &[f64]) -> f64 {
    median_of_sorted(&sort_values(values.to_vec()))
}

/// The upper end of Student's 95% interval for the mean; infinite for fewer than two values.
pub fn get_upper_bound_of_mean(values: &[f64]) -> f64 {
    let count = values.len() as f64;
    if count < 2.0 {
        f64::INFINITY
    } else {
        values.mean() + get_student_quantile(count - 1.0, 0.05) * values.std_dev() / count.sqrt()
    }
}

fn median_of_sorted(values: &[f64]) -> f64 {
    if values.is_empty() {
        f64::NAN
    } else {
        values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
    }
}

fn sort_values(mut values: Vec<f64>) -> Vec<f64> {
    values.sort_unstable_by(f64::total_cmp);
    values
}

/// The logarithm of `to / from`, extended to zeros and negative values so that it is positive for
/// every rise.
pub fn log_ratio(from: f64, to: f64) -> f64 {
    let limit = MAX_RATIO.ln();
    if from == to {
        0.0
    } else if from != 0.0 && to / from > 0.0 {
        ((to / from).ln() * from.signum()).clamp(-limit, limit)
    } else {
        limit.copysign(to - from)
    }
}

/// A note on how to read the ratio, if some `values` are not positive.
fn describe_nonpositive_values(
    mut values: impl Iterator<Item = f64>,
    estimate: Estimate,
) -> Option<String> {
    (estimate.ratio != 1.0 && values.any(|value| value <= 0.0)).then(|| {
        "some values are zero or negative: a ratio above 1 means a rise, and its magnitude \
             is not meaningful"
            .into()
    })
}
