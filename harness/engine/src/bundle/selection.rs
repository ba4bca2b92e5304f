//! Decides which files of an artifact's tree a bundle holds.
//!
//! A bundle is packed without running. A file is needed if a compiler read or wrote it, or if the
//! run names it. Any other file is included only if it is an ordinary part of the project: not
//! hidden, not private, tracked by git, and free of secrets.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use perfbisect_core::model::{Artifact, Origin, Variant};
use perfbisect_system::paths::{make_relative, normalize_path};
use perfbisect_system::process::Command;
use perfbisect_system::{Result, files, secrets};
use serde::Serialize;

use super::names::{ReferencedNames, list_compiler_inputs};
use crate::build;

/// A file that a bundle does not hold.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Omission {
    /// Relative to the workload's directory.
    pub path: PathBuf,
    pub reason: &'static str,
}

/// The absolute paths of the directories, links and files to pack, in order.
#[derive(Default)]
pub(super) struct FileSelection {
    pub paths: Vec<PathBuf>,
    pub omissions: Vec<Omission>,
}

/// How the build and the run use the files of one artifact.
struct FileUsage<'a> {
    artifact: &'a Artifact,
    references: ReferencedNames,
    /// The compilers' inputs, and the programs and libraries.
    build_files: HashSet<PathBuf>,
    generated_files: HashSet<PathBuf>,
    /// `None` if the workload's directory is not under git.
    tracked_paths: Option<HashSet<PathBuf>>,
}

/// `variants` share the build `artifact`. The secrets in the selected inputs are registered.
pub(super) fn select_files(artifact: &Artifact, variants: &[&Variant]) -> Result<FileSelection> {
    let entries = walkdir::WalkDir::new(artifact.get_source_tree())
        .sort_by_file_name()
        .into_iter();
    let paths: Vec<_> = entries.map_ok(walkdir::DirEntry::into_path).try_collect()?;
    let binaries = artifact
        .binaries
        .iter()
        .map(|binary| normalize_path(&artifact.root.join(&binary.path)));
    let usage = FileUsage {
        artifact,
        references: ReferencedNames::from_artifact(artifact, variants, &paths),
        build_files: list_compiler_inputs(artifact)
            .into_iter()
            .chain(binaries)
            .collect(),
        generated_files: build::list_generated_paths(artifact).into_iter().collect(),
        tracked_paths: list_tracked_paths(artifact),
    };
    // A link's target is needed if the link is.
    let links = paths
        .iter()
        .filter(|path| path.is_symlink() && usage.references.contains(artifact, path));
    let link_targets: Vec<_> = links.filter_map(|link| link.canonicalize().ok()).collect();
    let mut selection = FileSelection::default();
    for path in paths {
        let is_named = usage.references.contains(artifact, &path)
            || link_targets.iter().any(|target| path.starts_with(target));
        let is_file = path.is_file() && !is_internal_link(artifact, &path);
        if is_file && is_intermediate(&path)? {
            continue;
        }
        match is_file
            .then(|| usage.find_omission_reason(&path, is_named))
            .flatten()
        {
            Some(reason) => selection.omissions.push(Omission {
                path: make_relative(&artifact.root, &path),
                reason,
            }),
            None => selection.paths.push(path),
        }
    }
    Ok(selection)
}

impl FileUsage<'_> {
    fn find_omission_reason(&self, path: &Path, is_named: bool) -> Option<&'static str> {
        if secrets::is_private_key_file(path) {
            return Some("it holds a private key");
        }
        if self.build_files.contains(path) {
            return None;
        }
        if is_named {
            secrets::register_file(path);
            return None;
        }
        let relative_path = path
            .strip_prefix(self.artifact.get_source_tree())
            .unwrap_or(path);
        let is_hidden = relative_path
            .iter()
            .any(|component| component.as_bytes().starts_with(b"."));
        let is_tracked = |tracked: &HashSet<PathBuf>| {
            path.ancestors().any(|ancestor| tracked.contains(ancestor))
        };
        if secrets::file_contains_secret(path) {
            Some("it holds a secret, and the run does not name it")
        } else if self.generated_files.contains(path) {
            None
        } else if path
            .metadata()
            .is_ok_and(|metadata| secrets::is_private(&metadata))
        {
            Some("only its owner can read it, and the run does not name it")
        } else if is_hidden {
            Some("it is hidden, and the run does not name it")
        } else if self
            .tracked_paths
            .as_ref()
            .is_some_and(|tracked| !is_tracked(tracked))
        {
            Some("git does not track it, and the run does not name it")
        } else {
            None
        }
    }
}

/// Objects and archives, which only the linker reads. An input that merely has such an extension is
/// data.
fn is_intermediate(path: &Path) -> Result<bool> {
    let has_extension = path
        .extension()
        .is_some_and(|extension| extension == "o" || extension == "a");
    Ok(has_extension && perfbisect_core::binary::is_compiled_code(&files::read_magic(path)?))
}

/// Whether `path` is a relative symlink whose target lies in the tree.
pub(super) fn is_internal_link(artifact: &Artifact, path: &Path) -> bool {
    path.read_link().is_ok_and(|target| target.is_relative())
        && path
            .canonicalize()
            .is_ok_and(|target| target.starts_with(artifact.get_source_tree()))
}

/// The paths in the artifact's tree of the files, links and submodules in git's index.
fn list_tracked_paths(artifact: &Artifact) -> Option<HashSet<PathBuf>> {
    let (Origin::Directory(directory) | Origin::Loose(directory)) =
        &artifact.variant.workload.origin
    else {
        return None;
    };
    let listing = Command::new("git")
        .args(["ls-files", "-z", "--", ":/"])
        .cwd(directory)
        .read_stdout()
        .ok()?;
    let paths = listing.split_terminator('\0').collect_vec();
    // A directory that merely lies in a repository, such as a home directory, is not under git.
    let is_under_git = paths.iter().any(|path| !path.starts_with("../"));
    is_under_git.then(|| {
        paths
            .iter()
            .map(|path| normalize_path(&artifact.root.join(path)))
            .collect()
    })
}
