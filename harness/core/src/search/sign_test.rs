//! Classifies a candidate as good or bad from as few sample pairs as the noise allows.

use serde::{Deserialize, Serialize};

use super::Classification;
use crate::model::Pair;
use crate::stats::log_ratio;

/// A candidate with this fraction of the effect is bad. At 0.5, the result between two equal steps
/// would be random.
const BAD_EFFECT_FRACTION: f64 = 0.4;
/// The target odds of a correct classification. An error costs time, but never yields a wrong
/// culprit.
const TARGET_ODDS: f64 = 200.0;

/// A sequential sign test: it ends when the bad pairs outnumber the good ones, or vice versa, by
/// `required_margin`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct SignTest {
    /// The logarithm of the ratio of the bad endpoint to the good one.
    effect: f64,
    required_margin: usize,
    pub refutation_count: usize,
}

impl SignTest {
    /// Estimates the error rate of a single pair from `endpoint_pairs`, the samples of the
    /// endpoints' comparison.
    pub fn new(ratio: f64, endpoint_pairs: &[Pair], refutation_count: usize) -> SignTest {
        let effect = ratio.ln();
        let outlier_count = endpoint_pairs
            .iter()
            .filter(|pair| (get_effect_fraction(pair, effect) - 1.0).abs() > BAD_EFFECT_FRACTION)
            .count();
        // Only the outliers towards the other endpoint, half of them, cause errors.
        let error_rate =
            ((outlier_count + 1) as f64 / 2.0 / (endpoint_pairs.len() + 1) as f64).min(0.45);
        let required_margin =
            (TARGET_ODDS.ln() / ((1.0 - error_rate) / error_rate).ln()).ceil() as usize;
        SignTest {
            effect,
            required_margin: required_margin.max(2) * (1 + refutation_count),
            refutation_count,
        }
    }

    /// The minimum number of further (good endpoint, candidate) pairs that could end the test; 0 if
    /// `pairs` end it.
    pub fn count_needed_pairs(&self, pairs: &[Pair]) -> usize {
        let remaining_count =
            (2 * self.required_margin * self.required_margin).saturating_sub(pairs.len());
        self.required_margin
            .saturating_sub(self.sum_signs(pairs).unsigned_abs())
            .min(remaining_count)
    }

    pub fn classify_pairs(&self, pairs: &[Pair]) -> Classification {
        if self.sum_signs(pairs) > 0 {
            Classification::Bad
        } else {
            Classification::Good
        }
    }

    fn sum_signs(&self, pairs: &[Pair]) -> isize {
        pairs
            .iter()
            .map(|pair| {
                if get_effect_fraction(pair, self.effect) > BAD_EFFECT_FRACTION {
                    1
                } else {
                    -1
                }
            })
            .sum()
    }
}

fn get_effect_fraction(&[good, candidate]: &Pair, effect: f64) -> f64 {
    log_ratio(good, candidate) / effect
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// The error count among 400 classifications, and the mean pair count per classification.
    fn simulate_tests(ratio: f64, noise: f64) -> (usize, f64) {
        let mut rng = StdRng::seed_from_u64(1);
        let mut sample_time = |typical: f64| {
            let stall = if rng.random_bool(noise) { 2.0 } else { 1.0 };
            typical * stall * (1.0 + noise * rng.random::<f64>())
        };
        let mut error_count = 0;
        let mut pair_count = 0;
        for (expected, typical) in
            [(Classification::Good, 1.0), (Classification::Bad, ratio)].repeat(200)
        {
            let endpoint_pairs: Vec<Pair> = (0..30)
                .map(|_| [sample_time(1.0), sample_time(ratio)])
                .collect();
            let sign_test = SignTest::new(ratio, &endpoint_pairs, 0);
            let mut pairs = Vec::new();
            while sign_test.count_needed_pairs(&pairs) > 0 {
                pairs.push([sample_time(1.0), sample_time(typical)]);
            }
            error_count += usize::from(sign_test.classify_pairs(&pairs) != expected);
            pair_count += pairs.len();
        }
        (error_count, pair_count as f64 / 400.0)
    }

    #[test]
    fn clear_effect_takes_two_pairs_in_either_direction() {
        assert_eq!(simulate_tests(1.5, 0.0), (0, 2.0));
        assert_eq!(simulate_tests(0.5, 0.0), (0, 2.0));
    }

    #[test]
    fn non_positive_values_are_classified_by_nearer_endpoint() {
        for [good, bad] in [
            [0.0, 0.5],
            [3.0, 0.0],
            [-8.0, -2.0],
            [-2.0, -8.0],
            [-1.0, 1.0],
        ] {
            let sign_test = SignTest::new(log_ratio(good, bad).exp(), &[[good, bad]], 0);
            assert_eq!(
                [
                    sign_test.classify_pairs(&[[good, good]]),
                    sign_test.classify_pairs(&[[good, bad]])
                ],
                [Classification::Good, Classification::Bad]
            );
        }
    }

    #[test]
    fn noise_increases_pair_count_and_keeps_errors_rare() {
        let (error_count, pairs) = simulate_tests(1.03, 0.1);
        assert!(
            error_count <= 12 && (10.0..150.0).contains(&pairs),
            "{error_count} wrong, {pairs} pairs"
        );
    }
}
