//! Selects which of the user's files and directories a workspace contains.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use perfbisect_core::model::{BuildSteps, Origin, Variant};
use perfbisect_system::git::WorkloadRepository;
use perfbisect_system::paths::normalize_path;
use perfbisect_system::{Result, Runtime};

use super::Workspace;
use super::tracking::TrackedPaths;
use crate::build::copy::{self, CopyAction, CopyFilter, SizeLimit, TreeCopier, WithholdReason};
use crate::build::references;
use crate::build::references::ParentReference;

/// Up to this size, a `sources` workload gets all the data in its directory, not only the files
/// that it references.
const SMALL_DIRECTORY: SizeLimit = SizeLimit {
    file_count: 500,
    byte_count: 8 << 20,
};

impl Workspace {
    /// Copies the workload's `directory`. Over a checkout, it only lists the untracked files as
    /// withheld.
    pub(super) fn copy_directory(
        &mut self,
        runtime: &Runtime,
        directory: &Path,
        repo: Option<&WorkloadRepository>,
        variants: &[&Variant],
    ) -> Result<()> {
        let workload = &variants[0].workload;
        let is_revision = self.commit.is_some();
        let has_build_command = matches!(workload.build, BuildSteps::Command(_));
        let tracking = match repo
            .filter(|_| is_revision || has_build_command)
            .map(TrackedPaths::read)
            .transpose()
        {
            // A working tree can be built without git.
            Err(_) if !is_revision => None,
            tracking => tracking?.flatten(),
        };
        let CopyScope {
            source_root,
            referenced_paths,
            repository,
        } = CopyScope::new(runtime, directory, tracking.as_ref(), variants);
        if !is_revision {
            self.source_root = source_root;
            self.root = normalize_path(&self.tree.join(directory.strip_prefix(&self.source_root)?));
        }
        self.is_truncated = repository.is_none() && has_build_command;
        fs_err::create_dir_all(&self.root)?;

        let filter = |path: &Path, _: bool| match &tracking {
            Some(tracking) if is_revision && tracking.is_tracked(path) => CopyAction::Skip,
            // If git ignores the whole project, the ignore rules do not identify generated files.
            Some(tracking)
                if tracking.directories.contains(directory) && tracking.is_ignored(path) =>
            {
                CopyAction::Withhold(WithholdReason::Ignored)
            }
            Some(_) if is_revision => CopyAction::Withhold(WithholdReason::Untracked),
            _ => CopyAction::Copy,
        };
        let source_root = &self.source_root;
        let mut copier = TreeCopier::new(runtime, source_root, &self.tree, &mut self.withheld);
        if has_build_command {
            copier.copy_path(directory, &filter)?;
        } else if matches!(workload.origin, Origin::Directory(_))
            && SMALL_DIRECTORY.admits_directory(runtime, directory)
        {
            // The other sources in the directory belong to other workloads. Editing them must not
            // change this artifact.
            copier.copy_path(directory, &|path, is_directory| {
                if !is_directory && references::is_code(path) {
                    CopyAction::Skip
                } else {
                    filter(path, is_directory)
                }
            })?;
        }
        for path in referenced_paths
            .iter()
            .filter(|path| path.starts_with(source_root))
        {
            copy_referenced_path(&mut copier, path, &filter)?;
            // The target of a link within the directory is needed too.
            if let Ok(canonical) = path.canonicalize()
                && canonical.starts_with(source_root)
                && canonical != *path
            {
                copy_referenced_path(&mut copier, &canonical, &filter)?;
            }
        }
        if let Some(repository) = repository
            && repository.tracking.root == *source_root
        {
            copier.copy_path(source_root, &|path, is_directory| {
                if is_directory && (path == directory || !repository.includes_directory(path)) {
                    CopyAction::Skip
                } else {
                    filter(path, is_directory)
                }
            })?;
        }
        self.withheld
            .sort_by(|left, right| left.path.cmp(&right.path));
        self.withheld
            .dedup_by(|left, right| left.path == right.path);
        Ok(())
    }
}

fn copy_referenced_path(copier: &mut TreeCopier, path: &Path, filter: CopyFilter) -> Result<()> {
    if path.is_dir() && !path.is_symlink() {
        copier.add_data_directory(path, filter)
    } else {
        copier.copy_path(path, filter)
    }
}

/// What a workload needs besides its own directory.
struct CopyScope<'a> {
    /// The topmost directory of the copy.
    source_root: PathBuf,
    referenced_paths: BTreeSet<PathBuf>,
    repository: Option<RepositoryScope<'a>>,
}

impl<'a> CopyScope<'a> {
    fn new(
        runtime: &Runtime,
        directory: &Path,
        tracking: Option<&'a TrackedPaths<'a>>,
        variants: &[&Variant],
    ) -> CopyScope<'a> {
        if let BuildSteps::Sources(sources) = &variants[0].workload.build {
            let referenced_paths =
                references::collect_referenced_paths(directory, sources, variants);
            let contains_all = |ancestor: &&Path| {
                referenced_paths
                    .iter()
                    .all(|path| path.starts_with(ancestor))
            };
            let source_root = directory
                .ancestors()
                .find(contains_all)
                .unwrap_or(directory)
                .into();
            return CopyScope {
                source_root,
                referenced_paths,
                repository: None,
            };
        }
        let references = references::find_parent_references(runtime, directory, variants);
        let repository =
            tracking.and_then(|tracking| RepositoryScope::new(tracking, directory, &references));
        let mut referenced_paths = BTreeSet::new();
        let source_root = match &repository {
            Some(repository) => repository.tracking.root.clone(),
            None => add_siblings(runtime, directory, &references, &mut referenced_paths),
        };
        CopyScope {
            source_root,
            referenced_paths,
            repository,
        }
    }
}

/// Without a repository to define the project's extent, only the siblings that it references are
/// included. Adds those to `referenced_paths`, and returns their common ancestor, so that an output
/// such as `../bin` stays in the copy.
fn add_siblings(
    runtime: &Runtime,
    directory: &Path,
    references: &[ParentReference],
    referenced_paths: &mut BTreeSet<PathBuf>,
) -> PathBuf {
    let mut source_root = directory;
    for reference in references.iter().filter(|reference| reference.is_certain) {
        let Some(ancestor) = directory.ancestors().nth(reference.levels) else {
            continue;
        };
        let sibling = reference
            .name
            .as_ref()
            .map(|name| ancestor.join(name))
            .filter(|path| !directory.starts_with(path));
        let is_small = |path: &PathBuf| {
            path.is_file()
                || (path.is_dir() && copy::PROJECT_DIRECTORY.admits_directory(runtime, path))
        };
        let sibling = sibling.filter(|path| {
            ancestor.parent().is_some() && !copy::is_skipped_directory(runtime, path)
        });
        referenced_paths.extend(sibling.filter(is_small));
        source_root = source_root.min(ancestor);
    }
    source_root.into()
}

/// The rest of the repository, for a project that references paths outside its directory.
struct RepositoryScope<'a> {
    tracking: &'a TrackedPaths<'a>,
    names: BTreeSet<String>,
}

impl<'a> RepositoryScope<'a> {
    /// `None` if the project references nothing outside `directory`, or is inside an unrelated
    /// repository, such as one for dotfiles.
    fn new(
        tracking: &'a TrackedPaths<'a>,
        directory: &Path,
        references: &[ParentReference],
    ) -> Option<RepositoryScope<'a>> {
        let names: BTreeSet<_> = references
            .iter()
            .filter_map(|reference| reference.name.clone())
            .collect();
        let has_referenced_child = |ancestor: &Path| {
            names
                .iter()
                .any(|name| tracking.directories.contains(&ancestor.join(name)))
        };
        let is_in_repository = tracking.directories.contains(directory)
            || directory.ancestors().any(has_referenced_child);
        (!references.is_empty() && tracking.root != directory && is_in_repository)
            .then_some(RepositoryScope { tracking, names })
    }

    /// An untracked directory, such as another build's output, is included only if the project
    /// references it.
    fn includes_directory(&self, directory: &Path) -> bool {
        let relative_path = directory
            .strip_prefix(&self.tracking.root)
            .unwrap_or(directory);
        self.tracking.directories.contains(directory)
            || self.tracking.is_tracked(directory)
            || relative_path
                .iter()
                .any(|component| self.names.contains(&*component.to_string_lossy()))
    }
}
