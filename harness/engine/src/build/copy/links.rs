//! Copies symbolic links so that a write through one stays in the tree.

use std::path::{Path, PathBuf};

use fs_err::os::unix::fs::symlink;
use perfbisect_system::{Result, paths};

use super::{CopyAction, CopyOptions, TreeCopier, is_skipped_directory};

/// The maximum depth to which links from one external directory to another are followed.
const MAX_MIRROR_DEPTH: usize = 4;

/// Installed programs and libraries find their files by their real path, so they are not copied.
const SYSTEM_DIRECTORIES: [&str; 6] = ["/usr", "/bin", "/opt", "/dev", "/proc", "/sys"];

/// A directory outside the project, and its copy in the tree.
pub(super) struct MirroredDirectory {
    source: PathBuf,
    target: PathBuf,
}

impl TreeCopier<'_> {
    /// Recreates the link at `path` as `target`. A link within the copy becomes a relative link. An
    /// external destination is copied, so that a build or a run cannot modify it or find stale
    /// objects in it.
    pub(super) fn copy_link(&mut self, path: &Path, link_text: &Path, target: &Path) -> Result<()> {
        let destination = path.parent().unwrap_or(self.source_root).join(link_text);
        let lexical = paths::normalize_path(&destination);
        let canonical = destination.canonicalize().ok();
        if let Some(copy) = [&lexical]
            .into_iter()
            .chain(&canonical)
            .find_map(|path| self.find_copy(path))
        {
            let relative = paths::make_relative(target.parent().unwrap_or(self.tree), &copy);
            return Ok(symlink(
                if relative.as_os_str().is_empty() {
                    ".".into()
                } else {
                    relative
                },
                target,
            )?);
        }
        let is_system_path = |path: &Path| {
            SYSTEM_DIRECTORIES
                .iter()
                .any(|directory| path.starts_with(directory))
        };
        // Such as /dev/stdout, whose real path depends on the process.
        if ["/dev", "/proc"]
            .iter()
            .any(|directory| lexical.starts_with(directory))
            && !lexical.starts_with("/dev/shm")
        {
            return Ok(symlink(lexical, target)?);
        }
        // A write through a dangling link would create a file outside the tree.
        let Some(canonical) = canonical.filter(|canonical| !self.is_in_store(canonical)) else {
            return Ok(());
        };
        let is_copyable = (!is_system_path(&canonical) || canonical.starts_with("/dev/shm"))
            && self.mirrors.len() < MAX_MIRROR_DEPTH
            && !self.source_root.starts_with(&canonical);
        let filter = &|_: &Path, _| CopyAction::Copy;
        if is_copyable && canonical.is_file() {
            self.copy_entry(
                &canonical,
                target,
                CopyOptions {
                    filter,
                    is_data: true,
                    withholds_leftovers: true,
                },
            )
        } else if is_copyable
            && canonical.is_dir()
            && !is_skipped_directory(self.runtime, &canonical)
        {
            self.mirrors.push(MirroredDirectory {
                source: canonical.clone(),
                target: target.into(),
            });
            let result = self.copy_data_directory(&canonical, target, filter);
            self.mirrors.pop();
            result
        } else {
            Ok(symlink(canonical, target)?)
        }
    }

    /// The copy of the user's `path` in the tree, if `path` is in a copied directory.
    fn find_copy(&self, path: &Path) -> Option<PathBuf> {
        let mirrors = self
            .mirrors
            .iter()
            .map(|mirror| (mirror.source.as_path(), mirror.target.as_path()));
        let mut directories = [(self.source_root, self.tree)].into_iter().chain(mirrors);
        directories.find_map(|(source, target)| Some(target.join(path.strip_prefix(source).ok()?)))
    }
}
