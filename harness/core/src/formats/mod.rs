//! Other tools' formats: parsers for benchmark results, from files or a workload's output, and
//! report writers.

mod google;
mod hyperfine;
mod import;
mod junit;
mod markdown;
mod nvbench;
mod parse;
mod rounding;
mod spreadsheet;
#[cfg(test)]
mod tests;
mod trackers;

pub(crate) use parse::strip_harness_report;
pub use parse::{Benchmark, BenchmarkReport, find_benchmarks, parse_results_file};
pub use rounding::discount_rounding;

use crate::model::{Comparison, MetricDirection, Run};
use crate::text;

/// An output format for a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum ReportFormat {
    Markdown,
    Junit,
    Csv,
    Lnt,
    Bencher,
    /// For github-action-benchmark's `customSmallerIsBetter`. One file can contain only one
    /// direction.
    GithubActionBenchmark,
    /// For github-action-benchmark's `customBiggerIsBetter`.
    GithubActionBenchmarkHigher,
}

impl ReportFormat {
    pub const ALL: [ReportFormat; 7] = {
        use ReportFormat::*;
        [
            Markdown,
            Junit,
            Csv,
            Lnt,
            Bencher,
            GithubActionBenchmark,
            GithubActionBenchmarkHigher,
        ]
    };

    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl std::str::FromStr for ReportFormat {
    type Err = String;

    fn from_str(name: &str) -> Result<ReportFormat, String> {
        let format = ReportFormat::ALL
            .into_iter()
            .find(|format| format.name().eq_ignore_ascii_case(name));
        format.ok_or_else(|| {
            format!(
                "the formats are {}",
                ReportFormat::ALL.map(ReportFormat::name).join(", ")
            )
        })
    }
}

/// Formats `run`. Markdown, JUnit and CSV contain its verdicts; the other formats contain its
/// readings, for a tracker that does its own analysis.
pub fn format_run(format: ReportFormat, run: &Run) -> String {
    match format {
        ReportFormat::Markdown => markdown::format_markdown(run),
        ReportFormat::Junit => junit::format_junit(run),
        ReportFormat::Csv => spreadsheet::format_csv(run),
        ReportFormat::Lnt => format!("{:#}\n", trackers::format_lnt(run)),
        ReportFormat::Bencher => format!("{:#}\n", trackers::format_bencher(run)),
        ReportFormat::GithubActionBenchmark => format!(
            "{:#}\n",
            trackers::format_github_action(run, MetricDirection::Lower)
        ),
        ReportFormat::GithubActionBenchmarkHigher => format!(
            "{:#}\n",
            trackers::format_github_action(run, MetricDirection::Higher)
        ),
    }
}

/// Formats the baseline and candidate values, such as `152 µs → 218 µs`.
fn format_values(comparison: &Comparison) -> String {
    let formatted = comparison
        .values
        .map(|values| values.map(|value| comparison.quantity.metric.format_value(value)));
    formatted
        .map(|formatted| formatted.join(" → "))
        .unwrap_or_default()
}

/// Returns the notes and caveats that qualify the verdict of `comparison`.
fn list_remarks(comparison: &Comparison) -> Vec<String> {
    let unpaired = comparison
        .unpaired
        .then(|| "unpaired: baseline and candidate were not timed together".to_owned());
    let remaining = comparison.more_seconds.map(|seconds| {
        format!(
            "a verdict needs about {} more of sampling",
            text::format_seconds(seconds)
        )
    });
    comparison
        .notes
        .iter()
        .cloned()
        .chain(unpaired)
        .chain(remaining)
        .collect()
}
