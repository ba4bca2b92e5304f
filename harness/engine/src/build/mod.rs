//! Builds a variant: from a clean state, in a private copy, through the shim and its cache.
//!
//! `artifacts/ID/tree` is the copy, and `artifacts/ID/artifact.json` is written last.

mod attempt;
mod audit;
mod copy;
mod environment;
mod failure;
mod persist;
mod pipeline;
pub mod project;
mod recompile;
mod references;
pub mod shim;
mod stale_outputs;
mod workspace;

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use indexmap::IndexMap;
use itertools::Itertools;
use perfbisect_core::model::{Artifact, ArtifactId, BuildResult, Digest, Origin, Variant};
use perfbisect_system::layout::{ARTIFACT_TREE, StoreDirectory};
use perfbisect_system::{Result, Runtime, files, lock, secrets};
use rand::seq::SliceRandom;
pub(crate) use recompile::recompile;

/// The file that marks an artifact's directory as complete.
pub(crate) const ARTIFACT_FILE: &str = "artifact.json";

/// Returns one result for each variant, in order. Variants that differ only in run arguments and
/// environment are built once.
pub(crate) fn build_in_process(
    runtime: &Runtime,
    variants: &[Variant],
) -> Result<Vec<BuildResult>> {
    register_secrets(variants)?;
    build_locally(runtime, variants, true)
}

/// Registers the secrets in the settings of `variants`, so that all later output masks them.
pub(crate) fn register_secrets(variants: &[Variant]) -> Result<()> {
    for variant in variants {
        secrets::register_variables(&variant.env);
        let args = variant.args.iter().chain(&variant.recipe.flags.add);
        args.for_each(|arg| secrets::register_text(arg));
    }
    for variant in variants
        .iter()
        .unique_by(|variant| (&variant.workload.name, variant.recipe.toolchain.identity))
    {
        secrets::register_value(&(&variant.workload, &variant.recipe))?;
        if let Origin::Directory(directory) | Origin::Loose(directory) = &variant.workload.origin {
            secrets::register_variant(variant, directory);
        }
    }
    Ok(())
}

/// The compilers' CPU seconds in each of `round_count` uncached builds of each variant. Each round
/// shuffles the variants, so that drift of the machine favors none. A variant that fails to build
/// has no times.
pub(crate) fn measure_compile_times(
    runtime: &Runtime,
    variants: &[Variant],
    round_count: usize,
) -> Result<Vec<Vec<f64>>> {
    let mut times = vec![Vec::new(); variants.len()];
    let mut order: Vec<usize> = (0..variants.len()).collect();
    for _ in 0..round_count {
        order.shuffle(&mut rand::rng());
        let shuffled: Vec<_> = order.iter().map(|&index| variants[index].clone()).collect();
        for (&index, built) in order.iter().zip(build_locally(runtime, &shuffled, false)?) {
            times[index].extend(built.map(|artifact| artifact.compile_seconds()));
        }
    }
    Ok(times)
}

fn build_locally(
    runtime: &Runtime,
    variants: &[Variant],
    use_cache: bool,
) -> Result<Vec<BuildResult>> {
    let keys: Vec<_> = variants.iter().map(Variant::build_key).collect();
    let mut groups: IndexMap<Digest, Vec<&Variant>> = IndexMap::new();
    for (key, variant) in keys.iter().zip(variants) {
        groups.entry(*key).or_default().push(variant);
    }
    let _compile_lock = lock::acquire_compile_lock(runtime)?;
    let finished_count = AtomicU64::new(0);
    let total_count = groups.len() as u64;
    // One more worker than cores, so that the cores stay busy while a build configures or copies.
    let worker_count = std::thread::available_parallelism().map_or(1, usize::from) + 1;
    let built = shim::map_parallel(
        &groups.values().collect::<Vec<_>>(),
        worker_count,
        |group| {
            runtime.cancellation.check_cancelled()?;
            let message = format!(
                "Building {} with {}",
                group[0].workload.name, group[0].label
            );
            runtime.emit_progress(
                message,
                Some((finished_count.load(Ordering::Relaxed), total_count)),
            );
            let built = attempt::convert_error_to_failure(build_group(runtime, group, use_cache));
            finished_count.fetch_add(1, Ordering::Relaxed);
            runtime.update_cost(|cost| cost.builds += 1);
            built
        },
    );
    let built = built.into_iter().collect::<Result<Vec<_>>>()?;
    let get_variant_result = |(key, variant): (&Digest, &Variant)| {
        let shared = built[groups
            .get_index_of(key)
            .expect("every variant is in a group")]
        .as_ref();
        shared
            .map(|artifact| artifact.with_variant(variant))
            .map_err(Clone::clone)
    };
    Ok(keys.iter().zip(variants).map(get_variant_result).collect())
}

fn build_group(
    runtime: &Runtime,
    variants: &[&Variant],
    use_cache: bool,
) -> attempt::AttemptResult<Artifact> {
    match pipeline::build_pipeline(runtime, variants, use_cache)? {
        Ok(pending) => persist::persist_artifact(runtime, pending).map(Ok),
        Err(failure) => Ok(Err(failure)),
    }
}

/// The private copy of artifact `id`. The artifact's root is this directory, or a subdirectory if
/// the project references `../`.
fn get_tree_path(runtime: &Runtime, id: &ArtifactId) -> Result<PathBuf> {
    Ok(runtime
        .ensure_directory(StoreDirectory::Artifacts)?
        .join(id)
        .join(ARTIFACT_TREE))
}

/// The absolute paths of the files and directories that the build of `artifact` wrote.
pub(crate) fn list_generated_paths(artifact: &Artifact) -> Vec<PathBuf> {
    let listed: Option<Vec<PathBuf>> = files::read_cached(
        &artifact
            .get_source_tree()
            .with_file_name(persist::GENERATED_LIST_FILE),
    );
    listed
        .into_iter()
        .flatten()
        .map(|path| artifact.get_source_tree().join(path))
        .collect()
}

/// `None` if artifact `id` is incomplete or has been removed.
pub(crate) fn load_artifact(runtime: &Runtime, id: &ArtifactId) -> Result<Option<Artifact>> {
    let tree = get_tree_path(runtime, id)?;
    let record = std::fs::read(tree.with_file_name(ARTIFACT_FILE)).unwrap_or_default();
    let mut restored = secrets::restore_json::<Artifact>(&record).ok();
    if let Some(partial) = restored
        .as_ref()
        .filter(|restored| !restored.missing_variables.is_empty())
    {
        secrets::register_variant(&partial.value.variant, &partial.value.root);
        restored = secrets::restore_json(&record).ok();
    }
    // An anchor still runs if a variable that only its build needed is no longer set.
    let artifact = restored.map(|restored| restored.value);
    Ok(artifact.filter(|artifact| artifact.root.starts_with(&tree) && artifact.root.is_dir()))
}

/// Writes the record that marks the artifact's directory as complete.
pub(crate) fn save_artifact(runtime: &Runtime, artifact: &Artifact) -> Result<()> {
    secrets::register_variant(&artifact.variant, &artifact.root);
    files::write_atomic(
        &get_tree_path(runtime, &artifact.id)?.with_file_name(ARTIFACT_FILE),
        secrets::to_json(artifact)?.as_bytes(),
    )
}
