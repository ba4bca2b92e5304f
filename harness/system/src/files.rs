//! File digests, file stamps and atomic writes.

use std::fs::Metadata;
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::SystemTime;

use perfbisect_core::binary;
use perfbisect_core::model::Digest;
use serde::{Deserialize, Serialize};

pub use crate::dependencies::Dependencies;
use crate::{Context, Result};

/// Replaces the file at `path` atomically.
pub fn write_atomic(path: &Path, bytes: &[u8]) -> Result<()> {
    let write_and_rename = || -> io::Result<()> {
        let directory = path
            .parent()
            .filter(|directory| directory.is_dir())
            .unwrap_or(Path::new("."));
        let mut file = tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(0o666))
            .tempfile_in(directory)?;
        file.write_all(bytes)?;
        file.persist(path)?;
        Ok(())
    };
    write_and_rename().context(format_args!("cannot write {}", path.display()))
}

/// Reads a JSON cache entry. `None` if it is missing or corrupt.
pub fn read_cached<T: serde::de::DeserializeOwned>(path: &Path) -> Option<T> {
    crate::secrets::from_json(&std::fs::read(path).ok()?)
}

/// Reads the leading bytes that identify the format of the file at `path`.
pub fn read_magic(path: &Path) -> io::Result<Vec<u8>> {
    let mut magic = Vec::with_capacity(binary::MAGIC_LENGTH);
    fs_err::File::open(path)?
        .take(binary::MAGIC_LENGTH as u64)
        .read_to_end(&mut magic)?;
    Ok(magic)
}

pub fn is_elf_file(path: &Path) -> io::Result<bool> {
    Ok(binary::is_elf(&read_magic(path)?))
}

pub fn compute_digest(path: &Path) -> io::Result<Digest> {
    Ok(blake3::Hasher::new()
        .update_reader(fs_err::File::open(path)?)?
        .finalize()
        .into())
}

/// The inode, size and change time of a file. Every modification changes it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "SerializedStamp", into = "SerializedStamp")]
pub struct FileStamp {
    inode: u64,
    size: u64,
    change_seconds: i64,
    change_nanoseconds: i64,
}

/// A stamp is stored and hashed as an array.
type SerializedStamp = (u64, u64, i64, i64);

impl From<SerializedStamp> for FileStamp {
    fn from((inode, size, change_seconds, change_nanoseconds): SerializedStamp) -> FileStamp {
        FileStamp {
            inode,
            size,
            change_seconds,
            change_nanoseconds,
        }
    }
}

impl From<FileStamp> for SerializedStamp {
    fn from(stamp: FileStamp) -> SerializedStamp {
        (
            stamp.inode,
            stamp.size,
            stamp.change_seconds,
            stamp.change_nanoseconds,
        )
    }
}

impl FileStamp {
    /// Uses the change time, which is the only timestamp that a process cannot set.
    pub fn from_metadata(metadata: &Metadata) -> FileStamp {
        FileStamp {
            inode: metadata.ino(),
            size: metadata.size(),
            change_seconds: metadata.ctime(),
            change_nanoseconds: metadata.ctime_nsec(),
        }
    }

    /// False for a file that was just written: it could change again within the file system's
    /// timestamp resolution.
    pub(crate) fn is_settled(&self) -> bool {
        SystemTime::UNIX_EPOCH
            .elapsed()
            .is_ok_and(|now| now.as_secs() as i64 - self.change_seconds > 2)
    }
}

/// The names of the entries of `directory`, sorted. An unreadable directory has none.
pub fn list_file_names(directory: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect();
    names.sort();
    names
}
