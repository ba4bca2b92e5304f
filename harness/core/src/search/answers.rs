//! The questions of a search, and the answers that it has received.

use std::collections::{BTreeMap, BTreeSet};

use super::QueryResult;
use crate::model::ProbeAnswer;

/// The logarithm of a ratio and of its confidence interval, signed so that the direction from the
/// good endpoint to the bad one is positive.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct LogEffect {
    pub size: f64,
    pub low: f64,
    pub high: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Classification {
    Good,
    Bad,
}

impl Classification {
    /// The closer endpoint, for a candidate with `fraction` of the effect between the endpoints.
    pub fn from_effect_fraction(fraction: f64) -> Classification {
        if fraction < 0.5 {
            Classification::Good
        } else {
            Classification::Bad
        }
    }
}

impl From<Classification> for ProbeAnswer {
    fn from(classification: Classification) -> ProbeAnswer {
        match classification {
            Classification::Good => ProbeAnswer::Good,
            Classification::Bad => ProbeAnswer::Bad,
        }
    }
}

/// The result of a full comparison of two candidates.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum EffectTest {
    /// The second candidate is closer to the bad endpoint.
    Confirmed(LogEffect),
    /// The second candidate is equal to the first, or differs in the opposite direction.
    Refuted,
    Inconclusive,
}

#[derive(Debug, Clone, PartialEq)]
pub enum SearchQuestion<C> {
    /// Which endpoint is each candidate closer to? An answer for any one of `candidates` is
    /// progress. It may be cheap and occasionally wrong.
    Classify {
        candidates: Vec<C>,
        interval: SearchInterval<C>,
        remaining_rounds: usize,
    },
    /// Do full builds of `sides` differ by at least `min_effect`? Only this answer confirms a
    /// culprit.
    Compare { sides: [C; 2], min_effect: f64 },
    /// What do later candidates do to the change between `sides`?
    Trace { sides: [C; 2] },
}

/// What is known of a step's later history without measuring.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StepHistory<C> {
    /// The first later candidate that no longer contains the change.
    pub reverted_at: Option<C>,
    /// Later candidates at which its effect may be gone, in order.
    pub checkpoints: Vec<C>,
    /// The checkpoints may differ in more than code, such as data or scripts, so fingerprints must
    /// not classify them.
    pub requires_timing: bool,
}

impl<C> Default for StepHistory<C> {
    fn default() -> StepHistory<C> {
        StepHistory {
            reverted_at: None,
            checkpoints: Vec::new(),
            requires_timing: false,
        }
    }
}

/// Two endpoints that were shown to differ, between which candidates are classified.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SearchInterval<C> {
    pub endpoints: [C; 2],
    /// How many suspects in this interval a full comparison has refuted. Each makes classification
    /// more conservative.
    pub refutation_count: usize,
}

#[derive(Debug, Clone)]
pub struct SearchAnswers<C> {
    /// The effect of the bad endpoint relative to the good one.
    pub total_effect: LogEffect,
    /// The smallest effect that is searched for.
    pub threshold: f64,
    /// How many candidates can be classified concurrently.
    pub parallelism: usize,
    classifications: BTreeMap<SearchInterval<C>, BTreeMap<C, Classification>>,
    effect_tests: BTreeMap<([C; 2], u64), EffectTest>,
    histories: BTreeMap<[C; 2], StepHistory<C>>,
    untestable: BTreeSet<C>,
}

impl<C: Clone + Ord> SearchAnswers<C> {
    pub fn new(total_effect: LogEffect, threshold: f64) -> SearchAnswers<C> {
        SearchAnswers {
            total_effect,
            threshold,
            parallelism: 1,
            classifications: BTreeMap::new(),
            effect_tests: BTreeMap::new(),
            histories: BTreeMap::new(),
            untestable: BTreeSet::new(),
        }
    }

    pub fn set_history(&mut self, sides: [C; 2], history: StepHistory<C>) {
        self.histories.insert(sides, history);
    }

    pub fn get_history(&self, sides: &[C; 2]) -> QueryResult<C, &StepHistory<C>> {
        self.histories
            .get(sides)
            .ok_or_else(|| SearchQuestion::Trace {
                sides: sides.clone(),
            })
    }

    pub fn set_classification(
        &mut self,
        interval: &SearchInterval<C>,
        candidate: C,
        classification: Classification,
    ) {
        self.classifications
            .entry(interval.clone())
            .or_default()
            .insert(candidate, classification);
    }

    pub fn set_effect_test(&mut self, sides: [C; 2], min_effect: f64, test: EffectTest) {
        self.effect_tests
            .insert((sides, min_effect.to_bits()), test);
    }

    /// Records that `candidate` does not build or run. This answers any question on it, and
    /// overrides an earlier classification.
    pub fn mark_untestable(&mut self, candidate: C) {
        self.untestable.insert(candidate);
    }

    pub(super) fn is_untestable(&self, candidate: &C) -> bool {
        self.untestable.contains(candidate)
    }

    pub(super) fn untestable_candidates(&self) -> &BTreeSet<C> {
        &self.untestable
    }

    /// The testable candidates that are classified in `interval`, in order.
    pub(super) fn list_classified(
        &self,
        interval: &SearchInterval<C>,
    ) -> impl Iterator<Item = (&C, Classification)> {
        let classified = self.classifications.get(interval).into_iter().flatten();
        classified
            .filter(|(candidate, _)| !self.is_untestable(candidate))
            .map(|(candidate, classification)| (candidate, *classification))
    }

    /// `None` if the candidate is untestable.
    pub(super) fn get_classification(
        &self,
        interval: &SearchInterval<C>,
        candidate: &C,
        remaining_rounds: usize,
    ) -> QueryResult<C, Option<Classification>> {
        if self.is_untestable(candidate) {
            return Ok(None);
        }
        if let Some(endpoint) = interval
            .endpoints
            .iter()
            .position(|endpoint| endpoint == candidate)
        {
            return Ok(Some([Classification::Good, Classification::Bad][endpoint]));
        }
        match self
            .classifications
            .get(interval)
            .and_then(|classifications| classifications.get(candidate))
        {
            Some(classification) => Ok(Some(*classification)),
            None => Err(SearchQuestion::Classify {
                candidates: vec![candidate.clone()],
                interval: interval.clone(),
                remaining_rounds,
            }),
        }
    }

    /// `None` if a side is untestable.
    pub(super) fn get_effect_test(
        &self,
        sides: &[C; 2],
        min_effect: f64,
    ) -> QueryResult<C, Option<EffectTest>> {
        if sides.iter().any(|side| self.is_untestable(side)) {
            return Ok(None);
        }
        let min_effect = min_effect.max(self.threshold);
        match self
            .effect_tests
            .get(&(sides.clone(), min_effect.to_bits()))
        {
            Some(test) => Ok(Some(*test)),
            None => Err(SearchQuestion::Compare {
                sides: sides.clone(),
                min_effect,
            }),
        }
    }
}
