//! Writes a commit's files into a directory, without touching the repository's index or working
//! tree.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use git2::{FileMode, Oid, Repository, Tree};

use super::program::parse_path;
use super::staging::{BlobEntry, StagingArea};
use super::{objects, submodules};
use crate::{Context, Error, Result, Runtime};

/// Writes the directory `prefix` of `root_tree` to `destination`, with its submodules. A file is
/// written only if `should_keep` accepts its path and content.
pub fn check_out(
    runtime: &Runtime,
    repo: &Repository,
    root_tree: &Tree,
    prefix: &Path,
    destination: &Path,
    should_keep: &mut dyn FnMut(&Path, &[u8]) -> bool,
) -> Result<()> {
    // All files get the same mtime, so that make does not regenerate committed generated files.
    Checkout {
        runtime,
        modification_time: SystemTime::now(),
        should_keep,
    }
    .write_tree(repo, root_tree, prefix, destination)
}

struct Checkout<'a> {
    runtime: &'a Runtime,
    modification_time: SystemTime,
    should_keep: &'a mut dyn FnMut(&Path, &[u8]) -> bool,
}

/// The entries below a tree, with paths relative to the repository root.
#[derive(Default)]
struct TreeEntries {
    blobs: Vec<BlobEntry>,
    submodules: Vec<(PathBuf, Oid)>,
}

impl TreeEntries {
    fn add_tree(&mut self, repo: &Repository, tree: &Tree, directory: &Path) -> Result<()> {
        let mut names = std::collections::HashSet::new();
        for entry in tree {
            let name = parse_path(entry.name_bytes());
            let path = directory.join(&name);
            if name.file_name() != Some(name.as_os_str())
                || name == Path::new(".git")
                || !names.insert(name)
            {
                return Err(Error::unfinished(format!(
                    "the commit contains the forbidden path {}",
                    path.display()
                )));
            }
            if entry.filemode() == i32::from(FileMode::Tree) {
                self.add_tree(repo, &repo.find_tree(entry.id())?, &path)?;
            } else if entry.filemode() == i32::from(FileMode::Commit) {
                self.submodules.push((path, entry.id()));
            } else {
                self.blobs.push(BlobEntry {
                    path,
                    id: entry.id(),
                });
            }
        }
        Ok(())
    }
}

impl Checkout<'_> {
    fn write_tree(
        &mut self,
        repo: &Repository,
        root_tree: &Tree,
        prefix: &Path,
        destination: &Path,
    ) -> Result<()> {
        let tree = find_subtree(repo, root_tree, prefix)?;
        let mut entries = TreeEntries::default();
        entries.add_tree(repo, &tree, prefix)?;
        let staging = StagingArea::check_out(self.runtime, repo, root_tree.id(), &entries.blobs)?;
        fs_err::create_dir_all(destination)?;
        for BlobEntry { path, .. } in &entries.blobs {
            self.move_file(
                repo,
                &staging.get_path(path),
                &destination.join(path.strip_prefix(prefix)?),
            )?;
        }
        for (path, commit) in entries.submodules {
            let target = destination.join(path.strip_prefix(prefix)?);
            fs_err::create_dir_all(&target)?;
            let submodule_repo =
                submodules::open_for_checkout(self.runtime, repo, root_tree, &path, commit);
            if let Some(submodule_repo) =
                submodule_repo.context(format_args!("submodule {}", path.display()))?
            {
                objects::fetch_trees(&submodule_repo, &[commit])?;
                self.write_tree(
                    &submodule_repo,
                    &submodule_repo.find_commit(commit)?.tree()?,
                    Path::new(""),
                    &target,
                )?;
            }
        }
        Ok(())
    }

    fn move_file(&mut self, repo: &Repository, staged: &Path, target: &Path) -> Result<()> {
        if let Some(parent) = target.parent() {
            fs_err::create_dir_all(parent)?;
        }
        if staged.is_symlink() {
            return Ok(fs_err::os::unix::fs::symlink(
                fs_err::read_link(staged)?,
                target,
            )?);
        }
        let mut content = fs_err::read(staged)?;
        if let Some(lfs_content) = read_lfs_object(repo, &content) {
            fs_err::write(staged, &lfs_content)?;
            content = lfs_content;
        }
        if (self.should_keep)(target, &content) {
            if fs_err::rename(staged, target).is_err() {
                fs_err::copy(staged, target)?;
            }
            fs_err::File::open(target)?
                .file()
                .set_modified(self.modification_time)?;
        }
        Ok(())
    }
}

fn find_subtree<'a>(repo: &'a Repository, root_tree: &Tree<'a>, prefix: &Path) -> Result<Tree<'a>> {
    if prefix.as_os_str().is_empty() {
        return Ok(root_tree.clone());
    }
    let subtree = root_tree
        .get_path(prefix)
        .and_then(|entry| repo.find_tree(entry.id()));
    subtree.map_err(|_| {
        Error::unfinished(format!(
            "the directory {} does not exist in this commit",
            prefix.display()
        ))
    })
}

/// The content behind a Git LFS pointer that no filter replaced, if the clone has it.
fn read_lfs_object(repo: &Repository, pointer: &[u8]) -> Option<Vec<u8>> {
    let fields = std::str::from_utf8(pointer.strip_prefix(b"version https://git-lfs")?).ok()?;
    let hash = fields
        .lines()
        .find_map(|line| line.strip_prefix("oid sha256:"))?;
    if hash.len() != 64 || !hash.chars().all(|c| c.is_ascii_hexdigit()) {
        return None;
    }
    let relative_path = format!("lfs/objects/{}/{}/{hash}", &hash[..2], &hash[2..4]);
    std::fs::read(repo.commondir().join(relative_path)).ok()
}
