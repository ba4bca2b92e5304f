//! Parses the output of hyperfine 1 and 2. Each command is a benchmark.

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use super::parse::{Benchmark, BenchmarkReport, BenchmarkTool, TimeUnit, compile_regex};
use super::rounding::get_resolution;

#[derive(Deserialize)]
struct HyperfineReport {
    /// Since hyperfine 2.
    metadata: Option<HyperfineMetadata>,
    results: Vec<CommandResult>,
}

#[derive(Deserialize)]
struct HyperfineMetadata {
    start_time: Option<String>,
}

#[derive(Deserialize)]
struct CommandResult {
    /// In hyperfine 1, the command's name if it has one.
    command: String,
    name: Option<String>,
    /// hyperfine 1 has `mean`, `times` and `exit_codes`. A run that was killed by a signal has no
    /// exit code.
    mean: Option<f64>,
    times: Option<Vec<f64>>,
    exit_codes: Option<Vec<Option<i32>>>,
    /// hyperfine 2 has `measurements` instead.
    #[serde(default)]
    measurements: Vec<HyperfineMeasurement>,
}

#[derive(Deserialize)]
struct HyperfineMeasurement {
    time_wall_clock: HyperfineDuration,
    exit_code: Option<i32>,
}

#[derive(Deserialize)]
struct HyperfineDuration {
    value: f64,
}

impl CommandResult {
    fn into_benchmark(self) -> Benchmark {
        let name = self.name.unwrap_or(self.command);
        let measured_codes = self.measurements.iter().map(|run| run.exit_code);
        // Other exit codes are listed only when the user asked hyperfine to ignore them.
        if self
            .exit_codes
            .into_iter()
            .flatten()
            .chain(measured_codes)
            .any(|code| code.is_none())
        {
            return Benchmark::from_skip_reason(&name, "killed by a signal");
        }
        match (self.times, self.mean) {
            (Some(times), _) => Benchmark::from_samples(&name, times),
            (None, Some(mean)) => Benchmark::from_summary(&name, mean, None),
            (None, None) => Benchmark::from_samples(
                &name,
                self.measurements
                    .iter()
                    .map(|run| run.time_wall_clock.value)
                    .collect(),
            ),
        }
    }
}

pub(super) fn parse_json(value: serde_json::Value) -> serde_json::Result<BenchmarkReport> {
    let HyperfineReport { metadata, results } = serde_json::from_value(value)?;
    let results = results
        .into_iter()
        .map(CommandResult::into_benchmark)
        .collect();
    let started = metadata.and_then(|metadata| metadata.start_time?.parse().ok());
    Ok(BenchmarkReport {
        started,
        ..BenchmarkReport::new(BenchmarkTool::Hyperfine, results)
    })
}

pub(crate) fn parse_console(text: &str) -> BenchmarkReport {
    static TITLE: LazyLock<Regex> =
        LazyLock::new(|| compile_regex(r"(?m)^Benchmark #?[0-9]+: (.*)"));
    let titles: Vec<_> = TITLE.captures_iter(text).collect();
    let section_ends = titles
        .iter()
        .skip(1)
        .map(|next| next.get_match().start())
        .chain([text.len()]);
    let results = titles.iter().zip(section_ends).filter_map(|(title, end)| {
        let (title, section) = (title[1].trim_end(), &text[title.get_match().end()..end]);
        parse_version_1(title, section).or_else(|| parse_version_2(title, section))
    });
    BenchmarkReport::new(BenchmarkTool::Hyperfine, results.collect())
}

fn parse_version_1(name: &str, section: &str) -> Option<Benchmark> {
    static TIME: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(
            r"Time \((?:mean ± σ|abs ≡)\): +([0-9.]+) (\S+)(?: ± +([0-9.]+) (\S+).*\n.*Range.* ([0-9]+) runs)?",
        )
    });
    let captures = TIME.captures(section)?;
    let get_seconds = |index: usize| {
        Some(
            TimeUnit::from_name(captures.get(index + 1)?.as_str())?
                .to_seconds(captures[index].parse().ok()?),
        )
    };
    let spread = get_seconds(3).and_then(|deviation| Some((deviation, captures[5].parse().ok()?)));
    let resolution = TimeUnit::from_name(&captures[2])?.to_seconds(get_resolution(&captures[1]));
    Some(Benchmark::from_summary(name, get_seconds(1)?, spread).with_resolution(resolution))
}

fn parse_version_2(title: &str, section: &str) -> Option<Benchmark> {
    static TITLE: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"^(.*) \(([0-9]+) runs?\)$"));
    static HEADER: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"(?m)^ +(mean +± +σ|Value)"));
    // On a narrow terminal the unit follows the label, not each value.
    static TIME: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(
            r"(?m)^ +Wall Time(?: \[(?<unit>\S+)\])? +(?<mean>[0-9.]+)(?: (?<suffix>[a-zµ]+))?(?: +± +(?<deviation>[0-9.]+))?",
        )
    });
    let (_, [name, run_count]) = TITLE
        .captures(title)
        .filter(|_| HEADER.is_match(section))?
        .extract();
    let Some(captures) = TIME.captures(section) else {
        return Some(Benchmark::from_skip_reason(
            name,
            "hyperfine's `--metrics` lacks `time_wall_clock`",
        ));
    };
    let unit = TimeUnit::from_name(captures.name("unit").or(captures.name("suffix"))?.as_str())?;
    let get_seconds =
        |group: &str| Some(unit.to_seconds(captures.name(group)?.as_str().parse().ok()?));
    let spread = get_seconds("deviation").zip(run_count.parse().ok());
    let resolution = unit.to_seconds(get_resolution(&captures["mean"]));
    Some(Benchmark::from_summary(name, get_seconds("mean")?, spread).with_resolution(resolution))
}
