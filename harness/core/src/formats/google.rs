//! Parses Google Benchmark output. A benchmark's time is the real time of one iteration.

use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;
use serde::Deserialize;

use super::parse::{
    Benchmark, BenchmarkReport, BenchmarkTool, TimeUnit, compile_regex, get_file_name,
};
use super::rounding::get_resolution;
use crate::model::Machine;

#[derive(Deserialize)]
struct GoogleReport {
    #[serde(default)]
    context: GoogleContext,
    benchmarks: Vec<GoogleRow>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GoogleContext {
    date: String,
    host_name: String,
    executable: Option<String>,
    num_cpus: usize,
}

#[derive(Default, Deserialize)]
struct GoogleRow {
    name: String,
    real_time: Option<f64>,
    time_unit: Option<TimeUnit>,
    /// The value of the last digit of `real_time` on the console.
    #[serde(skip)]
    resolution: f64,
    /// For an aggregate row, the number of repetitions.
    iterations: Option<f64>,
    run_type: Option<String>,
    error_occurred: Option<bool>,
    skipped: Option<bool>,
    error_message: Option<String>,
    skip_message: Option<String>,
}

pub(super) fn parse_json(value: serde_json::Value) -> serde_json::Result<BenchmarkReport> {
    let GoogleReport {
        context,
        benchmarks,
    } = serde_json::from_value(value)?;
    Ok(BenchmarkReport {
        program: context.executable.as_deref().map(get_file_name),
        started: context.date.parse().ok(),
        machine: Machine {
            host: context.host_name,
            cores: context.num_cpus,
            ..Machine::default()
        },
        ..merge_repetitions(&benchmarks)
    })
}

pub(crate) fn parse_console(text: &str) -> BenchmarkReport {
    static HEADER: LazyLock<Regex> =
        LazyLock::new(|| compile_regex(r"(?m)^Benchmark +Time +CPU +Iterations"));
    static ROW: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(
            r"^(\S.*?) +(?:([0-9.e+-]+) (ns|us|ms|s) +[0-9.e+-]+ (?:ns|us|ms|s) +([0-9]+)|(?:ERROR OCCURRED|SKIPPED): '(.*)')",
        )
    });
    let table = HEADER.find(text).map_or("", |header| &text[header.end()..]);
    let rows = table
        .lines()
        .filter_map(|line| ROW.captures(line))
        .map(|captures| {
            let get_group = |index| captures.get(index).map(|group| group.as_str());
            GoogleRow {
                name: captures[1].into(),
                real_time: get_group(2).and_then(|time| time.parse().ok()),
                resolution: get_group(2)
                    .filter(|time| !time.contains('e'))
                    .map_or(0.0, get_resolution),
                time_unit: get_group(3).and_then(TimeUnit::from_name),
                iterations: get_group(4).and_then(|count| count.parse().ok()),
                error_occurred: Some(get_group(5).is_some()),
                error_message: get_group(5).map(String::from),
                ..GoogleRow::default()
            }
        });
    merge_repetitions(&rows.collect::<Vec<_>>())
}

impl GoogleRow {
    fn get_seconds(&self) -> f64 {
        self.time_unit
            .unwrap_or(TimeUnit::Ns)
            .to_seconds(self.real_time.unwrap_or(f64::NAN))
    }

    fn get_resolution_seconds(&self) -> f64 {
        self.time_unit
            .unwrap_or(TimeUnit::Ns)
            .to_seconds(self.resolution)
    }

    fn get_skip_reason(&self) -> Option<&str> {
        let message = self
            .error_message
            .as_deref()
            .or(self.skip_message.as_deref());
        if self.error_occurred == Some(true) || self.skipped == Some(true) {
            Some(message.unwrap_or("it was skipped"))
        } else {
            None
        }
    }
}

/// Merges each benchmark's repetitions. Aggregate rows are used only if the individual repetitions
/// are absent.
fn merge_repetitions(rows: &[GoogleRow]) -> BenchmarkReport {
    let by_name: IndexMap<&str, &GoogleRow> =
        rows.iter().map(|row| (row.name.as_str(), row)).collect();
    let find_aggregate = |name: &str, kind: &str| by_name.get(format!("{name}_{kind}").as_str());
    let mut repetitions: IndexMap<&str, Vec<&GoogleRow>> = IndexMap::new();
    for row in rows {
        let (stem, suffix) = row.name.rsplit_once('_').unwrap_or_default();
        let is_aggregate = match &row.run_type {
            Some(run_type) => run_type == "aggregate",
            // The console does not mark aggregates, and a benchmark may itself be called `BM_mean`.
            None => ["mean", "stddev"].iter().all(|kind| {
                let count = find_aggregate(stem, kind).and_then(|aggregate| aggregate.iterations);
                count.is_some() && count == row.iterations
            }),
        };
        if !is_aggregate {
            repetitions.entry(&row.name).or_default().push(row);
        } else if suffix == "mean" {
            repetitions.entry(stem).or_default();
        }
    }
    let results = repetitions.into_iter().map(|(name, rows)| {
        let reason = rows.iter().find_map(|row| row.get_skip_reason());
        match (reason, find_aggregate(name, "mean")) {
            (Some(reason), _) => Benchmark::from_skip_reason(name, reason),
            (None, Some(mean)) if rows.is_empty() => {
                let spread = find_aggregate(name, "stddev")
                    .and_then(|row| Some((row.get_seconds(), row.iterations? as usize)));
                Benchmark::from_summary(name, mean.get_seconds(), spread)
                    .with_resolution(mean.get_resolution_seconds())
            }
            _ => {
                let resolution = rows
                    .iter()
                    .map(|row| row.get_resolution_seconds())
                    .reduce(f64::min);
                Benchmark::from_samples(name, rows.iter().map(|row| row.get_seconds()).collect())
                    .with_resolution(resolution.unwrap_or_default())
            }
        }
    });
    BenchmarkReport::new(BenchmarkTool::GoogleBenchmark, results.collect())
}
