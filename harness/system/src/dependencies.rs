//! The files that a cached result depends on, and the check that they are unchanged.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use perfbisect_core::model::{Digest, DigestBuilder};
use serde::{Deserialize, Serialize};

use crate::files::{FileStamp, compute_digest};
use crate::process::FileAccesses;

/// The state of every path that a traced command read or looked up. Paths under the tree's root are
/// relative, so that the record can be checked against another copy of the tree.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Dependencies {
    pub files: Vec<FileState>,
    pub missing: Vec<PathBuf>,
    /// Paths that were looked up or inspected by name.
    pub attributes: Vec<PathAttributes>,
    /// Directories, each with the digest of its entry names.
    pub listed: Vec<(PathBuf, Digest)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileState {
    pub path: PathBuf,
    pub stamp: Option<FileStamp>,
    /// `None` for a large file outside the root, such as a compiler, for which only `stamp` is
    /// compared.
    pub content: Option<Digest>,
    /// Only the kernel and the dynamic loader opened it.
    pub only_loaded: bool,
}

/// The results of `access`, `readlink` and `stat` for one path.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PathAttributes {
    pub path: PathBuf,
    /// The file type and the owner's execute bit. The other bits depend on the umask.
    mode: u32,
    link_target: Option<PathBuf>,
    /// Set only for a regular file whose metadata was requested.
    size: Option<u64>,
    /// Set like `size`, but only outside the root: modification times differ between copies of a
    /// tree.
    modified: Option<[i64; 2]>,
}

impl PathAttributes {
    fn read(path: &Path, root: &Path, is_inspected: bool) -> io::Result<PathAttributes> {
        let absolute_path = root.join(path);
        let link_metadata = absolute_path.symlink_metadata()?;
        let link_target = link_metadata
            .is_symlink()
            .then(|| absolute_path.read_link())
            .transpose()?;
        let metadata = if link_target.is_some() {
            absolute_path.metadata()?
        } else {
            link_metadata
        };
        let inspected = Some(&metadata).filter(|metadata| is_inspected && metadata.is_file());
        Ok(PathAttributes {
            path: path.into(),
            mode: metadata.mode() & (libc::S_IFMT | libc::S_IXUSR),
            link_target: link_target.map(|target| strip_root(&target, root)),
            size: inspected.map(MetadataExt::size),
            modified: inspected
                .filter(|_| path.is_absolute())
                .map(|metadata| [metadata.mtime(), metadata.mtime_nsec()]),
        })
    }

    fn is_unchanged(&self, root: &Path) -> bool {
        PathAttributes::read(&self.path, root, self.size.is_some())
            .is_ok_and(|current| current == *self)
    }
}

impl Dependencies {
    /// Fails if the command's inputs are unknown: the trace is incomplete, or an input was deleted
    /// or is not a regular file.
    pub fn from_accesses(accesses: &FileAccesses, root: &Path) -> io::Result<Dependencies> {
        if let Some(reason) = accesses.describe_unknown_input() {
            return Err(io::Error::other(reason));
        }
        let is_input = |path: &&PathBuf| !accesses.is_output(path);
        let mut dependencies = Dependencies::default();
        for path in accesses.read.iter().filter(is_input) {
            let only_loaded = accesses.loaded.contains(path);
            dependencies.files.push(FileState {
                only_loaded,
                ..FileState::read(path, root)?
            });
        }
        for path in accesses.missing.iter().filter(is_input) {
            dependencies.missing.push(strip_root(path, root));
        }
        // The content of a file that was read implies its size, unless only its loaded segments
        // count.
        let inspected_programs = accesses
            .loaded
            .iter()
            .filter(|path| accesses.inspected.contains(*path) && accesses.read.contains(*path));
        for path in accesses
            .found
            .iter()
            .chain(inspected_programs)
            .filter(is_input)
        {
            let is_inspected = accesses.inspected.contains(path);
            let attributes = PathAttributes::read(&strip_root(path, root), root, is_inspected)?;
            dependencies.attributes.push(attributes);
        }
        for path in accesses.listed.iter().filter(is_input) {
            dependencies
                .listed
                .push((strip_root(path, root), digest_names(path)?));
        }
        Ok(dependencies)
    }

    /// Whether every recorded path has the recorded state in the tree at `root`.
    pub fn is_unchanged(&self, root: &Path) -> bool {
        self.files.iter().all(|file| file.is_unchanged(root))
            && are_all_missing(&self.missing, root)
            && self
                .attributes
                .iter()
                .all(|attributes| attributes.is_unchanged(root))
            && self.listed.iter().all(|(path, names)| {
                digest_names(&root.join(path)).is_ok_and(|current| current == *names)
            })
    }

    /// Every path that the command read, listed or looked up.
    pub fn list_paths(&self) -> impl Iterator<Item = &PathBuf> {
        let files = self.files.iter().map(|file| &file.path);
        let looked_up = self.attributes.iter().map(|attributes| &attributes.path);
        files
            .chain(looked_up)
            .chain(&self.missing)
            .chain(self.listed.iter().map(|(path, _)| path))
    }
}

/// `path` relative to `root` if it is below it, and otherwise unchanged.
fn strip_root(path: &Path, root: &Path) -> PathBuf {
    path.strip_prefix(root).unwrap_or(path).to_owned()
}

impl FileState {
    fn read(path: &Path, root: &Path) -> io::Result<FileState> {
        const MAX_HASHED_BYTES_OUTSIDE_ROOT: u64 = 256 << 10;
        let Some(metadata) = path.metadata().ok().filter(|metadata| metadata.is_file()) else {
            let message = format!("reads {}, which is not a regular file", path.display());
            return Err(io::Error::other(message));
        };
        let stamp = Some(FileStamp::from_metadata(&metadata)).filter(FileStamp::is_settled);
        let is_hashed = stamp.is_none()
            || metadata.size() <= MAX_HASHED_BYTES_OUTSIDE_ROOT
            || path.starts_with(root);
        let content = is_hashed.then(|| compute_digest(path)).transpose()?;
        Ok(FileState {
            path: strip_root(path, root),
            stamp,
            content,
            only_loaded: false,
        })
    }

    pub fn is_unchanged(&self, root: &Path) -> bool {
        let path = root.join(&self.path);
        std::fs::metadata(&path).is_ok_and(|metadata| {
            self.stamp == Some(FileStamp::from_metadata(&metadata))
                || self
                    .content
                    .is_some_and(|expected| compute_digest(&path).ok() == Some(expected))
        })
    }
}

/// A compiler looks up every header in each directory of its search path, so one check of a missing
/// parent directory replaces many checks of files.
fn are_all_missing(paths: &[PathBuf], root: &Path) -> bool {
    let is_missing = |path: &Path| !root.join(path).exists();
    let directories = paths.iter().chunk_by(|path| path.parent());
    directories.into_iter().all(|(directory, paths)| {
        let paths = paths.collect_vec();
        (paths.len() > 2 && directory.is_some_and(is_missing))
            || paths.into_iter().all(|path| is_missing(path))
    })
}

fn digest_names(directory: &Path) -> io::Result<Digest> {
    let mut names = fs_err::read_dir(directory)?
        .map(|entry| Ok(entry?.file_name()))
        .collect::<io::Result<Vec<_>>>()?;
    names.sort();
    let mut digest = DigestBuilder::new();
    for name in names {
        digest.add_bytes(name.as_encoded_bytes());
    }
    Ok(digest.finish())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::Command;

    #[test]
    fn changed_input_or_new_file_invalidates_dependencies() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        let write_file = |name: &str, text: &str| std::fs::write(root.join(name), text).unwrap();
        write_file("input", "one");
        let traced = Command::shell("cat input optional > output")
            .cwd(&root)
            .traced()
            .run()
            .unwrap();
        let record = Dependencies::from_accesses(&traced.accesses.unwrap(), &root).unwrap();
        write_file("output", "anything");
        assert!(record.is_unchanged(&root));
        write_file("input", "two");
        assert!(!record.is_unchanged(&root));
        write_file("input", "one");
        assert!(record.is_unchanged(&root));
        write_file("optional", "");
        assert!(!record.is_unchanged(&root));
    }

    #[test]
    fn hard_link_edit_with_same_size_and_mtime_invalidates_dependencies() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        let run_script = |script: &str| {
            Command::shell(script)
                .cwd(&root)
                .traced()
                .run()
                .unwrap()
                .accesses
                .unwrap()
        };
        run_script("echo one > header; ln header alias; touch -d 2020-01-01 header");
        let mut record = Dependencies::from_accesses(&run_script("cat header"), &root).unwrap();
        // Simulates a file that is old enough for its stamp to be trusted.
        let header = record
            .files
            .iter_mut()
            .find(|file| file.path == Path::new("header"))
            .unwrap();
        header.stamp = Some(FileStamp::from_metadata(
            &root.join("header").metadata().unwrap(),
        ));
        assert!(record.is_unchanged(&root));
        run_script("sleep 0.02; echo two > alias; touch -d 2020-01-01 alias");
        assert!(!record.is_unchanged(&root));
    }

    #[test]
    fn new_file_in_new_directory_is_detected() {
        let paths = [
            "a.h",
            "bits/a.h",
            "bits/b.h",
            "bits/c.h",
            "bits/types/a.h",
            "z.h",
        ]
        .map(PathBuf::from);
        for new_file in &paths {
            let root = tempfile::tempdir().unwrap();
            assert!(are_all_missing(&paths, root.path()));
            std::fs::create_dir_all(root.path().join(new_file.parent().unwrap())).unwrap();
            assert!(are_all_missing(&paths, root.path()));
            std::fs::write(root.path().join(new_file), "").unwrap();
            assert!(!are_all_missing(&paths, root.path()), "{new_file:?}");
        }
    }
}
