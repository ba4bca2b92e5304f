//! The rows of one artifact pair: a comparison for each quantity, built from the samples so far.

use itertools::Itertools;
use perfbisect_core::cuda::Overlap;
use perfbisect_core::model::{Comparison, MetricDirection, Pair, Quantity, ScopeKind, Verdict};
use perfbisect_core::stats::median;
use serde::{Deserialize, Serialize};

use crate::compare::SamplingOptions;
use crate::compare::measured_artifact::MeasuredArtifact;
use crate::measure::Sample;

/// A comparison, with the state that the sampling loop needs.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::compare) struct ComparisonRow {
    pub comparison: Comparison,
    /// The symbols behind a kernel's scope on each side.
    pub symbols: [Vec<String>; 2],
    /// Sampling continues while this row is open.
    #[serde(rename = "holds_contest_open")]
    pub keeps_pair_open: bool,
    /// The reason why `inconclusive` does not count as unfinished. See [`Comparison::advisory`].
    #[serde(skip)]
    pub advisory_reason: Option<String>,
    #[serde(skip)]
    pub overlap: Option<Overlap>,
}

impl ComparisonRow {
    pub(crate) fn from_comparison(comparison: Comparison) -> ComparisonRow {
        ComparisonRow {
            comparison,
            symbols: Default::default(),
            keeps_pair_open: true,
            advisory_reason: None,
            overlap: None,
        }
    }

    pub(crate) fn new_failed(
        side: &MeasuredArtifact,
        quantity: Quantity,
        notes: Vec<String>,
    ) -> ComparisonRow {
        let template = Comparison::new(
            &side.artifact.variant.workload.name,
            quantity,
            ["", ""],
            Verdict::Failed,
        );
        ComparisonRow::from_comparison(Comparison { notes, ..template })
    }
}

/// The samples from which the rows of an artifact pair are built.
pub(super) struct RowSource<'a> {
    pub sides: [&'a MeasuredArtifact; 2],
    /// Runs that the tracer slowed. Only their GPU time stamps count.
    pub traced: &'a [[&'a Sample; 2]],
    pub samples: &'a [[&'a Sample; 2]],
    pub sampling: &'a SamplingOptions,
}

impl RowSource<'_> {
    /// The rows that `sampling` asks for.
    pub(crate) fn build_rows(&self) -> Vec<ComparisonRow> {
        let SamplingOptions { follow, scope, .. } = self.sampling;
        let mut rows = self.build_gpu_rows();
        let mut quantities = self.sides[0].list_quantities();
        // A metric such as `cpu_time` gets a row only if it is followed.
        if let Some(followed) = follow
            && followed.scope_kind == ScopeKind::Program
            && quantities.iter().all(|(quantity, _)| quantity != followed)
            && rows.iter().all(|row| row.comparison.quantity != *followed)
        {
            quantities.push((followed.clone(), MetricDirection::Lower));
        }
        for (quantity, better) in quantities {
            rows.extend(self.build_host_row(quantity, better));
        }
        if let Some(followed) = follow {
            rows.retain(|row| row.comparison.quantity == *followed);
        }
        if let Some(scope) = scope {
            rows.retain(|row| row.comparison.quantity.scope == *scope);
        }
        rows
    }

    fn build_host_row(&self, quantity: Quantity, better: MetricDirection) -> Option<ComparisonRow> {
        let count_values = |side: usize| {
            self.samples
                .iter()
                .filter(|pair| pair[side].get_value(&quantity).is_some())
                .count()
        };
        if count_values(1) < count_values(0) {
            let note = "the candidate skips it, or no longer has it".into();
            return Some(ComparisonRow::new_failed(
                self.sides[0],
                quantity,
                vec![note],
            ));
        }
        if count_values(0) == 0 {
            return None;
        }
        let pairs = self
            .samples
            .iter()
            .filter_map(|&sample_pair| Sample::get_value_pair(sample_pair, &quantity))
            .collect();
        let mut row = self.build_row(quantity, better, pairs);
        // A GPU program's wall time is mostly the driver's start-up and the device time.
        let uses_gpu = self.sides.iter().all(|side| side.uses_gpu());
        if uses_gpu && row.comparison.quantity == Quantity::program_time() && !self.is_scope_named()
        {
            row.keeps_pair_open = self.is_host_change_likely(row.comparison.threshold);
        }
        Some(row)
    }

    /// Whether the user or a search selected one scope, whose verdict is then always needed.
    pub(crate) fn is_scope_named(&self) -> bool {
        self.sampling.follow.is_some() || self.sampling.scope.is_some()
    }

    pub(crate) fn build_row(
        &self,
        quantity: Quantity,
        better: MetricDirection,
        pairs: Vec<Pair>,
    ) -> ComparisonRow {
        let workload = &self.sides[0].artifact.variant.workload;
        let threshold = self.sampling.get_threshold(workload, quantity.scope_kind);
        let get_median = |side: usize| median(&pairs.iter().map(|pair| pair[side]).collect_vec());
        ComparisonRow::from_comparison(Comparison {
            threshold,
            values: (!pairs.is_empty()).then(|| [0, 1].map(get_median)),
            better,
            pairs: pairs.len(),
            samples: pairs,
            ..Comparison::new(&workload.name, quantity, ["", ""], Verdict::Inconclusive)
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn stored_json_is_stable() {
        crate::golden::assert_round_trip::<super::ComparisonRow>("comparison_row");
    }
}
