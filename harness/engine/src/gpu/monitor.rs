//! Detects what invalidates a GPU's times: throttled clocks, and other processes.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use perfbisect_core::cuda::KernelRun;
use perfbisect_core::stats::median;

use super::devices;
use super::nvml::{self, GpuPartition};

/// Short enough to observe a context, which lasts at least 100 ms.
const POLL_INTERVAL: Duration = Duration::from_millis(25);
const POWER_CAP: u64 = 0x4;
/// The hardware slowdowns and the driver's thermal slowdown. Idle and application clocks are not
/// disturbances.
const SLOWDOWN_REASONS: u64 = 0x8 | 0x20 | 0x40 | 0x80;
/// Many GPUs run at their power cap continuously. It counts only if the clock falls below this
/// fraction of its median.
const MIN_CLOCK_RATIO: f64 = 0.85;

/// Polls all GPUs and MIG instances from a thread until it is dropped, since a workload may choose
/// any of them.
pub(crate) struct GpuMonitor(Arc<Mutex<Vec<(GpuPartition, DeviceState)>>>);

impl GpuMonitor {
    /// Call it while no workload runs. Without a driver it never reports anything.
    pub(crate) fn start() -> GpuMonitor {
        let start_state = |partition: GpuPartition| {
            let state = DeviceState {
                other_processes: partition.device.list_processes(),
                since: get_unix_microseconds(),
                ..DeviceState::default()
            };
            (partition, state)
        };
        let states = Arc::new(Mutex::new(
            nvml::list_partitions()
                .into_iter()
                .map(start_state)
                .collect::<Vec<_>>(),
        ));
        let weak_states = Arc::downgrade(&states);
        std::thread::spawn(move || {
            while let Some(states) = weak_states.upgrade() {
                for (GpuPartition { device, card, .. }, state) in
                    states.lock().iter_mut().flat_map(|guard| guard.iter_mut())
                {
                    state.add_reading(
                        device.list_processes(),
                        card.get_clock_reasons(),
                        card.get_clock_megahertz(),
                    );
                }
                std::thread::sleep(POLL_INTERVAL);
            }
        });
        GpuMonitor(states)
    }

    /// What disturbed the GPUs that `run` used since the last call. Call it after the run has
    /// ended: a process that still holds a context is then not the workload, whatever the PID
    /// namespace.
    pub(crate) fn find_disturbance(&self, run: Option<&KernelRun>) -> Option<String> {
        let mut states = self.0.lock().ok()?;
        let was_used = |partition: &GpuPartition| {
            run.is_some_and(|run| devices::was_used(&partition.gpu, run))
        };
        let is_known = states.iter().any(|(partition, _)| was_used(partition));
        let finish_interval = |(partition, state): &mut (GpuPartition, DeviceState)| {
            let since = std::mem::replace(&mut state.since, get_unix_microseconds());
            let report = state.finish_interval(partition.device.list_processes(), || {
                partition.device.list_busy_processes(since)
            });
            IntervalReport {
                was_used: if is_known {
                    was_used(partition)
                } else {
                    report.was_used
                },
                ..report
            }
        };
        select_disturbance(states.iter_mut().map(finish_interval).collect())
    }
}

fn get_unix_microseconds() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_micros() as u64
}

/// Only the GPUs that the workload used count; all of them count if its processes are not visible.
fn select_disturbance(reports: Vec<IntervalReport>) -> Option<String> {
    let any_used = reports.iter().any(|report| report.was_used);
    reports
        .into_iter()
        .filter(|report| report.was_used || !any_used)
        .find_map(|report| report.disturbance)
}

#[derive(Default)]
struct DeviceState {
    /// The start of this run, in microseconds since the Unix epoch.
    since: u64,
    /// The processes that existed before this run. `seen_processes` are all that were observed
    /// during it.
    other_processes: BTreeSet<u32>,
    seen_processes: BTreeSet<u32>,
    clock_reasons: u64,
    /// This run's clock readings in MHz, excluding idle ones.
    clock_sum: f64,
    clock_count: u32,
    /// The mean clocks of earlier runs.
    previous_clocks: Vec<f64>,
}

struct IntervalReport {
    was_used: bool,
    disturbance: Option<String>,
}

impl DeviceState {
    fn add_reading(&mut self, processes: BTreeSet<u32>, clock_reasons: u64, megahertz: u32) {
        const IDLE: u64 = 0x1;
        self.seen_processes.extend(processes);
        self.clock_reasons |= clock_reasons;
        if clock_reasons & IDLE == 0 {
            self.clock_sum += f64::from(megahertz);
            self.clock_count += 1;
        }
    }

    fn finish_interval(
        &mut self,
        remaining: BTreeSet<u32>,
        busy: impl FnOnce() -> Option<BTreeSet<u32>>,
    ) -> IntervalReport {
        let other_processes = &self.other_processes | &remaining;
        let was_used = !self.seen_processes.is_subset(&other_processes);
        let clock = (self.clock_count > 0).then(|| self.clock_sum / f64::from(self.clock_count));
        let is_clock_low = clock.is_some_and(|clock| {
            !self.previous_clocks.is_empty()
                && clock < MIN_CLOCK_RATIO * median(&self.previous_clocks)
        });
        // An idle context, such as a notebook's, does not disturb the run.
        let busy = if other_processes.is_empty() {
            other_processes
        } else {
            busy().map_or(other_processes.clone(), |busy| &busy & &other_processes)
        };
        let disturbance = if !busy.is_empty() {
            Some("another process used the GPU".into())
        } else if self.clock_reasons & SLOWDOWN_REASONS != 0 {
            Some("the GPU was throttled for heat or by its power supply".into())
        } else if is_clock_low && self.clock_reasons & POWER_CAP != 0 {
            Some("the GPU was throttled by its power cap".into())
        } else {
            None
        };
        self.previous_clocks.extend(clock);
        *self = DeviceState {
            since: self.since,
            other_processes: remaining,
            previous_clocks: std::mem::take(&mut self.previous_clocks),
            ..DeviceState::default()
        };
        IntervalReport {
            was_used,
            disturbance,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORKLOAD_PID: u32 = 1207;

    fn simulate_run(state: &mut DeviceState, clock_reasons: u64, megahertz: u32) -> Option<String> {
        state.add_reading([].into(), 0x1, 345);
        state.add_reading([WORKLOAD_PID].into(), clock_reasons, megahertz);
        state.finish_interval([].into(), || None).disturbance
    }

    #[test]
    fn power_cap_disturbs_only_if_the_clock_drops() {
        let mut state = DeviceState::default();
        assert_eq!(
            [1100, 1080, 1020].map(|clock| simulate_run(&mut state, POWER_CAP, clock)),
            [None, None, None]
        );
        assert!(
            simulate_run(&mut state, POWER_CAP, 700)
                .unwrap()
                .contains("power cap")
        );
        assert!(
            simulate_run(&mut state, 0x20, 1100)
                .unwrap()
                .contains("heat")
        );
        assert_eq!(simulate_run(&mut state, 0, 1100), None);
    }

    #[test]
    fn another_process_disturbs_unless_it_is_known_to_be_idle() {
        let is_disturbed = |busy: Option<BTreeSet<u32>>| {
            let mut state = DeviceState::default();
            state.add_reading([WORKLOAD_PID, 7].into(), 0, 1980);
            state
                .finish_interval([7].into(), || busy)
                .disturbance
                .is_some()
        };
        assert_eq!(
            [
                Some([WORKLOAD_PID, 7].into()),
                None,
                Some([WORKLOAD_PID].into())
            ]
            .map(is_disturbed),
            [true, true, false]
        );
    }

    #[test]
    fn busy_unused_gpu_is_ignored() {
        let report = |was_used, disturbance: Option<&str>| IntervalReport {
            was_used,
            disturbance: disturbance.map(Into::into),
        };
        assert_eq!(
            select_disturbance(vec![report(false, Some("busy")), report(true, None)]),
            None
        );
        assert!(
            select_disturbance(vec![report(false, Some("busy")), report(false, None)]).is_some()
        );
    }
}
