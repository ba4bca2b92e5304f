//! Mirrors of remote repositories in the store. The `git` program fetches them, since it has the
//! user's credentials.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use git2::Repository;
use perfbisect_core::model::Digest;

use super::objects;
use super::program::{GitCommand, run_git};
use crate::layout::StoreDirectory;
use crate::{Result, Runtime};

/// The URL of each mirror that this process opened, by directory name. A URL may contain a
/// password, so none is stored.
static URLS: Mutex<BTreeMap<OsString, String>> = Mutex::new(BTreeMap::new());

/// A mirror that is up to date, or that has `revision` if that is a full hash.
pub(super) fn open(runtime: &Runtime, url: &str, revision: Option<&str>) -> Result<Repository> {
    let name = Digest::from_bytes(url.as_bytes()).to_short_hex();
    let directory = runtime
        .ensure_directory(StoreDirectory::Mirrors)?
        .join(&name);
    let lock = fs_err::File::create(directory.with_extension("lock"))?;
    lock.file().lock()?;
    URLS.lock()
        .expect("the mutex is never poisoned")
        .insert(name.into(), url.into());
    let hash = revision.filter(|revision| is_full_hash(revision));
    let has_hash = |repo: &Repository| hash.is_some_and(|hash| repo.revparse_single(hash).is_ok());
    let marker = directory.join("perfbisect-fetched");
    let age = marker
        .metadata()
        .and_then(|file| file.modified())
        .ok()
        .and_then(|time| time.elapsed().ok());
    // Fresh means that it was fetched since this runtime was created.
    let is_fresh = age.is_some_and(|age| age < Duration::from_secs_f64(runtime.get_cost().seconds));
    let existing = objects::open_repository(&directory);
    if !is_fresh && !existing.as_ref().is_some_and(has_hash) {
        runtime.emit_progress(format!("Fetching {url}"), None);
        match &existing {
            Some(repo) => {
                remove_stored_url(repo)?;
                let args = ["fetch", "--quiet", "--prune", "--force", "origin"];
                GitCommand::from_repository(repo).run_supervised(runtime, &args, &[])?;
            }
            None => clone_into(runtime, url, &directory)?,
        }
        fs_err::File::create(marker)?
            .file()
            .set_modified(SystemTime::now())?;
    }
    let repo = objects::discover_repository(&directory)?;
    if let Some(hash) = hash
        && !has_hash(&repo)
    {
        fetch_commit(&repo, hash)?;
    }
    Ok(repo)
}

fn clone_into(runtime: &Runtime, url: &str, directory: &Path) -> Result<()> {
    let scratch = runtime.create_scratch_directory()?;
    run_git(
        runtime,
        scratch.path(),
        &["clone", "--quiet", "--bare", "--", url, "mirror"],
    )?;
    let clone = scratch.path().join("mirror");
    // `--mirror` is not used, because it would also fetch every pull request.
    run_git(
        runtime,
        &clone,
        &[
            "config",
            "remote.origin.fetch",
            "+refs/heads/*:refs/heads/*",
        ],
    )?;
    run_git(
        runtime,
        &clone,
        &[
            "config",
            "--add",
            "remote.origin.fetch",
            "+refs/tags/*:refs/tags/*",
        ],
    )?;
    remove_stored_url(&objects::discover_repository(&clone)?)?;
    Ok(fs_err::rename(clone, directory)?)
}

fn remove_stored_url(mirror: &Repository) -> Result<()> {
    match git2::Config::open(&mirror.path().join("config"))?.remove("remote.origin.url") {
        Err(error) if error.code() != git2::ErrorCode::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}

/// `None` unless `repo` is a mirror.
pub(super) fn get_url(repo: &Repository) -> Option<String> {
    URLS.lock()
        .expect("the mutex is never poisoned")
        .get(repo.path().file_name()?)
        .cloned()
}

/// Whether `revision` is a full SHA-1 or SHA-256 hash.
pub(super) fn is_full_hash(revision: &str) -> bool {
    [40, 64].contains(&revision.len()) && revision.chars().all(|c| c.is_ascii_hexdigit())
}

/// Fetches a commit that is on no branch, such as a pull request's.
pub(super) fn fetch_commit(mirror: &Repository, hash: &str) -> Result<()> {
    let refspec = format!("{hash}:refs/kept/{hash}");
    GitCommand::from_repository(mirror).run(&["fetch", "--quiet", "origin", &refspec])?;
    Ok(())
}
