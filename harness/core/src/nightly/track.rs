//! Updates a suite's regressions with the results of a new run.

use std::collections::HashMap;

use itertools::Itertools;
use jiff::Timestamp;

use super::observation::{PairKey, get_slowdown_interval, has_symptom};
use super::status::{CaseStatus, GROWTH_FACTOR, get_series_key};
use super::{
    BuildEndpoint, Regression, RegressionCase, RegressionCause, RegressionCauseKind, RunObservation,
};
use crate::model::{Axis, CellResult, Comparison, Quantity, Run, Symptom, Verdict};

/// The open cases that the run reproduces, by pair, quantity and verdict.
type PresentCases<'a> = HashMap<(PairKey<'a>, &'a Quantity, Verdict), RegressionCase>;

/// Updates `regressions`, those of the suite that have open cases, and appends new ones without an
/// id.
pub fn track_regressions(
    regressions: &mut Vec<Regression>,
    observation: &RunObservation,
    now: Timestamp,
) {
    let present_cases = update_cases(regressions, observation);
    let parts = regressions
        .iter_mut()
        .flat_map(Regression::split_ended_symptoms)
        .collect_vec();
    regressions.extend(parts);
    for regression in regressions.iter_mut() {
        regression.close_if_no_case_is_open(now);
    }
    let new_cases = find_new_cases(regressions, observation, &present_cases);
    // If both the toolchain and the source of a cell changed, the source is the cause when cells
    // with another toolchain are affected too.
    let cause_counts = new_cases
        .iter()
        .filter_map(|new_case| Some((new_case.source_cause.clone()?, new_case.cause.clone())))
        .unique()
        .counts_by(|(source_cause, _)| source_cause);
    for new_case in new_cases {
        let cause = match new_case.source_cause {
            Some(source_cause) if cause_counts[&source_cause] > 1 => source_cause,
            _ => new_case.cause,
        };
        add_case(regressions, observation.run, cause, new_case.case, now);
    }
    for regression in regressions {
        regression.sort_cases();
    }
}

/// The slowdowns, wrong outputs and failures of the run that no open case covers.
fn find_new_cases(
    regressions: &[Regression],
    observation: &RunObservation,
    present_cases: &PresentCases,
) -> Vec<NewCase> {
    let mut new_cases = Vec::new();
    for row in &observation.run.comparisons {
        for symptom in [Symptom::Speed, Symptom::WrongOutput] {
            if has_symptom(row, symptom)
                && let Some(mut new_case) = observation.create_case(row, symptom, present_cases)
            {
                new_case.case.has_other_output = row.verdict == Verdict::WrongOutput;
                new_cases.push(new_case);
            }
        }
    }
    for cell in &observation.run.cells {
        let is_open_failure = |case: &RegressionCase| {
            let row = &case.comparison;
            case.open
                && row.verdict == Verdict::Failed
                && row.workload == cell.workload
                && row.candidate == cell.label
        };
        let mut cases = regressions.iter().flat_map(|regression| &regression.cases);
        if cell.failure.is_some() && !cases.any(is_open_failure) {
            new_cases.extend(observation.create_failure_case(cell));
        }
    }
    new_cases
}

fn update_cases<'a>(
    regressions: &mut [Regression],
    observation: &RunObservation<'a>,
) -> PresentCases<'a> {
    let improved_series = observation.find_improved_series(regressions);
    let mut present_cases = PresentCases::new();
    for regression in regressions {
        for case in regression.cases.iter_mut().filter(|case| case.open) {
            case.has_improved |= improved_series.contains(&get_series_key(&case.comparison));
            match observation.get_case_status(case) {
                CaseStatus::Present(Some(row)) => {
                    case.has_improved = false;
                    case.reopened = false;
                    case.has_other_output = row.verdict == Verdict::WrongOutput;
                    present_cases.insert(
                        (
                            PairKey::from_row(row),
                            &row.quantity,
                            case.comparison.verdict,
                        ),
                        case.clone(),
                    );
                    let [_, candidate] = observation.get_search_endpoints(row, case.get_symptom());
                    case.latest = row.id;
                    case.latest_endpoint = candidate;
                }
                CaseStatus::Present(None) | CaseStatus::Unknown => {}
                CaseStatus::Superseded(_) if case.reopened => {}
                CaseStatus::Superseded(reason) => {
                    case.open = false;
                    case.superseded = Some(reason);
                }
                CaseStatus::Fixed => case.open = false,
            }
        }
    }
    present_cases
}

struct NewCase {
    case: RegressionCase,
    cause: RegressionCause,
    /// The cause if a change of the toolchain is ignored.
    source_cause: Option<RegressionCause>,
}

impl NewCase {
    /// `endpoints` are two builds of the same cell.
    fn from_change(case: RegressionCase, [old, new]: &[BuildEndpoint; 2]) -> NewCase {
        let source_cause = match &new.commit {
            Some(commit) if old.commit != new.commit => RegressionCause {
                kind: RegressionCauseKind::Commits,
                name: commit.clone(),
            },
            _ => RegressionCause {
                kind: RegressionCauseKind::Change,
                name: String::new(),
            },
        };
        if old.identity == new.identity {
            return NewCase {
                case,
                cause: source_cause.clone(),
                source_cause: Some(source_cause),
            };
        }
        let is_same_commit = new.commit.is_some() && old.commit == new.commit;
        let cause = RegressionCause {
            kind: RegressionCauseKind::Toolchain,
            name: new.toolchain.clone(),
        };
        NewCase {
            case,
            cause,
            source_cause: (!is_same_commit).then_some(source_cause),
        }
    }
}

/// Adds `case` to the regression with its cause, or opens one.
fn add_case(
    regressions: &mut Vec<Regression>,
    run: &Run,
    cause: RegressionCause,
    case: RegressionCase,
    now: Timestamp,
) {
    // A kernel that an existing cause did not affect before is a new regression, and so is a grown
    // slowdown.
    let has_same_subject =
        |old: &RegressionCase| old.open && old.get_subject() == case.get_subject();
    let is_repeat = |regression: &Regression| {
        cause.kind != RegressionCauseKind::Change
            && case.prior_ratio.is_none()
            && regression.cases.iter().any(has_same_subject)
    };
    let is_match = |regression: &Regression| regression.run == run.run || is_repeat(regression);
    match regressions
        .iter_mut()
        .find(|regression| regression.cause == cause && is_match(regression))
    {
        Some(regression) => regression.cases.push(case),
        None => regressions.push(Regression::new(run, cause, case, now)),
    }
}

fn get_verdict(symptom: Symptom) -> Verdict {
    if symptom == Symptom::Speed {
        Verdict::Regressed
    } else {
        Verdict::WrongOutput
    }
}

impl<'a> RunObservation<'a> {
    /// `None` if an open case already covers `symptom` in `row`.
    fn create_case(
        &self,
        row: &'a Comparison,
        symptom: Symptom,
        present_cases: &PresentCases,
    ) -> Option<NewCase> {
        let comparison = Comparison {
            verdict: get_verdict(symptom),
            ..row.clone()
        };
        let endpoints = self.get_search_endpoints(row, symptom);
        if let Some(earlier) =
            present_cases.get(&(PairKey::from_row(row), &row.quantity, comparison.verdict))
        {
            let has_grown = symptom == Symptom::Speed
                && earlier.endpoints[1] != endpoints[1]
                && get_slowdown_interval(row)[0]
                    > get_slowdown_interval(&earlier.comparison)[1] * GROWTH_FACTOR;
            let [_, candidate] = endpoints;
            let endpoints = [earlier.latest_endpoint.clone(), candidate];
            let case = RegressionCase::new(
                &comparison,
                endpoints.clone(),
                Some(earlier.comparison.slowdown_ratio()),
            );
            return has_grown.then(|| NewCase::from_change(case, &endpoints));
        }
        let case = RegressionCase::new(&comparison, endpoints, None);
        let sources = std::iter::successors(Some(row), |row| {
            self.find_source_row(row, symptom, present_cases)
        });
        let source = sources.take(self.cells.len() + 1).last()?;
        let source_endpoints = self.get_search_endpoints(source, symptom);
        let cause = match source.axis {
            Axis::History | Axis::Revision => {
                return Some(NewCase::from_change(case, &source_endpoints));
            }
            Axis::Toolchain => RegressionCause {
                kind: RegressionCauseKind::Toolchain,
                name: source_endpoints[1].toolchain.clone(),
            },
            _ => {
                let cells = crate::advice::find_cells(self.run, source);
                let setting = cells.and_then(|[baseline, candidate]| {
                    candidate
                        .axes
                        .iter()
                        .find(|(axis, name)| baseline.axes.get(*axis) != Some(name))
                });
                let name = setting.map_or_else(
                    || source.candidate.clone(),
                    |(axis, name)| format!("{axis} {name}"),
                );
                RegressionCause {
                    kind: RegressionCauseKind::Setting,
                    name,
                }
            }
        };
        Some(NewCase {
            case,
            cause,
            source_cause: None,
        })
    }

    /// `None` unless the cell worked before, and its commit or toolchain has changed since.
    fn create_failure_case(&self, cell: &CellResult) -> Option<NewCase> {
        let good = self
            .last_good
            .get_last_finished(&cell.workload, &cell.label)?
            .clone();
        let identity = Some(cell.toolchain_identity?);
        let toolchain = cell
            .axes
            .get("toolchain")
            .filter(|_| identity != good.identity)
            .unwrap_or(&good.toolchain);
        let bad = BuildEndpoint {
            artifact: cell.artifact.clone(),
            toolchain: toolchain.clone(),
            identity,
            commit: cell.commit.clone(),
        };
        let labels = ["the last good run", &cell.label];
        let comparison = Comparison {
            axis: Axis::History,
            notes: cell
                .failure
                .iter()
                .map(|failure| failure.reason.clone())
                .collect(),
            ..Comparison::new(
                &cell.workload,
                Quantity::program_time(),
                labels,
                Verdict::Failed,
            )
        };
        let endpoints = [good, bad];
        let new_case = NewCase::from_change(
            RegressionCase::new(&comparison, endpoints.clone(), None),
            &endpoints,
        );
        (new_case.cause.kind != RegressionCauseKind::Change).then_some(new_case)
    }

    /// The comparison that explains `row`: its candidate changed in this run, or equals the
    /// previous release.
    fn find_source_row(
        &self,
        row: &Comparison,
        symptom: Symptom,
        present_cases: &PresentCases,
    ) -> Option<&'a Comparison> {
        let candidate_rows = self
            .rows_by_candidate
            .get(&(&*row.workload, &*row.candidate))
            .filter(|_| row.axis != Axis::History)?;
        let find_bad_row = |baseline, candidate| {
            let key = PairKey {
                workload: &row.workload,
                baseline,
                candidate,
            };
            self.find_row(key, &row.quantity)
                .filter(|other| has_symptom(other, symptom))
        };
        let is_new = |history_row: &&'a Comparison| {
            self.create_case(history_row, symptom, present_cases)
                .is_some()
        };
        let find_inherited = |step: &&'a Comparison| {
            let step_row = self.find_row(PairKey::from_row(step), &row.quantity)?;
            let is_unchanged_step = step_row.verdict > Verdict::WrongOutput
                && step.axis == Axis::Toolchain
                && row.axis == step.axis;
            find_bad_row(Some(&*row.baseline), &step.baseline).filter(|_| is_unchanged_step)
        };
        find_bad_row(None, &row.candidate)
            .filter(is_new)
            .or_else(|| candidate_rows.iter().find_map(find_inherited))
    }
}
