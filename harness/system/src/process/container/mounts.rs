//! Bind mounts, including those that make this executable runnable in any image.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::layout::{CacheEntry, get_cache_directory};
use crate::process::list_shared_libraries;
use crate::{Context, Result, files};

/// The path, inside a container, of a script that starts this executable with the script's
/// `argv[0]`.
pub const LAUNCHER_PATH: &str = "/.perfbisect/self";

/// An image may have an older C library than this executable needs, or none, so the host's is
/// mounted too.
const LAUNCHER_SCRIPT: &str = "#!/bin/sh\nexec /.perfbisect/loader --library-path /.perfbisect --argv0 \"$0\" \
     /.perfbisect/binary \"$@\"\n";

pub(super) struct BindMount {
    source: PathBuf,
    target: PathBuf,
    is_read_only: bool,
}

impl BindMount {
    pub(crate) fn read_only(path: &Path) -> BindMount {
        BindMount {
            source: path.into(),
            target: path.into(),
            is_read_only: true,
        }
    }

    pub(crate) fn read_write(path: &Path) -> BindMount {
        BindMount {
            is_read_only: false,
            ..BindMount::read_only(path)
        }
    }

    /// The runtime's `--mount` option, whose fields are quoted as in CSV.
    pub(super) fn format_option(&self) -> String {
        let escape = |path: &Path| path.to_string_lossy().replace('"', "\"\"");
        let source = escape(&self.source);
        let target = escape(&self.target);
        let mode = if self.is_read_only { ",readonly" } else { "" };
        format!(r#"--mount=type=bind,"source={source}","target={target}"{mode}"#)
    }
}

/// The mounts of this executable, its libraries and its launcher.
pub(super) fn list_executable_mounts() -> Result<Vec<BindMount>> {
    let mount_as = |name: &str, source: &Path| BindMount {
        target: Path::new(LAUNCHER_PATH).with_file_name(name),
        ..BindMount::read_only(source)
    };
    let executable = std::env::current_exe()?;
    let libraries =
        list_shared_libraries(&executable).context("cannot mount perfbisect in a container")?;
    let mut mounts: Vec<_> = libraries
        .iter()
        .map(|library| mount_as(&library.name, &library.path))
        .collect();
    mounts.push(mount_as("binary", &executable));
    mounts.push(mount_as("self", &ensure_launcher()?));
    Ok(mounts)
}

/// Writes the launcher script to the user's cache unless it is current, and returns its path.
fn ensure_launcher() -> Result<PathBuf> {
    let path = CacheEntry::ContainerLauncher.get_path()?;
    let is_current =
        std::fs::read(&path).is_ok_and(|content| content == LAUNCHER_SCRIPT.as_bytes());
    if !is_current || which::which(&path).is_err() {
        fs_err::create_dir_all(get_cache_directory()?)?;
        files::write_atomic(&path, LAUNCHER_SCRIPT.as_bytes())?;
        fs_err::set_permissions(&path, PermissionsExt::from_mode(0o755))?;
    }
    Ok(path)
}
