//! Finds a repository that has a submodule's commit.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use git2::{Oid, Repository, Tree};

use super::program::{GitCommand, split_fields};
use super::{mirror, objects};
use crate::{Error, ErrorKind, Result, Runtime};

/// A submodule's entry in `.gitmodules`, with the overrides from the parent repository's
/// configuration.
struct Submodule {
    name: String,
    url: Option<String>,
    /// `update = none`: `git submodule update` skips it.
    is_skipped: bool,
}

/// A repository that has `commit` of the submodule at `path` in `root_tree`, the root tree of a
/// commit in `parent`. The user's clone is used if it has the commit; otherwise the submodule is
/// fetched into the store.
pub(super) fn open(
    runtime: &Runtime,
    parent: &Repository,
    root_tree: &Tree,
    path: &Path,
    commit: Oid,
) -> Result<Repository> {
    let submodule = read_entry(parent, root_tree, path)?;
    let name = submodule
        .as_ref()
        .map_or(path, |submodule| Path::new(&submodule.name));
    let git_directories =
        [parent.path(), parent.commondir()].map(|directory| directory.join("modules").join(name));
    let directories = get_work_tree(parent, path)
        .into_iter()
        .chain(git_directories);
    let mut clones = directories.filter_map(|directory| objects::open_repository(&directory));
    if let Some(clone) = clones.find(|clone| clone.find_commit(commit).is_ok()) {
        return Ok(clone);
    }
    let Some(url) = submodule.and_then(|submodule| submodule.url) else {
        return Err(Error::unfinished(format!(
            "the submodule {} has no URL in .gitmodules",
            path.display()
        )));
    };
    mirror::open(
        runtime,
        &resolve_url(&get_remote_url(parent), &url),
        Some(&commit.to_string()),
    )
}

/// Like [`open`], but `None` if the user's checkout would also have an empty directory.
pub(super) fn open_for_checkout(
    runtime: &Runtime,
    parent: &Repository,
    root_tree: &Tree,
    path: &Path,
    commit: Oid,
) -> Result<Option<Repository>> {
    let work_tree = get_work_tree(parent, path);
    if work_tree
        .as_ref()
        .is_some_and(|directory| directory.join(".git").exists())
    {
        return open(runtime, parent, root_tree, path, commit).map(Some);
    }
    if read_entry(parent, root_tree, path)?.is_none_or(|submodule| submodule.is_skipped) {
        return Ok(None);
    }
    match open(runtime, parent, root_tree, path, commit) {
        Err(error)
            if error.kind != ErrorKind::Cancelled
                && work_tree.is_some_and(|directory| directory.is_dir()) =>
        {
            runtime.emit_warning(format!(
                "the submodule {} stays empty, as in the working tree: {error}",
                path.display()
            ));
            Ok(None)
        }
        result => result.map(Some),
    }
}

fn get_work_tree(parent: &Repository, path: &Path) -> Option<PathBuf> {
    parent.workdir().map(|work_tree| work_tree.join(path))
}

fn read_entry(parent: &Repository, root_tree: &Tree, path: &Path) -> Result<Option<Submodule>> {
    let Some(file) = root_tree.get_name(".gitmodules") else {
        return Ok(None);
    };
    let listing = GitCommand::from_repository(parent).run(&[
        "config",
        "--list",
        "-z",
        "--blob",
        &file.id().to_string(),
    ])?;
    let entries: HashMap<&str, &str> = split_fields(&listing)
        .filter_map(|entry| {
            std::str::from_utf8(entry)
                .ok()?
                .strip_prefix("submodule.")?
                .split_once('\n')
        })
        .collect();
    let name = entries.iter().find_map(|(key, value)| {
        key.strip_suffix(".path")
            .filter(|_| Path::new(value) == path)
    });
    let Some(name) = name else { return Ok(None) };
    let config = parent.config()?;
    let get_value = |key: &str| {
        let get_committed_value = || {
            entries
                .get(format!("{name}.{key}").as_str())
                .map(ToString::to_string)
        };
        config
            .get_string(&format!("submodule.{name}.{key}"))
            .ok()
            .or_else(get_committed_value)
    };
    let is_skipped = get_value("update").is_some_and(|mode| mode == "none");
    Ok(Some(Submodule {
        name: name.into(),
        url: get_value("url"),
        is_skipped,
    }))
}

/// The URL of the current branch's remote, of `origin` or of the only remote; without any, the
/// repository's path.
fn get_remote_url(repo: &Repository) -> String {
    let output = GitCommand::from_repository(repo)
        .run(&["ls-remote", "--get-url"])
        .unwrap_or_default();
    match String::from_utf8_lossy(output.trim_ascii_end()) {
        url if url.is_empty() => repo.workdir().unwrap_or(repo.path()).display().to_string(),
        url => url.into_owned(),
    }
}

/// Resolves `../other.git` as git does. In `host:repo.git`, the colon separates two components too.
fn resolve_url(remote: &str, url: &str) -> String {
    if !url.starts_with("./") && !url.starts_with("../") {
        return url.into();
    }
    let mut base = remote.trim_end_matches('/');
    let mut relative = url;
    let mut separator = "/";
    while let Some((step @ ("." | ".."), rest)) = relative.split_once('/') {
        relative = rest;
        if step == ".."
            && let Some(index) = base.rfind('/').or_else(|| base.rfind(':'))
        {
            separator = &base[index..=index];
            base = &base[..index];
        }
    }
    format!("{base}{separator}{}", relative.trim_end_matches('/'))
}

#[cfg(test)]
mod tests {
    use super::resolve_url;

    #[test]
    fn relative_urls_resolve_as_in_git() {
        for (remote, url, expected) in [
            ("git@host:app.git", "../lib.git", "git@host:lib.git"),
            (
                "git@host:team/app.git",
                "../lib.git",
                "git@host:team/lib.git",
            ),
            (
                "git@host:team/app.git",
                "../../other/lib.git",
                "git@host:other/lib.git",
            ),
            (
                "https://host/team/app/",
                "./../lib",
                "https://host/team/lib",
            ),
            ("/srv/app", "./lib", "/srv/app/lib"),
            ("/srv/app", "https://host/lib", "https://host/lib"),
        ] {
            assert_eq!(resolve_url(remote, url), expected);
        }
    }
}
