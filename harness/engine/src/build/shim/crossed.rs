//! Crossed stages: one toolchain's front end with another's back end.
//!
//! Device code is passed as PTX, and host code as optimized LLVM IR. Both drivers list their steps.
//! The front end's steps run, with the last stage replaced by the back end's.

use std::path::Path;

use perfbisect_core::compiler::command_line::steps::{DriverStage, DriverStep, IrFormat};
use perfbisect_core::compiler::command_line::{RewrittenCommand, steps};
use perfbisect_core::compiler::{Language, StageSplit};
use perfbisect_core::config::parse_version_key;
use perfbisect_core::model::{BackEnd, Family, Toolchain};
use perfbisect_system::process::{Command, ProcessOutput};
use perfbisect_system::{Error, Result};

use super::ShimContext;
use super::compile::CompileJob;

/// Runs `front`, whose process is `command`. `None` if there is no stage to cross, as for the C
/// files of an nvcc cell.
pub(super) fn run_crossed(
    job: &CompileJob,
    front: &RewrittenCommand,
    back_end: &BackEnd,
    command: &Command,
    scratch: &Path,
) -> Result<Option<ProcessOutput>> {
    let has_device_code = job.original.compiles_language(Language::Cuda);
    let has_c_family_source = job
        .original
        .iter_sources()
        .filter_map(|source| source.language)
        .any(Language::is_c_family);
    let get_split = |family: Family| family.get_driver().get_stage_split();
    let splits_only_device_code = [&job.recipe.toolchain, &back_end.toolchain]
        .iter()
        .any(|toolchain| get_split(toolchain.family) == StageSplit::Ptx);
    if !has_c_family_source || (splits_only_device_code && !has_device_code) {
        return Ok(None);
    }
    let context = job.context;
    // The back end always produces an object, regardless of the front end's mode.
    let object_command = job.original.clone().with_overrides(&["-c".into()]);
    let back_context = ShimContext {
        extra_flags: &[],
        ..*context
    };
    let back = back_context.rewrite_command(
        &object_command,
        &back_end.toolchain,
        Some(&back_end.flags),
    )?;
    for family in [front.family, back.family] {
        if get_split(family) == StageSplit::None {
            return Err(Error::input(format!(
                "stages can be crossed between clang and nvcc releases, but not with {family}"
            )));
        }
    }
    let back_args = job.create_command(&back).args;
    let back_command = context
        .create_process(&back_end.toolchain, &back.program, &back_args)
        .env("TMPDIR", scratch);

    let mut runner = StepRunner {
        context,
        command: command.clone(),
        total: None,
    };
    let Some(front_steps) = runner.list_steps(command, front.family)? else {
        return Ok(runner.total);
    };
    let Some(back_steps) = runner.list_steps(&back_command, back.family)? else {
        return Ok(runner.total);
    };
    let emits_object = front.command.emits_object();
    let is_back_end_older =
        get_major_version(&back_end.toolchain) < get_major_version(&job.recipe.toolchain);
    let back_stages = BackEndStages {
        ptxas: back_steps
            .iter()
            .find_map(DriverStage::from_ptxas_step)
            .map(|stage| with_absolute_ptxas(stage, &back_end.toolchain)),
        llvm: back_steps
            .iter()
            .find_map(DriverStage::from_clang_step)
            .filter(|_| emits_object && !has_device_code),
        ir_path: scratch.join("middle").display().to_string(),
        ir_format: if is_back_end_older {
            IrFormat::Text
        } else {
            IrFormat::Bitcode
        },
    };
    let mut is_crossed = false;
    for step in front_steps {
        let succeeded = match back_stages.run_replacement(&mut runner, &step)? {
            Some(succeeded) => {
                is_crossed = true;
                succeeded
            }
            None => runner.run_step(step)?,
        };
        if !succeeded {
            return Ok(runner.total);
        }
    }
    if emits_object && !is_crossed {
        return Err(Error::unfinished(
            "this compile has no stage that the other toolchain could take over",
        ));
    }
    Ok(runner.total)
}

/// The back end's stages that can replace those of the front end.
struct BackEndStages {
    ptxas: Option<DriverStage>,
    llvm: Option<DriverStage>,
    ir_path: String,
    ir_format: IrFormat,
}

impl BackEndStages {
    /// Runs the replacement of `front_step`, and returns whether it succeeded. `None` if there is
    /// no replacement.
    fn run_replacement(
        &self,
        runner: &mut StepRunner,
        front_step: &DriverStep,
    ) -> Result<Option<bool>> {
        if let Some(back) = &self.ptxas
            && let Some(front) = DriverStage::from_ptxas_step(front_step)
        {
            let stage = back
                .clone()
                .with_paths(front.get_input(), front.get_output());
            return Ok(Some(runner.run_ptxas(&stage)?));
        }
        if let Some(back) = &self.llvm
            && let Some(front) = DriverStage::from_clang_step(front_step)
        {
            let back_line = back
                .clone()
                .format_back_end(&self.ir_path, front.get_output());
            let front_line = front.format_front_end(&self.ir_path, self.ir_format);
            return Ok(Some(
                runner.run_line(&front_line)? && runner.run_line(&back_line)?,
            ));
        }
        Ok(None)
    }
}

fn get_major_version(toolchain: &Toolchain) -> Option<u64> {
    parse_version_key(&toolchain.version).first().copied()
}

/// nvcc lists its tools without a path, and the front end's `PATH` is in effect.
fn with_absolute_ptxas(stage: DriverStage, toolchain: &Toolchain) -> DriverStage {
    match &toolchain.toolkit {
        Some(toolkit) => stage.with_program(&toolkit.bin.join("ptxas").to_string_lossy()),
        None => stage,
    }
}

/// Runs steps and accumulates their results as those of one command.
struct StepRunner<'a> {
    context: &'a ShimContext<'a>,
    command: Command,
    total: Option<ProcessOutput>,
}

impl StepRunner<'_> {
    fn list_steps(&mut self, driver: &Command, family: Family) -> Result<Option<Vec<DriverStep>>> {
        let listing_command = driver
            .clone()
            .arg(family.get_driver().get_dry_run_flag())
            .traced();
        let mut output = (self.context.run_process)(&listing_command)?;
        let mut steps = None;
        if output.is_success() {
            steps = Some(steps::parse_listing(&output.stderr));
            output.stderr.clear();
        }
        self.accumulate_result(output);
        Ok(steps)
    }

    fn run_shell(&self, line: &str) -> Result<ProcessOutput> {
        let args = vec!["-c".into(), line.into()];
        (self.context.run_process)(&Command {
            program: "/bin/sh".into(),
            args,
            ..self.command.clone()
        })
    }

    /// Returns whether `step` succeeded.
    fn run_step(&mut self, step: DriverStep) -> Result<bool> {
        match step {
            DriverStep::SetVariable(name, value) => {
                self.command.env.insert(name, value);
                Ok(true)
            }
            DriverStep::RunCommand(line) => self.run_line(&line),
        }
    }

    fn run_line(&mut self, line: &str) -> Result<bool> {
        Ok(self.accumulate_result(self.run_shell(line)?))
    }

    /// An older ptxas rejects a newer `.version` even if it supports every instruction, so the
    /// version is lowered and the step retried.
    fn run_ptxas(&mut self, stage: &DriverStage) -> Result<bool> {
        let output = self.run_shell(&stage.format_command())?;
        let file = self.context.cwd.join(stage.get_input());
        match steps::lower_ptx_version(&fs_err::read_to_string(&file)?, &output.stderr) {
            Some(lowered) => {
                fs_err::write(&file, lowered)?;
                self.run_line(&stage.format_command())
            }
            None => Ok(self.accumulate_result(output)),
        }
    }

    fn accumulate_result(&mut self, mut next: ProcessOutput) -> bool {
        if let Some(previous) = self.total.take() {
            next.cpu_seconds += previous.cpu_seconds;
            next.stdout.insert_str(0, &previous.stdout);
            next.stderr.insert_str(0, &previous.stderr);
            next.accesses = previous
                .accesses
                .zip(next.accesses)
                .map(|(mut merged, additional)| {
                    merged.merge(additional);
                    merged
                });
        }
        self.total.insert(next).is_success()
    }
}
