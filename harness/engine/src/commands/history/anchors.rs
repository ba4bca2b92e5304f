//! Loads the anchors of a run's cells, and adds them to the run's measurements.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use perfbisect_core::config::Cell;
use perfbisect_core::history::{AnchoredCell, CellKey, format_anchor_label};
use perfbisect_core::model::{Artifact, ArtifactId, Axis, Digest, Run};
use perfbisect_system::Result;

use super::compute_cell_key;
use super::launch::LaunchSettings;
use crate::compare::PairIndices;
use crate::store::history::RunLock;
use crate::{Engine, build};

/// A run's cells, with their anchors.
pub(crate) struct RunAnchors {
    pub(super) cells: Vec<IndexedCell>,
    /// False for a run that gates a change, which is not recorded in history.
    pub(super) is_recorded: bool,
    pub(super) run_lock: RunLock,
}

/// An anchored cell, with its indices in the run's cells and in the measured artifacts.
pub(super) struct IndexedCell {
    pub anchored: AnchoredCell,
    pub cell_index: usize,
    pub artifact_index: usize,
    /// The index of each older artifact in the measured artifacts, by artifact id.
    pub older_indices: HashMap<ArtifactId, usize>,
}

impl RunAnchors {
    /// Loads the anchors of each built cell. `artifact_indices` maps each of `cells` to its index
    /// in `artifacts`.
    pub(crate) fn load_anchors(
        engine: &Engine,
        run: &Run,
        is_recorded: bool,
        cells: &[Cell],
        artifact_indices: &[Option<usize>],
        artifacts: &[Arc<Artifact>],
    ) -> Result<RunAnchors> {
        let store = engine.get_store()?;
        let run_lock = store.lock_run(run.run)?;
        let mut indexed_cells = Vec::new();
        for (cell_index, cell) in cells.iter().enumerate() {
            let Some(artifact_index) = artifact_indices[cell_index] else {
                continue;
            };
            let artifact = &artifacts[artifact_index];
            let launch = LaunchSettings::from_variant(&artifact.variant);
            let command = (&run.target, launch.command_digest(), &artifact.variant.arch);
            let key = predict_cell_key(engine, run, cell)?;
            let anchors = if is_recorded {
                store.get_anchors(&key)?
            } else {
                HashMap::new()
            };
            let mut anchored = AnchoredCell {
                artifact: artifact.clone(),
                command_digest: Digest::from_json(&command),
                key,
                anchors,
                older_artifacts: Vec::new(),
                unusable_reasons: HashMap::new(),
                changed_inputs: HashMap::new(),
            };
            load_older_artifacts(engine, &mut anchored, &launch, &cell.label)?;
            indexed_cells.push(IndexedCell {
                anchored,
                cell_index,
                artifact_index,
                older_indices: HashMap::new(),
            });
        }
        Ok(RunAnchors {
            cells: indexed_cells,
            is_recorded,
            run_lock,
        })
    }

    /// Appends each older artifact to `artifacts`, and its pair with the cell's build to `pairs`.
    pub(crate) fn add_anchor_pairs(
        &mut self,
        artifacts: &mut Vec<Arc<Artifact>>,
        pairs: &mut Vec<PairIndices>,
    ) {
        for cell in &mut self.cells {
            for older in &cell.anchored.older_artifacts {
                let older_index = artifacts.len();
                artifacts.push(older.clone());
                pairs.push(PairIndices::new(
                    older_index,
                    cell.artifact_index,
                    Axis::History,
                ));
                cell.older_indices.insert(older.id.clone(), older_index);
            }
        }
    }
}

/// If the node or GPU model that will run `cell` is not known yet, assumes that of the last run.
fn predict_cell_key(engine: &Engine, run: &Run, cell: &Cell) -> Result<CellKey> {
    let mut key = compute_cell_key(&run.suite, &cell.workload.name, &cell.axes, &run.machine);
    let has_single_gpu_model = run.machine.gpus.iter().map(|gpu| &gpu.name).all_equal();
    if engine.executor().is_remote() || !has_single_gpu_model {
        key.hardware = engine
            .get_store()?
            .find_anchor_hardware(&key)?
            .unwrap_or_default();
    }
    Ok(key)
}

/// Fills `older_artifacts` and `unusable_reasons` from the anchors of `anchored`.
fn load_older_artifacts(
    engine: &Engine,
    anchored: &mut AnchoredCell,
    launch: &LaunchSettings,
    cell_label: &str,
) -> Result<()> {
    let newest_first = anchored
        .anchors
        .values()
        .sorted_by_key(|anchor| -anchor.run.0)
        .collect_vec();
    let timing_ids = newest_first.iter().map(|anchor| (&anchor.artifact, anchor));
    let output_ids = newest_first
        .iter()
        .filter_map(|anchor| Some((anchor.output_artifact.as_ref()?, anchor)));
    for (id, anchor) in timing_ids.chain(output_ids).unique_by(|(id, _)| *id) {
        if *id == anchored.artifact.id {
            continue;
        }
        if anchor.command_digest != anchored.command_digest
            && !is_same_project(engine, id, &anchored.artifact)?
        {
            let reason = "its directory or GPU architecture changed".into();
            anchored.unusable_reasons.insert(id.clone(), reason);
            continue;
        }
        let label = format_anchor_label(cell_label, anchor.run);
        if let Some(older) = launch.load_artifact(engine, id, label)? {
            anchored.older_artifacts.push(older);
        } else {
            let reason = format!("the build of run {} is no longer in the store", anchor.run);
            anchored.unusable_reasons.insert(id.clone(), reason);
        }
    }
    Ok(())
}

/// False if the artifact `older_id` was built from another origin or for another GPU architecture
/// than `artifact`.
fn is_same_project(engine: &Engine, older_id: &ArtifactId, artifact: &Artifact) -> Result<bool> {
    let Some(older) = build::load_artifact(engine, older_id)? else {
        return Ok(true);
    };
    Ok(
        older.variant.workload.origin == artifact.variant.workload.origin
            && older.variant.arch == artifact.variant.arch,
    )
}
