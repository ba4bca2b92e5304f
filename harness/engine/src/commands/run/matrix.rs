//! The cells of a run with their variants and builds, and the pairs in which they are compared.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use perfbisect_core::config::{self, Cell};
use perfbisect_core::model::{
    Artifact, BuildFailure, BuildResult, CellResult, Comparison, Quantity, Variant, Verdict,
};
use perfbisect_system::{Error, ErrorKind, Result};

use super::cells;
use crate::Engine;
use crate::compare::{ArtifactMeasurement, PairIndices};

/// A toolchain that cannot be installed fails its own cells; a wrong name stops the run before any
/// work.
pub(super) type ResolvedVariant = Result<Variant, BuildFailure>;

/// `cells`, `variants` and `builds` are parallel lists, which `pairs` index.
pub(super) struct BuiltMatrix {
    pub cells: Vec<Cell>,
    pub variants: Vec<ResolvedVariant>,
    pub builds: Vec<BuildResult>,
    pub pairs: Vec<PairIndices>,
}

/// The part of a matrix that was built.
#[derive(Default)]
pub(super) struct MeasurementPlan {
    pub artifacts: Vec<Arc<Artifact>>,
    /// For each cell, its index in `artifacts`.
    pub artifact_indices: Vec<Option<usize>>,
    /// With indices into `artifacts`.
    pub pairs: Vec<PairIndices>,
    /// A `failed` comparison for each pair in which a cell did not build.
    pub unbuilt_comparisons: Vec<Comparison>,
}

impl BuiltMatrix {
    pub(super) fn build(
        engine: &Engine,
        cells: Vec<Cell>,
        variants: Vec<ResolvedVariant>,
        pairs: Vec<PairIndices>,
    ) -> Result<BuiltMatrix> {
        let buildable_variants = variants.iter().flatten().cloned().collect_vec();
        let mut results = engine.build_all(&buildable_variants)?.into_iter();
        let builds = variants
            .iter()
            .filter_map(|variant| match variant {
                Ok(_) => results.next(),
                Err(failure) => Some(Err(failure.clone())),
            })
            .collect();
        Ok(BuiltMatrix {
            cells,
            variants,
            builds,
            pairs,
        })
    }

    pub(crate) fn plan_measurements(&self) -> MeasurementPlan {
        let mut plan = MeasurementPlan::default();
        for build in &self.builds {
            match build {
                Ok(artifact) => {
                    plan.artifact_indices.push(Some(plan.artifacts.len()));
                    plan.artifacts.push(artifact.clone());
                }
                Err(_) => plan.artifact_indices.push(None),
            }
        }
        for &pair in &self.pairs {
            match pair.to_array().map(|index| plan.artifact_indices[index]) {
                [Some(baseline), Some(candidate)] => {
                    plan.pairs
                        .push(PairIndices::new(baseline, candidate, pair.axis));
                }
                _ => plan
                    .unbuilt_comparisons
                    .push(self.create_unbuilt_comparison(pair)),
            }
        }
        plan
    }

    /// `measurements` has one entry for each of the artifacts in `plan`.
    pub(crate) fn create_cell_results(
        &self,
        engine: &Engine,
        plan: &MeasurementPlan,
        measurements: &[ArtifactMeasurement],
    ) -> Vec<CellResult> {
        itertools::izip!(
            &self.cells,
            &self.variants,
            &self.builds,
            &plan.artifact_indices
        )
        .map(|(cell, variant, build, artifact_index)| {
            let measurement = artifact_index.map(|index| &measurements[index]);
            cells::create_cell_result(engine, cell, variant, build, measurement)
        })
        .collect()
    }

    fn create_unbuilt_comparison(&self, pair: PairIndices) -> Comparison {
        let mut notes = Vec::new();
        for (index, role) in [(pair.baseline, "baseline"), (pair.candidate, "candidate")] {
            if let Err(failure) = &self.builds[index] {
                notes.push(format!("{role}: {}", failure.reason));
            }
        }
        let workload = &self.cells[pair.candidate].workload.name;
        let labels = pair
            .to_array()
            .map(|index| self.cells[index].label.as_str());
        Comparison {
            axis: pair.axis,
            notes,
            ..Comparison::new(workload, Quantity::program_time(), labels, Verdict::Failed)
        }
    }
}

/// Pins `variant` to `revision`, and turns a failure to install its toolchain into a cell's
/// failure.
pub(super) fn set_revision(
    variant: Result<Variant>,
    revision: Option<&String>,
) -> Result<ResolvedVariant> {
    match variant {
        Ok(mut variant) => {
            variant.source.revision = revision.cloned();
            Ok(Ok(variant))
        }
        Err(Error {
            kind: ErrorKind::Unfinished,
            message,
            hint,
        }) => Ok(Err(BuildFailure::new(message, hint.unwrap_or_default()))),
        Err(error) => Err(error),
    }
}

/// The pairs of cells to compare, given the variant of each cell whose toolchain could be resolved.
pub(crate) fn select_pairs<'a>(
    cells: &[Cell],
    variants: impl Iterator<Item = Option<&'a Variant>>,
) -> Vec<PairIndices> {
    let mut toolchains = HashMap::new();
    for (cell, variant) in cells.iter().zip(variants) {
        if let Some(variant) = variant {
            toolchains.insert(
                (&cell.toolchain, &cell.workload.name),
                &variant.recipe.toolchain,
            );
        }
    }
    let pairs = config::select_cell_pairs(cells, |cell| {
        let toolchain = toolchains.get(&(&cell.toolchain, &cell.workload.name))?;
        Some((toolchain.family, toolchain.version.clone()))
    });
    pairs
        .into_iter()
        .map(|pair| PairIndices::new(pair.baseline, pair.candidate, pair.axis))
        .collect()
}
