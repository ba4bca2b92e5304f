//! Which of the working tree's files git tracks or ignores.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use perfbisect_system::Result;
use perfbisect_system::git::WorkloadRepository;

/// All paths are absolute.
pub(super) struct TrackedPaths<'a> {
    repo: &'a WorkloadRepository,
    pub root: PathBuf,
    /// A submodule counts as one file.
    pub files: HashSet<PathBuf>,
    /// The directories that contain a tracked file at any depth.
    pub directories: HashSet<PathBuf>,
}

impl<'a> TrackedPaths<'a> {
    /// `None` for a bare repository.
    pub(super) fn read(repo: &'a WorkloadRepository) -> Result<Option<TrackedPaths<'a>>> {
        let Some(root) = repo.repo.workdir().map(fs_err::canonicalize).transpose()? else {
            return Ok(None);
        };
        let files: HashSet<_> = repo
            .list_tracked_files()?
            .into_iter()
            .map(|path| root.join(path))
            .collect();
        let directories = files
            .iter()
            .flat_map(|file| file.ancestors().skip(1))
            .map(Path::to_owned)
            .collect();
        Ok(Some(TrackedPaths {
            repo,
            root,
            files,
            directories,
        }))
    }

    /// Whether `path` is a tracked file, or lies in a submodule or behind a tracked link.
    pub(super) fn is_tracked(&self, path: &Path) -> bool {
        path.ancestors()
            .any(|ancestor| self.files.contains(ancestor))
    }

    pub(crate) fn is_ignored(&self, path: &Path) -> bool {
        !self.is_tracked(path)
            && !self.directories.contains(path)
            && path
                .strip_prefix(&self.root)
                .is_ok_and(|path| self.repo.repo.is_path_ignored(path).unwrap_or(false))
    }
}
