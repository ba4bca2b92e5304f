//! The name of every file and directory in a store and in the user's cache.

mod detection;

use std::path::{Path, PathBuf};

pub use detection::{has_digest_name, has_temporary_name, is_report, is_store};
pub(crate) use detection::{initialize_store, locate_store};
use perfbisect_core::model::{RunId, SearchId};

use crate::{Error, Result};

/// The default store. A directory with this name belongs to perfbisect entirely.
pub const DEFAULT_STORE_DIRECTORY: &str = ".perfbisect";

pub const DATABASE_FILE: &str = "results.db";
/// The dashboard's access token.
pub const TOKEN_FILE: &str = "token";
/// Locked by the service that schedules this store's suites.
pub const SERVICE_LOCK_FILE: &str = "service.lock";
/// Locked by the process that executes this store's queued jobs.
pub const JOBS_LOCK_FILE: &str = "jobs.lock";
/// Locked shared by commands that use artifacts, and exclusively by `gc`.
pub(crate) const LOCK_FILE: &str = "lock";
const IGNORE_FILE: &str = ".gitignore";

/// In an artifact's directory: the private copy of the project in which it was built.
pub const ARTIFACT_TREE: &str = "tree";
/// In an artifact's directory: its cached traced runs.
pub const ARTIFACT_RUNS: &str = "runs";
/// In [`StoreDirectory::Cache`]: the lock files that limit concurrent compiler processes.
pub const COMPILE_SLOT_PREFIX: &str = "slot-";
/// In [`StoreDirectory::Cache`]: whether a toolchain supports path prefix mapping.
pub const PATH_MAPPING_PREFIX: &str = "maps-paths-";
/// In [`StoreDirectory::Cache`]: the subdirectory that is [`StoreDirectory::CompileCache`].
pub const COMPILE_CACHE: &str = "compiles";
/// In [`StoreDirectory::Mirrors`]: the objects that were fetched for a watched local repository.
pub const FETCHED_OBJECTS_PREFIX: &str = "objects-";
/// In [`StoreDirectory::Reports`]: a report that is being written.
pub const PARTIAL_REPORT_PREFIX: &str = ".report";
/// In [`StoreDirectory::Slurm`]: job directories and copies of this executable.
pub const SLURM_ENTRY_PREFIX: &str = "perfbisect-";
/// The prefix that `tempfile` uses by default.
pub const TEMPORARY_PREFIX: &str = ".tmp";

/// Everything that perfbisect creates, as gitignore patterns. `ID` stands for 16 hexadecimal
/// digits.
const STORE_ENTRY_PATTERNS: &[&str] = &[
    IGNORE_FILE,
    LOCK_FILE,
    DATABASE_FILE,
    "results.db-*",
    TOKEN_FILE,
    SERVICE_LOCK_FILE,
    JOBS_LOCK_FILE,
    "search-[0-9]*.lock",
    "run-[0-9]*.lock",
    "artifacts/ID",
    "cache/artifacts/ID*",
    "cache/compiles/ID*",
    "cache/generated/ID*",
    "cache/maps-paths-ID",
    "cache/slot-*",
    "checkouts/ID*",
    "memos/ID*",
    "memos/profiles/ID*",
    "memos/shared/ID*",
    "mirrors/ID*",
    "mirrors/objects-ID",
    "probe/libperfbisect-*",
    "reports/[0-9]*/",
    "reports/.report??????",
    "slurm/perfbisect-*",
    "tmp/.tmp??????",
];

/// A directory of the store. [`Runtime::ensure_directory`](crate::Runtime::ensure_directory)
/// creates it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StoreDirectory {
    Root,
    /// One subdirectory for each artifact id.
    Artifacts,
    /// The parent of the build caches.
    Cache,
    /// Maps build inputs to existing artifacts.
    ArtifactIndex,
    CompileCache,
    /// The files that earlier builds of a source tree generated.
    GeneratedFiles,
    /// The service's checkouts of remote suites.
    Checkouts,
    /// Cached measurement results.
    Memos,
    /// Training profiles for profile-guided builds.
    Profiles,
    /// Records of the files that builds write outside their trees.
    SharedOutputs,
    /// Clones of remote repositories.
    Mirrors,
    /// The GPU timing library.
    Probe,
    /// One bug report for each search id.
    Reports,
    Slurm,
    Temporary,
}

impl StoreDirectory {
    /// The path relative to the store's root.
    pub fn as_str(self) -> &'static str {
        match self {
            StoreDirectory::Root => "",
            StoreDirectory::Artifacts => "artifacts",
            StoreDirectory::Cache => "cache",
            StoreDirectory::ArtifactIndex => "cache/artifacts",
            StoreDirectory::CompileCache => "cache/compiles",
            StoreDirectory::GeneratedFiles => "cache/generated",
            StoreDirectory::Checkouts => "checkouts",
            StoreDirectory::Memos => "memos",
            StoreDirectory::Profiles => "memos/profiles",
            StoreDirectory::SharedOutputs => "memos/shared",
            StoreDirectory::Mirrors => "mirrors",
            StoreDirectory::Probe => "probe",
            StoreDirectory::Reports => "reports",
            StoreDirectory::Slurm => "slurm",
            StoreDirectory::Temporary => "tmp",
        }
    }

    /// The path in the store at `store_root`. The directory need not exist.
    pub fn get_path(self, store_root: &Path) -> PathBuf {
        store_root.join(self.as_str())
    }
}

/// The file in the store's root that is locked while `run` is in progress.
pub fn format_run_lock_name(run: RunId) -> String {
    format!("run-{run}.lock")
}

/// The file in the store's root that is locked while `search` is in progress.
pub fn format_search_lock_name(search: SearchId) -> String {
    format!("search-{search}.lock")
}

/// An entry of the user's cache, which all stores share.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CacheEntry {
    /// The package lists of conda channels.
    ChannelIndex,
    /// Downloaded conda packages.
    Packages,
    /// Installed toolchains.
    Toolchains,
    /// The cached results of querying compilers.
    CompilerProbes,
    /// The GPU timing library, if the store's path is unsuitable for it.
    GpuProbe,
    /// Extracted copies of the built-in suites.
    Suites,
    /// The script that starts this executable in a container.
    ContainerLauncher,
}

impl CacheEntry {
    /// The absolute path. The entry need not exist.
    pub fn get_path(self) -> Result<PathBuf> {
        let name = match self {
            CacheEntry::ChannelIndex => "index",
            CacheEntry::Packages => "packages",
            CacheEntry::Toolchains => "toolchains",
            CacheEntry::CompilerProbes => "probes",
            CacheEntry::GpuProbe => "probe",
            CacheEntry::Suites => "suites",
            CacheEntry::ContainerLauncher => "launcher",
        };
        Ok(get_cache_directory()?.join(name))
    }
}

/// The root of the user's cache: `$PERFBISECT_CACHE`, or `perfbisect` in the XDG cache directory.
pub fn get_cache_directory() -> Result<PathBuf> {
    let directory = match std::env::var_os("PERFBISECT_CACHE") {
        Some(directory) if !directory.is_empty() => PathBuf::from(directory),
        _ => dirs::cache_dir()
            .ok_or_else(|| {
                Error::input("this user has no home directory").hint("set PERFBISECT_CACHE")
            })?
            .join("perfbisect"),
    };
    Ok(std::path::absolute(directory)?)
}

/// The lock file that serializes the measurements of all users and stores on this machine.
pub(crate) fn get_machine_lock_path() -> PathBuf {
    std::env::var_os("PERFBISECT_LOCK").map_or_else(|| "/tmp/perfbisect.lock".into(), PathBuf::from)
}
