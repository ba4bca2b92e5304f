//! Records which files a command accesses, through a seccomp listener (Linux 5.7 and later).
//!
//! The kernel suspends each system call that has a path argument; the tracer records the path and
//! lets the call continue unchanged. Unlike a preloaded library this covers static programs and the
//! dynamic loader, and unlike ptrace it adds no overhead to other calls.

mod inspection;
mod listener;
mod memory;
mod recorder;
mod sockets;
mod syscalls;

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use inspection::{
    grants_privileges, is_in_dynamic_loader, resolve_parent_components, resolve_proc_link,
};
use listener::SeccompListener;
use memory::{MemoryReader, read_bytes, read_path_at};
use nix::sys::prctl;
use recorder::{AccessRecorder, FileOperation};
use sockets::SocketPeer;
use syscalls::{PathArgument, Syscall, TraceScope};

use super::{Command, FileAccesses};
use crate::files;

pub(super) struct Tracer {
    listener: SeccompListener,
    recorder: AccessRecorder,
    /// False once a call could not be decoded.
    is_complete: bool,
    /// Whether `no_new_privs` is set, so that set-user-ID programs gain no privileges.
    drops_privileges: bool,
    /// The processes that are in `exec`. Their next call shows which interpreter the kernel chose.
    pending_execs: Vec<u32>,
    memory: MemoryReader,
}

impl Tracer {
    /// Permanently traces the calling thread and its future children. `None` if `command.traced` is
    /// false, or if the kernel rejects the filter.
    pub(crate) fn install_on_thread(command: &Command) -> Option<Tracer> {
        if !command.traced {
            return None;
        }
        let tree = command
            .confinement
            .as_ref()
            .map(|confinement| confinement.tree.clone());
        let scope = if tree.is_some() {
            TraceScope::Workload
        } else {
            TraceScope::Tool
        };
        let listener = SeccompListener::install_filter(&mut syscalls::build_filter(scope)).ok()?;
        Some(Tracer {
            listener,
            recorder: AccessRecorder::new(tree),
            is_complete: true,
            drops_privileges: prctl::get_no_new_privs().unwrap_or(true),
            pending_execs: Vec::new(),
            memory: MemoryReader::default(),
        })
    }

    pub(super) fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }

    /// Records one suspended system call and lets it continue.
    pub(crate) fn handle_notification(&mut self) {
        let Ok(request) = self.listener.receive_call() else {
            return;
        };
        let is_decoded = self.decode_request(&request).is_some();
        let is_delivered = self.listener.continue_call(&request).is_ok();
        // A caller that was killed meanwhile accessed nothing.
        self.is_complete &= is_decoded || !is_delivered;
    }

    /// `None` if a call could not be decoded.
    pub(crate) fn into_accesses(self) -> Option<FileAccesses> {
        let accesses = self.recorder.into_accesses();
        (self.is_complete || accesses.needs_privileges).then_some(accesses)
    }

    /// Records the accesses of one system call. `None` if its arguments cannot be read.
    fn decode_request(&mut self, request: &libc::seccomp_notif) -> Option<()> {
        let pid = request.pid;
        let args = request.data.args;
        let syscall = syscalls::identify_syscall(&request.data)?;
        if !matches!(syscall, Syscall::Execute(_)) {
            self.complete_pending_exec(pid)?;
        }
        let (argument, operation) = match syscall {
            Syscall::Open(argument) => (
                argument,
                FileOperation::Open(args[argument.index() + 1] as i32),
            ),
            Syscall::OpenHow(argument) => {
                let flags = self
                    .memory
                    .read(pid, |memory| read_bytes(memory, args[argument.index() + 1]))?;
                (
                    argument,
                    FileOperation::Open(u64::from_ne_bytes(flags) as i32),
                )
            }
            Syscall::OpenWith(argument, flags) => (argument, FileOperation::Open(flags)),
            Syscall::Execute(argument) => (argument, FileOperation::Execute),
            Syscall::Stat(argument) => (argument, FileOperation::Stat),
            Syscall::Lookup(argument) => (argument, FileOperation::Lookup),
            Syscall::Create(argument) => (argument, FileOperation::Create),
            Syscall::Remove(argument) => (argument, FileOperation::Remove),
            Syscall::Rename {
                source,
                destination,
            }
            | Syscall::HardLink {
                source,
                destination,
            } => {
                if let Some(source) = self.read_path(request, source)? {
                    self.recorder.record_source(&source);
                    if matches!(syscall, Syscall::Rename { .. }) {
                        self.recorder.record_access(&source, FileOperation::Remove);
                    }
                }
                (destination, FileOperation::Create)
            }
            Syscall::Connect(index) => {
                return self.record_peer(pid, args[index], args[index + 1] as usize);
            }
            Syscall::Accept => {
                self.recorder.accesses.network = true;
                return Some(());
            }
            Syscall::BlindSpot(reason) => {
                self.recorder.accesses.blind_spot = Some(reason.into());
                return Some(());
            }
        };
        self.record_path_access(request, argument, operation)
    }

    /// If `pid` has just called `exec`, records the program or interpreter that it now runs.
    fn complete_pending_exec(&mut self, pid: u32) -> Option<()> {
        if let Some(index) = self
            .pending_execs
            .iter()
            .position(|&pending_pid| pending_pid == pid)
        {
            self.pending_execs.swap_remove(index);
            let executable = std::fs::read_link(format!("/proc/{pid}/exe")).ok()?;
            self.recorder
                .record_access(&executable, FileOperation::Execute);
        }
        Some(())
    }

    fn record_path_access(
        &mut self,
        request: &libc::seccomp_notif,
        argument: PathArgument,
        mut operation: FileOperation,
    ) -> Option<()> {
        let path = self.read_path(request, argument);
        if operation == FileOperation::Execute {
            self.memory.clear_cache();
        }
        let Some(path) = path? else { return Some(()) };
        if operation == FileOperation::Execute && path.is_file() {
            self.pending_execs.push(request.pid);
            self.recorder.accesses.needs_privileges |=
                self.drops_privileges && grants_privileges(&path);
        }
        if matches!(operation, FileOperation::Open(_)) && self.is_library_load(request, &path) {
            operation = FileOperation::Load;
        }
        self.recorder.record_access(&path, operation);
        Some(())
    }

    /// Whether the dynamic loader is opening an ELF file of the workload's tree.
    fn is_library_load(&self, request: &libc::seccomp_notif, path: &Path) -> bool {
        self.recorder.is_in_tree(path)
            && path.is_file()
            && files::is_elf_file(path).unwrap_or(false)
            && is_in_dynamic_loader(request.pid, request.data.instruction_pointer).unwrap_or(false)
    }

    /// The absolute path in `argument`. The outer `None` is a read failure, and the inner one a
    /// call without a path.
    fn read_path(
        &mut self,
        request: &libc::seccomp_notif,
        argument: PathArgument,
    ) -> Option<Option<PathBuf>> {
        let pid = request.pid;
        let args = request.data.args;
        let name = match args[argument.index()] {
            0 => PathBuf::new(),
            address => self
                .memory
                .read(pid, |memory| read_path_at(memory, address))?,
        };
        let path = match argument {
            _ if name.as_os_str().is_empty() => return Some(None),
            _ if name.is_absolute() => name,
            PathArgument::At(index) if args[index - 1] as i32 != libc::AT_FDCWD => {
                std::fs::read_link(format!("/proc/{pid}/fd/{}", args[index - 1] as i32))
                    .ok()?
                    .join(name)
            }
            _ => std::fs::read_link(format!("/proc/{pid}/cwd"))
                .ok()?
                .join(name),
        };
        let is_lookup = matches!(
            syscalls::identify_syscall(&request.data),
            Some(Syscall::Lookup(_))
        );
        let path = if is_lookup {
            path
        } else {
            resolve_proc_link(path, pid)
        };
        Some(Some(resolve_parent_components(&path)))
    }

    fn record_peer(&mut self, pid: u32, address: u64, length: usize) -> Option<()> {
        if address == 0 {
            return Some(());
        }
        let bytes = self.memory.read(pid, |memory| {
            let mut bytes = vec![0; length.min(size_of::<libc::sockaddr_un>())];
            memory.read_exact_at(&mut bytes, address).ok()?;
            Some(bytes)
        })?;
        match sockets::classify_peer(&bytes) {
            SocketPeer::System => {}
            SocketPeer::Local(path) if !path.exists() => {
                self.recorder.record_access(&path, FileOperation::Lookup);
            }
            SocketPeer::Local(_) | SocketPeer::Server => self.recorder.accesses.network = true,
        }
        Some(())
    }
}
