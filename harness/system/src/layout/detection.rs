//! Locates and initializes a store, and identifies the entries that perfbisect created in it. A
//! store directory may also contain a user's files.

use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use itertools::Itertools;

use super::{DATABASE_FILE, DEFAULT_STORE_DIRECTORY, IGNORE_FILE, LOCK_FILE, STORE_ENTRY_PATTERNS};
use crate::{Context, Result, files};

/// The first line of the store's ignore file, which marks the directory as a store.
const IGNORE_HEADER: &str = "# perfbisect store\n";
/// The ignore file of release 0.1.0.
const LEGACY_IGNORE_CONTENT: &str = "*\n";

/// The store for `--store directory`: `directory` itself, or a subdirectory if a user's entry
/// conflicts with a store entry.
pub(crate) fn locate_store(directory: &Path) -> PathBuf {
    let nested = directory.join(DEFAULT_STORE_DIRECTORY);
    // Checked before `is_store`, because a concurrent command marks the store before it creates
    // anything else.
    let has_conflict = STORE_ENTRY_PATTERNS.iter().any(|pattern| {
        let name = pattern.split('/').next().unwrap_or(pattern);
        directory.join(name).symlink_metadata().is_ok()
    });
    let is_nested = has_conflict || is_store(&nested);
    if is_nested && !directory.ends_with(DEFAULT_STORE_DIRECTORY) && !is_store(directory) {
        nested
    } else {
        directory.into()
    }
}

/// Whether perfbisect has used `directory` as a store.
pub fn is_store(directory: &Path) -> bool {
    let ignore_file = std::fs::read(directory.join(IGNORE_FILE)).unwrap_or_default();
    ignore_file.starts_with(IGNORE_HEADER.as_bytes())
        || has_legacy_ignore_file(directory)
        || has_schema_version(&directory.join(DATABASE_FILE))
}

/// Release 0.1.0 wrote its ignore file just before an empty, world-writable lock file or the
/// database.
fn has_legacy_ignore_file(directory: &Path) -> bool {
    const MAX_CREATION_GAP: Duration = Duration::from_secs(5);
    let path = directory.join(IGNORE_FILE);
    if !std::fs::read(&path).is_ok_and(|content| content == LEGACY_IGNORE_CONTENT.as_bytes()) {
        return false;
    }
    let Ok(ignore_file_time) = path.metadata().and_then(|metadata| metadata.modified()) else {
        return false;
    };
    let is_simultaneous = |time: io::Result<SystemTime>| {
        time.is_ok_and(|time| {
            time.duration_since(ignore_file_time)
                .is_ok_and(|gap| gap <= MAX_CREATION_GAP)
        })
    };
    let has_store_lock = directory.join(LOCK_FILE).metadata().is_ok_and(|lock| {
        lock.is_file()
            && lock.len() == 0
            && lock.mode() & 0o777 == 0o666
            && is_simultaneous(lock.modified())
    });
    let database = directory.join(DATABASE_FILE);
    let creation_time = database.metadata().and_then(|metadata| metadata.created());
    has_store_lock || (is_simultaneous(creation_time) && has_schema_version(&database))
}

/// Creates the store's directory, and an ignore file that covers perfbisect's entries and nothing
/// else.
pub(crate) fn initialize_store(directory: &Path) -> Result<()> {
    fs_err::create_dir_all(directory)?;
    let path = directory.join(IGNORE_FILE);
    let is_dedicated = directory.ends_with(DEFAULT_STORE_DIRECTORY);
    let patterns = if is_dedicated {
        "*".to_owned()
    } else {
        let id_pattern = "[0-9a-f]".repeat(16);
        STORE_ENTRY_PATTERNS
            .iter()
            .map(|pattern| format!("/{}", pattern.replace("ID", &id_pattern)))
            .join("\n")
    };
    let content = format!("{IGNORE_HEADER}{patterns}\n");
    if path.symlink_metadata().is_err() {
        return create_exclusively(&path, &content)
            .context(format_args!("cannot write {}", path.display()));
    }
    if !is_dedicated && has_legacy_ignore_file(directory) {
        // A read-only store must still open.
        files::write_atomic(&path, content.as_bytes()).ok();
    }
    Ok(())
}

fn create_exclusively(path: &Path, content: &str) -> Result<()> {
    let directory = path.parent().unwrap_or(path);
    let mut file = tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o666))
        .tempfile_in(directory)?;
    file.write_all(content.as_bytes())?;
    match file.persist_noclobber(path) {
        Err(failure) if !path.exists() => Err(failure.error.into()),
        _ => Ok(()),
    }
}

/// Whether the file name of `path` starts with an id or a digest, as those of artifacts and cache
/// entries do.
pub fn has_digest_name(path: &Path) -> bool {
    let stem = path.file_stem().unwrap_or_default().as_encoded_bytes();
    [16, 32, 64].contains(&stem.len())
        && stem
            .iter()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Whether `path` has a name that `tempfile` generates from `prefix`.
pub fn has_temporary_name(path: &Path, prefix: &str) -> bool {
    let suffix = path
        .file_name()
        .and_then(|name| name.to_str()?.strip_prefix(prefix));
    suffix.is_some_and(|suffix| {
        suffix.len() == 6 && suffix.bytes().all(|byte| byte.is_ascii_alphanumeric())
    })
}

/// Whether `path` is a bug report in the store's `reports` directory.
pub fn is_report(path: &Path) -> bool {
    let is_search_id = path
        .file_name()
        .and_then(|name| name.to_str()?.parse::<u64>().ok())
        .is_some();
    is_search_id
        && ["reproduce.sh", "README.md"]
            .iter()
            .all(|name| path.join(name).is_file())
}

/// Whether `path` is an SQLite file whose header has a positive `user_version`, as a store's has.
fn has_schema_version(path: &Path) -> bool {
    const USER_VERSION_OFFSET: usize = 60;
    let mut header = [0; USER_VERSION_OFFSET + 4];
    let is_read = std::fs::File::open(path)
        .and_then(|mut file| file.read_exact(&mut header))
        .is_ok();
    let user_version = header
        .last_chunk()
        .map_or(0, |bytes| i32::from_be_bytes(*bytes));
    is_read && header.starts_with(b"SQLite format 3\0") && user_version > 0
}
