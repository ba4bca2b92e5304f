//! Keeps cells from writing the user's files, and detects state that they share outside their
//! private copies.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use itertools::Itertools;
use perfbisect_core::model::{Artifact, ArtifactId, Digest, Origin};
use perfbisect_system::files::FileStamp;
use perfbisect_system::layout::StoreDirectory;
use perfbisect_system::process::{Confinement, FileAccesses};
use perfbisect_system::{Result, Runtime, files};
use serde::{Deserialize, Serialize};

/// Beside an artifact's tree.
const BUILD_FOOTPRINT: &str = "footprint.json";

/// Above this many symlink targets, their directories are protected instead: each path costs a
/// mount.
const MAX_PROTECTED_LINKS: usize = 32;

/// File timestamps come from a clock that lags by up to one tick.
const FILE_CLOCK_LAG: Duration = Duration::from_millis(4);

/// How an artifact's latest build relates to the files outside its tree.
#[derive(Serialize, Deserialize)]
pub(crate) struct BuildFootprint {
    pub started: SystemTime,
    pub finished: SystemTime,
    /// The targets of the symlinks that leave the tree.
    pub link_targets: Vec<PathBuf>,
}

impl BuildFootprint {
    pub(crate) fn load(tree: &Path) -> Option<BuildFootprint> {
        files::read_cached(&tree.with_file_name(BUILD_FOOTPRINT))
    }

    pub(crate) fn save(&self, tree: &Path) -> Result<()> {
        files::write_atomic(
            &tree.with_file_name(BUILD_FOOTPRINT),
            &serde_json::to_vec(self)?,
        )
    }

    /// Whether the file at `path` was last changed while the build ran.
    pub(crate) fn overlaps_change_of(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|metadata| {
            let changed = SystemTime::UNIX_EPOCH
                + Duration::new(metadata.ctime() as u64, metadata.ctime_nsec() as u32);
            (self.started - FILE_CLOCK_LAG..=self.finished).contains(&changed)
        })
    }
}

/// Protects the workload's directory, the repository around it, and `link_targets`.
pub(crate) fn create_confinement(
    tree: &Path,
    origin: &Origin,
    link_targets: &[PathBuf],
) -> Confinement {
    let directory = match origin {
        Origin::Directory(directory) | Origin::Loose(directory) => Some(directory.as_path()),
        Origin::Git { url, .. } => {
            Some(Path::new(url.trim_start_matches("file://"))).filter(|path| path.is_absolute())
        }
    };
    let repository = directory.and_then(|directory| {
        directory
            .ancestors()
            .find(|path| path.join(".git").exists())
    });
    let mut protected = directory
        .into_iter()
        .chain(repository)
        .dedup()
        .map(Path::to_owned)
        .collect_vec();
    let is_unprotected = |target: &&Path| {
        !protected
            .iter()
            .any(|directory| target.starts_with(directory))
    };
    let mut targets = link_targets
        .iter()
        .map(PathBuf::as_path)
        .filter(is_unprotected)
        .collect_vec();
    while targets.len() > MAX_PROTECTED_LINKS {
        let max_depth = targets
            .iter()
            .map(|target| target.iter().count())
            .max()
            .unwrap_or_default();
        let shortened = targets.iter().filter_map(|target| {
            target
                .ancestors()
                .find(|path| path.iter().count() < max_depth)
        });
        targets = shortened.unique().collect();
    }
    protected.extend(targets.into_iter().map(Path::to_owned));
    Confinement {
        tree: tree.into(),
        protected,
    }
}

/// The end of a failure's reason, if the run tried to write one of the user's files.
pub(super) fn describe_denied_write(
    runtime: &Runtime,
    confinement: &Confinement,
    accesses: &FileAccesses,
) -> Option<String> {
    let is_protected = |path: &&PathBuf| {
        confinement
            .protected
            .iter()
            .any(|protected| path.starts_with(protected))
    };
    let is_denied = |path: &&PathBuf| {
        !path.starts_with(runtime.store_directory()) && !path.starts_with(&confinement.tree)
    };
    let path = accesses
        .written
        .iter()
        .filter(is_protected)
        .find(is_denied)?;
    Some(format!(
        " after it tried to write {}: the project is read-only, so use a relative path",
        path.display()
    ))
}

/// A file outside all trees that a run left behind.
#[derive(Serialize, Deserialize)]
struct SharedFile {
    stamp: FileStamp,
    artifact: ArtifactId,
    label: String,
}

/// Records the files that a run wrote outside its tree. Returns why the run is invalid, if it read
/// one that another artifact's run wrote: a cache or an intermediate result would attribute one
/// cell's work to another.
pub(super) fn check_shared_state(
    runtime: &Runtime,
    artifact: &Artifact,
    accesses: &FileAccesses,
) -> Result<Option<String>> {
    let records = runtime.ensure_directory(StoreDirectory::SharedOutputs)?;
    let get_record_path = |path: &Path| {
        records.join(Digest::from_bytes(path.as_os_str().as_encoded_bytes()).to_string())
    };
    // Python checks its bytecode against the source, so that belongs to no cell.
    let is_bytecode = |path: &Path| {
        path.extension() == Some("pyc".as_ref()) && path.with_file_name("").ends_with("__pycache__")
    };
    let get_stamp = |path: &Path| {
        let metadata = path.metadata().ok().filter(|metadata| metadata.is_file())?;
        (!path.starts_with(artifact.get_source_tree()) && !is_bytecode(path))
            .then(|| FileStamp::from_metadata(&metadata))
    };
    for path in accesses.written.difference(&accesses.read) {
        if let Some(stamp) = get_stamp(path) {
            let record = SharedFile {
                stamp,
                artifact: artifact.id.clone(),
                label: artifact.variant.label.clone(),
            };
            files::write_atomic(&get_record_path(path), &serde_json::to_vec(&record)?)?;
        }
    }
    let looked_up = accesses.read.iter().chain(&accesses.found);
    Ok(looked_up
        .filter(|path| !accesses.written.contains(*path))
        .find_map(|path| {
            let record: SharedFile = files::read_cached(&get_record_path(path))?;
            (record.artifact != artifact.id && get_stamp(path) == Some(record.stamp)).then(|| {
                format!(
                    "the run uses {}, which a run of {} wrote, and cells must not share state: \
                 write it in the working directory, or `touch` it if it is the same for \
                 every cell",
                    path.display(),
                    record.label
                )
            })
        }))
}

#[cfg(test)]
mod tests {
    #[test]
    fn stored_json_is_stable() {
        crate::golden::assert_round_trip::<super::BuildFootprint>("footprint");
        crate::golden::assert_round_trip::<super::SharedFile>("shared_file");
    }
}
