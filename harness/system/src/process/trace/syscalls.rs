//! The system calls that are traced, and the seccomp filter that selects them.

use libc::{c_long, sock_filter};

use crate::process::bpf;

/// The position of a path among a system call's arguments.
#[derive(Clone, Copy)]
pub(super) enum PathArgument {
    /// The argument at this index, relative to the working directory.
    Plain(usize),
    /// The argument at this index, relative to the directory descriptor in the argument before it.
    At(usize),
}

impl PathArgument {
    pub(super) fn index(self) -> usize {
        let (Plain(index) | At(index)) = self;
        index
    }
}

#[derive(Clone, Copy)]
pub(super) enum Syscall {
    /// Its flags follow the path.
    Open(PathArgument),
    /// Its flags are behind a pointer that follows the path.
    OpenHow(PathArgument),
    /// Opens the path as if with these flags.
    OpenWith(PathArgument, i32),
    Execute(PathArgument),
    Stat(PathArgument),
    /// Tests whether the path exists, or reads its link target.
    Lookup(PathArgument),
    Create(PathArgument),
    Remove(PathArgument),
    Rename {
        source: PathArgument,
        destination: PathArgument,
    },
    HardLink {
        source: PathArgument,
        destination: PathArgument,
    },
    /// The argument at this index is a peer's address, or null. Its length follows.
    Connect(usize),
    Accept,
    /// After this call, the command can read inputs that the tracer cannot observe.
    BlindSpot(&'static str),
}

use PathArgument::{At, Plain};
use Syscall::*;

const CHANGES_PATHS: Syscall = BlindSpot("changes its view of the file system");

const PORTABLE_SYSCALLS: &[(c_long, Syscall)] = &[
    (libc::SYS_openat, Open(At(1))),
    (libc::SYS_openat2, OpenHow(At(1))),
    (libc::SYS_truncate, OpenWith(Plain(0), libc::O_WRONLY)),
    (libc::SYS_execve, Execute(Plain(0))),
    (libc::SYS_execveat, Execute(At(1))),
    (libc::SYS_newfstatat, Stat(At(1))),
    (libc::SYS_statx, Stat(At(1))),
    (libc::SYS_faccessat, Lookup(At(1))),
    (libc::SYS_faccessat2, Lookup(At(1))),
    (libc::SYS_chdir, Lookup(Plain(0))),
    (
        libc::SYS_renameat2,
        Rename {
            source: At(1),
            destination: At(3),
        },
    ),
    (
        libc::SYS_linkat,
        HardLink {
            source: At(1),
            destination: At(3),
        },
    ),
    (libc::SYS_symlinkat, Create(At(2))),
    (libc::SYS_mkdirat, Create(At(1))),
    (libc::SYS_mknodat, Create(At(1))),
    (libc::SYS_unlinkat, Remove(At(1))),
    (libc::SYS_connect, Connect(1)),
    (libc::SYS_sendto, Connect(4)),
    (libc::SYS_accept, Accept),
    (libc::SYS_accept4, Accept),
    (libc::SYS_io_uring_setup, BlindSpot("uses io_uring")),
    (
        libc::SYS_open_by_handle_at,
        BlindSpot("opens files by handle"),
    ),
    (libc::SYS_shmat, BlindSpot("uses System V shared memory")),
    (libc::SYS_msgrcv, BlindSpot("uses a message queue")),
    (libc::SYS_mq_open, BlindSpot("uses a message queue")),
    (libc::SYS_mount, CHANGES_PATHS),
    (libc::SYS_move_mount, CHANGES_PATHS),
    (libc::SYS_chroot, CHANGES_PATHS),
    (libc::SYS_pivot_root, CHANGES_PATHS),
    (libc::SYS_setns, CHANGES_PATHS),
];

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE_SYSCALLS: &[(c_long, Syscall)] = &[
    (libc::SYS_open, Open(Plain(0))),
    (
        libc::SYS_creat,
        OpenWith(Plain(0), libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC),
    ),
    (libc::SYS_stat, Stat(Plain(0))),
    (libc::SYS_lstat, Stat(Plain(0))),
    (libc::SYS_access, Lookup(Plain(0))),
    (
        libc::SYS_rename,
        Rename {
            source: Plain(0),
            destination: Plain(1),
        },
    ),
    (
        libc::SYS_renameat,
        Rename {
            source: At(1),
            destination: At(3),
        },
    ),
    (
        libc::SYS_link,
        HardLink {
            source: Plain(0),
            destination: Plain(1),
        },
    ),
    (libc::SYS_symlink, Create(Plain(1))),
    (libc::SYS_mkdir, Create(Plain(0))),
    (libc::SYS_mknod, Create(Plain(0))),
    (libc::SYS_unlink, Remove(Plain(0))),
    (libc::SYS_rmdir, Remove(Plain(0))),
];
/// `renameat`, for which the libc crate has no constant on AArch64.
#[cfg(not(target_arch = "x86_64"))]
const ARCHITECTURE_SYSCALLS: &[(c_long, Syscall)] = &[(
    38,
    Rename {
        source: At(1),
        destination: At(3),
    },
)];

/// Traced only for workloads. A compiler calls `readlink` on every component of each header's path,
/// and then opens it.
const WORKLOAD_SYSCALLS: &[(c_long, Syscall)] = &[
    (libc::SYS_readlinkat, Lookup(At(1))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_readlink, Lookup(Plain(0))),
];

/// `AUDIT_ARCH_X86_64` or `AUDIT_ARCH_AARCH64`.
const NATIVE_ARCHITECTURE: u32 = if cfg!(target_arch = "x86_64") {
    0xC000_003E
} else {
    0xC000_00B7
};

#[derive(Clone, Copy)]
pub(super) enum TraceScope {
    Tool,
    /// Also traces `WORKLOAD_SYSCALLS`.
    Workload,
}

fn list_syscalls(scope: TraceScope) -> impl Iterator<Item = &'static (c_long, Syscall)> {
    let workload_syscalls = match scope {
        TraceScope::Tool => &[],
        TraceScope::Workload => WORKLOAD_SYSCALLS,
    };
    PORTABLE_SYSCALLS
        .iter()
        .chain(ARCHITECTURE_SYSCALLS)
        .chain(workload_syscalls)
}

/// `None` for a call of another architecture.
pub(super) fn identify_syscall(data: &libc::seccomp_data) -> Option<Syscall> {
    let (_, syscall) =
        list_syscalls(TraceScope::Workload).find(|(number, _)| *number == c_long::from(data.nr))?;
    (data.arch == NATIVE_ARCHITECTURE).then_some(*syscall)
}

pub(super) fn build_filter(scope: TraceScope) -> Vec<sock_filter> {
    let syscall_count = list_syscalls(scope).count();
    // The jumps lead to the last two instructions, which allow the call and report it.
    let mut program = vec![
        // Every call of a foreign architecture is reported, which marks the trace as incomplete.
        bpf::load_architecture(),
        bpf::jump_if_equal(NATIVE_ARCHITECTURE, 0, syscall_count + 5),
        // glibc's `fstat` is `newfstatat` with an empty path. It is frequent, and names no file.
        bpf::load_syscall_number(),
        bpf::jump_if_equal(libc::SYS_newfstatat as u32, 0, 2),
        bpf::load_argument(3),
        bpf::jump_if_equal(libc::AT_EMPTY_PATH as u32, syscall_count, syscall_count + 1),
    ];
    for (index, (number, _)) in list_syscalls(scope).enumerate() {
        program.push(bpf::jump_if_equal(*number as u32, syscall_count - index, 0));
    }
    program.push(bpf::return_action(libc::SECCOMP_RET_ALLOW));
    program.push(bpf::return_action(libc::SECCOMP_RET_USER_NOTIF));
    program
}
