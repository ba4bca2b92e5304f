//! The change between two commits, traced through the later commits so that it can be reverted on
//! any of them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use git2::{Oid, Repository};
use itertools::Itertools;
use perfbisect_core::search::{FileDiff, StepHistory, revert_text};
use perfbisect_system::Result;
use perfbisect_system::git::differences;

use crate::Engine;

/// The maximum number of later commits that are measured for one step. Exact reverts are found
/// without measuring.
const MAX_CHECKPOINTS: usize = 8;

/// A file's path in the repository and its content; `None` where it does not exist.
type FileVersion = Option<(PathBuf, Vec<u8>)>;
/// Contents by path in the repository; `None` removes the file.
pub(super) type FileEdits = BTreeMap<PathBuf, Option<Vec<u8>>>;

pub(super) struct TracedPatch {
    files: Vec<FileDiff>,
    /// The versions of `files`, by the first candidate that has them.
    versions: BTreeMap<usize, Vec<FileVersion>>,
    /// False if `files` lack a part of the change, such as a symlink, or if its lines were moved
    /// later.
    pub is_revertible: bool,
    pub history: StepHistory<usize>,
}

impl TracedPatch {
    /// Follows the change between the candidates `sides` to the last of `commits`, which are
    /// indexed by candidate.
    pub(crate) fn trace_commits(
        engine: &Engine,
        repo: &Repository,
        commits: &[Oid],
        [before, after]: [usize; 2],
    ) -> Result<TracedPatch> {
        let change =
            differences::diff_revisions(engine, repo, commits[before], Some(commits[after]))?;
        let mut current = change
            .files
            .iter()
            .map(|file| file.new.clone())
            .collect_vec();
        let mut patch = TracedPatch {
            is_revertible: change.omitted.is_empty() && !change.files.is_empty(),
            files: change.files,
            versions: BTreeMap::from([(after, current.clone())]),
            history: StepHistory::default(),
        };
        let mut paths = list_changed_paths(repo, [commits[before], commits[after]])?;
        let mut states = vec![
            read_entries(repo, commits[before], &paths),
            read_entries(repo, commits[after], &paths),
        ];
        let mut overwritten = patch.list_overwritten(&current);
        let mut checkpoints = BTreeSet::new();
        let mut is_moved = false;
        for candidate in after + 1..commits.len() {
            engine.cancellation.check_cancelled()?;
            let entries = read_entries(repo, commits[candidate], &paths);
            if entries.is_some() && states.last() == Some(&entries) {
                continue;
            }
            let later = differences::diff_revisions(
                engine,
                repo,
                commits[candidate - 1],
                Some(commits[candidate]),
            )?
            .files;
            patch.update_versions(&mut current, &later);
            patch.versions.insert(candidate, current.clone());
            let previous = std::mem::replace(&mut overwritten, patch.list_overwritten(&current));
            if overwritten != previous && patch.has_moved_lines(&current, &later) {
                is_moved = true;
                patch.is_revertible = false;
                checkpoints.extend(candidate..commits.len());
            }
            let is_restored = entries.is_some() && entries == states[0] && !is_moved;
            if is_restored || patch.is_absent_from(&current) {
                patch.history.reverted_at.get_or_insert(candidate);
            }
            if overwritten != previous || !patch.is_revertible {
                checkpoints.insert(candidate);
            }
            // The files return to an earlier state: something, such as a fix beside the change, is
            // reverted here.
            if entries.is_some() && states.contains(&entries) {
                checkpoints.insert(candidate - 1);
            }
            paths.extend(current.iter().flatten().map(|(path, _)| path.clone()));
            states.push(read_entries(repo, commits[candidate], &paths));
        }
        checkpoints.retain(|candidate| after < *candidate && *candidate < commits.len() - 1);
        let stride = checkpoints.len().div_ceil(MAX_CHECKPOINTS).max(1);
        patch.history.checkpoints = checkpoints
            .into_iter()
            .rev()
            .step_by(stride)
            .sorted()
            .collect();
        Ok(patch)
    }

    /// Adds to `edits`, which apply to `candidate`, those that revert this change.
    pub(crate) fn add_revert_edits(&self, candidate: usize, edits: &mut FileEdits) {
        let Some((_, versions)) = self.versions.range(..=candidate).next_back() else {
            return;
        };
        for (file, version) in self.files.iter().zip(versions) {
            let current = version.clone().and_then(|(path, bytes)| {
                let bytes = edits.get(&path).cloned().unwrap_or(Some(bytes))?;
                Some((path, bytes))
            });
            let reverted = revert_file(file, &current);
            if reverted != current {
                edits.extend(current.map(|(path, _)| (path, None)));
                edits.extend(reverted.map(|(path, bytes)| (path, Some(bytes))));
            }
        }
    }

    fn update_versions(&self, versions: &mut [FileVersion], later: &[FileDiff]) {
        for (file, version) in self.files.iter().zip(versions) {
            let is_update = |change: &&FileDiff| match &version {
                Some((path, _)) => change
                    .old
                    .as_ref()
                    .is_some_and(|(old_path, _)| old_path == path),
                None => change.path() == file.path(),
            };
            if let Some(change) = later.iter().find(is_update) {
                *version = change.new.clone();
            }
        }
    }

    fn is_absent_from(&self, versions: &[FileVersion]) -> bool {
        let lacks_change =
            |(file, version): (&FileDiff, &FileVersion)| revert_file(file, version) == *version;
        self.is_revertible && self.files.iter().zip(versions).all(lacks_change)
    }

    /// For each file, the later text that has replaced parts of the change.
    fn list_overwritten(&self, versions: &[FileVersion]) -> Vec<Vec<Vec<u8>>> {
        let list_for_file = |(file, version): (&FileDiff, &FileVersion)| {
            revert_text(
                [get_content(&file.old), get_content(&file.new)],
                get_content(version),
            )
            .overwritten
        };
        self.files.iter().zip(versions).map(list_for_file).collect()
    }

    /// Whether all lines that the change added still exist, some of them only in other files that
    /// `later` changes.
    fn has_moved_lines(&self, versions: &[FileVersion], later: &[FileDiff]) -> bool {
        let added: BTreeSet<_> = self.files.iter().flat_map(list_added_lines).collect();
        let present: BTreeSet<_> = versions.iter().flat_map(collect_lines).collect();
        let added_later: BTreeSet<_> = later.iter().flat_map(list_added_lines).collect();
        let remains = |line| present.contains(line) || added_later.contains(line);
        self.history.reverted_at.is_none()
            && added.iter().all(remains)
            && !added.is_subset(&present)
    }
}

fn revert_file(file: &FileDiff, current: &FileVersion) -> FileVersion {
    let (old_path, old) = file.old.as_ref()?;
    let Some((new_path, new)) = &file.new else {
        return current.clone().or_else(|| file.old.clone());
    };
    let (path, bytes) = current.as_ref()?;
    let path = if path == new_path { old_path } else { path };
    let is_binary = old.contains(&0) || new.contains(&0);
    Some((
        path.clone(),
        if is_binary {
            old.clone()
        } else {
            revert_text([old, new], bytes).text
        },
    ))
}

fn get_content(version: &FileVersion) -> &[u8] {
    version.as_ref().map_or(&[], |(_, bytes)| bytes)
}

fn collect_lines(version: &FileVersion) -> BTreeSet<&[u8]> {
    get_content(version)
        .split(|byte| *byte == b'\n')
        .map(<[u8]>::trim_ascii)
        .filter(|line| !line.is_empty())
        .collect()
}

fn list_added_lines(file: &FileDiff) -> BTreeSet<&[u8]> {
    &collect_lines(&file.new) - &collect_lines(&file.old)
}

fn list_changed_paths(repo: &Repository, [from, to]: [Oid; 2]) -> Result<BTreeSet<PathBuf>> {
    let old = repo.find_commit(from)?.tree()?;
    let new = repo.find_commit(to)?.tree()?;
    let diff = repo.diff_tree_to_tree(Some(&old), Some(&new), None)?;
    Ok(diff
        .deltas()
        .filter_map(|delta| delta.new_file().path().map(Path::to_owned))
        .collect())
}

/// The id and mode of each of `paths` that exists in `commit`; `None` if a partial clone lacks its
/// tree.
fn read_entries(
    repo: &Repository,
    commit: Oid,
    paths: &BTreeSet<PathBuf>,
) -> Option<Vec<(PathBuf, Oid, i32)>> {
    let tree = repo.find_commit(commit).ok()?.tree().ok()?;
    let read_entry = |path: &PathBuf| {
        tree.get_path(path)
            .ok()
            .map(|entry| (path.clone(), entry.id(), entry.filemode()))
    };
    Some(paths.iter().filter_map(read_entry).collect())
}
