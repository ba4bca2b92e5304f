//! Opens a bundle into the store.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use perfbisect_core::model::{Artifact, ArtifactId, Digest};
use perfbisect_system::layout::{ARTIFACT_TREE, StoreDirectory};
use perfbisect_system::{Context, Error, Result, Runtime, files, secrets};

use super::{BundleContents, BundleManifest, FORMAT_VERSION, MANIFEST_NAME, WINDOW_LOG, patches};
use crate::build;
use crate::store::format::check_format;

const MAX_MANIFEST_BYTES: u64 = 1 << 30;
const MAX_UNPACKED_BYTES: u64 = 256 << 30;

/// Reads the bundle at `path`, and unpacks the artifacts that the store lacks.
pub(crate) fn unpack_bundle(runtime: &Runtime, path: &Path) -> Result<BundleContents> {
    let mut decoder = zstd::Decoder::new(fs_err::File::open(path)?)?;
    decoder.window_log_max(WINDOW_LOG)?;
    let mut archive = tar::Archive::new(decoder);
    let mut entries = archive.entries()?;
    let manifest_entry = entries
        .next()
        .and_then(Result::ok)
        .filter(|entry| *entry.path_bytes() == *MANIFEST_NAME.as_bytes())
        .filter(|entry| entry.size() <= MAX_MANIFEST_BYTES)
        .ok_or_else(|| Error::input("this is not a perfbisect bundle"))?;
    let mut manifest = read_manifest(manifest_entry)?;
    secrets::register_value(&manifest.suite)?;
    report_unset_variables(runtime, &mut manifest)?;

    let artifacts = relocate_artifacts(runtime, path, &manifest)?;
    if !artifacts
        .iter()
        .all(|artifact| is_stored(runtime, artifact))
    {
        runtime.emit_progress("Unpacking", None);
        let scratch = runtime.create_scratch_directory()?;
        extract_entries(runtime, entries, scratch.path())?;
        // Reading to the end checks the checksum.
        std::io::copy(&mut archive.into_inner(), &mut std::io::sink())
            .context("the bundle is damaged")
            .bad_input()?;
        patches::apply_patches(scratch.path(), &manifest.patches)?;
        for (packed, artifact) in manifest.artifacts.iter().zip(&artifacts) {
            if !is_stored(runtime, artifact) {
                store_artifact(runtime, scratch.path(), packed, artifact)?;
            }
        }
    }
    let mut builds = HashMap::new();
    for artifact in artifacts {
        builds.insert(artifact.variant.build_key(), Ok(Arc::new(artifact)));
    }
    for (variant, failure) in manifest.failures {
        builds.insert(variant.build_key(), Err(failure));
    }
    Ok(BundleContents {
        suite: manifest.suite,
        arch: manifest.arch,
        toolchains: manifest.toolchains,
        builds,
    })
}

/// Warns of the secrets that this environment does not provide, and notes them on each artifact.
fn report_unset_variables(runtime: &Runtime, manifest: &mut BundleManifest) -> Result<()> {
    let variables = secrets::list_referenced_variables(&manifest.get_run_settings()?.to_string());
    if variables.is_empty() {
        return Ok(());
    }
    let note = format!(
        "the bundle holds no secrets, so it runs with placeholders for the unset variables {}",
        variables.iter().join(", ")
    );
    runtime.emit_warning(&note);
    for artifact in &mut manifest.artifacts {
        artifact.notes.push(note.clone());
    }
    Ok(())
}

/// The artifacts of the bundle at `path` as this store holds them. They get new ids, since those of
/// the packing store may exist here with other content.
fn relocate_artifacts(
    runtime: &Runtime,
    path: &Path,
    manifest: &BundleManifest,
) -> Result<Vec<Artifact>> {
    let mut bundle_digest = files::compute_digest(path)?;
    if !manifest.patches.is_empty() {
        bundle_digest = Digest::from_json(&(bundle_digest, &manifest.patches));
    }
    let artifacts_directory = runtime.ensure_directory(StoreDirectory::Artifacts)?;
    let relocate = |packed: &Artifact| {
        let id = ArtifactId::new(Digest::from_json(&(bundle_digest, &packed.id)).to_short_hex());
        relocate_artifact(packed, &id, &artifacts_directory)
    };
    Ok(manifest.artifacts.iter().map(relocate).collect())
}

fn is_stored(runtime: &Runtime, artifact: &Artifact) -> bool {
    matches!(build::load_artifact(runtime, &artifact.id), Ok(Some(_)))
}

fn extract_entries(
    runtime: &Runtime,
    entries: tar::Entries<impl Read>,
    directory: &Path,
) -> Result<()> {
    let mut unpacked_bytes = 0;
    for entry in entries {
        runtime.cancellation.check_cancelled()?;
        let mut entry = entry.context("the bundle is damaged").bad_input()?;
        unpacked_bytes += entry.size();
        if unpacked_bytes > MAX_UNPACKED_BYTES {
            return Err(Error::input("the bundle unpacks to more than 256 GiB"));
        }
        let is_inside = entry
            .unpack_in(directory)
            .context("cannot unpack")
            .bad_input()?;
        if !is_inside {
            return Err(Error::input(
                "the bundle names a file outside its directory",
            ));
        }
    }
    Ok(())
}

/// Moves the files of `packed` from `extracted_directory` into the store, as `artifact`.
fn store_artifact(
    runtime: &Runtime,
    extracted_directory: &Path,
    packed: &Artifact,
    artifact: &Artifact,
) -> Result<()> {
    let source = extracted_directory.join(&packed.id);
    if !source
        .symlink_metadata()
        .is_ok_and(|metadata| metadata.is_dir())
    {
        return Err(Error::input(format!(
            "the bundle lacks its artifact {}",
            packed.id
        )));
    }
    files::write_atomic(
        &source.join(build::ARTIFACT_FILE),
        secrets::to_json(artifact)?.as_bytes(),
    )?;
    let destination = runtime
        .ensure_directory(StoreDirectory::Artifacts)?
        .join(&artifact.id);
    match fs_err::rename(source, destination) {
        // Another command may have unpacked the same bundle meanwhile.
        Err(error) if !is_stored(runtime, artifact) => Err(error.into()),
        _ => Ok(()),
    }
}

fn read_manifest(mut entry: impl Read) -> Result<BundleManifest> {
    let mut text = Vec::new();
    entry
        .read_to_end(&mut text)
        .context("the bundle is damaged")
        .bad_input()?;
    check_format(&text, FORMAT_VERSION).context("cannot read the bundle")?;
    let manifest: BundleManifest = secrets::restore_json(&text)
        .context("cannot read the bundle")
        .bad_input()?
        .value;
    let is_single_component = |id: &str| {
        matches!(
            Path::new(id).components().collect_vec()[..],
            [Component::Normal(_)]
        )
    };
    match manifest.artifacts.iter().find(|artifact| {
        !is_single_component(artifact.id.as_str())
            || get_root_components(artifact).contains(&Component::ParentDir)
    }) {
        Some(artifact) => Err(Error::input(format!(
            "the bundle names a directory outside its own: {}",
            artifact.id
        ))),
        None => Ok(manifest),
    }
}

/// The run paths that the linker recorded do not exist here, so the libraries' directories are
/// added to `library_dirs`.
fn relocate_artifact(packed: &Artifact, id: &ArtifactId, artifacts_directory: &Path) -> Artifact {
    let is_library = |path: &&PathBuf| path.to_string_lossy().contains(".so");
    let library_directories = packed
        .binaries
        .iter()
        .map(|binary| &binary.path)
        .filter(is_library)
        .filter_map(|path| path.parent());
    Artifact {
        id: id.clone(),
        root: artifacts_directory
            .join(id)
            .join(ARTIFACT_TREE)
            .components()
            .chain(get_root_components(packed))
            .collect(),
        library_dirs: library_directories
            .unique()
            .map(Path::to_owned)
            .chain([artifacts_directory.join(id).join("lib")])
            .collect(),
        ..packed.clone()
    }
}

fn get_root_components(artifact: &Artifact) -> impl Iterator<Item = Component<'_>> {
    artifact
        .root
        .components()
        .skip(artifact.get_source_tree().components().count())
}
