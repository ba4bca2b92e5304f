//! Lexical operations on paths that need not exist.

use std::path::{Component, Path, PathBuf};

use crate::{Error, Result};

/// An absolute path without `.` and `..`.
pub fn normalize_path(path: &Path) -> PathBuf {
    let mut normalized = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => {
                normalized.pop();
            }
            component => normalized.push(component),
        }
    }
    normalized
}

/// The relative path from the directory `from` to `to`. Both must be absolute and normalized.
pub fn make_relative(from: &Path, to: &Path) -> PathBuf {
    let common_count = from
        .iter()
        .zip(to)
        .take_while(|(left, right)| left == right)
        .count();
    from.iter()
        .skip(common_count)
        .map(|_| "..".as_ref())
        .chain(to.iter().skip(common_count))
        .collect()
}

/// Project and store paths must be UTF-8, since they appear in command lines, environment variables
/// and JSON.
pub fn check_utf8(path: &Path) -> Result<()> {
    match path.to_str() {
        Some(_) => Ok(()),
        None => Err(Error::input(format!("the path {path:?} is not UTF-8"))
            .hint("rename or move that directory")),
    }
}
