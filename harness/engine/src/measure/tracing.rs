//! Takes an artifact's traced run, and derives its fingerprint from the files that it accessed.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use perfbisect_core::model::{Artifact, BuildFailure, Digest, Verify};
use perfbisect_system::Result;
use perfbisect_system::files::Dependencies;
use perfbisect_system::process::FileAccesses;

use super::sampling::TracedSample;
use super::{RunResult, Runner, SampleRequest, TracedRun, WorkloadCommand, fingerprint, isolation};
use crate::gpu;

/// A command's accesses, or why they do not determine its behaviour.
type AccessTrace = Result<FileAccesses, String>;

impl Runner<'_> {
    /// The stored traced run of `command`, or a new one if any of its inputs has changed.
    pub(crate) fn load_or_trace(
        &self,
        artifact: &Artifact,
        command: &WorkloadCommand,
    ) -> Result<RunResult<TracedRun>> {
        match TracedRun::load(self.runtime(), artifact, command)? {
            Some(traced_run) => Ok(Ok(traced_run)),
            None => self.trace_run(artifact, command),
        }
    }

    /// Takes a new traced run of `command`, which replaces the stored one.
    pub(crate) fn trace_run(
        &self,
        artifact: &Artifact,
        command: &WorkloadCommand,
    ) -> Result<RunResult<TracedRun>> {
        let traced_command = command.clone().with_tracing();
        let mut request = SampleRequest {
            artifact,
            command: &traced_command,
            time_kernels: false,
            file_names: &[],
        };
        let result = match self.take_first_sample(&mut request)? {
            Ok(traced_sample) => self.create_traced_run(request, traced_sample)?,
            Err(failure) => Err(failure),
        };
        match &result {
            Ok(traced_run) if traced_run.is_reusable() => {
                traced_run.save(self.runtime(), artifact, command)?;
            }
            _ => TracedRun::remove(self.runtime(), artifact, command)?,
        }
        Ok(result)
    }

    /// Takes a sample, and sets `request.time_kernels` if the program may launch kernels.
    fn take_first_sample(&self, request: &mut SampleRequest) -> Result<RunResult<TracedSample>> {
        let artifact = request.artifact;
        let has_gpu = !self.runtime().get_machine().gpus.is_empty();
        let has_toolkit = artifact.variant.recipe.toolchain.toolkit.is_some();
        let has_device_code = artifact.binaries.iter().any(|binary| binary.device_code);
        request.time_kernels = has_gpu && (has_toolkit || has_device_code);
        let mut result = self.take_traced_sample(*request)?;
        // Offloading runtimes and libraries use the driver without recognizable device code.
        let launches_kernels = |accesses: &FileAccesses| {
            (has_gpu && contains_cuda_driver(&accesses.read)) || loads_opencl(accesses)
        };
        if !request.time_kernels && get_run_accesses(&result).is_some_and(launches_kernels) {
            request.time_kernels = true;
            result = self.take_traced_sample(*request)?;
        }
        let accesses = get_run_accesses(&result);
        let requested_gpu = accesses.is_none_or(|accesses| {
            contains_cuda_driver(&accesses.missing) || contains_cuda_driver(&accesses.read)
        });
        if !has_gpu && requested_gpu && artifact.kernels().next().is_some() {
            let reason = "it has CUDA kernels, and this machine has no GPU: `perfbisect pack` \
                          builds for one that has";
            let log = result.err().map(|failure| failure.log).unwrap_or_default();
            return Ok(Err(BuildFailure::new(reason, log)));
        }
        match accesses.and_then(|accesses| describe_foreign_program(artifact, accesses)) {
            Some(reason) => Ok(Err(BuildFailure::from_reason(reason))),
            None => Ok(result),
        }
    }

    fn create_traced_run(
        &self,
        request: SampleRequest,
        traced_sample: TracedSample,
    ) -> Result<RunResult<TracedRun>> {
        let SampleRequest {
            artifact, command, ..
        } = request;
        let TracedSample {
            mut sample,
            mut run_accesses,
            mut verify_accesses,
        } = traced_sample;
        let tree = artifact.get_source_tree();
        let uses_opencl = run_accesses.as_ref().is_some_and(loads_opencl);
        if uses_opencl && sample.kernels.kernels.is_empty() {
            let note = "no OpenCL kernel was timed: that needs a loader with layers, such as \
                        ocl-icd 2.3, first on LD_LIBRARY_PATH";
            sample.kernels.notes.push(note.into());
        }
        for accesses in run_accesses.iter_mut().chain(&mut verify_accesses) {
            fingerprint::remove_scratch_paths(
                self.runtime(),
                artifact,
                command.get_env(),
                accesses,
            )?;
        }
        let mut external_reads = Vec::new();
        if let Some(accesses) = &run_accesses {
            if let Some(reason) = isolation::check_shared_state(self.runtime(), artifact, accesses)?
            {
                return Ok(Err(BuildFailure::from_reason(reason)));
            }
            external_reads.extend(
                accesses
                    .read
                    .iter()
                    .filter(|path| !path.starts_with(tree))
                    .cloned(),
            );
        }
        let run_trace = self.extend_trace(request, run_accesses)?;
        let run_inputs = run_trace.and_then(|accesses| record_inputs(&accesses, tree));
        if let Err(reason) = &run_inputs {
            let note = format!("the run has no fingerprint, so it is always timed: it {reason}");
            sample.kernels.notes.push(note);
        }
        let run_inputs = run_inputs.ok();
        let verify_inputs =
            verify_accesses.and_then(|accesses| record_inputs(&accesses, tree).ok());
        let compute_fingerprint = |inputs: &Option<Dependencies>| match inputs {
            Some(inputs) => fingerprint::compute_fingerprint(inputs, artifact, command).map(Some),
            None => Ok(None),
        };
        Ok(Ok(TracedRun {
            fingerprint: compute_fingerprint(&run_inputs)?,
            verify_fingerprint: match &artifact.variant.workload.verify {
                Verify::Command(_) => compute_fingerprint(&verify_inputs)?,
                _ => Some(Digest::from_bytes(b"")),
            },
            uses_gpu: sample.kernels.has_activity() && sample.benchmarks.is_none(),
            opencl: uses_opencl && artifact.kernels().next().is_none(),
            sample,
            is_new: true,
            external_reads,
            dependencies: run_inputs.into_iter().chain(verify_inputs).collect(),
        }))
    }

    /// The accesses of all runs of `request`. If the first run created state, such as a cache, a
    /// second run is traced too.
    fn extend_trace(
        &self,
        request: SampleRequest,
        first_accesses: Option<FileAccesses>,
    ) -> Result<AccessTrace> {
        const UNTRACEABLE_REASON: &str = "cannot be traced";
        let Some(mut accesses) = first_accesses else {
            return Ok(Err(UNTRACEABLE_REASON.into()));
        };
        if !fingerprint::creates_state(&accesses)
            || fingerprint::describe_kept_state(&accesses).is_some()
        {
            return Ok(Ok(accesses));
        }
        let second_sample = self.take_traced_sample(request)?.ok();
        let Some(mut later_accesses) = second_sample.and_then(|traced| traced.run_accesses) else {
            return Ok(Err(UNTRACEABLE_REASON.into()));
        };
        let env = request.command.get_env();
        fingerprint::remove_scratch_paths(
            self.runtime(),
            request.artifact,
            env,
            &mut later_accesses,
        )?;
        if let Some(reason) = fingerprint::describe_kept_state(&later_accesses) {
            return Ok(Err(reason));
        }
        // What the first run wrote follows from its inputs.
        later_accesses
            .read
            .retain(|path| !accesses.written.contains(path));
        accesses.merge(later_accesses);
        Ok(Ok(accesses))
    }
}

fn get_run_accesses(result: &RunResult<TracedSample>) -> Option<&FileAccesses> {
    result.as_ref().ok()?.run_accesses.as_ref()
}

/// The state of the inputs among `accesses`, or why they do not determine the run.
fn record_inputs(accesses: &FileAccesses, tree: &Path) -> Result<Dependencies, String> {
    match fingerprint::describe_kept_state(accesses) {
        Some(reason) => Err(reason),
        None => Dependencies::from_accesses(accesses, tree).map_err(|error| error.to_string()),
    }
}

fn loads_opencl(accesses: &FileAccesses) -> bool {
    accesses.read.iter().any(|path| gpu::is_opencl(path))
}

fn contains_cuda_driver<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> bool {
    paths
        .into_iter()
        .filter_map(|path| path.file_name()?.to_str())
        .any(|name| name.starts_with("libcuda.so"))
}

/// Why the run's time cannot be attributed to the artifact's toolchain.
fn describe_foreign_program(artifact: &Artifact, accesses: &FileAccesses) -> Option<String> {
    const MAX_LISTED_BINARIES: usize = 5;
    let read_paths: HashSet<_> = accesses
        .read
        .iter()
        .filter_map(|path| path.canonicalize().ok())
        .collect();
    let is_used = |path: &Path| {
        let canonical_path = artifact.root.join(path).canonicalize();
        canonical_path.is_ok_and(|path| read_paths.contains(&path))
    };
    let toolchain = &artifact.variant.recipe.toolchain.name;
    if let Some(path) = artifact.foreign.iter().find(|path| is_used(path)) {
        return Some(format!(
            "the run uses {}, which {toolchain} did not build",
            path.display()
        ));
    }
    let binaries = &artifact.binaries;
    if binaries.is_empty() || binaries.iter().any(|binary| is_used(&binary.path)) {
        return None;
    }
    let names = binaries
        .iter()
        .take(MAX_LISTED_BINARIES)
        .map(|binary| binary.path.display())
        .join(", ");
    Some(format!(
        "the run uses nothing that {toolchain} built ({names}): check `run`"
    ))
}
