//! Parses nvbench output. Each state of each benchmark is one result: its mean cold GPU time, or
//! its CPU time if it is CPU-only.
//!
//! Batch times are ignored. They measure warm caches, so they must not be compared with cold times.

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use super::parse::{
    Benchmark, BenchmarkReport, BenchmarkTool, TimeUnit, compile_regex, get_file_name,
};
use crate::model::Gpu;

#[derive(Deserialize)]
struct NvbenchReport {
    devices: Option<Vec<NvbenchDevice>>,
    benchmarks: Vec<NvbenchBenchmark>,
}

#[derive(Deserialize)]
struct NvbenchDevice {
    name: String,
    sm_version: u32,
}

#[derive(Deserialize)]
struct NvbenchBenchmark {
    name: String,
    states: Option<Vec<NvbenchState>>,
}

#[derive(Deserialize)]
struct NvbenchState {
    name: String,
    summaries: Option<Vec<NvbenchSummary>>,
    skip_reason: Option<String>,
}

#[derive(Deserialize)]
struct NvbenchSummary {
    tag: String,
    #[serde(default)]
    data: Vec<NvbenchValue>,
}

#[derive(Deserialize)]
struct NvbenchValue {
    name: String,
    value: String,
}

impl NvbenchState {
    fn get_summary_value(&self, tag: &str) -> Option<f64> {
        let summary = self
            .summaries
            .iter()
            .flatten()
            .find(|summary| summary.tag == tag)?;
        summary
            .data
            .iter()
            .find(|entry| entry.name == "value")?
            .value
            .parse()
            .ok()
    }

    fn to_benchmark(&self, name: &str) -> Benchmark {
        let timed = [("cold", "gpu"), ("cpu_only", "cpu")]
            .into_iter()
            .find_map(|(kind, clock)| {
                let get_time = |statistic: &str| {
                    self.get_summary_value(&format!("nv/{kind}/time/{clock}/{statistic}"))
                };
                let mean = get_time("mean")?;
                let count = self.get_summary_value(&format!("nv/{kind}/sample_size"));
                let spread = get_time("stdev/relative")
                    .zip(count)
                    .map(|(noise, count)| (noise * mean, count as usize));
                Some(Benchmark::from_summary(name, mean, spread))
            });
        match (&self.skip_reason, timed) {
            (None, Some(timed)) => timed,
            (reason, _) => {
                Benchmark::from_skip_reason(name, reason.as_deref().unwrap_or(NO_TIME_REASON))
            }
        }
    }
}

const NO_TIME_REASON: &str = "it has no cold or CPU-only time";

/// Returns a name such as `copy/T=I32 Elements=2^20`. `Device=0` is omitted.
fn format_benchmark_name(bench: &str, state: &str) -> String {
    let axes: Vec<&str> = state
        .split_whitespace()
        .filter(|&axis| axis != "Device=0")
        .collect();
    if axes.is_empty() {
        bench.into()
    } else {
        format!("{bench}/{}", axes.join(" "))
    }
}

pub(super) fn parse_json(value: Value) -> serde_json::Result<BenchmarkReport> {
    let program = value
        .pointer("/meta/argv/0")
        .and_then(Value::as_str)
        .map(get_file_name);
    let report: NvbenchReport = serde_json::from_value(value)?;
    let results = report.benchmarks.iter().flat_map(|bench| {
        bench
            .states
            .iter()
            .flatten()
            .map(|state| state.to_benchmark(&format_benchmark_name(&bench.name, &state.name)))
    });
    let mut benchmarks = BenchmarkReport {
        program,
        ..BenchmarkReport::new(BenchmarkTool::Nvbench, results.collect())
    };
    let to_gpu = |device: NvbenchDevice| Gpu {
        name: device.name,
        arch: format!("sm_{}", device.sm_version / 10),
        ..Gpu::default()
    };
    benchmarks.machine.gpus = report.devices.into_iter().flatten().map(to_gpu).collect();
    Ok(benchmarks)
}

/// Parses the log section, which unlike the tables also lists the skipped states.
pub(crate) fn parse_console(text: &str) -> BenchmarkReport {
    static LINE: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(
            r"(?mR)^(?:Run: +(?:\[[0-9]+/[0-9]+\] )?(.+?) \[(.*)\]$|Pass: (?:Cold|CpuOnly): ([0-9.]+)ms|(?:Skip|Fail): (.*))",
        )
    });
    let log = text.find("# Log").map_or("", |offset| &text[offset..]);
    let mut results: Vec<Benchmark> = Vec::new();
    for captures in LINE.captures_iter(log) {
        let get_group = |index| captures.get(index).map(|group| group.as_str());
        match (get_group(1), get_group(3), get_group(4), results.last_mut()) {
            (Some(bench), ..) => results.push(Benchmark::from_skip_reason(
                &format_benchmark_name(bench, &captures[2]),
                NO_TIME_REASON,
            )),
            (_, Some(time), _, Some(last)) => {
                *last = Benchmark::from_summary(
                    &last.name,
                    TimeUnit::Ms.to_seconds(time.parse().unwrap_or(f64::NAN)),
                    None,
                );
            }
            (_, _, Some(reason), Some(last)) => {
                *last = Benchmark::from_skip_reason(&last.name, reason);
            }
            _ => {}
        }
    }
    BenchmarkReport::new(BenchmarkTool::Nvbench, results)
}
