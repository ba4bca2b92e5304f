//! The commits that a suite's run builds: the tips of its watched branch, and the clone for a
//! `target` that is a URL.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use perfbisect_core::model::{Digest, Origin};
use perfbisect_system::layout::StoreDirectory;
use perfbisect_system::{Result, git, lock, secrets};

use super::PlannedSuite;
use crate::Engine;
use crate::target::Target;

/// The tip of a branch in the repositories of a suite.
pub(super) struct BranchTips {
    /// Without duplicates.
    pub commits: Vec<String>,
    pub by_workload: BTreeMap<String, String>,
}

impl BranchTips {
    /// The commit, if all workloads are in one repository.
    pub(crate) fn get_single_commit(&self) -> Option<&String> {
        self.commits.iter().exactly_one().ok()
    }
}

/// Fetches the branch that `suite` follows. `None` if it builds the files on disk.
pub(super) fn fetch_tips(engine: &Engine, suite: &PlannedSuite) -> Result<Option<BranchTips>> {
    let path = &suite.settings.target;
    let selected = &suite.settings.workloads;
    if let Some(url) = &suite.git_url {
        ensure_checkout(engine, url, suite.settings.watch.as_deref())?;
    }
    let branch = match &suite.settings.watch {
        Some(branch) => branch.clone(),
        None if suite.git_url.is_some() => {
            git::run_git(engine, path, &["symbolic-ref", "--short", "HEAD"])?
                .trim()
                .into()
        }
        None => return Ok(None),
    };
    // The suite file on disk may be stale, invalid or missing. It is used only to select the
    // repositories to fetch.
    let workloads = Target::open(engine, path)
        .map(|target| target.suite.workloads)
        .unwrap_or_default();
    let mut commits_by_repository = HashMap::new();
    let mut by_workload = BTreeMap::new();
    for workload in workloads
        .iter()
        .filter(|workload| selected.is_empty() || selected.contains(&workload.name))
    {
        let repository = git::open(engine, &workload.origin)?
            .repo
            .commondir()
            .to_owned();
        if !commits_by_repository.contains_key(&repository) {
            commits_by_repository.insert(
                repository.clone(),
                git::fetch_watched_commit(engine, &workload.origin, &branch)?,
            );
        }
        by_workload.insert(
            workload.name.clone(),
            commits_by_repository[&repository].clone(),
        );
    }
    let mut commits = by_workload.values().unique().cloned().collect_vec();
    if commits.is_empty() {
        let directory = if path.is_dir() {
            path
        } else {
            path.parent().unwrap_or(path)
        };
        commits.push(git::fetch_watched_commit(
            engine,
            &Origin::Directory(directory.into()),
            &branch,
        )?);
    }
    Ok(Some(BranchTips {
        commits,
        by_workload,
    }))
}

/// True for what git reads as a URL (`scheme://` or `host:path`), and for the path of a bare
/// repository.
pub(super) fn is_git_url(target: &Path) -> bool {
    let is_remote = target
        .to_string_lossy()
        .split_once(':')
        .is_some_and(|(host, _)| !host.contains('/'));
    is_remote || (target.join("HEAD").is_file() && target.join("objects").is_dir())
}

/// Clones `url` into the store unless it is there, and returns the clone's directory.
pub(super) fn ensure_checkout(engine: &Engine, url: &str, branch: Option<&str>) -> Result<PathBuf> {
    secrets::register_text(url);
    let parent = engine
        .ensure_directory(StoreDirectory::Checkouts)?
        .join(Digest::from_bytes(url.as_bytes()).to_short_hex());
    let lock_path = parent.with_extension("lock");
    let _lock = lock::acquire_exclusive_lock(engine, &lock_path, "Waiting for a clone")?;
    // `gc` keeps a clone whose lock file was modified recently.
    fs_err::File::options()
        .write(true)
        .open(&lock_path)?
        .file()
        .set_modified(std::time::SystemTime::now())?;
    // A suite without a `name` is named after its directory.
    let last_component = url
        .trim_end_matches('/')
        .rsplit(['/', ':'])
        .next()
        .unwrap_or_default();
    let name = Path::new(last_component.trim_end_matches(".git"))
        .file_name()
        .and_then(|name| name.to_str());
    let name = name.unwrap_or("repository");
    // A clone would keep the URL's credentials in its configuration, so it follows a mirror, which
    // does not.
    let mut remote = url.to_owned();
    if secrets::redact_text(url) != url {
        let mirror = git::open(
            engine,
            &Origin::Git {
                url: url.into(),
                rev: None,
            },
        )?;
        remote = mirror.repo.path().to_string_lossy().into_owned();
    }
    if !parent.join(name).is_dir() {
        let scratch = engine.create_scratch_directory()?;
        let mut args = vec!["clone", "--quiet"];
        args.extend(
            branch
                .into_iter()
                .flat_map(|branch| ["--branch", branch.trim_start_matches("origin/")]),
        );
        args.extend(["--", &remote, name]);
        git::run_git(engine, scratch.path(), &args)?;
        fs_err::create_dir_all(&parent)?;
        fs_err::rename(scratch.path().join(name), parent.join(name))?;
    }
    Ok(parent.join(name))
}
