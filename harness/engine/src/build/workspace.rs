//! The directory of a new artifact, populated with a variant's source.

mod layout;
mod nesting;
pub(super) mod supply;
mod tracking;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use perfbisect_core::model::{ArtifactId, Origin, Variant};
use perfbisect_system::git::WorkloadRepository;
use perfbisect_system::layout::{ARTIFACT_TREE, StoreDirectory};
use perfbisect_system::paths::normalize_path;
use perfbisect_system::{Error, Result, Runtime, git};

use super::copy::{TreeCopier, WithheldEntry, WithholdReason};
use super::references;

/// In the artifact's directory: the committed files that are withheld from the build.
const STAGING_DIRECTORY: &str = "withheld";

/// Removed on drop unless `is_persisted`.
pub(super) struct Workspace {
    pub id: ArtifactId,
    pub directory: PathBuf,
    pub tree: PathBuf,
    pub root: PathBuf,
    pub commit: Option<String>,
    /// The project may reference files above its directory, but no repository defines its extent.
    pub is_truncated: bool,
    pub is_persisted: bool,
    /// The topmost of the user's directories that was copied.
    source_root: PathBuf,
    /// The copy of `source_root`: `tree`, or a directory below it.
    base: PathBuf,
    withheld: Vec<WithheldEntry>,
}

impl Drop for Workspace {
    fn drop(&mut self) {
        let directories = if self.is_persisted {
            &["shim", STAGING_DIRECTORY][..]
        } else {
            &[""]
        };
        for directory in directories {
            std::fs::remove_dir_all(self.directory.join(directory)).ok();
        }
    }
}

impl Workspace {
    /// A workspace with all untracked and ignored files. `variants` differ only in run arguments
    /// and environment.
    pub(super) fn new(runtime: &Runtime, variants: &[&Variant]) -> Result<Workspace> {
        let mut workspace = Workspace::create_minimal(runtime, variants)?;
        workspace.supply_untracked(runtime, |_| true)?;
        Ok(workspace)
    }

    /// A workspace without the files that may not belong to the source: untracked files for a
    /// revision, and ignored files for a working tree.
    pub(crate) fn create_minimal(runtime: &Runtime, variants: &[&Variant]) -> Result<Workspace> {
        // All IDs have the same length, so a path embedded in a program does not shift its code.
        let id = ArtifactId::new(format!("{:016x}", rand::random::<u64>()));
        let directory = runtime
            .ensure_directory(StoreDirectory::Artifacts)?
            .join(&id);
        let tree = directory.join(ARTIFACT_TREE);
        fs_err::create_dir(&directory)?;
        let mut workspace = Workspace {
            id,
            root: tree.clone(),
            base: tree.clone(),
            // A remote repository has no local source directory. This placeholder does not exist.
            source_root: directory.join("origin"),
            directory,
            tree,
            commit: None,
            is_truncated: false,
            is_persisted: false,
            withheld: Vec::new(),
        };
        let source = &variants[0].source;
        let origin = &variants[0].workload.origin;
        match (origin, source.revision.as_deref()) {
            (Origin::Git { rev, .. }, revision) => {
                let repo = git::open(runtime, origin)?;
                workspace.check_out(
                    runtime,
                    &repo,
                    revision.or(rev.as_deref()).unwrap_or("HEAD"),
                    variants,
                )?;
            }
            (Origin::Directory(directory) | Origin::Loose(directory), Some(revision)) => {
                let repo = git::open(runtime, origin)?;
                workspace.check_out(runtime, &repo, revision, variants)?;
                if let Ok(directory) = directory.canonicalize() {
                    workspace.copy_directory(runtime, &directory, Some(&repo), variants)?;
                }
            }
            (Origin::Directory(directory) | Origin::Loose(directory), None) => {
                let directory = fs_err::canonicalize(directory)?;
                workspace.copy_directory(
                    runtime,
                    &directory,
                    WorkloadRepository::discover(&directory).ok().as_ref(),
                    variants,
                )?;
            }
        }
        for (path, content) in &source.edits {
            workspace.apply_edit(path, content.as_deref())?;
        }
        workspace.nest_root(variants)?;
        Ok(workspace)
    }

    /// The compiled files in the source, by their paths in the tree.
    pub(crate) fn list_compiled_files(&self) -> impl Iterator<Item = PathBuf> {
        let compiled = self
            .withheld
            .iter()
            .filter(|entry| entry.reason == WithholdReason::Compiled);
        compiled.map(|entry| self.base.join(&entry.path))
    }

    /// Adds the withheld directories, and the untracked and ignored files whose path in the tree
    /// `is_selected` accepts.
    pub(crate) fn supply_untracked(
        &mut self,
        runtime: &Runtime,
        is_selected: impl Fn(&Path) -> bool,
    ) -> Result<()> {
        let base = self.base.clone();
        let is_supplied = |entry: &WithheldEntry| {
            matches!(
                entry.reason,
                WithholdReason::Untracked | WithholdReason::Ignored
            ) && (entry.is_directory || is_selected(&base.join(&entry.path)))
        };
        self.copy_withheld(runtime, is_supplied).map(drop)
    }

    /// Adds the selected withheld entries whose paths the tree lacks, and returns those.
    fn copy_withheld(
        &mut self,
        runtime: &Runtime,
        is_selected: impl Fn(&WithheldEntry) -> bool,
    ) -> Result<Vec<WithheldEntry>> {
        let selected: Vec<_> = self
            .withheld
            .extract_if(.., |entry| is_selected(entry))
            .collect();
        let mut copier =
            TreeCopier::new(runtime, &self.source_root, &self.base, &mut self.withheld);
        let mut supplied = Vec::new();
        for entry in selected {
            if copier.copy_withheld(&entry)? {
                supplied.push(entry);
            }
        }
        Ok(supplied)
    }

    fn check_out(
        &mut self,
        runtime: &Runtime,
        repo: &WorkloadRepository,
        revision: &str,
        variants: &[&Variant],
    ) -> Result<()> {
        let commit = repo.resolve_commit(revision)?;
        self.commit = Some(commit.id().to_string());
        let write_tree = |prefix: &Path| {
            git::check_out(
                runtime,
                &repo.repo,
                &commit.tree()?,
                prefix,
                &self.tree,
                &mut |_, _| true,
            )
        };
        let mut prefix = repo.prefix.as_path();
        write_tree(prefix)?;
        if !prefix.as_os_str().is_empty()
            && !references::find_parent_references(runtime, &self.tree, variants).is_empty()
        {
            fs_err::remove_dir_all(&self.tree)?;
            prefix = Path::new("");
            write_tree(prefix)?;
            self.root = self.tree.join(&repo.prefix);
        }
        if let Some(working_tree) = repo.repo.workdir() {
            self.source_root = normalize_path(&fs_err::canonicalize(working_tree)?.join(prefix));
        }
        let mut copier =
            TreeCopier::new(runtime, &self.source_root, &self.tree, &mut self.withheld);
        copier.sanitize_checkout(&self.directory.join(STAGING_DIRECTORY))
    }

    fn apply_edit(&mut self, path: &Path, content: Option<&[u8]>) -> Result<()> {
        let target = normalize_path(&self.root.join(path));
        let existing = target
            .ancestors()
            .skip(1)
            .find_map(|ancestor| ancestor.canonicalize().ok())
            .unwrap_or_default();
        if !existing.starts_with(&self.tree) {
            // The path is outside the copy, so the build cannot see it. If it is behind a link, it
            // is the user's original file.
            if target.starts_with(&self.tree) {
                return Err(Error::unfinished(format!(
                    "cannot edit {}: a link leads out of the copy",
                    path.display()
                )));
            }
            return Ok(());
        }
        let relative_path = target.strip_prefix(&self.base)?;
        let withheld: Vec<_> = self
            .withheld
            .extract_if(.., |entry| entry.path.starts_with(relative_path))
            .collect();
        let old = target.symlink_metadata().ok();
        match &old {
            Some(old) if old.is_dir() => fs_err::remove_dir_all(&target)?,
            Some(_) => fs_err::remove_file(&target)?,
            None => {}
        }
        let Some(content) = content else {
            return Ok(());
        };
        fs_err::create_dir_all(target.parent().unwrap_or(&self.root))?;
        fs_err::write(&target, content)?;
        let old = old.or_else(|| withheld.first()?.source.symlink_metadata().ok());
        let default_permissions = PermissionsExt::from_mode(if content.starts_with(b"#!") {
            0o755
        } else {
            0o644
        });
        Ok(fs_err::set_permissions(
            target,
            old.filter(|old| old.is_file())
                .map_or(default_permissions, |old| old.permissions()),
        )?)
    }
}
