//! Replays one launch with each build's code, on the same memory contents.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use super::device::{Handle, LaunchParameters, ReplayDevice};
use super::log::{LaunchTimes, ReplayEnd};
use super::memory::MemorySnapshot;
use super::plan::ReplayRequest;
use crate::cupti::Cupti;
use crate::record::RecordFile;

const CHECKSUM_PTX: &str = concat!(include_str!("checksum.ptx"), "\0");

pub(super) struct LaunchReplayer {
    /// The time that all replays have taken so far.
    pub elapsed: Duration,
    device: ReplayDevice,
    cupti: &'static Cupti,
    record: &'static RecordFile,
    /// By path.
    modules: HashMap<String, LoadedModule>,
}

/// A module and its image, which both stay loaded until the process exits.
struct LoadedModule {
    handle: Handle,
    _image: Vec<u8>,
}

/// The program's launch with one build's kernel substituted.
struct BuildLaunch {
    parameters: LaunchParameters,
    times: LaunchTimes,
}

impl LaunchReplayer {
    pub(super) fn new(
        cupti: &'static Cupti,
        record: &'static RecordFile,
    ) -> Result<LaunchReplayer, String> {
        Ok(LaunchReplayer {
            elapsed: Duration::ZERO,
            device: ReplayDevice::open()?,
            cupti,
            record,
            modules: HashMap::new(),
        })
    }

    /// Times `launch` with each build of `request`, then restores `allocations` (sizes by address).
    pub(super) fn replay_launch(
        &mut self,
        context: Handle,
        launch: LaunchParameters,
        request: &ReplayRequest,
        allocations: &BTreeMap<Handle, usize>,
    ) -> Result<Vec<LaunchTimes>, ReplayEnd> {
        self.device
            .set_current_context(context)
            .map_err(ReplayEnd::from_driver_error)?;
        self.device
            .synchronize_context()
            .map_err(ReplayEnd::from_driver_error)?;
        let mut launches = self.load_builds(launch, request);
        let checksum_kernel = self
            .load_function("", "checksum", || Some(CHECKSUM_PTX.into()))
            .ok_or_else(|| ReplayEnd::from_refusal("the driver cannot compile PTX"))?;

        let started = Instant::now();
        let mut snapshot = MemorySnapshot::new(&self.device, checksum_kernel, allocations)
            .map_err(|error| ReplayEnd::Refused(format!("its memory cannot be copied: {error}")))?;
        let measure_result = self.measure_launches(&mut launches, request, &mut snapshot);
        // The program continues after a failed replay too, so its memory is always restored.
        let restore_result = snapshot.restore_and_free();
        self.elapsed += started.elapsed();
        measure_result?;
        restore_result.map_err(ReplayEnd::from_driver_error)?;
        Ok(launches.into_iter().map(|launch| launch.times).collect())
    }

    /// Skips the builds whose kernel cannot be loaded.
    fn load_builds(
        &mut self,
        launch: LaunchParameters,
        request: &ReplayRequest,
    ) -> Vec<BuildLaunch> {
        let mut launches = Vec::new();
        for source in &request.sources {
            let read_image = || std::fs::read(&source.cubin).ok();
            let Some(function) = self.load_function(&source.cubin, &source.symbol, read_image)
            else {
                continue;
            };
            launches.push(BuildLaunch {
                parameters: LaunchParameters { function, ..launch },
                times: LaunchTimes {
                    number: request.number,
                    build: source.build,
                    checksum: None,
                    in_program_nanoseconds: Vec::new(),
                    cold_nanoseconds: Vec::new(),
                },
            });
        }
        launches
    }

    fn measure_launches(
        &self,
        launches: &mut [BuildLaunch],
        request: &ReplayRequest,
        snapshot: &mut MemorySnapshot,
    ) -> Result<(), ReplayEnd> {
        self.compute_checksums(launches, snapshot)?;
        self.time_launches(launches, request, snapshot)
    }

    /// Warms up each build's code, and records the checksum of its output.
    fn compute_checksums(
        &self,
        launches: &mut [BuildLaunch],
        snapshot: &mut MemorySnapshot,
    ) -> Result<(), ReplayEnd> {
        let mut launch_and_checksum = |launch: &BuildLaunch| {
            self.launch_from_snapshot(launch, snapshot)?;
            snapshot
                .compute_checksum()
                .map_err(ReplayEnd::from_driver_error)
        };
        for launch in launches.iter_mut() {
            launch.times.checksum = Some(launch_and_checksum(launch)?);
        }
        let checksums_agree = launches
            .iter()
            .all(|launch| launch.times.checksum == launches[0].times.checksum);
        if checksums_agree {
            return Ok(());
        }
        // Atomic operations may execute in a different order in each launch, which is not a
        // difference between the builds.
        for launch in launches {
            if launch.times.checksum != Some(launch_and_checksum(launch)?) {
                launch.times.checksum = None;
            }
        }
        Ok(())
    }

    /// Times the launches through CUPTI, as in a whole run.
    fn time_launches(
        &self,
        launches: &mut [BuildLaunch],
        request: &ReplayRequest,
        snapshot: &MemorySnapshot,
    ) -> Result<(), ReplayEnd> {
        let launches_per_sample = if request.is_warm { 2 } else { 1 };
        let sample_order = shuffle_builds(launches.len(), request.repeat_count);
        // One extra launch is discarded, so that the first timed launch is not the only one to
        // follow the checksum kernel.
        let mut launch_order = Vec::from_iter(sample_order.first().copied());
        for &index in &sample_order {
            launch_order.extend(std::iter::repeat_n(index, launches_per_sample));
        }

        self.cupti.flush().map_err(ReplayEnd::from_driver_error)?;
        self.record.lock_totals().timeline = Some(Vec::new());
        let launch_result = launch_order
            .iter()
            .try_for_each(|&index| self.launch_from_snapshot(&launches[index], snapshot));
        let flush_result = self.cupti.flush();
        let mut timeline = self
            .record
            .lock_totals()
            .timeline
            .take()
            .unwrap_or_default();
        launch_result?;
        flush_result.map_err(ReplayEnd::from_driver_error)?;
        if timeline.len() != 1 + sample_order.len() * launches_per_sample {
            return Err(ReplayEnd::from_refusal("not every launch was timed"));
        }

        timeline.sort_unstable();
        let samples = timeline[1..].chunks(launches_per_sample);
        for (index, sample) in sample_order.into_iter().zip(samples) {
            let times = &mut launches[index].times;
            times.cold_nanoseconds.push(sample[0].nanoseconds);
            times
                .in_program_nanoseconds
                .push(sample[launches_per_sample - 1].nanoseconds);
        }
        Ok(())
    }

    fn launch_from_snapshot(
        &self,
        launch: &BuildLaunch,
        snapshot: &MemorySnapshot,
    ) -> Result<(), ReplayEnd> {
        snapshot
            .undo_writes()
            .map_err(ReplayEnd::from_driver_error)?;
        let to_fault = |error| ReplayEnd::Fault {
            number: launch.times.number,
            build: launch.times.build,
            error,
        };
        // SAFETY: the plan has only kernels with the same parameter layout as the program's kernel,
        // and the program's thread is blocked.
        unsafe { self.device.launch_kernel(&launch.parameters) }.map_err(to_fault)?;
        self.device.synchronize_context().map_err(to_fault)
    }

    fn load_function(
        &mut self,
        path: &str,
        symbol: &str,
        read_image: impl FnOnce() -> Option<Vec<u8>>,
    ) -> Option<Handle> {
        if !self.modules.contains_key(path) {
            let image = read_image()?;
            let handle = self.device.load_module(&image).ok()?;
            self.modules.insert(
                path.into(),
                LoadedModule {
                    handle,
                    _image: image,
                },
            );
        }
        self.device
            .get_function(self.modules[path].handle, symbol)
            .ok()
    }
}

/// Concatenates `round_count` random permutations of `0..build_count`.
fn shuffle_builds(build_count: usize, round_count: usize) -> Vec<usize> {
    let mut order = Vec::new();
    for _ in 0..round_count {
        let hasher = RandomState::new();
        let mut round = Vec::from_iter(0..build_count);
        round.sort_by_key(|index| hasher.hash_one(index));
        order.extend(round);
    }
    order
}
