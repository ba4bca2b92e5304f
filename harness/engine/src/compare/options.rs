//! What a comparison measures, and when it stops.

use perfbisect_core::model::{Metric, Pair, Quantity, ScopeKind, Workload};
use perfbisect_core::search::SignTest;
use serde::{Deserialize, Serialize};

/// A comparison gets this many pairs of samples before its budget can end it.
pub(crate) const MIN_PAIRS: usize = 12;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SamplingOptions {
    /// Tests only this quantity.
    pub follow: Option<Quantity>,
    /// Tests only the quantities of this scope.
    pub scope: Option<String>,
    /// Compares this counter or build figure, in each scope that has it, instead of the times.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counter: Option<Metric>,
    /// Replaces the workload's thresholds.
    pub threshold: Option<f64>,
    /// The run time in seconds that one artifact pair may take, once it has [`MIN_PAIRS`].
    pub budget: f64,
    /// Ignores cached results.
    pub fresh: bool,
    /// The probability that a reusable verdict is timed again. A mismatch sets the comparison's
    /// `disproved` field.
    pub recheck_share: f64,
    pub until: StopCondition,
    /// Allows a replay of kernels in one process to replace most whole runs.
    pub replay: bool,
    pub counters: CounterSelection,
    /// Counts instructions with callgrind too.
    pub callgrind: bool,
}

impl Default for SamplingOptions {
    fn default() -> SamplingOptions {
        SamplingOptions {
            follow: None,
            scope: None,
            counter: None,
            threshold: None,
            budget: 60.0,
            fresh: false,
            recheck_share: 0.0,
            until: StopCondition::Settled,
            replay: false,
            counters: CounterSelection::None,
            callgrind: false,
        }
    }
}

impl SamplingOptions {
    /// The quantity under which a failure of the whole pair is reported.
    pub(super) fn get_primary_quantity(&self) -> Quantity {
        self.follow.clone().unwrap_or_else(Quantity::program_time)
    }

    pub(super) fn get_threshold(&self, workload: &Workload, scope_kind: ScopeKind) -> f64 {
        match self.threshold {
            Some(threshold) => threshold,
            None if scope_kind.is_on_gpu() => workload.thresholds.kernel,
            None => workload.thresholds.program,
        }
    }

    /// Whether a limit ends the sampling of a pair, whatever its verdicts. It has had `round_count`
    /// rounds, which took `seconds`.
    pub(super) fn is_limit_reached(&self, round_count: usize, seconds: f64) -> bool {
        match self.until {
            StopCondition::Pairs(pair_count) => round_count >= pair_count,
            StopCondition::Classified { .. } => seconds >= self.budget,
            _ => round_count >= MIN_PAIRS && seconds >= self.budget,
        }
    }
}

/// When the sampling of an artifact pair ends, unless the budget ends it first.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum StopCondition {
    /// Every quantity has its verdict.
    Settled,
    /// The quantity that changed most has its verdict.
    Worst,
    /// This many new pairs were taken.
    Pairs(usize),
    /// `test` needs no more than `previous_samples` and the new samples of the followed quantity.
    /// The comparison holds only the new ones.
    Classified {
        test: SignTest,
        previous_samples: Vec<Pair>,
    },
    /// Nothing is timed: each artifact runs this many times after its traced run, only for its
    /// output.
    OutputRuns(usize),
}

impl StopCondition {
    /// Whether the caller needs new samples rather than verdicts. The cache of verdicts is then
    /// neither read nor written.
    pub(super) fn needs_new_samples(&self) -> bool {
        matches!(
            self,
            StopCondition::Pairs(_) | StopCondition::Classified { .. }
        )
    }

    /// Whether this is a sign test that `new_samples` complete.
    pub(super) fn is_classified_by(&self, new_samples: &[Pair]) -> bool {
        let StopCondition::Classified {
            test,
            previous_samples,
        } = self
        else {
            return false;
        };
        test.count_needed_pairs(&[previous_samples, new_samples].concat()) == 0
    }
}

/// Which counters are collected, in separate runs after the timing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CounterSelection {
    None,
    /// For the kernels and programs whose time changed.
    Changed,
    All,
}

#[cfg(test)]
mod tests {
    #[test]
    fn stored_json_is_stable() {
        crate::golden::assert_round_trip::<super::SamplingOptions>("sampling");
    }
}
