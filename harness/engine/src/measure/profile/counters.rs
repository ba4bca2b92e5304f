//! Counts events over one run of a command, with its threads and descendants.

use perf_event::events::{Cache, CacheId, CacheOp, CacheResult, Event, Hardware, Software};
use perf_event::{Builder, Counter};
use perfbisect_core::model::Figures;
use perfbisect_system::process::Command;
use perfbisect_system::{Result, Runtime};

use crate::measure::{Runner, WorkloadCommand};

/// The kernel's own counts always, and the processor's where it has counters.
pub(crate) fn count_events(runner: &Runner, workload: &WorkloadCommand) -> Result<Figures> {
    count_command_events(runner, &workload.command)
}

/// The names of the events that this machine can count.
pub(crate) fn list_available_events(runtime: &Runtime) -> Result<Vec<String>> {
    let figures = count_command_events(&Runner::without_lock(runtime), &Command::shell("true"))?;
    Ok(figures.into_keys().collect())
}

fn count_command_events(runner: &Runner, command: &Command) -> Result<Figures> {
    let (_, counters) = runner.run_watched(command, open_counters)?;
    let mut figures = Figures::new();
    for (name, mut counter) in counters {
        // With more events than the processor has counters, each counts for a part of the run.
        let reading = counter.read_count_and_time()?;
        if reading.time_running > 0 {
            let count =
                reading.count as f64 * reading.time_enabled as f64 / reading.time_running as f64;
            figures.insert(name.into(), count.round());
        }
    }
    Ok(figures)
}

fn open_counters(parent: i32) -> Result<Vec<(&'static str, Counter)>> {
    fn create_builder(event: impl Event, parent: i32) -> Builder<'static> {
        let mut builder = Builder::new(event);
        builder
            .observe_pid(parent)
            .inherit(true)
            .enabled(false)
            .enable_on_exec(true);
        builder
    }
    let misses = |cache_id| Cache {
        which: cache_id,
        operation: CacheOp::READ,
        result: CacheResult::MISS,
    };
    let faults = create_builder(Software::PAGE_FAULTS, parent)
        .build()
        .map_err(super::to_perf_event_error)?;
    let optional = [
        // These two events occur in kernel mode, which requires privileges to observe.
        (
            "context_switches",
            create_builder(Software::CONTEXT_SWITCHES, parent)
                .include_kernel()
                .build(),
        ),
        (
            "cpu_migrations",
            create_builder(Software::CPU_MIGRATIONS, parent)
                .include_kernel()
                .build(),
        ),
        (
            "instructions",
            create_builder(Hardware::INSTRUCTIONS, parent).build(),
        ),
        (
            "cycles",
            create_builder(Hardware::CPU_CYCLES, parent).build(),
        ),
        (
            "branches",
            create_builder(Hardware::BRANCH_INSTRUCTIONS, parent).build(),
        ),
        (
            "branch_misses",
            create_builder(Hardware::BRANCH_MISSES, parent).build(),
        ),
        (
            "cache_misses",
            create_builder(Hardware::CACHE_MISSES, parent).build(),
        ),
        (
            "l1d_misses",
            create_builder(misses(CacheId::L1D), parent).build(),
        ),
    ];
    let optional = optional
        .into_iter()
        .filter_map(|(name, counter)| Some((name, counter.ok()?)));
    Ok(std::iter::once(("page_faults", faults))
        .chain(optional)
        .collect())
}
