//! Traces a slowdown to its file, function, compiler stage and pass, and produces evidence, a
//! remedy and a bug report.
//!
//! Each step has its own module. It reads the [`ExplainContext`] and the results of earlier steps,
//! appends to the [`Trail`], and adds a culprit only after a full comparison. No step starts a
//! workload: every run is a comparison or a task of the engine's executor.

mod base;
mod context;
mod evidence;
mod file;
mod flag;
mod function;
mod layout;
mod pack;
mod pass;
mod profile;
mod query;
mod remedy;
mod report;
mod request;
mod slow_code;
mod source_map;
mod stage;
mod switches;
mod trail;
mod variants;

use std::path::Path;

use context::ExplainContext;
use file::FileResult;
use flag::FlagResult;
use layout::LayoutResult;
pub(crate) use pack::list_variants_to_pack;
use perfbisect_core::model::{
    ExplanationStepKind, Finding, SearchKind, SearchOutcome, Variant, Verdict,
};
use perfbisect_system::{Result, lock};
use profile::EndpointProfiles;
pub use request::{ExplainEndpoints, ExplainRequest, NamedEndpoints};
use slow_code::SlowCode;
use switches::SwitchExperiments;
use trail::Trail;

use crate::Engine;
use crate::search::{SearchOptions, SearchSession, SearchSubject};
use crate::target::Target;

/// Explains a slowdown. The finding has an [`Explanation`](perfbisect_core::model::Explanation).
pub fn run(engine: &Engine, request: &ExplainRequest) -> Result<Finding> {
    let report_directory = request.report.as_deref();
    if let Some(directory) = report_directory {
        report::check_destination(directory)?;
    }
    let resolved = request.resolve_endpoints(engine)?;
    let engine = resolved.target.as_ref().map_or(engine, Target::engine);
    let _store_lock = lock::acquire_shared_store_lock(engine)?;
    let [good, bad] = &resolved.variants;
    let subject = SearchSubject {
        kind: SearchKind::Explain,
        target: resolved.path.clone(),
        workload: good.workload.name.clone(),
        good: good.label.clone(),
        bad: bad.label.clone(),
        command: resolved.format_command(),
    };
    let mut session = SearchSession::start(engine, subject, resolved.options.clone())?;
    let result = explain_slowdown(
        &mut session,
        [good, bad],
        &resolved.options,
        report_directory,
    );
    session.finish(result)
}

fn explain_slowdown(
    session: &mut SearchSession,
    variants: [&Variant; 2],
    options: &SearchOptions,
    report_directory: Option<&Path>,
) -> Result<()> {
    let endpoints = session.check_endpoints(variants)?;
    match endpoints.comparison.timing {
        Verdict::Regressed => {}
        Verdict::Improved => {
            session.finding_mut().outcome = SearchOutcome::NoDifference;
            session.add_note(
                "There is no slowdown: the bad endpoint is faster. To explain the speedup, swap \
                 --good and --bad.",
            );
            return Ok(());
        }
        _ => return Ok(()),
    }
    let context = ExplainContext::new(session.engine(), endpoints, options);
    let mut trail = Trail::new(session);
    let slow_code = run_steps(&context, &mut trail)?;
    trail.sort_culprits();
    let report_path = report::write_report(&slow_code, &trail, report_directory)?;
    trail.finish(report_path)
}

fn run_steps<'a>(context: &'a ExplainContext, trail: &mut Trail) -> Result<SlowCode<'a>> {
    // Profiling comes first because it suggests the file, and then only that file needs to be
    // compiled with `-g`.
    let mut profiles = None;
    if !context.is_on_device() {
        profiles = EndpointProfiles::record(context, trail)?;
    }
    let suspected_functions = profiles
        .as_ref()
        .map_or(&[][..], EndpointProfiles::suspected_functions);
    let mut slow_code = SlowCode::new(context).with_functions(suspected_functions.to_vec());

    let mut flag_result = FlagResult::Unknown;
    let mut file_result = FileResult::Unknown;
    if context.has_same_program() {
        flag_result = flag::find_culprit_flags(context, trail)?;
        file_result = file::find_culprit_files(&slow_code, trail)?;
    }
    if let FileResult::Found(files) = &file_result {
        slow_code = slow_code.with_files(files.clone());
    }

    let mut source_profiles = None;
    if context.is_on_device() {
        slow_code = slow_code.with_functions(function::identify_kernels(context, trail)?);
    } else if let Some(profiles) = &profiles {
        let mapped = profiles.map_to_source(&slow_code, trail)?;
        let functions = function::identify_functions(&slow_code, &mapped, trail)?;
        slow_code = slow_code.with_functions(functions);
        source_profiles = Some(mapped);
    }

    if context.has_same_program() {
        let screening_quantity = match &profiles {
            Some(profiles) => profiles.choose_screening_quantity(context),
            None => context.quantity().clone(),
        };
        let layout_result = layout::check_layout(&slow_code, screening_quantity, trail)?;
        search_compiler(&slow_code, flag_result, &file_result, layout_result, trail)?;
    } else {
        trail.record_unsettled(
            ExplanationStepKind::Pass,
            "The endpoints differ in their source, arguments or environment, so compiler stages \
             and passes are not searched.",
        )?;
    }
    evidence::collect_evidence(&slow_code, source_profiles.as_ref(), trail)?;
    Ok(slow_code)
}

/// Finds the stage, the pass and the remedies, unless an earlier step rules them out.
fn search_compiler(
    slow_code: &SlowCode,
    flag_result: FlagResult,
    file_result: &FileResult,
    layout_result: LayoutResult,
    trail: &mut Trail,
) -> Result<()> {
    let base = match layout_result {
        LayoutResult::Implicated(switches) => {
            trail.record_unsettled(
                ExplanationStepKind::Pass,
                "Code layout explains the slowdown, so passes are not searched.",
            )?;
            return remedy::select_layout_remedies(slow_code, &switches, trail);
        }
        LayoutResult::Excluded(base) => base,
    };
    if *file_result == FileResult::OutsideObjects {
        return trail.record_unsettled(
            ExplanationStepKind::Pass,
            "The object files do not cause the slowdown, so stages and passes are not searched.",
        );
    }
    let mut experiments = SwitchExperiments::new(&base)?;
    if flag_result == FlagResult::ChangesSource {
        trail.record_unsettled(
            ExplanationStepKind::Pass,
            "The flag changes the preprocessed source, so stages and passes are not searched.",
        )?;
    } else {
        let stage_result = stage::find_culprit_stage(&base, trail)?;
        pass::find_culprit_passes(&mut experiments, stage_result, trail)?;
    }
    remedy::find_remedies(&mut experiments, trail)
}
