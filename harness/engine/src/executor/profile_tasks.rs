//! The tasks that run a workload under a profiler or the tracer.
//!
//! A machine may lack perf events, Valgrind or Nsight Compute. Callers continue without the
//! profile, so such an error is part of a task's output.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use perfbisect_core::cuda::{KernelRun, LineCount};
use perfbisect_core::model::{Artifact, Endpoint, Figures};
use perfbisect_system::{ErrorKind, Result, Runtime};
use serde::{Deserialize, Serialize};

use super::tasks::{Task, TaskClass};
use crate::measure::profile::{self, HotFunction, ProfilePair};
use crate::measure::{Runner, WorkloadCommand, ncu};

/// Valgrind slows a program about 50 times, so longer runs are not simulated.
const MAX_SIMULATED_SECONDS: f64 = 0.5;

/// Finds the functions in which `artifact` spends its CPU time.
#[derive(Serialize, Deserialize)]
pub(crate) struct HotFunctionsTask {
    pub artifact: Arc<Artifact>,
}

impl Task for HotFunctionsTask {
    type Output = Result<Vec<HotFunction>>;
    const KIND: &'static str = "hot-functions";
    const CLASS: TaskClass = TaskClass::Measurement;

    fn execute(&self, runtime: &Runtime) -> Result<Self::Output> {
        let runner = Runner::acquire(runtime)?;
        propagate_cancellation(profile::find_hot_functions(&runner, &self.artifact))
    }

    fn list_artifacts(&self) -> Vec<&Artifact> {
        vec![&self.artifact]
    }
}

/// Records interleaved CPU profiles of a fast and a slow artifact.
#[derive(Serialize, Deserialize)]
pub(crate) struct ProfilePairTask {
    pub artifacts: [Arc<Artifact>; 2],
}

impl Task for ProfilePairTask {
    type Output = Result<ProfilePair>;
    const KIND: &'static str = "profile";
    const CLASS: TaskClass = TaskClass::Measurement;

    fn execute(&self, runtime: &Runtime) -> Result<Self::Output> {
        let runner = Runner::acquire(runtime)?;
        let [fast, slow] = &self.artifacts;
        propagate_cancellation(ProfilePair::record_profiles(&runner, [fast, slow]))
    }

    fn list_artifacts(&self) -> Vec<&Artifact> {
        self.artifacts.iter().map(AsRef::as_ref).collect()
    }
}

/// Counts the CPU events of one run of each endpoint.
#[derive(Serialize, Deserialize)]
pub(crate) struct CpuCountersTask {
    pub artifacts: [Arc<Artifact>; 2],
    /// The run time of the bad endpoint, if it is known.
    pub run_seconds: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct CpuCounters {
    pub measured: [Result<Figures>; 2],
    /// Valgrind's counts, for a short program on a machine without hardware counters.
    pub simulated: Option<[Result<Figures>; 2]>,
}

impl Task for CpuCountersTask {
    type Output = CpuCounters;
    const KIND: &'static str = "cpu-counters";
    const CLASS: TaskClass = TaskClass::Measurement;

    fn execute(&self, runtime: &Runtime) -> Result<CpuCounters> {
        let [good, bad] = self
            .artifacts
            .each_ref()
            .map(|artifact| WorkloadCommand::new(artifact));
        let runner = Runner::acquire(runtime)?;
        let start = Instant::now();
        let measured = [
            propagate_cancellation(profile::count_events(&runner, &good))?,
            propagate_cancellation(profile::count_events(&runner, &bad))?,
        ];
        let run_seconds = self.run_seconds.unwrap_or(start.elapsed().as_secs_f64());
        drop(runner);

        let has_instructions = measured[Endpoint::Bad]
            .as_ref()
            .is_ok_and(|figures| figures.contains_key("instructions"));
        let mut simulated = None;
        if !has_instructions && run_seconds <= MAX_SIMULATED_SECONDS && !bad.is_containerized() {
            let runner = Runner::acquire_shared(runtime)?;
            let simulate =
                |workload| propagate_cancellation(profile::simulate_branches(&runner, workload));
            let (good_counts, bad_counts) = rayon::join(|| simulate(&good), || simulate(&bad));
            simulated = Some([good_counts?, bad_counts?]);
        }
        Ok(CpuCounters {
            measured,
            simulated,
        })
    }

    fn list_artifacts(&self) -> Vec<&Artifact> {
        self.artifacts.iter().map(AsRef::as_ref).collect()
    }
}

/// A kernel to run under Nsight Compute.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ProfiledKernel {
    pub artifact: Arc<Artifact>,
    pub symbol: String,
    /// An earlier run, from which the launches to profile are selected.
    pub launches: KernelRun,
}

/// Reads the hardware counters of one kernel in each endpoint.
#[derive(Serialize, Deserialize)]
pub(crate) struct KernelCountersTask {
    pub kernels: [ProfiledKernel; 2],
}

impl Task for KernelCountersTask {
    type Output = Result<[Figures; 2]>;
    const KIND: &'static str = "kernel-counters";
    const CLASS: TaskClass = TaskClass::Measurement;

    fn execute(&self, runtime: &Runtime) -> Result<Self::Output> {
        let runner = Runner::acquire(runtime)?;
        propagate_cancellation(Endpoint::try_map(|endpoint| {
            let kernel = &self.kernels[endpoint];
            let symbols = std::slice::from_ref(&kernel.symbol);
            let counters =
                ncu::read_counters(&runner, &kernel.artifact, &kernel.launches, symbols)?;
            Ok(counters.into_values().flatten().collect())
        }))
    }

    fn list_artifacts(&self) -> Vec<&Artifact> {
        self.kernels
            .iter()
            .map(|kernel| &*kernel.artifact)
            .collect()
    }
}

/// Counts the executed instructions of each source line of one kernel in each endpoint. The
/// artifacts must have line information.
#[derive(Serialize, Deserialize)]
pub(crate) struct KernelLineCountsTask {
    pub kernels: [ProfiledKernel; 2],
}

impl Task for KernelLineCountsTask {
    type Output = Result<[Vec<LineCount>; 2]>;
    const KIND: &'static str = "kernel-lines";
    const CLASS: TaskClass = TaskClass::Measurement;

    fn execute(&self, runtime: &Runtime) -> Result<Self::Output> {
        let runner = Runner::acquire(runtime)?;
        propagate_cancellation(Endpoint::try_map(|endpoint| {
            let kernel = &self.kernels[endpoint];
            ncu::read_line_counts(&runner, &kernel.artifact, &kernel.launches, &kernel.symbol)
        }))
    }

    fn list_artifacts(&self) -> Vec<&Artifact> {
        self.kernels
            .iter()
            .map(|kernel| &*kernel.artifact)
            .collect()
    }
}

/// Lists the programs, libraries and inputs that a run of each endpoint opens, relative to the
/// root of its artifact.
#[derive(Serialize, Deserialize)]
pub(crate) struct RunInputsTask {
    pub artifacts: [Arc<Artifact>; 2],
}

impl Task for RunInputsTask {
    type Output = [BTreeSet<PathBuf>; 2];
    const KIND: &'static str = "run-inputs";
    const CLASS: TaskClass = TaskClass::Measurement;

    fn execute(&self, runtime: &Runtime) -> Result<Self::Output> {
        let runner = Runner::acquire(runtime)?;
        Endpoint::try_map(|endpoint| trace_run_inputs(&runner, &self.artifacts[endpoint]))
    }

    fn list_artifacts(&self) -> Vec<&Artifact> {
        self.artifacts.iter().map(AsRef::as_ref).collect()
    }
}

/// If the run cannot be traced, returns the artifact's binaries.
fn trace_run_inputs(runner: &Runner, artifact: &Artifact) -> Result<BTreeSet<PathBuf>> {
    let output = runner.run_workload(&WorkloadCommand::new(artifact).with_tracing())?;
    let Some(accesses) = output.accesses else {
        return Ok(artifact
            .binaries
            .iter()
            .map(|binary| binary.path.clone())
            .collect());
    };
    Ok(accesses
        .read
        .iter()
        .chain(&accesses.executed)
        .flat_map(|path| std::iter::once(path.clone()).chain(path.canonicalize()))
        .filter(|path| path.is_file())
        .filter_map(|path| Some(path.strip_prefix(&artifact.root).ok()?.to_owned()))
        .collect())
}

/// Makes a cancellation the outer error, and any other error part of the output.
fn propagate_cancellation<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(error) if error.kind == ErrorKind::Cancelled => Err(error),
        result => Ok(result),
    }
}
