//! The two search strategies: for steps in an ordered range, and for minimal subsets.
//!
//! A good and a bad endpoint differ by a list of changes. A search is a function of the
//! [`SearchAnswers`] so far, and returns either its conclusion or the next [`SearchQuestion`]. It
//! has no other state, so stored answers resume it.

mod answers;
mod flags;
mod hunks;
mod range;
mod reversal;
mod revert;
mod screening;
mod sign_test;
#[cfg(test)]
mod simulation;
mod subset;

pub use answers::{
    Classification, EffectTest, LogEffect, SearchAnswers, SearchInterval, SearchQuestion,
    StepHistory,
};
pub use flags::{FlagChanges, diff_level_settings};
pub use hunks::{EditList, FileDiff};
pub use range::RangeSearch;
pub use revert::revert_text;
pub use screening::Screening;
pub use sign_test::SignTest;
pub use subset::SubsetSearch;

/// A search stops after this many suspects that a full comparison did not confirm.
const MAX_REFUTATIONS: usize = 6;
/// A suspect must show at least this fraction of its interval's effect.
const MIN_EFFECT_FRACTION: f64 = 0.2;

pub trait SearchStrategy {
    /// Identifies a candidate by the changes that it contains.
    type Choice: Clone + Ord + std::fmt::Debug;

    /// The good and the bad endpoint.
    fn endpoints(&self) -> [Self::Choice; 2];

    /// The conclusion, or the next question that `answers` lacks.
    fn advance_search(
        &self,
        answers: &SearchAnswers<Self::Choice>,
    ) -> QueryResult<Self::Choice, SearchConclusion<Self::Choice>>;

    /// The bad endpoint without `changes`; `None` if no choice represents that.
    fn remove_changes(&self, _changes: &[usize]) -> Option<Self::Choice> {
        None
    }

    /// Takes the prior weight of the change between each two adjacent candidates. It affects only
    /// the order of questions.
    fn set_weights(&mut self, _weight: &mut dyn FnMut([&Self::Choice; 2]) -> f64) {}
}

/// A value, or the question that must be answered to compute it.
pub type QueryResult<C, T> = Result<T, SearchQuestion<C>>;

#[derive(Debug, Clone, PartialEq)]
pub struct SearchConclusion<C> {
    pub steps: Vec<ConfirmedStep<C>>,
    /// Confirmed steps whose effect is absent at a later candidate. They are not culprits.
    pub reverted: Vec<ConfirmedStep<C>>,
    /// Pairs of candidates whose comparison was inconclusive.
    pub inconclusive: Vec<[C; 2]>,
    /// `steps` account for the total effect, within measurement error.
    pub is_complete: bool,
}

/// Two candidates that differ in a full comparison, and that the search could not narrow further.
#[derive(Debug, Clone, PartialEq)]
pub struct ConfirmedStep<C> {
    /// The candidates without and with `changes`.
    pub sides: [C; 2],
    pub changes: Vec<usize>,
    /// Untestable candidates prevent determining which of `changes` matter. Otherwise all are
    /// needed.
    pub is_ambiguous: bool,
    pub effect: LogEffect,
}

impl<C> SearchConclusion<C> {
    fn new() -> SearchConclusion<C> {
        SearchConclusion {
            steps: Vec::new(),
            reverted: Vec::new(),
            inconclusive: Vec::new(),
            is_complete: false,
        }
    }

    fn add_if_inconclusive(&mut self, test: Option<EffectTest>, sides: [C; 2]) {
        if test == Some(EffectTest::Inconclusive) {
            self.inconclusive.push(sides);
        }
    }

    /// The part of the total effect that no step accounts for; `None` if it is too small to search
    /// for.
    fn get_unexplained_effect(&self, answers: &SearchAnswers<C>) -> Option<f64> {
        let unexplained =
            answers.total_effect.size - self.steps.iter().map(|step| step.effect.size).sum::<f64>();
        let is_large = unexplained > answers.total_effect.size / 4.0;
        let is_significant = unexplained > answers.threshold
            && (is_large || self.has_significant_shortfall(answers));
        if self.steps.is_empty() || is_significant {
            Some(unexplained)
        } else {
            None
        }
    }

    /// Whether the steps' sum is below the total effect by more than their confidence intervals.
    fn has_significant_shortfall(&self, answers: &SearchAnswers<C>) -> bool {
        answers.total_effect.low > self.steps.iter().map(|step| step.effect.high).sum()
    }

    /// An unexplained effect counts as noise if it is within the confidence intervals and an
    /// exhaustive search found no cause.
    fn set_completeness(
        mut self,
        answers: &SearchAnswers<C>,
        hit_refutation_limit: bool,
    ) -> SearchConclusion<C> {
        let is_noise = !self.steps.is_empty()
            && !self.has_significant_shortfall(answers)
            && !hit_refutation_limit
            && self.inconclusive.is_empty();
        self.is_complete = is_noise || self.get_unexplained_effect(answers).is_none();
        self
    }
}

/// The number of binary-search rounds needed to select one of `count` items.
fn count_halvings(count: usize) -> usize {
    count.next_power_of_two().ilog2() as usize
}
