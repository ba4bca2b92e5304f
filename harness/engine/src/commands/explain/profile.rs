//! The CPU profiles of the two endpoints.

use std::collections::BTreeSet;

use itertools::Itertools;
use perfbisect_core::model::{Endpoint, ExplanationStepKind, Metric, Quantity};
use perfbisect_core::{binary, compiler};
use perfbisect_system::Result;

use super::context::ExplainContext;
use super::slow_code::{SlowCode, read_binaries};
use super::source_map::SourceMap;
use super::trail::Trail;
use crate::executor::ProfilePairTask;
use crate::measure::profile::{CodeLocation, ProfilePair, SourceFrame};

/// A function with this share of the CPU time is hot.
const MIN_HOT_SHARE: f64 = 0.05;

pub(super) struct EndpointProfiles {
    profiles: ProfilePair,
    suspected_functions: Vec<String>,
}

impl EndpointProfiles {
    /// Profiles both endpoints. If that fails, records the reason and returns `None`.
    pub(super) fn record(context: &ExplainContext, trail: &mut Trail) -> Result<Option<Self>> {
        let task = ProfilePairTask {
            artifacts: context.artifacts().clone(),
        };
        let profiles = match context.engine().run_task(task)? {
            Ok(profiles) => profiles,
            Err(error) => {
                let mut summary = format!("Profiling failed: {error}.");
                if let Some(hint) = &error.hint {
                    summary += &format!(" To fix that, {hint}.");
                }
                trail.record_unsettled(ExplanationStepKind::Function, summary)?;
                return Ok(None);
            }
        };
        let mut suspected_functions = Vec::new();
        if !context.has_fixed_duration() {
            suspected_functions.extend(
                profiles
                    .find_slowed()
                    .into_iter()
                    .map(|function| function.name),
            );
        }
        if suspected_functions.is_empty() {
            suspected_functions = find_changed_hot_functions(context, &profiles)?;
        }
        Ok(Some(EndpointProfiles {
            profiles,
            suspected_functions,
        }))
    }

    /// The functions that slowed or, if none did, the hot functions whose code changed. Inlined
    /// code counts for its caller.
    pub(crate) fn suspected_functions(&self) -> &[String] {
        &self.suspected_functions
    }

    /// CPU time, if the program is serial and its CPU time shows the slowdown: on a busy machine it
    /// needs fewer runs than wall time. Otherwise the regressed quantity.
    pub(crate) fn choose_screening_quantity(&self, context: &ExplainContext) -> Quantity {
        let [good, bad] = Endpoint::BOTH.map(|endpoint| self.profiles.sum_seconds(endpoint));
        let wall_seconds = context
            .comparison()
            .values
            .map(|values| values[Endpoint::Bad]);
        let is_serial = wall_seconds.is_some_and(|wall_seconds| bad <= 1.2 * wall_seconds);
        let shows_slowdown = (bad / good).ln() >= 0.6 * context.get_slowdown_ratio().ln();
        if *context.quantity() == Quantity::program_time() && is_serial && shows_slowdown {
            Quantity::from_program_metric(Metric::CPU_TIME)
        } else {
            context.quantity().clone()
        }
    }

    /// Builds both endpoints with debug information, to map their instructions to source lines.
    pub(crate) fn map_to_source(
        &self,
        slow_code: &SlowCode,
        trail: &mut Trail,
    ) -> Result<SourceProfiles<'_>> {
        let artifacts = slow_code.context().artifacts();
        let debug_flags = compiler::create_debug_switch().args;
        let debug_variants = Endpoint::BOTH.map(|endpoint| {
            let variant = slow_code.create_flag_variant(endpoint, &debug_flags);
            slow_code.restrict_variant(&artifacts[endpoint], &variant)
        });
        let sampled_functions: BTreeSet<&str> = Endpoint::BOTH
            .into_iter()
            .flat_map(|endpoint| self.profiles.iter_samples(endpoint))
            .map(|(location, _)| location.function.as_str())
            .collect();
        let mut source_maps = <[SourceMap; 2]>::default();
        let debug_builds = trail.build_variants(&debug_variants)?;
        for (endpoint, debug_build) in Endpoint::BOTH.into_iter().zip(debug_builds) {
            if let Some(debug_build) = debug_build {
                source_maps[endpoint] =
                    SourceMap::read(&artifacts[endpoint], &debug_build, &sampled_functions)?;
            }
        }
        Ok(SourceProfiles {
            profiles: &self.profiles,
            source_maps,
            sampled_functions,
        })
    }
}

/// The profiles of both endpoints, with the source locations of their instructions.
pub(super) struct SourceProfiles<'p> {
    profiles: &'p ProfilePair,
    source_maps: [SourceMap; 2],
    /// The functions that have a sampled symbol in either endpoint.
    sampled_functions: BTreeSet<&'p str>,
}

impl SourceProfiles<'_> {
    pub(crate) fn profiles(&self) -> &ProfilePair {
        self.profiles
    }

    pub(crate) fn get_source_map(&self, endpoint: Endpoint) -> &SourceMap {
        &self.source_maps[endpoint]
    }

    /// The frames of the instruction at `location`, innermost first.
    pub(crate) fn get_frames(&self, endpoint: Endpoint, location: &CodeLocation) -> &[SourceFrame] {
        self.source_maps[endpoint].get_frames(&location.symbol, location.offset)
    }

    /// The innermost function at `location` that has its own symbol in either endpoint. The time of
    /// a function that only one compiler inlined must not be attributed to its caller.
    pub(crate) fn attribute_sample<'s>(
        &'s self,
        endpoint: Endpoint,
        location: &'s CodeLocation,
    ) -> &'s str {
        let mut names = self
            .get_frames(endpoint, location)
            .iter()
            .map(|frame| frame.function.as_str());
        names
            .find(|name| self.sampled_functions.contains(name))
            .unwrap_or(&location.function)
    }
}

/// The hot functions of the bad endpoint whose code differs in the good one.
fn find_changed_hot_functions(
    context: &ExplainContext,
    profiles: &ProfilePair,
) -> Result<Vec<String>> {
    let seconds_by_function = profiles
        .iter_samples(Endpoint::Bad)
        .map(|(location, seconds)| (location.function.as_str(), seconds))
        .into_grouping_map()
        .sum();
    let min_seconds = MIN_HOT_SHARE * profiles.sum_seconds(Endpoint::Bad);
    let is_hot = |name: &str| {
        seconds_by_function
            .get(name)
            .is_some_and(|&seconds| seconds >= min_seconds)
    };
    let [good, bad] = Endpoint::try_map(|endpoint| -> Result<_> {
        let files = read_binaries(&context.artifacts()[endpoint])?;
        Ok(files
            .iter()
            .flat_map(|file| binary::read_matching_functions(file, is_hot))
            .collect_vec())
    })?;
    let is_changed = |name: &String| {
        binary::fingerprint_functions(&good, &[name])
            != binary::fingerprint_functions(&bad, &[name])
    };
    let names: BTreeSet<String> = bad.iter().map(|function| function.name.clone()).collect();
    Ok(names.into_iter().filter(is_changed).collect())
}
