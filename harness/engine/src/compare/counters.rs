//! Collects counters and profiles, in runs that are separate from the timed ones.

use itertools::Itertools;
use perfbisect_core::model::{Digest, Metric, ScopeKind};
use perfbisect_system::{Error, ErrorKind, Result};

use super::measured_artifact::MeasuredArtifact;
use super::pair_state::PairState;
use super::{CounterSelection, SamplingOptions, cache};
use crate::measure::{Runner, ncu, profile};

/// Collects the counters that `sampling` selects for the sides at `indices`, and returns a warning
/// for each kind that is unavailable. Times never depend on counters, so an interruption ends only
/// this step.
pub(super) fn collect_counters(
    runner: &Runner,
    sampling: &SamplingOptions,
    sides: &mut [MeasuredArtifact],
    indices: &[usize],
    pair_states: &[PairState],
) -> Result<Vec<String>> {
    let mut collector = CounterCollector::default();
    for &index in indices {
        let side = &mut sides[index];
        if side.has_failed() {
            continue;
        }
        let plan = CounterPlan::new(sampling, side, index, pair_states);
        match plan.execute(runner, side, &mut collector) {
            Err(error) if error.kind == ErrorKind::Cancelled => {
                return Ok(vec![format_warning("interrupted")]);
            }
            result => result?,
        }
    }
    Ok(collector.list_warnings())
}

/// What to collect for one side.
#[derive(Default)]
struct CounterPlan {
    kernel_symbols: Vec<String>,
    has_program_counters: bool,
    has_function_profile: bool,
    has_foreign_time: bool,
    has_callgrind: bool,
}

impl CounterPlan {
    fn new(
        sampling: &SamplingOptions,
        side: &MeasuredArtifact,
        side_index: usize,
        pair_states: &[PairState],
    ) -> CounterPlan {
        let mut plan = CounterPlan {
            has_callgrind: sampling.callgrind,
            ..CounterPlan::default()
        };
        match sampling.counters {
            CounterSelection::None => return plan,
            CounterSelection::Changed => {
                for pair_state in pair_states {
                    plan.add_changed_scopes(pair_state, side_index);
                }
            }
            CounterSelection::All => {
                plan.kernel_symbols = side.result.symbols.values().flatten().cloned().collect();
                plan.has_program_counters = true;
                plan.has_function_profile = true;
            }
        }
        plan.has_foreign_time = pair_states
            .iter()
            .filter(|pair_state| pair_state.sides[0] == side_index)
            .flat_map(|pair_state| pair_state.rows.values())
            .any(|row| row.comparison.timing.is_unchanged());
        plan
    }

    fn add_changed_scopes(&mut self, pair_state: &PairState, side_index: usize) {
        let Some(role) = pair_state
            .sides
            .iter()
            .position(|&index| index == side_index)
        else {
            return;
        };
        for row in pair_state
            .rows
            .values()
            .filter(|row| row.comparison.timing.is_changed())
        {
            self.kernel_symbols.extend_from_slice(&row.symbols[role]);
            self.has_program_counters |= row.comparison.quantity.scope_kind == ScopeKind::Program;
        }
    }

    fn execute(
        &self,
        runner: &Runner,
        side: &mut MeasuredArtifact,
        collector: &mut CounterCollector,
    ) -> Result<()> {
        if self.has_foreign_time {
            note_foreign_time(runner, side)?;
        }
        collector.collect_kernel_counters(runner, side, &self.kernel_symbols)?;
        if self.has_program_counters {
            collector.collect_program_counters(runner, side)?;
        }
        if self.has_function_profile {
            collector.collect_function_profile(runner, side, self.has_callgrind)?;
        }
        if self.has_callgrind {
            collector.count_instructions(runner, side)?;
        }
        Ok(())
    }
}

/// Records the first error of each source of counters, and does not try it again. The methods
/// skip what a side already has, and fail only on cancellation.
#[derive(Default)]
pub(super) struct CounterCollector {
    gpu_error: Option<Error>,
    cpu_error: Option<Error>,
    callgrind_error: Option<Error>,
}

impl CounterCollector {
    pub(crate) fn list_warnings(&self) -> Vec<String> {
        let errors = [&self.gpu_error, &self.cpu_error, &self.callgrind_error];
        errors
            .into_iter()
            .flatten()
            .map(|error| format_warning(&error.format_with_hint()))
            .collect()
    }

    pub(crate) fn collect_kernel_counters(
        &mut self,
        runner: &Runner,
        side: &mut MeasuredArtifact,
        symbols: &[String],
    ) -> Result<()> {
        let Some(traced_run) = side.traced_run.as_ref().filter(|run| !run.opencl) else {
            return Ok(());
        };
        let missing_symbols = symbols
            .iter()
            .filter(|symbol| !side.result.counters.contains_key(*symbol))
            .unique()
            .cloned()
            .collect_vec();
        let runtime = runner.runtime();
        if self.gpu_error.is_some()
            || missing_symbols.is_empty()
            || runtime.get_machine().gpus.is_empty()
        {
            return Ok(());
        }
        // The tracer delays launches, and so changes which of them overlap.
        let sample = side
            .samples
            .iter()
            .flatten()
            .next()
            .unwrap_or(&traced_run.sample);
        runtime.emit_progress(format_args!("Counting {}", side.format_title()), None);
        let result = ncu::read_counters(runner, &side.artifact, &sample.kernels, &missing_symbols);
        if let Some(mut counters) = record_error(result, &mut self.gpu_error)? {
            for symbol in missing_symbols {
                let figures = counters.remove(&symbol).unwrap_or_default();
                side.result.counters.insert(symbol, figures);
            }
        }
        Ok(())
    }

    pub(crate) fn collect_program_counters(
        &mut self,
        runner: &Runner,
        side: &mut MeasuredArtifact,
    ) -> Result<()> {
        if self.cpu_error.is_some() || side.result.has_cpu_counters {
            return Ok(());
        }
        runner
            .runtime()
            .emit_progress(format_args!("Counting {}", side.format_title()), None);
        let result = profile::count_events(runner, &side.command);
        if let Some(figures) = record_error(result, &mut self.cpu_error)? {
            side.result.figures.extend(figures);
        }
        side.result.has_cpu_counters = true;
        Ok(())
    }

    fn collect_function_profile(
        &mut self,
        runner: &Runner,
        side: &mut MeasuredArtifact,
        use_callgrind: bool,
    ) -> Result<()> {
        let is_cached = !use_callgrind && !side.result.functions.is_empty();
        if self.cpu_error.is_some() || side.uses_gpu() || is_cached {
            return Ok(());
        }
        runner
            .runtime()
            .emit_progress(format_args!("Profiling {}", side.format_title()), None);
        let result = profile::profile_functions(runner, &side.artifact, use_callgrind);
        if let Some(functions) = record_error(result, &mut self.cpu_error)? {
            side.result.functions = functions;
        }
        Ok(())
    }

    pub(crate) fn count_instructions(
        &mut self,
        runner: &Runner,
        side: &mut MeasuredArtifact,
    ) -> Result<()> {
        let name = Metric::CALLGRIND_INSTRUCTIONS.to_string();
        if self.callgrind_error.is_some() || side.result.figures.contains_key(&name) {
            return Ok(());
        }
        runner.runtime().emit_progress(
            format_args!("Running {} under callgrind", side.format_title()),
            None,
        );
        let result = profile::count_instructions(runner, &side.command);
        if let Some(count) = record_error(result, &mut self.callgrind_error)? {
            side.result.figures.insert(name, count);
        }
        Ok(())
    }
}

/// Moves the error of `result` into `slot`, unless it is a cancellation.
fn record_error<T>(result: Result<T>, slot: &mut Option<Error>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind == ErrorKind::Cancelled => Err(error),
        Err(error) => {
            *slot = Some(error);
            Ok(None)
        }
    }
}

fn format_warning(reason: &str) -> String {
    format!("no counters: {reason}")
}

/// Adds a note on hot code that the cell did not build, which could hide a difference. It is
/// profiled once per fingerprint.
fn note_foreign_time(runner: &Runner, side: &mut MeasuredArtifact) -> Result<()> {
    let is_too_short = side
        .get_traced_sample()
        .is_none_or(|sample| sample.cpu < profile::MIN_FOREIGN_SECONDS);
    if side.uses_gpu() || is_too_short {
        return Ok(());
    }
    let runtime = runner.runtime();
    let artifact = &side.artifact;
    let subject = (
        "foreign time",
        &artifact.variant.workload.name,
        &artifact.foreign_code,
    );
    let key = side
        .result
        .fingerprint
        .map(|fingerprint| Digest::from_json(&(fingerprint, subject)));
    let note = match key.and_then(|key| cache::load_cached::<Option<String>>(runtime, key)) {
        Some(note) => note,
        // If the kernel denies perf events, the artifact's own note still names what was linked.
        None => profile::describe_foreign_time(runner, artifact).unwrap_or_default(),
    };
    runtime.cancellation.check_cancelled()?;
    if let Some(key) = key {
        cache::store_cached(runtime, key, &note)?;
    }
    side.result.notes.extend(note);
    Ok(())
}
