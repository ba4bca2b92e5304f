//! File locks. A machine runs one measurement at a time, and none while perfbisect compiles.
//!
//! The machine lock is a file that all users and stores share, so the kernel releases it however
//! its owner exits. Never request the measurement lock while holding the compile lock.

use std::cell::Cell;
use std::fs::{File, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use nix::unistd::{AccessFlags, access};

use crate::layout::{LOCK_FILE, StoreDirectory, get_machine_lock_path};
use crate::{Context, Error, Result, Runtime};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A shorter wait is not reported.
const POLLS_BEFORE_PROGRESS: usize = 25;

thread_local! {
    /// Whether this thread holds the machine lock exclusively.
    static IS_MEASURING: Cell<bool> = const { Cell::new(false) };
}

/// Releases the lock when dropped.
pub struct LockGuard {
    /// Closing the file releases the lock.
    _file: Option<File>,
    is_measurement: bool,
}

impl Drop for LockGuard {
    fn drop(&mut self) {
        if self.is_measurement {
            IS_MEASURING.set(false);
        }
    }
}

/// Shared with other builds. A thread that holds the measurement lock already excludes all other
/// measurements.
pub fn acquire_compile_lock(runtime: &Runtime) -> Result<LockGuard> {
    if IS_MEASURING.get() {
        return Ok(LockGuard {
            _file: None,
            is_measurement: false,
        });
    }
    acquire_lock(
        runtime,
        &get_machine_lock_path(),
        File::try_lock_shared,
        "Waiting for another perfbisect to finish measuring",
    )
}

pub fn acquire_measurement_lock(runtime: &Runtime) -> Result<LockGuard> {
    let mut guard = acquire_lock(
        runtime,
        &get_machine_lock_path(),
        File::try_lock,
        "Waiting for another perfbisect on this machine",
    )?;
    guard.is_measurement = true;
    IS_MEASURING.set(true);
    Ok(guard)
}

/// Held by every command that uses the store's artifacts and cache, so that `gc` cannot remove them
/// concurrently.
pub fn acquire_shared_store_lock(runtime: &Runtime) -> Result<LockGuard> {
    let root = runtime.ensure_directory(StoreDirectory::Root)?;
    if let Err(errno) = access(&root, AccessFlags::W_OK) {
        let message = format!(
            "cannot write to the store {}: {}",
            runtime.store_directory().display(),
            errno.desc()
        );
        return Err(Error::unfinished(message).hint("choose another directory with --store"));
    }
    acquire_lock(
        runtime,
        &root.join(LOCK_FILE),
        File::try_lock_shared,
        "Waiting for gc",
    )
}

pub fn acquire_exclusive_store_lock(runtime: &Runtime) -> Result<LockGuard> {
    acquire_lock(
        runtime,
        &runtime
            .ensure_directory(StoreDirectory::Root)?
            .join(LOCK_FILE),
        File::try_lock,
        "Waiting for other commands on this store",
    )
}

/// Locks the file at `path` exclusively. `progress_message` is shown while another process holds
/// it.
pub fn acquire_exclusive_lock(
    runtime: &Runtime,
    path: &Path,
    progress_message: &str,
) -> Result<LockGuard> {
    acquire_lock(runtime, path, File::try_lock, progress_message)
}

fn acquire_lock(
    runtime: &Runtime,
    path: &Path,
    try_lock: fn(&File) -> Result<(), TryLockError>,
    progress_message: &str,
) -> Result<LockGuard> {
    if let Ok(new_file) = File::create_new(path) {
        new_file.set_permissions(PermissionsExt::from_mode(0o666))?;
    }
    // NFS needs write access for an exclusive lock; another user's file in /tmp may only be
    // readable.
    let file = File::options()
        .read(true)
        .write(true)
        .open(path)
        .or_else(|_| File::open(path));
    let file = file.context(format_args!("cannot open the lock {}", path.display()))?;
    for attempt_index in 0.. {
        match try_lock(&file) {
            Ok(()) => break,
            Err(TryLockError::WouldBlock) => runtime.cancellation.check_cancelled()?,
            Err(TryLockError::Error(error)) => {
                return Err(error).context(format_args!("cannot lock {}", path.display()));
            }
        }
        if attempt_index == POLLS_BEFORE_PROGRESS {
            runtime.emit_progress(progress_message, None);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(LockGuard {
        _file: Some(file),
        is_measurement: false,
    })
}
