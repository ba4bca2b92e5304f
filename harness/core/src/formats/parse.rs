//! Finds the benchmark results of any supported tool in a text.

use std::sync::LazyLock;

use indexmap::IndexMap;
use jiff::Timestamp;
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{google, hyperfine, nvbench};
use crate::model::Machine;
use crate::{stats, text, verify};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BenchmarkTool {
    GoogleBenchmark,
    Nvbench,
    Hyperfine,
}

impl std::fmt::Display for BenchmarkTool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            BenchmarkTool::GoogleBenchmark => "Google Benchmark",
            BenchmarkTool::Nvbench => "nvbench",
            BenchmarkTool::Hyperfine => "hyperfine",
        })
    }
}

/// The results of one invocation of a benchmarking tool.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BenchmarkReport {
    pub tool: BenchmarkTool,
    /// Names are unique.
    pub results: Vec<Benchmark>,
    /// The program, start time and machine are filled in only if the tool reports them.
    pub program: Option<String>,
    pub started: Option<Timestamp>,
    pub machine: Machine,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Benchmark {
    pub name: String,
    /// The time of one iteration, or `None` if the benchmark was skipped or failed.
    pub seconds: Option<f64>,
    /// The time of each repetition, if the tool lists them.
    pub samples: Vec<f64>,
    /// The standard deviation and count of the repetitions, if the tool reports only a summary.
    pub spread: Option<(f64, usize)>,
    /// The value of the last printed digit, in seconds. 0 if the time was not rounded.
    #[serde(default)]
    pub resolution: f64,
    /// The reason that `seconds` is `None`.
    pub reason: Option<String>,
}

impl Benchmark {
    pub(super) fn from_samples(name: &str, samples: Vec<f64>) -> Benchmark {
        if samples.is_empty()
            || samples
                .iter()
                .any(|seconds| !(0.0..f64::MAX).contains(seconds))
        {
            return Benchmark::from_skip_reason(name, "it reported no valid time");
        }
        Benchmark {
            name: name.into(),
            seconds: Some(stats::median(&samples)),
            samples,
            ..Benchmark::default()
        }
    }

    /// Creates a result from a `mean`, with the standard deviation and count in `spread` if known.
    pub(super) fn from_summary(name: &str, mean: f64, spread: Option<(f64, usize)>) -> Benchmark {
        let spread =
            spread.filter(|&(deviation, count)| (0.0..f64::MAX).contains(&deviation) && count > 1);
        Benchmark {
            samples: Vec::new(),
            spread,
            ..Benchmark::from_samples(name, vec![mean])
        }
    }

    pub(super) fn from_skip_reason(name: &str, reason: &str) -> Benchmark {
        Benchmark {
            name: name.into(),
            reason: Some(reason.into()),
            ..Benchmark::default()
        }
    }
}

impl BenchmarkReport {
    pub(super) fn new(tool: BenchmarkTool, results: Vec<Benchmark>) -> BenchmarkReport {
        BenchmarkReport {
            tool,
            results,
            program: None,
            started: None,
            machine: Machine::default(),
        }
    }
}

/// The reason that no results could be parsed from a file.
#[derive(Debug, thiserror::Error)]
pub enum ParseResultsError {
    #[error("it is not valid JSON: {0}")]
    Syntax(serde_json::Error),
    #[error("it does not match the JSON format of {0}: {1}")]
    Shape(BenchmarkTool, serde_json::Error),
    #[error("it contains no results of Google Benchmark, nvbench or hyperfine")]
    Unknown,
}

/// Finds benchmark results in a workload's output, ignoring any other text.
pub fn find_benchmarks(stdout: &str, stderr: &str) -> Option<BenchmarkReport> {
    [stdout, stderr]
        .into_iter()
        .find_map(|output| parse_results(output).ok())
}

/// Removes a benchmark harness's report from `output`. Google Benchmark's labels and counters are
/// kept.
pub(crate) fn strip_harness_report(output: &str) -> String {
    static REPORT: LazyLock<Regex> = LazyLock::new(|| {
        let line_patterns = [
            // JSON, tables, and hyperfine's indented results and warnings.
            r"[ {}|#`*].*",
            r"(Running |Run on |CPU Caches:|Load Average:|Benchmark |Summary|Relative speed|(Run|Pass|Warn|Fail|Skip): ).*",
            r"\S.*? +[0-9.e+-]+ \S+ +[0-9.e+-]+ \S+ +[0-9]+\b",
            r"\S+_(BigO|RMS) .*",
        ];
        compile_regex(&format!("(?m)^({})", line_patterns.join("|")))
    });
    REPORT
        .replace_all(&verify::strip_colours(output), "")
        .into_owned()
}

/// Parses a file that contains a tool's JSON or console output.
pub fn parse_results_file(bytes: &[u8]) -> Result<BenchmarkReport, ParseResultsError> {
    parse_results(&text::decode_bytes(bytes))
}

fn parse_results(text: &str) -> Result<BenchmarkReport, ParseResultsError> {
    let plain_text = verify::strip_colours(text);
    let console_reports = [
        google::parse_console,
        nvbench::parse_console,
        hyperfine::parse_console,
    ]
    .map(|console| console(&plain_text));
    let mut reports = match parse_json_documents(&plain_text) {
        Ok(documents)
            if documents
                .iter()
                .any(|document| !document.results.is_empty()) =>
        {
            documents
        }
        Err(error)
            if console_reports
                .iter()
                .all(|console| console.results.is_empty()) =>
        {
            return Err(error);
        }
        _ => console_reports.into(),
    };
    reports.retain(|report| !report.results.is_empty());
    let mut results: IndexMap<String, Benchmark> = IndexMap::new();
    let mut name_counts: IndexMap<String, usize> = IndexMap::new();
    for mut result in reports
        .iter_mut()
        .flat_map(|report| report.results.drain(..))
    {
        // Two commands or two programs may use one name for different work.
        let name = result.name.clone();
        while results.contains_key(&result.name) {
            let count = name_counts
                .entry(name.clone())
                .and_modify(|count| *count += 1)
                .or_insert(2);
            result.name = format!("{name} #{count}");
        }
        results.insert(result.name.clone(), result);
    }
    let first = reports
        .into_iter()
        .next()
        .ok_or(ParseResultsError::Unknown)?;
    Ok(BenchmarkReport {
        results: results.into_values().collect(),
        ..first
    })
}

/// Parses every JSON object that starts a line and has the format of a supported tool.
fn parse_json_documents(text: &str) -> Result<Vec<BenchmarkReport>, ParseResultsError> {
    static NOT_FINITE: LazyLock<Regex> =
        LazyLock::new(|| compile_regex(r#"("(?:[^"\\\n]|\\.)*")|-?(?:NaN|Infinity)"#));
    static START: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"(?m)(?:\A\s*|^)\{"));
    if !["\"benchmarks\"", "\"results\"", "\"context\""]
        .iter()
        .any(|key| text.contains(key))
    {
        return Ok(Vec::new());
    }
    // Google Benchmark writes bare NaN and Infinity, which JSON lacks.
    let text = NOT_FINITE.replace_all(text, |captures: &Captures| {
        captures
            .get(1)
            .map_or("null", |string| string.as_str())
            .to_owned()
    });
    let mut reports = Vec::new();
    let mut first_error = None;
    let mut offset = 0;
    while let Some(start) = START.find_at(&text, offset).map(|brace| brace.end() - 1) {
        let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter::<Value>();
        match values.next() {
            Some(Ok(value)) => reports.extend(parse_json_document(value)?),
            Some(Err(error)) => first_error = first_error.or(Some(error)),
            None => {}
        }
        offset = start + values.byte_offset().max(1);
    }
    match first_error {
        Some(error) if reports.is_empty() => Err(ParseResultsError::Syntax(error)),
        _ => Ok(reports),
    }
}

fn parse_json_document(value: Value) -> Result<Option<BenchmarkReport>, ParseResultsError> {
    let has_field = |pointer| value.pointer(pointer).is_some();
    let (tool, parsed) = if has_field("/benchmarks/0/states") {
        (BenchmarkTool::Nvbench, nvbench::parse_json(value))
    } else if has_field("/benchmarks/0/real_time") || has_field("/benchmarks/0/run_type") {
        (BenchmarkTool::GoogleBenchmark, google::parse_json(value))
    } else if has_field("/results/0/command")
        && (has_field("/results/0/mean") || has_field("/results/0/measurements"))
    {
        (BenchmarkTool::Hyperfine, hyperfine::parse_json(value))
    } else {
        return Ok(None);
    };
    parsed
        .map(Some)
        .map_err(|error| ParseResultsError::Shape(tool, error))
}

pub(super) fn compile_regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum TimeUnit {
    Ns,
    #[serde(alias = "µs")]
    Us,
    Ms,
    S,
    Min,
    H,
}

impl TimeUnit {
    pub(super) fn from_name(name: &str) -> Option<TimeUnit> {
        serde_json::from_value(name.into()).ok()
    }

    pub(super) fn to_seconds(self, value: f64) -> f64 {
        let units_per_second = match self {
            TimeUnit::Ns => 1e9,
            TimeUnit::Us => 1e6,
            TimeUnit::Ms => 1e3,
            TimeUnit::S => 1.0,
            TimeUnit::Min => 1.0 / 60.0,
            TimeUnit::H => 1.0 / 3600.0,
        };
        value / units_per_second
    }
}

/// Returns the last component of a Unix or Windows `path`.
pub(super) fn get_file_name(path: &str) -> String {
    path.rsplit(['/', '\\']).next().unwrap_or(path).into()
}
