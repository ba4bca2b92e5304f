//! A sequential sign test with e-values: the evidence that one side is worse.
//!
//! Under the null hypothesis, the random order within a pair makes each sign equally likely,
//! whatever the noise. The e-value is then a martingale, which ever reaches `k` with probability at
//! most `1 / k` (Ville's inequality).

/// The mixture of alternatives: the probability of a positive sign, and its weight.
const SIGN_ALTERNATIVES: [(f64, f64); 6] = [
    (0.99, 0.2),
    (0.9, 0.25),
    (0.78, 0.2),
    (0.67, 0.15),
    (0.59, 0.12),
    (0.54, 0.08),
];
/// The mixture of scales: the log ratio at which a pair's factor saturates, and its weight. The
/// large scales respond only to the slow runs of a tail.
const MAGNITUDE_ALTERNATIVES: [(f64, f64); 8] = [
    (0.004, 0.06),
    (0.012, 0.06),
    (0.035, 0.08),
    (0.1, 0.12),
    (0.3, 0.42),
    (0.7, 0.12),
    (1.6, 0.08),
    (4.0, 0.06),
];
/// The weight of the magnitude e-value in the mixture.
const MAGNITUDE_WEIGHT: f64 = 0.7;
/// Keeps each factor above zero, so that one outlier cannot zero the e-value.
const MAX_FACTOR_DEVIATION: f64 = 0.97;

/// The e-value from the signs alone.
pub(crate) fn compute_sign_e_value(positive_count: usize, negative_count: usize) -> f64 {
    let likelihood_ratio = |probability: f64| {
        (positive_count as f64 * (2.0 * probability).ln()
            + negative_count as f64 * (2.0 - 2.0 * probability).ln())
        .exp()
    };
    SIGN_ALTERNATIVES
        .iter()
        .map(|&(probability, weight)| weight * likelihood_ratio(probability))
        .sum()
}

/// The e-value from factors that grow with the magnitude of each log ratio.
fn compute_magnitude_e_value(log_ratios: &[f64], direction: f64) -> f64 {
    let martingale_value = |scale: f64| {
        let get_factor = |log_ratio: &f64| {
            1.0 + (direction * log_ratio / scale).clamp(-MAX_FACTOR_DEVIATION, MAX_FACTOR_DEVIATION)
        };
        // A product of 128 factors cannot overflow, and needs only one logarithm.
        log_ratios
            .chunks(128)
            .map(|chunk| chunk.iter().map(get_factor).product::<f64>().ln())
            .sum::<f64>()
            .exp()
    };
    MAGNITUDE_ALTERNATIVES
        .iter()
        .map(|&(scale, weight)| weight * martingale_value(scale))
        .sum()
}

/// The mixture of both e-values, for the alternative that `log_ratios` are shifted in `direction`
/// (1 or -1).
pub(crate) fn compute_e_value(log_ratios: &[f64], direction: f64) -> f64 {
    let count_signs = |sign: f64| {
        log_ratios
            .iter()
            .filter(|&&log_ratio| log_ratio * sign > 0.0)
            .count()
    };
    (1.0 - MAGNITUDE_WEIGHT) * compute_sign_e_value(count_signs(direction), count_signs(-direction))
        + MAGNITUDE_WEIGHT * compute_magnitude_e_value(log_ratios, direction)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::create_proptest_config())]
        #[test]
        fn e_value_has_expectation_one_under_random_signs(
            magnitudes in prop::collection::vec(0.0..3.0f64, 0..7)
        ) {
            let assignment_count = 1usize << magnitudes.len();
            let mut total = 0.0;
            for sign_bits in 0..assignment_count {
                let mut log_ratios = magnitudes.clone();
                for (index, log_ratio) in log_ratios.iter_mut().enumerate() {
                    if sign_bits >> index & 1 == 1 {
                        *log_ratio = -*log_ratio;
                    }
                }
                total += compute_e_value(&log_ratios, 1.0);
            }
            prop_assert!((total / assignment_count as f64 - 1.0).abs() < 1e-9);
        }
    }
}
