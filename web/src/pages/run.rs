//! The list of runs, and one run: its heat map, comparisons and cells.

use askama::Template;
use itertools::Itertools;
use perfbisect_core::model::{CellResult, Comparison, Metric, Quantity, Run, RunId, Verdict};
use perfbisect_core::sweep::{Sweep, compute_sweeps};
use perfbisect_engine::store::{RunSummary, Store};
use serde_json::json;

use super::heat_map::HeatMap;
use super::run_filter::{FilterChoice, RunFilter};
use super::sweep;
use crate::display;
use crate::display::{
    DisplayComparison, DisplayEstimate, DisplayNumber, DisplayTime, DisplayVerdict,
};
use crate::request::{HandlerResult, HtmlPage, PAGE_SIZE, Pager, RequestContext};

const MAX_FAILED_CELLS: usize = 20;
const MAX_SWEEPS: usize = 6;

#[derive(Template)]
#[template(path = "run_list.html")]
struct RunListPage<'a> {
    runs: &'a [RunSummary],
    active_runs: Vec<RunId>,
    pager: Pager,
}

impl HtmlPage for RunListPage<'_> {
    fn format_title(&self) -> String {
        "Runs".into()
    }
}

pub(crate) fn list_runs(request: &RequestContext, store: &Store) -> HandlerResult {
    let runs = store.list_runs(request.parse_cursor()?, PAGE_SIZE)?;
    let active_runs = find_active_runs(store, &runs)?;
    request.respond_with(&json!({"runs": runs}), || {
        Ok(RunListPage {
            runs: &runs,
            active_runs,
            pager: request.create_cursor_pager(runs.iter().map(|run| run.head.run)),
        })
    })
}

/// Those of `runs` that are in progress. Any other unfinished run was interrupted.
pub(crate) fn find_active_runs(
    store: &Store,
    runs: &[RunSummary],
) -> perfbisect_system::Result<Vec<RunId>> {
    let unfinished = runs
        .iter()
        .filter(|run| !run.head.finished)
        .map(|run| run.head.run);
    unfinished
        .map(|run| Ok(store.is_run_in_progress(run)?.then_some(run)))
        .flatten_ok()
        .collect()
}

#[derive(Template)]
#[template(path = "run.html")]
pub(crate) struct RunPage<'a> {
    /// `None` in a standalone report, which has no links and no filters.
    request: Option<&'a RequestContext>,
    pub run: &'a Run,
    is_in_progress: bool,
    filter: RunFilter,
    choices: Vec<FilterChoice<'a>>,
    verdicts: Vec<(Verdict, usize)>,
    heat_map: Option<HeatMap<'a>>,
    sweeps: Vec<Sweep>,
    rows: Vec<&'a Comparison>,
    /// The comparisons that have a section in a standalone report.
    detailed: Vec<&'a Comparison>,
    failed_cells: Vec<&'a CellResult>,
    cells: Vec<&'a CellResult>,
    row_pager: Pager,
    cell_pager: Pager,
}

impl HtmlPage for RunPage<'_> {
    fn format_title(&self) -> String {
        format!("Run {}: {}", self.run.run, self.run.suite)
    }
}

pub(crate) fn get_run(request: &RequestContext, store: &Store) -> HandlerResult {
    let run: Run = request.load_resource("run", |id| store.get_run(id))?;
    request.respond_with(&run, || {
        let offset = request.parse_offset()?;
        let mut page = RunPage::new(&run, request.parse_query()?);
        page.row_pager = request.create_offset_pager(offset, page.rows.len() as u32);
        page.cell_pager = request.create_offset_pager(offset, page.cells.len() as u32);
        page.rows = page
            .rows
            .into_iter()
            .skip(offset as usize)
            .take(PAGE_SIZE as usize)
            .collect();
        page.cells = page
            .cells
            .into_iter()
            .skip(offset as usize)
            .take(PAGE_SIZE as usize)
            .collect();
        Ok(RunPage {
            request: Some(request),
            is_in_progress: store.is_run_in_progress(run.run)?,
            ..page
        })
    })
}

impl<'a> RunPage<'a> {
    pub(crate) fn for_report(run: &'a Run, detailed: Vec<&'a Comparison>) -> RunPage<'a> {
        RunPage {
            detailed,
            ..RunPage::new(run, RunFilter::default())
        }
    }

    fn new(run: &'a Run, filter: RunFilter) -> RunPage<'a> {
        let mut rows = filter.select_comparisons(run);
        let verdict_counts = rows.iter().counts_by(|comparison| comparison.verdict);
        rows.retain(|comparison| filter.matches_verdict(comparison));
        let cells = filter.select_cells(run, &rows);
        let mut sweeps = compute_sweeps(run);
        sweeps.retain(|sweep| sweep.setting.starts_with(&filter.toolchain));
        sweeps.truncate(MAX_SWEEPS);
        let failed_cells = cells.iter().copied().filter(|cell| cell.failure.is_some());
        RunPage {
            request: None,
            is_in_progress: false,
            run,
            choices: filter.list_choices(run),
            verdicts: verdict_counts.into_iter().sorted().collect(),
            heat_map: HeatMap::new(&rows, &run.cells),
            sweeps,
            failed_cells: failed_cells.take(MAX_FAILED_CELLS).collect(),
            rows,
            detailed: Vec::new(),
            cells,
            row_pager: Pager::default(),
            cell_pager: Pager::default(),
            filter,
        }
    }

    /// Empty if there is no page or section for `comparison`.
    fn get_comparison_url(&self, comparison: &Comparison) -> String {
        let get_section_url = || {
            self.detailed
                .iter()
                .position(|other| std::ptr::eq(*other, comparison))
                .map(|index| format!("#comparison-{index}"))
        };
        self.request
            .map(|_| comparison.get_url())
            .or_else(get_section_url)
            .unwrap_or_default()
    }

    fn get_filter_url(&self, name: &str, value: &str) -> String {
        self.request
            .map(|request| request.get_url_with(&[(name, value)]))
            .unwrap_or_default()
    }

    fn get_cell_url(&self, cell: &CellResult) -> String {
        self.request
            .map(|_| display::format_cell_url(self.run.run, &cell.workload, &cell.label))
            .unwrap_or_default()
    }

    /// The metrics of which any listed cell has a value.
    fn list_metrics(&self) -> Vec<Metric> {
        let metrics = [
            Metric::TIME,
            Metric::COMPILE_TIME,
            Metric::CODE_SIZE,
            Metric::PEAK_MEMORY,
            Metric::REGISTERS,
            Metric::SPILL_BYTES,
        ];
        metrics
            .into_iter()
            .filter(|metric| {
                self.cells
                    .iter()
                    .any(|cell| !self.format_figure(cell, metric).is_empty())
            })
            .collect()
    }

    fn format_figure(&self, cell: &CellResult, metric: &Metric) -> String {
        let value = if *metric == Metric::TIME {
            cell.readings
                .iter()
                .find(|reading| reading.quantity == Quantity::program_time())
                .map(|reading| reading.value)
        } else if [Metric::REGISTERS, Metric::SPILL_BYTES].contains(metric) {
            cell.kernels
                .values()
                .filter_map(|figures| figures.get(metric.name()).copied())
                .reduce(f64::max)
        } else {
            cell.figures.get(metric.name()).copied()
        };
        value
            .map(|value| metric.format_value(value))
            .unwrap_or_default()
    }
}
