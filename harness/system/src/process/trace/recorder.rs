//! Classifies the paths of traced system calls as inputs or outputs.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::inspection::resolve_links;
use crate::files::FileStamp;
use crate::process::FileAccesses;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum FileOperation {
    /// With the flags of `open`.
    Open(i32),
    /// The dynamic loader opens it.
    Load,
    Execute,
    Stat,
    Lookup,
    Create,
    Remove,
}

#[derive(Default)]
pub(super) struct AccessRecorder {
    pub accesses: FileAccesses,
    /// The private copy of the project, if a workload is traced.
    tree: Option<PathBuf>,
    /// Read by the program itself, so that every byte may matter.
    opened_as_data: BTreeSet<PathBuf>,
    /// Existing files that were opened for reading and writing, as Fortran opens every input.
    opened_for_update: BTreeMap<PathBuf, FileStamp>,
}

impl AccessRecorder {
    pub(super) fn new(tree: Option<PathBuf>) -> AccessRecorder {
        AccessRecorder {
            tree,
            ..AccessRecorder::default()
        }
    }

    pub(crate) fn is_in_tree(&self, path: &Path) -> bool {
        self.tree
            .as_ref()
            .is_some_and(|tree| path.starts_with(tree))
    }

    pub(crate) fn into_accesses(self) -> FileAccesses {
        let mut accesses = self.accesses;
        for (path, stamp) in self.opened_for_update {
            if !path
                .metadata()
                .is_ok_and(|metadata| FileStamp::from_metadata(&metadata) == stamp)
            {
                accesses.written.insert(path);
            }
        }
        accesses
            .found
            .retain(|path| !accesses.read.contains(path) && !accesses.listed.contains(path));
        accesses
            .loaded
            .retain(|path| !self.opened_as_data.contains(path));
        accesses
    }

    /// Records the source of a rename or of a hard link as an input, since its content can now be
    /// read under another name.
    pub(crate) fn record_source(&mut self, path: &Path) {
        match path.symlink_metadata() {
            _ if self.accesses.written.contains(path) => {}
            Ok(metadata) if metadata.is_dir() => {
                self.accesses.blind_spot = Some("renames a directory".into());
            }
            _ => self.record_access(path, FileOperation::Open(libc::O_RDONLY)),
        }
    }

    pub(crate) fn record_access(&mut self, path: &Path, operation: FileOperation) {
        if let FileOperation::Open(flags) = operation
            && opens_for_writing(flags)
        {
            self.make_private(path, flags);
        }
        // A symlink that the command created is an output, but its target is not.
        let follows_links = !matches!(operation, FileOperation::Create | FileOperation::Remove);
        if follows_links
            && self.accesses.is_output(path)
            && let Some(target) = resolve_links(path).filter(|target| target != path)
        {
            self.classify_access(&target, operation);
        }
        self.classify_access(path, operation);
    }

    fn classify_access(&mut self, path: &Path, operation: FileOperation) {
        let accesses = &mut self.accesses;
        if accesses.written.contains(path) {
            return;
        }
        let metadata = match operation {
            FileOperation::Create | FileOperation::Remove => path.symlink_metadata(),
            _ => path.metadata(),
        };
        let is_device = |metadata: &std::fs::Metadata| metadata.file_type().is_char_device();
        if is_kernel_file(path) || metadata.as_ref().is_ok_and(is_device) {
            return;
        }
        let paths = match (metadata, operation) {
            (Err(_), FileOperation::Remove) => return,
            (Err(_), FileOperation::Create) => &mut accesses.written,
            (Err(_), FileOperation::Open(flags)) if flags & libc::O_CREAT != 0 => {
                &mut accesses.written
            }
            (Err(_), _) => &mut accesses.missing,
            (Ok(metadata), FileOperation::Open(flags)) if metadata.is_dir() => {
                let can_list = flags & libc::O_PATH == 0 && !opens_for_writing(flags);
                if can_list {
                    &mut accesses.listed
                } else {
                    &mut accesses.found
                }
            }
            // Only an empty directory can be removed or replaced.
            (Ok(metadata), _) if metadata.is_dir() => &mut accesses.found,
            (Ok(_), FileOperation::Create | FileOperation::Remove) => &mut accesses.written,
            (Ok(_), FileOperation::Lookup) => &mut accesses.found,
            (Ok(_), FileOperation::Load | FileOperation::Execute) => {
                if operation == FileOperation::Execute {
                    accesses.executed.insert(path.to_owned());
                }
                accesses.loaded.insert(path.to_owned());
                &mut accesses.read
            }
            (Ok(_), FileOperation::Open(flags))
                if flags & libc::O_PATH == 0 && discards_content(flags) =>
            {
                &mut accesses.written
            }
            (Ok(metadata), FileOperation::Open(flags)) if flags & libc::O_PATH == 0 => {
                if opens_for_writing(flags) {
                    self.opened_for_update
                        .entry(path.to_owned())
                        .or_insert(FileStamp::from_metadata(&metadata));
                }
                self.opened_as_data.insert(path.to_owned());
                &mut accesses.read
            }
            (Ok(_), FileOperation::Stat | FileOperation::Open(_)) => {
                accesses.inspected.insert(path.to_owned());
                &mut accesses.found
            }
        };
        paths.insert(path.to_owned());
    }

    /// Copy on write: a symlink from the tree to a file outside it is replaced with a copy before
    /// it is written.
    fn make_private(&self, path: &Path, flags: i32) -> Option<()> {
        if self.tree.is_none() || !path.is_symlink() || self.accesses.written.contains(path) {
            return None;
        }
        let directory = path
            .parent()?
            .canonicalize()
            .ok()
            .filter(|directory| self.is_in_tree(directory))?;
        let target = directory.join(path.read_link().ok()?);
        if resolve_links(&target).is_some_and(|target| self.is_in_tree(&target)) {
            return self.make_private(&target, flags);
        }
        let Ok(metadata) = target.metadata() else {
            return std::fs::remove_file(path).ok();
        };
        if !metadata.is_file() {
            return None;
        }
        let copy = tempfile::NamedTempFile::new_in(&directory).ok()?;
        if flags & libc::O_TRUNC == 0 {
            std::fs::copy(&target, copy.path()).ok()?;
        }
        copy.as_file()
            .set_permissions(PermissionsExt::from_mode(
                metadata.permissions().mode() & 0o777,
            ))
            .ok()?;
        copy.persist(path).ok()?;
        Some(())
    }
}

fn opens_for_writing(flags: i32) -> bool {
    flags & libc::O_PATH == 0 && flags & (libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC) != 0
}

fn discards_content(flags: i32) -> bool {
    flags & libc::O_TRUNC != 0 || flags & libc::O_ACCMODE == libc::O_WRONLY
}

/// `/dev/shm` holds ordinary files.
fn is_kernel_file(path: &Path) -> bool {
    ["/proc", "/sys", "/dev"]
        .iter()
        .any(|root| path.starts_with(root))
        && !path.starts_with("/dev/shm")
}
