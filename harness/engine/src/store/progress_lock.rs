//! Lock files that distinguish an operation in progress from one that was interrupted.

use std::fs::File;
use std::path::{Path, PathBuf};

use perfbisect_system::Result;
use rusqlite::Transaction;

/// A locked file beside the database. The lock is released when this value is dropped or its
/// process exits.
pub(super) struct ProgressLock {
    path: PathBuf,
    _file: File,
}

impl ProgressLock {
    pub(super) fn acquire_file(path: PathBuf) -> Result<ProgressLock> {
        let file = fs_err::File::create(&path)?.into_file();
        file.lock()?;
        Ok(ProgressLock { path, _file: file })
    }
}

impl Drop for ProgressLock {
    fn drop(&mut self) {
        std::fs::remove_file(&self.path).ok();
    }
}

pub(super) fn get_lock_path(db: &Transaction, file_name: &str) -> PathBuf {
    Path::new(db.path().unwrap_or_default()).with_file_name(file_name)
}

pub(super) fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock_shared().is_err())
}
