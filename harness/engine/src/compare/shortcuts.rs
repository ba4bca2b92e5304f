//! Verdicts that need no timing: `identical` sides, and comparisons that were stored before.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use perfbisect_core::model::{BuildFailure, Digest};
use perfbisect_system::layout::{self, StoreDirectory};
use perfbisect_system::{Result, Runtime};

use super::measured_artifact::MeasuredArtifact;
use super::pair_state::{ComparisonRow, PairState};
use super::{PairIndices, SamplingOptions, cache, disagreement};
use crate::measure::Runner;
use crate::measure::isolation::BuildFootprint;

/// For each side, the index of the first side that is the same program. Such sides share their
/// samples.
pub(super) fn find_canonical_indices(
    runner: &Runner,
    pairs: &[PairIndices],
    sides: &mut [MeasuredArtifact],
) -> Result<Vec<usize>> {
    reject_shared_build_outputs(runner.runtime(), pairs, sides)?;
    verify_fingerprints(runner, sides)?;
    let identities = sides
        .iter()
        .map(|side| compute_identity(side).filter(|_| !side.has_failed()))
        .collect_vec();
    let find_canonical_index = |index: usize| {
        let identity = Some(identities[index]?);
        identities.iter().position(|other| *other == identity)
    };
    Ok((0..sides.len())
        .map(|index| find_canonical_index(index).unwrap_or(index))
        .collect())
}

/// Creates the state of a pair, and closes it if its verdict needs no sampling.
pub(super) fn create_pair_state(
    runtime: &Runtime,
    sampling: &SamplingOptions,
    sides: &[MeasuredArtifact],
    side_indices: [usize; 2],
) -> PairState {
    let pair @ [baseline, candidate] = side_indices.map(|index| &sides[index]);
    let cache_key = compute_cache_key(pair, sampling);
    let mut pair_state = PairState::new(side_indices, cache_key);
    if baseline.has_failed() || candidate.has_failed() {
        pair_state.close_as_failed(pair, sampling);
    } else if baseline.is_identical_to(candidate) {
        pair_state.close_as_identical(pair, sampling);
    } else if !sampling.fresh
        && let Some(key) = cache_key
        && let Some(mut rows) = cache::load_cached::<Vec<ComparisonRow>>(runtime, key)
    {
        for row in &mut rows {
            row.comparison.reused = true;
        }
        pair_state.close_with(rows);
    }
    pair_state
}

/// `None` if the verdicts of this pair must not be cached.
fn compute_cache_key(
    [baseline, candidate]: [&MeasuredArtifact; 2],
    sampling: &SamplingOptions,
) -> Option<Digest> {
    if sampling.until.needs_new_samples() {
        return None;
    }
    let thresholds = baseline.artifact.variant.workload.thresholds;
    let selection = (
        &sampling.follow,
        &sampling.scope,
        sampling.threshold,
        &sampling.until,
        thresholds,
    );
    let uses_replay = sampling.replay && baseline.uses_gpu();
    Some(Digest::from_json(&(
        compute_identity(baseline)?,
        compute_identity(candidate)?,
        (selection, uses_replay),
    )))
}

/// The digest of everything about `side` that affects a verdict. `None` if that is unknown.
fn compute_identity(side: &MeasuredArtifact) -> Option<Digest> {
    let traced_run = side.traced_run.as_ref()?;
    let workload = &side.artifact.variant.workload;
    Some(Digest::from_json(&(
        traced_run.fingerprint?,
        traced_run.verify_fingerprint?,
        &workload.verify,
        &workload.metrics,
    )))
}

/// Fails both sides of a pair if they read one file that a build wrote outside its tree, as `make
/// install` to an absolute prefix does: they would run the code of whichever cell was built last.
fn reject_shared_build_outputs(
    runtime: &Runtime,
    pairs: &[PairIndices],
    sides: &mut [MeasuredArtifact],
) -> Result<()> {
    let build_outputs = find_external_build_outputs(runtime, sides)?;
    for pair in pairs {
        let [baseline, candidate] = pair.to_array().map(|index| &sides[index]);
        if baseline.artifact.id == candidate.artifact.id {
            continue;
        }
        let is_shared = |path: &&PathBuf| {
            get_external_reads(baseline).contains(path)
                && get_external_reads(candidate).contains(path)
        };
        let Some(path) = build_outputs.iter().find(is_shared) else {
            continue;
        };
        let reason = format!(
            "all cells would share {}, which was written during their builds",
            path.display()
        );
        let log = "Install into the working directory, for example with the prefix `$PWD/install`. \
                   If the file was written only once, as a download is, run the command again.";
        let failure = BuildFailure::new(reason, log.into());
        for index in pair.to_array() {
            sides[index]
                .result
                .failure
                .get_or_insert_with(|| failure.clone());
        }
    }
    Ok(())
}

/// The files outside the trees that a side reads and that changed during the build of a side.
fn find_external_build_outputs(
    runtime: &Runtime,
    sides: &[MeasuredArtifact],
) -> Result<Vec<PathBuf>> {
    let footprints = sides
        .iter()
        .filter_map(|side| BuildFootprint::load(side.artifact.get_source_tree()))
        .collect_vec();
    // perfbisect itself writes to these at any time.
    let mut internal_directories = vec![
        runtime.ensure_directory(StoreDirectory::Probe)?,
        runtime.ensure_directory(StoreDirectory::Cache)?,
    ];
    if let Ok(directory) = layout::get_cache_directory() {
        internal_directories.extend(directory.canonicalize());
    }
    let is_internal = |path: &Path| {
        internal_directories
            .iter()
            .any(|directory| path.starts_with(directory))
    };
    let reads: BTreeSet<_> = sides.iter().flat_map(get_external_reads).collect();
    Ok(reads
        .into_iter()
        .filter(|path| {
            footprints
                .iter()
                .any(|footprint| footprint.overlaps_change_of(path))
        })
        .filter(|path| path.canonicalize().is_ok_and(|path| !is_internal(&path)))
        .cloned()
        .collect())
}

fn get_external_reads(side: &MeasuredArtifact) -> &[PathBuf] {
    side.traced_run
        .as_ref()
        .map_or(&[], |traced_run| &traced_run.external_reads)
}

/// Checks each new fingerprint against the runs behind it, and withdraws it from a side whose runs
/// disagree.
fn verify_fingerprints(runner: &Runner, sides: &mut [MeasuredArtifact]) -> Result<()> {
    let is_new = |side: &MeasuredArtifact| side.traced_run.as_ref().is_some_and(|run| run.is_new);
    for index in 0..sides.len() {
        let side = &sides[index];
        if !is_new(side) || side.result.fingerprint.is_none() || side.has_failed() {
            continue;
        }
        // Later new sides are compared with this one in their own iteration.
        let reference = sides[..index]
            .iter()
            .chain(sides[index..].iter().filter(|other| !is_new(other)))
            .find(|other| other.is_identical_to(side) && other.artifact.id != side.artifact.id);
        let disagrees = match reference {
            Some(reference) => disagreement::disagrees_with_side(runner, side, reference)?,
            None => disagreement::disagrees_with_stored(runner, side)?,
        };
        if disagrees {
            sides[index].make_fingerprint_unique(runner.runtime())?;
        }
    }
    Ok(())
}
