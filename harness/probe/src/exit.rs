//! Runs a hook at process exit, including through `_exit`, which skips `atexit` handlers.
//!
//! Python's worker processes exit that way. The loaded objects' relocations of `_exit` are
//! redirected to a wrapper. `LD_PRELOAD` would do the same, but it affects every process of the
//! workload, and sanitizers reject it.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

/// A kernel that is still running after this timeout is assumed to be one that only the process's
/// exit terminates.
const EXIT_WAIT_TIMEOUT: Duration = Duration::from_secs(10);

/// One for CUDA and one for OpenCL.
static HOOKS: [OnceLock<extern "C" fn()>; 2] = [const { OnceLock::new() }; 2];

const PT_DYNAMIC: u32 = 2;
const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const PROT_READ_WRITE: c_int = 3;
const SYS_EXIT_GROUP: isize = if cfg!(target_arch = "x86_64") {
    231
} else {
    94
};

/// The leading fields of `dl_phdr_info`.
#[repr(C)]
struct LoadedObject {
    base: usize,
    name: *const c_char,
    segments: *const ProgramHeader,
    segment_count: u16,
}

#[repr(C)]
struct ProgramHeader {
    kind: u32,
    flags: u32,
    offset: usize,
    address: usize,
    unused_fields: [usize; 4],
}

#[repr(C)]
struct Relocation {
    offset: usize,
    info: usize,
    addend: isize,
}

#[repr(C)]
struct Symbol {
    name: u32,
    unused_fields: [u32; 5],
}

unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> c_int;
    safe fn getpagesize() -> c_int;
    fn dl_iterate_phdr(
        callback: unsafe extern "C" fn(&LoadedObject, usize, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    fn mprotect(start: usize, length: usize, protection: c_int) -> c_int;
    fn syscall(number: isize, ...) -> isize;
}

pub(crate) fn register_exit_hook(hook: extern "C" fn()) {
    for slot in &HOOKS {
        if slot.set(hook).is_ok() {
            break;
        }
    }
    atexit(hook);
    // SAFETY: `redirect_exit_calls` has the callback's type and ignores the data pointer.
    unsafe { dl_iterate_phdr(redirect_exit_calls, std::ptr::null_mut()) };
}

/// Runs `wait` on another thread. Returns `None` if it does not finish within `EXIT_WAIT_TIMEOUT`.
pub(crate) fn wait_with_timeout<T: Send + 'static>(
    wait: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new()
        .spawn(move || sender.send(wait()))
        .ok()?;
    receiver.recv_timeout(EXIT_WAIT_TIMEOUT).ok()
}

extern "C" fn hooked_exit(status: c_int) {
    for hook in HOOKS.iter().filter_map(OnceLock::get) {
        hook();
    }
    // SAFETY: this system call is all that `_exit` does. Calling `_exit` would recurse into this
    // wrapper.
    unsafe { syscall(SYS_EXIT_GROUP, status) };
}

unsafe extern "C" fn redirect_exit_calls(object: &LoadedObject, _: usize, _: *mut c_void) -> c_int {
    // SAFETY: the loader has mapped and used these tables, and holds its lock so that they stay
    // mapped.
    unsafe {
        let segments = std::slice::from_raw_parts(object.segments, object.segment_count.into());
        let Some(dynamic) = segments.iter().find(|segment| segment.kind == PT_DYNAMIC) else {
            return 0;
        };
        let dynamic = object.base.wrapping_add(dynamic.address) as *const [usize; 2];
        let entries = || {
            (0..)
                .map(|index| *dynamic.add(index))
                .take_while(|[tag, _]| *tag != 0)
        };
        let find_value = |expected_tag| {
            entries()
                .find(|[tag, _]| *tag == expected_tag)
                .map(|[_, value]| value)
        };
        // The loader adds the base to these entries only where the table is writable.
        let find_address = |tag| {
            find_value(tag).map(|value| {
                if value < object.base {
                    value + object.base
                } else {
                    value
                }
            })
        };
        let (Some(string_table), Some(symbol_table)) =
            (find_address(DT_STRTAB), find_address(DT_SYMTAB))
        else {
            return 0;
        };
        for (table, size) in [(DT_JMPREL, DT_PLTRELSZ), (DT_RELA, DT_RELASZ)] {
            let (Some(table), Some(size)) = (find_address(table), find_value(size)) else {
                continue;
            };
            let relocations = std::slice::from_raw_parts(
                table as *const Relocation,
                size / size_of::<Relocation>(),
            );
            for relocation in relocations
                .iter()
                .filter(|relocation| relocation.info >> 32 != 0)
            {
                let symbol = &*(symbol_table as *const Symbol).add(relocation.info >> 32);
                let name = CStr::from_ptr((string_table + symbol.name as usize) as *const c_char);
                if [c"_exit", c"_Exit"].contains(&name) {
                    redirect_slot(object.base + relocation.offset);
                }
            }
        }
    }
    0
}

/// Points a relocated function address at `hooked_exit`, unless its page cannot be made writable.
///
/// # Safety
/// `slot_address` must be the target of a relocation that resolved to `_exit` or `_Exit`.
unsafe fn redirect_slot(slot_address: usize) {
    let page_size = getpagesize() as usize;
    let page_address = slot_address / page_size * page_size;
    // SAFETY: the caller guarantees that the slot is mapped and holds the address of a function of
    // `hooked_exit`'s type. It is written only if its page has become writable.
    unsafe {
        if mprotect(page_address, page_size, PROT_READ_WRITE) == 0 {
            *(slot_address as *mut extern "C" fn(c_int)) = hooked_exit;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    unsafe extern "C" {
        fn fork() -> c_int;
        fn waitpid(child: c_int, status: *mut c_int, options: c_int) -> c_int;
        fn _exit(status: c_int) -> !;
    }

    #[inline(never)]
    fn exit_immediately() -> ! {
        // SAFETY: the only argument is an integer.
        unsafe { _exit(1) }
    }

    #[test]
    fn hook_runs_on_immediate_exit() {
        extern "C" fn exit_with_42() {
            // SAFETY: the arguments are integers.
            unsafe { syscall(SYS_EXIT_GROUP, 42) };
        }
        let mut status = 0;
        // SAFETY: the child takes no lock that a test thread holds, and `status` outlives the call.
        unsafe {
            match fork() {
                0 => {
                    register_exit_hook(exit_with_42);
                    exit_immediately()
                }
                child => waitpid(child, &mut status, 0),
            };
        }
        assert_eq!(status, 42 << 8);
    }
}
