//! Loads and stores the anchors and the points of series, and compares stored runs.
//!
//! The rules are in [`perfbisect_core::history`], and the queries are in the store.

mod accept;
mod anchors;
mod compare_runs;
mod inputs;
mod launch;
mod points;

pub(crate) use accept::{advance_anchors, restore_anchor};
pub(crate) use anchors::RunAnchors;
pub use compare_runs::{CompareRunsRequest, compare_runs};
use indexmap::IndexMap;
use perfbisect_core::history::CellKey;
use perfbisect_core::model::{CellResult, Machine, Run};
use perfbisect_system::secrets;
pub(crate) use points::record_imported;

pub fn get_cell_key(run: &Run, cell: &CellResult) -> CellKey {
    compute_cell_key(
        &run.suite,
        &cell.workload,
        &cell.axes,
        cell.machine.as_ref().unwrap_or(&run.machine),
    )
}

fn compute_cell_key(
    suite: &str,
    workload: &str,
    axes: &IndexMap<String, String>,
    machine: &Machine,
) -> CellKey {
    // A stored run has redacted axes, and must produce the same key.
    let redacted_axes = axes
        .iter()
        .map(|(axis, name)| (axis.clone(), secrets::redact_text(name).into_owned()))
        .collect();
    CellKey::new(suite, workload, &redacted_axes, machine)
}
