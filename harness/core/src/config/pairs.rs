//! Selects the pairs of cells to compare.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use itertools::Itertools;

use super::Cell;
use super::cells::FIXED_AXES;
use crate::model::{Axis, Family};

/// Two cells to compare, as indices into a list of cells.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CellPair {
    pub baseline: usize,
    pub candidate: usize,
    /// The axis on which the two differ.
    pub axis: Axis,
}

/// Returns the pairs of `cells` to compare, sorted by candidate.
///
/// Each cell is compared with the first cell that differs from it on one axis only, and with the
/// previous version of its compiler. `get_release` returns a cell's compiler family and version, if
/// known. Cells with different `args` are never compared.
pub fn select_cell_pairs<V: AsRef<str>>(
    cells: &[Cell],
    get_release: impl Fn(&Cell) -> Option<(Family, V)>,
) -> Vec<CellPair> {
    let mut pairs = Vec::new();
    for (key, axis) in [
        ("toolchain", Axis::Toolchain),
        ("flags", Axis::Flags),
        ("pipeline", Axis::Pipeline),
        ("env", Axis::Env),
    ] {
        for group in group_cells(cells, |name| name != key && FIXED_AXES.contains(&name)) {
            pairs.extend(pair_with_baselines(cells, &group, key, axis));
        }
    }
    for group in group_cells(cells, |name| name != "toolchain") {
        pairs.extend(pair_consecutive_releases(cells, &group, &get_release));
    }
    let sweep_names = cells
        .iter()
        .flat_map(Cell::iter_sweeps)
        .map(|(name, _)| name);
    for sweep_name in sweep_names.unique() {
        for group in group_cells(cells, |name| name != sweep_name) {
            pairs.extend(pair_with_first_sweep_value(cells, &group));
        }
    }
    let mut seen_pairs = HashSet::new();
    pairs.retain(
        |&CellPair {
             baseline,
             candidate,
             ..
         }| {
            let unordered_pair = (baseline.min(candidate), baseline.max(candidate));
            cells[baseline].args == cells[candidate].args && seen_pairs.insert(unordered_pair)
        },
    );
    pairs.sort_by_key(|pair| (pair.candidate, pair.baseline));
    pairs
}

/// Groups the indices of each workload's cells that have equal entries on the axes for which
/// `is_fixed_axis` is true.
fn group_cells(cells: &[Cell], is_fixed_axis: impl Fn(&str) -> bool) -> Vec<Vec<usize>> {
    let mut groups: IndexMap<_, Vec<usize>> = IndexMap::new();
    for (index, cell) in cells.iter().enumerate() {
        let fixed_entries: Vec<_> = cell
            .axes
            .iter()
            .filter(|(name, _)| is_fixed_axis(name))
            .collect();
        groups
            .entry((&cell.workload.name, fixed_entries))
            .or_default()
            .push(index);
    }
    groups.into_values().collect()
}

/// Pairs each cell of `group` with the group's first entry on the axis named `key`, at equal values
/// of the sweeps that both use.
fn pair_with_baselines(cells: &[Cell], group: &[usize], key: &str, axis: Axis) -> Vec<CellPair> {
    let first_cell = &cells[group[0]];
    let mut baselines_by_sweep_values = HashMap::new();
    let mut pairs = Vec::new();
    for &candidate in group {
        let entries = &cells[candidate].axes;
        let sweep_values = first_cell
            .iter_sweeps()
            .map(|(name, value)| entries.get(name).unwrap_or(value))
            .collect_vec();
        let baseline = *baselines_by_sweep_values
            .entry(sweep_values)
            .or_insert(candidate);
        if cells[baseline].axes.get(key) != entries.get(key) {
            pairs.push(CellPair {
                baseline,
                candidate,
                axis,
            });
        }
    }
    pairs
}

/// Pairs each cell of `group` with the one that has the previous version of the same compiler.
fn pair_consecutive_releases<V: AsRef<str>>(
    cells: &[Cell],
    group: &[usize],
    get_release: impl Fn(&Cell) -> Option<(Family, V)>,
) -> Vec<CellPair> {
    #[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
    struct CellRelease {
        family: Family,
        version: Vec<u64>,
        cell_index: usize,
    }

    let releases = group.iter().filter_map(|&cell_index| {
        let (family, version) = get_release(&cells[cell_index])?;
        Some(CellRelease {
            family,
            version: parse_version_key(version.as_ref()),
            cell_index,
        })
    });
    releases
        .sorted()
        .tuple_windows()
        .filter(|(old, new)| old.family == new.family && old.version != new.version)
        .map(|(old, new)| CellPair {
            baseline: old.cell_index,
            candidate: new.cell_index,
            axis: Axis::Toolchain,
        })
        .collect()
}

/// Pairs the first cell of `group`, whose cells differ only in one sweep, with each of the others.
fn pair_with_first_sweep_value(cells: &[Cell], group: &[usize]) -> Vec<CellPair> {
    let baseline = group[0];
    let mut pairs = Vec::new();
    for &candidate in &group[1..] {
        let axis = if cells[candidate].flags == cells[baseline].flags {
            Axis::Env
        } else {
            Axis::Flags
        };
        pairs.push(CellPair {
            baseline,
            candidate,
            axis,
        });
    }
    pairs
}

/// Parses the numbers in `version` into a sort key, so that 12.10 sorts after 12.9.
pub fn parse_version_key(version: &str) -> Vec<u64> {
    version
        .split(|c: char| !c.is_ascii_digit())
        .filter_map(|digits| digits.parse().ok())
        .collect()
}
