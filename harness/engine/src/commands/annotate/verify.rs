//! Determines which annotations build and preserve the output.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use itertools::Itertools;
use perfbisect_core::annotate::{AnnotationSelection, BackOffResult, ParsedProgram};
use perfbisect_core::model::{Artifact, BuildFailure, Digest, Probe, ProbeAnswer, ProbeMethod};
use perfbisect_system::{Error, Result};

use super::builds::{AnnotatedBuilds, get_code_digest};
use crate::compare::{CapturedOutput, OutputSet, OutputVerdict};
use crate::search::SearchSession;

/// The number of runs after the first from which the deterministic part of the output is inferred.
const EXTRA_BASELINE_RUNS: usize = 3;
/// A false annotation can make a loop infinite. The timeout is this multiple of the baseline's run
/// time, which counts as at least 1 s.
const TIMEOUT_FACTOR: f64 = 10.0;

/// Each rejection costs several builds.
const MAX_REJECTIONS: usize = 50;
/// If instrumentation fails to build at more sites than this, the cause is unlikely to be specific
/// to the sites.
const MAX_UNINSTRUMENTED_SITES: usize = 6;

pub(super) struct AnnotationVerifier<'a> {
    builds: &'a AnnotatedBuilds<'a>,
    baseline_output: CapturedOutput,
    fresh: bool,
    /// By code digest.
    results_by_code: HashMap<Digest, CheckedBuild>,
}

/// A build that was run.
struct CheckedBuild {
    label: String,
    failure: Option<BuildFailure>,
}

impl<'a> AnnotationVerifier<'a> {
    /// Captures the expected output. Fails for a workload whose output cannot be checked.
    pub(super) fn new(
        builds: &'a AnnotatedBuilds<'a>,
        fresh: bool,
    ) -> Result<AnnotationVerifier<'a>> {
        let baseline_output = builds
            .engine
            .capture_output(builds.baseline.clone(), EXTRA_BASELINE_RUNS, fresh)?
            .map_err(super::to_baseline_error)?;
        let variant = &builds.baseline.variant;
        match OutputSet::check_outputs(
            &variant.workload.verify,
            &baseline_output.outputs,
            &baseline_output.outputs,
        ) {
            OutputVerdict::Correct => {}
            OutputVerdict::Unchecked => {
                let name = &variant.workload.name;
                return Err(Error::input(format!(
                    "`{name}` has no `verify` and no steady output, so a false annotation \
                     would go undetected"
                ))
                .hint(
                    "print a checksum of the result, or give the workload `verify: {command: \
                     ...}`",
                ));
            }
            OutputVerdict::Unverifiable(reason) => return Err(Error::input(reason)),
            OutputVerdict::Wrong(failure) | OutputVerdict::Undecided(failure) => {
                return Err(super::to_baseline_error(BuildFailure::new(
                    "the output is wrong",
                    failure.to_string(),
                )));
            }
        }
        let baseline = CheckedBuild {
            label: variant.label.clone(),
            failure: None,
        };
        Ok(AnnotationVerifier {
            builds,
            baseline_output,
            fresh,
            results_by_code: HashMap::from([(get_code_digest(&builds.baseline), baseline)]),
        })
    }

    /// Includes the baseline and the instrumented build.
    pub(crate) fn count_builds_run(&self) -> usize {
        self.results_by_code.len()
    }

    pub(crate) fn find_verified_set(
        &mut self,
        session: &mut SearchSession,
        initial: &AnnotationSelection,
    ) -> Result<BackOffResult> {
        let builds = self.builds;
        let observed = self.run_instrumented(session, initial)?;
        // Annotations that do not compile are found without running anything.
        let buildable =
            builds
                .program
                .find_passing_subset(&observed, MAX_REJECTIONS, |selection| {
                    builds.build_selection(selection).map(Result::err)
                })?;
        let passing = builds.program.find_passing_subset(
            &buildable.selection,
            MAX_REJECTIONS,
            |selection| self.check_selection(session, selection),
        )?;
        Ok(BackOffResult {
            rejected: [passing.rejected, buildable.rejected].concat(),
            untested_count: buildable.untested_count + passing.untested_count,
            ..passing
        })
    }

    /// Lowers `initial` to the levels that hold in one instrumented run.
    fn run_instrumented(
        &mut self,
        session: &mut SearchSession,
        initial: &AnnotationSelection,
    ) -> Result<AnnotationSelection> {
        const LABEL: &str = "observing build";
        let builds = self.builds;
        let program = &builds.program;
        let build_instrumented = |selection: &AnnotationSelection| {
            builds.build_with_files(program.instrument_sources(selection), LABEL.into())
        };
        let (instrumented, mut observed): (AnnotationSelection, AnnotationSelection) = initial
            .iter()
            .partition(|(site_index, _)| program.sites[**site_index].is_instrumented());
        let passing =
            program.find_passing_subset(&instrumented, MAX_UNINSTRUMENTED_SITES, |selection| {
                build_instrumented(selection).map(Result::err)
            })?;
        if let Some(reason) = passing
            .rejected
            .first()
            .and_then(|first| first.reason.as_ref())
        {
            let dropped_count = instrumented.len() - passing.selection.len();
            session.add_note(format_args!(
                "{dropped_count} opportunities were not tried: the code that observes them \
                 does not build ({reason})."
            ));
        }
        observed.extend(passing.selection);
        let mut output = String::new();
        if let Ok(artifact) = build_instrumented(&observed)?
            && let Entry::Vacant(entry) = self.results_by_code.entry(get_code_digest(&artifact))
        {
            entry.insert(CheckedBuild {
                label: LABEL.into(),
                failure: None,
            });
            let mut reason = String::from("its standard output was lost");
            match builds.engine.capture_output(artifact, 0, self.fresh)? {
                Ok(captured) => output = captured.outputs.get_first_text().into(),
                Err(failure) => reason = failure.reason,
            }
            if !ParsedProgram::has_report(&output) {
                session.add_note(format_args!(
                    "Alignment, null pointers and likelihood were not tried: the run that \
                     observes them failed ({reason})."
                ));
            }
        }
        Ok(program.lower_to_observed(&observed, &output, &self.baseline_output.kernels))
    }

    /// The failure of `selection`, or `None` if it builds and preserves the output.
    pub(crate) fn check_selection(
        &mut self,
        session: &mut SearchSession,
        selection: &AnnotationSelection,
    ) -> Result<Option<BuildFailure>> {
        let label = self.builds.format_label(selection);
        let mut detail = None;
        let (method, failure) = match self.builds.build_selection(selection)? {
            Err(failure) => (ProbeMethod::Build, Some(failure)),
            Ok(artifact) => {
                let digest = get_code_digest(&artifact);
                if let Some(duplicate) = self.results_by_code.get(&digest) {
                    detail = Some(format!("as in {}", duplicate.label));
                    (ProbeMethod::Code, duplicate.failure.clone())
                } else {
                    let failure = self.check_output(&artifact)?;
                    let result = CheckedBuild {
                        label: label.clone(),
                        failure: failure.clone(),
                    };
                    self.results_by_code.insert(digest, result);
                    (ProbeMethod::Output, failure)
                }
            }
        };
        let mut probe = Probe::new(&label, method, ProbeAnswer::Verified);
        if let Some(failure) = &failure {
            probe.answer = ProbeAnswer::Rejected;
            detail.get_or_insert_with(|| failure.reason.clone());
        }
        session.record_probe(Probe { detail, ..probe })?;
        Ok(failure)
    }

    fn check_output(&self, artifact: &Artifact) -> Result<Option<BuildFailure>> {
        let mut variant = artifact.variant.clone();
        let workload = Arc::make_mut(&mut variant.workload);
        // Rounded, since a stored run is reused only with the same timeout.
        let timeout = TIMEOUT_FACTOR
            * (self.baseline_output.seconds.ceil() as u64).next_power_of_two() as f64;
        workload.timeout = workload.timeout.min(timeout);
        let captured = match self.builds.engine.capture_output(
            artifact.with_variant(&variant),
            0,
            self.fresh,
        )? {
            Ok(captured) => captured,
            Err(failure) => return Ok(Some(failure)),
        };
        let expected = &self.baseline_output.outputs;
        let reason =
            match OutputSet::check_outputs(&variant.workload.verify, expected, &captured.outputs) {
                OutputVerdict::Correct | OutputVerdict::Unchecked => return Ok(None),
                // The advice to loosen the check is omitted, since an annotation must preserve the
                // output.
                OutputVerdict::Wrong(failure) | OutputVerdict::Undecided(failure) => failure.reason,
                OutputVerdict::Unverifiable(reason) => reason,
            };
        Ok(Some(BuildFailure::from_reason(
            reason.lines().take(3).join(" "),
        )))
    }
}
