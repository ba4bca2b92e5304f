//! Classifies the address that a traced command connects to.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The sockets of the system's name and log services and of the GPU driver's daemons. They provide
/// no workload input.
const SYSTEM_SOCKETS: [&str; 11] = [
    "/dev/log",
    "/run/nscd",
    "/run/systemd",
    "/run/dbus/system_bus_socket",
    "/run/nvidia-persistenced",
    "/run/nvidia-fabricmanager",
    "/var/run/nscd",
    "/var/run/nvidia-persistenced",
    "/var/run/nvidia-fabricmanager",
    "/var/lib/sss/pipes",
    "/tmp/nvidia-mps",
];

/// The prefix of the abstract socket through which CUDA processes pass the driver's descriptors.
const CUDA_ABSTRACT_SOCKET: &[u8] = b"cuda-uvmfd-";

pub(super) enum SocketPeer {
    /// The kernel, or one of [`SYSTEM_SOCKETS`].
    System,
    /// A socket file, which need not exist.
    Local(PathBuf),
    Server,
}

/// `address` is a `sockaddr`.
pub(super) fn classify_peer(address: &[u8]) -> SocketPeer {
    let Some((family, name)) = address.split_first_chunk() else {
        return SocketPeer::System;
    };
    match (i32::from(u16::from_ne_bytes(*family)), name) {
        (libc::AF_UNSPEC | libc::AF_NETLINK, _) => SocketPeer::System,
        (libc::AF_UNIX, [0, name @ ..]) if name.starts_with(CUDA_ABSTRACT_SOCKET) => {
            SocketPeer::System
        }
        (libc::AF_UNIX, [b'/', ..]) => {
            let path = Path::new(OsStr::from_bytes(
                name.split(|&byte| byte == 0).next().unwrap_or(name),
            ));
            let is_system = SYSTEM_SOCKETS
                .iter()
                .any(|system_socket| path.starts_with(system_socket));
            if is_system {
                SocketPeer::System
            } else {
                SocketPeer::Local(path.into())
            }
        }
        _ => SocketPeer::Server,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn name_service_is_matched_by_exact_path() {
        let classify = |path: &str| {
            classify_peer(&[&(libc::AF_UNIX as u16).to_ne_bytes(), path.as_bytes()].concat())
        };
        assert!(matches!(
            classify("/var/run/nscd/socket\0"),
            SocketPeer::System
        ));
        assert!(matches!(
            classify("/home/user/var/run/nscd/socket\0"),
            SocketPeer::Local(_)
        ));
        assert!(matches!(classify("\0my-cuda-server"), SocketPeer::Server));
    }
}
