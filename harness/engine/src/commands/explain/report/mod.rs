//! Writes a self-contained bug report that needs no perfbisect.

mod contents;
mod reproducer;
mod secrets;

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use contents::ReportContents;
use perfbisect_core::model::{Endpoint, Explanation};
use perfbisect_core::report::{self, BugReport, ScriptEndpoint};
use perfbisect_system::layout::{self, PARTIAL_REPORT_PREFIX, StoreDirectory};
use perfbisect_system::{Context, Error, Result};

use super::slow_code::SlowCode;
use super::trail::Trail;
use crate::executor::RunInputsTask;
use crate::measure::WorkloadCommand;

/// Checks that `directory` is new or empty, before any work is done.
pub(super) fn check_destination(directory: &Path) -> Result<()> {
    let error_context = format!("cannot write the report to {}", directory.display());
    match std::fs::read_dir(directory).map(|mut entries| entries.next().is_none()) {
        Ok(true) => Ok(()),
        Ok(false) => Err(Error::input(format!("{error_context}: it is not empty"))
            .hint("name a new or empty directory")),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            create_sibling_tempdir(directory)
                .context(error_context)
                .bad_input()?;
            Ok(())
        }
        Err(error) => Err(error).context(error_context).bad_input(),
    }
}

/// Writes the report into the store and into `copy_directory`. Returns the directory to show to the
/// user.
pub(super) fn write_report(
    slow_code: &SlowCode,
    trail: &Trail,
    copy_directory: Option<&Path>,
) -> Result<PathBuf> {
    let engine = slow_code.context().engine();
    engine.emit_progress("Writing the bug report", None);
    let contents = collect_contents(slow_code, trail)?;
    let reports_directory = engine.ensure_directory(StoreDirectory::Reports)?;
    let stored_directory = reports_directory.join(trail.finding().search.to_string());
    // A resumed search reuses its id, so a partial report may exist.
    if layout::is_report(&stored_directory) {
        fs_err::remove_dir_all(&stored_directory)?;
    }
    write_directory(&contents, &stored_directory)?;
    let Some(copy_directory) = copy_directory else {
        return Ok(stored_directory);
    };
    write_directory(&contents, copy_directory)?;
    Ok(std::path::absolute(copy_directory)?)
}

fn collect_contents(slow_code: &SlowCode, trail: &Trail) -> Result<ReportContents> {
    let context = slow_code.context();
    let artifacts = context.artifacts();
    let run_inputs = context.engine().run_task(RunInputsTask {
        artifacts: artifacts.clone(),
    })?;
    let mut builds = Endpoint::try_map(|endpoint| {
        reproducer::plan_build(slow_code, endpoint, run_inputs[endpoint].clone())
    })?;
    let mut contents = ReportContents::default();
    for build in &mut builds {
        contents.add_build(build)?;
    }

    let finding = trail.finding();
    let empty_explanation = Explanation::default();
    let explanation = finding.explanation.as_ref().unwrap_or(&empty_explanation);
    let bug_report = BugReport {
        finding,
        explanation,
        comparison: context.comparison(),
        endpoints: artifacts.each_ref().map(|artifact| &**artifact),
        compiles: artifacts.each_ref().map(|artifact| {
            slow_code
                .iter_compiles(artifact)
                .chain(&artifact.compiles)
                .next()
        }),
        machine: context.engine().get_machine(),
        sources: contents.sources(),
        omissions: contents.omissions(),
        redact: perfbisect_system::secrets::redact_text,
    };
    let readme = bug_report.format_readme();
    contents.add_file("README.md".into(), readme.into());

    let endpoints = builds.each_ref().map(|build| ScriptEndpoint {
        build,
        run_line: WorkloadCommand::new(build.artifact()).line,
    });
    let script = report::format_script(&endpoints, context.quantity(), secrets::format_export);
    perfbisect_system::secrets::register_text(&script);
    contents.add_executable("reproduce.sh".into(), script.into());

    for (index, diff) in explanation.diffs.iter().enumerate() {
        if !diff.diff.is_empty() {
            contents.add_file(
                report::get_diff_file_name(index, diff).into(),
                diff.diff.clone().into(),
            );
        }
    }
    Ok(contents)
}

/// A new directory appears atomically. An existing one, or a symlink to one, keeps its mode and is
/// filled in place.
fn write_directory(contents: &ReportContents, destination: &Path) -> Result<()> {
    check_destination(destination)?;
    if destination.is_dir() {
        return contents.write_to(destination);
    }
    let temporary = create_sibling_tempdir(destination)?;
    contents.write_to(temporary.path())?;
    fs_err::rename(temporary.path(), std::path::absolute(destination)?)?;
    Ok(())
}

/// Creates a temporary directory on the same file system as `directory`, so that it can be renamed
/// to it.
fn create_sibling_tempdir(directory: &Path) -> Result<tempfile::TempDir> {
    let absolute_path = std::path::absolute(directory)?;
    let parent = absolute_path.parent().unwrap_or(directory);
    fs_err::create_dir_all(parent)?;
    Ok(tempfile::Builder::new()
        .prefix(PARTIAL_REPORT_PREFIX)
        .permissions(PermissionsExt::from_mode(0o777))
        .tempdir_in(parent)?)
}
