//! Verifies a run's output, and extracts custom metrics from it.

mod binary;
mod build_info;
mod capture;
mod check;
mod disturbance;
mod lines;
mod matching;
mod number;
mod pattern;
mod report;
mod run_times;
mod steady;
mod table;
#[cfg(test)]
mod tests;
mod tokens;
mod unmatched;
mod values;

use regex::RegexBuilder;

pub use self::binary::BinaryContent;
pub use self::build_info::BuildInfo;
pub use self::capture::BoundedCapture;
pub use self::check::{FileContent, OutputChecker, RunOutput};
pub use self::disturbance::Disturbance;
pub(crate) use self::report::OutputMismatch;
pub use self::run_times::RunTimes;
pub(crate) use self::tokens::strip_colours;
use crate::model::CustomMetric;

/// A `verify` setting that cannot check anything.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Unverifiable {
    #[error("the verify pattern is not a regular expression: {0}")]
    Syntax(#[from] regex::Error),
    #[error("the verify pattern `{0}` matches nothing in the baseline's output")]
    NoMatch(String),
    #[error("the baseline's own runs disagree under the verify pattern: {0}")]
    Unsteady(OutputMismatch),
    #[error("the baseline's run writes no file that matches `{0}` in `verify.files`")]
    NoFile(String),
}

/// The number in the last match of the metric's pattern: in its first capture, if it has one.
pub fn extract_metric(extract_metric: &CustomMetric, output: &str) -> Option<f64> {
    number::find_first_number(find_metric(extract_metric, output)?.as_str())
        .filter(|value| value.is_finite())
}

/// Masks the values of `metrics` in `output`. They are measurements with their own verdicts, even
/// if they are steady.
pub fn mask_metrics(metrics: &[CustomMetric], mut output: String) -> String {
    for metric in metrics {
        if let Some(range) = find_metric(metric, &output).map(|matched| matched.range()) {
            output.replace_range(range, "<metric>");
        }
    }
    output
}

fn find_metric<'a>(metric: &CustomMetric, output: &'a str) -> Option<regex::Match<'a>> {
    let captures = compile_pattern(&metric.pattern)
        .ok()?
        .captures_iter(output)
        .last()?;
    Some(
        captures
            .iter()
            .skip(1)
            .flatten()
            .next()
            .unwrap_or(captures.get_match()),
    )
}

/// Compiles a user's `pattern`, in which `^` and `$` match at line boundaries.
fn compile_pattern(pattern: &str) -> Result<regex::Regex, regex::Error> {
    RegexBuilder::new(pattern)
        .multi_line(true)
        .crlf(true)
        .build()
}
