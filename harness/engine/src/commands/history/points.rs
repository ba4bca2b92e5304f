//! Computes and stores the points that a run adds to history.

use std::collections::HashMap;

use itertools::Itertools;
use perfbisect_core::history::{SeriesDescriptor, SeriesUpdate, UpdateOptions, update_cell_series};
use perfbisect_core::model::{Axis, Comparison, Run, RunId, Thresholds};
use perfbisect_system::Result;

use super::anchors::RunAnchors;
use super::get_cell_key;
use super::launch::LaunchSettings;
use crate::Engine;
use crate::compare::ArtifactMeasurement;
use crate::store::Store;
use crate::store::history::RunLock;

/// The points to add to history once the run is stored.
pub(crate) struct PendingPoints {
    updates: Vec<SeriesUpdate>,
    _run_lock: RunLock,
}

impl RunAnchors {
    /// Removes the invalid comparisons with anchors from `run`, adds notes to the others, and
    /// computes the new points.
    pub(crate) fn evaluate_run(
        self,
        engine: &Engine,
        run: &mut Run,
        results: &[ArtifactMeasurement],
    ) -> Result<PendingPoints> {
        let store = engine.get_store()?;
        let is_tracked = store.is_suite_tracked(&run.suite)?;
        let mut rows_by_cell = run
            .comparisons
            .extract_if(.., |row| row.axis == Axis::History)
            .into_group_map_by(|row| (row.workload.clone(), row.candidate.clone()));
        let mut updates = Vec::new();
        for mut indexed in self.cells {
            let variant = &indexed.anchored.artifact.variant;
            run.cells[indexed.cell_index].thresholds = Some(variant.workload.thresholds);
            let cell = &run.cells[indexed.cell_index];
            LaunchSettings::from_variant(variant).save_for_cell(engine, cell)?;
            if !self.is_recorded || cell.failure.is_some() {
                continue;
            }
            let key = get_cell_key(run, cell);
            if key != indexed.anchored.key {
                let anchors = store.get_anchors(&key)?;
                indexed.anchored.replace_anchors(key, anchors);
            }
            indexed.compare_inputs(results);

            let rows = rows_by_cell
                .remove(&(cell.workload.clone(), cell.label.clone()))
                .unwrap_or_default();
            let options = UpdateOptions {
                is_timed: results[indexed.artifact_index].timed,
                is_tracked,
            };
            let cell_update = update_cell_series(run, cell, &indexed.anchored, rows, options);
            for (update, row) in cell_update.series {
                if let Some(anchor) = indexed.anchored.anchors.get(&update.name.quantity)
                    && anchor.level.is_none()
                    && let Some(Comparison {
                        values: Some([anchor_value, _]),
                        ..
                    }) = row
                {
                    updates.extend(create_first_point(
                        store,
                        anchor.run,
                        &update.name,
                        anchor_value,
                    )?);
                }
                updates.push(update);
                run.comparisons.extend(row);
            }
            for reason in cell_update.restart_reasons {
                run.cells[indexed.cell_index]
                    .notes
                    .push(format!("series restarted: {reason}"));
            }
        }
        Ok(PendingPoints {
            updates,
            _run_lock: self.run_lock,
        })
    }
}

/// A run of identical builds times nothing. Its point is added when its build is first timed as an
/// anchor.
fn create_first_point(
    store: &Store,
    run_id: RunId,
    name: &SeriesDescriptor,
    value: f64,
) -> Result<Option<SeriesUpdate>> {
    let summary = store.get_run_summary(run_id)?;
    let cell = store.get_cell(run_id, &name.workload, &name.label)?;
    let Some((summary, cell)) = summary.zip(cell) else {
        return Ok(None);
    };
    let key = get_cell_key(&summary.head, &cell);
    let mut update = SeriesUpdate::new(&summary.head, &cell, key, name.clone(), Some(value));
    if let Some(point) = &mut update.point {
        point.level = Some(value);
    }
    Ok(Some(update))
}

impl PendingPoints {
    /// Stores the points, with the ids that the comparisons of `run` got when it was stored.
    pub(crate) fn save_for_run(mut self, engine: &Engine, run: &Run) -> Result<()> {
        let comparison_ids: HashMap<_, _> = run
            .comparisons
            .iter()
            .filter(|row| row.axis == Axis::History)
            .map(|row| ((&row.workload, &row.candidate, &row.quantity), row.id))
            .collect();
        for SeriesUpdate { name, point, .. } in &mut self.updates {
            if let Some(point) = point
                && point.run == run.run
            {
                let key = (&name.workload, &name.label, &name.quantity);
                point.comparison = comparison_ids.get(&key).copied().flatten();
            }
        }
        let store = engine.get_store()?;
        store.add_points(&self.updates)?;
        store.update_series_summaries()
    }
}

/// Adds the readings of an imported run. Update the store's series summaries after the last run.
pub(crate) fn record_imported(engine: &Engine, run: &Run) -> Result<()> {
    let mut updates = Vec::new();
    for cell in &run.cells {
        let key = get_cell_key(run, cell);
        for reading in &cell.readings {
            let name = SeriesDescriptor::new(
                run,
                cell,
                &reading.quantity,
                reading.better,
                Thresholds::default(),
            );
            updates.push(SeriesUpdate::new(
                run,
                cell,
                key.clone(),
                name,
                Some(reading.value),
            ));
        }
    }
    engine.get_store()?.add_points(&updates)
}
