//! Determines cheaply where candidates lie between two endpoints that differ.
//!
//! The methods, cheapest first, are the fingerprint of the hot code, a kernel replay, and a few
//! timed runs. Each fingerprint is measured only once. A result may be wrong, so it only steers a
//! search: culprits are confirmed by a comparison of full builds.

mod cache;
mod hot_code;
mod hot_files;
mod hot_symbols;
mod timing;

use std::collections::BTreeMap;
use std::sync::Arc;

use cache::{CodeMeasurement, MeasurementCache};
pub(super) use hot_code::HotCode;
pub(crate) use hot_symbols::HotSymbols;
use itertools::Itertools;
use perfbisect_core::model::{
    Artifact, BuildFailure, Digest, Endpoint, Estimate, Probe, ProbeAnswer, ProbeMethod, Quantity,
    Variant,
};
use perfbisect_core::search::{Classification, Screening, SignTest};
use perfbisect_system::Result;

use super::comparison::BuildComparison;
use super::session::SearchSession;
use crate::Engine;
use crate::build::shim;

/// Each further candidate in a round narrows the interval by less.
const MAX_CANDIDATES_PER_ROUND: usize = 7;

/// Classifications by the index of the variant. `None` means untestable.
type Classifications = BTreeMap<usize, Option<Classification>>;

/// A variant, with the fingerprint of its hot code if that is known.
#[derive(Debug, Clone)]
pub(crate) struct FingerprintedVariant {
    pub variant: Variant,
    pub fingerprint: Option<Digest>,
}

pub(crate) struct Classifier {
    endpoints: BuildComparison,
    /// The quantity that replays and screening measure.
    screened_quantity: Quantity,
    /// How many suspects between the endpoints were refuted. Each one calls for more samples.
    refutation_count: usize,
    hot_code: Option<HotCode>,
    /// Cleared once a kernel replay has given no result.
    can_replay: bool,
    measurements: MeasurementCache,
}

impl Classifier {
    pub(crate) fn new(endpoints: BuildComparison) -> Classifier {
        Classifier {
            screened_quantity: endpoints.comparison.quantity.clone(),
            endpoints,
            refutation_count: 0,
            hot_code: None,
            can_replay: false,
            measurements: MeasurementCache::new(),
        }
    }

    /// Screens on `quantity`, such as CPU time, instead of the quantity of the endpoints'
    /// comparison.
    pub(crate) fn with_screened_quantity(self, quantity: Quantity) -> Classifier {
        Classifier {
            screened_quantity: quantity,
            ..self
        }
    }

    pub(super) fn with_refutation_count(self, refutation_count: usize) -> Classifier {
        Classifier {
            refutation_count,
            ..self
        }
    }

    /// Lets [`Classifier::classify_any`] compute fingerprints of `hot_code`.
    pub(super) fn with_hot_code(mut self, hot_code: Option<HotCode>) -> Classifier {
        let Some(hot_code) = hot_code else {
            return self;
        };
        for endpoint in Endpoint::BOTH {
            let linked = hot_code.fingerprint_binaries(&self.endpoints.artifacts[endpoint]);
            self.add_endpoint_fingerprint(linked, endpoint);
            if let Some(compiled) = hot_code.get_object_fingerprint(endpoint) {
                self.add_endpoint_fingerprint(compiled, endpoint);
            }
        }
        self.can_replay = hot_code.is_kernel();
        self.hot_code = Some(hot_code);
        self
    }

    pub(super) fn hot_code(&self) -> Option<&HotCode> {
        self.hot_code.as_ref()
    }

    /// Declares that code with `fingerprint` performs like `endpoint`.
    pub(crate) fn add_endpoint_fingerprint(&mut self, fingerprint: Digest, endpoint: Endpoint) {
        let label = &self.endpoints.artifacts[endpoint].variant.label;
        let measurement =
            CodeMeasurement::from_effect_fraction(endpoint.get_effect_fraction(), label);
        self.measurements.insert(fingerprint, Some(measurement));
    }

    /// How many candidates the executor can time concurrently.
    pub(super) fn count_timing_slots(engine: &Engine) -> usize {
        engine
            .executor()
            .get_parallelism()
            .min(MAX_CANDIDATES_PER_ROUND)
    }

    /// How many candidates' hot files can be compiled concurrently.
    pub(super) fn count_compile_slots(engine: &Engine) -> usize {
        engine.get_machine().cores.min(MAX_CANDIDATES_PER_ROUND)
    }

    /// The effect fraction of each of `candidates`: 0 at the good endpoint, and 1 at the bad one.
    /// `None` if it has no fingerprint or is untestable. All new fingerprints are timed in one
    /// batch.
    pub(crate) fn screen_variants(
        &mut self,
        session: &mut SearchSession,
        candidates: &[FingerprintedVariant],
    ) -> Result<Vec<Option<f64>>> {
        let mut fingerprints = Vec::new();
        let mut variants = Vec::new();
        for FingerprintedVariant {
            variant,
            fingerprint,
        } in candidates
        {
            if let Some(fingerprint) = fingerprint
                && !self.measurements.contains_key(fingerprint)
                && !fingerprints.contains(fingerprint)
            {
                fingerprints.push(*fingerprint);
                variants.push(variant.clone());
            }
        }
        let artifacts = session.build_testable(&variants)?;
        let screening = self.screen_artifacts(session, &artifacts)?;
        for (index, (fingerprint, variant)) in fingerprints.into_iter().zip(variants).enumerate() {
            let measurement = screening
                .get_effect_fraction(index)
                .map(|fraction| CodeMeasurement::from_effect_fraction(fraction, &variant.label));
            self.measurements.insert(fingerprint, measurement);
        }
        let get_fraction = |candidate: &FingerprintedVariant| {
            Some(
                self.find_measurement(candidate.fingerprint)?
                    .effect_fraction,
            )
        };
        Ok(candidates.iter().map(get_fraction).collect())
    }

    /// Measures all `artifacts` against the good endpoint in one batch, and records a probe for
    /// each.
    pub(crate) fn screen_artifacts(
        &self,
        session: &mut SearchSession,
        artifacts: &[Option<Arc<Artifact>>],
    ) -> Result<Screening> {
        let indices = artifacts.iter().positions(Option::is_some).collect_vec();
        let built = artifacts.iter().flatten().cloned().collect_vec();
        let mut screening = Screening::new(&self.endpoints.comparison, artifacts.len());
        for (&index, ratio) in indices
            .iter()
            .zip(self.replay_kernels(session.engine(), &built)?)
        {
            match ratio {
                Some(ratio) => screening.set_ratio(index, ratio),
                None => screening.add_pending(index),
            }
        }
        timing::run_screening(
            session,
            &self.endpoints.artifacts,
            &self.screened_quantity,
            artifacts,
            &mut screening,
        )?;
        let mut probes = Vec::new();
        for (index, artifact) in indices.into_iter().zip(&built) {
            let answer = match screening.get_effect_fraction(index) {
                Some(fraction) => Classification::from_effect_fraction(fraction).into(),
                None => ProbeAnswer::Untestable,
            };
            let mut probe = self.create_probe(&artifact.variant, ProbeMethod::Time, answer, None);
            probe.detail = screening
                .get_ratio(index)
                .map(|ratio| format!("about {ratio:.2}x"));
            probes.push(probe);
        }
        session.record_probes(probes)?;
        Ok(screening)
    }

    /// Classifies at least one of `variants`, by the cheapest method that gives any result.
    pub(super) fn classify_any(
        &mut self,
        session: &mut SearchSession,
        variants: &[Variant],
    ) -> Result<Classifications> {
        let fingerprints = match &mut self.hot_code {
            Some(hot_code) => hot_code.fingerprint_objects(session.engine(), variants)?,
            None => vec![None; variants.len()],
        };
        let mut results = Classifications::new();
        for (index, variant) in variants.iter().enumerate() {
            if let Some(classification) =
                self.classify_by_code(session, variant, fingerprints[index])?
            {
                results.insert(index, Some(classification));
            }
        }
        if results.is_empty() && self.can_replay {
            results = self.classify_by_replay(session, variants, &fingerprints)?;
        }
        if !results.is_empty() {
            return Ok(results);
        }
        if Classifier::count_timing_slots(session.engine()) > 1 {
            return self.classify_concurrently(session, variants);
        }
        // Only one candidate with new code is timed, since its result may make the others
        // unnecessary.
        let get_cost = |index: &usize| {
            (
                fingerprints[*index].is_none(),
                index.abs_diff(variants.len() / 2),
            )
        };
        if let Some(index) = (0..variants.len()).min_by_key(get_cost) {
            results.insert(
                index,
                self.classify_by_time(session, &variants[index], fingerprints[index])?,
            );
        }
        Ok(results)
    }

    /// Classifies the full build of `variant`. `None` if it is untestable.
    pub(super) fn classify_variant(
        &mut self,
        session: &mut SearchSession,
        variant: &Variant,
    ) -> Result<Option<Classification>> {
        self.classify_by_time(session, variant, None)
    }

    /// `None` unless `fingerprint` was already measured.
    fn classify_by_code(
        &self,
        session: &mut SearchSession,
        variant: &Variant,
        fingerprint: Option<Digest>,
    ) -> Result<Option<Classification>> {
        let Some(measurement) = self.find_measurement(fingerprint) else {
            return Ok(None);
        };
        session.record_probe(measurement.create_probe(&variant.label))?;
        Ok(Some(measurement.classification))
    }

    fn classify_by_replay(
        &mut self,
        session: &mut SearchSession,
        variants: &[Variant],
        fingerprints: &[Option<Digest>],
    ) -> Result<Classifications> {
        let get_cheapest = |variant| {
            self.create_hybrid(variant)
                .unwrap_or_else(|| variant.clone())
        };
        let builds = session.build_variants(&variants.iter().map(get_cheapest).collect_vec())?;
        let mut indices = Vec::new();
        let mut artifacts = Vec::new();
        for (index, build) in builds.into_iter().enumerate() {
            let Ok(artifact) = build else { continue };
            if self
                .find_measurement(self.fingerprint_binaries(&artifact))
                .is_none()
            {
                indices.push(index);
                artifacts.push(artifact);
            }
        }
        let ratios = self.replay_kernels(session.engine(), &artifacts)?;
        let mut results = Classifications::new();
        for (index, artifact, ratio) in itertools::izip!(indices, &artifacts, ratios) {
            let Some(ratio) = ratio else { continue };
            let variant = &variants[index];
            let classification = self.create_sign_test().classify_pairs(&[[1.0, ratio]]);
            let linked = self.fingerprint_binaries(artifact);
            self.add_measurement(
                [fingerprints[index], linked],
                variant,
                classification,
                ratio,
            );
            let estimate = Some(Estimate {
                ratio,
                interval: [ratio; 2],
            });
            session.record_probe(self.create_probe(
                variant,
                ProbeMethod::Replay,
                classification.into(),
                estimate,
            ))?;
            results.insert(index, Some(classification));
        }
        self.can_replay = artifacts.is_empty() || !results.is_empty();
        Ok(results)
    }

    /// Times all `variants` on several nodes.
    fn classify_concurrently(
        &mut self,
        session: &mut SearchSession,
        variants: &[Variant],
    ) -> Result<Classifications> {
        let artifacts = session
            .build_variants(variants)?
            .into_iter()
            .flatten()
            .collect_vec();
        let slot_count = Classifier::count_timing_slots(session.engine());
        let good = &self.endpoints.artifacts[0];
        let test = self.create_sign_test();
        let time_artifact = |artifact: &Arc<Artifact>| {
            timing::run_sign_test(session, &[good.clone(), artifact.clone()], test)
        };
        for result in shim::map_parallel(&artifacts, slot_count, time_artifact) {
            // The builds and the samples are stored, so the loop below repeats neither.
            drop(result?);
        }
        let mut results = Classifications::new();
        for (index, variant) in variants.iter().enumerate() {
            results.insert(index, self.classify_variant(session, variant)?);
        }
        Ok(results)
    }

    /// `fingerprint` is that of the variant's hot objects, if they compile.
    fn classify_by_time(
        &mut self,
        session: &mut SearchSession,
        variant: &Variant,
        fingerprint: Option<Digest>,
    ) -> Result<Option<Classification>> {
        // Only the full build can show that a candidate is untestable, so a hybrid's failure is
        // ignored.
        if fingerprint.is_some()
            && let Some(hybrid) = self.create_hybrid(variant)
            && let Ok(classification) = self.build_and_time(
                session,
                &hybrid,
                fingerprint,
                Some("only the files of the slow code"),
            )?
        {
            return Ok(Some(classification));
        }
        match self.build_and_time(session, variant, fingerprint, None)? {
            Ok(classification) => Ok(Some(classification)),
            Err(failure) => {
                session.record_untestable(&variant.label, &failure)?;
                Ok(None)
            }
        }
    }

    fn build_and_time(
        &mut self,
        session: &mut SearchSession,
        variant: &Variant,
        fingerprint: Option<Digest>,
        probe_detail: Option<&str>,
    ) -> Result<Result<Classification, BuildFailure>> {
        let artifact = match session.build_variant(variant)? {
            Ok(artifact) => artifact,
            Err(failure) => return Ok(Err(failure)),
        };
        let linked = self.fingerprint_binaries(&artifact);
        if let Some(classification) = self.classify_by_code(session, variant, linked)? {
            return Ok(Ok(classification));
        }
        let artifacts = [self.endpoints.artifacts[0].clone(), artifact];
        let timing::SignTestResult {
            classification,
            estimate,
        } = match timing::run_sign_test(session, &artifacts, self.create_sign_test())? {
            Ok(result) => result,
            Err(untestable) => return Ok(Err(untestable.failure)),
        };
        self.add_measurement(
            [fingerprint, linked],
            variant,
            classification,
            estimate.ratio,
        );
        let mut probe = self.create_probe(
            variant,
            ProbeMethod::Time,
            classification.into(),
            Some(estimate),
        );
        probe.detail = probe_detail.map(String::from);
        session.record_probe(probe)?;
        Ok(Ok(classification))
    }

    fn find_measurement(&self, fingerprint: Option<Digest>) -> Option<&CodeMeasurement> {
        self.measurements.get(&fingerprint?)?.as_ref()
    }

    fn create_sign_test(&self) -> SignTest {
        let ratio = self.endpoints.get_estimate().ratio;
        SignTest::new(
            ratio,
            &self.endpoints.comparison.samples,
            self.refutation_count,
        )
    }

    /// Each artifact's kernel time relative to the good endpoint, from one run of that endpoint's
    /// program. All are `None` if the screened quantity cannot be replayed.
    fn replay_kernels(
        &self,
        engine: &Engine,
        artifacts: &[Arc<Artifact>],
    ) -> Result<Vec<Option<f64>>> {
        let endpoint_ratio = self.endpoints.get_estimate().ratio;
        engine.screen_candidates(
            &self.endpoints.artifacts,
            &self.screened_quantity,
            endpoint_ratio,
            artifacts,
        )
    }

    /// The good endpoint with only the hot files from `variant`, if that is cheaper to build.
    fn create_hybrid(&self, variant: &Variant) -> Option<Variant> {
        self.hot_code
            .as_ref()?
            .create_hybrid_variant(&self.endpoints.artifacts[0], variant)
    }

    fn fingerprint_binaries(&self, artifact: &Artifact) -> Option<Digest> {
        Some(self.hot_code.as_ref()?.fingerprint_binaries(artifact))
    }

    /// `fingerprints` are those of the variant's hot objects and of its linked binaries.
    fn add_measurement(
        &mut self,
        fingerprints: [Option<Digest>; 2],
        variant: &Variant,
        classification: Classification,
        ratio: f64,
    ) {
        let effect_fraction = ratio.ln() / self.endpoints.get_log_ratio();
        let measurement = CodeMeasurement {
            classification,
            effect_fraction,
            label: variant.label.clone(),
        };
        for fingerprint in fingerprints.into_iter().flatten() {
            self.measurements
                .insert(fingerprint, Some(measurement.clone()));
        }
    }

    fn create_probe(
        &self,
        variant: &Variant,
        method: ProbeMethod,
        answer: ProbeAnswer,
        estimate: Option<Estimate>,
    ) -> Probe {
        let good = &self.endpoints.artifacts[0].variant;
        Probe::new(&variant.label, method, answer).with_estimate(&good.label, estimate)
    }
}
