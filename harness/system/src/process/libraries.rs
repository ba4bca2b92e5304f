//! Lists the shared libraries that an executable loads.

use std::path::{Path, PathBuf};

use super::Command;
use crate::{Error, Result};

pub struct SharedLibrary {
    /// The name by which it is requested, such as `libc.so.6`, or `loader` for the dynamic loader.
    pub name: String,
    pub path: PathBuf,
}

/// The libraries that `executable` loads on this machine. Fails if one is missing or too old.
pub fn list_shared_libraries(executable: &Path) -> Result<Vec<SharedLibrary>> {
    let output = Command::new("ldd")
        .arg(executable)
        .env("LC_ALL", "C")
        .run()?;
    let listing = output.stdout + &output.stderr;
    if let Some(line) = listing.lines().find(|line| line.contains("not found")) {
        return Err(Error::unfinished(line.trim()));
    }
    Ok(listing.lines().filter_map(parse_ldd_line).collect())
}

/// Parses `NAME => PATH (ADDRESS)`, or the loader's `PATH (ADDRESS)`.
fn parse_ldd_line(line: &str) -> Option<SharedLibrary> {
    let (entry, _address) = line.trim().rsplit_once(" (0x")?;
    let (name, path) = entry.split_once(" => ").unwrap_or(("loader", entry));
    path.starts_with('/').then(|| SharedLibrary {
        name: name.into(),
        path: path.into(),
    })
}
