//! Where a program spends its CPU time, and what the processor counted while it ran.

mod callgrind;
mod counters;
mod foreign;
mod functions;
mod hot;
mod sampler;
mod slowed;
mod symbols;

pub(crate) use callgrind::{count_instructions, simulate_branches};
pub(crate) use counters::{count_events, list_available_events};
pub(crate) use foreign::{MIN_FOREIGN_SECONDS, describe_foreign_time};
pub(crate) use functions::profile_functions;
pub(crate) use hot::{HotFunction, find_hot_functions};
use perfbisect_system::Error;
pub(crate) use slowed::{ProfilePair, SlowedFunction};
pub(crate) use symbols::{CodeLocation, DebugInfo, SourceFrame};

/// Describes a failure to open perf events, with a hint on how to permit them.
fn to_perf_event_error(error: std::io::Error) -> Error {
    let perf_error = Error::unfinished(format!("the kernel refuses perf events: {error}"));
    perf_error.hint(
        "set kernel.perf_event_paranoid to 2 or less; in a container, add the capability PERFMON",
    )
}
