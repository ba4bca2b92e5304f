//! The `annotate` command: applies every annotation that preserves the output, and finds those that
//! improve performance.

mod builds;
mod gain;
mod sources;
mod verify;

use std::path::PathBuf;
use std::sync::Arc;

use builds::AnnotatedBuilds;
use itertools::Itertools;
use perfbisect_core::annotate::{AnnotationKind, AnnotationRemark, AnnotationReport};
use perfbisect_core::model::{Artifact, BuildFailure, Finding, SearchKind, Variant, Verify};
use perfbisect_core::text;
use perfbisect_system::{Error, Result};
use verify::AnnotationVerifier;

use crate::Engine;
use crate::commands::bisect;
use crate::search::{SearchOptions, SearchSession, SearchSubject};
use crate::target::Target;

#[derive(Debug, Clone, Default)]
pub struct AnnotateRequest {
    pub target: PathBuf,
    pub workload: Option<String>,
    /// The label of the cell to start from; by default the suite's first.
    pub cell: Option<String>,
    pub toolchain: Option<String>,
    pub flags: Option<String>,
    pub arch: Option<String>,
    pub kinds: Vec<AnnotationKind>,
    pub options: SearchOptions,
    /// The command line as the user typed it.
    pub command: String,
}

/// Every site at its strongest level. The workload is built to determine its source files, and is
/// not run.
pub fn list_annotations(
    engine: &Engine,
    request: &AnnotateRequest,
) -> Result<Vec<AnnotationRemark>> {
    let (target, base) = open_target(engine, request)?;
    let engine = target.engine();
    let program = sources::parse_sources(&*build_baseline(engine, &base)?)?;
    Ok(program
        .select_strongest(&request.kinds)
        .into_iter()
        .map(|(site_index, level)| program.create_remark(site_index, level))
        .collect())
}

/// Runs the search to completion, or resumes it.
pub fn run_annotate(engine: &Engine, request: &AnnotateRequest) -> Result<Finding> {
    let (target, mut base) = open_target(engine, request)?;
    let subject = SearchSubject {
        kind: SearchKind::Annotate,
        target: target.path.clone(),
        workload: base.workload.name.clone(),
        good: base.label.clone(),
        bad: "annotated".into(),
        command: request.command.clone(),
    };
    let options = SearchOptions {
        budget: request.options.budget.or(target.suite.budget),
        ..request.options.clone()
    };
    let mut session = SearchSession::start(engine, subject, options)?;

    if base.workload.verify == Verify::Off {
        Arc::make_mut(&mut base.workload).verify = Verify::default();
        session.add_note(
            "The workload turns `verify` off, but an annotation must preserve the output. \
             The deterministic part of its output was checked.",
        );
    }
    let mut report = AnnotationReport::default();
    let result = search_annotations(&mut session, request, &base, &mut report);
    session.finding_mut().annotations = Some(report);
    session.finish(result)
}

fn search_annotations(
    session: &mut SearchSession,
    request: &AnnotateRequest,
    base: &Variant,
    report: &mut AnnotationReport,
) -> Result<()> {
    let baseline = build_baseline(session.engine(), base)?;
    let builds = AnnotatedBuilds::new(
        session.engine(),
        sources::parse_sources(&baseline)?,
        baseline,
    );
    let mut verifier = AnnotationVerifier::new(&builds, request.options.fresh)?;
    let selection = builds.program.select_strongest(&request.kinds);
    report.opportunities = selection.len();
    report.by_kind = selection
        .keys()
        .map(|site_index| builds.program.sites[*site_index].kind)
        .counts()
        .into_iter()
        .collect();
    let verified = verifier.find_verified_set(session, &selection)?;
    report.verified = verified.selection.len();
    report.builds_run = verifier.count_builds_run();
    report.rejected = verified.rejected;
    session.add_note(format_args!(
        "Of {} opportunities, {} passed verification. {} builds were run.",
        report.opportunities, report.verified, report.builds_run
    ));
    if verified.untested_count > 0 {
        session.add_note(format_args!(
            "The rejection limit was reached, so {} annotations were not tested. See --only.",
            verified.untested_count
        ));
    }
    gain::find_gain(session, &builds, &mut verifier, verified.selection, report)
}

/// The target must stay open while its builds are used.
fn open_target<'a>(engine: &'a Engine, request: &AnnotateRequest) -> Result<(Target<'a>, Variant)> {
    let mut target = Target::open(engine, &request.target)?;
    if !target.engine().executor().can_compile() {
        return Err(
            Error::input("`annotate` must compile, and a bundle holds only builds")
                .hint("pass the suite instead of the bundle"),
        );
    }
    let selection = bisect::BisectRequest {
        workload: request.workload.clone(),
        cell: request.cell.clone(),
        toolchain: request.toolchain.clone(),
        flags: request.flags.clone(),
        arch: request.arch.clone(),
        ..Default::default()
    };
    let cell = bisect::select_cell(&mut target, &selection)?;
    let base = target.resolve_variant(&cell)?;
    Ok((target, base))
}

fn build_baseline(engine: &Engine, base: &Variant) -> Result<Arc<Artifact>> {
    engine.build(base)?.map_err(to_baseline_error)
}

fn to_baseline_error(failure: BuildFailure) -> Error {
    let log = text::last_lines(&failure.log, 20);
    Error::unfinished(
        format!(
            "the workload fails without annotations: {}\n{log}",
            failure.reason
        )
        .trim_end(),
    )
}
