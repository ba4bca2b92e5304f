//! Confirms remedies by full comparisons, and describes their side effects.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use perfbisect_core::compiler::CompilerSwitch;
use perfbisect_core::model::{
    Artifact, Comparison, Digest, Endpoint, MetricDirection, Remedy, ScopeKind, Verdict, Verify,
};
use perfbisect_core::report::format_list;
use perfbisect_core::{binary, cuda};
use perfbisect_system::Result;

use crate::commands::explain::context::ExplainContext;
use crate::commands::explain::slow_code::{SlowCode, read_binaries};
use crate::commands::explain::trail::Trail;
use crate::compare::{OutputSet, OutputVerdict};

pub(super) struct ConfirmedRemedy {
    pub remedy: Remedy,
    /// Relative to the good endpoint.
    pub slowdown_ratio: f64,
    pub invasiveness: Invasiveness,
}

/// The fields are in order of importance.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Invasiveness {
    /// It slows another kernel or benchmark, or changes floating-point results.
    has_side_effects: bool,
    changed_function_count: usize,
    is_internal_option: bool,
}

/// The bad endpoint with one switch, and its comparisons with the endpoints.
struct RemedyCandidate<'a> {
    switch: &'a CompilerSwitch,
    artifact: Arc<Artifact>,
    versus_good: &'a [Comparison],
    /// The same as `versus_good` if that suffices.
    versus_bad: &'a [Comparison],
}

/// The properties of the bad endpoint that a remedy may change.
struct BadEndpoint {
    code: BTreeSet<(String, Digest)>,
    outputs: Option<OutputSet>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ExactOutput {
    Same,
    Different,
    Unknown,
}

/// Builds the bad endpoint with each of `switches`, and returns those that are faster and correct.
pub(super) fn confirm_remedies(
    slow_code: &SlowCode,
    switches: &[CompilerSwitch],
    trail: &mut Trail,
) -> Result<Vec<ConfirmedRemedy>> {
    let context = slow_code.context();
    let variants = switches
        .iter()
        .map(|switch| slow_code.create_flag_variant(Endpoint::Bad, &switch.args));
    let builds = switches
        .iter()
        .zip(trail.build_variants(&variants.collect_vec())?)
        .filter_map(|(switch, artifact)| Some((switch, artifact?)))
        .collect_vec();
    if builds.is_empty() {
        return Ok(Vec::new());
    }

    // The bad endpoint is a baseline too if other kernels or benchmarks could regress, or if its
    // output differs from the good endpoint's.
    let [good, bad] = context.artifacts();
    let is_whole_program = context.quantity().scope_kind == ScopeKind::Program;
    let mut baselines = vec![good];
    if !is_whole_program || context.has_different_outputs() {
        baselines.push(bad);
    }
    let pairs = builds
        .iter()
        .cartesian_product(&baselines)
        .map(|((_, artifact), &baseline)| [baseline.clone(), artifact.clone()])
        .collect_vec();
    let results = if is_whole_program {
        context.compare_pairs(&pairs, trail)?
    } else {
        context.compare_all_scopes(&pairs, trail)?
    };

    let captured = context.engine().capture_output(bad.clone(), 1, false)?;
    let bad_endpoint = BadEndpoint {
        code: collect_code_digests(context, bad)?,
        outputs: captured.ok().map(|captured| captured.outputs),
    };
    let mut remedies = Vec::new();
    for ((switch, artifact), results) in builds.into_iter().zip(results.chunks(baselines.len())) {
        let candidate = RemedyCandidate {
            switch,
            artifact,
            versus_good: &results[0],
            versus_bad: &results[results.len() - 1],
        };
        remedies.extend(candidate.evaluate(context, &bad_endpoint, trail)?);
    }
    Ok(remedies)
}

impl RemedyCandidate<'_> {
    /// `None` unless it is significantly faster than the bad endpoint, and keeps the output.
    fn evaluate(
        &self,
        context: &ExplainContext,
        bad: &BadEndpoint,
        trail: &mut Trail,
    ) -> Result<Option<ConfirmedRemedy>> {
        let Some(comparison) = context.find_regressed_quantity(self.versus_good) else {
            return Ok(None);
        };
        let [_, max_ratio] = get_slowdown_interval(comparison);
        let [min_bad_ratio, _] = get_slowdown_interval(context.comparison());
        let Some(estimate) = comparison.estimate.filter(|_| max_ratio < min_bad_ratio) else {
            return Ok(None);
        };
        let flags = self.switch.to_shell_text();
        // If the endpoints' outputs differ, matching either one is sufficient.
        let keeps_output = has_correct_output(self.versus_bad)
            || (context.has_different_outputs() && has_correct_output(self.versus_good));
        if !keeps_output {
            let note = format!("{flags} is faster, but changes the output, so it is not a remedy.");
            trail.session_mut().add_note(note);
            return Ok(None);
        }

        let mut notes = Vec::new();
        let code = collect_code_digests(context, &self.artifact)?;
        let changed_function_count = count_names(bad.code.symmetric_difference(&code));
        if changed_function_count > 0 {
            let total_count = count_names(bad.code.union(&code));
            let unit = if context.is_on_device() {
                "kernels"
            } else {
                "functions"
            };
            notes.push(format!(
                "changes the code of {changed_function_count} of {total_count} {unit}"
            ));
        }
        let other_scopes = self.list_other_scopes(context);
        notes.extend(describe_other_scopes(
            &other_scopes,
            context.get_threshold(),
        ));
        let exact_output = self.check_exact_output(context, bad)?;
        notes.extend(describe_rounding(self.switch, exact_output).map(String::from));
        if self.switch.is_internal() {
            notes.push("an internal option, which another release may drop".into());
        }
        let slows_other_scope = other_scopes
            .iter()
            .any(|row| row.timing == Verdict::Regressed);
        Ok(Some(ConfirmedRemedy {
            remedy: Remedy {
                flags,
                estimate,
                notes,
            },
            slowdown_ratio: comparison.slowdown_ratio(),
            invasiveness: Invasiveness {
                has_side_effects: slows_other_scope || exact_output == ExactOutput::Different,
                changed_function_count,
                is_internal_option: self.switch.is_internal(),
            },
        }))
    }

    /// The comparisons of the kernels and benchmarks other than the regressed one.
    fn list_other_scopes(&self, context: &ExplainContext) -> Vec<&Comparison> {
        self.versus_bad
            .iter()
            .filter(|row| {
                matches!(
                    row.quantity.scope_kind,
                    ScopeKind::Kernel | ScopeKind::Benchmark
                )
            })
            .filter(|row| row.quantity != *context.quantity())
            .collect()
    }

    /// Compares the output with the bad endpoint's, with no tolerance.
    fn check_exact_output(
        &self,
        context: &ExplainContext,
        bad: &BadEndpoint,
    ) -> Result<ExactOutput> {
        let Some(expected) = &bad.outputs else {
            return Ok(ExactOutput::Unknown);
        };
        let Ok(actual) = context
            .engine()
            .capture_output(self.artifact.clone(), 0, false)?
        else {
            return Ok(ExactOutput::Unknown);
        };
        let verify = match &self.artifact.variant.workload.verify {
            Verify::Pattern { pattern, .. } => Verify::Pattern {
                pattern: pattern.clone(),
                tolerance: 0.0,
            },
            _ => Verify::Steady { tolerance: 0.0 },
        };
        Ok(
            match OutputSet::check_outputs(&verify, expected, &actual.outputs) {
                OutputVerdict::Wrong(_) | OutputVerdict::Undecided(_) => ExactOutput::Different,
                OutputVerdict::Correct => ExactOutput::Same,
                _ => ExactOutput::Unknown,
            },
        )
    }
}

fn has_correct_output(rows: &[Comparison]) -> bool {
    !rows
        .iter()
        .any(|row| matches!(row.verdict, Verdict::WrongOutput | Verdict::Failed))
}

fn describe_other_scopes(rows: &[&Comparison], threshold: f64) -> Option<String> {
    let select_rows = |verdict| {
        rows.iter()
            .filter(|row| row.timing == verdict)
            .collect_vec()
    };
    let regressed = select_rows(Verdict::Regressed);
    let inconclusive = select_rows(Verdict::Inconclusive);
    if rows.is_empty() {
        None
    } else if !regressed.is_empty() {
        let ratios = regressed
            .iter()
            .map(|row| format!("{} {:.2}x", row.quantity, row.slowdown_ratio()));
        Some(format!("slows {}", format_list(ratios)))
    } else if !inconclusive.is_empty() {
        let quantities = format_list(inconclusive.iter().map(|row| &row.quantity));
        Some(format!("its effect on {quantities} is inconclusive"))
    } else {
        let percent = 100.0 * threshold;
        Some(format!(
            "slows none of the {} others by more than {percent:.0}%",
            rows.len()
        ))
    }
}

fn describe_rounding(switch: &CompilerSwitch, exact_output: ExactOutput) -> Option<&'static str> {
    match exact_output {
        ExactOutput::Different => Some("changes floating-point results, within the tolerance"),
        _ if !switch.may_change_rounding() => None,
        ExactOutput::Same => {
            Some("may change how floating-point results are rounded; the printed ones are the same")
        }
        ExactOutput::Unknown => Some("may change how floating-point results are rounded"),
    }
}

/// The bounds of the slowdown ratio in the confidence interval of `comparison`.
fn get_slowdown_interval(comparison: &Comparison) -> [f64; 2] {
    let [low, high] = comparison
        .estimate
        .map_or([0.0, f64::INFINITY], |estimate| estimate.interval);
    match comparison.better {
        MetricDirection::Higher => [high.recip(), low.recip()],
        MetricDirection::Lower => [low, high],
    }
}

/// The source name and digest of each kernel of `artifact`, or else of each host function.
fn collect_code_digests(
    context: &ExplainContext,
    artifact: &Artifact,
) -> Result<BTreeSet<(String, Digest)>> {
    if context.is_on_device() {
        let kernels = artifact.kernels();
        return Ok(kernels
            .map(|kernel| (cuda::get_source_name(&kernel.symbol), kernel.digest))
            .collect());
    }
    Ok(read_binaries(artifact)?
        .iter()
        .flat_map(|file| binary::read_functions(file))
        .map(|function| (function.name, function.digest))
        .collect())
}

fn count_names<'a>(code: impl Iterator<Item = &'a (String, Digest)>) -> usize {
    code.map(|(name, _)| name).unique().count()
}
