//! Bindings for the part of CUPTI that the probe uses, which is the same in the headers of 12.1 to
//! 13.5.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};

use crate::api_calls::CallbackData;
use crate::dynamic::{SharedLibrary, copy_c_string};
use crate::process_totals;
use crate::process_totals::{LaunchShape, Operation, ProcessTotals};

const KIND_MEMCPY: u32 = 1;
const KIND_MEMSET: u32 = 2;
const KIND_CONCURRENT_KERNEL: u32 = 10;
const KIND_PEER_MEMCPY: u32 = 22;
const KIND_GRAPH: u32 = 51;
const KIND_JIT: u32 = 52;
const KIND_DEVICE_GRAPH: u32 = 53;
pub(crate) const DOMAIN_DRIVER: u32 = 1;
pub(crate) const DOMAIN_RUNTIME: u32 = 2;
const FLUSH_FORCED: u32 = 1;

/// The leading fields of `CUpti_ActivityKernel9`. Its successors only append fields.
#[repr(C)]
struct KernelRecord {
    kind: u32,
    configuration: [u32; 3],
    start: u64,
    end: u64,
    completed: u64,
    device_context_stream: [u32; 3],
    grid: [u32; 3],
    block: [u32; 3],
    static_shared: u32,
    dynamic_shared: u32,
    local_and_correlation: [u32; 3],
    grid_id: i64,
    name: *const c_char,
}

/// The common leading fields of `CUpti_ActivityMemcpy5`, `CUpti_ActivityMemcpyPtoP4`,
/// `CUpti_ActivityMemset4` and their successors.
#[repr(C)]
struct TransferRecord {
    kind: u32,
    /// A `CUpti_ActivityMemcpyKind`, except in a memset.
    copy_kind: u8,
    bytes: u64,
    start: u64,
    end: u64,
    device: u32,
}

/// The common leading fields of `CUpti_ActivityGraphTrace2` and `CUpti_ActivityDeviceGraphTrace`.
#[repr(C)]
struct GraphRecord {
    kind_and_id: [u32; 2],
    start: u64,
    end: u64,
}

impl TransferRecord {
    /// CUDA arrays count as device memory.
    fn get_direction(&self) -> &'static [u8] {
        match (self.kind, self.copy_kind) {
            (KIND_MEMSET, _) => process_totals::MEMSET,
            (KIND_PEER_MEMCPY, _) | (_, 10) => process_totals::PEER_TO_PEER,
            (_, 1 | 3) => process_totals::HOST_TO_DEVICE,
            (_, 2 | 4) => process_totals::DEVICE_TO_HOST,
            (_, 9) => b"host_to_host",
            _ => process_totals::DEVICE_TO_DEVICE,
        }
    }
}

pub(crate) type BufferRequestedCallback =
    unsafe extern "C" fn(buffer: *mut *mut u8, size: *mut usize, max_records: *mut usize);
pub(crate) type BufferCompletedCallback = unsafe extern "C" fn(
    context: *mut c_void,
    stream: u32,
    buffer: *mut u8,
    size: usize,
    used: usize,
);

pub(crate) type ApiCallback =
    unsafe extern "C" fn(data: *mut c_void, domain: u32, id: u32, call: &CallbackData);

pub(crate) struct Cupti {
    subscribe: unsafe extern "C" fn(*mut usize, ApiCallback, *mut c_void) -> c_int,
    enable_domain: unsafe extern "C" fn(u32, usize, u32) -> c_int,
    enable_callback: unsafe extern "C" fn(u32, usize, u32, u32) -> c_int,
    /// Absent in older releases.
    enable_device_graph: Option<unsafe extern "C" fn(u8) -> c_int>,
    register_callbacks:
        unsafe extern "C" fn(BufferRequestedCallback, BufferCompletedCallback) -> c_int,
    enable_activity: unsafe extern "C" fn(u32) -> c_int,
    flush_all: unsafe extern "C" fn(u32) -> c_int,
    get_next_record: unsafe extern "C" fn(*mut u8, usize, *mut *mut u32) -> c_int,
    get_dropped_count: unsafe extern "C" fn(*mut c_void, u32, *mut usize) -> c_int,
    get_result_string: unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int,
}

impl Cupti {
    pub(crate) fn open(path: &Path) -> Result<Cupti, String> {
        let library = SharedLibrary::open(path)?;
        // SAFETY: each field's type is the function's declaration in CUPTI's headers.
        unsafe {
            Ok(Cupti {
                subscribe: library.get_function(c"cuptiSubscribe")?,
                enable_domain: library.get_function(c"cuptiEnableDomain")?,
                enable_callback: library.get_function(c"cuptiEnableCallback")?,
                enable_device_graph: library.get_function(c"cuptiActivityEnableDeviceGraph").ok(),
                register_callbacks: library.get_function(c"cuptiActivityRegisterCallbacks")?,
                enable_activity: library.get_function(c"cuptiActivityEnable")?,
                flush_all: library.get_function(c"cuptiActivityFlushAll")?,
                get_next_record: library.get_function(c"cuptiActivityGetNextRecord")?,
                get_dropped_count: library.get_function(c"cuptiActivityGetNumDroppedRecords")?,
                get_result_string: library.get_function(c"cuptiGetResultString")?,
            })
        }
    }

    /// Starts recording. Kernels in different streams still overlap, and a graph's kernels are
    /// recorded individually.
    pub(crate) fn start_recording(
        &self,
        on_buffer_requested: BufferRequestedCallback,
        on_buffer_completed: BufferCompletedCallback,
    ) -> Result<(), String> {
        // SAFETY: the callbacks belong to a library that is never unloaded, and the other arguments
        // are integers.
        unsafe {
            // It must precede the driver's initialization, and has no effect before
            // `trace_whole_graphs`.
            if let Some(enable_device_graph) = self.enable_device_graph {
                enable_device_graph(1);
            }
            self.check_result((self.register_callbacks)(
                on_buffer_requested,
                on_buffer_completed,
            ))?;
            let kinds = [
                KIND_CONCURRENT_KERNEL,
                KIND_MEMCPY,
                KIND_PEER_MEMCPY,
                KIND_MEMSET,
                KIND_JIT,
            ];
            kinds
                .into_iter()
                .try_for_each(|kind| self.check_result((self.enable_activity)(kind)))
        }
    }

    /// Switches to one record per graph instead of one per kernel, the only form in which CUPTI
    /// reports device-launched graphs. Returns false if this release does not support it.
    pub(crate) fn trace_whole_graphs(&self) -> bool {
        // SAFETY: the only argument is an integer.
        self.enable_device_graph.is_some() && unsafe { (self.enable_activity)(KIND_GRAPH) } == 0
    }

    /// Registers `on_api_call` for the entry and exit of `callbacks`, each a domain and an id. With
    /// `all_driver_calls`, it is also invoked for every driver call.
    pub(crate) fn subscribe_to_calls(
        &self,
        on_api_call: ApiCallback,
        callbacks: impl Iterator<Item = (u32, u32)>,
        all_driver_calls: bool,
    ) -> Result<(), String> {
        let mut subscriber = 0;
        // SAFETY: `on_api_call` belongs to a library that is never unloaded, and both domains pass
        // it a `CUpti_CallbackData`.
        unsafe {
            self.check_result((self.subscribe)(&mut subscriber, on_api_call, null_mut()))?;
            for (domain, id) in callbacks {
                // An older CUPTI rejects the ids of functions that its release does not have.
                (self.enable_callback)(1, subscriber, domain, id);
            }
            if all_driver_calls {
                self.check_result((self.enable_domain)(1, subscriber, DOMAIN_DRIVER))
            } else {
                Ok(())
            }
        }
    }

    /// Forces delivery of all buffers, including those with incomplete launches.
    pub(crate) fn flush(&self) -> Result<(), String> {
        // SAFETY: the only argument is an integer.
        self.check_result(unsafe { (self.flush_all)(FLUSH_FORCED) })
    }

    /// The number of records dropped for lack of buffer space since the previous call.
    pub(crate) fn take_dropped_count(&self) -> usize {
        let mut count = 0;
        // SAFETY: a null context names the global queue, and `count` outlives the call.
        unsafe { (self.get_dropped_count)(null_mut(), 0, &mut count) };
        count
    }

    /// # Safety
    /// `buffer` and `used_size` must be the values that CUPTI passed to the
    /// [`BufferCompletedCallback`].
    pub(crate) unsafe fn read_records(
        &self,
        buffer: *mut u8,
        used_size: usize,
        totals: &mut ProcessTotals,
    ) {
        let get_time = |start: u64, end: u64| (start != 0 && start <= end).then_some(start..end);
        let mut record = null_mut();
        // SAFETY: CUPTI points `record` at whole, aligned records, each of the type that its first
        // field names.
        unsafe {
            while (self.get_next_record)(buffer, used_size, &mut record) == 0 {
                match *record {
                    KIND_CONCURRENT_KERNEL => {
                        let launch = &*record.cast::<KernelRecord>();
                        let symbol = if launch.name.is_null() {
                            b"?"
                        } else {
                            CStr::from_ptr(launch.name).to_bytes()
                        };
                        let shape = LaunchShape {
                            grid: launch.grid,
                            block: launch.block,
                            shared: launch.dynamic_shared,
                        };
                        totals.add_operation(
                            symbol,
                            &Operation::Launch { shape },
                            get_time(launch.start, launch.end),
                        );
                        totals
                            .device_ordinals
                            .insert(launch.device_context_stream[0]);
                    }
                    KIND_MEMCPY | KIND_PEER_MEMCPY | KIND_MEMSET => {
                        let transfer = &*record.cast::<TransferRecord>();
                        let operation = Operation::Transfer {
                            bytes: transfer.bytes,
                        };
                        totals.add_operation(
                            transfer.get_direction(),
                            &operation,
                            get_time(transfer.start, transfer.end),
                        );
                        totals.device_ordinals.insert(transfer.device);
                    }
                    KIND_GRAPH | KIND_DEVICE_GRAPH => {
                        let graph = &*record.cast::<GraphRecord>();
                        totals.add_operation(
                            b"graph",
                            &Operation::Transfer { bytes: 0 },
                            get_time(graph.start, graph.end),
                        );
                    }
                    KIND_JIT => totals.used_jit = true,
                    _ => {}
                }
            }
        }
    }

    fn check_result(&self, result: c_int) -> Result<(), String> {
        if result == 0 {
            return Ok(());
        }
        let mut name = null();
        // SAFETY: CUPTI leaves `name` null or points it at a static string.
        unsafe {
            (self.get_result_string)(result, &mut name);
            Err(format!("{} ({result})", copy_c_string(name)))
        }
    }
}

// Checks the field offsets against CUPTI's headers.
const _: () = {
    use std::mem::offset_of;
    assert!(offset_of!(KernelRecord, start) == 16 && offset_of!(KernelRecord, grid) == 52);
    assert!(
        offset_of!(KernelRecord, dynamic_shared) == 80 && offset_of!(KernelRecord, name) == 104
    );
    assert!(offset_of!(TransferRecord, bytes) == 8 && offset_of!(TransferRecord, device) == 32);
};
