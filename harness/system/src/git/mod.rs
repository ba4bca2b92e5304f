//! Repositories. libgit2 reads commits and trees; the `git` program reads indexes and writes files.
//!
//! A repository is never changed, except that a partial clone keeps the objects that git fetches
//! for it.

mod changes;
mod checkout;
pub mod differences;
pub mod lineage;
mod mirror;
mod objects;
mod program;
mod staging;
mod submodules;
mod upstream;

use std::path::{Path, PathBuf};

pub use checkout::check_out;
use git2::{Commit, FileMode, Oid, Repository};
use perfbisect_core::model::Origin;
pub use program::run_git;
pub use upstream::fetch_watched_commit;

use self::program::GitCommand;
use self::staging::{BlobEntry, StagingArea};
use crate::paths::normalize_path;
use crate::{Context, Error, Result, Runtime};

/// The repository that contains a workload.
pub struct WorkloadRepository {
    pub repo: Repository,
    /// The workload's directory, relative to the repository root.
    pub prefix: PathBuf,
}

/// A remote repository is fetched into the store, once for each runtime.
pub fn open(runtime: &Runtime, origin: &Origin) -> Result<WorkloadRepository> {
    let git = match origin {
        Origin::Directory(directory) | Origin::Loose(directory) => {
            WorkloadRepository::discover(directory)?
        }
        Origin::Git { url, .. } if Path::new(url).is_absolute() => {
            WorkloadRepository::discover(&fs_err::canonicalize(url).bad_input()?)?
        }
        Origin::Git { url, rev } => WorkloadRepository {
            repo: mirror::open(runtime, url, rev.as_deref())?,
            prefix: PathBuf::new(),
        },
    };
    upstream::attach_fetched_objects(runtime, &git.repo)?;
    Ok(git)
}

impl WorkloadRepository {
    /// `directory` need not exist in the working tree: an older commit may have it.
    pub fn discover(directory: &Path) -> Result<WorkloadRepository> {
        let directory = std::path::absolute(directory)?;
        let existing_ancestor = directory
            .ancestors()
            .find(|ancestor| ancestor.exists())
            .unwrap_or(&directory);
        let repo = objects::discover_repository(existing_ancestor).map_err(|error| {
            Error::input(format!(
                "{} is in no git repository: {error}",
                directory.display()
            ))
        })?;
        let work_tree = repo.workdir().map(fs_err::canonicalize).transpose()?;
        let directory = normalize_path(
            &fs_err::canonicalize(existing_ancestor)?
                .join(directory.strip_prefix(existing_ancestor)?),
        );
        let prefix = work_tree
            .and_then(|work_tree| directory.strip_prefix(work_tree).ok())
            .filter(|prefix| !prefix.starts_with(".git"));
        Ok(WorkloadRepository {
            prefix: prefix.unwrap_or(Path::new("")).into(),
            repo,
        })
    }

    /// Resolves a hash, branch, tag or expression such as `HEAD~3`, and makes the commit's trees
    /// readable.
    pub fn resolve_commit(&self, revision: &str) -> Result<Commit<'_>> {
        let commit = self
            .repo
            .revparse_single(revision)
            .and_then(|object| object.peel_to_commit());
        let commit = commit
            .or_else(|error| self.resolve_with_git(revision).ok_or(error))
            .map_err(|error| {
                let directory = self.repo.workdir().unwrap_or(self.repo.path());
                let error = Error::input(format!(
                    "`{revision}` names no commit in {}: {}",
                    directory.display(),
                    error.message()
                ));
                if self.repo.is_shallow() {
                    error.hint("the clone is shallow: try `git fetch --unshallow`")
                } else {
                    error
                }
            })?;
        objects::fetch_trees(&self.repo, &[commit.id()])?;
        Ok(commit)
    }

    /// git supports more revision expressions than libgit2, and can fetch a commit that is on no
    /// branch.
    fn resolve_with_git(&self, revision: &str) -> Option<Commit<'_>> {
        if mirror::get_url(&self.repo).is_some() && mirror::is_full_hash(revision) {
            mirror::fetch_commit(&self.repo, revision).ok()?;
        }
        let args = [
            "rev-parse",
            "--verify",
            "--end-of-options",
            &format!("{revision}^{{commit}}"),
        ];
        let hash =
            String::from_utf8(GitCommand::from_repository(&self.repo).run(&args).ok()?).ok()?;
        self.repo
            .find_commit(Oid::from_str_ext(hash.trim(), self.repo.object_format()).ok()?)
            .ok()
    }

    /// The paths in the index, relative to the repository root. A submodule is one entry.
    pub fn list_tracked_files(&self) -> Result<Vec<PathBuf>> {
        let listing = GitCommand::from_repository(&self.repo).run(&["ls-files", "-z"])?;
        Ok(program::split_fields(&listing)
            .map(program::parse_path)
            .collect())
    }

    /// The regular file at `path`, relative to the repository root, as a checkout of `commit` would
    /// write it.
    pub fn read_file(
        &self,
        runtime: &Runtime,
        commit: &Commit,
        path: &Path,
    ) -> Result<Option<Vec<u8>>> {
        let is_file = |mode: i32| {
            [FileMode::Blob, FileMode::BlobExecutable]
                .map(i32::from)
                .contains(&mode)
        };
        let Some(entry) = commit
            .tree()?
            .get_path(path)
            .ok()
            .filter(|entry| is_file(entry.filemode()))
        else {
            return Ok(None);
        };
        let blob = BlobEntry {
            path: path.into(),
            id: entry.id(),
        };
        let staging = StagingArea::check_out(runtime, &self.repo, commit.tree_id(), &[blob])?;
        Ok(Some(fs_err::read(staging.get_path(path))?))
    }
}
