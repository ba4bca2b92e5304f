//! Files of a commit as `git checkout` writes them: with line endings, encodings and filters
//! applied.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use git2::{Oid, Repository};
use itertools::Itertools;

use super::objects;
use super::program::GitCommand;
use crate::{Result, Runtime};

/// A blob and its path relative to the repository root.
#[derive(Clone)]
pub(super) struct BlobEntry {
    pub path: PathBuf,
    pub id: Oid,
}

/// A temporary working tree with a separate index, so that the user's are not modified.
pub(super) struct StagingArea(tempfile::TempDir);

impl StagingArea {
    /// Checks out `blobs` of the root `tree` of a commit, applying that tree's `.gitattributes`.
    pub(super) fn check_out(
        runtime: &Runtime,
        repo: &Repository,
        tree: Oid,
        blobs: &[BlobEntry],
    ) -> Result<StagingArea> {
        let staging = StagingArea(runtime.create_scratch_directory()?);
        let work_tree = staging.get_path(Path::new(""));
        fs_err::create_dir(&work_tree)?;
        if blobs.is_empty() {
            return Ok(staging);
        }
        objects::fetch_blobs(runtime, repo, blobs.iter().map(|blob| blob.id))?;
        let git = GitCommand::with_work_tree(repo, &work_tree)
            .with_index(&staging.0.path().join("index"));
        // A Git LFS object that cannot be downloaded stays a pointer: the workload may not need it.
        let settings = [
            "core.sparseCheckout=false",
            "index.sparse=false",
            "lfs.skipDownloadErrors=true",
        ];
        let git = settings.into_iter().fold(git, GitCommand::with_setting);
        git.run(&["read-tree", "--no-recurse-submodules", &tree.to_string()])?;
        let paths = blobs
            .iter()
            .map(|blob| blob.path.as_os_str().as_bytes())
            .collect_vec()
            .join(&0);
        git.run_supervised(
            runtime,
            &["checkout-index", "--force", "-z", "--stdin"],
            &paths,
        )?;
        Ok(staging)
    }

    pub(super) fn get_path(&self, path: &Path) -> PathBuf {
        self.0.path().join("tree").join(path)
    }
}
