//! Writes a bundle's archive: the manifest, each artifact's selected files, and their shared
//! libraries.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use perfbisect_core::model::Artifact;
use perfbisect_system::layout::ARTIFACT_TREE;
use perfbisect_system::{Result, Runtime, secrets};

use super::patches::{self, SecretPatch};
use super::selection::{FileSelection, is_internal_link};
use super::{BundleManifest, MANIFEST_NAME, WINDOW_LOG};
use crate::measure::WorkloadCommand;

/// The C library and the GPU driver, which the machine that runs the bundle provides.
const HOST_LIBRARIES: [&str; 11] = [
    "libc.so",
    "libm.so",
    "libmvec.so",
    "libdl.so",
    "librt.so",
    "libpthread.so",
    "libutil.so",
    "libresolv.so",
    "ld-linux",
    "libcuda.so",
    "libnvidia-",
];

/// The name in the archive of the file at `path` in the artifact's tree.
pub(super) fn get_entry_name(artifact: &Artifact, path: &Path) -> Result<PathBuf> {
    Ok(Path::new(artifact.id.as_str())
        .join(ARTIFACT_TREE)
        .join(path.strip_prefix(artifact.get_source_tree())?))
}

/// `selections` has one entry for each of the manifest's artifacts.
pub(super) fn write_archive(
    runtime: &Runtime,
    manifest: &BundleManifest,
    selections: &[FileSelection],
    file: impl Write,
) -> Result<()> {
    let mut compressed = zstd::Encoder::new(file, 9)?;
    compressed.long_distance_matching(true)?;
    compressed.window_log(WINDOW_LOG)?;
    compressed.include_checksum(true)?;
    let mut archive = tar::Builder::new(compressed);
    let text = secrets::to_json(manifest)?.into_bytes();
    archive.append_data(
        &mut create_header(tar::EntryType::Regular, text.len()),
        MANIFEST_NAME,
        &*text,
    )?;
    let mut libraries: HashMap<PathBuf, PathBuf> = HashMap::new();
    for (packed_count, (artifact, selection)) in manifest
        .artifacts
        .iter()
        .zip(selections)
        .unique_by(|(artifact, _)| &artifact.id)
        .enumerate()
    {
        runtime.cancellation.check_cancelled()?;
        runtime.emit_progress(
            "Packing",
            Some((packed_count as u64, manifest.artifacts.len() as u64)),
        );
        append_tree(&mut archive, artifact, selection, &manifest.patches)?;
        for (name, source) in find_shared_libraries(artifact)? {
            let entry_name = Path::new(artifact.id.as_str()).join("lib").join(name);
            archive.follow_symlinks(true);
            match libraries.get(&source) {
                Some(first) => archive.append_link(
                    &mut create_header(tar::EntryType::Link, 0),
                    &entry_name,
                    first,
                )?,
                None => archive.append_path_with_name(&source, &entry_name)?,
            }
            libraries.entry(source).or_insert(entry_name);
        }
    }
    archive.into_inner()?.finish()?;
    Ok(())
}

fn create_header(kind: tar::EntryType, size: usize) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size as u64);
    header.set_mode(0o644);
    header
}

/// A link to a file outside the tree is replaced by that file.
fn append_tree(
    archive: &mut tar::Builder<impl Write>,
    artifact: &Artifact,
    selection: &FileSelection,
    patches: &[SecretPatch],
) -> Result<()> {
    for path in &selection.paths {
        let name = get_entry_name(artifact, path)?;
        let is_link = is_internal_link(artifact, path);
        let file_patches = patches
            .iter()
            .filter(|patch| patch.path == name)
            .collect_vec();
        if !file_patches.is_empty() {
            let mut header = tar::Header::new_gnu();
            header.set_metadata(&fs_err::metadata(path)?);
            archive.append_data(
                &mut header,
                name,
                &*patches::read_overwritten(path, &file_patches)?,
            )?;
        } else if is_link || path.is_file() || (path.is_dir() && !path.is_symlink()) {
            archive.follow_symlinks(!is_link);
            archive.append_path_with_name(path, name)?;
        }
    }
    Ok(())
}

/// The libraries outside the tree that the loader resolves for the artifact's programs, such as the
/// toolchain's libstdc++.
fn find_shared_libraries(artifact: &Artifact) -> Result<BTreeMap<String, PathBuf>> {
    let binaries = artifact
        .binaries
        .iter()
        .map(|binary| artifact.root.join(&binary.path));
    let listing = WorkloadCommand::new(artifact).run_ldd(binaries)?;
    let libraries = listing.lines().filter_map(|line| {
        let (name, rest) = line.trim().split_once(" => ")?;
        Some((
            name.to_owned(),
            Path::new(rest.rsplit_once(" (")?.0).canonicalize().ok()?,
        ))
    });
    let is_bundled = |(name, path): &(String, PathBuf)| {
        !name.contains('/')
            && !path.starts_with(artifact.get_source_tree())
            && !HOST_LIBRARIES.iter().any(|host| name.starts_with(host))
    };
    Ok(libraries.filter(is_bundled).collect())
}
