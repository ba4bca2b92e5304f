//! One run of a suite, indexed for tracking its regressions.

use std::collections::HashMap;

use itertools::Itertools;

use super::{BuildEndpoint, LastGoodBuilds};
use crate::model::{
    ArtifactId, Axis, CellResult, Comparison, MetricDirection, Quantity, Run, Symptom, Verdict,
};

/// Identifies a pair of cells across runs. An anchor's label may change, so the key excludes it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct PairKey<'a> {
    pub workload: &'a str,
    /// `None` for the candidate's anchor.
    pub baseline: Option<&'a str>,
    pub candidate: &'a str,
}

impl<'a> PairKey<'a> {
    pub(crate) fn from_row(row: &'a Comparison) -> PairKey<'a> {
        let baseline = (row.axis != Axis::History).then_some(&*row.baseline);
        PairKey {
            workload: &row.workload,
            baseline,
            candidate: &row.candidate,
        }
    }
}

pub struct RunObservation<'a> {
    pub(super) run: &'a Run,
    pub(super) last_good: &'a LastGoodBuilds,
    get_endpoint: &'a dyn Fn(&ArtifactId) -> BuildEndpoint,
    pub(super) rows_by_pair: HashMap<PairKey<'a>, Vec<&'a Comparison>>,
    pub(super) rows_by_candidate: HashMap<(&'a str, &'a str), Vec<&'a Comparison>>,
    pub(super) cells: HashMap<(&'a str, &'a str), &'a CellResult>,
    /// The reason that a cell's anchor or expected output was replaced in this run, by workload and
    /// label.
    pub restart_reasons: HashMap<(&'a str, &'a str), String>,
}

impl<'a> RunObservation<'a> {
    /// `last_good` is the state before `run`. `get_endpoint` resolves an artifact id.
    pub fn new(
        run: &'a Run,
        last_good: &'a LastGoodBuilds,
        get_endpoint: &'a dyn Fn(&ArtifactId) -> BuildEndpoint,
    ) -> RunObservation<'a> {
        RunObservation {
            run,
            last_good,
            get_endpoint,
            rows_by_pair: run
                .comparisons
                .iter()
                .into_group_map_by(|row| PairKey::from_row(row)),
            rows_by_candidate: run
                .comparisons
                .iter()
                .into_group_map_by(|row| (&*row.workload, &*row.candidate)),
            cells: run
                .cells
                .iter()
                .map(|cell| ((&*cell.workload, &*cell.label), cell))
                .collect(),
            restart_reasons: HashMap::new(),
        }
    }

    /// The row of a pair for `quantity`. A pair of identical builds may have only one row.
    pub(super) fn find_row(&self, key: PairKey, quantity: &Quantity) -> Option<&'a Comparison> {
        let rows = self.rows_by_candidate.get(&(key.workload, key.candidate))?;
        let rows = rows
            .iter()
            .copied()
            .filter(|row| PairKey::from_row(row) == key);
        let identical_row = || {
            rows.clone()
                .exactly_one()
                .ok()
                .filter(|row| row.verdict == Verdict::Identical)
        };
        rows.clone()
            .find(|row| row.quantity == *quantity)
            .or_else(identical_row)
    }

    /// The good and the bad endpoint of a search for `symptom` in `row`.
    pub(super) fn get_search_endpoints(
        &self,
        row: &Comparison,
        symptom: Symptom,
    ) -> [BuildEndpoint; 2] {
        let [baseline, candidate] = BuildEndpoint::from_comparison(row, self.get_endpoint);
        [
            self.last_good
                .get_good_endpoint(row, symptom)
                .cloned()
                .unwrap_or(baseline),
            candidate,
        ]
    }
}

/// A slowdown counts even if the output differs too.
pub(super) fn has_symptom(row: &Comparison, symptom: Symptom) -> bool {
    match symptom {
        Symptom::Speed => row.timing == Verdict::Regressed && row.verdict <= Verdict::WrongOutput,
        Symptom::WrongOutput => row.verdict == Verdict::WrongOutput,
        Symptom::Timeout | Symptom::RunFailure | Symptom::BuildFailure => false,
    }
}

/// The confidence interval of the slowdown ratio of `row`.
pub(super) fn get_slowdown_interval(row: &Comparison) -> [f64; 2] {
    let [low, high] = row.estimate.map_or([1.0; 2], |estimate| estimate.interval);
    if row.better == MetricDirection::Higher {
        [1.0 / high, 1.0 / low]
    } else {
        [low, high]
    }
}
