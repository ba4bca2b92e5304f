//! The paths that differ between two revisions, as the `git` program lists them.

use std::path::PathBuf;

use git2::{Oid, Repository};

use super::program::{GitCommand, parse_path, split_fields};
use crate::{Error, Result, Runtime};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum EntryKind {
    File,
    Symlink,
    Submodule,
}

/// The old or the new version of a [`PathChange`].
#[derive(Clone)]
pub(super) struct DiffEntry {
    pub path: PathBuf,
    pub kind: EntryKind,
    /// Zero for a modified file of the working tree.
    pub id: Oid,
}

/// A version is `None` if the path does not exist in that revision.
pub(super) struct PathChange {
    pub old: Option<DiffEntry>,
    pub new: Option<DiffEntry>,
}

impl PathChange {
    pub(crate) fn has_kind(&self, kind: EntryKind) -> bool {
        self.list_entries().any(|entry| entry.kind == kind)
    }

    pub(super) fn list_entries(&self) -> impl Iterator<Item = &DiffEntry> {
        self.new.iter().chain(&self.old)
    }
}

pub(super) fn list_between_commits(
    repo: &Repository,
    from: Oid,
    to: Oid,
    options: &[&str],
) -> Result<Vec<PathChange>> {
    let from = from.to_string();
    let to = to.to_string();
    let mut args = vec!["diff-tree", "-r"];
    args.extend(RAW_FORMAT);
    args.extend(options);
    args.extend([&from, &to, "--"]);
    parse_raw_diff(repo, &GitCommand::from_repository(repo).run(&args)?)
}

/// The changes from the commit `from` to the tracked files of the working tree.
pub(super) fn list_in_work_tree(
    runtime: &Runtime,
    repo: &Repository,
    from: Oid,
) -> Result<Vec<PathChange>> {
    if repo.workdir().is_none() {
        return Err(Error::input("a workload from `git:` has no working tree")
            .hint("name a revision with --bad"));
    }
    // A file with only a new mtime counts as modified until the index is refreshed. The user's
    // index must not be written, so a copy is refreshed.
    let scratch = runtime.create_scratch_directory()?;
    let index = repo.path().join("index");
    let index_copy = scratch.path().join("index");
    if let Ok(metadata) = index.metadata() {
        fs_err::copy(&index, &index_copy)?;
        // git compares the contents of files that are as new as the index.
        fs_err::File::open(&index_copy)?
            .file()
            .set_modified(metadata.modified()?)?;
    }
    let git = GitCommand::from_repository(repo).with_index(&index_copy);
    git.run(&["update-index", "-q", "--unmerged", "--refresh"])?;
    let from = from.to_string();
    let mut args = vec!["diff-index", "-M"];
    args.extend(RAW_FORMAT);
    args.extend([&from, "--"]);
    parse_raw_diff(repo, &git.run(&args)?)
}

/// The files that git neither tracks nor ignores.
pub(super) fn list_untracked(repo: &Repository) -> Result<Vec<PathBuf>> {
    let listing = GitCommand::from_repository(repo).run(&[
        "ls-files",
        "-z",
        "--others",
        "--exclude-standard",
    ])?;
    Ok(split_fields(&listing).map(parse_path).collect())
}

const RAW_FORMAT: [&str; 4] = [
    "--raw",
    "-z",
    "--no-abbrev",
    "--ignore-submodules=untracked",
];

/// Each record is `:OLD_MODE NEW_MODE OLD_ID NEW_ID STATUS`, a path, and for a rename the new path.
fn parse_raw_diff(repo: &Repository, output: &[u8]) -> Result<Vec<PathChange>> {
    let mut fields = split_fields(output);
    let mut changes = Vec::new();
    while let Some(header) = fields.next() {
        let header = String::from_utf8_lossy(header);
        let columns: Vec<&str> = header.trim_start_matches(':').split(' ').collect();
        let (&[old_mode, new_mode, old_id, new_id, status], Some(old_path)) =
            (columns.as_slice(), fields.next())
        else {
            return Err(Error::unfinished(format!(
                "git printed the malformed diff record `{header}`"
            )));
        };
        let new_path = if status.starts_with(['R', 'C']) {
            fields.next().unwrap_or(old_path)
        } else {
            old_path
        };
        let parse_entry = |mode: &str, id: &str, path: &[u8]| -> Result<Option<DiffEntry>> {
            let kind = match mode {
                "000000" => return Ok(None),
                "120000" => EntryKind::Symlink,
                "160000" => EntryKind::Submodule,
                _ => EntryKind::File,
            };
            Ok(Some(DiffEntry {
                path: parse_path(path),
                kind,
                id: Oid::from_str_ext(id, repo.object_format())?,
            }))
        };
        let old = parse_entry(old_mode, old_id, old_path)?;
        changes.push(PathChange {
            old,
            new: parse_entry(new_mode, new_id, new_path)?,
        });
    }
    Ok(changes)
}
