//! The compiler shim: this binary, invoked as `gcc`, `nvcc` or `ar` by a project's build.
//!
//! It runs each command with the cell's compiler and flags, through the cache, and records it.

mod cache;
mod cache_policy;
mod compile;
mod crossed;
mod dispatch;
mod environment;
mod install;
mod journal;
mod linked;
mod plan;
mod record;
mod response_files;
mod slots;
mod variables;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use dispatch::ShimAction;
pub(crate) use dispatch::{OBJECT_DIRECTORY, ShimContext};
pub(crate) use journal::Journal;
use perfbisect_core::compiler::command_line::{ToolRole, steps};
use perfbisect_core::model::Env;
use perfbisect_system::layout::ARTIFACT_TREE;
use perfbisect_system::process::{Command, FileAccesses};
use perfbisect_system::{Error, Result};
pub(crate) use plan::ShimPlan;
use rayon::prelude::*;
pub(crate) use record::InvocationRecord;

/// Acts as a compiler if the binary was invoked under a compiler's name. `main` calls this first.
pub fn intercept_invocation() -> Option<ExitCode> {
    let program = PathBuf::from(std::env::args_os().next()?);
    let name = program.file_name()?.to_str()?;
    let role = ToolRole::from_program_name(name)?;
    Some(
        handle_invocation(&program, name, role).unwrap_or_else(|error| {
            eprintln!("perfbisect, as {name}: {error}");
            ExitCode::FAILURE
        }),
    )
}

fn handle_invocation(program: &Path, name: &str, role: ToolRole) -> Result<ExitCode> {
    let plan = ShimPlan::find_for_program(program)?;
    let args = std::env::args_os().skip(1).map(|arg| arg.into_string());
    let args: Vec<String> = args
        .collect::<Result<_, _>>()
        .map_err(|arg| create_utf8_error(&arg))?;
    let env = std::env::vars_os()
        .map(|(name, value)| (name.display().to_string(), value.display().to_string()));
    let env: Env = env.collect();
    let context = ShimContext {
        plan: &plan,
        env: &env,
        cwd: &std::env::current_dir()?,
        run_process: &Command::run,
        extra_flags: &[],
    };
    match context.dispatch_command(name, role, &args, || {
        std::io::read_to_string(std::io::stdin())
    }) {
        Ok(ShimAction::Exec(command))
            if role == ToolRole::Nvcc && args.iter().any(|arg| arg == "-v") =>
        {
            run_verbose_nvcc(&command, &plan)
        }
        Ok(ShimAction::Exec(command)) => Err(command.exec()),
        Ok(ShimAction::Finished(records)) => report_records(&records, &plan),
        Err(error) => {
            journal::append_error(&plan, &error.message)?;
            Err(error)
        }
    }
}

/// CMake reads the CUDA link program from the output of `nvcc -v` and then invokes it by its path,
/// so the output must name the shim.
fn run_verbose_nvcc(command: &Command, plan: &ShimPlan) -> Result<ExitCode> {
    let output = command.run()?;
    let listing = steps::replace_host_compiler(&output.stderr, &plan.get_bin_directory());
    std::io::stdout().write_all(output.stdout.as_bytes())?;
    std::io::stderr().write_all(listing.as_bytes())?;
    Ok(if output.is_success() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// Journals `records`, prints their output, and returns the exit code of the first failure.
fn report_records(records: &[InvocationRecord], plan: &ShimPlan) -> Result<ExitCode> {
    for record in records {
        journal::append_record(plan, record)?;
    }
    for record in records {
        std::io::stdout().write_all(record.stdout.as_bytes())?;
        std::io::stderr().write_all(record.stderr.as_bytes())?;
    }
    let failure = records.iter().find_map(|record| record.failure);
    Ok(failure.map_or(ExitCode::SUCCESS, |failure| failure.code.into()))
}

fn get_modification_time(path: &Path) -> Option<SystemTime> {
    path.metadata()
        .and_then(|metadata| metadata.modified())
        .ok()
}

fn create_utf8_error(arg: &std::ffi::OsStr) -> Error {
    Error::input(format!("the argument {} is not UTF-8", arg.display()))
}

/// Removes the accesses to the artifact's `directory` outside its tree. Those files are internal
/// and differ in every build.
pub(crate) fn exclude_artifact_directory(
    mut accesses: FileAccesses,
    directory: &Path,
) -> FileAccesses {
    let tree = directory.join(ARTIFACT_TREE);
    // Every program that ran may have read environment variables, so `EnvSnapshot` needs them all.
    let executed = std::mem::take(&mut accesses.executed);
    accesses.retain_paths(|path| path.starts_with(&tree) || !path.starts_with(directory));
    accesses.executed = executed;
    accesses
}

/// Maps `items` in order on at most `worker_count` threads. The threads block on processes, so the
/// global pool is not used.
pub(crate) fn map_parallel<T: Sync, R: Send>(
    items: &[T],
    worker_count: usize,
    function: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    if items.len() < 2 {
        return items.iter().map(function).collect();
    }
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(worker_count.clamp(1, items.len()))
        .build();
    pool.expect("threads can be started")
        .install(|| items.par_iter().with_max_len(1).map(&function).collect())
}
