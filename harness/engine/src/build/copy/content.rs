//! Copies one file's content, permissions and modification time.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::SystemTime;

use fs_err::os::unix::fs::{OpenOptionsExt, symlink};
use nix::errno::Errno;
use nix::unistd::{Whence, lseek};
use perfbisect_system::Result;

/// The unit of `st_blocks`.
const BLOCK_BYTES: u64 = 512;

/// The number of bytes that a copy would write, excluding the holes of a sparse file.
pub(super) fn get_allocated_bytes(file: &File) -> Result<u64> {
    let metadata = file.metadata()?;
    Ok(metadata.len().min(metadata.blocks() * BLOCK_BYTES))
}

/// Preserves holes, and shares blocks if the file system supports it.
pub(super) fn copy_content(mut source: &File, target_path: &Path) -> Result<()> {
    let mut target = create_target(source, target_path)?;
    let length = source.metadata()?.len();
    if get_allocated_bytes(source)? == length {
        std::io::copy(&mut source, &mut target)?;
        return copy_modification_time(source, &target);
    }
    let mut offset = 0;
    loop {
        let start = match lseek(source, offset, Whence::SeekData) {
            Err(Errno::ENXIO) => break,
            start => start?,
        };
        offset = lseek(source, start, Whence::SeekHole)?;
        source.seek(SeekFrom::Start(start as u64))?;
        target.seek(SeekFrom::Start(start as u64))?;
        std::io::copy(&mut source.take((offset - start) as u64), &mut target)?;
    }
    target.set_len(length)?;
    copy_modification_time(source, &target)
}

/// Creates a copy-on-write clone if the file system supports it, and otherwise a symbolic link to
/// `source_path`.
pub(super) fn clone_or_link(source: &File, source_path: &Path, target_path: &Path) -> Result<()> {
    let target = create_target(source, target_path)?;
    // SAFETY: FICLONE takes two open file descriptors and no memory.
    if unsafe { libc::ioctl(target.as_raw_fd(), libc::FICLONE, source.as_raw_fd()) } == 0 {
        return copy_modification_time(source, &target);
    }
    fs_err::remove_file(target_path)?;
    Ok(symlink(source_path, target_path)?)
}

pub(super) fn remove_execute_permission(path: &Path) -> Result<()> {
    let mode = fs_err::metadata(path)?.mode() & 0o666;
    Ok(fs_err::set_permissions(
        path,
        PermissionsExt::from_mode(mode),
    )?)
}

fn create_target(source: &File, path: &Path) -> Result<File> {
    let mode = source.metadata()?.mode() & 0o777 | 0o600;
    Ok(fs_err::File::options()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(path)?
        .into())
}

/// make uses modification times to decide what to regenerate.
fn copy_modification_time(source: &File, target: &File) -> Result<()> {
    Ok(target.set_modified(source.metadata()?.modified()?.min(SystemTime::now()))?)
}
