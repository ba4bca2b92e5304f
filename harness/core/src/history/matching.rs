//! Matches the cells of two runs.

use itertools::Itertools;

use crate::model::{CellResult, Run};

/// A note lists at most this many unmatched cells or quantities.
const MAX_LISTED_NAMES: usize = 8;

/// A run, and its name in labels and notes.
#[derive(Clone, Copy)]
pub struct NamedRun<'a> {
    pub run: &'a Run,
    pub name: &'a str,
}

/// Two cells that run the same command. In both arrays, the baseline comes first.
pub struct CellMatch<'a> {
    pub cells: [&'a CellResult; 2],
    /// The labels of the cells, qualified with the names of their runs.
    pub labels: [String; 2],
}

pub struct CellMatches<'a> {
    pub matches: Vec<CellMatch<'a>>,
    /// Describe the cells that are in no match.
    pub notes: Vec<String>,
}

impl NamedRun<'_> {
    fn format_cell_label(&self, cell: &CellResult) -> String {
        match &*cell.label {
            "imported" => self.name.to_owned(),
            label => format!("{label} of {}", self.name),
        }
    }
}

pub fn match_cells<'a>(baseline: NamedRun<'a>, candidate: NamedRun<'a>) -> CellMatches<'a> {
    let mut matches = Vec::new();
    let mut notes = Vec::new();
    let mut paired_cells = Vec::new();
    for new in &candidate.run.cells {
        let Some(old) = find_baseline_cell(baseline.run, candidate.run, new) else {
            continue;
        };
        paired_cells.extend([old, new]);
        if old.run_command == new.run_command || old.failure.is_some() || new.failure.is_some() {
            let labels = [
                baseline.format_cell_label(old),
                candidate.format_cell_label(new),
            ];
            matches.push(CellMatch {
                cells: [old, new],
                labels,
            });
        } else {
            notes.push(format!(
                "`{}` and `{}` are different commands, and were not compared",
                old.run_command, new.run_command
            ));
        }
    }
    for NamedRun { run, name } in [baseline, candidate] {
        let unmatched_names = run
            .cells
            .iter()
            .filter(|cell| {
                !paired_cells
                    .iter()
                    .any(|paired| std::ptr::eq(*paired, *cell))
            })
            .map(|cell| format!("{} {}", cell.workload, cell.label))
            .collect_vec();
        notes.extend(describe_unmatched(name, &unmatched_names));
    }
    CellMatches { matches, notes }
}

/// The cell of `baseline` that corresponds to `cell` of `candidate`.
fn find_baseline_cell<'a>(
    baseline: &'a Run,
    candidate: &'a Run,
    cell: &CellResult,
) -> Option<&'a CellResult> {
    let list_workload_cells = |run: &'a Run| {
        run.cells
            .iter()
            .filter(|other| other.workload == cell.workload)
    };
    if let Some(old) = list_workload_cells(baseline).find(|old| old.axes == cell.axes) {
        return Some(old);
    }
    if let Ok(old) = list_workload_cells(baseline).exactly_one()
        && list_workload_cells(candidate).count() == 1
    {
        return Some(old);
    }
    // Two result files of one program may have different workload names.
    let ([old], [_]) = (&*baseline.cells, &*candidate.cells) else {
        return None;
    };
    let has_common_quantity = old
        .readings
        .iter()
        .cartesian_product(&cell.readings)
        .any(|(old_reading, new_reading)| old_reading.quantity == new_reading.quantity);
    (old.axes.is_empty() && has_common_quantity).then_some(old)
}

/// A note that only `owner` has `names`. `None` if there are none.
pub(super) fn describe_unmatched(owner: &str, names: &[String]) -> Option<String> {
    let listed = names.iter().take(MAX_LISTED_NAMES).join(", ");
    match names.len() {
        0 => None,
        1..=MAX_LISTED_NAMES => Some(format!("only {owner} has {listed}")),
        count => Some(format!(
            "only {owner} has {listed} and {} more",
            count - MAX_LISTED_NAMES
        )),
    }
}
