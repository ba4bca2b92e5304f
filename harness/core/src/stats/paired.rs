//! The sequential test on pairs whose order was randomized.

use statrs::statistics::Statistics;

use super::interval::LogInterval;
use super::{
    DecisionRule, FAMILYWISE_ERROR_RATE, TestOutcome, describe_nonpositive_values, e_value,
    log_ratio, median, sort_values,
};
use crate::model::{Pair, Verdict};

/// The part of the error rate that the separation test gets. The e-value test gets the rest.
const SEPARATION_ERROR_RATE: f64 = 0.4 * FAMILYWISE_ERROR_RATE;
/// With a probability of 99%, twelve pairs include a slowdown that affects a third of the runs.
pub(super) const MIN_UNCHANGED_PAIRS: usize = 12;
/// The same for a slowdown that affects a tenth of the runs.
const MAX_UNCHANGED_PAIRS: usize = 44;
/// The run time allowed for pairs beyond [`MIN_UNCHANGED_PAIRS`], which only search for rare slow
/// runs.
const TAIL_SEARCH_SECONDS: f64 = 2.0;
/// If the median is unchanged, the mean must be shown to be below this multiple of the threshold.
const TAIL_THRESHOLD_FACTOR: f64 = 2.5;

/// A [`DecisionRule::min_unchanged_pairs`] that detects rarer slow runs where `seconds_per_pair` is
/// small.
pub fn get_min_unchanged_pairs(seconds_per_pair: f64) -> usize {
    ((TAIL_SEARCH_SECONDS / seconds_per_pair) as usize)
        .clamp(MIN_UNCHANGED_PAIRS, MAX_UNCHANGED_PAIRS)
}

/// Whether the samples of each side lie within `threshold` of each other.
pub fn is_steady(pairs: &[Pair], threshold: f64) -> bool {
    get_ranges(pairs)
        .iter()
        .all(|&[min, max]| log_ratio(min, max) <= threshold.ln_1p())
}

/// Tests `pairs`. It may be called after every pair; the first verdict other than `Inconclusive` is
/// valid.
pub fn test_paired(pairs: &[Pair], rule: &DecisionRule) -> TestOutcome {
    let pairs: Vec<Pair> = pairs
        .iter()
        .copied()
        .filter(|pair| pair.iter().all(|value| value.is_finite()))
        .collect();
    if pairs.is_empty() {
        return TestOutcome::without_samples();
    }
    let log_ratios = PairedLogRatios::new(&pairs, rule);
    let (verdict, interval) = log_ratios.decide_verdict();
    let estimate = interval.to_estimate(rule.get_regression_sign());
    let notes = [
        log_ratios.describe_tail(verdict),
        describe_nonpositive_values(pairs.iter().flatten().copied(), estimate),
    ];
    TestOutcome {
        verdict,
        estimate: Some(estimate),
        pairs_needed: (verdict == Verdict::Inconclusive)
            .then(|| log_ratios.estimate_pairs_needed()),
        notes: notes.into_iter().flatten().collect(),
    }
}

/// The pairs as log ratios, signed so that positive is worse.
struct PairedLogRatios<'a> {
    pairs: &'a [Pair],
    rule: &'a DecisionRule,
    margin: f64,
    sorted: Vec<f64>,
    /// Describes the typical run.
    median: LogInterval,
    /// Describes all runs, including the tail.
    mean: LogInterval,
}

impl<'a> PairedLogRatios<'a> {
    fn new(pairs: &'a [Pair], rule: &'a DecisionRule) -> PairedLogRatios<'a> {
        let sorted = sort_values(
            pairs
                .iter()
                .map(|&[from, to]| log_ratio(from, to) * rule.get_regression_sign())
                .collect(),
        );
        let median = LogInterval::for_median(&sorted);
        let mean = LogInterval::for_mean(&sorted);
        PairedLogRatios {
            pairs,
            rule,
            margin: rule.get_log_threshold(),
            sorted,
            median,
            mean,
        }
    }

    fn decide_verdict(&self) -> (Verdict, LogInterval) {
        let tail_is_worse = self.mean.point > self.margin;
        if let Some(interval) = self.test_change(1.0) {
            (Verdict::Regressed, interval)
        } else if let Some(interval) = self.test_change(-1.0).filter(|_| !tail_is_worse) {
            (Verdict::Improved, interval)
        } else if let Some(interval) = self.test_equivalence() {
            (Verdict::Unchanged, interval)
        } else if self.median.is_within(self.margin)
            || self.mean.get_radius() < self.median.get_radius()
        {
            (Verdict::Inconclusive, self.mean)
        } else {
            (Verdict::Inconclusive, self.median)
        }
    }

    fn test_change(&self, direction: f64) -> Option<LogInterval> {
        let interval = [self.median, self.mean]
            .into_iter()
            .find(|interval| interval.is_beyond(self.margin, direction))?;
        (self.are_sides_separated()
            || e_value::compute_e_value(&self.sorted, direction) >= self.get_required_e_value())
        .then_some(interval)
    }

    fn get_required_e_value(&self) -> f64 {
        2.0 * self.rule.comparison_count.max(1) as f64
            / (FAMILYWISE_ERROR_RATE - SEPARATION_ERROR_RATE)
    }

    /// Whether the gap between the sides exceeds the range of either. The worst-case noise is
    /// bimodal with equally likely modes, which does that in `2 / 4^pairs` of comparisons. All
    /// other comparisons with such noise are unsteady, so the correction counts only those.
    fn are_sides_separated(&self) -> bool {
        let bimodal_count = (self.rule.unsteady_count + 1)
            .min(self.rule.comparison_count)
            .max(1);
        let probability = 2.0 * 0.25f64.powf(self.pairs.len() as f64);
        let [baseline_range, candidate_range] = get_ranges(self.pairs);
        let gap = log_ratio(baseline_range[1], candidate_range[0])
            .max(log_ratio(candidate_range[1], baseline_range[0]));
        probability * bimodal_count as f64 <= SEPARATION_ERROR_RATE
            && gap
                > log_ratio(baseline_range[0], baseline_range[1])
                    .max(log_ratio(candidate_range[0], candidate_range[1]))
    }

    fn test_equivalence(&self) -> Option<LogInterval> {
        if self.sorted.len() < self.rule.min_unchanged_pairs.max(5) {
            None
        } else if self.median.is_within(self.margin) && self.is_tail_bounded() {
            Some(self.median)
        } else {
            let has_median_moved = self
                .median
                .is_beyond(self.margin, self.median.point.signum());
            (self.mean.is_within(self.margin) && !has_median_moved).then_some(self.mean)
        }
    }

    /// Bounding the mean by the threshold itself would take thousands of pairs on a busy machine,
    /// so its bound is wider.
    fn is_tail_bounded(&self) -> bool {
        let mean = self.mean.point;
        let error = self.get_standard_error();
        mean <= self.margin
            && mean + 3.0 * error.min(self.get_upper_standard_error())
                <= TAIL_THRESHOLD_FACTOR * self.margin
            && mean + 1.5 * error >= -self.margin
    }

    fn get_standard_error(&self) -> f64 {
        self.sorted.as_slice().std_dev() / (self.sorted.len() as f64).sqrt()
    }

    /// The standard error of the mean from the worse half alone, so that a slow run of the baseline
    /// does not count against the candidate.
    fn get_upper_standard_error(&self) -> f64 {
        let squares: f64 = self
            .sorted
            .iter()
            .map(|log_ratio| (log_ratio - self.median.point).max(0.0).powi(2))
            .sum();
        (2.0 * squares).sqrt() / self.sorted.len() as f64
    }

    /// A note for the case that a minority of the runs determines `verdict`.
    fn describe_tail(&self, verdict: Verdict) -> Option<String> {
        let direction = self.mean.point.signum();
        let typical = self.median.point * direction;
        if verdict == Verdict::Unchanged
            || typical > self.margin
            || self.mean.point.abs() <= self.margin
        {
            return None;
        }
        let get_directed_ratios = || self.sorted.iter().map(|log_ratio| log_ratio * direction);
        let spread = median(
            &get_directed_ratios()
                .map(|log_ratio| (log_ratio - typical).abs())
                .collect::<Vec<_>>(),
        );
        let outlier_distance = (6.0 * spread).max(self.margin);
        let tail: Vec<f64> = get_directed_ratios()
            .filter(|log_ratio| log_ratio - typical > outlier_distance)
            .collect();
        let opposite_count = get_directed_ratios()
            .filter(|log_ratio| typical - log_ratio > outlier_distance)
            .count();
        (tail.len() > 2 * opposite_count).then(|| {
            let side = if direction > 0.0 {
                "candidate"
            } else {
                "baseline"
            };
            let tail_count = tail.len();
            let pair_count = self.sorted.len();
            let factor = median(&tail).exp();
            let ratio = (self.median.point * self.rule.get_regression_sign()).exp();
            format!(
                "the {side} was about {factor:.2}x worse in {tail_count} of {pair_count} \
                 pairs; the typical ratio is {ratio:.3}"
            )
        })
    }

    /// Assumes that the estimates stay constant, and that intervals shrink with the square root of
    /// the pair count.
    fn estimate_pairs_needed(&self) -> usize {
        let count = self.sorted.len() as f64;
        let min_rejection_pairs = self.get_required_e_value().log2() + 2.0;
        // A change needs a larger e-value than the 95% interval, which needs about 40.
        let correction_factor = (self.get_required_e_value() * 10.0).ln() / 400f64.ln();
        let estimate_total = |interval: LogInterval| match interval.point.abs() {
            effect_size if effect_size > self.margin => {
                (count * correction_factor * (interval.get_radius() / effect_size).powi(2))
                    .max(min_rejection_pairs)
            }
            effect_size => {
                let slack = (self.margin - effect_size).max(self.margin / 2.0);
                (count * (interval.get_radius() / slack).powi(2))
                    .max(self.rule.min_unchanged_pairs as f64)
            }
        };
        let tail = count
            * (3.0 * self.get_standard_error() / (TAIL_THRESHOLD_FACTOR * self.margin)).powi(2);
        let by_median = if self.median.point.abs() > self.margin {
            0.0
        } else {
            tail
        }
        .max(estimate_total(self.median));
        let total = by_median.min(estimate_total(self.mean));
        let additional_pairs = if total.is_finite() {
            total - count
        } else {
            MIN_UNCHANGED_PAIRS as f64 - count
        };
        additional_pairs.max(count / 10.0).clamp(1.0, 1e9).ceil() as usize
    }
}

/// The minimum and maximum of each side.
fn get_ranges(pairs: &[Pair]) -> [[f64; 2]; 2] {
    [0, 1].map(|side| {
        let widen = |[min, max]: [f64; 2], pair: &Pair| [min.min(pair[side]), max.max(pair[side])];
        pairs.iter().fold([f64::INFINITY, f64::NEG_INFINITY], widen)
    })
}
