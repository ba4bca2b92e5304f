//! What a run adds to a series, and the key under which the series is stored.

use indexmap::IndexMap;
use itertools::Itertools;

use super::{Anchor, PointSetting, SeriesDescriptor, SeriesPoint};
use crate::model::{CellResult, Digest, Machine, MetricDirection, Quantity, Run, Thresholds};

/// Together with a quantity, identifies a series.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CellKey {
    pub digest: String,
    pub hardware: String,
}

impl CellKey {
    pub fn new(
        suite: &str,
        workload: &str,
        axes: &IndexMap<String, String>,
        machine: &Machine,
    ) -> CellKey {
        CellKey {
            digest: Digest::from_json(&(suite, workload, axes)).to_short_hex(),
            hardware: describe_hardware(machine),
        }
    }
}

/// Omits the driver, the kernel and the host name, whose changes must not end a series.
fn describe_hardware(machine: &Machine) -> String {
    let processor = if machine.cpu.is_empty() {
        &machine.host
    } else {
        &machine.cpu
    };
    machine
        .gpus
        .iter()
        .map(|gpu| &gpu.name)
        .unique()
        .chain([processor])
        .filter(|name| !name.is_empty())
        .join(", ")
}

pub fn select_threshold(thresholds: Thresholds, quantity: &Quantity) -> f64 {
    if quantity.scope_kind.is_on_gpu() {
        thresholds.kernel
    } else {
        thresholds.program
    }
}

impl SeriesDescriptor {
    pub fn new(
        run: &Run,
        cell: &CellResult,
        quantity: &Quantity,
        better: MetricDirection,
        thresholds: Thresholds,
    ) -> SeriesDescriptor {
        SeriesDescriptor {
            suite: run.suite.clone(),
            workload: cell.workload.clone(),
            label: cell.label.clone(),
            quantity: quantity.clone(),
            machine: describe_hardware(cell.machine.as_ref().unwrap_or(&run.machine)),
            better,
            threshold: select_threshold(thresholds, quantity),
        }
    }
}

pub enum AnchorChange {
    Keep,
    Remove,
    Set(Box<Anchor>),
}

/// What a run adds to one series.
pub struct SeriesUpdate {
    pub cell: CellKey,
    pub name: SeriesDescriptor,
    /// `None` for a quantity that no longer exists or was not measured.
    pub point: Option<SeriesPoint>,
    pub setting: PointSetting,
    pub anchor: AnchorChange,
}

impl SeriesUpdate {
    /// An unpaired point of `value`, which leaves the anchor unchanged.
    pub fn new(
        run: &Run,
        cell: &CellResult,
        key: CellKey,
        name: SeriesDescriptor,
        value: Option<f64>,
    ) -> SeriesUpdate {
        let point = value
            .filter(|value| value.is_finite())
            .map(|value| SeriesPoint {
                time: run.started,
                run: run.run,
                value,
                ..SeriesPoint::default()
            });
        let setting = PointSetting {
            toolchain: cell.toolchain.clone(),
            commit: cell.commit.clone(),
            machine: cell.machine.as_ref().unwrap_or(&run.machine).to_string(),
        };
        SeriesUpdate {
            cell: key,
            name,
            point,
            setting,
            anchor: AnchorChange::Keep,
        }
    }
}
