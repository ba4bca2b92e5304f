//! Answers a search strategy's questions until it reaches a conclusion.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use itertools::Itertools;
use perfbisect_core::model::{Artifact, Culprit};
use perfbisect_core::search::{
    Classification, ConfirmedStep, EffectTest, SearchAnswers, SearchConclusion, SearchInterval,
    SearchQuestion, SearchStrategy,
};
use perfbisect_system::events::Event;
use perfbisect_system::{Error, Result};

use super::candidates::{CandidateChoice, CandidateSpace};
use super::classifier::{Classifier, HotCode};
use super::comparison::{BuildComparison, Difference};
use super::failure::FailureTester;
use super::oracle::Oracle;
use super::releases;
use crate::Engine;

/// Classifies the candidates of one interval.
enum IntervalClassifier {
    Speed(Box<Classifier>),
    Failure(FailureTester),
}

pub(super) struct Driver<'c, C: CandidateSpace> {
    candidates: &'c C,
    strategy: C::Search,
    answers: SearchAnswers<CandidateChoice<C>>,
    classifiers: BTreeMap<SearchInterval<CandidateChoice<C>>, IntervalClassifier>,
    /// `None` if the bad endpoint fails.
    endpoints: Option<BuildComparison>,
    /// 1 if the quantity increases from the good endpoint to the bad one, else -1.
    sign: f64,
    /// The functions that hold the slowdown, if the caller has already located them.
    hot_functions: Option<Vec<String>>,
    classification_seconds: f64,
    round_count: u64,
}

impl<'c, C: CandidateSpace> Driver<'c, C> {
    /// `None` unless the `endpoints` differ in the direction of `sign`.
    pub(super) fn new(
        candidates: &'c C,
        endpoints: &Difference,
        sign: f64,
        log_threshold: f64,
    ) -> Option<Driver<'c, C>> {
        let EffectTest::Confirmed(total_effect) = endpoints.to_effect_test(sign)? else {
            return None;
        };
        Some(Driver {
            candidates,
            strategy: candidates.create_strategy(),
            answers: SearchAnswers::new(total_effect, log_threshold),
            classifiers: BTreeMap::new(),
            endpoints: endpoints.as_measured().cloned(),
            sign,
            hot_functions: None,
            classification_seconds: 0.0,
            round_count: 0,
        })
    }

    /// Classifies by the code of `functions`, instead of locating the hot code with a profile.
    pub(crate) fn set_hot_functions(&mut self, functions: Option<Vec<String>>) {
        self.hot_functions = functions;
    }

    pub(super) fn candidates(&self) -> &'c C {
        self.candidates
    }

    pub(crate) fn strategy(&self) -> &C::Search {
        &self.strategy
    }

    pub(crate) fn answers(&self) -> &SearchAnswers<CandidateChoice<C>> {
        &self.answers
    }

    pub(crate) fn get_endpoint_comparison(&self) -> Option<&BuildComparison> {
        self.endpoints.as_ref()
    }

    pub(super) fn sign(&self) -> f64 {
        self.sign
    }

    /// The short names of the changes of `step`, separated by commas.
    pub(crate) fn describe_step(&self, step: &ConfirmedStep<CandidateChoice<C>>) -> Result<String> {
        let culprits = step
            .changes
            .iter()
            .map(|change| self.candidates.describe_change(*change));
        let culprits: Vec<_> = culprits.try_collect()?;
        Ok(culprits.iter().map(Culprit::short_name).join(", "))
    }

    /// The hot code of any interval that differs between `artifacts`.
    pub(crate) fn find_changed_code(&self, artifacts: &[Arc<Artifact>; 2]) -> Option<&HotCode> {
        let mut hot_codes = self
            .classifiers
            .values()
            .filter_map(IntervalClassifier::get_hot_code);
        hot_codes.find(|hot_code| hot_code.differs_between(artifacts))
    }

    /// The hot code of the outermost interval.
    pub(crate) fn get_endpoint_hot_code(&self) -> Option<&HotCode> {
        let interval = SearchInterval {
            endpoints: self.strategy.endpoints(),
            refutation_count: 0,
        };
        self.classifiers.get(&interval)?.get_hot_code()
    }

    pub(crate) fn run_search(
        &mut self,
        oracle: &mut Oracle,
    ) -> Result<SearchConclusion<CandidateChoice<C>>> {
        let engine = oracle.session().engine();
        loop {
            engine.cancellation.check_cancelled()?;
            match self.strategy.advance_search(&self.answers) {
                Ok(conclusion) => return Ok(conclusion),
                Err(SearchQuestion::Classify {
                    candidates,
                    interval,
                    remaining_rounds,
                }) => {
                    self.report_progress(engine, "Searching", remaining_rounds);
                    if self.classifiers.contains_key(&interval) {
                        self.classify_choices(oracle, candidates, &interval)?;
                    } else {
                        // This changes the parallelism and the weights, so the strategy is asked
                        // again.
                        self.add_classifier(oracle, interval)?;
                    }
                }
                Err(SearchQuestion::Compare { sides, min_effect }) => {
                    self.report_progress(engine, "Confirming", 0);
                    self.test_effect(oracle, sides, min_effect)?;
                }
                Err(SearchQuestion::Trace { sides }) => {
                    let mut history = self.candidates.trace_step(&sides)?;
                    if self.candidates.are_releases() && !oracle.follows_failure() {
                        history.reverted_at = releases::find_restored_code(
                            oracle,
                            self.candidates,
                            &sides,
                            &history.checkpoints,
                        )?;
                    }
                    self.answers.set_history(sides, history);
                }
            }
        }
    }

    fn report_progress(&self, engine: &Engine, activity: &str, remaining_rounds: usize) {
        let confirmation_seconds = match &self.endpoints {
            Some(endpoints) => endpoints.estimate_repeat_seconds(engine.get_machine().cores),
            None => 0.0,
        };
        let round_seconds = match self.round_count {
            0 => confirmation_seconds / 2.0,
            round_count => self.classification_seconds / round_count as f64,
        };
        engine.emit_event(Event::Progress {
            activity: activity.into(),
            steps: Some((
                self.round_count,
                self.round_count + remaining_rounds as u64 + 1,
            )),
            seconds_left: Some(round_seconds * remaining_rounds as f64 + confirmation_seconds),
            is_search_estimate: true,
        });
    }

    fn test_effect(
        &mut self,
        oracle: &mut Oracle,
        sides: [CandidateChoice<C>; 2],
        min_effect: f64,
    ) -> Result<()> {
        oracle.session().discard_replayed_comparisons();
        let difference = oracle.compare_choices(self.candidates, &sides, Some(min_effect))?;
        if let Difference::Untestable(side) = difference {
            self.answers.mark_untestable(sides[side].clone());
        } else if let Some(test) = difference.to_effect_test(self.sign) {
            self.answers.set_effect_test(sides, min_effect, test);
        }
        Ok(())
    }

    fn add_classifier(
        &mut self,
        oracle: &mut Oracle,
        interval: SearchInterval<CandidateChoice<C>>,
    ) -> Result<()> {
        let difference = oracle.compare_choices(self.candidates, &interval.endpoints, None)?;
        let classifier = match (difference, oracle.get_failure_tester()) {
            (Difference::Measured(endpoints), _) => {
                let session = oracle.session();
                // After a refuted suspect, the cause may well be outside the code that led to it.
                let hot_code = match interval.refutation_count {
                    0 => HotCode::locate_slowdown(
                        session,
                        &endpoints,
                        self.hot_functions.as_deref(),
                    )?,
                    _ => None,
                };
                let classifier = Classifier::new(*endpoints)
                    .with_refutation_count(interval.refutation_count)
                    .with_hot_code(hot_code);
                self.adapt_strategy(session.engine(), &classifier, &interval.endpoints[0]);
                IntervalClassifier::Speed(Box::new(classifier))
            }
            (Difference::Failure(_), Some(tester)) => {
                self.answers.parallelism = 1;
                IntervalClassifier::Failure(tester)
            }
            _ => return Err(self.create_unstable_error(&interval)),
        };
        self.classifiers.insert(interval, classifier);
        Ok(())
    }

    /// Sets how many candidates a round offers, and weights the changes that touch the hot code.
    fn adapt_strategy(
        &mut self,
        engine: &Engine,
        classifier: &Classifier,
        good: &CandidateChoice<C>,
    ) {
        self.strategy = self.candidates.create_strategy();
        self.answers.parallelism = Classifier::count_timing_slots(engine);
        let Some(hot_code) = classifier
            .hot_code()
            .filter(|hot_code| hot_code.has_files())
        else {
            return;
        };
        if self.candidates.get_cheap_source(good).is_none() {
            return;
        }
        self.answers.parallelism = self
            .answers
            .parallelism
            .max(Classifier::count_compile_slots(engine));
        self.strategy.set_weights(&mut |sides| match sides
            .map(|side| self.candidates.get_cheap_source(side))
        {
            [Some(before), Some(after)] => hot_code.get_change_weight([&before, &after]),
            _ => 1.0,
        });
    }

    /// Answers for at least one of `offered`.
    fn classify_choices(
        &mut self,
        oracle: &mut Oracle,
        offered: Vec<CandidateChoice<C>>,
        interval: &SearchInterval<CandidateChoice<C>>,
    ) -> Result<()> {
        let start_time = Instant::now();
        let mut choices = Vec::new();
        let mut variants = Vec::new();
        for choice in offered {
            match oracle.resolve_variant(self.candidates, &choice)? {
                Some(variant) => {
                    choices.push(choice);
                    variants.push(variant);
                }
                None => self.answers.mark_untestable(choice),
            }
        }
        match self.classifiers.get_mut(interval) {
            Some(IntervalClassifier::Speed(classifier)) => {
                for (index, classification) in
                    classifier.classify_any(oracle.session(), &variants)?
                {
                    self.set_answer(interval, choices[index].clone(), classification);
                }
            }
            Some(IntervalClassifier::Failure(tester)) if !variants.is_empty() => {
                let Some(good) = oracle.resolve_variant(self.candidates, &interval.endpoints[0])?
                else {
                    return Err(self.create_unstable_error(interval));
                };
                let classification = tester.classify_variant(
                    oracle.session(),
                    &good,
                    &variants[0],
                    interval.refutation_count,
                )?;
                self.set_answer(interval, choices[0].clone(), classification);
            }
            _ => {}
        }
        self.classification_seconds += start_time.elapsed().as_secs_f64();
        self.round_count += 1;
        Ok(())
    }

    fn set_answer(
        &mut self,
        interval: &SearchInterval<CandidateChoice<C>>,
        choice: CandidateChoice<C>,
        classification: Option<Classification>,
    ) {
        match classification {
            Some(classification) => {
                self.answers
                    .set_classification(interval, choice, classification);
            }
            None => self.answers.mark_untestable(choice),
        }
    }

    fn create_unstable_error(&self, interval: &SearchInterval<CandidateChoice<C>>) -> Error {
        let [good, bad] = interval
            .endpoints
            .each_ref()
            .map(|choice| self.candidates.format_label(choice));
        Error::unfinished(format!(
            "{good} or {bad} was testable earlier in the search, and no longer is"
        ))
    }
}

impl IntervalClassifier {
    fn get_hot_code(&self) -> Option<&HotCode> {
        match self {
            IntervalClassifier::Speed(classifier) => classifier.hot_code(),
            IntervalClassifier::Failure(_) => None,
        }
    }
}
