//! Replays one recorded compile for another variant, without building anything else.

use std::path::{Path, PathBuf};

use perfbisect_core::compiler::command_line::CompilerCommand;
use perfbisect_core::model::{Artifact, BuildFailure, CompileRecord, Variant};
use perfbisect_system::paths::{make_relative, normalize_path};
use perfbisect_system::{Error, Result, Runtime, lock};

use super::attempt::{self, AttemptResult};
use super::environment::Parallelism;
use super::workspace::Workspace;
use super::{environment, failure, stale_outputs};
use crate::build::shim::ShimPlan;

#[derive(Debug, Clone)]
pub(crate) struct Recompiled {
    /// The compile's main output.
    pub object: Vec<u8>,
    pub stderr: String,
}

/// Runs `compile`, which `artifact` recorded, on the source of `variant` with its recipe. Generated
/// headers are copied from `artifact`. `extra_flags` override all other flags, and may change the
/// mode, as `-S` or `-ptx` do.
pub(crate) fn recompile(
    runtime: &Runtime,
    variant: &Variant,
    artifact: &Artifact,
    compile: &CompileRecord,
    extra_flags: &[String],
) -> Result<Result<Recompiled, BuildFailure>> {
    let _compile_lock = lock::acquire_compile_lock(runtime)?;
    attempt::convert_error_to_failure(replay_compile(
        runtime,
        variant,
        artifact,
        compile,
        extra_flags,
    ))
}

fn replay_compile(
    runtime: &Runtime,
    variant: &Variant,
    artifact: &Artifact,
    compile: &CompileRecord,
    extra_flags: &[String],
) -> AttemptResult<Recompiled> {
    if !variant.pipeline.is_empty() {
        return Err(Error::unfinished(
            "a pipeline works on whole programs, so its compiles cannot be replayed alone",
        ));
    }
    let mut workspace = Workspace::create_minimal(runtime, &[variant])?;
    let root = workspace.root.display().to_string();
    let old_root = artifact.root.display().to_string();
    copy_generated_files(artifact, compile, &workspace)?;
    let read_files: Option<Vec<_>> = compile.reads.as_ref().map(|paths| {
        paths
            .iter()
            .map(|path| normalize_path(&workspace.root.join(path)))
            .collect()
    });
    workspace.supply_untracked(runtime, |path| {
        read_files
            .as_ref()
            .is_none_or(|files| files.iter().any(|file| file == path))
    })?;
    let relocated = compile.requested_command.iter().map(|arg| {
        arg.replace(&old_root, &root)
            .replace(artifact.id.as_str(), workspace.id.as_str())
    });
    let argv = isolate_compile(relocated.collect(), compile)?;
    let plan = ShimPlan::new(runtime, variant, &workspace.directory, &workspace.root)?;
    let cwd = normalize_path(&workspace.root.join(&compile.cwd));
    let env = environment::create_build_env(variant, &plan, Parallelism::Serial);
    let mut records =
        attempt::run_compiler_command(runtime, &plan, &env, &cwd, &argv, extra_flags)?;
    attempt::record_compile_cost(runtime, &records);
    let record = records.remove(0);
    if record.failure.is_some() {
        return Ok(Err(failure::strip_workspace_paths(
            failure::describe_compile_failure(&record),
            &workspace,
        )));
    }
    let Some(output) = record.compile.outputs.first() else {
        return Err(Error::unfinished("the compiler wrote no output file"));
    };
    Ok(Ok(Recompiled {
        object: fs_err::read(workspace.root.join(output))?,
        stderr: record.stderr.replace(&format!("{root}/"), ""),
    }))
}

/// `argv` as a compile of its single source with an explicit output. A compile with side outputs is
/// recorded together with its link.
fn isolate_compile(argv: Vec<String>, compile: &CompileRecord) -> Result<Vec<String>> {
    if compile.sources.len() != 1 {
        return Err(Error::unfinished(
            "only the compile of a single source can be replayed",
        ));
    }
    let mut command = CompilerCommand::from_argv(&argv);
    if let Some(mut split) = command.split_by_source(|_, _| "replayed.o".into()) {
        command = split.compiles.remove(0);
    }
    Ok([vec![argv[0].clone()], command.to_args()].concat())
}

/// Copies the directories, links and headers that the build of `artifact` generated, and the other
/// generated files that `compile` read, into `workspace`.
fn copy_generated_files(
    artifact: &Artifact,
    compile: &CompileRecord,
    workspace: &Workspace,
) -> Result<()> {
    let read_paths = compile
        .reads
        .iter()
        .flatten()
        .map(|path| normalize_path(&artifact.root.join(path)))
        .collect::<Vec<_>>();
    for old_path in super::list_generated_paths(artifact) {
        let new_path = normalize_path(
            &workspace
                .root
                .join(make_relative(&artifact.root, &old_path)),
        );
        let new_path = PathBuf::from(
            new_path
                .to_string_lossy()
                .replace(artifact.id.as_str(), workspace.id.as_str()),
        );
        if !new_path.starts_with(&workspace.tree) || new_path.parent().is_some_and(Path::is_symlink)
        {
            continue;
        }
        if old_path.is_dir() && !old_path.is_symlink() {
            fs_err::create_dir_all(new_path)?;
        } else if let Ok(target) = std::fs::read_link(&old_path) {
            let target = target
                .to_string_lossy()
                .replace(artifact.id.as_str(), workspace.id.as_str());
            std::os::unix::fs::symlink(target, new_path).ok();
        } else if (read_paths.contains(&old_path) || super::references::is_code(&old_path))
            && !new_path.exists()
        {
            let content = fs_err::read(&old_path)?;
            if !stale_outputs::is_compiled(&content) {
                fs_err::create_dir_all(new_path.parent().unwrap_or(&workspace.root))?;
                fs_err::write(new_path, content)?;
            }
        }
    }
    Ok(())
}
