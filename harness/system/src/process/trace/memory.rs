//! Reads the arguments of a traced call from the caller's memory.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

/// Caches the last caller's `/proc/PID/mem`, since opening it dominates the cost. Docker forbids
/// `process_vm_readv`.
#[derive(Default)]
pub(super) struct MemoryReader {
    cached_file: Option<(u32, File)>,
}

impl MemoryReader {
    pub(super) fn read<T>(&mut self, pid: u32, read: impl Fn(&File) -> Option<T>) -> Option<T> {
        // Reading the memory of an exited process fails, even if its id has been reused.
        if let Some((cached_pid, file)) = &self.cached_file
            && *cached_pid == pid
            && let Some(value) = read(file)
        {
            return Some(value);
        }
        let file = File::open(format!("/proc/{pid}/mem")).ok()?;
        let value = read(&file);
        self.cached_file = Some((pid, file));
        value
    }

    /// Must be called on `exec`: the open file would still refer to the old address space, which
    /// the parent may share.
    pub(crate) fn clear_cache(&mut self) {
        self.cached_file = None;
    }
}

pub(super) fn read_bytes<const N: usize>(memory: &File, address: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    memory.read_exact_at(&mut bytes, address).ok()?;
    Some(bytes)
}

/// Reads a C string. A read that reaches an unmapped page returns the bytes before it.
pub(super) fn read_path_at(memory: &File, address: u64) -> Option<PathBuf> {
    let mut buffer = [0; libc::PATH_MAX as usize];
    // Most paths are short, and a short read is faster.
    for size in [256, buffer.len()] {
        let byte_count = memory.read_at(&mut buffer[..size], address).ok()?;
        if let Ok(name) = CStr::from_bytes_until_nul(&buffer[..byte_count]) {
            return Some(OsStr::from_bytes(name.to_bytes()).into());
        }
    }
    None
}
