//! Writes a bundle.

use std::collections::BTreeSet;
use std::io::Seek;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use perfbisect_core::config::Suite;
use perfbisect_core::model::{Artifact, BuildResult, Variant};
use perfbisect_system::{Context, Result, Runtime, secrets};

use super::selection::{self, FileSelection, Omission};
use super::{BundleManifest, FORMAT_VERSION, PackedToolchain, archive, patches};
use crate::store::output_file::OutputFile;

/// What a bundle is made from.
pub(crate) struct BundleInput {
    pub suite: Suite,
    pub toolchains: Vec<PackedToolchain>,
    pub variants: Vec<Variant>,
    /// One result for each of `variants`.
    pub builds: Vec<BuildResult>,
}

pub(crate) struct BundleSummary {
    pub byte_count: u64,
    pub artifact_count: usize,
    pub omissions: BTreeSet<Omission>,
    /// The variables whose secret values were removed.
    pub required_variables: BTreeSet<String>,
}

/// Writes `input` to `file`, whose path is `path`, and commits it.
pub(crate) fn write_bundle(
    runtime: &Runtime,
    input: BundleInput,
    mut file: OutputFile,
    path: &Path,
) -> Result<BundleSummary> {
    let mut manifest = BundleManifest {
        format: FORMAT_VERSION,
        suite: input.suite,
        arch: runtime
            .get_machine()
            .gpus
            .first()
            .map(|gpu| gpu.arch.clone()),
        toolchains: input.toolchains,
        artifacts: Vec::new(),
        failures: Vec::new(),
        patches: Vec::new(),
    };
    let builds = input.variants.iter().cloned().zip(input.builds);
    for (variant, build) in builds.unique_by(|(variant, _)| variant.build_key()) {
        match build {
            Ok(artifact) => manifest.artifacts.push(Artifact {
                variant,
                ..Artifact::clone(&artifact)
            }),
            Err(failure) => manifest.failures.push((variant, failure)),
        }
    }
    secrets::register_value(&manifest)?;
    let selections = select_contents(&mut manifest, &input.variants)?;
    let has_private_file = selections
        .iter()
        .flat_map(|selection| &selection.paths)
        .filter_map(|path| path.metadata().ok())
        .any(|metadata| metadata.is_file() && secrets::is_private(&metadata));
    if has_private_file {
        file.restrict_to_owner()?;
    }
    archive::write_archive(runtime, &manifest, &selections, file.get_buffer())
        .context(format_args!("cannot write {}", path.display()))?;
    let byte_count = file.get_buffer().stream_position()?;
    file.commit()?;
    let run_settings = secrets::to_json(&manifest.get_run_settings()?)?;
    Ok(BundleSummary {
        byte_count,
        artifact_count: manifest.artifacts.len(),
        omissions: selections
            .into_iter()
            .flat_map(|selection| selection.omissions)
            .collect(),
        required_variables: secrets::list_referenced_variables(&run_settings),
    })
}

/// Selects the files of each artifact, and adds the positions of the secrets in them to the
/// manifest.
fn select_contents(
    manifest: &mut BundleManifest,
    variants: &[Variant],
) -> Result<Vec<FileSelection>> {
    let variants_by_build = variants
        .iter()
        .into_group_map_by(|variant| variant.build_key());
    let select = |artifact: &Artifact| {
        selection::select_files(artifact, &variants_by_build[&artifact.variant.build_key()])
    };
    let selections: Vec<_> = manifest.artifacts.iter().map(select).try_collect()?;
    for (artifact, selection) in manifest
        .artifacts
        .iter()
        .zip(&selections)
        .unique_by(|(artifact, _)| &artifact.id)
    {
        let is_regular_file =
            |path: &&PathBuf| path.is_file() && !selection::is_internal_link(artifact, path);
        for path in selection.paths.iter().filter(is_regular_file) {
            manifest.patches.extend(patches::find_patches(
                path,
                &archive::get_entry_name(artifact, path)?,
            )?);
        }
    }
    Ok(selections)
}
