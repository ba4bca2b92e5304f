//! One clean build of one variant.

mod sources;

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use perfbisect_core::compiler::command_line::CompilerCommand;
use perfbisect_core::model::{Artifact, BuildFailure, BuildSteps, Env, Variant};
use perfbisect_system::process::{Command, Confinement, ProcessOutput, Termination};
use perfbisect_system::{Error, ErrorKind, Result, Runtime};

use super::environment::Parallelism;
use super::persist::TreeListing;
use super::workspace::Workspace;
use super::workspace::supply::{self, FileSupplier};
use super::{audit, environment, failure};
use crate::build::shim::{InvocationRecord, Journal, ShimContext, ShimPlan};
use crate::measure::isolation::{self, BuildFootprint};

/// A build that exceeds this duration is considered hung.
const BUILD_TIMEOUT: Duration = Duration::from_hours(6);

pub(super) type AttemptResult<T> = Result<Result<T, BuildFailure>>;

/// The shim's records of a build, and the result of the project's build command.
#[derive(Default)]
pub(super) struct BuildLog {
    pub records: Vec<InvocationRecord>,
    pub shim_errors: Vec<String>,
    pub command: Option<ProcessOutput>,
}

impl BuildLog {
    fn is_success(&self) -> bool {
        let all_compiles_succeeded = self.shim_errors.is_empty()
            && self.records.iter().all(|record| record.failure.is_none());
        self.command
            .as_ref()
            .map_or(all_compiles_succeeded, ProcessOutput::is_success)
    }

    /// Whether the build failed for a reason that does not depend on the order of its steps.
    fn is_failure_deterministic(&self) -> bool {
        let has_deterministic_compile_error = self
            .records
            .iter()
            .filter(|record| !record.reads_stdin)
            .filter_map(|record| record.failure)
            .any(|failure| failure.is_deterministic);
        let timed_out = self
            .command
            .as_ref()
            .is_some_and(|command| command.termination == Termination::TimedOut);
        has_deterministic_compile_error || timed_out || !self.shim_errors.is_empty()
    }
}

struct FailedAttempt {
    failure: BuildFailure,
    /// Whether a serial build would certainly fail too.
    is_deterministic: bool,
}

/// A successful build. Its directory is removed on drop unless it is persisted.
pub(super) struct PendingArtifact {
    pub workspace: Workspace,
    pub artifact: Artifact,
    pub listing: TreeListing,
    /// The paths that the build wrote, relative to the tree.
    pub generated: Vec<PathBuf>,
    /// The variants that share this build. They differ only in run arguments and environment.
    pub variants: Vec<Variant>,
}

/// `variants` differ only in run arguments and environment. Their flags already include those of
/// the pipeline.
pub(super) fn build_variants(
    runtime: &Runtime,
    variants: &[&Variant],
    use_cache: bool,
) -> AttemptResult<PendingArtifact> {
    check_single_container(variants[0])?;
    let parallelism = match &variants[0].workload.build {
        BuildSteps::Command(command) if !has_clean_and_build_goals(command) => {
            Parallelism::Parallel
        }
        BuildSteps::Command(_) | BuildSteps::Sources(_) => Parallelism::Serial,
    };
    let started = SystemTime::now();
    let result = supply::build_with_required_files(runtime, variants, &|supplier| {
        let mut result = attempt_build(runtime, variants, supplier, use_cache, parallelism)?;
        // Many makefiles omit dependencies that only a parallel build needs.
        if parallelism == Parallelism::Parallel
            && result
                .as_ref()
                .is_err_and(|attempt| !attempt.is_deterministic)
        {
            result = attempt_build(runtime, variants, supplier, use_cache, Parallelism::Serial)?;
        }
        Ok(result.map_err(|attempt| attempt.failure))
    })?;
    if let Ok(PendingArtifact {
        workspace, listing, ..
    }) = &result
    {
        let link_targets = listing.find_external_link_targets(&workspace.tree);
        BuildFootprint {
            started,
            finished: SystemTime::now(),
            link_targets,
        }
        .save(&workspace.tree)?;
    }
    Ok(result)
}

/// Converts any error except cancellation into a `BuildFailure`, so that it fails only one cell.
pub(super) fn convert_error_to_failure<T>(result: AttemptResult<T>) -> AttemptResult<T> {
    match result {
        Err(error) if error.kind != ErrorKind::Cancelled => {
            let (reason, rest) = error
                .message
                .split_once('\n')
                .unwrap_or((&error.message, ""));
            Ok(Err(BuildFailure::new(
                reason,
                error.hint.unwrap_or_else(|| rest.into()),
            )))
        }
        other => other,
    }
}

/// A build command runs in at most one container, and its shims can invoke only the compilers in
/// that container.
fn check_single_container(variant: &Variant) -> Result<()> {
    if !matches!(variant.workload.build, BuildSteps::Command(_)) {
        return Ok(());
    }
    let primary = &variant.recipe.toolchain;
    let recipes = variant.overrides.values().chain([&variant.recipe]);
    let front_ends = recipes.clone().map(|recipe| &recipe.toolchain);
    let back_ends = recipes
        .flat_map(|recipe| &recipe.back_end)
        .map(|back_end| &back_end.toolchain);
    match front_ends
        .chain(back_ends)
        .find(|toolchain| toolchain.image != primary.image)
    {
        Some(other) => Err(Error::unfinished(format!(
            "one build cannot mix {} and {}: they are not in one container",
            primary.name, other.name
        ))),
        None => Ok(()),
    }
}

/// Whether `command` is like `make clean all`, whose goals run concurrently under `-j`.
fn has_clean_and_build_goals(command: &str) -> bool {
    command.split(['&', ';', '\n']).any(|step| {
        let goals = step
            .split_whitespace()
            .skip(1)
            .filter(|arg| !arg.starts_with('-') && !arg.contains('='));
        let goals: Vec<_> = goals.collect();
        goals.split_last().is_some_and(|(_, earlier_goals)| {
            earlier_goals.iter().any(|goal| goal.ends_with("clean"))
        })
    })
}

fn attempt_build(
    runtime: &Runtime,
    variants: &[&Variant],
    supplier: &FileSupplier,
    use_cache: bool,
    parallelism: Parallelism,
) -> Result<Result<PendingArtifact, FailedAttempt>> {
    let variant = variants[0];
    let workspace = supplier.create_workspace()?;
    let plan = ShimPlan {
        use_cache,
        ..ShimPlan::new(runtime, variant, &workspace.directory, &workspace.root)?
    };
    let env = environment::create_build_env(variant, &plan, parallelism);
    let initial_listing = TreeListing::scan_tree(&workspace.tree);
    let build_log = match &variant.workload.build {
        BuildSteps::Command(line) => {
            let link_targets = initial_listing.find_external_link_targets(&workspace.tree);
            let confinement = isolation::create_confinement(
                &workspace.tree,
                &variant.workload.origin,
                &link_targets,
            );
            run_command(runtime, &plan, &env, line, confinement)?
        }
        BuildSteps::Sources(paths) => {
            sources::compile_and_link(runtime, &plan, &env, &variant.workload, paths)?
        }
    };
    record_compile_cost(runtime, &build_log.records);
    if !build_log.is_success() {
        supplier.record_failed_build(&workspace);
        return Ok(Err(FailedAttempt {
            failure: failure::describe_build_failure(&build_log, &workspace, variant),
            is_deterministic: build_log.is_failure_deterministic(),
        }));
    }
    let listing = TreeListing::scan_tree(&workspace.tree);
    let generated = listing.list_changes_since(&initial_listing);
    let variants = variants.iter().map(|&variant| variant.clone()).collect();
    Ok(
        match audit::audit_artifact(build_log, &plan, &workspace, variant, &generated) {
            Ok(artifact) => Ok(PendingArtifact {
                workspace,
                artifact,
                listing,
                generated,
                variants,
            }),
            Err(failure) => Err(FailedAttempt {
                failure,
                is_deterministic: false,
            }),
        },
    )
}

pub(super) fn record_compile_cost(runtime: &Runtime, records: &[InvocationRecord]) {
    let source_count: usize = records
        .iter()
        .filter(|record| !record.compile.cached && !record.reads_stdin)
        .map(|record| record.compile.sources.len())
        .sum();
    runtime.update_cost(|cost| cost.compiles += source_count as u64);
}

fn run_command(
    runtime: &Runtime,
    plan: &ShimPlan,
    env: &Env,
    line: &str,
    confinement: Confinement,
) -> Result<BuildLog> {
    plan.install_links(&env["PATH"])?;
    let command = Command::new("/bin/sh")
        .args(["-c", line])
        .cwd(&plan.root)
        .env_clear()
        .envs(env);
    let command = Command {
        image: plan.get_toolchain().image.clone(),
        confinement: Some(confinement),
        ..command
    };
    let output = runtime.run_supervised(&command.timeout(BUILD_TIMEOUT))?;
    let Journal { records, errors } = Journal::read(plan)?;
    Ok(BuildLog {
        records,
        shim_errors: errors,
        command: Some(output),
    })
}

/// Runs one compiler command in this process, as the shim would.
pub(super) fn run_compiler_command(
    runtime: &Runtime,
    plan: &ShimPlan,
    env: &Env,
    cwd: &Path,
    argv: &[String],
    extra_flags: &[String],
) -> Result<Vec<InvocationRecord>> {
    let run_process =
        |command: &Command| runtime.run_supervised(&command.clone().timeout(BUILD_TIMEOUT));
    let context = ShimContext {
        plan,
        env,
        cwd,
        run_process: &run_process,
        extra_flags,
    };
    context.compile_and_link(&argv[0], &CompilerCommand::from_argv(argv), None)
}
