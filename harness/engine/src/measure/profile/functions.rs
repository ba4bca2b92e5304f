//! Counters for each hot function of one build.

use std::collections::HashMap;

use indexmap::IndexMap;
use itertools::Itertools;
use perf_event::events::Hardware;
use perfbisect_core::binary;
use perfbisect_core::model::{Artifact, Figures, Metric};
use perfbisect_system::Result;

use super::sampler::{SAMPLE_PERIOD, SampleTrigger};
use super::symbols::{CodeLocation, Symbolizer};
use super::{callgrind, hot};
use crate::measure::{Runner, WorkloadCommand};

const TARGET_SAMPLE_COUNT: f64 = 2000.0;
const MAX_RUNS: usize = 20;
const MAX_FUNCTIONS: usize = 12;

/// The periods are prime, to avoid aliasing with loop lengths.
const EVENTS: [(&str, SampleTrigger); 4] = [
    (
        "instructions",
        SampleTrigger::Every(400_009, Hardware::INSTRUCTIONS),
    ),
    (
        "cycles",
        SampleTrigger::Every(400_009, Hardware::CPU_CYCLES),
    ),
    (
        "branch_misses",
        SampleTrigger::Every(20_011, Hardware::BRANCH_MISSES),
    ),
    (
        "cache_misses",
        SampleTrigger::Every(20_011, Hardware::CACHE_MISSES),
    ),
];

/// The functions with 1% of the time or more, hottest first, each with its own `cpu_time` per run
/// and `code_size`. Hardware events are sampled where the processor counts them; `callgrind` gives
/// exact counts instead.
pub(crate) fn profile_functions(
    runner: &Runner,
    artifact: &Artifact,
    callgrind: bool,
) -> Result<IndexMap<String, Figures>> {
    let mut symbols = Symbolizer::default();
    let mut samples = Vec::new();
    let mut run_count = 0;
    let sum_seconds =
        |samples: &[(CodeLocation, f64)]| samples.iter().map(|(_, seconds)| seconds).sum::<f64>();
    while run_count < MAX_RUNS
        && sum_seconds(&samples) < TARGET_SAMPLE_COUNT * SAMPLE_PERIOD.as_secs_f64()
    {
        samples.extend(hot::sample_locations(
            runner,
            artifact,
            SampleTrigger::Clock,
            &mut symbols,
        )?);
        run_count += 1;
    }
    let min_seconds = sum_seconds(&samples) / 100.0;
    let hottest = sum_by_function(samples)
        .into_iter()
        .filter(|(_, seconds)| *seconds >= min_seconds)
        .sorted_by(|a, b| b.1.total_cmp(&a.1));
    let to_figures = |(name, seconds): (String, f64)| {
        (
            name,
            Figures::from([(Metric::CPU_TIME.into(), seconds / run_count as f64)]),
        )
    };
    let mut functions: IndexMap<String, Figures> =
        hottest.take(MAX_FUNCTIONS).map(to_figures).collect();

    for binary in &artifact.binaries {
        let bytes = fs_err::read(artifact.root.join(&binary.path))?;
        let sizes = binary::read_matching_functions(&bytes, |name| functions.contains_key(name))
            .into_iter();
        for (name, size) in sizes
            .map(|function| (function.name, function.size))
            .into_grouping_map()
            .sum()
        {
            functions[&name]
                .entry(Metric::CODE_SIZE.into())
                .or_insert(size as f64);
        }
    }
    for (event, trigger) in EVENTS {
        let Ok(samples) = hot::sample_locations(runner, artifact, trigger, &mut symbols) else {
            continue;
        };
        let counts = sum_by_function(samples);
        for (name, figures) in &mut functions {
            figures.insert(event.into(), counts.get(name).copied().unwrap_or(0.0));
        }
    }
    runner.runtime().cancellation.check_cancelled()?;
    if callgrind {
        let mut counts = callgrind::run_valgrind(
            runner,
            &WorkloadCommand::new(artifact).command,
            callgrind::ValgrindTool::BranchesAndCalls,
        )?;
        for (name, figures) in &mut functions {
            figures.extend(counts.remove(name).unwrap_or_default());
        }
    }
    Ok(functions)
}

fn sum_by_function(samples: impl IntoIterator<Item = (CodeLocation, f64)>) -> HashMap<String, f64> {
    samples
        .into_iter()
        .map(|(location, amount)| (location.function, amount))
        .into_grouping_map()
        .sum()
}
