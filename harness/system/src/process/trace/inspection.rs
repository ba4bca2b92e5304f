//! Inspects a traced process and the paths that it names.

use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use nix::unistd::{getegid, geteuid};

/// Whether executing `program` would change the process's user or group, or give it capabilities.
pub(super) fn grants_privileges(program: &Path) -> bool {
    // In a user namespace, every other owner appears as `nobody`, so only root can determine that
    // it owns a program.
    let changes_identity = program.metadata().is_ok_and(|metadata| {
        let is_owned_by_caller =
            geteuid().is_root() && metadata.uid() == 0 && metadata.gid() == getegid().as_raw();
        metadata.mode() & (libc::S_ISUID | libc::S_ISGID) != 0 && !is_owned_by_caller
    });
    let attribute_size = nix::NixPath::with_nix_path(program, |program| {
        // SAFETY: both strings are valid, and with a size of 0 nothing is written.
        unsafe {
            libc::getxattr(
                program.as_ptr(),
                c"security.capability".as_ptr(),
                std::ptr::null_mut(),
                0,
            )
        }
    });
    changes_identity || (attribute_size.is_ok_and(|size| size > 0) && !geteuid().is_root())
}

/// Whether `address` lies in the program interpreter that the kernel mapped for the process.
pub(super) fn is_in_dynamic_loader(pid: u32, address: u64) -> Option<bool> {
    let auxiliary_vector = std::fs::read(format!("/proc/{pid}/auxv")).ok()?;
    let (words, _) = auxiliary_vector.as_chunks();
    let (entries, _) = words.as_chunks();
    let [_, loader_base] = entries
        .iter()
        .find(|[key, _]| u64::from_ne_bytes(*key) == libc::AT_BASE)?;
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).ok()?;
    let find_mapped_file = |address: u64| {
        maps.lines().find_map(|line| {
            let (start, end) = line.split(' ').next()?.split_once('-')?;
            let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
            line.get(line.find('/')?..)
                .filter(|_| range.contains(&address))
        })
    };
    Some(find_mapped_file(address)? == find_mapped_file(u64::from_ne_bytes(*loader_base))?)
}

/// The file behind `/proc/self/exe`, `/proc/self/cwd/NAME`, `/dev/fd/N` and the like. Other paths
/// are returned as given.
pub(super) fn resolve_proc_link(path: PathBuf, pid: u32) -> PathBuf {
    let process = PathBuf::from(format!("/proc/{pid}"));
    let aliases = [
        ("/proc/self", process.clone()),
        ("/proc/thread-self", process.clone()),
        ("/dev/fd", process.join("fd")),
    ];
    let expanded = aliases
        .iter()
        .find_map(|(alias, resolved)| Some(resolved.join(path.strip_prefix(alias).ok()?)));
    let path = expanded.unwrap_or(path);
    if !path.starts_with("/proc") {
        return path;
    }
    // A pipe or a deleted file has no path, and stays below `/proc`.
    let is_deleted = |path: &PathBuf| path.as_os_str().as_encoded_bytes().ends_with(b" (deleted)");
    resolve_links(&path)
        .filter(|resolved| !is_deleted(resolved))
        .unwrap_or(path)
}

/// Removes `.`, and `..` where the directory before it exists. Other symlinks stay, since they may
/// be retargeted later.
pub(super) fn resolve_parent_components(path: &Path) -> PathBuf {
    let parts: Vec<_> = path.components().collect();
    let split = parts
        .iter()
        .rposition(|part| *part == Component::ParentDir)
        .map_or(0, |last| last + 1);
    let (head, tail) = parts.split_at(split);
    let head: PathBuf = head.iter().collect();
    let mut normalized = if split == 0 {
        head
    } else {
        head.canonicalize().unwrap_or(head)
    };
    normalized.extend(tail);
    normalized
}

/// The canonical path, also where the last component is missing or is a dangling symlink.
pub(super) fn resolve_links(path: &Path) -> Option<PathBuf> {
    path.canonicalize().ok().or_else(|| {
        let directory = path.parent()?.canonicalize().ok()?;
        Some(directory.join(path.read_link().unwrap_or(path.file_name()?.into())))
    })
}
