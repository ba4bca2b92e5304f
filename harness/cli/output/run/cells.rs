//! Tables of the values that were measured for each cell, function and kernel of a run.

use itertools::Itertools;
use perfbisect_core::model::{CellResult, Figures, Metric, Quantity, Run, ScopeKind};
use perfbisect_core::text;

use super::{KEY_COUNTERS, MAX_ROWS, truncate_name};
use crate::output::{DetailLevel, format_table};

const CELL_FIGURES: [&str; 6] = [
    "cpu_time",
    "peak_memory",
    "instructions",
    "callgrind_instructions",
    "compile_time",
    "code_size",
];
/// The figures shown for a kernel after the `KEY_COUNTERS`.
const KERNEL_FIGURES: [&str; 2] = ["stack_bytes", "shared_bytes"];

/// A table row: its leading columns, followed by one column for each figure.
struct FigureRow<'a> {
    columns: Vec<String>,
    figures: Option<&'a Figures>,
}

pub(super) fn format_cell_tables(run: &Run, detail_level: DetailLevel) -> Vec<String> {
    let cells = run
        .cells
        .iter()
        .filter(|cell| !cell.figures.is_empty())
        .collect_vec();
    if cells.is_empty() || cells.len() > detail_level.get_limit(MAX_ROWS) {
        return Vec::new();
    }
    let mut tables = vec![format_cells(&cells)];
    tables.extend(format_functions(&cells));
    if detail_level == DetailLevel::Full || run.comparisons.is_empty() {
        tables.extend(format_readings(&cells));
    }
    tables
}

fn format_cells(cells: &[&CellResult]) -> String {
    let mut rows = Vec::new();
    for cell in cells {
        let time = cell
            .readings
            .iter()
            .find(|reading| reading.quantity == Quantity::program_time())
            .map(|reading| text::format_seconds(reading.value));
        rows.push(FigureRow {
            columns: vec![
                cell.workload.clone(),
                cell.label.clone(),
                time.unwrap_or_default(),
            ],
            figures: Some(&cell.figures),
        });
    }
    let names = CELL_FIGURES
        .into_iter()
        .filter(|name| cells.iter().any(|cell| cell.figures.contains_key(*name)))
        .collect_vec();
    format_figure_table(&["workload", "cell", ">time"], &names, rows)
}

/// Formats the value of each kernel, benchmark and custom metric of `cells`.
fn format_readings(cells: &[&CellResult]) -> Option<String> {
    let mut rows = Vec::new();
    for cell in cells {
        for reading in &cell.readings {
            let quantity = &reading.quantity;
            if *quantity == Quantity::program_time() {
                continue;
            }
            let is_kernel = quantity.scope_kind == ScopeKind::Kernel;
            rows.push(FigureRow {
                columns: vec![
                    cell.workload.clone(),
                    quantity.to_string(),
                    cell.label.clone(),
                    quantity.metric.format_value(reading.value),
                ],
                figures: cell.kernels.get(&quantity.scope).filter(|_| is_kernel),
            });
        }
    }
    if rows.is_empty() {
        return None;
    }
    sort_by_workload_and_name(&mut rows);
    let kernels = cells
        .iter()
        .flat_map(|cell| cell.kernels.values())
        .collect_vec();
    let names = KEY_COUNTERS
        .into_iter()
        .chain(KERNEL_FIGURES)
        .filter(|name| kernels.iter().any(|figures| figures.contains_key(*name)))
        .collect_vec();
    Some(format_figure_table(
        &["workload", "scope", "cell", ">value"],
        &names,
        rows,
    ))
}

fn format_functions(cells: &[&CellResult]) -> Option<String> {
    let mut rows = Vec::new();
    let mut names = Vec::new();
    for cell in cells {
        for (function, figures) in &cell.functions {
            names.extend(figures.keys().map(String::as_str));
            rows.push(FigureRow {
                columns: vec![cell.workload.clone(), function.clone(), cell.label.clone()],
                figures: Some(figures),
            });
        }
    }
    if names.is_empty() {
        return None;
    }
    sort_by_workload_and_name(&mut rows);
    for row in &mut rows {
        row.columns[1] = truncate_name(&row.columns[1]);
    }
    let names = names.into_iter().unique().collect_vec();
    Some(format_figure_table(
        &["workload", "function", "cell"],
        &names,
        rows,
    ))
}

/// Sorts by the first two columns. The sort is stable, so the cells keep their order.
fn sort_by_workload_and_name(rows: &mut [FigureRow]) {
    rows.sort_by(|a, b| a.columns[..2].cmp(&b.columns[..2]));
}

fn format_figure_table(
    leading_titles: &[&str],
    figure_names: &[&str],
    rows: Vec<FigureRow>,
) -> String {
    let figure_titles = figure_names
        .iter()
        .map(|name| format!(">{}", name.replace('_', " ")))
        .collect_vec();
    let mut header = leading_titles.to_vec();
    header.extend(figure_titles.iter().map(String::as_str));
    let rows = rows.into_iter().map(|mut row| {
        for name in figure_names {
            let value = row.figures.and_then(|figures| figures.get(*name));
            let text = value.map(|&value| Metric::from_name(name).format_value(value));
            row.columns.push(text.unwrap_or_default());
        }
        row.columns
    });
    format_table(&header, rows)
}
