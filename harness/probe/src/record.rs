//! One process's file of kernel times, from the first launch to the exit.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::UNIX_EPOCH;

use crate::process_totals::ProcessTotals;

pub(crate) struct RecordFile {
    process_id: u32,
    path: PathBuf,
    totals: Mutex<ProcessTotals>,
    created: Once,
    finished: Once,
}

impl RecordFile {
    /// `None` unless `RECORDS_VARIABLE` is set.
    pub(crate) fn from_environment() -> Option<RecordFile> {
        let process_id = std::process::id();
        // The timestamp is needed because process ids repeat, over a long run and between
        // containers.
        let name = format!(
            "{}-{process_id}.kernels",
            UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos()
        );
        let path = Path::new(&std::env::var_os(crate::RECORDS_VARIABLE)?).join(name);
        Some(RecordFile {
            process_id,
            path,
            totals: Mutex::default(),
            created: Once::new(),
            finished: Once::new(),
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn lock_totals(&self) -> MutexGuard<'_, ProcessTotals> {
        self.totals.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Creates the file empty, once. A file without the final `end` line shows that the process was
    /// killed.
    pub(crate) fn create_file(&self) {
        self.created.call_once(|| self.write_file(""));
    }

    /// Calls `complete_totals`, then writes the totals. Only the first call has an effect.
    pub(crate) fn finalize_file(&self, complete_totals: impl FnOnce()) {
        // A forked child inherits the exit hook and the totals, but neither the device nor the
        // runtime's threads.
        if self.process_id == std::process::id() {
            self.finished.call_once(|| {
                complete_totals();
                self.create_file();
                let text = self.lock_totals().format_record();
                self.write_file(&text);
            });
        }
    }

    fn write_file(&self, text: &str) {
        if let Err(error) = std::fs::write(&self.path, text) {
            eprintln!(
                "perfbisect: cannot write the kernel times to {}: {error}",
                self.path.display()
            );
        }
    }
}
