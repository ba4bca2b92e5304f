//! Classifies how a printed value varies over the baseline's runs, and checks the candidate's value
//! against that.

use itertools::Itertools;

use super::build_info::Banners;
use super::lines::OutputLine;
use super::number::{NumberTolerance, PrintedNumber};
use super::run_times::TimeChange;

/// A number with this many digits is not equal in several runs by chance.
pub(crate) const DISTINCTIVE_DIGITS: usize = 6;
/// A float whose range over the baseline's runs is a larger fraction of it is not checked.
const MAX_RELATIVE_NOISE: f64 = 0.01;
/// A noisy float may be off by this many times its range. A few runs underestimate the range.
const NOISE_MARGIN: f64 = 30.0;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum ValueVariation {
    Steady,
    /// A float that stays within this range, such as a parallel sum or a Monte Carlo estimate.
    Noisy(f64),
    Arbitrary,
    /// The baseline prints `nan` there in some runs only.
    SometimesNan,
}

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum ValueFit {
    Equal,
    WithinTolerance,
    Unchecked,
    /// With the relative error, where a tolerance could cover it.
    Wrong(Option<f64>),
}

#[derive(Clone, Copy)]
pub(super) struct ValueRules<'a> {
    pub relative_tolerance: f64,
    pub banners: &'a Banners,
    pub time_change: &'a TimeChange,
    /// The text shows an iterative solver's residuals, so a tiny float in it is no physical
    /// quantity.
    pub has_converging_series: bool,
    /// Disturbed runs were tried, so a timing can be told from a value that varies by chance.
    pub is_disturbance_tried: bool,
}

impl ValueRules<'_> {
    /// Stricter than the check, so that a float that varies almost as far as the tolerance counts
    /// as noisy.
    pub(crate) fn are_steady(&self, first: &PrintedNumber, second: &PrintedNumber) -> bool {
        first.agrees_with(
            second,
            &NumberTolerance {
                relative: self.relative_tolerance / 10.0,
                ..NumberTolerance::default()
            },
        )
    }

    /// `values` has one value from each of the baseline's runs.
    pub(crate) fn classify_variation(&self, values: &[PrintedNumber]) -> ValueVariation {
        if values
            .iter()
            .all(|value| self.are_steady(&values[0], value))
        {
            return ValueVariation::Steady;
        }
        if values.iter().any(PrintedNumber::is_nan) {
            return ValueVariation::SometimesNan;
        }
        let are_comparable = values
            .iter()
            .all(|value| value.value.is_finite() && value.unit == values[0].unit);
        let (min, max) = values
            .iter()
            .map(|value| value.value)
            .minmax()
            .into_option()
            .unwrap_or_default();
        // The timings of a clock that cannot be disturbed vary as little as a Monte Carlo estimate.
        let max_noise = if self.time_change.has_undisturbed_clock() {
            self.relative_tolerance
        } else {
            MAX_RELATIVE_NOISE
        };
        if are_comparable
            && values.iter().any(PrintedNumber::is_float)
            && max - min <= max_noise * max.abs()
        {
            return ValueVariation::Noisy(max - min);
        }
        ValueVariation::Arbitrary
    }

    /// `expected` is a value of the baseline's `line`.
    pub(crate) fn check_value(
        &self,
        variation: ValueVariation,
        line: &OutputLine,
        expected: &PrintedNumber,
        actual: &PrintedNumber,
    ) -> ValueFit {
        let tolerance = NumberTolerance {
            relative: self.relative_tolerance,
            last_digit: true,
            integers: false,
        };
        match variation {
            _ if expected.text == actual.text && expected.unit == actual.unit => ValueFit::Equal,
            // A rate is `inf` if a coarse clock read 0, so only `nan` is wrong here.
            ValueVariation::Arbitrary if actual.is_nan() => ValueFit::Wrong(None),
            ValueVariation::Arbitrary | ValueVariation::SometimesNan => ValueFit::Unchecked,
            _ if expected.agrees_with(actual, &tolerance) => ValueFit::WithinTolerance,
            ValueVariation::Noisy(range)
                if (expected.value - actual.value).abs() <= NOISE_MARGIN * range =>
            {
                ValueFit::Unchecked
            }
            _ if self.banners.are_versions(expected.text, actual.text)
                || self
                    .time_change
                    .explains_change(line.masked, expected, actual)
                || (self.relative_tolerance > 0.0
                    && are_rounding_errors(expected, actual, self.has_converging_series)) =>
            {
                ValueFit::Unchecked
            }
            _ => ValueFit::Wrong(
                expected
                    .get_relative_error(actual, &tolerance)
                    .filter(|_| expected.unit == actual.unit),
            ),
        }
    }
}

/// Whether one value spans so wide a range over the baseline's runs that only a disturbed clock
/// explains it.
pub(crate) fn is_clock_driven(values: &[PrintedNumber]) -> bool {
    const MIN_FACTOR: f64 = 30.0;
    let (min, max) = values
        .iter()
        .map(|number| number.value.abs())
        .minmax()
        .into_option()
        .unwrap_or_default();
    max >= MIN_FACTOR * if min == 0.0 { 1.0 } else { min }
}

/// Whether some column of these lines falls from an ordinary size to that of a rounding error.
pub(crate) fn is_converging_series(rows: &[&OutputLine]) -> bool {
    let [first, _, .., last] = rows else {
        return false;
    };
    first
        .values
        .iter()
        .zip(&last.values)
        .any(|(start, end)| start.value > 1e-6 && end.value > 0.0 && end.value < 1e-15)
}

/// Whether both floats have the size of the rounding error of a computation on numbers near 1. Any
/// change in the order of operations moves such a residual by more than a relative tolerance.
fn are_rounding_errors(
    expected: &PrintedNumber,
    actual: &PrintedNumber,
    has_converging_series: bool,
) -> bool {
    const DOUBLE_ERRORS: std::ops::Range<f64> = 1e-18..1e-11;
    const SINGLE_ERRORS: std::ops::Range<f64> = 1e-11..1e-6;
    let old = expected.value.abs();
    let new = actual.value.abs();
    let is_similar = old == 0.0 || (0.1..10.0).contains(&(new / old));
    let is_converged = has_converging_series && old.max(new) < DOUBLE_ERRORS.start;
    let are_finite = old.is_finite() && new.is_finite();
    are_finite
        && (is_converged
            || DOUBLE_ERRORS.contains(&old.max(new))
            || (SINGLE_ERRORS.contains(&old.max(new)) && is_similar))
}
