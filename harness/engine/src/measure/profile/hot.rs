//! Finds the functions in which one build spends its CPU time.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use perfbisect_core::model::Artifact;
use perfbisect_system::process::Termination;
use perfbisect_system::{Error, Result};
use serde::{Deserialize, Serialize};

use super::sampler::{self, SAMPLE_PERIOD, SampleTrigger};
use super::symbols::{CodeLocation, Symbolizer};
use crate::measure::{Runner, WorkloadCommand};

/// With this many samples, a function that takes 3% of the time is missed once in 400 profiles.
const TARGET_SAMPLE_COUNT: f64 = 200.0;
const MAX_RUNS: usize = 8;

/// The seconds or events of one run at each sampled instruction.
pub(super) type LocationSamples = Vec<(CodeLocation, f64)>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct HotFunction {
    /// The source name.
    pub name: String,
    /// False for a function of a library from outside the artifact.
    pub is_in_artifact: bool,
    /// Its share of all samples.
    pub share: f64,
}

/// The sampled functions, hottest first. It takes one run, or a few of a very short program.
pub(crate) fn find_hot_functions(runner: &Runner, artifact: &Artifact) -> Result<Vec<HotFunction>> {
    let mut seconds_by_function = BTreeMap::new();
    let mut symbolizer = Symbolizer::default();
    let mut total_seconds = 0.0;
    for _ in 0..MAX_RUNS {
        for (location, seconds) in
            sample_locations(runner, artifact, SampleTrigger::Clock, &mut symbolizer)?
        {
            *seconds_by_function
                .entry((location.binary, location.function))
                .or_insert(0.0) += seconds;
            total_seconds += seconds;
        }
        if total_seconds >= TARGET_SAMPLE_COUNT * SAMPLE_PERIOD.as_secs_f64() {
            break;
        }
    }
    Ok(seconds_by_function
        .into_iter()
        .map(|((binary, name), seconds)| HotFunction {
            name,
            is_in_artifact: binary.is_relative(),
            share: seconds / total_seconds,
        })
        .sorted_by(|a, b| b.share.total_cmp(&a.share))
        .collect())
}

/// Samples one run of `artifact`. Fails if it ends with an unexpected exit status.
pub(super) fn sample_locations(
    runner: &Runner,
    artifact: &Artifact,
    trigger: SampleTrigger,
    symbolizer: &mut Symbolizer,
) -> Result<LocationSamples> {
    let (output, profile) =
        sampler::sample_command(runner, &WorkloadCommand::new(artifact).command, trigger)?;
    let variant = &artifact.variant;
    let termination = output.termination;
    let exit_codes = &variant.workload.exit_codes;
    if !matches!(termination, Termination::Exited(code) if exit_codes.contains(&code)) {
        return Err(Error::unfinished(format!(
            "{} {termination} while it was profiled",
            variant.label
        )));
    }
    let mut samples = HashMap::new();
    for (file, offsets) in profile.samples {
        for (offset, count) in offsets {
            let location = symbolizer.resolve_location(&artifact.root, &file, offset);
            *samples.entry(location).or_default() += count as f64 * trigger.get_sample_weight();
        }
    }
    Ok(Vec::from_iter(samples))
}
