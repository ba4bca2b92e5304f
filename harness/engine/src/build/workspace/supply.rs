//! Determines, by repeated builds, which withheld files a build gets.
//!
//! A revision is built from its tracked files, and gets an untracked file only if the build fails
//! without it or references it as a local setting. A working tree gets all ignored files except
//! those that its build generates, which may be stale. After the build, the remaining files are
//! added, since the run may read them.

mod completion;
mod escalation;
mod notes;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use perfbisect_core::model::{Digest, Variant};
use perfbisect_system::layout::StoreDirectory;
use perfbisect_system::paths::{make_relative, normalize_path};
use perfbisect_system::{Result, Runtime, files};
use walkdir::WalkDir;

use super::Workspace;
use crate::build::attempt::{AttemptResult, PendingArtifact};
use crate::build::copy::{WithheldEntry, WithholdReason};
use crate::build::references;

/// The maximum number of supplied sources for which an additional build tests whether the source is
/// required.
const MAX_TESTED_SOURCES: usize = 8;

/// Creates the workspaces for the attempts at one build.
pub(in crate::build) struct FileSupplier<'a> {
    runtime: &'a Runtime,
    variants: &'a [&'a Variant],
    state: RefCell<SupplyState>,
}

/// Paths have the form of [`WithheldEntry::path`].
#[derive(Default)]
struct SupplyState {
    /// All withheld entries of the source.
    withheld: Vec<WithheldEntry>,
    /// The paths that the next attempt gets.
    selected: BTreeSet<PathBuf>,
    /// The withheld paths that an attempt has created.
    generated: BTreeSet<PathBuf>,
    is_revision: bool,
    /// The cache file for `generated`, while that set is unknown for a working tree.
    cache_path: Option<PathBuf>,
    is_initialized: bool,
}

type BuildFn<'a> = &'a dyn Fn(&FileSupplier) -> AttemptResult<PendingArtifact>;

/// Calls `build` until it has the files that it requires. `variants` differ only in run arguments
/// and environment.
pub(in crate::build) fn build_with_required_files(
    runtime: &Runtime,
    variants: &[&Variant],
    build: BuildFn,
) -> AttemptResult<PendingArtifact> {
    let supplier = FileSupplier {
        runtime,
        variants,
        state: RefCell::default(),
    };
    let mut result = supplier.build_with_escalation(build)?;
    if let Ok(pending) = result {
        let is_revision = supplier.state.borrow().is_revision;
        result = if is_revision {
            let pending = supplier.drop_optional_sources(pending, build)?;
            Ok(supplier.add_local_settings(pending, build)?)
        } else {
            supplier.add_ignored(pending, build)?
        };
    }
    if let Ok(pending) = &mut result {
        pending
            .artifact
            .notes
            .extend(supplier.describe_files(&pending.workspace));
        completion::complete_tree(runtime, pending)?;
    }
    Ok(result)
}

impl FileSupplier<'_> {
    pub(crate) fn create_workspace(&self) -> Result<Workspace> {
        let mut workspace = Workspace::create_minimal(self.runtime, self.variants)?;
        let mut state = self.state.borrow_mut();
        if !state.is_initialized {
            *state = self.create_state(&workspace)?;
        }
        workspace.copy_withheld(self.runtime, |entry| state.selected.contains(&entry.path))?;
        Ok(workspace)
    }

    pub(crate) fn record_failed_build(&self, workspace: &Workspace) {
        // An empty file may be the redirected output of the command that failed.
        self.state.borrow_mut().record_generated(workspace, 1);
    }

    fn create_state(&self, workspace: &Workspace) -> Result<SupplyState> {
        let is_revision = workspace.commit.is_some();
        let mut state = SupplyState {
            withheld: workspace.withheld.clone(),
            is_revision,
            is_initialized: true,
            ..SupplyState::default()
        };
        if is_revision {
            return Ok(state);
        }
        if state
            .withheld
            .iter()
            .any(|entry| entry.reason == WithholdReason::Ignored && !entry.is_directory)
        {
            let cache_path = self
                .runtime
                .ensure_directory(StoreDirectory::GeneratedFiles)?
                .join(self.digest_source(workspace).to_short_hex());
            let Some(generated) = files::read_cached(&cache_path) else {
                return Ok(SupplyState {
                    cache_path: Some(cache_path),
                    ..state
                });
            };
            state.generated = generated;
        }
        state.select_all(WithholdReason::Ignored);
        Ok(state)
    }

    /// A digest of everything that determines which files the build generates, except the cell's
    /// compiler and flags.
    fn digest_source(&self, workspace: &Workspace) -> Digest {
        let variant = self.variants[0];
        let edited: Vec<_> = variant
            .source
            .edits
            .keys()
            .map(|path| normalize_path(&workspace.root.join(path)))
            .collect();
        let entries = WalkDir::new(&workspace.tree)
            .sort_by_file_name()
            .into_iter()
            .flatten();
        let files = entries.filter(|entry| {
            entry.file_type().is_file() && !edited.iter().any(|path| path == entry.path())
        });
        let stamps = files.map(|entry| {
            let stamp = entry
                .metadata()
                .ok()
                .map(|metadata| (metadata.len(), metadata.modified().ok()));
            format!(
                "{:?} {stamp:?}",
                make_relative(&workspace.tree, entry.path())
            )
        });
        let withheld = workspace
            .withheld
            .iter()
            .map(|entry| format!("{:?}", entry.path));
        Digest::from_json(&(&variant.workload, stamps.chain(withheld).collect_vec()))
    }

    /// Rebuilds a working tree with the ignored files that `pending` did not generate, since any of
    /// them may affect the build.
    fn add_ignored(
        &self,
        pending: PendingArtifact,
        build: BuildFn,
    ) -> AttemptResult<PendingArtifact> {
        let mut state = self.state.borrow_mut();
        let Some(cache_path) = state.cache_path.take() else {
            return Ok(Ok(pending));
        };
        state.record_generated(&pending.workspace, 0);
        // JSON cannot represent a path that is not UTF-8. Such a build is probed each time.
        if let Ok(json) = serde_json::to_vec(&state.generated) {
            files::write_atomic(&cache_path, &json)?;
        }
        if !state.select_all(WithholdReason::Ignored) {
            return Ok(Ok(pending));
        }
        drop(state);
        drop(pending);
        build(self)
    }

    /// Rebuilds a revision with the ignored files that it references and does not generate, as in
    /// `-include local.mk`. They configure builds on this machine and belong to no commit, so
    /// baseline and candidate must both have them.
    fn add_local_settings(
        &self,
        pending: PendingArtifact,
        build: BuildFn,
    ) -> Result<PendingArtifact> {
        let mut state = self.state.borrow_mut();
        state.record_generated(&pending.workspace, 0);
        let is_ignored_file =
            |entry: &WithheldEntry| entry.reason == WithholdReason::Ignored && !entry.is_directory;
        if !state.withheld.iter().any(is_ignored_file) {
            return Ok(pending);
        }
        let names = references::list_optional_names(
            self.runtime,
            &pending.workspace.root,
            self.variants[0],
        );
        let is_named = |entry: &WithheldEntry| {
            entry
                .path
                .file_name()
                .is_some_and(|name| names.contains(name))
        };
        // An ignored directory may contain another build's output, with the same file names as this
        // build's.
        let tree = &pending.workspace.base;
        let has_parent =
            |entry: &WithheldEntry| tree.join(&entry.path).parent().is_some_and(Path::is_dir);
        let required = state.selected.clone();
        if !state.select(|entry| is_ignored_file(entry) && is_named(entry) && has_parent(entry)) {
            return Ok(pending);
        }
        drop(state);
        Ok(build(self)?.unwrap_or_else(|_| {
            self.state.borrow_mut().selected = required;
            pending
        }))
    }

    /// A wildcard such as `*.c` compiles every supplied source, required or not.
    fn drop_optional_sources(
        &self,
        mut pending: PendingArtifact,
        build: BuildFn,
    ) -> Result<PendingArtifact> {
        let sources = pending
            .artifact
            .compiles
            .iter()
            .flat_map(|compile| &compile.sources);
        let sources = sources.map(|source| pending.workspace.get_base_path(source));
        let supplied = sources
            .filter(|path| self.state.borrow().selected.contains(path))
            .unique()
            .collect_vec();
        if !(2..=MAX_TESTED_SOURCES).contains(&supplied.len()) {
            return Ok(pending);
        }
        for source in supplied {
            self.state.borrow_mut().selected.remove(&source);
            if let Ok(smaller) = build(self)? {
                pending = smaller;
            } else {
                self.state.borrow_mut().selected.insert(source);
            }
        }
        Ok(pending)
    }
}

impl SupplyState {
    fn record_generated(&mut self, workspace: &Workspace, min_bytes: u64) {
        let created = workspace.withheld.iter().filter(|entry| {
            workspace
                .base
                .join(&entry.path)
                .symlink_metadata()
                .is_ok_and(|metadata| metadata.len() >= min_bytes)
        });
        self.generated
            .extend(created.map(|entry| entry.path.clone()));
    }
}

impl Workspace {
    /// Converts `path`, which is relative to the root, to the form of [`WithheldEntry::path`].
    fn get_base_path(&self, path: &Path) -> PathBuf {
        make_relative(&self.base, &normalize_path(&self.root.join(path)))
    }
}
