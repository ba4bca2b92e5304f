//! One stored search: its finding, and the builds and comparisons that it has recorded there.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use itertools::Itertools;
use perfbisect_core::model::{
    Artifact, Axis, BuildFailure, BuildResult, Comparison, Digest, Endpoint, Finding, Probe,
    ProbeAnswer, ProbeMethod, SearchKind, SearchOutcome, SearchState, Variant, Verdict,
};
use perfbisect_system::events::Event;
use perfbisect_system::{ErrorKind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::comparator::{Comparator, EndpointComparisons, ReplayUse, SearchOptions};
use super::comparison::{BuildComparison, TestResult, UntestableVariant};
use crate::Engine;
use crate::compare::{ArtifactPair, SamplingOptions};
use crate::store::searches::SearchClaim;

/// What a search is about, as the user named it.
#[derive(Debug, Clone)]
pub(crate) struct SearchSubject {
    pub kind: SearchKind,
    pub target: PathBuf,
    pub workload: String,
    pub good: String,
    pub bad: String,
    /// The command line that repeats the search.
    pub command: String,
}

pub(crate) struct SearchSession<'a> {
    engine: &'a Engine,
    finding: Finding,
    comparator: Comparator<'a>,
    /// By [`Variant::build_key`].
    builds: HashMap<Digest, BuildResult>,
    /// The comparisons that showed a change, by the [`get_run_key`] of their variants.
    confirmed_changes: HashMap<[Digest; 2], Comparison>,
    _claim: SearchClaim,
}

impl<'a> SearchSession<'a> {
    /// Stores a new search, or resumes an interrupted one with the same subject.
    pub(crate) fn start(
        engine: &'a Engine,
        subject: SearchSubject,
        options: SearchOptions,
    ) -> Result<SearchSession<'a>> {
        let SearchSubject {
            kind,
            target,
            workload,
            good,
            bad,
            command,
        } = subject;
        let target = target.to_string_lossy().into_owned();
        let identity = (
            kind,
            &target,
            &workload,
            &good,
            &bad,
            &options.scope,
            &options.metric,
        );
        let key = Digest::from_json(&(identity, engine.get_machine()));
        let started = jiff::Timestamp::now();
        let mut finding = Finding {
            kind,
            started,
            target,
            workload,
            good,
            bad,
            command,
            ..Finding::default()
        };
        let claim = engine.get_store()?.claim_search(Some(key), &finding)?;
        finding.search = claim.search;
        engine.emit_event(Event::SearchStarted(claim.search));
        if claim.is_resumed {
            engine.emit_note(format_args!("Resuming search {}", claim.search));
        }
        let mut session = SearchSession {
            engine,
            finding,
            comparator: Comparator::new(engine, options, kind == SearchKind::Annotate),
            builds: HashMap::new(),
            confirmed_changes: HashMap::new(),
            _claim: claim,
        };
        session.save_finding()?;
        Ok(session)
    }

    /// Stores the final state that `result` implies, and returns the finding or the error.
    pub(crate) fn finish(mut self, result: Result<()>) -> Result<Finding> {
        self.finding.state = match &result {
            Ok(()) => SearchState::Finished,
            Err(error) if error.kind == ErrorKind::Cancelled => SearchState::Interrupted,
            Err(error) => {
                self.finding.notes.push(error.message.clone());
                SearchState::Failed
            }
        };
        let saved = self.save_finding();
        match result.and(saved) {
            Ok(()) => Ok(self.finding),
            Err(error) if error.kind == ErrorKind::Cancelled => {
                Err(error.hint("the same command resumes the search"))
            }
            Err(error) => Err(error),
        }
    }

    pub(crate) fn engine(&self) -> &'a Engine {
        self.engine
    }

    pub(crate) fn finding(&self) -> &Finding {
        &self.finding
    }

    pub(crate) fn finding_mut(&mut self) -> &mut Finding {
        &mut self.finding
    }

    pub(super) fn comparator(&self) -> &Comparator<'a> {
        &self.comparator
    }

    /// The logarithm of the smallest ratio that counts as a change of the followed quantity.
    pub(crate) fn get_log_threshold(&self) -> f64 {
        self.comparator.get_log_threshold()
    }

    /// Writes the current finding to the store, where other processes can read it.
    pub(crate) fn save_finding(&mut self) -> Result<()> {
        self.finding.cost = self.engine.get_cost();
        self.engine.get_store()?.save_search(&self.finding)
    }

    /// Adds `note` to the finding, unless it is already there.
    pub(crate) fn add_note(&mut self, note: impl ToString) {
        let note = note.to_string();
        if !self.finding.notes.contains(&note) {
            self.finding.notes.push(note);
        }
    }

    pub(crate) fn record_probe(&mut self, probe: Probe) -> Result<()> {
        self.record_probes(vec![probe])
    }

    pub(super) fn record_probes(&mut self, probes: Vec<Probe>) -> Result<()> {
        if probes.is_empty() {
            return Ok(());
        }
        for probe in probes {
            let answer = self.finding.describe_answer(&probe);
            self.engine.emit_event(Event::Probe(Probe {
                answer,
                ..probe.clone()
            }));
            self.finding.probes.push(probe);
        }
        self.save_finding()
    }

    pub(super) fn record_untestable(&mut self, label: &str, failure: &BuildFailure) -> Result<()> {
        self.record_probe(create_untestable_probe(label, failure))
    }

    /// The answer that this search stored under `key`, possibly before an interruption.
    pub(super) fn load_answer<T: DeserializeOwned>(&self, key: Digest) -> Result<Option<T>> {
        self.engine
            .get_store()?
            .get_search_answer(self.finding.search, key)
    }

    pub(super) fn store_answer(&self, key: Digest, answer: &impl Serialize) -> Result<()> {
        self.engine
            .get_store()?
            .save_search_answer(self.finding.search, key, answer)
    }

    /// Builds concurrently those of `variants` that this search has not built yet.
    pub(super) fn build_variants(&mut self, variants: &[Variant]) -> Result<Vec<BuildResult>> {
        let keys = variants.iter().map(Variant::build_key).collect_vec();
        let mut new_keys = Vec::new();
        let mut new_variants = Vec::new();
        for (key, variant) in keys.iter().zip(variants) {
            if !self.builds.contains_key(key) && !new_keys.contains(key) {
                new_keys.push(*key);
                new_variants.push(variant.clone());
            }
        }
        if !new_variants.is_empty() {
            let results = self.engine.build_all(&new_variants)?;
            self.builds.extend(new_keys.into_iter().zip(results));
        }
        let get_result = |(key, variant)| match &self.builds[key] {
            Ok(artifact) => Ok(artifact.with_variant(variant)),
            Err(failure) => Err(failure.clone()),
        };
        Ok(keys.iter().zip(variants).map(get_result).collect())
    }

    pub(super) fn build_variant(&mut self, variant: &Variant) -> Result<BuildResult> {
        Ok(self
            .build_variants(std::slice::from_ref(variant))?
            .remove(0))
    }

    pub(super) fn build_both(&mut self, variants: [&Variant; 2]) -> Result<[BuildResult; 2]> {
        let results = self.build_variants(&variants.map(Variant::clone))?;
        Ok(results.try_into().expect("each variant has a result"))
    }

    /// Builds `variants`. One that fails is recorded as an untestable probe, and gives `None`.
    pub(crate) fn build_testable(
        &mut self,
        variants: &[Variant],
    ) -> Result<Vec<Option<Arc<Artifact>>>> {
        let results = self.build_variants(variants)?;
        let mut probes = Vec::new();
        for (variant, result) in variants.iter().zip(&results) {
            if let Err(failure) = result {
                probes.push(create_untestable_probe(&variant.label, failure));
            }
        }
        self.record_probes(probes)?;
        Ok(results.into_iter().map(Result::ok).collect())
    }

    fn build_pair(&mut self, variants: [&Variant; 2]) -> Result<TestResult<[Arc<Artifact>; 2]>> {
        Ok(match self.build_both(variants)? {
            [Ok(baseline), Ok(candidate)] => Ok([baseline, candidate]),
            [Err(failure), _] => Err(UntestableVariant {
                side: Endpoint::Good,
                failure,
            }),
            [_, Err(failure)] => Err(UntestableVariant {
                side: Endpoint::Bad,
                failure,
            }),
        })
    }

    /// Compares the endpoints, and selects the quantity to follow. Fails if one is untestable.
    /// A comparison that shows no change also sets the finding's outcome.
    pub(crate) fn check_endpoints(&mut self, variants: [&Variant; 2]) -> Result<BuildComparison> {
        let endpoints = self
            .compare_endpoints(variants, ReplayUse::Forbidden)?
            .map_err(|untestable| untestable.to_endpoint_error(variants))?;
        self.report_missing_change(&endpoints.comparison);
        Ok(endpoints)
    }

    /// If the endpoints' `comparison` shows no change, records the reason in the finding.
    pub(super) fn report_missing_change(&mut self, comparison: &Comparison) {
        if comparison.timing.is_unchanged() {
            self.finding.outcome = SearchOutcome::NoDifference;
        } else if !comparison.timing.is_changed() {
            let mut note = String::from(
                "The comparison of the endpoints is too noisy for a verdict. Raise --budget.",
            );
            if let Some(seconds) = comparison.more_seconds {
                note += &format!(" It would take about {seconds:.0} s more.");
            }
            self.add_note(note);
        }
    }

    pub(super) fn compare_endpoints(
        &mut self,
        variants: [&Variant; 2],
        replay: ReplayUse,
    ) -> Result<TestResult<BuildComparison>> {
        let artifacts = match self.build_pair(variants)? {
            Ok(artifacts) => artifacts,
            Err(untestable) => return Ok(Err(untestable)),
        };
        let EndpointComparisons {
            selected,
            also_changed,
        } = match self.comparator.select_quantity(&artifacts, replay)? {
            Ok(comparisons) => comparisons,
            Err(untestable) => return Ok(Err(untestable)),
        };
        self.finding.quantity = Some(selected.quantity.clone());
        self.finding.effect = selected.estimate;
        self.finding.gain = selected.timing == Verdict::Improved;
        if !also_changed.is_empty() {
            let describe = |row: &Comparison| format!("{} ({})", row.quantity, row.timing);
            let names = also_changed.iter().map(describe).join(", ");
            self.add_note(format_args!(
                "Also changed, but not searched: {names}. See --scope and --metric."
            ));
        }
        for note in artifacts.iter().flat_map(|artifact| &artifact.notes) {
            self.add_note(note);
        }
        self.record_comparison(variants, &selected)?;
        Ok(Ok(BuildComparison {
            artifacts,
            comparison: selected,
        }))
    }

    /// Compares full builds on the followed quantity, and records a probe. `min_effect`, the
    /// logarithm of a ratio, replaces the threshold.
    pub(crate) fn compare_builds(
        &mut self,
        variants: [&Variant; 2],
        min_effect: Option<f64>,
    ) -> Result<TestResult<BuildComparison>> {
        let result = match self.build_pair(variants)? {
            Ok(artifacts) => self.compare_built_pair(artifacts, min_effect)?,
            Err(untestable) => Err(untestable),
        };
        if let Err(untestable) = &result {
            self.record_untestable(&variants[untestable.side].label, &untestable.failure)?;
        }
        Ok(result)
    }

    fn compare_built_pair(
        &mut self,
        artifacts: [Arc<Artifact>; 2],
        min_effect: Option<f64>,
    ) -> Result<TestResult<BuildComparison>> {
        let variants = artifacts.each_ref().map(|artifact| &artifact.variant);
        if let Some(comparison) = self.confirmed_changes.get(&variants.map(get_run_key))
            && comparison.slowdown_ratio().ln().abs() >= min_effect.unwrap_or(0.0)
        {
            return Ok(Ok(BuildComparison {
                artifacts,
                comparison: comparison.clone(),
            }));
        }
        let sampling = SamplingOptions {
            threshold: min_effect.map(f64::exp_m1),
            ..self.comparator.get_sampling_options()
        };
        let comparison = match self.comparator.measure_quantity(&artifacts, sampling)? {
            Ok(comparison) => comparison,
            Err(untestable) => return Ok(Err(untestable)),
        };
        self.record_comparison(variants, &comparison)?;
        Ok(Ok(BuildComparison {
            artifacts,
            comparison,
        }))
    }

    /// Compares several `[baseline, candidate]` pairs in one batch, and returns each pair's rows.
    /// Those of the followed quantity are recorded as probes.
    pub(crate) fn compare_artifact_pairs(
        &mut self,
        pairs: &[[Arc<Artifact>; 2]],
        sampling: &SamplingOptions,
    ) -> Result<Vec<Vec<Comparison>>> {
        let pairs = pairs
            .iter()
            .map(|[baseline, candidate]| create_pair(baseline, candidate));
        let results = self.engine.compare_pairs(&pairs.collect_vec(), sampling)?;
        let create_probe = |row: &Comparison| {
            Probe::new(
                &row.candidate,
                ProbeMethod::Comparison,
                ProbeAnswer::Verdict(row.verdict),
            )
            .with_estimate(&row.baseline, row.estimate)
        };
        let rows = results
            .iter()
            .flatten()
            .filter(|row| row.quantity == *self.comparator.quantity());
        self.record_probes(rows.map(create_probe).collect())?;
        Ok(results)
    }

    /// Forgets the comparisons that relied on a kernel replay, since only full runs confirm a step.
    pub(super) fn discard_replayed_comparisons(&mut self) {
        self.confirmed_changes
            .retain(|_, comparison| comparison.replayed.is_none());
    }

    fn record_comparison(
        &mut self,
        variants: [&Variant; 2],
        comparison: &Comparison,
    ) -> Result<()> {
        if comparison.timing.is_changed() {
            self.confirmed_changes
                .insert(variants.map(get_run_key), comparison.clone());
        }
        let answer = ProbeAnswer::Verdict(comparison.timing);
        let mut probe = Probe::new(&variants[1].label, ProbeMethod::Comparison, answer)
            .with_estimate(&variants[0].label, comparison.estimate);
        if comparison.verdict == Verdict::WrongOutput {
            self.add_note(
                "The output differs between some of the builds. The search continued on their \
                 speed alone; `--symptom wrong-output` searches on the output.",
            );
            probe = probe.with_detail("the output differs");
        }
        self.record_probe(probe)
    }
}

/// A key that is equal for variants that differ only in their label.
pub(super) fn get_run_key(variant: &Variant) -> Digest {
    Digest::from_json(&(variant.build_key(), &variant.args, &variant.env))
}

pub(super) fn create_pair(baseline: &Arc<Artifact>, candidate: &Arc<Artifact>) -> ArtifactPair {
    ArtifactPair {
        baseline: baseline.clone(),
        candidate: candidate.clone(),
        axis: Axis::Flags,
    }
}

fn create_untestable_probe(label: &str, failure: &BuildFailure) -> Probe {
    Probe::new(label, ProbeMethod::Build, ProbeAnswer::Untestable).with_detail(&failure.reason)
}
