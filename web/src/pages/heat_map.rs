//! The heat map of a run: a row for each workload, a column for each cell label, and the worst
//! comparison in each tile.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use perfbisect_core::model::{CellResult, Comparison, PROGRAM, Quantity, Verdict};

use crate::display::{self, DisplayComparison};

const MAX_ROWS: usize = 40;
const MAX_COLUMNS: usize = 40;
/// The slowdown ratios at which a tile's colour deepens: those that are displayed as 1.10 and 1.50.
const SEVERITY_RATIOS: [f64; 2] = [1.095, 1.495];
/// A tile's tooltip lists at most this many comparisons.
const MAX_TOOLTIP_LINES: usize = 4;

pub(super) struct HeatMap<'a> {
    /// The number of columns of each toolchain, and its name.
    pub groups: Vec<(usize, &'a str)>,
    pub columns: Vec<HeatMapColumn<'a>>,
    pub rows: Vec<HeatMapRow<'a>>,
    /// The rows or columns with the least severe verdicts were omitted.
    pub is_truncated: bool,
}

#[derive(Clone, Copy)]
pub(super) struct HeatMapColumn<'a> {
    label: &'a str,
    toolchain: &'a str,
    /// The part of `label` after `toolchain`.
    pub setting: &'a str,
}

pub(super) struct HeatMapRow<'a> {
    pub workload: &'a str,
    pub scope: String,
    pub tiles: Vec<HeatMapTile<'a>>,
}

#[derive(Default)]
pub(super) struct HeatMapTile<'a> {
    pub class: String,
    pub text: String,
    pub title: String,
    pub worst: Option<&'a Comparison>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct RowKey<'a> {
    workload: &'a str,
    /// `None` if the run has too many quantities for a row each.
    quantity: Option<&'a Quantity>,
}

/// The comparisons and the cells of a run, indexed by row and cell label.
struct TileIndex<'a> {
    /// Worst first.
    row_keys: Vec<RowKey<'a>>,
    comparisons: HashMap<(RowKey<'a>, &'a str), Vec<&'a Comparison>>,
    baselines: HashSet<(RowKey<'a>, &'a str)>,
    /// By workload and label.
    cells: HashMap<(&'a str, &'a str), &'a CellResult>,
}

impl<'a> HeatMap<'a> {
    /// `comparisons` must be sorted worst first.
    pub(super) fn new(
        comparisons: &[&'a Comparison],
        cells: &'a [CellResult],
    ) -> Option<HeatMap<'a>> {
        let index = TileIndex::new(comparisons, cells);
        let mut labels = index.list_labels(comparisons);
        let is_truncated = index.row_keys.len() > MAX_ROWS || labels.len() > MAX_COLUMNS;
        labels.truncate(MAX_COLUMNS);
        let columns = list_columns(comparisons, cells, &labels);
        if columns.is_empty() {
            return None;
        }
        let row_keys = &index.row_keys[..index.row_keys.len().min(MAX_ROWS)];
        let rows = group_adjacent(row_keys, |key| key.workload)
            .into_iter()
            .map(|key| HeatMapRow {
                workload: key.workload,
                scope: key
                    .quantity
                    .map(ToString::to_string)
                    .filter(|scope| scope != PROGRAM)
                    .unwrap_or_default(),
                tiles: columns
                    .iter()
                    .map(|column| index.create_tile(key, column.label))
                    .collect(),
            });
        Some(HeatMap {
            groups: columns
                .iter()
                .map(|column| column.toolchain)
                .dedup_with_count()
                .collect(),
            rows: rows.collect(),
            columns,
            is_truncated,
        })
    }
}

impl<'a> TileIndex<'a> {
    fn new(comparisons: &[&'a Comparison], cells: &'a [CellResult]) -> TileIndex<'a> {
        let has_row_per_quantity = comparisons
            .iter()
            .map(|comparison| (&comparison.workload, &comparison.quantity))
            .unique()
            .nth(MAX_ROWS)
            .is_none();
        let get_row_key = |comparison: &'a Comparison| RowKey {
            workload: &comparison.workload,
            quantity: has_row_per_quantity.then_some(&comparison.quantity),
        };
        let iter_comparisons = || comparisons.iter().copied();
        TileIndex {
            row_keys: iter_comparisons().map(get_row_key).unique().collect(),
            comparisons: iter_comparisons()
                .into_group_map_by(|comparison| (get_row_key(comparison), &*comparison.candidate)),
            baselines: iter_comparisons()
                .map(|comparison| (get_row_key(comparison), &*comparison.baseline))
                .collect(),
            cells: cells
                .iter()
                .map(|cell| ((&*cell.workload, &*cell.label), cell))
                .collect(),
        }
    }

    /// The labels of the cells in `comparisons`, in order of first occurrence.
    fn list_labels(&self, comparisons: &[&'a Comparison]) -> Vec<&'a str> {
        comparisons
            .iter()
            .flat_map(|row| {
                [
                    (&*row.workload, &*row.baseline),
                    (&*row.workload, &*row.candidate),
                ]
            })
            .filter_map(|key| self.cells.get(&key))
            .map(|cell| &*cell.label)
            .unique()
            .collect()
    }

    fn create_tile(&self, row_key: RowKey<'a>, label: &'a str) -> HeatMapTile<'a> {
        if let Some(comparisons) = self.comparisons.get(&(row_key, label)) {
            return HeatMapTile::from_comparisons(comparisons);
        }
        let mut tile = HeatMapTile::default();
        let Some(cell) = self.cells.get(&(row_key.workload, label)) else {
            return tile;
        };
        if let Some(failure) = &cell.failure {
            tile.class = "baseline-tile failed".into();
            tile.text = format!("{} failed", display::get_verdict_symbol(Verdict::Failed));
            tile.title = failure.reason.clone();
        } else if self.baselines.contains(&(row_key, label)) {
            tile.class = "baseline-tile".into();
            tile.text = "baseline".into();
        }
        tile
    }
}

/// A column for each of `labels` and for each removed cell, grouped by toolchain.
fn list_columns<'a>(
    comparisons: &[&'a Comparison],
    cells: &'a [CellResult],
    labels: &[&str],
) -> Vec<HeatMapColumn<'a>> {
    let cell_columns = cells
        .iter()
        .filter(|cell| labels.contains(&&*cell.label))
        .map(HeatMapColumn::from_cell);
    // A run has no record of a removed cell.
    let removed_columns = comparisons
        .iter()
        .filter(|comparison| comparison.verdict == Verdict::Removed)
        .take(MAX_COLUMNS)
        .map(|comparison| HeatMapColumn::from_label(&comparison.candidate));
    let columns = cell_columns
        .chain(removed_columns)
        .unique_by(|column| column.label)
        .collect_vec();
    group_adjacent(&columns, |column| column.toolchain)
}

/// Reorders `items` so that those with equal keys are adjacent, in order of first occurrence.
fn group_adjacent<T: Copy, K: PartialEq>(items: &[T], get_key: impl Fn(&T) -> K) -> Vec<T> {
    let find_first = |item: &T| {
        items
            .iter()
            .position(|other| get_key(other) == get_key(item))
    };
    items.iter().copied().sorted_by_key(find_first).collect()
}

impl<'a> HeatMapColumn<'a> {
    fn from_label(label: &'a str) -> HeatMapColumn<'a> {
        HeatMapColumn {
            label,
            toolchain: label,
            setting: "",
        }
    }

    fn from_cell(cell: &'a CellResult) -> HeatMapColumn<'a> {
        let mut column = HeatMapColumn::from_label(&cell.label);
        if let Some(toolchain) = cell.axes.get("toolchain")
            && let Some(suffix) = cell.label.strip_prefix(toolchain)
        {
            column.toolchain = toolchain;
            column.setting = suffix.trim_start_matches('/');
        }
        column
    }
}

impl<'a> HeatMapTile<'a> {
    fn from_comparisons(comparisons: &[&'a Comparison]) -> HeatMapTile<'a> {
        let worst = comparisons
            .iter()
            .copied()
            .find(|comparison| comparison.affects_exit_code())
            .unwrap_or(comparisons[0]);
        let severity = SEVERITY_RATIOS
            .iter()
            .filter(|step| worst.slowdown_ratio().ln().abs() >= step.ln())
            .count();
        let ratio = worst
            .get_timed_estimate()
            .filter(|_| worst.verdict != Verdict::WrongOutput)
            .map(|estimate| display::format_ratio(estimate.ratio));
        let is_one_sided = matches!(worst.verdict, Verdict::New | Verdict::Removed);
        let caption = if is_one_sided {
            worst.verdict.to_string()
        } else {
            ratio.unwrap_or_default()
        };
        let format_line = |comparison: &&Comparison| {
            let ratio = comparison
                .get_timed_estimate()
                .map(|estimate| format!(" {}", display::format_ratio(estimate.ratio)))
                .unwrap_or_default();
            format!(
                "{}: {}{ratio} compared with {}",
                comparison.quantity, comparison.verdict, comparison.baseline
            )
        };
        HeatMapTile {
            class: format!("{} severity-{severity}", worst.verdict),
            text: format!("{} {caption}", display::get_verdict_symbol(worst.verdict)),
            title: comparisons
                .iter()
                .take(MAX_TOOLTIP_LINES)
                .map(format_line)
                .join("\n"),
            worst: Some(worst),
        }
    }
}
