//! Formats a run as CSV: a row for each comparison, and for each reading or failure of a cell that
//! is in no comparison.

use std::collections::HashSet;

use serde::Serialize;

use super::list_remarks;
use crate::model::{CellResult, Comparison, Quantity, Run, Verdict};

/// The names of `CsvRow`'s fields. It is written explicitly, so that a run without rows has it too.
const HEADER: &str = "run,workload,scope,metric,baseline,candidate,verdict,ratio,low,high,\
                      baseline_value,candidate_value,pairs,notes";

#[derive(Default, Serialize)]
struct CsvRow {
    run: String,
    workload: String,
    scope: String,
    metric: String,
    baseline: String,
    candidate: String,
    verdict: String,
    ratio: String,
    low: String,
    high: String,
    baseline_value: String,
    candidate_value: String,
    pairs: String,
    notes: String,
}

impl CsvRow {
    fn new(run: &Run, workload: &str, quantity: &Quantity, candidate: &str) -> CsvRow {
        CsvRow {
            run: run.run.to_string(),
            workload: escape_formula(workload),
            scope: escape_formula(&quantity.scope),
            metric: escape_formula(quantity.metric.name()),
            candidate: escape_formula(candidate),
            ..CsvRow::default()
        }
    }

    fn from_comparison(run: &Run, comparison: &Comparison) -> CsvRow {
        let mut row = CsvRow {
            baseline: escape_formula(&comparison.baseline),
            verdict: comparison.verdict.to_string(),
            pairs: comparison.pairs.to_string(),
            notes: escape_formula(&list_remarks(comparison).join("\n")),
            ..CsvRow::new(
                run,
                &comparison.workload,
                &comparison.quantity,
                &comparison.candidate,
            )
        };
        if let Some(estimate) = comparison.estimate {
            let [low, high] = estimate.interval;
            row.ratio = estimate.ratio.to_string();
            row.low = low.to_string();
            row.high = high.to_string();
        }
        if let Some([baseline_value, candidate_value]) = comparison.values {
            row.baseline_value = baseline_value.to_string();
            row.candidate_value = candidate_value.to_string();
        }
        row
    }
}

pub(crate) fn format_csv(run: &Run) -> String {
    let mut rows = Vec::new();
    let mut compared_cells = HashSet::new();
    for comparison in &run.comparisons {
        rows.push(CsvRow::from_comparison(run, comparison));
        compared_cells.insert((&comparison.workload, &comparison.baseline));
        compared_cells.insert((&comparison.workload, &comparison.candidate));
    }
    for cell in &run.cells {
        if !compared_cells.contains(&(&cell.workload, &cell.label)) {
            rows.extend(list_cell_rows(run, cell));
        }
    }
    let mut writer = csv::WriterBuilder::new()
        .has_headers(false)
        .from_writer(format!("{HEADER}\n").into_bytes());
    for row in rows {
        writer
            .serialize(row)
            .expect("writing a row of strings to a Vec cannot fail");
    }
    String::from_utf8_lossy_owned(writer.into_inner().expect("flushing to a Vec cannot fail"))
}

/// Returns the rows of a `cell` that is in no comparison: its failure, if any, and its readings.
fn list_cell_rows(run: &Run, cell: &CellResult) -> Vec<CsvRow> {
    let mut rows = Vec::new();
    if let Some(failure) = &cell.failure {
        let quantity = Quantity::program_time();
        rows.push(CsvRow {
            verdict: Verdict::Failed.to_string(),
            pairs: "0".into(),
            notes: escape_formula(&failure.reason),
            ..CsvRow::new(run, &cell.workload, &quantity, &cell.label)
        });
    }
    for reading in &cell.readings {
        rows.push(CsvRow {
            candidate_value: reading.value.to_string(),
            ..CsvRow::new(run, &cell.workload, &reading.quantity, &cell.label)
        });
    }
    rows
}

/// Prefixes an apostrophe to `text` that a spreadsheet would evaluate as a formula, such as `-O3`.
fn escape_formula(text: &str) -> String {
    if text.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{text}")
    } else {
        text.into()
    }
}
