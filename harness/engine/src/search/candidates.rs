//! The interface between a search command and the driver.

use std::sync::Arc;

use itertools::Itertools;
use perfbisect_core::model::{
    Artifact, BuildFailure, Culprit, SearchOutcome, SourceState, Variant,
};
use perfbisect_core::search::{ConfirmedStep, SearchStrategy, StepHistory};
use perfbisect_system::Result;

use super::comparison::BuildComparison;

pub(crate) type CandidateChoice<C> = <<C as CandidateSpace>::Search as SearchStrategy>::Choice;

/// Defines a search: its changes, and the variant that each choice of changes builds.
pub(crate) trait CandidateSpace: Sized {
    type Search: SearchStrategy;

    fn create_strategy(&self) -> Self::Search;

    /// The name of `choice` in probes, which also becomes its variant's label.
    fn format_label(&self, choice: &CandidateChoice<Self>) -> String;

    /// A failure, such as a compiler that cannot be installed, makes the choice untestable.
    fn resolve_variant(
        &self,
        choice: &CandidateChoice<Self>,
    ) -> Result<Result<Variant, BuildFailure>>;

    fn describe_change(&self, change: usize) -> Result<Culprit>;

    /// The source of `choice`, if candidates differ only in source and it is cheap to compute. The
    /// driver then skips changes that do not touch the hot code's files, and compiles several
    /// choices concurrently.
    fn get_cheap_source(&self, _choice: &CandidateChoice<Self>) -> Option<SourceState> {
        None
    }

    /// Whether the changes edit the program's source, which shifts code addresses as a side effect.
    fn edits_source(&self) -> bool {
        false
    }

    /// The finer searches that make up `change`, such as the commits of a merged branch. They are
    /// run in order. `sides` are the builds without and with the change, if both exist.
    fn expand_change(
        &self,
        _change: usize,
        _sides: Option<&[Arc<Artifact>; 2]>,
    ) -> Result<Vec<Self>> {
        Ok(Vec::new())
    }

    /// For an ordered range: what later candidates do to the change between `sides`.
    fn trace_step(
        &self,
        _sides: &[CandidateChoice<Self>; 2],
    ) -> Result<StepHistory<CandidateChoice<Self>>> {
        Ok(StepHistory::default())
    }

    /// For an ordered range: the same candidates, each with `steps` reverted. `None` if a step
    /// cannot be reverted.
    fn revert_steps(&self, _steps: &[[CandidateChoice<Self>; 2]]) -> Result<Option<Self>> {
        Ok(None)
    }

    fn has_same_files(&self, [first, second]: [&CandidateChoice<Self>; 2]) -> bool {
        first == second
    }

    /// Whether the candidates are releases of a compiler, whose changes can be neither read nor
    /// reverted.
    fn are_releases(&self) -> bool {
        false
    }
}

pub(super) fn get_labelled_variant<C: CandidateSpace>(
    candidates: &C,
    choice: &CandidateChoice<C>,
) -> Result<Result<Variant, BuildFailure>> {
    Ok(candidates.resolve_variant(choice)?.map(|variant| Variant {
        label: candidates.format_label(choice),
        ..variant
    }))
}

/// A step that a comparison of full builds confirmed.
#[derive(Debug, Clone)]
pub(crate) struct CulpritStep<C> {
    /// In terms of the innermost candidates that were searched.
    pub step: ConfirmedStep<C>,
    /// One for each of the step's changes.
    pub culprits: Vec<Culprit>,
}

/// The result of searching one [`CandidateSpace`].
#[derive(Debug, Clone)]
pub(crate) struct SearchResult<C> {
    /// Sorted by effect, largest first.
    pub steps: Vec<CulpritStep<C>>,
    /// The comparison of the endpoints; `None` if one is untestable or fails.
    pub endpoints: Option<BuildComparison>,
    /// `steps` account for the endpoints' whole difference.
    pub is_complete: bool,
}

impl<C> SearchResult<C> {
    pub(crate) fn list_culprits(&self) -> Vec<Culprit> {
        self.steps
            .iter()
            .flat_map(|step| step.culprits.clone())
            .collect()
    }

    /// The changes of all steps, in the order of [`SearchResult::list_culprits`].
    pub(crate) fn list_changes(&self) -> Vec<usize> {
        self.steps
            .iter()
            .flat_map(|step| step.step.changes.clone())
            .collect()
    }

    pub(crate) fn get_outcome(&self) -> SearchOutcome {
        if self.steps.is_empty() {
            SearchOutcome::Inconclusive
        } else if self.steps.iter().any(|step| step.step.is_ambiguous) {
            SearchOutcome::Range
        } else {
            SearchOutcome::Found
        }
    }

    pub(super) fn sum_effects(&self) -> f64 {
        self.steps.iter().map(|step| step.step.effect.size).sum()
    }
}

/// Labels a subset by the changes that it contains or omits if there are at most three, or else by
/// its size and span.
pub(crate) fn format_subset_label(
    changes: &[usize],
    change_count: usize,
    endpoint_labels: &[String; 2],
    get_name: impl Fn(usize) -> String,
) -> String {
    let list_omitted = || (0..change_count).filter(|change| !changes.contains(change));
    match changes {
        [] => endpoint_labels[0].clone(),
        _ if changes.len() == change_count => endpoint_labels[1].clone(),
        _ if changes.len() <= 3 => {
            format!("only {}", changes.iter().copied().map(get_name).join(", "))
        }
        _ if change_count - changes.len() <= 3 => {
            format!("all but {}", list_omitted().map(get_name).join(", "))
        }
        [first, .., last] => format!(
            "{} changes from {} to {}",
            changes.len(),
            get_name(*first),
            get_name(*last)
        ),
        [_] => unreachable!("a single change matches an earlier arm"),
    }
}
