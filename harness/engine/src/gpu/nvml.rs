//! NVIDIA's management library, which comes with the driver. Only calls that read are declared.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_int};
use std::sync::LazyLock;

use libloading::Library;
use perfbisect_core::model::Gpu;

const NOT_FOUND: c_int = 6;
const CLOCK_SM: c_int = 1;

static NVML: LazyLock<Option<Library>> = LazyLock::new(|| {
    // SAFETY: the driver's own library, and `nvmlInit_v2` as nvml.h declares it.
    unsafe {
        let library = Library::new("libnvidia-ml.so.1").ok()?;
        let started = library
            .get::<unsafe extern "C" fn() -> c_int>("nvmlInit_v2")
            .ok()?()
            == 0;
        started.then_some(library)
    }
});

/// The status of an NVML function, or `None` if there is no such function.
macro_rules! call {
    ($name:literal, $($argument:expr => $kind:ty),*) => {
        // SAFETY: each use gives the types of nvml.h, and buffers as long as the length that it
        // passes.
        NVML.as_ref().and_then(|library| unsafe {
            Some(library.get::<unsafe extern "C" fn($($kind),*) -> c_int>($name).ok()?($($argument),*))
        })
    };
}

/// What a program can run on: a whole card, or one MIG instance of it.
#[derive(Debug, Clone)]
pub(super) struct GpuPartition {
    /// Has the processes.
    pub device: Device,
    /// Has the clocks. It is `device` without MIG.
    pub card: Device,
    pub gpu: Gpu,
}

/// All of the machine's, in NVML's order, which is that of the PCI bus. Empty without a driver.
pub(super) fn list_partitions() -> Vec<GpuPartition> {
    let mut card_count = 0;
    call!("nvmlDeviceGetCount_v2", &mut card_count => *mut u32);
    let list_on_card = |card: Device| {
        let instances = Some(card.list_mig_instances()).filter(|instances| !instances.is_empty());
        let devices = instances.unwrap_or(vec![card]).into_iter();
        devices.filter_map(move |device| {
            Some(GpuPartition {
                device,
                card,
                gpu: device.describe(card)?,
            })
        })
    };
    (0..card_count)
        .filter_map(Device::open)
        .flat_map(list_on_card)
        .collect()
}

/// An `nvmlDevice_t`: a handle that any thread may use.
#[derive(Debug, Clone, Copy)]
#[repr(transparent)]
pub(super) struct Device(usize);

/// `nvmlProcessInfo_v2_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Process {
    pid: u32,
    memory: u64,
    instances: [u32; 2],
}

/// `nvmlProcessUtilizationSample_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Utilisation {
    pid: u32,
    time: u64,
    multiprocessors: u32,
    memory_and_video: [u32; 3],
}

impl Device {
    fn open(index: u32) -> Option<Device> {
        let mut device = Device(0);
        (call!("nvmlDeviceGetHandleByIndex_v2", index => u32, &mut device => *mut Device)? == 0)
            .then_some(device)
    }

    fn list_mig_instances(self) -> Vec<Device> {
        let mut slot_count = 0;
        call!("nvmlDeviceGetMaxMigDeviceCount", self => Device, &mut slot_count => *mut u32);
        let open_instance = |index: u32| {
            let mut instance = Device(0);
            let status = call!("nvmlDeviceGetMigDeviceHandleByIndex", self => Device, index => u32, &mut instance => *mut Device);
            (status? == 0).then_some(instance)
        };
        (0..slot_count).filter_map(open_instance).collect()
    }

    /// A MIG instance has a name and a UUID of its own, and the compute capability of its `card`.
    fn describe(self, card: Device) -> Option<Gpu> {
        const SIZE: u32 = 96;
        let ([mut name, mut uuid, mut driver], [mut major, mut minor, mut cuda]) =
            ([[0; SIZE as usize]; 3], [0; 3]);
        call!("nvmlDeviceGetName", self => Device, name.as_mut_ptr() => *mut u8, SIZE => u32);
        call!("nvmlDeviceGetUUID", self => Device, uuid.as_mut_ptr() => *mut u8, SIZE => u32);
        call!("nvmlSystemGetDriverVersion", driver.as_mut_ptr() => *mut u8, SIZE => u32);
        call!("nvmlSystemGetCudaDriverVersion_v2", &mut cuda => *mut c_int);
        call!("nvmlDeviceGetCudaComputeCapability", card => Device, &mut major => *mut c_int, &mut minor => *mut c_int);
        let text = |bytes: &[u8]| {
            Some(
                CStr::from_bytes_until_nul(bytes)
                    .ok()?
                    .to_string_lossy()
                    .into_owned(),
            )
        };
        let arch = format!("sm_{major}{minor}");
        let cuda = format!("{}.{}", cuda / 1000, cuda % 1000 / 10);
        (major > 0).then_some(Gpu {
            name: text(&name)?,
            uuid: text(&uuid)?,
            arch,
            driver: text(&driver)?,
            cuda,
        })
    }

    /// The `nvmlClocksEventReason` bits.
    pub(crate) fn get_clock_reasons(self) -> u64 {
        let mut reasons = 0;
        call!("nvmlDeviceGetCurrentClocksEventReasons", self => Device, &mut reasons => *mut u64)
            .or_else(|| call!("nvmlDeviceGetCurrentClocksThrottleReasons", self => Device, &mut reasons => *mut u64));
        reasons
    }

    pub(crate) fn get_clock_megahertz(self) -> u32 {
        let mut clock = 0;
        call!("nvmlDeviceGetClockInfo", self => Device, CLOCK_SM => c_int, &mut clock => *mut u32);
        clock
    }

    /// Those that hold a CUDA context; for a MIG instance, on that instance. In a container the ids
    /// may be the host's.
    pub(crate) fn list_processes(self) -> BTreeSet<u32> {
        let mut list = [Process::default(); 256];
        let mut count = list.len() as u32;
        let status = call!("nvmlDeviceGetComputeRunningProcesses_v3",
            self => Device, &mut count => *mut u32, list.as_mut_ptr() => *mut Process);
        list.iter()
            .take(if status == Some(0) { count as usize } else { 0 })
            .map(|process| process.pid)
            .collect()
    }

    /// Those that ran kernels since a time in microseconds of the Unix epoch; `None` where the card
    /// cannot tell.
    pub(crate) fn list_busy_processes(self, since: u64) -> Option<BTreeSet<u32>> {
        let mut list = vec![Utilisation::default(); 4096];
        let mut count = list.len() as u32;
        let status = call!("nvmlDeviceGetProcessUtilization",
            self => Device, list.as_mut_ptr() => *mut Utilisation, &mut count => *mut u32, since => u64)?;
        let busy = list
            .iter()
            .filter(|sample| sample.multiprocessors > 0)
            .map(|sample| sample.pid);
        [0, NOT_FOUND].contains(&status).then(|| busy.collect())
    }
}
