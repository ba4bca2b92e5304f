//! `perfbisect compare`: compares the cells of two runs.

use itertools::Itertools;
use perfbisect_core::history::{
    CellMatch, CellMatches, NamedRun, UnpairedResult, UnpairedTest, match_cells, select_threshold,
};
use perfbisect_core::model::{
    Axis, CellResult, Quantity, Run, RunId, Thresholds, sort_by_severity,
};
use perfbisect_system::{Error, Result};

use super::launch::LaunchSettings;
use crate::Engine;
use crate::compare::{ArtifactPair, SamplingOptions};

pub struct CompareRunsRequest<'a> {
    pub baseline: NamedRun<'a>,
    pub candidate: NamedRun<'a>,
    pub sampling: SamplingOptions,
    /// Treat both runs as measured on one machine.
    pub assume_same_machine: bool,
    /// The command line to record in the result.
    pub command: String,
}

/// Compares two runs, and stores the result as a run.
///
/// Cells whose artifacts are both in the store are timed again, interleaved. The others are
/// compared by their stored readings, and get a verdict only if those come from the same machine.
pub fn compare_runs(engine: &Engine, request: &CompareRunsRequest) -> Result<Run> {
    let started = jiff::Timestamp::now();
    let CompareRunsRequest {
        baseline,
        candidate,
        sampling,
        ..
    } = request;
    let run_names = format!("{} and {}", baseline.name, candidate.name);
    let CellMatches { matches, mut notes } = match_cells(*baseline, *candidate);
    if matches.is_empty() {
        let error = Error::input(format!("{run_names} have no cell in common"));
        return Err(error.hint(notes.join("\n")));
    }

    let mut artifact_pairs = Vec::new();
    let mut unpaired_matches = Vec::new();
    let mut unpaired_count = 0;
    for cell_match in &matches {
        if let Some(pair) = load_artifact_pair(engine, cell_match)? {
            artifact_pairs.push(pair);
        } else {
            unpaired_matches.push(cell_match);
            unpaired_count += cell_match.cells[0].readings.len();
        }
    }
    let mut comparisons = engine.compare_pairs(&artifact_pairs, sampling)?.concat();
    let comparison_count = comparisons.len() + unpaired_count;
    for cell_match in unpaired_matches {
        let result = compare_unpaired(engine, request, cell_match, comparison_count);
        comparisons.extend(result.rows);
        notes.extend(result.notes);
    }
    if comparisons.is_empty() {
        let scope = match &sampling.scope {
            Some(scope) => format!(" named {scope}"),
            None => String::new(),
        };
        return Err(Error::input(format!(
            "{run_names} have no measurement{scope} in common"
        )));
    }
    sort_by_severity(&mut comparisons);

    let machine = if artifact_pairs.is_empty() {
        &candidate.run.machine
    } else {
        engine.get_machine()
    };
    let mut run = Run {
        run: RunId::default(),
        suite: candidate.run.suite.clone(),
        target: candidate.run.target.clone(),
        command: request.command.clone(),
        started,
        finished: true,
        machine: machine.clone(),
        comparisons,
        cells: list_relabelled_cells(&matches),
        notes,
        cost: engine.get_cost(),
    };
    engine.get_store()?.save_run(&mut run)?;
    Ok(run)
}

/// `None` unless both artifacts are in the store and were launched with the same command.
fn load_artifact_pair(engine: &Engine, cell_match: &CellMatch) -> Result<Option<ArtifactPair>> {
    let launches = cell_match
        .cells
        .map(|cell| LaunchSettings::load_for_cell(engine, cell).zip(cell.artifact.as_ref()));
    let [
        Some((baseline_launch, baseline_id)),
        Some((launch, candidate_id)),
    ] = launches
    else {
        return Ok(None);
    };
    if baseline_launch.command_digest() != launch.command_digest() {
        return Ok(None);
    }
    let [baseline_label, candidate_label] = cell_match.labels.clone();
    let baseline = launch.load_artifact(engine, baseline_id, baseline_label)?;
    let candidate = launch.load_artifact(engine, candidate_id, candidate_label)?;
    Ok(baseline
        .zip(candidate)
        .map(|(baseline, candidate)| ArtifactPair {
            baseline,
            candidate,
            axis: Axis::History,
        }))
}

fn compare_unpaired(
    engine: &Engine,
    request: &CompareRunsRequest,
    cell_match: &CellMatch,
    comparison_count: usize,
) -> UnpairedResult {
    let [baseline_cell, candidate_cell] = cell_match.cells;
    let baseline_run = request.baseline.run;
    let candidate_run = request.candidate.run;
    let get_threshold = |quantity: &Quantity| {
        request
            .sampling
            .threshold
            .or_else(|| find_threshold(engine, candidate_run, candidate_cell, quantity))
            .or_else(|| find_threshold(engine, baseline_run, baseline_cell, quantity))
            .unwrap_or(select_threshold(Thresholds::default(), quantity))
    };
    let test = UnpairedTest {
        cell_match,
        scope: request.sampling.scope.as_deref(),
        comparison_count,
        get_threshold: &get_threshold,
    };
    let mut result = test.compare_readings();
    if !request.assume_same_machine {
        result.require_same_machine([
            baseline_cell
                .machine
                .as_ref()
                .unwrap_or(&baseline_run.machine),
            candidate_cell
                .machine
                .as_ref()
                .unwrap_or(&candidate_run.machine),
        ]);
    }
    result
}

/// The threshold that the workload of `cell` had in `run`. Runs of earlier releases keep it only in
/// their comparisons and artifacts.
fn find_threshold(
    engine: &Engine,
    run: &Run,
    cell: &CellResult,
    quantity: &Quantity,
) -> Option<f64> {
    let load_thresholds = || {
        Some(
            LaunchSettings::load_for_cell(engine, cell)?
                .workload
                .thresholds,
        )
    };
    if let Some(thresholds) = cell.thresholds.or_else(load_thresholds) {
        return Some(select_threshold(thresholds, quantity));
    }
    run.comparisons
        .iter()
        .filter(|row| row.workload == cell.workload && row.quantity == *quantity)
        .map(|row| row.threshold)
        .find(|threshold| *threshold > 0.0)
}

/// The cells of `matches` under their qualified labels, without readings and notes.
fn list_relabelled_cells(matches: &[CellMatch]) -> Vec<CellResult> {
    let mut cells = Vec::new();
    for cell_match in matches {
        let [_, candidate] = cell_match.cells;
        for (cell, label) in cell_match.cells.into_iter().zip(&cell_match.labels) {
            cells.push(CellResult {
                workload: candidate.workload.clone(),
                label: label.clone(),
                readings: Vec::new(),
                notes: Vec::new(),
                ..cell.clone()
            });
        }
    }
    cells
        .into_iter()
        .unique_by(|cell| (cell.workload.clone(), cell.label.clone()))
        .collect()
}
