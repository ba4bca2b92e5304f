//! Finds the functions or kernels that became slower.

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;
use perfbisect_core::model::{
    Comparison, Culprit, CulpritKind, Endpoint, ExplanationStepKind, Pair, ScopeKind, Verdict,
};
use perfbisect_core::report::format_list;
use perfbisect_core::{cuda, text};
use perfbisect_system::Result;

use super::context::ExplainContext;
use super::profile::SourceProfiles;
use super::slow_code::SlowCode;
use super::trail::Trail;
use crate::measure::profile::{CodeLocation, SlowedFunction};

const STEP: ExplanationStepKind = ExplanationStepKind::Function;
/// A kernel is a culprit for the device time if it accounts for this share of the increase.
const MIN_KERNEL_SHARE: f64 = 0.1;
/// A function with this share of an increase represents all of it.
const MIN_DOMINANT_SHARE: f64 = 0.8;
const MAX_CULPRIT_FUNCTIONS: usize = 5;

/// Adds the slowed kernels as culprits, and returns their scopes.
pub(super) fn identify_kernels(context: &ExplainContext, trail: &mut Trail) -> Result<Vec<String>> {
    if context.is_device_time() {
        return identify_device_kernels(context, trail);
    }
    let comparison = context.comparison();
    let kernel = &comparison.quantity.scope;
    trail.add_culprit(Culprit {
        estimate: comparison.estimate,
        ..Culprit::new(CulpritKind::Function, kernel)
    });
    trail.record_settled(STEP, describe_slowed_kernel(comparison))?;
    Ok(vec![kernel.clone()])
}

/// Attributes an increase of the device time to kernels, copies or a change of overlap.
fn identify_device_kernels(context: &ExplainContext, trail: &mut Trail) -> Result<Vec<String>> {
    let get_lost_time =
        |row: &Comparison| row.weight.unwrap_or(1.0) * (1.0 - 1.0 / row.slowdown_ratio());
    let get_share = |row: &Comparison| get_lost_time(row) / get_lost_time(context.comparison());
    let mut rows = context
        .compare_all_scopes(&[context.artifacts().clone()], trail)?
        .concat();
    rows.retain(|row| {
        row.quantity.scope_kind == ScopeKind::Kernel
            && row.timing == Verdict::Regressed
            && get_share(row) >= MIN_KERNEL_SHARE
    });
    rows.sort_by(|a, b| get_lost_time(b).total_cmp(&get_lost_time(a)));
    for row in &rows {
        trail.add_culprit(Culprit {
            estimate: row.estimate,
            share: Some(get_share(row).min(1.0)),
            ..Culprit::new(CulpritKind::Function, &row.quantity.scope)
        });
    }
    let mut sentences = rows.iter().map(describe_slowed_kernel).collect_vec();
    sentences.extend(cuda::describe_device_change(context.comparison()));
    if sentences.is_empty() {
        trail.record_unsettled(
            STEP,
            "No single kernel, copy or change of overlap accounts for the device time.",
        )?;
    } else {
        trail.record_settled(STEP, sentences.join(" "))?;
    }
    Ok(rows.into_iter().map(|row| row.quantity.scope).collect())
}

fn describe_slowed_kernel(comparison: &Comparison) -> String {
    let kernel = &comparison.quantity.scope;
    match comparison.values {
        Some(seconds) => format!(
            "The kernel {kernel} slowed, {}.",
            format_time_change(seconds)
        ),
        None => format!("The kernel {kernel} slowed."),
    }
}

/// Adds the slowed functions as culprits, attributing inlined code to its source function. Returns
/// the functions whose symbols contain the slow code.
pub(super) fn identify_functions(
    slow_code: &SlowCode,
    profiles: &SourceProfiles,
    trail: &mut Trail,
) -> Result<Vec<String>> {
    let context = slow_code.context();
    let mut slowed_functions = Vec::new();
    if !context.has_fixed_duration() {
        slowed_functions = profiles.profiles().find_slowed_by(|endpoint, location| {
            profiles.attribute_sample(endpoint, location).into()
        });
    }
    let Some(max_increase) = slowed_functions
        .first()
        .map(SlowedFunction::get_time_increase)
    else {
        trail.record_unsettled(STEP, describe_missing_function(slow_code))?;
        return Ok(slow_code.functions().to_vec());
    };
    let total_increase: f64 = slowed_functions
        .iter()
        .map(SlowedFunction::get_time_increase)
        .sum();
    slowed_functions.retain(|function| function.get_time_increase() >= max_increase / 4.0);
    slowed_functions.truncate(MAX_CULPRIT_FUNCTIONS);

    let mut sentences = Vec::new();
    let mut containing_functions = BTreeSet::new();
    for function in &slowed_functions {
        let samples = FunctionSamples::collect(profiles, function);
        containing_functions.extend(samples.list_containing_functions());
        if !function.has_symbol {
            let change = format_time_change(function.seconds);
            sentences.push(format!(
                "Code without symbols in {} went {change} a run.",
                function.name
            ));
            continue;
        }
        let mut culprit = match samples.find_inlined_culprit() {
            Some(InlinedFunction { name, seconds, .. }) => {
                let caller = &function.name;
                let change = format_time_change(seconds);
                sentences.push(format!(
                    "{name}, inlined into {caller}, went {change} a run."
                ));
                Culprit::new(CulpritKind::Function, name)
                    .with_detail(format!("inlined into {caller}, {change} a run"))
            }
            None => {
                let change = format_time_change(function.seconds);
                sentences.push(format!("{} went {change} a run.", function.name));
                Culprit::new(CulpritKind::Function, &function.name)
                    .with_detail(format!("{change} a run"))
            }
        };
        let share = function.get_time_increase() / total_increase;
        culprit.share = Some(share);
        if share >= MIN_DOMINANT_SHARE {
            culprit.estimate = context.comparison().estimate;
        }
        trail.add_culprit(culprit);
    }
    if slowed_functions.iter().any(|function| function.has_symbol) {
        trail.record_settled(STEP, sentences.join(" "))?;
    } else {
        trail.record_unsettled(STEP, sentences.join(" "))?;
    }
    Ok(Vec::from_iter(containing_functions))
}

fn describe_missing_function(slow_code: &SlowCode) -> String {
    let reason = if slow_code.context().has_fixed_duration() {
        "A benchmark runs for a fixed duration, so profiles cannot show which function slowed."
    } else {
        "No function's CPU time rose beyond noise."
    };
    match slow_code.functions() {
        [] => reason.into(),
        names => format!(
            "{reason} The hot code that differs is in {}.",
            format_list(names)
        ),
    }
}

/// The samples that are attributed to one slowed function.
struct FunctionSamples<'a> {
    profiles: &'a SourceProfiles<'a>,
    function: &'a SlowedFunction,
    /// For each endpoint, the seconds per run at each location.
    samples: [Vec<(&'a CodeLocation, f64)>; 2],
}

#[derive(Default)]
struct InlinedFunction<'a> {
    name: &'a str,
    /// The number of inlined functions between it and the slowed function.
    depth: usize,
    seconds: Pair,
}

impl<'a> FunctionSamples<'a> {
    fn collect(profiles: &'a SourceProfiles<'a>, function: &'a SlowedFunction) -> Self {
        let samples = Endpoint::BOTH.map(|endpoint| {
            let samples = profiles.profiles().iter_samples(endpoint);
            samples
                .filter(|(location, _)| {
                    profiles.attribute_sample(endpoint, location) == function.name
                })
                .collect()
        });
        FunctionSamples {
            profiles,
            function,
            samples,
        }
    }

    /// The functions whose symbols contain at least a tenth of the samples of either endpoint.
    fn list_containing_functions(&self) -> Vec<String> {
        let mut names = Vec::new();
        for endpoint in Endpoint::BOTH {
            let seconds_by_function = self.samples[endpoint]
                .iter()
                .map(|(location, seconds)| (&location.function, *seconds))
                .into_grouping_map()
                .sum();
            for (name, seconds) in seconds_by_function {
                if seconds >= self.function.seconds[endpoint] / 10.0 {
                    names.push(name.clone());
                }
            }
        }
        names
    }

    /// The innermost inlined function that accounts for most of the increase, and has samples in
    /// both endpoints.
    fn find_inlined_culprit(&self) -> Option<InlinedFunction<'a>> {
        let mut inlined_functions: HashMap<&str, InlinedFunction> = HashMap::new();
        for endpoint in Endpoint::BOTH {
            for (location, seconds) in &self.samples[endpoint] {
                let names = self
                    .profiles
                    .get_frames(endpoint, location)
                    .iter()
                    .map(|frame| frame.function.as_str())
                    .take_while(|name| *name != self.function.name)
                    .unique()
                    .collect_vec();
                for (depth, name) in names.into_iter().rev().enumerate() {
                    let inlined = inlined_functions.entry(name).or_default();
                    inlined.name = name;
                    inlined.depth = inlined.depth.max(depth);
                    inlined.seconds[endpoint] += seconds;
                }
            }
        }
        let min_increase = MIN_DOMINANT_SHARE * self.function.get_time_increase();
        let is_culprit = |inlined: &InlinedFunction| {
            let [good, bad] = inlined.seconds;
            // Lambdas and OpenMP regions have no name in the source.
            let is_anonymous =
                inlined.name.contains("operator()") || inlined.name.contains("omp_outlined");
            good > 0.0 && bad - good >= min_increase && !is_anonymous
        };
        inlined_functions
            .into_values()
            .filter(is_culprit)
            .max_by_key(|inlined| (inlined.depth, inlined.name))
    }
}

fn format_time_change(seconds: Pair) -> String {
    let [good, bad] = seconds.map(text::format_seconds);
    format!("from {good} to {bad}")
}
