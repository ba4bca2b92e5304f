//! Opens a repository with libgit2, and fetches the objects that a partial clone lacks.

use std::path::Path;
use std::sync::Mutex;

use git2::{OdbLookupFlags, Oid, Repository};
use itertools::Itertools;

use super::program::{GitCommand, parse_path, split_fields};
use crate::{Result, Runtime};

/// Guards libgit2's global list of accepted extensions, which is read whenever a repository is
/// opened.
static EXTENSIONS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// The repository that contains `directory`. If libgit2 rejects it, git decides whether it is
/// valid.
pub(super) fn discover_repository(directory: &Path) -> Result<Repository> {
    let mut extensions = EXTENSIONS
        .lock()
        .expect("opening a repository does not panic");
    if let Ok(repo) = Repository::discover(directory) {
        return Ok(repo);
    }
    let git = GitCommand::in_directory(directory);
    let query_path = |option| {
        git.run(&["rev-parse", option])
            .map(|output| parse_path(output.trim_ascii_end()))
    };
    let git_directory = query_path("--absolute-git-dir")?;
    // libgit2 reads only commits and trees through this handle; git performs all other operations.
    let keys = git.run(&["config", "--local", "--list", "--name-only", "-z"])?;
    let names = split_fields(&keys).filter_map(|key| key.strip_prefix(b"extensions."));
    extensions.extend(names.map(|name| String::from_utf8_lossy(name).into_owned()));
    // SAFETY: every repository is opened in this function, under the lock that is held.
    unsafe { git2::opts::set_extensions(&extensions.iter().unique().collect_vec())? };
    let mut repo = Repository::open_bare(git_directory)?;
    if let Ok(work_tree) = query_path("--show-toplevel") {
        repo.set_workdir(&work_tree, false)?;
    }
    Ok(repo)
}

/// The repository whose working tree or git directory is `directory` itself.
pub(super) fn open_repository(directory: &Path) -> Option<Repository> {
    let is_root = directory.join(".git").exists() || directory.join("objects").is_dir();
    if !is_root {
        return None;
    }
    let repo = discover_repository(directory).ok()?;
    let directory = directory.canonicalize().ok()?;
    let is_same = |path: &Path| path.canonicalize().is_ok_and(|path| path == directory);
    let is_match = is_same(repo.path()) || repo.workdir().is_some_and(is_same);
    is_match.then_some(repo)
}

/// Fetches the missing `blobs` in one request. git would make one request for each.
pub(super) fn fetch_blobs(
    runtime: &Runtime,
    repo: &Repository,
    blobs: impl IntoIterator<Item = Oid>,
) -> Result<()> {
    let missing = list_missing(repo, blobs)?;
    if !missing.is_empty() {
        runtime.emit_progress("Fetching files that the partial clone lacks", None);
        GitCommand::from_repository(repo).run_supervised(
            runtime,
            &PREFETCH_ARGS,
            missing.as_bytes(),
        )?;
    }
    Ok(())
}

/// Makes every tree of `commits` readable for libgit2.
pub(super) fn fetch_trees(repo: &Repository, commits: &[Oid]) -> Result<()> {
    if !is_partial_clone(repo) {
        return Ok(());
    }
    let git = GitCommand::from_repository(repo);
    let roots: Vec<Oid> = commits
        .iter()
        .map(|id| repo.find_commit(*id).map(|commit| commit.tree_id()))
        .try_collect()?;
    let missing = list_missing(repo, roots.iter().copied())?;
    if !missing.is_empty() {
        git.run_with_input(&PREFETCH_ARGS, missing.as_bytes())?;
    }
    // `--filter=tree:1` keeps the root trees. This command prints `?ID` for each missing subtree.
    let list_args = [
        "rev-list",
        "--objects",
        "--filter=blob:none",
        "--missing=print",
        "--quiet",
        "--stdin",
    ];
    let input = roots.iter().map(|id| format!("{id}\n")).join("");
    let listing = git.run_with_input(&list_args, input.as_bytes())?;
    let subtrees = String::from_utf8_lossy(&listing).replace('?', "");
    if !subtrees.is_empty() {
        git.run_with_input(&PREFETCH_ARGS, subtrees.as_bytes())?;
    }
    Ok(())
}

/// Before it packs the objects named on its input, git fetches the missing ones from the promisor
/// remotes.
const PREFETCH_ARGS: [&str; 4] = ["pack-objects", "--stdout", "--quiet", "--window=0"];

/// One line for each object that the repository lacks.
fn list_missing(repo: &Repository, objects: impl IntoIterator<Item = Oid>) -> Result<String> {
    let database = repo.odb()?;
    database.refresh()?;
    let missing = objects
        .into_iter()
        .filter(|id| !database.exists_ext(*id, OdbLookupFlags::NO_REFRESH));
    Ok(missing.unique().map(|id| format!("{id}\n")).join(""))
}

fn is_partial_clone(repo: &Repository) -> bool {
    let pattern = r"^(remote\..*\.promisor|extensions\.partialclone)$";
    repo.config().is_ok_and(|config| {
        config
            .entries(Some(pattern))
            .is_ok_and(|mut entries| entries.next().is_some())
    })
}
