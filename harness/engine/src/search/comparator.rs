//! Selects the quantity that a search follows, and measures pairs of artifacts on it.

use std::cmp::Ordering;
use std::sync::Arc;

use itertools::Itertools;
use perfbisect_core::config::format_unknown_name;
use perfbisect_core::model::{
    Artifact, Axis, Comparison, Endpoint, Metric, Quantity, ScopeKind, Thresholds, Verdict,
};
use perfbisect_system::{Error, Result};
use serde::{Deserialize, Serialize};

use super::comparison::{BuildComparison, TestResult, UntestableVariant};
use crate::Engine;
use crate::compare::{Measurements, PairIndices, SamplingOptions, StopCondition};

/// Metrics that every run records, but that get a verdict only on request.
const OPTIONAL_METRICS: [Metric; 2] = [Metric::CPU_TIME, Metric::PEAK_MEMORY];

/// Which quantity a search follows, and how it is sampled.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SearchOptions {
    /// `program`, a kernel or a benchmark. By default the scope that changed most.
    pub scope: Option<String>,
    /// A custom metric or a counter. By default time.
    pub metric: Option<String>,
    /// Seconds of sampling for one comparison.
    pub budget: Option<f64>,
    /// Reuses no stored comparison.
    pub fresh: bool,
}

/// Whether a kernel replay may replace most full runs of a comparison.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ReplayUse {
    Allowed,
    Forbidden,
}

/// The comparisons of the endpoints on all quantities that [`SearchOptions`] admits.
pub(super) struct EndpointComparisons {
    pub selected: Comparison,
    /// The other quantities that changed.
    pub also_changed: Vec<Comparison>,
}

pub(super) struct Comparator<'a> {
    engine: &'a Engine,
    options: SearchOptions,
    /// `options.metric`, parsed.
    requested_metric: Option<Metric>,
    /// Selects an improved quantity rather than a regressed one.
    prefers_gain: bool,
    /// The program's time until the endpoints are compared.
    quantity: Quantity,
    /// The threshold of `quantity`, as a fraction.
    threshold: f64,
}

impl<'a> Comparator<'a> {
    pub(super) fn new(
        engine: &'a Engine,
        options: SearchOptions,
        prefers_gain: bool,
    ) -> Comparator<'a> {
        Comparator {
            engine,
            requested_metric: options.metric.as_deref().map(Metric::from_name),
            options,
            prefers_gain,
            quantity: Quantity::program_time(),
            threshold: Thresholds::default().program,
        }
    }

    pub(super) fn quantity(&self) -> &Quantity {
        &self.quantity
    }

    /// The logarithm of the smallest ratio that counts as a change of the followed quantity.
    pub(crate) fn get_log_threshold(&self) -> f64 {
        self.threshold.ln_1p()
    }

    pub(crate) fn get_sampling_options(&self) -> SamplingOptions {
        let defaults = SamplingOptions::default();
        SamplingOptions {
            budget: self.options.budget.unwrap_or(defaults.budget),
            fresh: self.options.fresh,
            ..defaults
        }
    }

    /// Whether the followed quantity measures speed, so that a profile can locate its change.
    pub(crate) fn is_speed_metric(&self, builds: &BuildComparison) -> bool {
        self.find_counter(&builds.artifacts[0]).is_none()
            && builds.comparison.quantity.metric != Metric::PEAK_MEMORY
    }

    /// Compares the endpoints, and selects the quantity that all later measurements follow.
    pub(crate) fn select_quantity(
        &mut self,
        endpoints: &[Arc<Artifact>; 2],
        replay: ReplayUse,
    ) -> Result<TestResult<EndpointComparisons>> {
        let metric = self.requested_metric.clone();
        let sampling = SamplingOptions {
            follow: self.find_program_quantity(&endpoints[0]),
            scope: self.options.scope.clone(),
            until: if metric.is_some() {
                StopCondition::Settled
            } else {
                StopCondition::Worst
            },
            replay: replay == ReplayUse::Allowed,
            ..self.get_sampling_options()
        };
        let mut rows = match self.measure_pair(endpoints, sampling)? {
            Ok(rows) => rows,
            Err(untestable) => return Ok(Err(untestable)),
        };
        rows.retain(|row| {
            metric
                .as_ref()
                .is_none_or(|metric| *metric == row.quantity.metric)
        });
        let Some(selected) = rows
            .iter()
            .max_by(|a, b| self.compare_priority(a, b))
            .cloned()
        else {
            self.check_scope_and_metric(endpoints)?;
            let scope = self.options.scope.as_deref().unwrap_or("program");
            let metric = metric.unwrap_or(Metric::TIME);
            return Err(Error::input(format!(
                "scope `{scope}` has no metric `{metric}`"
            )));
        };
        if selected.timing == Verdict::Failed {
            self.check_scope_and_metric(endpoints)?;
            return Ok(Err(UntestableVariant::from_candidate_reason(
                selected.notes.join("; "),
            )));
        }
        self.quantity = selected.quantity.clone();
        self.threshold = selected.threshold;
        rows.retain(|row| row.timing.is_changed() && row.quantity != selected.quantity);
        Ok(Ok(EndpointComparisons {
            selected,
            also_changed: rows,
        }))
    }

    /// Compares `artifacts` on the followed quantity only.
    pub(crate) fn measure_quantity(
        &self,
        artifacts: &[Arc<Artifact>; 2],
        mut sampling: SamplingOptions,
    ) -> Result<TestResult<Comparison>> {
        sampling.follow = Some(self.quantity.clone());
        let rows = match self.measure_pair(artifacts, sampling)? {
            Ok(rows) => rows,
            Err(untestable) => return Ok(Err(untestable)),
        };
        let is_followed =
            |row: &Comparison| row.quantity == self.quantity && row.timing != Verdict::Failed;
        Ok(rows.into_iter().find(is_followed).ok_or_else(|| {
            UntestableVariant::from_candidate_reason(format!(
                "it does not report {}",
                self.quantity
            ))
        }))
    }

    fn measure_pair(
        &self,
        artifacts: &[Arc<Artifact>; 2],
        sampling: SamplingOptions,
    ) -> Result<TestResult<Vec<Comparison>>> {
        let counter = self.find_counter(&artifacts[0]).cloned();
        let measurements = measure_two(
            self.engine,
            artifacts,
            &SamplingOptions {
                counter,
                ..sampling
            },
        )?;
        for (side, measurement) in Endpoint::BOTH.into_iter().zip(measurements.sides) {
            if let Some(failure) = measurement.failure {
                return Ok(Err(UntestableVariant { side, failure }));
            }
        }
        Ok(Ok(measurements.comparisons.concat()))
    }

    /// The requested metric, if it is a counter or a build figure that ordinary runs do not record.
    fn find_counter(&self, artifact: &Artifact) -> Option<&Metric> {
        let metric = self.requested_metric.as_ref()?;
        let is_custom = artifact
            .variant
            .workload
            .metrics
            .iter()
            .any(|custom| custom.name == metric.name());
        let is_built_in = [Metric::TIME, Metric::KERNEL_TIME].contains(metric)
            || OPTIONAL_METRICS.contains(metric);
        (!is_custom && !is_built_in).then_some(metric)
    }

    /// The requested quantity, if it is a metric of the program other than time. The program's time
    /// then needs no verdict.
    fn find_program_quantity(&self, artifact: &Artifact) -> Option<Quantity> {
        let metric = self.requested_metric.as_ref()?;
        let quantity = Quantity::from_program_metric(metric.clone());
        let is_program_scope = self
            .options
            .scope
            .as_ref()
            .is_none_or(|scope| *scope == quantity.scope);
        let is_custom =
            is_program_scope && *metric != Metric::TIME && self.find_counter(artifact).is_none();
        (is_custom || OPTIONAL_METRICS.contains(metric)).then_some(quantity)
    }

    /// Orders comparisons so that the greatest is followed: a regression before an improvement,
    /// a time before other metrics, a kernel before its program, and then the larger effect.
    fn compare_priority(&self, first: &Comparison, second: &Comparison) -> Ordering {
        let get_rank = |row: &Comparison| {
            let verdict_rank = match row.timing {
                Verdict::Improved if self.prefers_gain => 7,
                Verdict::Regressed => 6,
                Verdict::Improved => 5,
                Verdict::Inconclusive => 4,
                Verdict::Unchanged => 3,
                Verdict::Identical => 2,
                Verdict::Failed => 1,
                Verdict::WrongOutput | Verdict::New | Verdict::Removed => 0,
            };
            let quantity = &row.quantity;
            (
                verdict_rank,
                quantity.metric == Metric::TIME,
                quantity.scope_kind != ScopeKind::Program,
            )
        };
        let get_effect = |row: &Comparison| {
            // A kernel is preferred to the device time that it accounts for.
            let weight = if row.quantity.scope_kind == ScopeKind::Device {
                0.5
            } else {
                1.0
            };
            weight * row.slowdown_ratio().ln().abs()
        };
        get_rank(first)
            .cmp(&get_rank(second))
            .then(get_effect(first).total_cmp(&get_effect(second)))
    }

    /// Fails if the program lacks the requested scope or metric, and lists those that it has.
    fn check_scope_and_metric(&self, artifacts: &[Arc<Artifact>; 2]) -> Result<()> {
        let sampling = SamplingOptions {
            until: StopCondition::Pairs(1),
            ..SamplingOptions::default()
        };
        let rows = measure_two(self.engine, artifacts, &sampling)?
            .comparisons
            .concat();
        let scopes = rows
            .iter()
            .map(|row| row.quantity.scope.as_str())
            .unique()
            .collect_vec();
        if let Some(scope) = self.options.scope.as_deref()
            && !scopes.contains(&scope)
        {
            return Err(Error::input(format_unknown_name("scope", scope, scopes)));
        }
        let metrics = rows.iter().map(|row| row.quantity.metric.clone());
        let metrics = metrics.chain(OPTIONAL_METRICS).unique().collect_vec();
        if let Some(metric) = &self.requested_metric
            && self.find_counter(&artifacts[0]).is_none()
            && !metrics.contains(metric)
        {
            return Err(Error::input(format_unknown_name(
                "metric",
                metric.name(),
                metrics.iter().map(Metric::name),
            )));
        }
        Ok(())
    }
}

/// Measures a baseline and a candidate as one artifact pair.
pub(super) fn measure_two(
    engine: &Engine,
    artifacts: &[Arc<Artifact>; 2],
    sampling: &SamplingOptions,
) -> Result<Measurements> {
    engine.measure_artifacts(
        artifacts,
        &[PairIndices::new(0, 1, Axis::Revision)],
        sampling,
    )
}
