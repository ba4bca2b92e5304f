//! Frees a store's disk space. It deletes only entries whose name and content show that perfbisect
//! created them.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use perfbisect_core::model::{Retention, SearchId};
use perfbisect_system::layout::{StoreDirectory, has_digest_name, has_temporary_name};
use perfbisect_system::{Result, layout, lock};
use serde::Serialize;
use walkdir::WalkDir;

use crate::{Engine, build};

const DEFAULT_RETENTION_SECONDS: f64 = 14.0 * 86400.0;

/// The number of removed entries of each kind.
#[derive(Debug, Default, Serialize)]
pub struct GcSummary {
    pub runs: usize,
    pub searches: usize,
    pub jobs: usize,
    pub messages: usize,
    pub artifacts: usize,
    pub cache_entries: usize,
    pub reports: usize,
    pub mirrors: usize,
    pub bytes: u64,
}

/// Waits until no other command uses the store's artifacts.
pub fn collect_garbage(engine: &Engine, retention: &Retention) -> Result<GcSummary> {
    let mut summary = GcSummary::default();
    if !layout::is_store(engine.store_directory()) {
        return Ok(summary);
    }
    let store = engine.get_store()?;
    let _store_lock = lock::acquire_exclusive_store_lock(engine)?;
    let get_cutoff = |seconds: f64| jiff::Timestamp::now().as_second() + 1 - seconds as i64;
    if let Some(cutoff) = retention.results.map(|seconds| get_cutoff(seconds.0)) {
        summary.runs = store.remove_runs_before(cutoff)?;
        summary.jobs = store.remove_jobs_before(cutoff)?;
        summary.messages = store.remove_messages_before(cutoff)?;
        summary.searches = store.remove_searches_before(cutoff)?;
    }
    let cutoff = get_cutoff(
        retention
            .artifacts
            .map_or(DEFAULT_RETENTION_SECONDS, |seconds| seconds.0),
    );
    let mut collector = Collector {
        engine,
        cutoff,
        summary,
    };
    collector.remove_temporary_files()?;
    collector.remove_artifacts()?;
    collector.remove_cache_entries()?;
    collector.remove_reports()?;
    collector.remove_mirrors()?;
    Ok(collector.summary)
}

struct Collector<'a> {
    engine: &'a Engine,
    /// An entry that was last used before this Unix time has expired.
    cutoff: i64,
    summary: GcSummary,
}

impl Collector<'_> {
    fn is_expired(&self, path: &Path) -> bool {
        path.symlink_metadata()
            .map_or(true, |metadata| metadata.mtime() < self.cutoff)
    }

    fn list_entries(&self, directory: StoreDirectory) -> Vec<PathBuf> {
        list_children(&directory.get_path(self.engine.store_directory()))
    }

    /// Removes the temporary files of killed commands.
    fn remove_temporary_files(&mut self) -> Result<()> {
        for (directory, prefix) in [
            (StoreDirectory::Temporary, layout::TEMPORARY_PREFIX),
            (StoreDirectory::Reports, layout::PARTIAL_REPORT_PREFIX),
        ] {
            for path in self
                .list_entries(directory)
                .iter()
                .filter(|path| has_temporary_name(path, prefix))
            {
                self.remove_recursively(path)?;
            }
        }
        for path in self.list_entries(StoreDirectory::Slurm) {
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            let id = name
                .strip_prefix(layout::SLURM_ENTRY_PREFIX)
                .and_then(|suffix| suffix.rsplit('-').next());
            if id.is_some_and(|id| has_digest_name(Path::new(id))) && self.is_expired(&path) {
                self.remove_recursively(&path)?;
            }
        }
        Ok(())
    }

    fn remove_artifacts(&mut self) -> Result<()> {
        let store = self.engine.get_store()?;
        let mut retained = store.list_artifacts_since(self.cutoff)?;
        retained.extend(store.list_anchor_artifacts()?);
        for path in self
            .list_entries(StoreDirectory::Artifacts)
            .iter()
            .filter(|path| is_artifact(path))
        {
            let id = path.file_name().unwrap_or_default().to_string_lossy();
            let record = path.join(build::ARTIFACT_FILE);
            if !record.exists() || (self.is_expired(&record) && !retained.contains(&*id)) {
                self.remove_atomically(path)?;
                self.summary.artifacts += 1;
            }
        }
        Ok(())
    }

    fn remove_cache_entries(&mut self) -> Result<()> {
        let directories = [
            StoreDirectory::ArtifactIndex,
            StoreDirectory::GeneratedFiles,
            StoreDirectory::Memos,
            StoreDirectory::Profiles,
        ];
        let mut paths = directories
            .map(|directory| self.list_entries(directory))
            .concat();
        for bucket in self
            .list_entries(StoreDirectory::CompileCache)
            .into_iter()
            .filter(|path| has_digest_name(path))
        {
            paths.extend(list_children(&bucket));
            paths.push(bucket);
        }
        for path in paths.iter().filter(|path| {
            has_digest_name(path) || has_temporary_name(path, layout::TEMPORARY_PREFIX)
        }) {
            if path.is_dir() {
                // It fails unless the directory is empty.
                std::fs::remove_dir(path).ok();
            } else if self.is_expired(path) {
                self.remove_recursively(path)?;
                self.summary.cache_entries += 1;
            }
        }
        Ok(())
    }

    /// A report is kept while its regression is tracked, and is always removed with its search.
    fn remove_reports(&mut self) -> Result<()> {
        let store = self.engine.get_store()?;
        let retained = store.list_searches_of_live_regressions()?;
        for path in self
            .list_entries(StoreDirectory::Reports)
            .iter()
            .filter(|path| layout::is_report(path))
        {
            let id = path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .parse()?;
            let is_orphaned = store.get_search(SearchId(id))?.is_none();
            if is_orphaned || (self.is_expired(path) && !retained.contains(&id)) {
                self.remove_atomically(path)?;
                self.summary.reports += 1;
            }
        }
        Ok(())
    }

    fn remove_mirrors(&mut self) -> Result<()> {
        for path in [StoreDirectory::Mirrors, StoreDirectory::Checkouts]
            .map(|directory| self.list_entries(directory))
            .concat()
        {
            let mut usage_records = list_children(&path);
            usage_records.extend([path.clone(), path.with_extension("lock")]);
            if is_mirror(&path) && usage_records.iter().all(|path| self.is_expired(path)) {
                self.remove_atomically(&path)?;
                self.summary.mirrors += 1;
            }
        }
        Ok(())
    }

    /// Renames `directory` first, so that no command sees it partially deleted.
    fn remove_atomically(&mut self, directory: &Path) -> Result<()> {
        let trash = self.engine.create_scratch_directory()?;
        fs_err::rename(directory, trash.path().join("removed"))?;
        self.remove_recursively(&trash.keep())
    }

    fn remove_recursively(&mut self, path: &Path) -> Result<()> {
        self.engine.cancellation.check_cancelled()?;
        for entry in WalkDir::new(path)
            .follow_root_links(false)
            .into_iter()
            .flatten()
        {
            self.summary.bytes += entry.metadata().map_or(0, |metadata| metadata.len());
            if entry.file_type().is_dir() {
                // A build may leave read-only directories.
                std::fs::set_permissions(entry.path(), PermissionsExt::from_mode(0o700)).ok();
            }
        }
        if path.symlink_metadata()?.is_dir() {
            Ok(fs_err::remove_dir_all(path)?)
        } else {
            Ok(fs_err::remove_file(path)?)
        }
    }
}

/// A build first creates an empty directory, and then `tree` in it.
fn is_artifact(path: &Path) -> bool {
    let has_artifact_content = || {
        [layout::ARTIFACT_TREE, build::ARTIFACT_FILE]
            .iter()
            .any(|name| path.join(name).exists())
    };
    has_digest_name(path)
        && path.is_dir()
        && (has_artifact_content() || list_children(path).is_empty())
}

/// A bare clone, the parent of a checkout, or the objects that were fetched for a watched
/// repository.
fn is_mirror(path: &Path) -> bool {
    match path
        .file_name()
        .and_then(|name| name.to_str()?.strip_prefix(layout::FETCHED_OBJECTS_PREFIX))
    {
        Some(id) => has_digest_name(Path::new(id)) && path.join("pack").is_dir(),
        None => {
            let has_checkout = || {
                list_children(path)
                    .iter()
                    .any(|child| child.join(".git").exists())
            };
            has_digest_name(path) && (path.join("HEAD").is_file() || has_checkout())
        }
    }
}

fn list_children(directory: &Path) -> Vec<PathBuf> {
    let entries = WalkDir::new(directory)
        .min_depth(1)
        .max_depth(1)
        .into_iter()
        .flatten();
    entries.map(walkdir::DirEntry::into_path).collect()
}
