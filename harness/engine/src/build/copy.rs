//! Copies the user's files into a tree, and withholds those that a build must not see.

mod content;
mod links;

use std::path::{Path, PathBuf};

use fs_err::os::unix::fs::symlink;
use perfbisect_system::layout::{DEFAULT_STORE_DIRECTORY, StoreDirectory};
use perfbisect_system::{Result, Runtime};
use walkdir::WalkDir;

use super::stale_outputs;

/// A linked or referenced directory above this size is a data set or an installed package, not a
/// part of the project.
pub(super) const PROJECT_DIRECTORY: SizeLimit = SizeLimit {
    file_count: 5_000,
    byte_count: 64 << 20,
};
/// A directory with more entries is linked as a whole.
const MIRRORED_DIRECTORY: SizeLimit = SizeLimit {
    file_count: 50_000,
    byte_count: u64::MAX,
};
/// A data file that occupies more bytes is linked instead of copied.
const MAX_COPIED_FILE_BYTES: u64 = 64 << 20;
/// After this many data bytes are copied into one tree, only files up to [`SMALL_FILE_BYTES`] are
/// copied.
const MAX_COPIED_DATA_BYTES: u64 = 256 << 20;
const SMALL_FILE_BYTES: u64 = 64 << 10;

pub(super) struct SizeLimit {
    pub file_count: usize,
    pub byte_count: u64,
}

/// A file, link or directory that the tree gets only if the build requires it, or else after the
/// build.
#[derive(Debug, Clone)]
pub(super) struct WithheldEntry {
    pub source: PathBuf,
    /// Relative to the copy of [`TreeCopier::source_root`].
    pub path: PathBuf,
    pub reason: WithholdReason,
    pub is_directory: bool,
    is_data: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum WithholdReason {
    Untracked,
    Ignored,
    Compiled,
    BuildState,
}

/// How to handle one of the user's paths.
pub(super) enum CopyAction {
    Copy,
    Skip,
    Withhold(WithholdReason),
}

/// Chooses the [`CopyAction`] for a path, given whether it is a directory.
pub(super) type CopyFilter<'a> = &'a dyn Fn(&Path, bool) -> CopyAction;

#[derive(Clone, Copy)]
struct CopyOptions<'a> {
    filter: CopyFilter<'a>,
    /// Large files may be linked.
    is_data: bool,
    withholds_leftovers: bool,
}

pub(super) struct TreeCopier<'a> {
    runtime: &'a Runtime,
    /// The user's directory of which `tree` is the copy.
    source_root: &'a Path,
    tree: &'a Path,
    withheld: &'a mut Vec<WithheldEntry>,
    copied_data_bytes: u64,
    /// The directories outside `source_root` that are being copied, outermost first.
    mirrors: Vec<links::MirroredDirectory>,
}

/// True for stores, version-control metadata, build-system state and directories tagged as caches.
pub(super) fn is_skipped_directory(runtime: &Runtime, directory: &Path) -> bool {
    let name = directory.file_name().unwrap_or_default();
    let is_store_subdirectory =
        |name| name == StoreDirectory::Artifacts.as_str() || name == StoreDirectory::Cache.as_str();
    [".git", ".hg", ".svn", DEFAULT_STORE_DIRECTORY]
        .iter()
        .any(|skipped_name| name == *skipped_name)
        || stale_outputs::is_state_directory(directory)
        || directory.join("CACHEDIR.TAG").exists()
        || (directory
            .join(perfbisect_system::layout::DATABASE_FILE)
            .exists()
            && directory.join(StoreDirectory::Artifacts.as_str()).exists())
        || runtime
            .ensure_directory(StoreDirectory::Root)
            .is_ok_and(|store_directory| {
                directory == store_directory
                    || (is_store_subdirectory(name) && directory.parent() == Some(&store_directory))
            })
}

/// The entries below `directory` that a copy would consider.
pub(super) fn walk_directory<'a>(
    runtime: &'a Runtime,
    directory: &Path,
) -> impl Iterator<Item = walkdir::DirEntry> + use<'a> {
    let is_walked = |entry: &walkdir::DirEntry| {
        !entry.file_type().is_dir() || !is_skipped_directory(runtime, entry.path())
    };
    WalkDir::new(directory)
        .min_depth(1)
        .into_iter()
        .filter_entry(is_walked)
        .flatten()
}

impl SizeLimit {
    pub(crate) fn admits_directory(&self, runtime: &Runtime, directory: &Path) -> bool {
        let mut total_bytes = 0_u64;
        walk_directory(runtime, directory)
            .enumerate()
            .all(|(index, entry)| {
                total_bytes =
                    total_bytes.saturating_add(entry.metadata().map_or(0, |file| file.len()));
                index < self.file_count && total_bytes <= self.byte_count
            })
    }
}

impl<'a> TreeCopier<'a> {
    pub(super) fn new(
        runtime: &'a Runtime,
        source_root: &'a Path,
        tree: &'a Path,
        withheld: &'a mut Vec<WithheldEntry>,
    ) -> TreeCopier<'a> {
        TreeCopier {
            runtime,
            source_root,
            tree,
            withheld,
            copied_data_bytes: 0,
            mirrors: Vec::new(),
        }
    }

    /// Copies a file or directory below `source_root`. Existing entries of the tree are not
    /// overwritten.
    pub(crate) fn copy_path(&mut self, path: &Path, filter: CopyFilter) -> Result<()> {
        let Some(target) = self.find_target(path.strip_prefix(self.source_root)?) else {
            return Ok(());
        };
        self.copy_entry(
            path,
            &target,
            CopyOptions {
                filter,
                is_data: false,
                withholds_leftovers: true,
            },
        )
    }

    /// Like [`TreeCopier::copy_path`], for a directory that may be a large data set.
    pub(crate) fn add_data_directory(
        &mut self,
        directory: &Path,
        filter: CopyFilter,
    ) -> Result<()> {
        let Some(target) = self.find_target(directory.strip_prefix(self.source_root)?) else {
            return Ok(());
        };
        self.copy_data_directory(directory, &target, filter)
    }

    /// Copies a withheld `entry` unless its path already exists in the tree. Returns whether it was
    /// copied.
    pub(crate) fn copy_withheld(&mut self, entry: &WithheldEntry) -> Result<bool> {
        let Some(target) = self
            .find_target(&entry.path)
            .filter(|target| target.symlink_metadata().is_err())
        else {
            return Ok(false);
        };
        if entry.is_directory {
            fs_err::create_dir_all(target)?;
            return Ok(true);
        }
        let is_compiled = entry.reason == WithholdReason::Compiled;
        let options = CopyOptions {
            filter: &|_, _| CopyAction::Copy,
            is_data: entry.is_data || is_compiled,
            withholds_leftovers: false,
        };
        self.copy_entry(&entry.source, &target, options)?;
        if is_compiled && target.is_file() && !target.is_symlink() {
            // The file may be read as data, but a program from another compiler must not run
            // instead of the cell's.
            content::remove_execute_permission(&target)?;
        }
        Ok(true)
    }

    /// Moves committed build outputs in a checkout to `staging_directory`, and redirects the
    /// checkout's links.
    pub(crate) fn sanitize_checkout(&mut self, staging_directory: &Path) -> Result<()> {
        let entries: Vec<_> = WalkDir::new(self.tree)
            .min_depth(1)
            .into_iter()
            .collect::<Result<_, _>>()?;
        for entry in entries {
            let target = entry.path();
            if entry.path_is_symlink() {
                let link_text = fs_err::read_link(target)?;
                fs_err::remove_file(target)?;
                self.copy_link(
                    &self.source_root.join(target.strip_prefix(self.tree)?),
                    &link_text,
                    target,
                )?;
            } else if let Some(reason) = entry
                .file_type()
                .is_file()
                .then(|| stale_outputs::classify_file(target))
                .flatten()
            {
                let source = staging_directory.join(self.withheld.len().to_string());
                fs_err::create_dir_all(staging_directory)?;
                fs_err::rename(target, &source)?;
                self.withhold_entry(&source, target, reason, false)?;
            }
        }
        Ok(())
    }

    /// `None` if an ancestor of `path` in the tree is a link or a file: writing below a link would
    /// modify the user's files.
    fn find_target(&self, path: &Path) -> Option<PathBuf> {
        let target = self.tree.join(path);
        let mut parents = target
            .ancestors()
            .skip(1)
            .take_while(|parent| parent.starts_with(self.tree));
        let is_blocked = parents.any(|parent| {
            parent
                .symlink_metadata()
                .is_ok_and(|metadata| !metadata.is_dir())
        });
        (!is_blocked).then_some(target)
    }

    fn withhold_entry(
        &mut self,
        source: &Path,
        target: &Path,
        reason: WithholdReason,
        is_data: bool,
    ) -> Result<()> {
        let path = target.strip_prefix(self.tree)?.to_owned();
        let is_directory = source.is_dir() && !source.is_symlink();
        self.withheld.push(WithheldEntry {
            source: source.into(),
            path,
            reason,
            is_directory,
            is_data,
        });
        Ok(())
    }

    /// Creates real directories, so that new files stay private, and links only large files.
    fn copy_data_directory(
        &mut self,
        directory: &Path,
        target: &Path,
        filter: CopyFilter,
    ) -> Result<()> {
        let is_small = PROJECT_DIRECTORY.admits_directory(self.runtime, directory);
        if is_small
            || target.symlink_metadata().is_ok()
            || MIRRORED_DIRECTORY.admits_directory(self.runtime, directory)
        {
            return self.copy_entry(
                directory,
                target,
                CopyOptions {
                    filter,
                    is_data: true,
                    withholds_leftovers: is_small,
                },
            );
        }
        create_parent(target)?;
        Ok(symlink(directory, target)?)
    }

    fn copy_entry(&mut self, path: &Path, target: &Path, options: CopyOptions) -> Result<()> {
        // A file that is removed during the copy, such as an editor's swap file, is not needed.
        let Ok(metadata) = path.symlink_metadata() else {
            return Ok(());
        };
        let existing = target.symlink_metadata().ok();
        if existing
            .as_ref()
            .is_some_and(|existing| !existing.is_dir() || !metadata.is_dir())
        {
            return Ok(());
        }
        let reason = match (options.filter)(path, metadata.is_dir()) {
            CopyAction::Skip => return Ok(()),
            CopyAction::Copy => None,
            CopyAction::Withhold(reason) => existing.is_none().then_some(reason),
        };
        let may_be_leftover = options.withholds_leftovers && metadata.is_file();
        let reason = may_be_leftover
            .then(|| stale_outputs::classify_file(path))
            .flatten()
            .or(reason);
        if let Some(reason) = reason {
            self.withhold_entry(path, target, reason, options.is_data)?;
        } else if metadata.is_dir() {
            fs_err::create_dir_all(target)?;
        } else if metadata.is_symlink() {
            create_parent(target)?;
            self.copy_link(path, &fs_err::read_link(path)?, target)?;
        } else if metadata.is_file() {
            create_parent(target)?;
            self.copy_file(path, target, options.is_data)?;
        }
        if metadata.is_dir() {
            self.runtime.cancellation.check_cancelled()?;
            let mut entries: Vec<_> = std::fs::read_dir(path)
                .into_iter()
                .flatten()
                .flatten()
                .collect();
            // Which files are linked must not depend on the file system's order.
            entries.sort_by_cached_key(std::fs::DirEntry::file_name);
            for entry in entries {
                let is_directory = entry.file_type().is_ok_and(|kind| kind.is_dir());
                if entry.file_name() != ".git"
                    && !(is_directory && is_skipped_directory(self.runtime, &entry.path()))
                {
                    self.copy_entry(&entry.path(), &target.join(entry.file_name()), options)?;
                }
            }
        }
        Ok(())
    }

    fn copy_file(&mut self, path: &Path, target: &Path, is_data: bool) -> Result<()> {
        // A build or a run could not read it either.
        let Ok(source) = std::fs::File::open(path) else {
            return Ok(());
        };
        if is_data {
            let size = content::get_allocated_bytes(&source)?;
            let is_over_budget =
                self.copied_data_bytes + size > MAX_COPIED_DATA_BYTES && size > SMALL_FILE_BYTES;
            // A file of the workspace itself does not outlive the build.
            if (size > MAX_COPIED_FILE_BYTES || is_over_budget) && !self.is_in_store(path) {
                return content::clone_or_link(&source, path, target);
            }
            self.copied_data_bytes += size;
        }
        content::copy_content(&source, target)
    }

    fn is_in_store(&self, path: &Path) -> bool {
        self.runtime
            .ensure_directory(StoreDirectory::Artifacts)
            .is_ok_and(|artifacts| path.starts_with(artifacts))
    }
}

fn create_parent(path: &Path) -> Result<()> {
    Ok(fs_err::create_dir_all(path.parent().unwrap_or(path))?)
}
