//! The last run in which each cell was good. Searches start there, and not at the older anchor.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::BuildEndpoint;
use crate::model::{ArtifactId, Axis, Comparison, Quantity, Run, Symptom, Verdict};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct LastGoodBuilds {
    /// Sorted by workload and label.
    cells: Vec<CellRecord>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct CellRecord {
    workload: String,
    label: String,
    /// The last build that ran to completion.
    last_finished: BuildEndpoint,
    /// The series in which `last_finished` was not shown to be good.
    exceptions: Vec<SeriesRecord>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct SeriesRecord {
    quantity: Quantity,
    symptom: Symptom,
    /// The record is valid only as long as the series has this anchor.
    anchor: Option<ArtifactId>,
    #[serde(rename = "end")]
    endpoint: BuildEndpoint,
}

impl LastGoodBuilds {
    /// The last build of the cell that neither failed to build nor failed to run.
    pub(crate) fn get_last_finished(&self, workload: &str, label: &str) -> Option<&BuildEndpoint> {
        self.find_cell(workload, label)
            .map(|cell| &cell.last_finished)
    }

    /// The last build of `row`'s candidate without `symptom`. `None` if only the anchor is known to
    /// be good.
    pub(crate) fn get_good_endpoint(
        &self,
        row: &Comparison,
        symptom: Symptom,
    ) -> Option<&BuildEndpoint> {
        let cell = self
            .find_cell(&row.workload, &row.candidate)
            .filter(|_| row.axis == Axis::History)?;
        match cell
            .exceptions
            .iter()
            .find(|series| series.quantity == row.quantity && series.symptom == symptom)
        {
            Some(series) => {
                (series.anchor.as_ref() == get_anchor_id(row)).then_some(&series.endpoint)
            }
            None => Some(&cell.last_finished),
        }
    }

    /// The records after `run`. `get_endpoint` resolves an artifact id.
    pub fn advance_to_run(
        &self,
        run: &Run,
        get_endpoint: impl Fn(&ArtifactId) -> BuildEndpoint,
    ) -> LastGoodBuilds {
        let history_rows = run
            .comparisons
            .iter()
            .filter(|row| row.axis == Axis::History);
        let rows_by_cell = history_rows.into_group_map_by(|row| (&row.workload, &row.candidate));
        let mut cells = Vec::new();
        for cell in &run.cells {
            let Some(artifact) = cell.artifact.as_ref().filter(|_| cell.failure.is_none()) else {
                cells.extend(self.find_cell(&cell.workload, &cell.label).cloned());
                continue;
            };
            let rows = rows_by_cell
                .get(&(&cell.workload, &cell.label))
                .into_iter()
                .flatten();
            let exceptions = rows
                .cartesian_product([Symptom::Speed, Symptom::WrongOutput])
                .filter(|(row, symptom)| !is_good(row, *symptom))
                .filter_map(|(row, symptom)| {
                    let anchor = get_anchor_id(row);
                    let endpoint = self
                        .get_good_endpoint(row, symptom)
                        .cloned()
                        .or_else(|| anchor.map(&get_endpoint))?;
                    Some(SeriesRecord {
                        quantity: row.quantity.clone(),
                        symptom,
                        anchor: anchor.cloned(),
                        endpoint,
                    })
                });
            cells.push(CellRecord {
                workload: cell.workload.clone(),
                label: cell.label.clone(),
                last_finished: get_endpoint(artifact),
                exceptions: exceptions.collect(),
            });
        }
        cells.sort_by(|a, b| (&a.workload, &a.label).cmp(&(&b.workload, &b.label)));
        LastGoodBuilds { cells }
    }

    fn find_cell(&self, workload: &str, label: &str) -> Option<&CellRecord> {
        let index = self
            .cells
            .binary_search_by(|cell| (&*cell.workload, &*cell.label).cmp(&(workload, label)));
        index.ok().map(|index| &self.cells[index])
    }
}

pub(super) fn get_anchor_id(row: &Comparison) -> Option<&ArtifactId> {
    row.artifacts
        .as_ref()
        .filter(|_| row.axis == Axis::History)
        .map(|[anchor, _]| anchor)
}

fn is_good(row: &Comparison, symptom: Symptom) -> bool {
    match symptom {
        Symptom::Speed => row.timing.is_unchanged() || row.timing == Verdict::Improved,
        _ => !matches!(row.verdict, Verdict::WrongOutput | Verdict::Failed),
    }
}
