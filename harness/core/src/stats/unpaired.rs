//! The test on two samples that were not interleaved.
//!
//! It cannot detect a drift of the machine between them, so a change must also exceed the scatter.

use statrs::statistics::Statistics;

use super::interval::{LogInterval, MISCOVERAGE, get_student_quantile};
use super::{
    DecisionRule, FAMILYWISE_ERROR_RATE, TestOutcome, describe_nonpositive_values, log_ratio,
    median, sort_values,
};
use crate::model::Verdict;

/// The fraction of each tail that the trimmed mean excludes.
const TRIM_FRACTION: f64 = 0.2;

/// The measurements of one side.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum UnpairedSamples<'a> {
    /// In chronological order.
    Values(&'a [f64]),
    Summary {
        mean: f64,
        deviation: f64,
        count: usize,
    },
}

/// A mean, on the scale of logarithms and relative to `origin`.
#[derive(Clone, Copy)]
struct MeanEstimate {
    origin: f64,
    offset: f64,
    /// The variance of one sample.
    variance: f64,
    /// The effective sample size.
    count: f64,
}

impl UnpairedSamples<'_> {
    fn estimate_mean(self, trim: f64) -> Option<MeanEstimate> {
        let values: Vec<f64> = match self {
            UnpairedSamples::Values(values) => values
                .iter()
                .copied()
                .filter(|value| value.is_finite())
                .collect(),
            UnpairedSamples::Summary {
                mean,
                deviation,
                count,
            } => {
                let variance = if deviation == 0.0 {
                    0.0
                } else {
                    (deviation / mean).powi(2)
                };
                return mean.is_finite().then_some(MeanEstimate {
                    origin: mean,
                    offset: 0.0,
                    variance,
                    count: count as f64,
                });
            }
        };
        let origin = Some(median(&values)).filter(|origin| origin.is_finite())?;
        let log_ratios: Vec<f64> = values
            .iter()
            .map(|&value| log_ratio(origin, value))
            .collect();
        let sorted_ratios = sort_values(log_ratios.clone());
        let trim_count = (log_ratios.len() as f64 * trim) as usize;
        let trimmed = &sorted_ratios[trim_count..sorted_ratios.len() - trim_count];
        // Yuen's variance of a trimmed mean is computed from the winsorized samples.
        let winsorized: Vec<f64> = log_ratios
            .iter()
            .map(|log| log.clamp(trimmed[0], trimmed[trimmed.len() - 1]))
            .collect();
        let variance = winsorized.as_slice().variance() * (log_ratios.len() as f64 - 1.0)
            / (trimmed.len() as f64 - 1.0);
        let count = (trimmed.len() as f64 * get_effective_fraction(&winsorized))
            .max(trimmed.len().min(3) as f64);
        Some(MeanEstimate {
            origin,
            offset: trimmed.mean(),
            variance,
            count,
        })
    }
}

/// The effective sample size as a fraction of the actual one, given the lag-1 autocorrelation of
/// `values`.
fn get_effective_fraction(values: &[f64]) -> f64 {
    let mean = values.mean();
    let lagged_products: f64 = values
        .windows(2)
        .map(|window| (window[0] - mean) * (window[1] - mean))
        .sum();
    let correlation = (lagged_products
        / values
            .iter()
            .map(|value| (value - mean).powi(2))
            .sum::<f64>())
    .max(0.0);
    (1.0 - correlation) / (1.0 + correlation)
}

/// Welch's interval for the log ratio times `sign`, at the level `1 - miscoverage`.
fn compute_welch_interval(
    [from, to]: [MeanEstimate; 2],
    sign: f64,
    miscoverage: f64,
) -> LogInterval {
    let point = (log_ratio(from.origin, to.origin) + to.offset - from.offset) * sign;
    let [from_variance, to_variance] = [from, to].map(|side| side.variance / side.count);
    let degrees_of_freedom = (from_variance + to_variance).powi(2)
        / (from_variance * from_variance / (from.count - 1.0)
            + to_variance * to_variance / (to.count - 1.0));
    match from_variance + to_variance {
        _ if from.count < 2.0 || to.count < 2.0 => LogInterval::from_radius(point, f64::INFINITY),
        0.0 => LogInterval::from_radius(point, 0.0),
        variance if degrees_of_freedom.is_finite() => LogInterval::from_radius(
            point,
            get_student_quantile(degrees_of_freedom, miscoverage) * variance.sqrt(),
        ),
        _ => LogInterval::from_radius(point, f64::INFINITY),
    }
}

/// A fixed-sample test. Unlike [`test_paired`](super::test_paired), it must not be repeated as
/// samples are added.
pub fn test_unpaired(
    baseline: UnpairedSamples,
    candidate: UnpairedSamples,
    rule: &DecisionRule,
) -> TestOutcome {
    let estimate_means = |trim| {
        Some([
            baseline.estimate_mean(trim)?,
            candidate.estimate_mean(trim)?,
        ])
    };
    let (Some(trimmed_means), Some(untrimmed_means)) =
        (estimate_means(TRIM_FRACTION), estimate_means(0.0))
    else {
        return TestOutcome::without_samples();
    };
    let margin = rule.get_log_threshold();
    let sign = rule.get_regression_sign();
    let typical = compute_welch_interval(trimmed_means, sign, MISCOVERAGE);
    let overall = compute_welch_interval(untrimmed_means, sign, MISCOVERAGE);
    let test_change = |direction: f64| {
        let is_significant = |sides: &[MeanEstimate; 2]| {
            let scatter = (sides[0].variance + sides[1].variance).sqrt();
            let corrected = compute_welch_interval(
                *sides,
                sign,
                FAMILYWISE_ERROR_RATE / 2.0 / rule.comparison_count.max(1) as f64,
            );
            corrected.is_beyond(margin.max(scatter), direction)
        };
        [trimmed_means, untrimmed_means]
            .into_iter()
            .find(is_significant)
            .map(|sides| compute_welch_interval(sides, sign, MISCOVERAGE))
    };
    let (verdict, interval) = match (test_change(1.0), test_change(-1.0)) {
        (Some(interval), _) => (Verdict::Regressed, interval),
        (_, Some(interval)) if overall.point <= margin => (Verdict::Improved, interval),
        _ if typical.is_within(margin) && overall.point.abs() <= margin => {
            (Verdict::Unchanged, typical)
        }
        _ if typical.is_within(margin) => (Verdict::Inconclusive, overall),
        _ => (Verdict::Inconclusive, typical),
    };
    let estimate = interval.to_estimate(sign);
    let mut notes = Vec::from_iter(describe_nonpositive_values(
        untrimmed_means.iter().map(|side| side.origin),
        estimate,
    ));
    if untrimmed_means.iter().any(|side| side.count < 2.0) {
        notes.push(
            "one sample gives no estimate of the noise: repeat each benchmark five times or more"
                .into(),
        );
    } else if verdict == Verdict::Inconclusive
        && interval.is_beyond(margin, interval.point.signum())
    {
        notes.push(
            "a drift of the machine between the two runs could explain this difference".into(),
        );
    }
    TestOutcome {
        verdict,
        estimate: Some(estimate),
        pairs_needed: None,
        notes,
    }
}
