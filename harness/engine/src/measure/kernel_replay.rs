//! Runs one program once, and has the probe time other builds' kernels inside it.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use itertools::Itertools;
use perfbisect_core::cuda::{
    self, BuildKernel, Cubin, CubinId, KernelRun, ReplayBuild, ReplayFault, ReplayPlan,
    ReplayResults,
};
use perfbisect_core::model::Artifact;
use perfbisect_core::text;
use perfbisect_probe::REPLAY_VARIABLE;
use perfbisect_system::Result;
use perfbisect_system::process::{Command, Termination};

use super::{Runner, WorkloadCommand};
use crate::gpu;

/// A fault ends the process. It is restarted without the faulting build at most this many times.
const MAX_RETRIES: usize = 2;

#[derive(Default)]
pub(crate) struct KernelReplay {
    pub times: ReplayResults,
    /// The reason that a kernel was not replayed.
    refusals: HashMap<BuildKernel, String>,
}

impl KernelReplay {
    /// No kernel was replayed, for `reason`.
    pub(crate) fn from_refusal(reason: &str) -> KernelReplay {
        let mut replay = KernelReplay::default();
        replay.times.refusal = Some(reason.into());
        replay
    }

    /// Why the baseline's and the candidate's kernel have no replayed ratio.
    pub(crate) fn find_refusal(&self, kernels: &[BuildKernel; 2]) -> &str {
        let kernel_refusal = kernels
            .iter()
            .rev()
            .find_map(|kernel| self.refusals.get(kernel));
        kernel_refusal
            .or(self.times.refusal.as_ref())
            .map_or("the replay did not reach its launches", String::as_str)
    }
}

/// A build whose kernels take part in a replay.
#[derive(Clone, Copy)]
pub(crate) struct ReplayedBuild<'a> {
    pub artifact: &'a Artifact,
    /// The launches of a whole run of `artifact`, if it had one.
    pub run: Option<&'a KernelRun>,
}

/// Runs the program of the first of `builds`, which takes `wall_seconds`, and times the kernels of
/// all `builds` inside it.
pub(crate) fn replay_kernels(
    runner: &Runner,
    builds: &[ReplayedBuild],
    wall_seconds: f64,
) -> Result<KernelReplay> {
    let runtime = runner.runtime();
    let host = builds[0];
    let command = WorkloadCommand::new(host.artifact).command;
    if command.image.is_some() {
        return Ok(KernelReplay::from_refusal(
            "the program runs in a container",
        ));
    }
    let used_gpus = host.run.map(gpu::find_used_gpus).unwrap_or_default();
    let Some(gpu) = used_gpus.first().or(runtime.get_machine().gpus.first()) else {
        return Ok(KernelReplay::from_refusal("this machine has no NVIDIA GPU"));
    };
    let cubins: Vec<_> = builds
        .iter()
        .map(|build| read_cubins(build.artifact, &gpu.arch))
        .try_collect()?;
    let parts = builds
        .iter()
        .zip(&cubins)
        .map(|(build, cubins)| ReplayBuild {
            run: build.run,
            cubins,
        });
    let mut plan = ReplayPlan::new(&parts.collect_vec(), wall_seconds);
    let refusals = plan
        .refusals
        .iter()
        .map(|(kernel, reason)| (kernel.clone(), reason.to_string()))
        .collect();
    let mut replay = KernelReplay {
        refusals,
        ..KernelReplay::default()
    };
    for _ in 0..=MAX_RETRIES {
        if plan.is_empty() {
            break;
        }
        runtime.emit_progress(
            format_args!(
                "Replaying the kernels of {}",
                host.artifact.variant.workload.name
            ),
            None,
        );
        // Another build's code may loop forever on this build's data, or a running kernel may wait
        // for the host.
        let timeout = Duration::from_secs_f64(2.0 * wall_seconds + plan.budget_seconds() + 3.0);
        replay.times =
            run_replay_process(runner, command.clone().timeout(timeout), &plan, &cubins)?;
        let Some(ReplayFault { kernel, error }) = replay.times.fault.clone() else {
            break;
        };
        let BuildKernel { build, symbol } = kernel;
        let reason = format!(
            "on the replayed program's data, {} met {error}",
            cuda::get_source_name(&symbol)
        );
        let symbols = builds[build]
            .run
            .into_iter()
            .flat_map(|run| run.kernels.keys());
        replay
            .refusals
            .extend(symbols.map(|symbol| (BuildKernel::new(build, symbol), reason.clone())));
        replay.times.refusal = Some(reason);
        if build == 0 {
            break;
        }
        plan.exclude_build(build);
    }
    Ok(replay)
}

fn read_cubins(artifact: &Artifact, arch: &str) -> Result<Vec<Cubin>> {
    let mut cubins = Vec::new();
    for binary in artifact.binaries.iter().filter(|binary| binary.device_code) {
        let binary_cubins = cuda::extract_cubins(&fs_err::read(artifact.root.join(&binary.path))?);
        cubins.extend(binary_cubins.into_iter().filter(|cubin| cubin.arch == arch));
    }
    Ok(cubins)
}

fn run_replay_process(
    runner: &Runner,
    command: Command,
    plan: &ReplayPlan,
    cubins: &[Vec<Cubin>],
) -> Result<ReplayResults> {
    let scratch = runner.runtime().create_scratch_directory()?;
    let get_cubin_path =
        |CubinId { build, index }| scratch.path().join(format!("{build}-{index}.cubin"));
    for cubin in plan.iter_required_cubins() {
        fs_err::write(
            get_cubin_path(cubin),
            &cubins[cubin.build][cubin.index].bytes,
        )?;
    }
    let plan_file = scratch.path().join("plan");
    fs_err::write(&plan_file, plan.format_for_probe(get_cubin_path))?;
    // The exit code is ignored: whole runs check the program, and the log holds only finished
    // replays.
    let output = runner.run_command(
        &command
            .envs(runner.get_probe()?.get_env(scratch.path()))
            .env(REPLAY_VARIABLE, plan_file),
    )?;
    let mut replayed = ReplayResults::parse(plan, &read_replay_log(scratch.path())?);
    if output.termination == Termination::TimedOut {
        replayed
            .refusal
            .get_or_insert_with(|| "a kernel did not end; it may wait for the host".into());
    }
    Ok(replayed)
}

/// Launches are counted per process, so the plan holds only where one process launches the planned
/// kernels.
fn read_replay_log(directory: &Path) -> Result<String> {
    let mut logs = Vec::new();
    for entry in fs_err::read_dir(directory)? {
        let path = entry?.path();
        if path
            .extension()
            .is_some_and(|extension| extension == "replay")
        {
            logs.push(text::decode_bytes(&fs_err::read(path)?));
        }
    }
    logs.retain(|log| !log.is_empty());
    Ok(if logs.len() > 1 {
        "refused\tseveral processes launch kernels\n".into()
    } else {
        logs.concat()
    })
}
