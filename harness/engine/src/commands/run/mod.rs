//! `perfbisect run`: builds a matrix, compares its cells and stores the results.

mod against;
mod cells;
pub(crate) mod compile_times;
mod matrix;
mod untracked_inputs;

use std::collections::BTreeMap;
use std::path::PathBuf;

use itertools::Itertools;
use perfbisect_core::config::Overrides;
use perfbisect_core::model::{Cost, Run, RunId, sort_by_severity};
use perfbisect_system::Result;
use perfbisect_system::events::Event;

use self::against::RevisionBaselines;
pub(crate) use self::matrix::select_pairs;
use self::matrix::{BuiltMatrix, ResolvedVariant, set_revision};
use crate::Engine;
use crate::commands::history::RunAnchors;
use crate::compare::{CounterSelection, SamplingOptions};
use crate::target::Target;

#[derive(Debug, Clone)]
pub struct RunRequest {
    pub target: PathBuf,
    /// Replaces the suite's name, which selects a separate history.
    pub suite: Option<String>,
    /// Empty for all.
    pub workloads: Vec<String>,
    pub overrides: Overrides,
    /// Builds this revision, with its own suite file, instead of the workloads as they are.
    pub revision: Option<String>,
    /// Replaces `revision` for the source of the named workloads, which may be in other
    /// repositories.
    pub workload_revisions: BTreeMap<String, String>,
    /// Compares each cell with itself at this revision, instead of with the other cells.
    pub against: Option<String>,
    /// Replaces the suite's budget.
    pub budget: Option<f64>,
    pub sampling: SamplingOptions,
    /// How many uncached builds give each cell's compile time. By default only a sweep's cells are
    /// built again.
    pub compile_runs: Option<usize>,
    /// The command line, which is stored with the run.
    pub command: String,
}

impl RunRequest {
    /// The whole suite, as it is written.
    pub fn new(target: PathBuf, command: String) -> RunRequest {
        RunRequest {
            target,
            suite: None,
            workloads: Vec::new(),
            overrides: Overrides::default(),
            revision: None,
            workload_revisions: BTreeMap::new(),
            against: None,
            budget: None,
            compile_runs: None,
            sampling: SamplingOptions {
                counters: CounterSelection::Changed,
                ..SamplingOptions::default()
            },
            command,
        }
    }

    /// The revision to build the workload `workload_name` at; `None` for its source as it is.
    fn get_revision(&self, workload_name: &str) -> Option<&String> {
        self.workload_revisions
            .get(workload_name)
            .or(self.revision.as_ref())
    }
}

pub fn run_suite(engine: &Engine, request: &RunRequest) -> Result<Run> {
    let mut target = match &request.revision {
        Some(revision) => Target::open_at(engine, &request.target, revision)?,
        None => Target::open(engine, &request.target)?,
    };
    target.apply_selection(&request.workloads, &request.overrides)?;
    let engine = target.engine();
    let mut cells = target.list_cells()?;
    let store = engine.get_store()?;
    let mut run = create_run(&target, request);
    let mut baselines = match &request.against {
        Some(revision) => Some(RevisionBaselines::resolve_revisions(
            engine, &target, request, revision,
        )?),
        None => None,
    };
    let mut variants: Vec<_> = cells
        .iter()
        .map(|cell| {
            set_revision(
                target.resolve_variant(cell),
                request.get_revision(&cell.workload.name),
            )
        })
        .try_collect()?;
    let pairs = match &mut baselines {
        Some(baselines) => baselines.add_cells(&target, &mut cells, &mut variants)?,
        None => select_pairs(&cells, variants.iter().map(|variant| variant.as_ref().ok())),
    };
    let mut matrix = BuiltMatrix::build(engine, cells, variants, pairs)?;
    compile_times::measure_compile_times(
        engine,
        &matrix.cells,
        &mut matrix.builds,
        request.compile_runs,
    )?;
    store.save_run(&mut run)?;
    engine.emit_event(Event::RunStarted(run.run));

    let budget = request.budget.or(target.suite.budget);
    let sampling = SamplingOptions {
        budget: budget.unwrap_or(request.sampling.budget),
        ..request.sampling.clone()
    };
    if baselines.is_some() {
        untracked_inputs::minimize_inputs(engine, &mut matrix.builds, &matrix.pairs, &sampling)?;
    }
    let mut plan = matrix.plan_measurements();
    let is_recorded = request.against.is_none();
    let mut anchors = RunAnchors::load_anchors(
        engine,
        &run,
        is_recorded,
        &matrix.cells,
        &plan.artifact_indices,
        &plan.artifacts,
    )?;
    anchors.add_anchor_pairs(&mut plan.artifacts, &mut plan.pairs);
    let measurements = engine.measure_artifacts(&plan.artifacts, &plan.pairs, &sampling)?;

    run.cells = matrix.create_cell_results(engine, &plan, &measurements.sides);
    if let Some(side) = measurements.sides.first() {
        run.machine = side.machine.clone();
    }
    // A cell names its machine only if that differs from the run's.
    for cell in &mut run.cells {
        cell.machine.take_if(|machine| *machine == run.machine);
    }
    run.comparisons = measurements.comparisons.into_iter().flatten().collect();
    run.comparisons.extend(plan.unbuilt_comparisons);
    if let Some(baselines) = baselines {
        baselines.annotate_comparisons(&mut run.comparisons);
    }
    let points = anchors.evaluate_run(engine, &mut run, &measurements.sides)?;
    sort_by_severity(&mut run.comparisons);
    run.notes = cells::extract_shared_notes(&mut run.cells);
    run.finished = true;
    run.cost = engine.get_cost();
    store.save_run(&mut run)?;
    points.save_for_run(engine, &run)?;
    Ok(run)
}

/// An unfinished run without results.
fn create_run(target: &Target, request: &RunRequest) -> Run {
    Run {
        run: RunId::default(),
        suite: request.suite.as_ref().unwrap_or(&target.suite.name).clone(),
        target: target.path.display().to_string(),
        command: request.command.clone(),
        started: jiff::Timestamp::now(),
        finished: false,
        machine: target.engine().get_machine().clone(),
        comparisons: Vec::new(),
        cells: Vec::new(),
        notes: Vec::new(),
        cost: Cost::default(),
    }
}
