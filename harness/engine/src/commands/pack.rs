//! `perfbisect pack`: builds a target's cells, and writes them to a bundle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use perfbisect_core::config::Cell;
use perfbisect_core::model::{BuildFailure, BuildResult, Cost, Variant};
use perfbisect_system::{Error, Result};
use serde::Serialize;

use super::{explain, run};
use crate::bundle::{self, BundleInput, Omission, PackedToolchain};
use crate::store::output_file::OutputFile;
use crate::target::Target;

#[derive(Debug, Serialize)]
pub struct PackReport {
    pub bundle: PathBuf,
    pub bytes: u64,
    pub artifacts: usize,
    /// The cells that did not build, by workload and label.
    pub failures: BTreeMap<String, BuildFailure>,
    /// The files of the workloads that the bundle does not hold.
    pub omissions: BTreeSet<Omission>,
    /// The variables whose secret values were removed. The machine that runs the bundle must set
    /// them.
    pub required_variables: BTreeSet<String>,
    pub cost: Cost,
}

/// The builds that are added to one build of each cell.
#[derive(Debug, Clone, Copy)]
pub struct PackOptions {
    /// Also builds the variants that `explain` needs for any compared pair of cells.
    pub explainable: bool,
    /// See [`run::RunRequest::compile_runs`].
    pub compile_runs: Option<usize>,
}

/// Builds the cells of `target`, and writes them to `output_path`.
pub fn pack_bundle(
    target: &Target,
    options: PackOptions,
    output_path: &Path,
) -> Result<PackReport> {
    let engine = target.engine();
    let file = OutputFile::create(output_path)?;
    if output_path
        .canonicalize()
        .is_ok_and(|path| path == target.path)
    {
        return Err(Error::input(format!(
            "{} is the target itself",
            output_path.display()
        )));
    }
    let cells = target.list_cells()?;
    let mut variants: Vec<_> = cells
        .iter()
        .map(|cell| target.resolve_variant(cell))
        .try_collect()?;
    let mut builds = engine.build_all(&variants)?;
    run::compile_times::measure_compile_times(engine, &cells, &mut builds, options.compile_runs)?;
    let toolchains = list_toolchains(&cells, &variants);
    let failures = list_failures(&variants, &builds);
    if options.explainable {
        let extra_variants = list_explain_variants(&cells, &variants, &builds);
        builds.extend(engine.build_all(&extra_variants)?);
        variants.extend(extra_variants);
    }
    let input = BundleInput {
        suite: target.suite.clone(),
        toolchains,
        variants,
        builds,
    };
    let summary = bundle::write_bundle(engine, input, file, output_path)?;
    Ok(PackReport {
        bundle: output_path.into(),
        bytes: summary.byte_count,
        artifacts: summary.artifact_count,
        failures,
        omissions: summary.omissions,
        required_variables: summary.required_variables,
        cost: engine.get_cost(),
    })
}

fn list_toolchains(cells: &[Cell], variants: &[Variant]) -> Vec<PackedToolchain> {
    cells
        .iter()
        .zip(variants)
        .unique_by(|(cell, _)| (&cell.toolchain, &cell.workload.name))
        .map(|(cell, variant)| PackedToolchain {
            name: cell.toolchain.clone(),
            workload: cell.workload.name.clone(),
            toolchain: variant.recipe.toolchain.clone(),
        })
        .collect()
}

fn list_failures(variants: &[Variant], builds: &[BuildResult]) -> BTreeMap<String, BuildFailure> {
    let mut failures = BTreeMap::new();
    for (variant, build) in variants.iter().zip(builds) {
        if let Err(failure) = build {
            failures.insert(
                format!("{} {}", variant.workload.name, variant.label),
                failure.clone(),
            );
        }
    }
    failures
}

fn list_explain_variants(
    cells: &[Cell],
    variants: &[Variant],
    builds: &[BuildResult],
) -> Vec<Variant> {
    let mut extra_variants = Vec::new();
    for pair in run::select_pairs(cells, variants.iter().map(Some)) {
        if let (Ok(good), Ok(bad)) = (&builds[pair.baseline], &builds[pair.candidate]) {
            extra_variants.extend(explain::list_variants_to_pack(good, bad));
        }
    }
    extra_variants
}
