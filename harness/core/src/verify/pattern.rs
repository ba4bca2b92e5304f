//! Checks the captures of a workload's `verify` pattern.

use std::cmp::Ordering;

use itertools::Itertools;
use regex::Regex;

use super::number::{NumberTolerance, PrintedNumber};
use super::report::{LineDifference, OutputMismatch};
use super::{Unverifiable, compile_pattern, matching};

/// A tolerance up to this value is for floating-point rounding and does not apply to integers: a
/// checksum that is off by one must fail.
const MAX_ROUNDING_TOLERANCE: f64 = 1e-4;

#[derive(Debug, Clone)]
pub(super) struct PatternCheck {
    pattern: Regex,
    baseline: String,
    tolerance: NumberTolerance,
}

struct PatternMatch<'a> {
    text: &'a str,
    /// The tokens of the capture groups, or of the whole match if there is no group.
    values: Vec<PrintedNumber<'a>>,
}

impl<'a> PatternMatch<'a> {
    fn from_captures(captures: regex::Captures<'a>) -> Self {
        let parse_token = |token: &'a str| match PrintedNumber::parse_prefix(token, false) {
            Some(number) if number.text == token => number,
            _ => PrintedNumber::from_opaque_text(token),
        };
        let first_group = if captures.len() > 1 { 1 } else { 0 };
        let values = captures
            .iter()
            .skip(first_group)
            .flatten()
            .flat_map(|group| group.as_str().split_whitespace())
            .map(|token| parse_token(token.trim_end_matches([',', ';'])))
            .collect();
        PatternMatch {
            text: captures.get_match().as_str(),
            values,
        }
    }

    fn compare_values(&self, other: &PatternMatch) -> Ordering {
        self.values
            .iter()
            .zip(&other.values)
            .map(|(a, b)| a.total_cmp(b))
            .find(|ordering| ordering.is_ne())
            .unwrap_or(self.values.len().cmp(&other.values.len()))
    }
}

impl PatternCheck {
    pub(crate) fn from_baseline(
        pattern: &str,
        first: &str,
        others: &[&str],
        relative: f64,
    ) -> Result<PatternCheck, Unverifiable> {
        let tolerance = NumberTolerance {
            relative,
            integers: relative > MAX_ROUNDING_TOLERANCE,
            ..NumberTolerance::default()
        };
        let pattern_check = PatternCheck {
            pattern: compile_pattern(pattern)?,
            baseline: first.into(),
            tolerance,
        };
        if !pattern_check
            .pattern
            .find_iter(first)
            .any(|matched| !matched.is_empty())
        {
            return Err(Unverifiable::NoMatch(pattern.into()));
        }
        others
            .iter()
            .try_for_each(|run| pattern_check.check_output(run))
            .map_err(Unverifiable::Unsteady)?;
        Ok(pattern_check)
    }

    fn find_matches<'a>(&self, output: &'a str) -> Vec<PatternMatch<'a>> {
        self.pattern
            .captures_iter(output)
            .map(PatternMatch::from_captures)
            .collect()
    }

    pub(super) fn check_output(&self, output: &str) -> Result<(), OutputMismatch> {
        if output == self.baseline {
            return Ok(());
        }
        let expected_matches = self.find_matches(&self.baseline);
        let actual_matches = self.find_matches(output);
        let unmatched = matching::find_unmatched_rows(
            &expected_matches,
            &actual_matches,
            |expected, actual| self.do_matches_agree(expected, actual),
            |first, second| first.compare_values(second),
        );
        let mut differences = Vec::new();
        for rows in unmatched.missing.into_iter().zip_longest(unmatched.extra) {
            let (expected, actual) = rows.left_and_right();
            let mut difference =
                LineDifference::new(expected.map(|row| row.text), actual.map(|row| row.text));
            if let (Some(expected), Some(actual)) = (expected, actual) {
                difference.error = self.find_required_tolerance(expected, actual);
            }
            differences.push(difference);
        }
        let quoted = self.pattern.as_str().replace('\'', "''");
        OutputMismatch::check_empty(&differences, |tolerance| {
            format!("{{pattern: '{quoted}', tolerance: {tolerance}}}")
        })
    }

    fn do_matches_agree(&self, expected: &PatternMatch, actual: &PatternMatch) -> bool {
        let mut pairs = expected.values.iter().zip(&actual.values);
        expected.values.len() == actual.values.len()
            && pairs.all(|(a, b)| a.agrees_with(b, &self.tolerance))
    }

    /// The relative tolerance with which the matches would agree; `None` if there is none.
    fn find_required_tolerance(
        &self,
        expected: &PatternMatch,
        actual: &PatternMatch,
    ) -> Option<f64> {
        if expected.values.len() != actual.values.len() {
            return None;
        }
        let integer_tolerance = NumberTolerance {
            integers: true,
            ..self.tolerance
        };
        let mut max_error = 0.0;
        for (a, b) in expected.values.iter().zip(&actual.values) {
            if a.agrees_with(b, &self.tolerance) {
                continue;
            }
            let error = match a.get_relative_error(b, &self.tolerance) {
                Some(error) => error,
                None => a
                    .get_relative_error(b, &integer_tolerance)?
                    .max(2.0 * MAX_ROUNDING_TOLERANCE),
            };
            max_error = error.max(max_error);
        }
        Some(max_error)
    }
}
