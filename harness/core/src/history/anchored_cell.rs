//! A cell of a run with its anchors, and the selection of its comparisons with them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;

use super::{Anchor, CellKey};
use crate::model::{
    Artifact, ArtifactId, CellResult, Comparison, Digest, Quantity, Verdict, Verify,
};

pub struct AnchoredCell {
    pub artifact: Arc<Artifact>,
    pub command_digest: Digest,
    /// The key under which `anchors` were loaded.
    pub key: CellKey,
    pub anchors: HashMap<Quantity, Anchor>,
    /// The older artifacts that `artifact` is compared with, newest anchor first.
    pub older_artifacts: Vec<Arc<Artifact>>,
    /// The reason that an older artifact cannot be compared, by artifact id.
    pub unusable_reasons: HashMap<ArtifactId, String>,
    /// An input that differs from the one in an older artifact's tree, by that artifact's id.
    pub changed_inputs: HashMap<ArtifactId, String>,
}

impl AnchoredCell {
    /// Switches to the `anchors` of `key`, for a cell that ran on other hardware than expected.
    pub fn replace_anchors(&mut self, key: CellKey, anchors: HashMap<Quantity, Anchor>) {
        self.older_artifacts.retain(|older| {
            anchors.values().any(|anchor| {
                anchor.artifact == older.id || anchor.output_artifact.as_ref() == Some(&older.id)
            })
        });
        self.key = key;
        self.anchors = anchors;
    }

    /// Clears `wrong-output` where the output equals that of the anchor's `output_artifact`.
    pub(super) fn apply_accepted_outputs(&self, rows: &mut [Comparison]) {
        let mut agreeing_ids: HashSet<_> = rows
            .iter()
            .filter(|row| has_verified_output(row))
            .filter_map(|row| get_baseline_id(row).cloned())
            .collect();
        // A `verify` command checks each output independently.
        if !matches!(self.artifact.variant.workload.verify, Verify::Command(_)) {
            agreeing_ids.insert(self.artifact.id.clone());
        }
        for row in rows
            .iter_mut()
            .filter(|row| row.verdict == Verdict::WrongOutput)
        {
            let accepted_id = self
                .anchors
                .get(&row.quantity)
                .and_then(|anchor| anchor.output_artifact.as_ref());
            if accepted_id.is_some_and(|id| agreeing_ids.contains(id)) {
                row.verdict = row.timing;
                row.notes.push(
                    "this change of output was reported before, and is the expected output now"
                        .into(),
                );
            }
        }
    }

    /// Every current or former quantity of the cell, with the row that compares it with that
    /// quantity's anchor.
    pub(super) fn select_series_rows(
        &self,
        cell: &CellResult,
        rows: Vec<Comparison>,
    ) -> Vec<(Quantity, Option<Comparison>)> {
        let mut rows_by_quantity: HashMap<_, _> = rows
            .into_iter()
            .filter(|row| self.is_series_row(row))
            .map(|row| (row.quantity.clone(), row))
            .collect();
        let measured_quantities = cell.readings.iter().map(|reading| &reading.quantity);
        let other_quantities = rows_by_quantity.keys().chain(self.anchors.keys()).sorted();
        let quantities = measured_quantities
            .chain(other_quantities)
            .unique()
            .cloned()
            .collect_vec();
        quantities
            .into_iter()
            .map(|quantity| {
                let row = rows_by_quantity.remove(&quantity);
                (quantity, row)
            })
            .collect()
    }

    /// True if the baseline of `row` is the anchor of its quantity. A quantity without an anchor
    /// uses the cell's newest anchor.
    fn is_series_row(&self, row: &Comparison) -> bool {
        let Some(baseline_id) = get_baseline_id(row) else {
            return false;
        };
        if self.unusable_reasons.contains_key(baseline_id) {
            return false;
        }
        match self.anchors.get(&row.quantity) {
            Some(anchor) => anchor.artifact == *baseline_id,
            None => {
                let newest = self.older_artifacts.first();
                row.timing != Verdict::Failed
                    && newest.is_some_and(|newest| newest.id == *baseline_id)
            }
        }
    }
}

pub(super) fn get_baseline_id(row: &Comparison) -> Option<&ArtifactId> {
    row.artifacts.as_ref().map(|[baseline_id, _]| baseline_id)
}

/// True if the candidate ran and its output agrees with the baseline's.
pub(super) fn has_verified_output(row: &Comparison) -> bool {
    !matches!(row.verdict, Verdict::WrongOutput | Verdict::Failed)
}
