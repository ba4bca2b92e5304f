//! Makes the user's files read-only for builds and workloads.
//!
//! A supervisor confines itself once, and its children inherit the restriction at no cost. A mount
//! namespace is preferred. Landlock is the fallback: its rules only grant access, so it also
//! forbids new files directly in the ancestors of a protected path.

use std::io;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use landlock::{
    ABI, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, path_beneath_rules,
};
use nix::NixPath;
use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{getegid, geteuid};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Confinement {
    /// The private copy of the project in which the command runs.
    pub tree: PathBuf,
    /// The user's files and directories.
    pub protected: Vec<PathBuf>,
}

/// The restriction that one supervisor applies. All paths are canonical and exist.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct WritePolicy {
    read_only: Vec<PathBuf>,
    /// Directories below `read_only` that stay writable.
    writable: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum MountAccess {
    Writable,
    ReadOnly,
}

impl WritePolicy {
    pub(super) fn new(confinement: &Confinement, store: &Path) -> WritePolicy {
        let driver_cache = dirs::home_dir().map(|directory| directory.join(".nv"));
        let scratch_directories = [
            store.into(),
            std::env::temp_dir(),
            "/tmp".into(),
            "/var/tmp".into(),
            "/dev".into(),
            "/dev/shm".into(),
        ];
        let candidates = scratch_directories
            .into_iter()
            .chain(dirs::cache_dir())
            .chain(driver_cache);
        let mut writable: Vec<_> = candidates
            .filter_map(|path| path.canonicalize().ok())
            .collect();
        let protected = confinement
            .protected
            .iter()
            .filter_map(|path| path.canonicalize().ok());
        let read_only: Vec<_> = protected
            .filter(|path| !writable.contains(path) && path.parent().is_some())
            .collect();
        writable.retain(|path| {
            read_only
                .iter()
                .any(|protected| path.starts_with(protected))
        });
        WritePolicy {
            read_only,
            writable,
        }
    }

    /// Confines the calling process, which must have one thread, as far as the kernel allows.
    pub(crate) fn apply_to_process(&self) {
        if !self.read_only.is_empty() && self.mount_read_only().is_err() {
            self.restrict_with_landlock().ok();
        }
    }

    fn mount_read_only(&self) -> io::Result<()> {
        if unshare(CloneFlags::CLONE_NEWNS).is_err() {
            enter_user_namespace()?;
        }
        // With `MS_SLAVE`, outside mounts such as autofs's still propagate into this namespace, and
        // none propagate out.
        call_mount(
            Path::new("none"),
            Path::new("/"),
            MsFlags::MS_REC | MsFlags::MS_SLAVE,
        )?;
        // A mount hides the earlier ones at its path, so the outermost come first.
        let read_only = self
            .read_only
            .iter()
            .map(|path| (path, MountAccess::ReadOnly));
        let writable = self
            .writable
            .iter()
            .map(|path| (path, MountAccess::Writable));
        for (path, access) in read_only.chain(writable).sorted() {
            // Without `mount_setattr` (Linux 5.12) the call fails before anything is read-only.
            call_mount(path, path, MsFlags::MS_BIND | MsFlags::MS_REC)?;
            set_mount_access(path, access)?;
        }
        Ok(())
    }

    fn restrict_with_landlock(&self) -> Result<(), RulesetError> {
        let access = AccessFs::from_write(ABI::V3);
        let mut granted = self.writable.clone();
        self.collect_unprotected(Path::new("/"), &mut granted);
        Ruleset::default()
            .handle_access(access)?
            .create()?
            .add_rules(path_beneath_rules(granted, access))?
            .restrict_self()?;
        Ok(())
    }

    /// Adds to `granted` the largest subtrees of `path` that contain no protected path.
    fn collect_unprotected(&self, path: &Path, granted: &mut Vec<PathBuf>) {
        if path.is_symlink() || self.read_only.iter().any(|protected| protected == path) {
            return;
        }
        if !self
            .read_only
            .iter()
            .any(|protected| protected.starts_with(path))
        {
            granted.push(path.into());
            return;
        }
        for entry in path.read_dir().into_iter().flatten().flatten() {
            self.collect_unprotected(&entry.path(), granted);
        }
    }
}

/// Enters new user and mount namespaces, under the same user and group ids.
fn enter_user_namespace() -> io::Result<()> {
    let user_id = geteuid();
    let group_id = getegid();
    // Root would lose its capabilities over other users' files and over the GPU's counters.
    // AppArmor lets the namespace be created, but not be used, and a process cannot leave it again.
    let apparmor_setting =
        std::fs::read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns").unwrap_or_default();
    if user_id.is_root() || apparmor_setting.starts_with(b"1") {
        return Err(io::ErrorKind::Unsupported.into());
    }
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
    std::fs::write("/proc/self/uid_map", format!("{user_id} {user_id} 1"))?;
    std::fs::write("/proc/self/setgroups", "deny")?;
    std::fs::write("/proc/self/gid_map", format!("{group_id} {group_id} 1"))?;
    // Set-user-ID bits have no effect in this namespace. The tracer detects that from this flag.
    Ok(nix::sys::prctl::set_no_new_privs()?)
}

/// Bind mounts and propagation changes take no file system type and no data.
fn call_mount(source: &Path, target: &Path, flags: MsFlags) -> nix::Result<()> {
    mount(Some(source), target, None::<&str>, flags, None::<&str>)
}

/// Calls `mount_setattr`, which nix does not wrap.
fn set_mount_access(mount_point: &Path, access: MountAccess) -> nix::Result<()> {
    let mut attributes = libc::mount_attr {
        attr_set: 0,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    let mut flags = 0;
    match access {
        MountAccess::ReadOnly => {
            attributes.attr_set = libc::MOUNT_ATTR_RDONLY;
            flags = libc::AT_RECURSIVE;
        }
        // Not recursive: mounts below a writable directory may already be read-only.
        MountAccess::Writable => attributes.attr_clr = libc::MOUNT_ATTR_RDONLY,
    }
    let size = size_of::<libc::mount_attr>();
    let status = mount_point.with_nix_path(|path| {
        // SAFETY: the path and the attributes are valid for the call, and `size` is the latter's
        // size.
        unsafe {
            libc::syscall(
                libc::SYS_mount_setattr,
                libc::AT_FDCWD,
                path.as_ptr(),
                flags,
                &attributes,
                size,
            )
        }
    })?;
    Errno::result(status)?;
    Ok(())
}
