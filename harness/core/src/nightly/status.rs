//! The status of an open case in a new run.

use std::collections::HashSet;

use super::last_good::get_anchor_id;
use super::observation::{PairKey, get_slowdown_interval, has_symptom};
use super::{Regression, RegressionCase, RunObservation};
use crate::model::{Axis, Comparison, Quantity, Symptom, Verdict};

/// A known regression that grows by this factor, beyond both intervals, has a second cause.
pub(super) const GROWTH_FACTOR: f64 = 1.1;

pub(super) enum CaseStatus<'a> {
    /// With the row that reproduces the case, unless the cell failed.
    Present(Option<&'a Comparison>),
    /// The run failed or was inconclusive.
    Unknown,
    Fixed,
    /// No longer measured, for this reason, although there is no evidence of a fix.
    Superseded(String),
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct SeriesKey {
    workload: String,
    label: String,
    quantity: Quantity,
}

/// The series of the candidate of `row`.
pub(super) fn get_series_key(row: &Comparison) -> SeriesKey {
    SeriesKey {
        workload: row.workload.clone(),
        label: row.candidate.clone(),
        quantity: row.quantity.clone(),
    }
}

impl<'a> RunObservation<'a> {
    /// The series that are faster than their anchor, or faster than when one of `regressions` was
    /// opened.
    pub(super) fn find_improved_series(&self, regressions: &[Regression]) -> HashSet<SeriesKey> {
        let cases = regressions.iter().flat_map(|regression| &regression.cases);
        let slow_rows = cases
            .filter(|case| case.open && case.get_symptom() == Symptom::Speed)
            .map(|case| &case.comparison);
        let recovered_rows = slow_rows.filter(|old_row| {
            self.find_row(PairKey::from_row(old_row), &old_row.quantity)
                .is_some_and(|row| {
                    row.estimate.is_some()
                        && get_anchor_id(row) == get_anchor_id(old_row)
                        && get_slowdown_interval(row)[1] < get_slowdown_interval(old_row)[0]
                })
        });
        let improved_rows = self
            .run
            .comparisons
            .iter()
            .filter(|row| row.timing == Verdict::Improved);
        improved_rows
            .chain(recovered_rows)
            .filter(|row| row.axis == Axis::History)
            .map(get_series_key)
            .collect()
    }

    pub(super) fn get_case_status(&self, case: &RegressionCase) -> CaseStatus<'a> {
        let old_row = &case.comparison;
        let key = PairKey::from_row(old_row);
        for label in key.baseline.into_iter().chain([key.candidate]) {
            match self.cells.get(&(key.workload, label)) {
                None => {
                    return CaseStatus::Superseded(format!(
                        "the suite no longer has {} {label}",
                        key.workload
                    ));
                }
                Some(cell) if cell.failure.is_none() => {}
                Some(_) if case.get_symptom() == Symptom::RunFailure => {
                    return CaseStatus::Present(None);
                }
                Some(_) => return CaseStatus::Unknown,
            }
        }
        if case.get_symptom() == Symptom::RunFailure {
            return CaseStatus::Fixed;
        }
        let restart_reason = self
            .restart_reasons
            .get(&(key.workload, key.candidate))
            .filter(|_| key.baseline.is_none());
        let restarted = restart_reason
            .map(|reason| CaseStatus::Superseded(format!("series restarted: {reason}")));
        let Some(row) = self
            .find_row(key, &old_row.quantity)
            .filter(|row| row.verdict != Verdict::Removed)
        else {
            return restarted.unwrap_or_else(|| self.get_uncompared_status(old_row));
        };
        if get_anchor_id(row) != get_anchor_id(old_row) {
            let is_faster =
                case.get_symptom() == Symptom::Speed && row.verdict == Verdict::Improved;
            if is_faster && has_recovered(case, row.slowdown_ratio() * old_row.slowdown_ratio()) {
                return CaseStatus::Fixed;
            }
            return CaseStatus::Superseded(format!(
                "{} is now compared with {}",
                row.candidate, row.baseline
            ));
        }
        match row.verdict {
            Verdict::Failed => CaseStatus::Unknown,
            _ if case.get_symptom() == Symptom::Speed => self.get_slowdown_status(case, row),
            Verdict::WrongOutput => CaseStatus::Present(Some(row)),
            _ => restarted.unwrap_or_else(|| self.get_agreement_status(key, row)),
        }
    }

    /// The status of a case if the run has no row that corresponds to `old_row`.
    fn get_uncompared_status(&self, old_row: &Comparison) -> CaseStatus<'a> {
        let key = PairKey::from_row(old_row);
        let cell = self.cells[&(key.workload, key.candidate)];
        // The anchor itself is not compared again if a run outside the service has already
        // reported it.
        if get_anchor_id(old_row).is_some_and(|id| cell.artifact.as_ref() == Some(id)) {
            return CaseStatus::Fixed;
        }
        let Comparison {
            workload,
            quantity,
            baseline,
            candidate,
            ..
        } = old_row;
        if !self.rows_by_pair.contains_key(&key) {
            CaseStatus::Superseded(format!("{candidate} is no longer compared with {baseline}"))
        } else if cell
            .readings
            .iter()
            .any(|reading| reading.quantity == *quantity)
        {
            CaseStatus::Unknown
        } else {
            CaseStatus::Superseded(format!("{workload} no longer has {quantity}"))
        }
    }

    fn get_slowdown_status(&self, case: &RegressionCase, row: &'a Comparison) -> CaseStatus<'a> {
        let exceeds_prior_ratio = case
            .prior_ratio
            .is_none_or(|prior_ratio| row.slowdown_ratio() > prior_ratio * GROWTH_FACTOR.sqrt());
        if has_symptom(row, Symptom::Speed) && exceeds_prior_ratio {
            return CaseStatus::Present(Some(row));
        }
        // A build whose output has just become wrong may be fast only because it skips work.
        let is_newly_wrong = row.verdict == Verdict::WrongOutput && !case.has_other_output;
        if is_newly_wrong || [row.verdict, row.timing].contains(&Verdict::Inconclusive) {
            return CaseStatus::Unknown;
        }
        if !has_recovered(case, row.slowdown_ratio()) {
            return CaseStatus::Superseded(format!(
                "its ratio of {:.3}x is now within the threshold",
                row.slowdown_ratio()
            ));
        }
        let Some(baseline) = PairKey::from_row(row).baseline else {
            return CaseStatus::Fixed;
        };
        let get_timing = |label| {
            self.find_history_row(row, label)
                .map(|history_row| history_row.timing)
        };
        let is_baseline_slower = get_timing(baseline) == Some(Verdict::Regressed);
        match get_timing(&row.candidate) {
            _ if case.has_improved => CaseStatus::Fixed,
            Some(Verdict::Inconclusive) => CaseStatus::Unknown,
            _ if is_baseline_slower => CaseStatus::Superseded(format!(
                "its baseline {baseline} got slower; {} is no faster",
                row.candidate
            )),
            _ => CaseStatus::Superseded(format!(
                "the two cells no longer differ, but {} is no faster",
                row.candidate
            )),
        }
    }

    /// The outputs of baseline and candidate agree again. That is not a fix if only the baseline's
    /// output changed.
    fn get_agreement_status(&self, key: PairKey, row: &Comparison) -> CaseStatus<'a> {
        let get_verdict = |label| {
            self.find_history_row(row, label)
                .map(|history_row| history_row.verdict)
        };
        match key
            .baseline
            .filter(|baseline| get_verdict(baseline) == Some(Verdict::WrongOutput))
        {
            Some(baseline) => {
                CaseStatus::Superseded(format!("the output of its baseline {baseline} changed"))
            }
            None => CaseStatus::Fixed,
        }
    }

    /// The comparison of the cell `label` with its anchor, for the workload and quantity of `row`.
    fn find_history_row(&self, row: &Comparison, label: &str) -> Option<&'a Comparison> {
        self.find_row(
            PairKey {
                workload: &row.workload,
                baseline: None,
                candidate: label,
            },
            &row.quantity,
        )
    }
}

/// True if at `slowdown_ratio`, at least half of the case's own slowdown is gone, on a logarithmic
/// scale.
fn has_recovered(case: &RegressionCase, slowdown_ratio: f64) -> bool {
    slowdown_ratio / case.prior_ratio.unwrap_or(1.0) < case.slowdown_ratio().sqrt()
}
