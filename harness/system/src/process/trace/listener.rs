//! The kernel's seccomp user notification interface, which nix does not wrap.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use libc::{c_ulong, seccomp_notif, sock_filter};
use nix::errno::Errno;
use nix::sys::prctl;

pub(super) struct SeccompListener(OwnedFd);

impl SeccompListener {
    /// Permanently applies `filter` to the calling thread and its future children.
    pub(crate) fn install_filter(filter: &mut [sock_filter]) -> nix::Result<SeccompListener> {
        // Only a privileged process may install a filter without `no_new_privs`.
        let fd = install_with_supported_flags(filter).or_else(|_| {
            prctl::set_no_new_privs()?;
            install_with_supported_flags(filter)
        })?;
        // Requests synchronous wake-ups on one core. Kernels before 6.6 reject the flag.
        // SAFETY: the flag is passed by value.
        unsafe { libc::ioctl(fd.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, 1u64) };
        Ok(SeccompListener(fd))
    }

    /// Receives a suspended system call.
    pub(crate) fn receive_call(&self) -> nix::Result<seccomp_notif> {
        // SAFETY: the request consists of integers, and the kernel requires it to be zeroed.
        let mut request: seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the pointer is valid for writes during the call.
        Errno::result(unsafe {
            libc::ioctl(
                self.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_RECV,
                &mut request,
            )
        })?;
        Ok(request)
    }

    /// Lets the call continue unchanged. Fails if the caller has been killed.
    pub(crate) fn continue_call(&self, request: &seccomp_notif) -> nix::Result<()> {
        let response = libc::seccomp_notif_resp {
            id: request.id,
            val: 0,
            error: 0,
            flags: libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
        };
        // SAFETY: the pointer is valid for reads during the call.
        Errno::result(unsafe {
            libc::ioctl(
                self.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SEND,
                &response,
            )
        })?;
        Ok(())
    }
}

impl AsFd for SeccompListener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn install_with_supported_flags(filter: &mut [sock_filter]) -> nix::Result<OwnedFd> {
    // The only purpose of `TSYNC_ESRCH` is to fail on kernels before 5.7, some of which cannot
    // continue a call.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER
        | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW
        | libc::SECCOMP_FILTER_FLAG_TSYNC_ESRCH;
    call_seccomp(filter, flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
        .or_else(|_| call_seccomp(filter, flags))
}

/// `flags` must include `SECCOMP_FILTER_FLAG_NEW_LISTENER`.
fn call_seccomp(filter: &mut [sock_filter], flags: c_ulong) -> nix::Result<OwnedFd> {
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    // SAFETY: `program` points at `filter`, which outlives the call.
    let fd = Errno::result(unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &program,
        )
    })?;
    // SAFETY: with `NEW_LISTENER`, the result is a new descriptor that nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}
