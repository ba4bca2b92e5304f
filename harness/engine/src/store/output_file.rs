//! Writes a file that the user named, such as a report. The file type is preserved: a symlink, a
//! FIFO, a device or a hard link is written through, and a regular file keeps its mode and owner.

use std::fs::{File, Metadata};
use std::io::{self, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use perfbisect_system::{Context, Result};
use tempfile::NamedTempFile;

/// Buffers the content in a temporary file, so that a failure before [`OutputFile::commit`] leaves
/// the target intact.
pub struct OutputFile {
    path: PathBuf,
    buffer: NamedTempFile,
    /// `buffer` is in the target's directory and can replace it atomically.
    is_replaceable: bool,
}

/// Writes `content` to the user's `path`.
pub fn write(path: &Path, content: &[u8]) -> Result<()> {
    let mut file = OutputFile::create(path)?;
    file.get_buffer()
        .write_all(content)
        .context(format_args!("cannot write {}", path.display()))?;
    file.commit()
}

impl OutputFile {
    /// Fails if `path` cannot be written. It does not open `path`, which would block on a FIFO.
    pub fn create(path: &Path) -> Result<OutputFile> {
        OutputFile::create_buffer(path)
            .context(format_args!("cannot write {}", path.display()))
            .bad_input()
    }

    fn create_buffer(path: &Path) -> io::Result<OutputFile> {
        let absolute_path = std::path::absolute(path)?;
        let directory = absolute_path.parent().unwrap_or(path);
        let create_sibling = || {
            tempfile::Builder::new()
                .permissions(PermissionsExt::from_mode(0o666))
                .tempfile_in(directory)
        };
        let Ok(existing) = path.symlink_metadata() else {
            return Ok(OutputFile {
                path: path.into(),
                buffer: create_sibling()?,
                is_replaceable: true,
            });
        };
        if path.is_dir() {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        if path.exists() && find_standard_stream(path).is_none() {
            access(path, AccessFlags::W_OK)?;
        }
        let has_same_owner =
            |new: Metadata| (new.uid(), new.gid()) == (existing.uid(), existing.gid());
        let is_plain_file =
            existing.is_file() && existing.nlink() == 1 && find_standard_stream(path).is_none();
        if is_plain_file
            && let Ok(buffer) = create_sibling()
            && buffer.as_file().metadata().is_ok_and(has_same_owner)
        {
            buffer.as_file().set_permissions(existing.permissions())?;
            return Ok(OutputFile {
                path: path.into(),
                buffer,
                is_replaceable: true,
            });
        }
        Ok(OutputFile {
            path: path.into(),
            buffer: NamedTempFile::new()?,
            is_replaceable: false,
        })
    }

    pub(crate) fn get_buffer(&mut self) -> &mut File {
        self.buffer.as_file_mut()
    }

    /// Denies other users access to the target, if it is a regular file that is replaced or
    /// created.
    pub(crate) fn restrict_to_owner(&self) -> Result<()> {
        Ok(self
            .buffer
            .as_file()
            .set_permissions(PermissionsExt::from_mode(0o600))?)
    }

    pub fn commit(self) -> Result<()> {
        let OutputFile {
            path,
            mut buffer,
            is_replaceable,
        } = self;
        if is_replaceable {
            // A file that is a mount point, as in a container, cannot be replaced.
            let Err(failure) = buffer.persist(&path) else {
                return Ok(());
            };
            buffer = failure.file;
        }
        let mut copy_to_target = || {
            let mut target = find_standard_stream(&path).map_or_else(|| File::create(&path), Ok)?;
            buffer.rewind()?;
            io::copy(&mut buffer, &mut target).map(drop)
        };
        copy_to_target().context(format_args!("cannot write {}", path.display()))
    }
}

/// Standard output or standard error, if `path` is that file. Reopening it would truncate a
/// redirected log.
fn find_standard_stream(path: &Path) -> Option<File> {
    let target = path.metadata().ok()?;
    let is_target = |stream: Metadata| (stream.dev(), stream.ino()) == (target.dev(), target.ino());
    let streams = [
        io::stdout().as_fd().try_clone_to_owned(),
        io::stderr().as_fd().try_clone_to_owned(),
    ];
    streams
        .into_iter()
        .flatten()
        .map(File::from)
        .find(|stream| stream.metadata().is_ok_and(is_target))
}
