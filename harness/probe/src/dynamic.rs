//! Shared libraries opened at run time. They stay open until the process ends.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const RTLD_NOW: c_int = 2;
const RTLD_NOLOAD: c_int = 4;

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dlerror() -> *const c_char;
}

pub(crate) struct SharedLibrary(*mut c_void);

// SAFETY: `dlsym` may be called on a `dlopen` handle from any thread.
unsafe impl Send for SharedLibrary {}

impl SharedLibrary {
    /// Opens `path`, or reuses a loaded library with the same file name, since two copies would
    /// conflict.
    pub(crate) fn open(path: &Path) -> Result<SharedLibrary, String> {
        let open_with_flags = |path: &Path, flags| {
            let path = CString::new(path.as_os_str().as_bytes()).ok()?;
            // SAFETY: `path` is null-terminated, and the initializers of NVIDIA's libraries have no
            // preconditions.
            Some(unsafe { dlopen(path.as_ptr(), flags) }).filter(|handle| !handle.is_null())
        };
        let loaded = path
            .file_name()
            .and_then(|name| open_with_flags(name.as_ref(), RTLD_NOW | RTLD_NOLOAD));
        loaded
            .or_else(|| open_with_flags(path, RTLD_NOW))
            .map(SharedLibrary)
            .ok_or_else(get_last_error)
    }

    /// # Safety
    /// `F` must be the function pointer type that the library's header declares for `name`.
    pub(crate) unsafe fn get_function<F: Copy>(&self, name: &CStr) -> Result<F, String> {
        // SAFETY: the handle is open and `name` is null-terminated.
        let address = unsafe { dlsym(self.0, name.as_ptr()) };
        if address.is_null() {
            return Err(get_last_error());
        }
        // SAFETY: the caller guarantees that `F` is this function's pointer type.
        Ok(unsafe { std::mem::transmute_copy(&address) })
    }
}

fn get_last_error() -> String {
    // SAFETY: `dlerror` returns null or a string that is valid until this thread's next call.
    unsafe { copy_c_string(dlerror()) }
}

/// # Safety
/// `string` must be null or null-terminated.
pub(crate) unsafe fn copy_c_string(string: *const c_char) -> String {
    if string.is_null() {
        return String::new();
    }
    // SAFETY: the caller guarantees that a non-null `string` is null-terminated.
    let string = unsafe { CStr::from_ptr(string) };
    string.to_string_lossy().into_owned()
}
