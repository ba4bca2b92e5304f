//! The inputs of an explanation, which no step changes.

use std::sync::Arc;

use perfbisect_core::compiler::CodeTarget;
use perfbisect_core::model::{
    Artifact, Comparison, Endpoint, Estimate, Quantity, ScopeKind, Verdict,
};
use perfbisect_system::Result;

use super::trail::Trail;
use crate::Engine;
use crate::compare::SamplingOptions;
use crate::search::{BuildComparison, SearchOptions};

const LARGE_SLOWDOWN_RATIO: f64 = 1.15;
/// The sampling budget for a large slowdown, which is confirmed or refuted within this time or the
/// minimum number of pairs.
const SHORT_BUDGET_SECONDS: f64 = 2.0;

pub(super) struct ExplainContext<'a> {
    engine: &'a Engine,
    endpoints: BuildComparison,
    /// The sampling time of one full comparison.
    budget_seconds: f64,
    /// Whether stored comparisons are ignored.
    is_fresh: bool,
}

impl<'a> ExplainContext<'a> {
    pub(super) fn new(
        engine: &'a Engine,
        endpoints: BuildComparison,
        options: &SearchOptions,
    ) -> Self {
        let default_budget = if endpoints.comparison.slowdown_ratio() >= LARGE_SLOWDOWN_RATIO {
            SHORT_BUDGET_SECONDS
        } else {
            SamplingOptions::default().budget
        };
        ExplainContext {
            engine,
            endpoints,
            budget_seconds: options.budget.unwrap_or(default_budget),
            is_fresh: options.fresh,
        }
    }

    pub(super) fn engine(&self) -> &'a Engine {
        self.engine
    }

    /// The builds of the good and the bad endpoint.
    pub(super) fn artifacts(&self) -> &[Arc<Artifact>; 2] {
        &self.endpoints.artifacts
    }

    /// The comparison of the endpoints.
    pub(super) fn comparison(&self) -> &Comparison {
        &self.endpoints.comparison
    }

    /// The quantity that regressed.
    pub(super) fn quantity(&self) -> &Quantity {
        &self.comparison().quantity
    }

    pub(crate) fn get_slowdown_ratio(&self) -> f64 {
        self.comparison().slowdown_ratio()
    }

    pub(crate) fn get_label(&self, endpoint: Endpoint) -> &str {
        &self.artifacts()[endpoint].variant.label
    }

    pub(crate) fn get_labels(&self) -> [&str; 2] {
        Endpoint::BOTH.map(|endpoint| self.get_label(endpoint))
    }

    pub(crate) fn is_on_device(&self) -> bool {
        self.quantity().scope_kind.is_on_gpu()
    }

    pub(crate) fn get_code_target(&self) -> CodeTarget {
        CodeTarget::from_is_device(self.is_on_device())
    }

    /// Whether the quantity is the device's busy time. That also depends on host code, which
    /// determines the copies and streams.
    pub(crate) fn is_device_time(&self) -> bool {
        self.quantity().scope_kind == ScopeKind::Device
    }

    /// Whether the quantity belongs to a benchmark harness. That runs slower code for fewer
    /// iterations, so the totals of a run do not show a slowdown.
    pub(crate) fn has_fixed_duration(&self) -> bool {
        self.quantity().scope_kind == ScopeKind::Benchmark
    }

    /// False for a bundle, which has only the variants that were packed.
    pub(crate) fn can_compile(&self) -> bool {
        self.engine.executor().can_compile()
    }

    /// Whether the endpoints have the same source and run command, so that only their compilation
    /// can cause the slowdown.
    pub(crate) fn has_same_program(&self) -> bool {
        let [good, bad] = self
            .artifacts()
            .each_ref()
            .map(|artifact| &artifact.variant);
        good.source == bad.source
            && good.workload == bad.workload
            && good.args == bad.args
            && good.env == bad.env
    }

    pub(crate) fn has_different_outputs(&self) -> bool {
        self.comparison().verdict == Verdict::WrongOutput
    }

    /// The relative change that is negligible beside the slowdown, so that comparisons need not
    /// resolve it.
    pub(crate) fn get_threshold(&self) -> f64 {
        (self.get_slowdown_ratio().powf(0.25) - 1.0).min(0.1)
    }

    pub(crate) fn create_sampling(&self) -> SamplingOptions {
        SamplingOptions {
            budget: self.budget_seconds,
            fresh: self.is_fresh,
            ..SamplingOptions::default()
        }
    }

    /// Full comparisons of `[baseline, candidate]` pairs on the regressed quantity. They use no
    /// kernel replay, so they can confirm a culprit.
    pub(crate) fn compare_pairs(
        &self,
        pairs: &[[Arc<Artifact>; 2]],
        trail: &mut Trail,
    ) -> Result<Vec<Vec<Comparison>>> {
        let sampling = SamplingOptions {
            follow: Some(self.quantity().clone()),
            threshold: Some(self.get_threshold()),
            ..self.create_sampling()
        };
        trail.session_mut().compare_artifact_pairs(pairs, &sampling)
    }

    /// Comparisons of `[baseline, candidate]` pairs on every kernel and benchmark, which kernel
    /// replay may shorten.
    pub(crate) fn compare_all_scopes(
        &self,
        pairs: &[[Arc<Artifact>; 2]],
        trail: &mut Trail,
    ) -> Result<Vec<Vec<Comparison>>> {
        let sampling = SamplingOptions {
            threshold: Some(self.get_threshold()),
            replay: true,
            ..self.create_sampling()
        };
        trail.session_mut().compare_artifact_pairs(pairs, &sampling)
    }

    /// A full comparison of one pair; `None` if it does not report the regressed quantity.
    pub(crate) fn compare_pair(
        &self,
        baseline: &Arc<Artifact>,
        candidate: &Arc<Artifact>,
        trail: &mut Trail,
    ) -> Result<Option<Comparison>> {
        let rows = self
            .compare_pairs(&[[baseline.clone(), candidate.clone()]], trail)?
            .concat();
        Ok(self.find_regressed_quantity(&rows).cloned())
    }

    pub(crate) fn find_regressed_quantity<'r>(
        &self,
        rows: &'r [Comparison],
    ) -> Option<&'r Comparison> {
        rows.iter().find(|row| row.quantity == *self.quantity())
    }

    /// The fraction of the endpoints' slowdown that `comparison` shows; 0 unless it regressed.
    pub(crate) fn get_effect_fraction(&self, comparison: &Comparison) -> f64 {
        if comparison.timing != Verdict::Regressed {
            return 0.0;
        }
        comparison.slowdown_ratio().ln() / self.get_slowdown_ratio().ln()
    }

    /// The ratio of `slow` to `fast`, if a full comparison shows at least `min_fraction` of the
    /// slowdown between them.
    pub(crate) fn confirm_slowdown(
        &self,
        fast: &Arc<Artifact>,
        slow: &Arc<Artifact>,
        min_fraction: f64,
        trail: &mut Trail,
    ) -> Result<Option<Estimate>> {
        let comparison = self.compare_pair(fast, slow, trail)?;
        Ok(comparison
            .filter(|comparison| self.get_effect_fraction(comparison) >= min_fraction)
            .and_then(|comparison| comparison.estimate))
    }
}
