//! One artifact in a batch: its samples and their summary.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;
use perfbisect_core::cuda;
use perfbisect_core::model::{
    Artifact, BuildFailure, Digest, Figures, Machine, Measurement, Metric,
};
use perfbisect_system::{Result, Runtime};
use serde::{Deserialize, Serialize};

use super::outputs::{OutputSet, run_all_disturbances};
use super::{SamplingOptions, cache};
use crate::measure::{Runner, Sample, SampleRequest, TracedRun, WorkloadCommand};

/// An artifact that is in no pair runs at most this many times, or for this many seconds, to give
/// its readings.
const MAX_UNPAIRED_RUNS: usize = 7;
const MAX_UNPAIRED_SECONDS: f64 = 3.0;

/// The measurements of one artifact, independent of any comparison.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ArtifactMeasurement {
    pub failure: Option<BuildFailure>,
    pub fingerprint: Option<Digest>,
    /// The machine on which it ran.
    pub machine: Machine,
    /// The files in its tree that its run read.
    pub inputs: BTreeMap<PathBuf, Digest>,
    pub readings: Vec<Measurement>,
    /// False if the readings come only from the traced run, as for identical sides.
    pub timed: bool,
    /// `cpu_time`, `peak_memory` and CPU counters.
    pub figures: Figures,
    /// GPU counters, by kernel symbol.
    pub counters: BTreeMap<String, Figures>,
    /// The hottest functions' own time and counters.
    pub functions: IndexMap<String, Figures>,
    /// The symbols behind each kernel's scope.
    pub symbols: BTreeMap<String, Vec<String>>,
    pub notes: Vec<String>,
    /// Whether CPU counters were requested, whatever the result.
    #[serde(rename = "counted")]
    pub(super) has_cpu_counters: bool,
    /// Set only by [`super::capture_output`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) captured_output: Option<CapturedOutput>,
}

impl ArtifactMeasurement {
    /// The figures of the program's run and of its build.
    pub(crate) fn get_program_figures(&self, artifact: &Artifact) -> Figures {
        let code_size: u64 = artifact
            .binaries
            .iter()
            .map(|binary| binary.code_size)
            .sum();
        let mut figures = self.figures.clone();
        figures.insert(Metric::COMPILE_TIME.to_string(), artifact.compile_seconds());
        figures.insert(Metric::CODE_SIZE.to_string(), code_size as f64);
        figures
    }

    /// The counters and resources of a kernel: of its first symbol, if its scope has several.
    pub(crate) fn get_kernel_figures(&self, artifact: &Artifact, symbols: &[String]) -> Figures {
        let Some(symbol) = symbols.first() else {
            return Figures::new();
        };
        let mut figures = self.counters.get(symbol).cloned().unwrap_or_default();
        if let Some(code) = artifact.kernels().find(|code| code.symbol == *symbol) {
            figures.extend(code.resources.clone());
        }
        figures
    }
}

/// The results of runs that were not timed.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct CapturedOutput {
    pub outputs: OutputSet,
    pub kernels: cuda::KernelRun,
    /// The wall time of the traced run.
    pub seconds: f64,
}

pub(super) struct MeasuredArtifact {
    pub artifact: Arc<Artifact>,
    pub command: WorkloadCommand,
    pub traced_run: Option<TracedRun>,
    /// The traced run was taken undisturbed in this batch's random order, so its CUDA kernel times
    /// count as a first round.
    pub is_traced_run_usable: bool,
    /// Indexed by round. `None` if the sample was not needed, or was disturbed.
    pub samples: Vec<Option<Sample>>,
    /// The wall time of each round's run, including disturbed runs.
    pub round_seconds: Vec<f64>,
    pub outputs: OutputSet,
    /// Set by the output check of a comparison in which it is the candidate, if that needs further
    /// runs.
    pub needs_output_evidence: Cell<bool>,
    pub untimed_run_count: usize,
    pub result: ArtifactMeasurement,
}

impl MeasuredArtifact {
    /// Takes the artifact's traced run, and loads the cached measurements of its fingerprint on
    /// this machine.
    pub(crate) fn run_traced(
        runner: &Runner,
        artifact: &Arc<Artifact>,
        sampling: &SamplingOptions,
    ) -> Result<MeasuredArtifact> {
        let mut command = WorkloadCommand::new(artifact);
        // Peak memory is read from traced runs.
        if sampling
            .follow
            .as_ref()
            .is_some_and(|quantity| quantity.metric == Metric::PEAK_MEMORY)
        {
            command = command.with_tracing();
        }
        let traced_result = if sampling.fresh {
            runner.trace_run(artifact, &command)?
        } else {
            runner.load_or_trace(artifact, &command)?
        };
        let mut side = MeasuredArtifact {
            artifact: artifact.clone(),
            command,
            traced_run: None,
            is_traced_run_usable: false,
            samples: Vec::new(),
            round_seconds: Vec::new(),
            outputs: OutputSet::new(artifact),
            needs_output_evidence: Cell::new(false),
            untimed_run_count: 0,
            result: ArtifactMeasurement::default(),
        };
        match traced_result {
            Ok(traced_run) => side.set_traced_run(runner.runtime(), traced_run, sampling),
            Err(failure) => side.result.failure = Some(failure),
        }
        side.result.machine = runner.runtime().get_machine().clone();
        Ok(side)
    }

    fn set_traced_run(
        &mut self,
        runtime: &Runtime,
        mut traced_run: TracedRun,
        sampling: &SamplingOptions,
    ) {
        // A followed counter must come from new runs.
        let may_reuse = !sampling.fresh && sampling.counter.is_none();
        if may_reuse && let Some(fingerprint) = traced_run.fingerprint {
            let key = compute_cache_key(&self.artifact, fingerprint);
            self.result = cache::load_cached(runtime, key).unwrap_or_default();
        }
        self.result.fingerprint = traced_run.fingerprint;
        self.result.inputs = traced_run.get_tree_inputs();
        self.outputs.add_sample(&mut traced_run.sample);
        self.is_traced_run_usable = traced_run.is_new && !traced_run.opencl;
        self.traced_run = Some(traced_run);
    }

    pub(crate) fn get_traced_sample(&self) -> Option<&Sample> {
        self.traced_run
            .as_ref()
            .map(|traced_run| &traced_run.sample)
    }

    pub(crate) fn uses_gpu(&self) -> bool {
        self.traced_run
            .as_ref()
            .is_some_and(|traced_run| traced_run.uses_gpu)
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.result.failure.is_some()
    }

    /// Whether both are known to be the same program with the same inputs.
    pub(crate) fn is_identical_to(&self, other: &MeasuredArtifact) -> bool {
        self.result.fingerprint.is_some() && self.result.fingerprint == other.result.fingerprint
    }

    /// Gives the artifact a fingerprint of its own, and discards the cached measurements, which
    /// describe another build.
    pub(crate) fn make_fingerprint_unique(&mut self, runtime: &Runtime) -> Result<()> {
        if let Some(traced_run) = &mut self.traced_run {
            traced_run.make_fingerprint_unique(runtime, &self.artifact, &self.command)?;
            self.result.fingerprint = traced_run.fingerprint;
            self.result.timed = false;
            self.clear_counters();
        }
        Ok(())
    }

    /// Discards all counters, so that they are collected again.
    pub(crate) fn clear_counters(&mut self) {
        self.result.counters.clear();
        self.result.figures.clear();
        self.result.functions.clear();
        self.result.has_cpu_counters = false;
    }

    /// Runs the artifact once and keeps its output. `None` if the run fails, which is recorded.
    fn run_once(&mut self, runner: &Runner) -> Result<Option<Sample>> {
        let result = runner.take_sample(SampleRequest {
            artifact: &self.artifact,
            command: &self.command,
            time_kernels: self.uses_gpu(),
            file_names: &self.outputs.list_files(),
        })?;
        match result {
            Ok(mut sample) => {
                self.outputs.add_sample(&mut sample);
                Ok(Some(sample))
            }
            Err(failure) => {
                self.result.failure = Some(failure);
                Ok(None)
            }
        }
    }

    /// Runs the artifact once, only for its output.
    pub(crate) fn run_untimed(&mut self, runner: &Runner) -> Result<()> {
        self.untimed_run_count += 1;
        self.run_once(runner)?;
        Ok(())
    }

    /// Runs the artifact once for `round`.
    pub(crate) fn take_sample(&mut self, runner: &Runner, round: usize) -> Result<()> {
        let sample = self.run_once(runner)?;
        self.round_seconds.resize(round, 0.0);
        self.round_seconds
            .push(sample.as_ref().map_or(0.0, |sample| sample.wall));
        self.samples.resize(round, None);
        self.samples.push(sample);
        Ok(())
    }

    /// Takes the samples for the readings of an artifact that is in no pair, unless they are
    /// cached.
    pub(crate) fn sample_unpaired(&mut self, runner: &Runner) -> Result<()> {
        while !self.result.timed
            && !self.has_failed()
            && self.samples.len() < MAX_UNPAIRED_RUNS
            && self.round_seconds.iter().sum::<f64>() < MAX_UNPAIRED_SECONDS
        {
            self.take_sample(runner, self.samples.len())?;
        }
        if let Some(rejection) = self.outputs.get_rejection() {
            let reason = "the output is wrong";
            self.result.failure = Some(BuildFailure::new(reason, rejection.into()));
        }
        Ok(())
    }

    /// Takes `run_count` runs and, if there are any, the disturbed runs that a baseline needs.
    pub(crate) fn capture_output(
        mut self,
        runner: &Runner,
        run_count: usize,
    ) -> Result<ArtifactMeasurement> {
        while !self.has_failed() && self.untimed_run_count < run_count {
            self.run_untimed(runner)?;
        }
        if run_count > 0 && !self.has_failed() {
            run_all_disturbances(runner, &mut self)?;
        }
        self.result.captured_output = self.traced_run.map(|traced_run| CapturedOutput {
            outputs: self.outputs,
            kernels: traced_run.sample.kernels,
            seconds: traced_run.sample.wall,
        });
        Ok(self.result)
    }

    pub(crate) fn store_cached(&self, runtime: &Runtime) -> Result<()> {
        match self.result.fingerprint {
            Some(fingerprint) if !self.has_failed() => cache::store_cached(
                runtime,
                compute_cache_key(&self.artifact, fingerprint),
                &self.result,
            ),
            _ => Ok(()),
        }
    }

    pub(super) fn format_title(&self) -> String {
        format!(
            "{} {}",
            self.artifact.variant.workload.name, self.artifact.variant.label
        )
    }
}

fn compute_cache_key(artifact: &Artifact, fingerprint: Digest) -> Digest {
    Digest::from_json(&(fingerprint, &artifact.variant.workload.metrics))
}

#[cfg(test)]
mod tests {
    #[test]
    fn stored_json_is_stable() {
        crate::golden::assert_round_trip::<super::ArtifactMeasurement>("artifact_result");
    }
}
