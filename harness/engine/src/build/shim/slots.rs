//! Limits the concurrent compilers of all builds in a store to one for each core.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use perfbisect_system::layout::COMPILE_SLOT_PREFIX;

/// Waits for a free slot. Closing the file releases it, also if the process is killed.
pub(super) fn acquire_slot(cache: &Path, core_count: usize) -> io::Result<File> {
    let open = |name: String| {
        File::options()
            .append(true)
            .create(true)
            .open(cache.join(name))
    };
    // One waiter polls the slots; the others block on this lock.
    let queue = open(format!("{COMPILE_SLOT_PREFIX}queue"))?;
    queue.lock()?;
    loop {
        for index in 0..core_count {
            let slot = open(format!("{COMPILE_SLOT_PREFIX}{index}"))?;
            if slot.try_lock().is_ok() {
                return Ok(slot);
            }
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}
