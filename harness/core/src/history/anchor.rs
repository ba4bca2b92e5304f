//! The anchor of a series, and its acceptance by a user.

use serde::{Deserialize, Serialize};

use crate::model::{ArtifactId, Comparison, Digest, RunId, Verdict};

/// The build that a series is compared with. It does not advance with each run, so small slowdowns
/// accumulate.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Anchor {
    pub artifact: ArtifactId,
    pub run: RunId,
    /// The series' level at the anchor. Absent until it is timed.
    pub level: Option<f64>,
    /// Identifies the run command, its environment and the project.
    #[serde(rename = "work")]
    pub command_digest: Digest,
    /// The compiler and flags of the last build whose output agreed with the anchor's.
    pub recipe: Option<Digest>,
    /// The last artifact that was compared with it.
    pub latest: ArtifactId,
    /// A later artifact whose output is correct too. It is set when the output changes while a
    /// slowdown is open.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_artifact: Option<ArtifactId>,
    /// The last time that a changed command or input, or a missing build, invalidated a comparison
    /// with the anchor.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart: Option<SeriesRestart>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SeriesRestart {
    pub run: RunId,
    pub reason: String,
    /// No comparison showed that the build of `run` is as fast as the previous anchor.
    pub may_hide_slowdown: bool,
}

/// The part of a comparison that a user accepts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Acceptance {
    TimingAndOutput,
    /// A slowdown in the same comparison is still reported.
    OutputOnly,
}

impl Anchor {
    /// The anchor after a user accepts `comparison`, whose candidate is the artifact `candidate_id`
    /// of `run`. `None` for a removed benchmark, which has no ratio and needs no anchor.
    pub fn accept_candidate(
        self,
        comparison: &Comparison,
        candidate_id: &ArtifactId,
        run: RunId,
        acceptance: Acceptance,
    ) -> Option<Anchor> {
        if acceptance == Acceptance::OutputOnly && may_be_slower(comparison) {
            return Some(Anchor {
                output_artifact: Some(candidate_id.clone()),
                recipe: None,
                ..self
            });
        }
        let ratio = comparison.estimate?.ratio;
        Some(Anchor {
            artifact: candidate_id.clone(),
            run,
            level: self.level.map(|level| level * ratio),
            recipe: None,
            latest: candidate_id.clone(),
            ..self
        })
    }
}

/// The label of the build that the cell `cell_label` had in `run`.
pub fn format_anchor_label(cell_label: &str, run: RunId) -> String {
    format!("{cell_label} of run {run}")
}

/// True unless the samples showed that the candidate is at least as fast as the baseline.
pub(super) fn may_be_slower(comparison: &Comparison) -> bool {
    matches!(
        comparison.timing,
        Verdict::Regressed | Verdict::Inconclusive
    )
}
