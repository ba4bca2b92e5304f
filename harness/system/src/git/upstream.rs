//! Finds the tip of a branch on its remote. Objects that the local repository lacks are fetched
//! into the store.

use std::path::{Path, PathBuf};

use git2::{ConfigLevel, Repository};
use perfbisect_core::model::{Digest, Origin};

use super::program::{GitCommand, STORE_OBJECTS_KEY};
use crate::layout::{FETCHED_OBJECTS_PREFIX, StoreDirectory};
use crate::{Error, Result, Runtime, files};

/// The full hash of the tip of `branch`. For a branch that has an upstream, is spelled
/// `REMOTE/BRANCH` or exists only on `origin`, that is the remote's tip. [`super::open`] then finds
/// the commit.
pub fn fetch_watched_commit(runtime: &Runtime, origin: &Origin, branch: &str) -> Result<String> {
    let git = super::open(runtime, origin)?;
    let is_local = super::mirror::get_url(&git.repo).is_none();
    let Some(upstream) = find_upstream(&git.repo, branch).filter(|_| is_local) else {
        return Ok(git.resolve_commit(branch)?.id().to_string());
    };
    let Upstream { remote, reference } = &upstream;
    let query = ["ls-remote", "--", remote, reference];
    let listing = String::from_utf8(GitCommand::from_repository(&git.repo).run_supervised(
        runtime,
        &query,
        &[],
    )?)?;
    let mut tips = listing.lines().filter_map(|line| line.split_once('\t'));
    let Some((hash, _)) = tips.find(|(_, name)| name == reference) else {
        return Err(Error::input(format!(
            "`{branch}` names no commit: the remote `{remote}` has no {reference}"
        )));
    };
    if git.repo.revparse_single(hash).is_err() {
        fetch_into_store(runtime, &git.repo, &upstream, hash)?;
    }
    Ok(super::open(runtime, origin)?
        .resolve_commit(hash)?
        .id()
        .to_string())
}

struct Upstream {
    remote: String,
    /// Its name on the remote, such as `refs/heads/main`.
    reference: String,
}

fn find_upstream(repo: &Repository, branch: &str) -> Option<Upstream> {
    let config = repo.config().ok()?;
    let get_value = |key: String| config.get_string(&key).ok();
    if let Some(remote) =
        get_value(format!("branch.{branch}.remote")).filter(|remote| remote != ".")
    {
        return Some(Upstream {
            remote,
            reference: get_value(format!("branch.{branch}.merge"))?,
        });
    }
    let find_on_remote = |remote: &str, name: &str| {
        get_value(format!("remote.{remote}.url"))?;
        let reference = if name == "HEAD" {
            name.into()
        } else {
            format!("refs/heads/{name}")
        };
        git2::Reference::is_valid_name(&reference).then(|| Upstream {
            remote: remote.into(),
            reference,
        })
    };
    let qualified = branch
        .split_once('/')
        .and_then(|(remote, name)| find_on_remote(remote, name));
    qualified.or_else(|| {
        find_on_remote("origin", branch).filter(|_| repo.revparse_single(branch).is_err())
    })
}

fn get_object_directory(runtime: &Runtime, repo: &Repository) -> Result<PathBuf> {
    let key = Digest::from_bytes(
        fs_err::canonicalize(repo.commondir())?
            .as_os_str()
            .as_encoded_bytes(),
    );
    let mirrors = StoreDirectory::Mirrors.get_path(runtime.store_directory());
    Ok(mirrors.join(format!("{FETCHED_OBJECTS_PREFIX}{}", key.to_short_hex())))
}

/// No reference is written and nothing is pruned, so a commit remains available after a force-push.
fn fetch_into_store(
    runtime: &Runtime,
    repo: &Repository,
    upstream: &Upstream,
    hash: &str,
) -> Result<()> {
    runtime.ensure_directory(StoreDirectory::Mirrors)?;
    let directory = get_object_directory(runtime, repo)?;
    fs_err::create_dir_all(directory.join("pack"))?;
    let mut args = vec![
        "fetch",
        "--quiet",
        "--no-write-fetch-head",
        "--no-tags",
        "--refmap=",
        "--no-recurse-submodules",
        "--no-prune",
    ];
    // Without the last tip, each fetch would transfer every object that is newer than the user's
    // references.
    let last_tip = std::fs::read_to_string(directory.join("tip"))
        .ok()
        .filter(|tip| repo.revparse_single(tip).is_ok());
    let negotiation_option = last_tip.map(|tip| format!("--negotiation-tip={tip}"));
    args.extend(negotiation_option.as_deref());
    args.extend(["--", &upstream.remote, &upstream.reference]);
    let git = GitCommand::from_repository(repo).with_setting("fetch.writeCommitGraph=false");
    git.with_object_directory(&directory, &repo.commondir().join("objects"))
        .run_supervised(runtime, &args, &[])?;
    git2::Config::open(&directory.join("config"))?
        .set_str(STORE_OBJECTS_KEY, &directory.to_string_lossy())?;
    files::write_atomic(&directory.join("tip"), hash.as_bytes())
}

/// Makes the objects that were fetched for `repo` visible through this handle, to libgit2 and to
/// [`GitCommand`].
pub(super) fn attach_fetched_objects(runtime: &Runtime, repo: &Repository) -> Result<()> {
    let directory = get_object_directory(runtime, repo)?;
    let config: &Path = &directory.join("config");
    if config.is_file() {
        repo.odb()?
            .add_disk_alternate(&directory.to_string_lossy())?;
        repo.config()?.add_file(config, ConfigLevel::App, true)?;
    }
    Ok(())
}
