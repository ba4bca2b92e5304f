//! The differences between two revisions, as the hunks of `git diff -U0`, including submodules.
//!
//! File contents are those of a checkout, so that an edit applies to the files that are built.

use std::path::{Path, PathBuf};

use git2::{DiffOptions, Oid, Patch, Repository};
use itertools::Itertools;
use perfbisect_core::search::FileDiff;

use super::changes::{self, DiffEntry, EntryKind, PathChange};
use super::program::GitCommand;
use super::staging::{BlobEntry, StagingArea};
use super::{objects, submodules};
use crate::{Result, Runtime};

/// Every search candidate contains a copy of its edited files.
const MAX_FILE_BYTES: u64 = 32 << 20;
const MAX_UNTRACKED_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct RevisionDiff {
    pub files: Vec<FileDiff>,
    /// New text files of the working tree that git neither tracks nor ignores.
    pub untracked: Vec<FileDiff>,
    /// The changed paths that cannot be expressed as edits, each with the reason.
    pub omitted: Vec<String>,
}

/// A submodule that is at different commits in two revisions.
pub struct SubmoduleUpdate {
    pub path: PathBuf,
    pub repo: Repository,
    pub commits: [Oid; 2],
}

/// If `to` is `None`, the newer revision is the working tree.
pub fn diff_revisions(
    runtime: &Runtime,
    repo: &Repository,
    from: Oid,
    to: Option<Oid>,
) -> Result<RevisionDiff> {
    objects::fetch_trees(repo, &[from].into_iter().chain(to).collect_vec())?;
    let changes = match to {
        Some(to) => changes::list_between_commits(repo, from, to, &["-M"])?,
        None => changes::list_in_work_tree(runtime, repo, from)?,
    };
    let old_files = stage_files(
        runtime,
        repo,
        from,
        changes.iter().flat_map(|change| &change.old),
    )?;
    let new_entries = || changes.iter().flat_map(|change| &change.new);
    let new_files = to
        .map(|to| stage_files(runtime, repo, to, new_entries()))
        .transpose()?;
    let work_tree = repo.workdir().unwrap_or(repo.path());
    let old_root = old_files.get_path(Path::new(""));
    let new_root = new_files
        .as_ref()
        .map_or(work_tree.into(), |files| files.get_path(Path::new("")));

    let mut diff = RevisionDiff::default();
    for change in &changes {
        let Some(DiffEntry { path, .. }) = change.list_entries().next() else {
            continue;
        };
        if change.has_kind(EntryKind::Submodule) {
            diff.add_submodule(path, compare_submodule(runtime, repo, change, from, to));
        } else if let Some(reason) = find_omission_reason(change, &old_root, &new_root) {
            diff.add_omission(path, reason);
        } else {
            let mut old = read_version(&old_root, &change.old)?;
            let new = read_version(&new_root, &change.new)?;
            if to.is_none()
                && let Some(entry) = &change.old
                && let Some((_, old_content)) = &mut old
                && let Some((_, new_content)) = &new
            {
                align_line_endings(repo, entry, old_content, new_content);
            }
            if old != new {
                let hunks = match (&old, &new) {
                    (Some((_, old_content)), Some((_, new_content))) => {
                        compute_hunks(old_content, new_content)?
                    }
                    _ => Vec::new(),
                };
                diff.files.push(FileDiff { old, new, hunks });
            }
        }
    }
    if to.is_none() {
        for path in changes::list_untracked(repo)? {
            diff.add_untracked(work_tree, path)?;
        }
    }
    Ok(diff)
}

/// The reason why `change` cannot be expressed as an edit, if there is one.
fn find_omission_reason(
    change: &PathChange,
    old_root: &Path,
    new_root: &Path,
) -> Option<&'static str> {
    let is_too_large = |root: &Path, entry: &Option<DiffEntry>| {
        let size = entry
            .as_ref()
            .and_then(|entry| get_file_size(&root.join(&entry.path)));
        size.is_some_and(|size| size > MAX_FILE_BYTES)
    };
    if change.has_kind(EntryKind::Symlink) {
        Some("not a plain file")
    } else if change
        .list_entries()
        .any(|entry| entry.path.to_str().is_none())
    {
        Some("its name is not UTF-8")
    } else if is_too_large(old_root, &change.old) || is_too_large(new_root, &change.new) {
        Some("over 32 MiB")
    } else {
        None
    }
}

impl RevisionDiff {
    fn add_omission(&mut self, path: &Path, reason: &str) {
        self.omitted.push(format!("{} ({reason})", path.display()));
    }

    fn add_submodule(&mut self, path: &Path, submodule_diff: Option<RevisionDiff>) {
        let Some(submodule_diff) = submodule_diff else {
            return self.add_omission(
                path,
                "a submodule that was added, was removed or is unavailable",
            );
        };
        let prefix_version =
            |version: Option<(PathBuf, _)>| version.map(|(file, bytes)| (path.join(file), bytes));
        let prefix_file = |file: FileDiff| FileDiff {
            old: prefix_version(file.old),
            new: prefix_version(file.new),
            ..file
        };
        self.files
            .extend(submodule_diff.files.into_iter().map(prefix_file));
        self.untracked
            .extend(submodule_diff.untracked.into_iter().map(prefix_file));
        self.omitted.extend(
            submodule_diff
                .omitted
                .iter()
                .map(|omission| format!("{}/{omission}", path.display())),
        );
    }

    fn add_untracked(&mut self, work_tree: &Path, path: PathBuf) -> Result<()> {
        let file = work_tree.join(&path);
        if get_file_size(&file).is_none_or(|size| size > MAX_UNTRACKED_BYTES) {
            return Ok(());
        }
        let bytes = fs_err::read(file)?;
        match path.to_str() {
            // Untracked binary files are data or build outputs.
            _ if bytes.contains(&0) => {}
            Some(_) => self.untracked.push(FileDiff {
                old: None,
                new: Some((path, bytes)),
                hunks: Vec::new(),
            }),
            None => self.add_omission(&path, "its name is not UTF-8"),
        }
        Ok(())
    }
}

/// The updated submodules whose repositories are available.
pub fn list_submodule_updates(
    runtime: &Runtime,
    repo: &Repository,
    [from, to]: [Oid; 2],
) -> Result<Vec<SubmoduleUpdate>> {
    let changes = changes::list_between_commits(repo, from, to, &[])?;
    Ok(changes
        .iter()
        .filter_map(|change| open_update(runtime, repo, change, from, Some(to)))
        .collect())
}

fn compare_submodule(
    runtime: &Runtime,
    repo: &Repository,
    change: &PathChange,
    from: Oid,
    to: Option<Oid>,
) -> Option<RevisionDiff> {
    let SubmoduleUpdate {
        repo: submodule_repo,
        commits: [old, new],
        ..
    } = open_update(runtime, repo, change, from, to)?;
    diff_revisions(runtime, &submodule_repo, old, to.map(|_| new)).ok()
}

/// `None` unless `change` updates a submodule and one clone has both commits. If `to` is `None`,
/// that is the working tree's clone.
fn open_update(
    runtime: &Runtime,
    repo: &Repository,
    change: &PathChange,
    from: Oid,
    to: Option<Oid>,
) -> Option<SubmoduleUpdate> {
    let old = change.old.as_ref()?;
    let new = change.new.as_ref()?;
    if old.kind != EntryKind::Submodule || new.kind != EntryKind::Submodule || old.path != new.path
    {
        return None;
    }
    let open_submodule = |parent_commit: Oid, entry: &DiffEntry| {
        submodules::open(
            runtime,
            repo,
            &repo.find_commit(parent_commit)?.tree()?,
            &entry.path,
            entry.id,
        )
    };
    let newer_repo = match to {
        Some(to) => open_submodule(to, new).ok()?,
        None => objects::open_repository(&repo.workdir()?.join(&new.path))?,
    };
    let submodule_repo = if newer_repo.find_commit(old.id).is_ok() {
        newer_repo
    } else {
        open_submodule(from, old).ok()?
    };
    Some(SubmoduleUpdate {
        path: new.path.clone(),
        repo: submodule_repo,
        commits: [old.id, new.id],
    })
}

fn stage_files<'a>(
    runtime: &Runtime,
    repo: &Repository,
    commit: Oid,
    entries: impl Iterator<Item = &'a DiffEntry>,
) -> Result<StagingArea> {
    let files = entries.filter(|entry| entry.kind == EntryKind::File);
    let blobs = files
        .map(|entry| BlobEntry {
            path: entry.path.clone(),
            id: entry.id,
        })
        .collect_vec();
    StagingArea::check_out(runtime, repo, repo.find_commit(commit)?.tree_id(), &blobs)
}

/// `None` unless `path` is a regular file.
fn get_file_size(path: &Path) -> Option<u64> {
    path.symlink_metadata()
        .ok()
        .filter(|metadata| metadata.is_file())
        .map(|metadata| metadata.len())
}

fn read_version(root: &Path, entry: &Option<DiffEntry>) -> Result<Option<(PathBuf, Vec<u8>)>> {
    let Some(DiffEntry { path, .. }) = entry else {
        return Ok(None);
    };
    Ok(Some((path.clone(), fs_err::read(root.join(path))?)))
}

/// An editor may save different line endings than a checkout writes. Converts `old` to the line
/// endings of the working tree's `new`, if git hashes the result to the same blob.
fn align_line_endings(repo: &Repository, entry: &DiffEntry, old: &mut Vec<u8>, new: &[u8]) {
    let has_crlf = |bytes: &[u8]| bytes.windows(2).any(|pair| pair == b"\r\n");
    let Some(path) = entry
        .path
        .to_str()
        .filter(|_| has_crlf(old) != has_crlf(new))
    else {
        return;
    };
    let ending: &[u8] = if has_crlf(new) { b"\r\n" } else { b"\n" };
    let lines = old
        .split(|byte| *byte == b'\n')
        .map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    let converted = lines.collect_vec().join(ending);
    let hash = GitCommand::from_repository(repo)
        .run_with_input(&["hash-object", "--stdin", "--path", path], &converted);
    if hash.is_ok_and(|hash| hash.trim_ascii_end() == entry.id.to_string().as_bytes()) {
        *old = converted;
    }
}

/// Empty for binary files.
fn compute_hunks(old: &[u8], new: &[u8]) -> Result<Vec<[std::ops::Range<usize>; 2]>> {
    let mut options = DiffOptions::new();
    options
        .context_lines(0)
        .interhunk_lines(0)
        .indent_heuristic(true);
    let patch = Patch::from_buffers(old, None, new, None, Some(&mut options))?;
    // A hunk header counts lines from 1, and identifies an empty range by the line before it.
    let to_range = |first_line: u32, line_count: u32| {
        let start = (first_line - u32::from(line_count > 0)) as usize;
        start..start + line_count as usize
    };
    let read_hunk = |index| {
        let (hunk, _) = patch.hunk(index)?;
        Ok([
            to_range(hunk.old_start(), hunk.old_lines()),
            to_range(hunk.new_start(), hunk.new_lines()),
        ])
    };
    (0..patch.num_hunks()).map(read_hunk).collect()
}
