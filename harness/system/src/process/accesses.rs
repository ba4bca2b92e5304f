//! The result of tracing a command.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The files that a traced command accessed, as absolute paths. Kernel files in `/proc`, `/sys` and
/// `/dev` are omitted.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct FileAccesses {
    /// Files opened or executed before the command itself wrote them.
    pub read: BTreeSet<PathBuf>,
    /// Paths whose lookup failed, before the command itself created them.
    pub missing: BTreeSet<PathBuf>,
    /// Paths that were looked up and exist, but were not opened.
    pub found: BTreeSet<PathBuf>,
    /// Directories that were opened.
    pub listed: BTreeSet<PathBuf>,
    /// Paths that were created, modified, removed, or the destination of a rename. They may no
    /// longer exist.
    pub written: BTreeSet<PathBuf>,
    pub executed: BTreeSet<PathBuf>,
    /// The files in `read` that only the kernel and the dynamic loader opened: only their loaded
    /// segments matter.
    pub loaded: BTreeSet<PathBuf>,
    /// The files in `read` or `found` whose metadata was requested by name, so that their size is
    /// an input.
    pub inspected: BTreeSet<PathBuf>,
    /// The command exchanged data with another process over a socket, so files are not its only
    /// inputs.
    pub network: bool,
    /// The reason why the sets may be incomplete, such as `uses io_uring`.
    pub blind_spot: Option<String>,
    /// The command started a set-user-ID program, which gained no privileges because of tracing or
    /// confinement.
    pub needs_privileges: bool,
}

impl FileAccesses {
    /// Whether the command itself wrote `path` or one of its ancestors.
    pub(crate) fn is_output(&self, path: &Path) -> bool {
        path.ancestors()
            .any(|ancestor| self.written.contains(ancestor))
    }

    /// The paths in `written`, except for links to inputs.
    pub fn list_new_content(&self) -> impl Iterator<Item = &PathBuf> {
        let get_inode = |path: &PathBuf| {
            path.metadata()
                .ok()
                .map(|metadata| (metadata.dev(), metadata.ino()))
        };
        let inputs: BTreeSet<_> = self
            .read
            .difference(&self.written)
            .filter_map(get_inode)
            .collect();
        self.written
            .iter()
            .filter(move |path| get_inode(path).is_none_or(|inode| !inputs.contains(&inode)))
    }

    /// The reason why the recorded files are not all of the command's inputs, if there is one.
    pub(crate) fn describe_unknown_input(&self) -> Option<&str> {
        self.blind_spot
            .as_deref()
            .or(self.network.then_some("communicates over a socket"))
    }

    pub fn retain_paths(&mut self, predicate: impl Fn(&Path) -> bool) {
        for paths in self.path_sets_mut() {
            paths.retain(|path| predicate(path));
        }
    }

    /// Adds the accesses of a later run or step.
    pub fn merge(&mut self, mut later: FileAccesses) {
        let opened_as_data: Vec<_> = self
            .read
            .difference(&self.loaded)
            .chain(later.read.difference(&later.loaded))
            .cloned()
            .collect();
        for (paths, later_paths) in self.path_sets_mut().into_iter().zip(later.path_sets_mut()) {
            paths.append(later_paths);
        }
        self.loaded.retain(|path| !opened_as_data.contains(path));
        self.network |= later.network;
        self.blind_spot = self.blind_spot.take().or(later.blind_spot);
    }

    fn path_sets_mut(&mut self) -> [&mut BTreeSet<PathBuf>; 8] {
        let FileAccesses {
            read,
            missing,
            found,
            listed,
            written,
            executed,
            loaded,
            inspected,
            ..
        } = self;
        [
            read, missing, found, listed, written, executed, loaded, inspected,
        ]
    }
}
