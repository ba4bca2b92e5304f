//! 95% confidence sequences: intervals that are valid simultaneously for every sample size.

use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

use super::{MAX_RATIO, e_value, median_of_sorted};
use crate::model::Estimate;

/// The probability that an interval ever excludes the true value.
pub(crate) const MISCOVERAGE: f64 = 0.05;
/// The variance of the normal prior on effect sizes that makes Student's test a martingale.
const EFFECT_PRIOR_VARIANCE: f64 = 2.0;

/// A log ratio and its bounds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct LogInterval {
    pub point: f64,
    pub low: f64,
    pub high: f64,
}

impl LogInterval {
    pub(crate) fn from_radius(point: f64, radius: f64) -> LogInterval {
        LogInterval {
            point,
            low: point - radius,
            high: point + radius,
        }
    }

    /// A distribution-free interval for the median: all values that the sign test has not rejected.
    pub(crate) fn for_median(sorted: &[f64]) -> LogInterval {
        let count = sorted.len();
        let mut rejected_count = 0;
        let mut upper_rank = count.div_ceil(2);
        while rejected_count < upper_rank {
            let below_count = rejected_count.midpoint(upper_rank);
            if e_value::compute_sign_e_value(count - below_count, below_count) >= 2.0 / MISCOVERAGE
            {
                rejected_count = below_count + 1;
            } else {
                upper_rank = below_count;
            }
        }
        let point = median_of_sorted(sorted);
        match rejected_count {
            0 => LogInterval::from_radius(point, f64::INFINITY),
            rank => LogInterval {
                point,
                low: sorted[rank - 1],
                high: sorted[count - rank],
            },
        }
    }

    /// An interval for the mean, from Student's statistic. Below four pairs the confidence sequence
    /// is infinite, so a fixed-sample interval replaces it.
    pub(crate) fn for_mean(log_ratios: &[f64]) -> LogInterval {
        let count = log_ratios.len() as f64;
        let widening = 1.0 + count * EFFECT_PRIOR_VARIANCE;
        let odds = (widening.sqrt() / MISCOVERAGE).powf(2.0 / count);
        let critical_value = match log_ratios.len() {
            0 | 1 => return LogInterval::from_radius(log_ratios.mean(), f64::INFINITY),
            2 | 3 => get_student_quantile(count - 1.0, MISCOVERAGE / 10.0),
            _ => ((count - 1.0) * (odds - 1.0) / (1.0 - odds / widening)).sqrt(),
        };
        LogInterval::from_radius(
            log_ratios.mean(),
            critical_value * log_ratios.std_dev() / count.sqrt(),
        )
    }

    pub(crate) fn get_radius(self) -> f64 {
        (self.high - self.low) / 2.0
    }

    pub(crate) fn is_within(self, margin: f64) -> bool {
        -margin <= self.low && self.high <= margin
    }

    /// Whether the interval excludes zero in `direction` (1 or -1), and `point` exceeds `margin`.
    pub(crate) fn is_beyond(self, margin: f64, direction: f64) -> bool {
        self.point * direction > margin && self.low * direction > 0.0 && self.high * direction > 0.0
    }

    /// Converts the logarithms to ratios, after multiplying them by `sign`.
    pub(crate) fn to_estimate(self, sign: f64) -> Estimate {
        let to_ratio = |log: f64| (log * sign).exp().clamp(1.0 / MAX_RATIO, MAX_RATIO);
        let first_bound = to_ratio(self.low);
        let second_bound = to_ratio(self.high);
        Estimate {
            ratio: to_ratio(self.point),
            interval: [first_bound.min(second_bound), first_bound.max(second_bound)],
        }
    }
}

/// The value that the magnitude of Student's statistic exceeds with `tail_probability`.
pub(crate) fn get_student_quantile(degrees_of_freedom: f64, tail_probability: f64) -> f64 {
    StudentsT::new(0.0, 1.0, degrees_of_freedom).map_or(f64::INFINITY, |distribution| {
        distribution.inverse_cdf(1.0 - tail_probability / 2.0)
    })
}
