//! The results of comparing two variants.

use std::sync::Arc;

use perfbisect_core::model::{
    Artifact, BuildFailure, Comparison, Endpoint, Estimate, Metric, Variant, Verdict,
};
use perfbisect_core::search::{EffectTest, LogEffect};
use perfbisect_core::text;
use perfbisect_system::{Error, Result};

/// The result of a test, or the variant that prevented it.
pub(crate) type TestResult<T> = Result<T, UntestableVariant>;

/// Two full builds, and their comparison on the quantity that is searched.
#[derive(Debug, Clone)]
pub(crate) struct BuildComparison {
    pub artifacts: [Arc<Artifact>; 2],
    pub comparison: Comparison,
}

impl BuildComparison {
    pub(crate) fn get_estimate(&self) -> Estimate {
        self.comparison.estimate.unwrap_or(Estimate::ONE)
    }

    /// The logarithm of the second build's value over the first one's.
    pub(super) fn get_log_ratio(&self) -> f64 {
        self.get_estimate().ratio.ln()
    }

    /// The approximate time to build and compare two more such variants.
    pub(super) fn estimate_repeat_seconds(&self, core_count: usize) -> f64 {
        let mut seconds = self.artifacts[1].compile_seconds() / core_count as f64;
        if self.comparison.quantity.metric == Metric::TIME {
            seconds += self.comparison.samples.iter().flatten().sum::<f64>();
        }
        seconds
    }
}

/// One of two compared variants, which did not build or run.
#[derive(Debug, Clone)]
pub(crate) struct UntestableVariant {
    /// `Good` is the baseline of the comparison.
    pub side: Endpoint,
    pub failure: BuildFailure,
}

impl UntestableVariant {
    pub(super) fn from_candidate_reason(reason: String) -> UntestableVariant {
        UntestableVariant {
            side: Endpoint::Bad,
            failure: BuildFailure::from_reason(reason),
        }
    }

    /// The error of a search whose endpoints are `variants`.
    pub(super) fn to_endpoint_error(&self, variants: [&Variant; 2]) -> Error {
        let message = format!(
            "the {} endpoint, {}, is untestable: {}\n{}",
            self.side.as_str(),
            variants[self.side].label,
            self.failure.reason,
            text::last_lines(&self.failure.log, 20)
        );
        Error::unfinished(message.trim_end())
    }
}

/// How two candidates differ in the symptom that is searched.
pub(super) enum Difference {
    Measured(Box<BuildComparison>),
    /// Decided by which of the two candidates fails.
    Failure(EffectTest),
    Untestable(Endpoint),
}

impl Difference {
    pub(crate) fn as_measured(&self) -> Option<&BuildComparison> {
        match self {
            Difference::Measured(builds) => Some(builds),
            Difference::Failure(_) | Difference::Untestable(_) => None,
        }
    }

    /// `sign` is 1 if the quantity increases from the good endpoint to the bad one, else -1.
    /// `None` if a candidate is untestable.
    pub(crate) fn to_effect_test(&self, sign: f64) -> Option<EffectTest> {
        let builds = match self {
            Difference::Measured(builds) => builds,
            Difference::Failure(test) => return Some(*test),
            Difference::Untestable(_) => return None,
        };
        let Estimate {
            ratio,
            interval: [from, to],
        } = builds.get_estimate();
        let [size, from, to] = [ratio, from, to].map(|ratio| sign * ratio.ln());
        Some(match builds.comparison.timing {
            timing if timing.is_changed() && size > 0.0 => EffectTest::Confirmed(LogEffect {
                size,
                low: from.min(to),
                high: from.max(to),
            }),
            Verdict::Inconclusive => EffectTest::Inconclusive,
            _ => EffectTest::Refuted,
        })
    }
}
