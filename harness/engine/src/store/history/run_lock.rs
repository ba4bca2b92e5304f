//! Distinguishes a run that is in progress from one that was interrupted.

use std::path::PathBuf;

use perfbisect_core::model::RunId;
use perfbisect_system::{Result, layout};

use crate::store::Store;
use crate::store::progress_lock::{self, ProgressLock};

/// Marks a run as in progress, until it is dropped or its process exits.
pub(crate) struct RunLock {
    _lock: ProgressLock,
}

impl Store {
    pub(crate) fn lock_run(&self, run: RunId) -> Result<RunLock> {
        let lock = ProgressLock::acquire_file(self.get_run_lock_path(run)?)?;
        Ok(RunLock { _lock: lock })
    }

    pub fn is_run_in_progress(&self, run: RunId) -> Result<bool> {
        Ok(progress_lock::is_locked(&self.get_run_lock_path(run)?))
    }

    fn get_run_lock_path(&self, run: RunId) -> Result<PathBuf> {
        let file_name = layout::format_run_lock_name(run);
        self.read(|db| Ok(progress_lock::get_lock_path(db, &file_name)))
    }
}
