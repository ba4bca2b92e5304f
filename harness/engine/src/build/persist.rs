//! Persists a finished build unless the store has an equivalent one, so that an unchanged nightly
//! job uses no more disk space and keeps its artifact IDs.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use object::{Object, ObjectSection};
use perfbisect_core::model::{Artifact, ArtifactId, Digest, Variant};
use perfbisect_system::files::FileStamp;
use perfbisect_system::layout::StoreDirectory;
use perfbisect_system::{Result, Runtime, files};
use regex::bytes::Regex;
use walkdir::WalkDir;

use super::attempt::PendingArtifact;
use crate::measure::isolation::BuildFootprint;
use crate::measure::{TracedRun, WorkloadCommand};

/// The list of paths that the build generated. It is stored beside `artifact.json`.
pub(super) const GENERATED_LIST_FILE: &str = "generated.json";

/// Larger files are compared as a stream, byte for byte.
const MAX_NORMALIZED_PROGRAM_BYTES: u64 = 1 << 30;
const MAX_NORMALIZED_DATA_BYTES: u64 = 64 << 20;

#[derive(PartialEq)]
enum TreeEntry {
    Directory,
    Symlink(FileStamp),
    File { stamp: FileStamp, size: u64 },
}

/// All entries of a tree, by relative path.
pub(super) struct TreeListing(BTreeMap<PathBuf, TreeEntry>);

impl TreeListing {
    pub(crate) fn scan_tree(tree: &Path) -> TreeListing {
        let entries = WalkDir::new(tree)
            .min_depth(1)
            .into_iter()
            .flatten()
            .filter_map(|entry| {
                let metadata = entry.path().symlink_metadata().ok()?;
                let kind = match metadata.file_type() {
                    kind if kind.is_dir() => TreeEntry::Directory,
                    kind if kind.is_symlink() => {
                        TreeEntry::Symlink(FileStamp::from_metadata(&metadata))
                    }
                    _ => TreeEntry::File {
                        stamp: FileStamp::from_metadata(&metadata),
                        size: metadata.size(),
                    },
                };
                Some((entry.path().strip_prefix(tree).ok()?.to_owned(), kind))
            });
        TreeListing(entries.collect())
    }

    pub(crate) fn list_changes_since(&self, before: &TreeListing) -> Vec<PathBuf> {
        self.0
            .iter()
            .filter(|(path, entry)| before.0.get(*path) != Some(entry))
            .map(|(path, _)| path.clone())
            .collect()
    }

    /// The targets of the symbolic links that point outside the artifact's directory.
    pub(crate) fn find_external_link_targets(&self, tree: &Path) -> Vec<PathBuf> {
        let links = self
            .0
            .iter()
            .filter(|(_, entry)| matches!(entry, TreeEntry::Symlink(_)));
        let targets = links.filter_map(|(path, _)| tree.join(path).canonicalize().ok());
        let is_external = |target: &PathBuf| !target.starts_with(tree.parent().unwrap_or(tree));
        let is_data =
            |target: &PathBuf| (target.is_file() || target.is_dir()) && target.to_str().is_some();
        targets
            .filter(is_external)
            .filter(is_data)
            .sorted()
            .dedup()
            .collect()
    }
}

pub(super) fn persist_artifact(
    runtime: &Runtime,
    mut pending: PendingArtifact,
) -> Result<Artifact> {
    let generated: BTreeSet<_> = pending.generated.iter().collect();
    let sources = pending
        .listing
        .0
        .iter()
        .filter(|(path, _)| !generated.contains(path));
    let source_sizes = sources.map(|(path, entry)| match entry {
        TreeEntry::File { size, .. } => (path.to_string_lossy(), *size),
        _ => (path.to_string_lossy(), 0),
    });
    let code_sizes = pending
        .artifact
        .binaries
        .iter()
        .map(|binary| binary.code_size)
        .collect_vec();
    let key = Digest::from_json(&(
        pending.artifact.to_pinned_variant().build_key(),
        source_sizes.collect_vec(),
        code_sizes,
    ));
    let index_path = runtime
        .ensure_directory(StoreDirectory::ArtifactIndex)?
        .join(key.to_short_hex());
    let existing = std::fs::read_to_string(&index_path)
        .ok()
        .and_then(|id| super::load_artifact(runtime, &ArtifactId::new(id)).ok()?);
    if let Some(existing) = existing
        && is_equivalent(runtime, &existing, &pending)?
    {
        if let Some(footprint) = BuildFootprint::load(&pending.workspace.tree) {
            footprint.save(existing.get_source_tree())?;
        }
        let json = serde_json::to_string(&pending.artifact)?
            .replace(pending.artifact.id.as_str(), existing.id.as_str());
        let artifact = Artifact {
            binaries: existing.binaries,
            ..serde_json::from_slice(json.as_bytes())?
        };
        super::save_artifact(runtime, &artifact)?;
        return Ok(artifact);
    }
    let generated: Vec<_> = pending
        .generated
        .iter()
        .filter_map(|path| path.to_str())
        .collect();
    fs_err::write(
        pending.workspace.directory.join(GENERATED_LIST_FILE),
        serde_json::to_vec(&generated)?,
    )?;
    super::save_artifact(runtime, &pending.artifact)?;
    pending.workspace.is_persisted = true;
    files::write_atomic(&index_path, pending.artifact.id.as_str().as_bytes())?;
    Ok(pending.artifact)
}

/// Whether every run of the new build may use the tree of `existing`. All files must be equal,
/// except generated files, such as build logs, that the traces of those runs show to be unused.
fn is_equivalent(
    runtime: &Runtime,
    existing: &Artifact,
    pending: &PendingArtifact,
) -> Result<bool> {
    let old_tree = existing.get_source_tree();
    let new_tree = &pending.workspace.tree;
    let id_pattern = Regex::new(&format!("{}|{}", existing.id, pending.artifact.id))?;
    let old_generated = super::list_generated_paths(existing);
    let old_generated = old_generated
        .iter()
        .filter_map(|path| path.strip_prefix(old_tree).ok());
    let generated: BTreeSet<_> = pending
        .generated
        .iter()
        .map(PathBuf::as_path)
        .chain(old_generated)
        .collect();
    // A run may have modified the existing tree, so its content is compared rather than a stored
    // digest.
    let differs =
        |path: &&Path| !has_same_content(&old_tree.join(path), &new_tree.join(path), &id_pattern);
    let mut sources = pending
        .listing
        .0
        .keys()
        .map(PathBuf::as_path)
        .filter(|path| !generated.contains(path));
    if sources.any(|path| differs(&path)) {
        return Ok(false);
    }
    let differing = generated.into_iter().filter(differs).collect_vec();
    if differing.is_empty() {
        return Ok(true);
    }
    if differing
        .iter()
        .any(|path| old_tree.join(path).is_symlink() || new_tree.join(path).is_symlink())
    {
        return Ok(false);
    }
    for Variant { args, env, .. } in &pending.variants {
        let artifact = existing.with_variant(&Variant {
            args: args.clone(),
            env: env.clone(),
            ..existing.variant.clone()
        });
        let Some(traced_run) =
            TracedRun::load(runtime, &artifact, &WorkloadCommand::new(&artifact))?
        else {
            return Ok(false);
        };
        let used_paths = traced_run.list_used_paths(old_tree);
        let is_used = |path: &&Path| {
            let old = old_tree.join(path);
            let new = new_tree.join(path);
            // A file that exists in only one tree changes its directory's listing, and the result
            // of a path search.
            let is_listed = || {
                old.parent()
                    .is_some_and(|directory| used_paths.contains(directory))
            };
            used_paths.contains(&old) || (old.exists() != new.exists() && is_listed())
        };
        if differing.iter().any(is_used) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Compares contents, ignoring the artifact IDs in paths and the ELF build ID, which is a hash that
/// covers those paths.
fn has_same_content(old: &Path, new: &Path, id_pattern: &Regex) -> bool {
    let (Ok(old_metadata), Ok(new_metadata)) = (old.symlink_metadata(), new.symlink_metadata())
    else {
        return false;
    };
    if old_metadata.mode() != new_metadata.mode()
        || !(new_metadata.is_file() || new_metadata.is_symlink())
    {
        return old_metadata.mode() == new_metadata.mode();
    }
    if old_metadata.size() != new_metadata.size() {
        return false;
    }
    let is_program = new_metadata.mode() & libc::S_IXUSR != 0;
    let max_bytes = if is_program {
        MAX_NORMALIZED_PROGRAM_BYTES
    } else {
        MAX_NORMALIZED_DATA_BYTES
    };
    if new_metadata.size() > max_bytes {
        return files::compute_digest(old)
            .is_ok_and(|digest| files::compute_digest(new).ok() == Some(digest));
    }
    let read_content = |path: &Path| {
        if new_metadata.is_symlink() {
            Some(
                std::fs::read_link(path)
                    .ok()?
                    .into_os_string()
                    .into_encoded_bytes(),
            )
        } else {
            std::fs::read(path).ok()
        }
    };
    let Some((old, new)) = read_content(old).zip(read_content(new)) else {
        return false;
    };
    old == new || normalize_content(&old, id_pattern) == normalize_content(&new, id_pattern)
}

fn normalize_content(bytes: &[u8], id_pattern: &Regex) -> Vec<u8> {
    let mut normalized = id_pattern
        .replace_all(bytes, [b'0'; 16].as_slice())
        .into_owned();
    let build_id = object::File::parse(bytes)
        .ok()
        .and_then(|file| file.section_by_name(".note.gnu.build-id")?.file_range());
    if let Some(note) = build_id.and_then(|(offset, size)| {
        normalized
            .get_mut(offset as usize..)?
            .get_mut(..size as usize)
    }) {
        note.fill(0);
    }
    normalized
}
