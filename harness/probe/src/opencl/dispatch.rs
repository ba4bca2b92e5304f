//! The dispatch tables through which an OpenCL layer is called, and calls the next layer.

use std::sync::OnceLock;

// Indices in `cl_icd_dispatch`.
pub(super) const CREATE_QUEUE: usize = 9;
pub(super) const BUILD_PROGRAM: usize = 30;
pub(super) const KERNEL_INFO: usize = 39;
pub(super) const WAIT: usize = 41;
pub(super) const EVENT_INFO: usize = 42;
pub(super) const RETAIN_EVENT: usize = 43;
pub(super) const RELEASE_EVENT: usize = 44;
pub(super) const PROFILING_INFO: usize = 45;
pub(super) const ENQUEUE_RANGE: usize = 59;
pub(super) const ENQUEUE_TASK: usize = 60;
pub(super) const CREATE_QUEUE_WITH_PROPERTIES: usize = 123;
pub(super) const ENTRY_COUNT: usize = 149;

/// An OpenCL object, or a pointer that is only passed on.
pub(super) type Handle = usize;

/// Function addresses, by the indices above.
pub(super) type DispatchTable = [usize; ENTRY_COUNT];

pub(super) struct DispatchTables {
    pub next_layer: DispatchTable,
    /// This layer's table. An entry is zero where it has no hook.
    pub hooks: DispatchTable,
}

pub(super) static TABLES: OnceLock<DispatchTables> = OnceLock::new();

/// Calls the function at `$index` in the next layer. Each argument is written `value => Type`.
macro_rules! call_next_layer {
    ($index:expr, $($argument:expr => $kind:ty),* $(,)?) => {{
        let address = $crate::opencl::dispatch::TABLES.wait().next_layer[$index];
        std::mem::transmute::<usize, unsafe extern "C" fn($($kind),*) -> _>(address)($($argument),*)
    }};
}
pub(super) use call_next_layer;
