//! Opens the database in a journal mode that is safe on its file system.
//!
//! A write-ahead log needs shared memory, and so one host. It is used only on file systems that are
//! known to be local.

use std::path::Path;
use std::time::Duration;

use nix::sys::statfs::{self, FsType};
use nix::unistd::{AccessFlags, access};
use perfbisect_system::{Context, Error, Result};
use rusqlite::{Connection, OpenFlags};
use rusqlite_migration::MigrationDefinitionError;

use super::schema::MIGRATIONS;

const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

const LOCAL_FILE_SYSTEMS: [FsType; 8] = [
    statfs::EXT4_SUPER_MAGIC,
    statfs::BTRFS_SUPER_MAGIC,
    statfs::F2FS_SUPER_MAGIC,
    statfs::OVERLAYFS_SUPER_MAGIC,
    statfs::TMPFS_MAGIC,
    FsType(0x5846_5342),          // XFS
    FsType(0x2fc1_2fc1),          // ZFS
    FsType(0xca45_1a4e_u32 as _), // bcachefs
];

/// Opens or creates the database, and migrates an older schema. A newer schema is rejected without
/// modification.
pub(super) fn open(path: &Path) -> Result<Connection> {
    let directory = path.parent().unwrap_or(path);
    let is_writable = access(directory, AccessFlags::W_OK).is_ok();
    let is_local = statfs::statfs(directory)
        .is_ok_and(|status| LOCAL_FILE_SYSTEMS.contains(&status.filesystem_type()));
    if !is_writable && path.exists() {
        return open_read_only(path);
    }
    if !is_local {
        disable_wal(path)
            .context("cannot turn off the write-ahead log, which is unsafe on this file system")?;
    }
    let mut connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    if MIGRATIONS.pending_migrations(&connection)? != 0 {
        migrate_schema(&mut connection, directory, is_local)?;
    }
    // With a rollback journal, only FULL survives a power failure.
    let synchronous = if get_journal_mode(&connection)? == "wal" {
        "NORMAL"
    } else {
        "FULL"
    };
    connection.execute_batch(&format!(
        "PRAGMA synchronous = {synchronous}; PRAGMA foreign_keys = ON"
    ))?;
    Ok(connection)
}

fn open_immutable(path: &Path) -> Result<Connection> {
    let url = reqwest::Url::from_file_path(path)
        .map_err(|()| Error::input("the store's path must be absolute"))?;
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY
        | OpenFlags::SQLITE_OPEN_URI
        | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    Ok(Connection::open_with_flags(
        format!("{url}?immutable=1"),
        flags,
    )?)
}

/// A reader of a database in WAL mode must create the log if it is absent. Then no writer exists,
/// and it can skip locks.
fn open_read_only(path: &Path) -> Result<Connection> {
    let mut connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    if MIGRATIONS.pending_migrations(&connection).is_err()
        && !path.with_extension("db-wal").exists()
    {
        connection = open_immutable(path)?;
    }
    if MIGRATIONS.pending_migrations(&connection)? != 0 {
        migrate_schema(&mut connection, path.parent().unwrap_or(path), false)?;
    }
    Ok(connection)
}

fn get_journal_mode(connection: &Connection) -> rusqlite::Result<String> {
    connection.pragma_query_value(None, "journal_mode", |row| row.get(0))
}

/// Converts a database that was created on a local disk or by an older release, with the
/// transactions in its log.
fn disable_wal(path: &Path) -> Result<()> {
    let _directory_lock = lock_directory(path.parent().unwrap_or(path))?;
    let connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    // In this locking mode SQLite keeps the log's index in private memory, and maps no file.
    connection.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
    if get_journal_mode(&connection)? == "wal" && MIGRATIONS.pending_migrations(&connection)? >= 0 {
        connection.pragma_update(None, "journal_mode", "DELETE")?;
    }
    Ok(())
}

/// Two commands may open a store at once, and SQLite does not wait when it changes the journal
/// mode.
fn lock_directory(directory: &Path) -> Result<std::fs::File> {
    let handle = std::fs::File::open(directory)?;
    handle.lock().ok();
    Ok(handle)
}

/// Only a new database gets a write-ahead log, because the host that exports a shared store sees it
/// as local.
fn migrate_schema(connection: &mut Connection, directory: &Path, is_local: bool) -> Result<()> {
    let _directory_lock = lock_directory(directory)?;
    let is_new = usize::from(MIGRATIONS.current_version(connection)?) == 0;
    // The directory lock does not apply to other hosts, so the first attempt can lose a race.
    match MIGRATIONS
        .to_latest(connection)
        .or_else(|_| MIGRATIONS.to_latest(connection))
    {
        Err(rusqlite_migration::Error::MigrationDefinition(
            MigrationDefinitionError::DatabaseTooFarAhead,
        )) => {
            let error = Error::input("a newer perfbisect wrote this store");
            return Err(error.hint("upgrade perfbisect; the store is unchanged"));
        }
        result => result?,
    }
    if is_new && is_local {
        connection.pragma_update(None, "journal_mode", "WAL")?;
    }
    Ok(())
}
