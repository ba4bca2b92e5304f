//! Finds the verified annotations that cause the gain, and compares that gain with link-time
//! optimisation.

use perfbisect_core::annotate::{
    AnnotationRemark, AnnotationReport, AnnotationSelection, MeasuredGain,
};
use perfbisect_core::model::{
    BuildFailure, Comparison, Culprit, CulpritKind, PipelineStage, SearchOutcome, Variant, Verdict,
};
use perfbisect_core::search::SubsetSearch;
use perfbisect_system::{Error, Result};

use super::builds::AnnotatedBuilds;
use super::verify::AnnotationVerifier;
use crate::search::{CandidateSpace, SearchSession, find_culprits, format_subset_label};

/// Adds the gains, the remarks and the patch to `report`, and the outcome to the finding.
pub(super) fn find_gain(
    session: &mut SearchSession,
    builds: &AnnotatedBuilds,
    verifier: &mut AnnotationVerifier,
    selection: AnnotationSelection,
    report: &mut AnnotationReport,
) -> Result<()> {
    let verified = AnnotationCandidates { builds, selection };
    match find_improving_set(session, verifier, verified, report)? {
        Some(improving) => minimize_set(session, verifier, &improving, report)?,
        // A subset without a gain does not make the inconclusive result of the full set conclusive.
        None if report.gains[0].verdict == Verdict::Inconclusive => {
            session.finding_mut().outcome = SearchOutcome::Inconclusive;
        }
        None => {}
    }
    let baseline = &builds.baseline.variant;
    for (name, stage) in [
        ("lto", PipelineStage::Lto),
        ("thin-lto", PipelineStage::ThinLto),
    ] {
        let mut variant = Variant {
            label: name.into(),
            ..baseline.clone()
        };
        variant
            .pipeline
            .retain(|stage| !matches!(stage, PipelineStage::Lto | PipelineStage::ThinLto));
        variant.pipeline.insert(0, stage);
        report
            .gains
            .push(measure_gain(session, name, [baseline, &variant])?);
    }
    Ok(())
}

/// `candidates` if they improve performance; otherwise an improving subset without the annotations
/// that cause a slowdown.
fn find_improving_set<'a>(
    session: &mut SearchSession,
    verifier: &mut AnnotationVerifier,
    mut candidates: AnnotationCandidates<'a>,
    report: &mut AnnotationReport,
) -> Result<Option<AnnotationCandidates<'a>>> {
    let builds = candidates.builds;
    let mut has_searched_slowdown = false;
    loop {
        let annotated = candidates.get_built_variant(&candidates.selection)?;
        session.finding_mut().outcome = SearchOutcome::Inconclusive;
        let comparison = session
            .check_endpoints([&builds.baseline.variant, &annotated])?
            .comparison;
        let is_changed = comparison.timing.is_changed();
        if report.gains.is_empty() {
            let verdict = if is_changed {
                comparison.verdict
            } else {
                comparison.timing
            };
            report.gains.push(MeasuredGain {
                verdict,
                ..to_gain("all-verified", &comparison)
            });
        }
        let remaining = match comparison.verdict {
            _ if !is_changed => candidates.remove_hints(),
            Verdict::Improved => {
                if candidates.selection.len() < report.verified {
                    session.add_note(format_args!(
                        "The verdict of all verified annotations together was {}, so the search \
                         continued with {} of them.",
                        report.gains[0].verdict,
                        candidates.selection.len()
                    ));
                }
                return Ok(Some(candidates));
            }
            Verdict::Regressed => {
                let remaining = if has_searched_slowdown {
                    candidates.remove_hints()
                } else {
                    remove_slowing_annotations(session, &candidates)?
                };
                has_searched_slowdown = true;
                session.finding_mut().outcome = SearchOutcome::NoDifference;
                remaining
            }
            _ => {
                session.add_note(
                    "The annotated program passed verification once, but not in all its \
                     timed runs.",
                );
                return Ok(None);
            }
        };
        if remaining == candidates.selection
            || verifier.check_selection(session, &remaining)?.is_some()
        {
            return Ok(None);
        }
        candidates.selection = remaining;
    }
}

/// The selection without the culprits of its slowdown, or without hints if none is confirmed.
fn remove_slowing_annotations(
    session: &mut SearchSession,
    candidates: &AnnotationCandidates,
) -> Result<AnnotationSelection> {
    let result = find_culprits(session, candidates, None)?;
    if result.steps.is_empty() {
        return Ok(candidates.remove_hints());
    }
    for culprit in result.list_culprits() {
        session.add_note(format_args!(
            "Excluded because it makes the program slower: {}.",
            culprit.name
        ));
    }
    let slowing = candidates.select_changes(&result.list_changes());
    let mut remaining = candidates.selection.clone();
    remaining.retain(|site_index, _| !slowing.contains_key(site_index));
    Ok(remaining)
}

/// Finds a minimal subset that causes the gain of `candidates`. It is reported only if it also
/// passes the output check by itself.
fn minimize_set(
    session: &mut SearchSession,
    verifier: &mut AnnotationVerifier,
    candidates: &AnnotationCandidates,
    report: &mut AnnotationReport,
) -> Result<()> {
    let AnnotatedBuilds {
        program, baseline, ..
    } = candidates.builds;
    let result = find_culprits(session, candidates, None)?;
    let changes = result.list_changes();
    let minimal = candidates.select_changes(&changes);
    let mut minimal_gain = None;
    if !minimal.is_empty() && verifier.check_selection(session, &minimal)?.is_none() {
        let variant = candidates.get_built_variant(&minimal)?;
        minimal_gain = Some(measure_gain(
            session,
            "patch",
            [&baseline.variant, &variant],
        )?);
    }
    if let Some(gain) = minimal_gain.filter(|gain| gain.verdict == Verdict::Improved) {
        session.finding_mut().outcome = result.get_outcome();
        session.finding_mut().culprits = result.list_culprits();
        report.remarks = changes
            .iter()
            .map(|change| candidates.create_remark(*change))
            .collect();
        report.gains.insert(0, gain);
        report.patch = program.format_patch(&minimal);
        if !result.is_complete {
            session.add_note(
                "These annotations account for only part of the gain. No other annotation \
                 was confirmed.",
            );
        }
    } else {
        session.add_note(
            "The annotations improve performance together, but no small subset was confirmed as \
             the cause. The patch contains all of them.",
        );
        if let Some(endpoints) = &result.endpoints {
            report
                .gains
                .insert(0, to_gain("patch", &endpoints.comparison));
        }
        report.patch = program.format_patch(&candidates.selection);
    }
    session.add_note(
        "The annotations hold for the tested inputs only. A person must review them before they \
         are applied.",
    );
    Ok(())
}

fn measure_gain(
    session: &mut SearchSession,
    name: &str,
    variants: [&Variant; 2],
) -> Result<MeasuredGain> {
    Ok(match session.compare_builds(variants, None)? {
        Ok(builds) => to_gain(name, &builds.comparison),
        Err(untestable) => MeasuredGain {
            name: name.into(),
            verdict: Verdict::Failed,
            estimate: None,
            reason: Some(untestable.failure.reason),
        },
    })
}

fn to_gain(name: &str, comparison: &Comparison) -> MeasuredGain {
    MeasuredGain {
        name: name.into(),
        verdict: comparison.verdict,
        estimate: comparison.estimate,
        reason: None,
    }
}

/// The subsets of `selection`. A change is an index into its entries.
struct AnnotationCandidates<'a> {
    builds: &'a AnnotatedBuilds<'a>,
    selection: AnnotationSelection,
}

impl AnnotationCandidates<'_> {
    fn select_changes(&self, changes: &[usize]) -> AnnotationSelection {
        let entries = Vec::from_iter(self.selection.clone());
        changes.iter().map(|change| entries[*change]).collect()
    }

    /// The selection without hints, since one that causes a slowdown may cancel the others' gain.
    fn remove_hints(&self) -> AnnotationSelection {
        let mut selection = self.selection.clone();
        selection.retain(|site_index, _| !self.builds.program.sites[*site_index].kind.is_hint());
        selection
    }

    fn create_remark(&self, change: usize) -> AnnotationRemark {
        let (site_index, level) = self
            .selection
            .iter()
            .nth(change)
            .expect("`change` indexes the selection");
        self.builds.program.create_remark(*site_index, *level)
    }

    /// The variant of a `selection` that is known to build.
    fn get_built_variant(&self, selection: &AnnotationSelection) -> Result<Variant> {
        match self.builds.build_selection(selection)? {
            Ok(artifact) => Ok(Variant {
                label: self.builds.format_label(selection),
                ..artifact.variant.clone()
            }),
            Err(failure) => Err(Error::unfinished(failure.reason)),
        }
    }
}

impl CandidateSpace for AnnotationCandidates<'_> {
    type Search = SubsetSearch;

    fn create_strategy(&self) -> SubsetSearch {
        SubsetSearch::new(self.selection.len())
    }

    fn format_label(&self, changes: &Vec<usize>) -> String {
        let count = self.selection.len();
        let endpoint_labels = [
            self.builds.baseline.variant.label.clone(),
            format!("{count} annotations"),
        ];
        format_subset_label(changes, count, &endpoint_labels, |change| {
            let remark = self.create_remark(change);
            if changes.len() <= 3 {
                remark.format_name()
            } else {
                remark.format_location()
            }
        })
    }

    fn resolve_variant(&self, changes: &Vec<usize>) -> Result<Result<Variant, BuildFailure>> {
        let build = self.builds.build_selection(&self.select_changes(changes))?;
        Ok(build.map(|artifact| artifact.variant.clone()))
    }

    fn describe_change(&self, change: usize) -> Result<Culprit> {
        let remark = self.create_remark(change);
        Ok(Culprit::new(CulpritKind::Annotation, remark.format_name())
            .with_detail(remark.format_location()))
    }
}
