//! The output of an explanation, which is stored after every step.

use std::path::PathBuf;
use std::sync::Arc;

use perfbisect_core::model::{
    Artifact, Culprit, CulpritKind, Explanation, ExplanationStep, ExplanationStepKind, Finding,
    SearchOutcome, Variant,
};
use perfbisect_system::Result;

use crate::search::SearchSession;

/// From the coarsest kind to the finest.
const CULPRIT_ORDER: [CulpritKind; 6] = [
    CulpritKind::File,
    CulpritKind::Function,
    CulpritKind::Layout,
    CulpritKind::Stage,
    CulpritKind::Flag,
    CulpritKind::Pass,
];

pub(super) struct Trail<'s, 'a> {
    session: &'s mut SearchSession<'a>,
}

impl<'s, 'a> Trail<'s, 'a> {
    pub(super) fn new(session: &'s mut SearchSession<'a>) -> Self {
        Trail { session }
    }

    pub(crate) fn session_mut(&mut self) -> &mut SearchSession<'a> {
        self.session
    }

    pub(super) fn finding(&self) -> &Finding {
        self.session.finding()
    }

    pub(crate) fn explanation_mut(&mut self) -> &mut Explanation {
        self.session
            .finding_mut()
            .explanation
            .get_or_insert_default()
    }

    /// Builds `variants`. One that fails is recorded as untestable, and gives `None`.
    pub(crate) fn build_variants(
        &mut self,
        variants: &[Variant],
    ) -> Result<Vec<Option<Arc<Artifact>>>> {
        self.session.build_testable(variants)
    }

    pub(crate) fn build_variant(&mut self, variant: Variant) -> Result<Option<Arc<Artifact>>> {
        Ok(self.build_variants(&[variant])?.pop().flatten())
    }

    pub(crate) fn add_culprit(&mut self, culprit: Culprit) {
        self.session.finding_mut().culprits.push(culprit);
    }

    /// Records a step that reached a conclusion.
    pub(crate) fn record_settled(
        &mut self,
        step: ExplanationStepKind,
        summary: impl Into<String>,
    ) -> Result<()> {
        self.record_step(ExplanationStep {
            step,
            settled: true,
            summary: summary.into(),
        })
    }

    /// Records a step that does not apply, or found nothing.
    pub(crate) fn record_unsettled(
        &mut self,
        step: ExplanationStepKind,
        summary: impl Into<String>,
    ) -> Result<()> {
        self.record_step(ExplanationStep {
            step,
            settled: false,
            summary: summary.into(),
        })
    }

    fn record_step(&mut self, step: ExplanationStep) -> Result<()> {
        self.session
            .engine()
            .emit_note(format_args!("{}: {}", step.step, step.summary));
        let steps = &mut self.explanation_mut().trail;
        steps.push(step);
        steps.sort_by_key(|step| step.step);
        self.session.save_finding()
    }

    pub(crate) fn sort_culprits(&mut self) {
        let culprits = &mut self.session.finding_mut().culprits;
        culprits.sort_by_key(|culprit| CULPRIT_ORDER.iter().position(|&kind| kind == culprit.kind));
    }

    pub(super) fn finish(mut self, report_path: PathBuf) -> Result<()> {
        self.explanation_mut().report = Some(report_path);
        let finding = self.session.finding_mut();
        if !finding.culprits.is_empty() {
            finding.outcome = SearchOutcome::Found;
        }
        self.session.save_finding()
    }
}
