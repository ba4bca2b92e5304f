//! The one place that starts workloads.

use std::sync::OnceLock;

use perfbisect_system::lock::{self, LockGuard};
use perfbisect_system::process::{Command, ProcessOutput};
use perfbisect_system::{Result, Runtime};

use super::WorkloadCommand;
use crate::gpu::GpuProbe;

/// Holds the machine's lock for its lifetime, and counts each run in the runtime's cost.
pub(crate) struct Runner<'a> {
    runtime: &'a Runtime,
    probe: OnceLock<Result<GpuProbe>>,
    _lock: Option<LockGuard>,
}

impl<'a> Runner<'a> {
    /// Waits until nothing else measures or compiles on this machine.
    pub(crate) fn acquire(runtime: &'a Runtime) -> Result<Runner<'a>> {
        let lock = lock::acquire_measurement_lock(runtime)?;
        Ok(Runner::new(runtime, Some(lock)))
    }

    /// For runs whose time does not matter, such as training and simulation. They may overlap with
    /// builds, but not with measurements.
    pub(crate) fn acquire_shared(runtime: &'a Runtime) -> Result<Runner<'a>> {
        let lock = lock::acquire_compile_lock(runtime)?;
        Ok(Runner::new(runtime, Some(lock)))
    }

    /// For a trivial command that only tests a capability of the machine.
    pub(super) fn without_lock(runtime: &'a Runtime) -> Runner<'a> {
        Runner::new(runtime, None)
    }

    fn new(runtime: &'a Runtime, lock: Option<LockGuard>) -> Runner<'a> {
        Runner {
            runtime,
            probe: OnceLock::new(),
            _lock: lock,
        }
    }

    pub(crate) fn runtime(&self) -> &'a Runtime {
        self.runtime
    }

    /// Runs `workload` once, without interpreting its exit status or its output.
    pub(crate) fn run_workload(&self, workload: &WorkloadCommand) -> Result<ProcessOutput> {
        self.run_command(&workload.command)
    }

    pub(super) fn run_command(&self, command: &Command) -> Result<ProcessOutput> {
        self.count_execution();
        self.runtime.run_supervised(command)
    }

    /// `before_start` receives the id of the process that will start `command`, and can attach
    /// inherited perf events to it.
    pub(super) fn run_watched<T>(
        &self,
        command: &Command,
        before_start: impl FnOnce(i32) -> Result<T>,
    ) -> Result<(ProcessOutput, T)> {
        let result = self
            .runtime
            .run_supervised_with_hook(command, before_start)?;
        self.count_execution();
        Ok(result)
    }

    /// The GPU probe, which is prepared on first use.
    pub(super) fn get_probe(&self) -> Result<&GpuProbe> {
        let probe = self.probe.get_or_init(|| GpuProbe::new(self.runtime));
        probe.as_ref().map_err(Clone::clone)
    }

    fn count_execution(&self) {
        self.runtime.update_cost(|cost| cost.executions += 1);
    }
}
