//! Queries the endpoints' compilers for their defaults, options and passes.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use perfbisect_core::compiler::{CompilerSwitch, PassRun, SwitchPurpose};
use perfbisect_core::model::{Artifact, CompileRecord, Endpoint};
use perfbisect_system::process::Command;
use perfbisect_system::{Result, process};

use super::base::ExperimentBase;
use super::slow_code::SlowCode;
use crate::executor::RecompileTask;

const QUERY_TIMEOUT: Duration = Duration::from_secs(60);

/// The compile of a culprit file, or of any file if no culprit file is known. `None` in a bundle.
fn find_representative_compile<'c>(
    slow_code: &'c SlowCode,
    artifact: &'c Artifact,
) -> Option<&'c CompileRecord> {
    if !slow_code.context().can_compile() {
        return None;
    }
    let single_source_compiles = artifact
        .compiles
        .iter()
        .filter(|compile| compile.sources.len() == 1);
    slow_code
        .iter_compiles(artifact)
        .chain(single_source_compiles)
        .next()
}

/// The output of an endpoint's compiler for the arguments that `get_query` derives from one of its
/// compiles. Nothing is compiled. Empty if there is no such query.
fn query_compiler(
    slow_code: &SlowCode,
    endpoint: Endpoint,
    get_query: impl Fn(&CompileRecord) -> Option<Vec<String>>,
) -> Result<String> {
    let context = slow_code.context();
    let artifact = &context.artifacts()[endpoint];
    let Some(compile) = find_representative_compile(slow_code, artifact) else {
        return Ok(String::new());
    };
    let (Some(program), Some(args)) = (compile.command.first(), get_query(compile)) else {
        return Ok(String::new());
    };
    let toolchain = &artifact.variant.recipe.toolchain;
    let mut command = Command::new(program)
        .args(args)
        .cwd(artifact.root.join(&compile.cwd))
        .timeout(QUERY_TIMEOUT)
        .env_clear()
        .envs(process::get_inherited_env())
        .envs(&toolchain.env)
        .env("LC_ALL", "C");
    command.image = toolchain.image.clone();
    let output = context.engine().run_supervised(&command)?;
    Ok(output.stdout + &output.stderr)
}

/// The compiler's standard error when it compiles with `flags`; `None` if it rejects them.
pub(super) fn capture_diagnostics(
    slow_code: &SlowCode,
    artifact: &Arc<Artifact>,
    flags: &[impl ToString],
) -> Result<Option<String>> {
    let Some(compile) = find_representative_compile(slow_code, artifact) else {
        return Ok(None);
    };
    let task = RecompileTask::from_artifact(artifact, compile, flags);
    let recompiled = slow_code.context().engine().recompile(task)?;
    Ok(recompiled.ok().map(|recompiled| recompiled.stderr))
}

/// Switches that restore each default of the good compiler in the bad one.
pub(super) fn list_changed_defaults(slow_code: &SlowCode) -> Result<Vec<CompilerSwitch>> {
    let [good, bad] = slow_code.context().artifacts();
    if good.variant.recipe.flags != bad.variant.recipe.flags || !slow_code.has_same_family() {
        return Ok(Vec::new());
    }
    let driver = slow_code.get_family(Endpoint::Bad).get_driver();
    let [good_output, bad_output] = Endpoint::try_map(|endpoint| {
        query_compiler(slow_code, endpoint, |compile| {
            driver.get_defaults_query(compile)
        })
    })?;
    Ok(driver.diff_defaults(&good_output, &bad_output))
}

/// A switch for every optimisation that the bad compiler can disable by name, and that may affect
/// the slow code.
pub(super) fn list_other_options(base: &ExperimentBase) -> Result<Vec<CompilerSwitch>> {
    let slow_code = base.slow_code();
    let driver = slow_code.get_family(Endpoint::Bad).get_driver();
    let Some(bisection) = driver.get_pass_bisection() else {
        let output = query_compiler(slow_code, Endpoint::Bad, |compile| {
            driver.get_enabled_options_query(compile)
        })?;
        return Ok(driver.parse_enabled_options(&output));
    };
    // Older releases reject these flags. Newer ones ignore unknown pass names, so such switches
    // change no code and are never timed.
    let test_flags = bisection.get_disable_flags("none");
    if capture_diagnostics(slow_code, &base.artifacts()[Endpoint::Bad], &test_flags)?.is_none() {
        return Ok(Vec::new());
    }
    let PassList {
        runs,
        middle_end_count,
    } = list_pass_runs(base, Endpoint::Bad)?;
    let create_switch = |run: PassRun| CompilerSwitch {
        args: bisection.get_disable_flags(&run.pass),
        purpose: SwitchPurpose::Disables {
            back_end: run.number > middle_end_count,
            pass: run.pass,
        },
    };
    Ok(runs
        .into_iter()
        .filter(|run| !run.pass.contains([' ', '<']))
        .unique_by(|run| run.pass.clone())
        .map(create_switch)
        .collect())
}

/// Switches for the bad compiler's passes that have no option of their own.
pub(super) fn list_other_passes(base: &ExperimentBase) -> Result<Vec<CompilerSwitch>> {
    let driver = base.slow_code().get_family(Endpoint::Bad).get_driver();
    let Some(flags) = driver.get_pass_dump_flags() else {
        return Ok(Vec::new());
    };
    let log = capture_diagnostics(base.slow_code(), &base.artifacts()[Endpoint::Bad], flags)?;
    Ok(driver.parse_pass_dump(&log.unwrap_or_default()))
}

#[derive(Default)]
pub(super) struct PassList {
    /// The runs of passes that changed the slow code, or may have.
    pub runs: Vec<PassRun>,
    /// The number of pass runs in the middle end.
    pub middle_end_count: usize,
}

/// Lists the pass runs of `endpoint`. One compile that marks the runs that change code replaces a
/// compile for every limit.
pub(super) fn list_pass_runs(base: &ExperimentBase, endpoint: Endpoint) -> Result<PassList> {
    let slow_code = base.slow_code();
    let Some(bisection) = slow_code
        .get_family(endpoint)
        .get_driver()
        .get_pass_bisection()
    else {
        return Ok(PassList::default());
    };
    let artifact = &base.artifacts()[endpoint];
    let symbols = slow_code.list_symbols(artifact)?;
    if symbols.is_empty() || !slow_code.has_files() {
        return Ok(PassList::default());
    }
    let capture_log = |flags: &[String]| capture_diagnostics(slow_code, artifact, flags);
    let middle_end_flags = bisection.get_middle_end_listing_flags(base.context().get_code_target());
    let marking_flags = [
        middle_end_flags.clone(),
        bisection.get_change_marking_flags(&symbols),
    ];
    let middle_end_log = match capture_log(&marking_flags.concat())? {
        Some(log) => log,
        None => capture_log(&middle_end_flags)?.unwrap_or_default(),
    };
    let full_log = capture_log(&bisection.get_listing_flags())?.unwrap_or_default();
    let mut runs = bisection.parse_pass_runs(&middle_end_log);
    let middle_end_count = runs.len();
    runs.extend(
        bisection
            .parse_pass_runs(&full_log)
            .into_iter()
            .skip(middle_end_count),
    );
    runs.retain(|run| {
        run.changed
            || run
                .function
                .as_ref()
                .is_some_and(|name| symbols.contains(name))
    });
    Ok(PassList {
        runs,
        middle_end_count,
    })
}
