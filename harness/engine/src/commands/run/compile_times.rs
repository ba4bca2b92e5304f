//! Compile times from repeated uncached builds, which show what a compiler setting costs.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;
use perfbisect_core::config::Cell;
use perfbisect_core::model::{Artifact, ArtifactId, BuildResult};
use perfbisect_system::Result;

use crate::{Engine, build};

const DEFAULT_SWEEP_RUNS: usize = 3;

/// Measures `runs` uncached compile times of each cell. If `runs` is `None`, only the cells of a
/// numeric flag sweep are measured.
pub(crate) fn measure_compile_times(
    engine: &Engine,
    cells: &[Cell],
    builds: &mut [BuildResult],
    runs: Option<usize>,
) -> Result<()> {
    // A bundle brings the times of the machine that packed it.
    if !engine.executor().can_compile() {
        return Ok(());
    }
    let run_count = runs.unwrap_or(DEFAULT_SWEEP_RUNS);
    if run_count == 0 {
        return Ok(());
    }
    let sweeps = find_sweeps(cells);
    let artifacts = cells
        .iter()
        .zip(&*builds)
        .filter(|(cell, _)| runs.is_some() || sweeps.contains(&get_flags_entry(cell)))
        .filter_map(|(_, build)| build.as_ref().ok())
        .unique_by(|artifact| &artifact.id);
    // The existing build counts as one run, unless it used the cache.
    let (uncached, cached): (Vec<_>, Vec<_>) =
        artifacts.partition(|artifact| artifact.compiles.iter().all(|compile| !compile.cached));
    let mut times = time_builds(engine, &uncached, run_count - 1)?;
    for artifact in uncached {
        times
            .entry(artifact.id.clone())
            .or_default()
            .push(artifact.compile_seconds());
    }
    times.extend(time_builds(engine, &cached, run_count)?);
    for artifact in builds.iter_mut().flatten() {
        if let Some(seconds) = times.get(&artifact.id) {
            Arc::make_mut(artifact).compile_times = seconds.clone();
        }
    }
    Ok(())
}

/// The compile seconds of `run_count` new builds of each of `artifacts`, by artifact id.
fn time_builds(
    engine: &Engine,
    artifacts: &[&Arc<Artifact>],
    run_count: usize,
) -> Result<HashMap<ArtifactId, Vec<f64>>> {
    if artifacts.is_empty() {
        return Ok(HashMap::new());
    }
    let variants = artifacts
        .iter()
        .map(|artifact| artifact.variant.clone())
        .collect_vec();
    let times = build::measure_compile_times(engine, &variants, run_count)?;
    Ok(artifacts
        .iter()
        .map(|artifact| artifact.id.clone())
        .zip(times)
        .collect())
}

/// An entry of a workload's `flags` axis.
#[derive(PartialEq, Eq, Hash)]
struct FlagsEntry<'a> {
    workload: &'a str,
    name: Option<&'a String>,
}

fn get_flags_entry(cell: &Cell) -> FlagsEntry<'_> {
    FlagsEntry {
        workload: &cell.workload.name,
        name: cell.axes.get("flags"),
    }
}

/// The entries that expand to different flags in different `cells`.
fn find_sweeps(cells: &[Cell]) -> HashSet<FlagsEntry<'_>> {
    let mut first_flags = HashMap::new();
    let mut sweeps = HashSet::new();
    for cell in cells {
        let flags = first_flags
            .entry(get_flags_entry(cell))
            .or_insert(&cell.flags);
        if **flags != cell.flags {
            sweeps.insert(get_flags_entry(cell));
        }
    }
    sweeps
}
