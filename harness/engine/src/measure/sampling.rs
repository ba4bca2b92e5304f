//! Takes one sample: runs the workload, and reads its metrics, kernels and output.

mod written_files;

use std::collections::BTreeMap;

use itertools::Itertools;
use perfbisect_core::cuda::KernelRun;
use perfbisect_core::model::{Artifact, BuildFailure, Verify, Workload};
use perfbisect_core::{formats, text, verify};
use perfbisect_probe::OPENCL_OPTIONS_VARIABLE;
use perfbisect_system::Result;
use perfbisect_system::process::{Command, FileAccesses, ProcessOutput, Termination};

use self::written_files::WrittenFiles;
use super::isolation::describe_denied_write;
use super::{RunResult, Runner, Sample, WorkloadCommand};
use crate::gpu;

#[derive(Clone, Copy)]
pub(crate) struct SampleRequest<'a> {
    pub artifact: &'a Artifact,
    pub command: &'a WorkloadCommand,
    /// Loads the GPU probe.
    pub time_kernels: bool,
    /// Keys of an earlier [`Sample::files`]. Those that the run writes again are read.
    pub file_names: &'a [String],
}

/// A sample with the file accesses of its commands, if they were traced.
pub(super) struct TracedSample {
    pub sample: Sample,
    pub run_accesses: Option<FileAccesses>,
    pub verify_accesses: Option<FileAccesses>,
}

/// The result of a workload's `verify` command.
#[derive(Default)]
struct Verification {
    rejection: Option<String>,
    accesses: Option<FileAccesses>,
}

impl Runner<'_> {
    pub(crate) fn take_sample(&self, request: SampleRequest) -> Result<RunResult<Sample>> {
        Ok(self
            .take_traced_sample(request)?
            .map(|traced| traced.sample))
    }

    pub(super) fn take_traced_sample(
        &self,
        request: SampleRequest,
    ) -> Result<RunResult<TracedSample>> {
        let artifact = request.artifact;
        let workload = &artifact.variant.workload;
        let written_files = WrittenFiles::record_times(artifact, request.file_names);
        let (output, kernels) = self.run_with_probe(request)?;
        let kernels = match self.check_termination(request, &output, kernels) {
            Ok(kernels) => kernels,
            Err(reason) => return Ok(Err(create_failure(reason, &output))),
        };
        let mut text = format!("{}\n{}", output.stdout, output.stderr);
        let metrics = match extract_metrics(workload, &text) {
            Ok(metrics) => metrics,
            Err(reason) => return Ok(Err(create_failure(reason, &output))),
        };
        if matches!(workload.verify, Verify::Steady { .. }) {
            text = verify::mask_metrics(&workload.metrics, text);
        }
        let traced_paths = output
            .accesses
            .iter()
            .flat_map(FileAccesses::list_new_content);
        let files = written_files.read_changed(traced_paths.cloned());
        let verification = match self.verify_output(request, &output.stdout)? {
            Ok(verification) => verification,
            Err(failure) => return Ok(Err(failure)),
        };
        let mut sample = Sample {
            wall: output.wall_seconds,
            cpu: output.cpu_seconds,
            waited: output.run_queue_seconds,
            peak_memory: output.peak_memory_bytes as f64,
            metrics,
            benchmarks: None,
            benchmark_resolutions: BTreeMap::new(),
            kernels,
            output: remove_tree_path(artifact, &text),
            files,
            rejected: verification.rejection,
        };
        if let Some(report) = formats::find_benchmarks(&output.stdout, &output.stderr) {
            let benchmarks = sample.benchmarks.insert(BTreeMap::new());
            for result in report.results {
                sample
                    .benchmark_resolutions
                    .insert(result.name.clone(), result.resolution);
                benchmarks.insert(result.name, result.seconds);
            }
        }
        Ok(Ok(TracedSample {
            sample,
            run_accesses: output.accesses,
            verify_accesses: verification.accesses,
        }))
    }

    /// Runs the command, with the GPU probe if it needs it. The inner error is a fault that the
    /// probe recorded.
    fn run_with_probe(&self, request: SampleRequest) -> Result<(ProcessOutput, Result<KernelRun>)> {
        let command = &request.command.command;
        // The probe is also what applies the OpenCL options.
        if !request.time_kernels && !command.env.contains_key(OPENCL_OPTIONS_VARIABLE) {
            return Ok((self.run_command(command)?, Ok(KernelRun::default())));
        }
        let probe = self.get_probe()?;
        let records = self.runtime().create_scratch_directory()?;
        let output = self.run_command(&command.clone().envs(probe.get_env(records.path())))?;
        Ok((output, gpu::read_kernel_records(records.path())))
    }

    /// The kernels of a run that ended as its workload allows, or else why it failed.
    fn check_termination(
        &self,
        request: SampleRequest,
        output: &ProcessOutput,
        kernels: Result<KernelRun>,
    ) -> Result<KernelRun, String> {
        let workload = &request.artifact.variant.workload;
        match (output.termination, kernels) {
            (Termination::TimedOut, _) => {
                Err(format!("the run timed out after {} s", workload.timeout))
            }
            (Termination::Exited(_), Err(fault)) => Err(fault.format_with_hint()),
            (Termination::Exited(code), Ok(kernels)) if workload.exit_codes.contains(&code) => {
                Ok(kernels)
            }
            (termination, _) => {
                let mut reason = format!("the run {termination}");
                if let Some(accesses) = &output.accesses
                    && let Some(confinement) = &request.command.command.confinement
                {
                    reason.extend(describe_denied_write(self.runtime(), confinement, accesses));
                }
                Err(reason)
            }
        }
    }

    /// Passes `stdout` to the workload's `verify` command, if it has one.
    fn verify_output(
        &self,
        request: SampleRequest,
        stdout: &str,
    ) -> Result<RunResult<Verification>> {
        let (Verify::Command(line), Some(command)) = (
            &request.artifact.variant.workload.verify,
            &request.command.verify_command,
        ) else {
            return Ok(Ok(Verification::default()));
        };
        let command = Command {
            traced: request.command.command.traced,
            ..command.clone()
        };
        // It is no run of the workload, so it does not count as an execution.
        let output = self.runtime().run_supervised(&command.input(stdout))?;
        let failure = create_failure(format!("`{line}` {}", output.termination), &output);
        let rejection = match output.termination {
            Termination::Exited(0) => None,
            // The shell's exit codes for a command that it could not start. They are no verdict on
            // the output.
            Termination::Exited(126 | 127) => return Ok(Err(failure)),
            _ => Some(
                format!("{}\n{}", failure.reason, failure.log)
                    .trim_end()
                    .to_owned(),
            ),
        };
        Ok(Ok(Verification {
            rejection,
            accesses: output.accesses,
        }))
    }
}

/// The value of each custom metric in `text`, or else why one is missing.
fn extract_metrics(workload: &Workload, text: &str) -> Result<BTreeMap<String, f64>, String> {
    let mut values = BTreeMap::new();
    for metric in &workload.metrics {
        let name = &metric.name;
        let value = verify::extract_metric(metric, text).ok_or_else(|| {
            format!("the pattern of the metric `{name}` found no number in the output")
        })?;
        values.insert(name.clone(), value);
    }
    Ok(values)
}

fn remove_tree_path(artifact: &Artifact, text: &str) -> String {
    text.replace(&*artifact.get_source_tree().to_string_lossy(), ".")
}

fn create_failure(reason: String, output: &ProcessOutput) -> BuildFailure {
    const MAX_LINE_CHARS: usize = 300;
    let tails = [
        text::last_lines(&output.stdout, 8),
        text::last_lines(&output.stderr, 16),
    ];
    let log = tails
        .iter()
        .flat_map(|tail| tail.lines())
        .map(|line| line.chars().take(MAX_LINE_CHARS).collect::<String>())
        .join("\n");
    let timed_out = output.termination == Termination::TimedOut;
    BuildFailure {
        reason,
        log,
        timed_out,
    }
}
