//! Matches the cells of two revisions of a suite.

use std::collections::HashMap;

use itertools::Itertools;

use super::Cell;
use crate::model::{BuildSteps, Variant, Workload};

/// For each of `new_cells`, the index of the same cell in `old_cells`.
///
/// Cells match if they have the same entry names, or else the same settings (a renamed entry). If
/// all entries of an axis were replaced by equally many, as in `[-O3]` to `[-O0]`, the entries
/// match by position.
pub fn match_cells(old_cells: &[Cell], new_cells: &[Cell]) -> Vec<Option<usize>> {
    let mut old_groups = group_by_workload(old_cells);
    let new_groups = group_by_workload(new_cells);
    let mut matches = vec![None; new_cells.len()];
    for new_group in &new_groups {
        let workload = &new_group[0].1.workload;
        let is_renamed = |old: &Workload| {
            has_same_program(old, workload)
                && new_groups
                    .iter()
                    .all(|group| group[0].1.workload.name != old.name)
        };
        let find_old_group = |is_match: &dyn Fn(&Workload) -> bool| {
            old_groups
                .iter()
                .position(|group| is_match(&group[0].1.workload))
        };
        let index = find_old_group(&|old| old.name == workload.name)
            .or_else(|| find_old_group(&is_renamed));
        if let Some(index) = index {
            match_workload_cells(&old_groups.remove(index), new_group, &mut matches);
        }
    }
    matches
}

/// Describes the differences in `run`, `args` and `env` between `old` and `new`, which change the
/// work that is timed.
pub fn describe_work_change(old: &Variant, new: &Variant) -> Option<String> {
    let mut changes = Vec::new();
    if old.workload.run != new.workload.run {
        changes.push(format!(
            "`run` changed from `{}` to `{}`",
            old.workload.run, new.workload.run
        ));
    }
    if old.args != new.args {
        changes.push(format!(
            "`args` changed from `{}` to `{}`",
            old.args.join(" "),
            new.args.join(" ")
        ));
    }
    // Values are omitted, since they may be secrets.
    let [old_env, new_env] = [old, new].map(|variant| {
        variant
            .workload
            .env
            .iter()
            .chain(&variant.env)
            .collect::<HashMap<_, _>>()
    });
    let names = old_env
        .keys()
        .chain(new_env.keys())
        .filter(|name| old_env.get(*name) != new_env.get(*name));
    let names = names.sorted().dedup().join(", ");
    if !names.is_empty() {
        changes.push(format!("`env` changed in {names}"));
    }
    (!changes.is_empty()).then(|| changes.join("; "))
}

/// A cell with its index in the suite's cells.
type IndexedCell<'a> = (usize, &'a Cell);

type CellPredicate<'a> = &'a dyn Fn(&Cell, &Cell) -> bool;

fn group_by_workload(cells: &[Cell]) -> Vec<Vec<IndexedCell<'_>>> {
    let groups = cells
        .iter()
        .enumerate()
        .chunk_by(|(_, cell)| &cell.workload.name);
    groups
        .into_iter()
        .map(|(_, group)| group.collect())
        .collect()
}

fn has_same_program(old: &Workload, new: &Workload) -> bool {
    // The default `run` of a `sources` workload follows its name.
    let has_same_run = old.run == new.run || matches!(new.build, BuildSteps::Sources(_));
    old.origin == new.origin && old.build == new.build && has_same_run
}

fn match_workload_cells(
    old_cells: &[IndexedCell],
    new_cells: &[IndexedCell],
    matches: &mut [Option<usize>],
) {
    let mut unmatched = old_cells.to_vec();
    let replacements = find_replaced_entries(old_cells, new_cells);
    let has_same_names = |old: &Cell, new: &Cell| old.axes == new.axes;
    let has_same_settings = |old: &Cell, new: &Cell| {
        (
            &old.toolchain,
            &old.flags,
            &old.pipeline,
            &old.args,
            &old.env,
        ) == (
            &new.toolchain,
            &new.flags,
            &new.pipeline,
            &new.args,
            &new.env,
        )
    };
    let has_replaced_names = |old: &Cell, new: &Cell| {
        old.axes.len() == new.axes.len()
            && new.axes.iter().all(|(axis, name)| {
                old.axes.get(axis) == Some(replacements.get(&(axis, name)).copied().unwrap_or(name))
            })
    };
    let criteria: [CellPredicate; _] = [&has_same_names, &has_same_settings, &has_replaced_names];
    for is_same_cell in criteria {
        for &(new_index, new) in new_cells {
            if matches[new_index].is_none()
                && let Some(index) = unmatched.iter().position(|(_, old)| is_same_cell(old, new))
            {
                matches[new_index] = Some(unmatched.remove(index).0);
            }
        }
    }
}

/// Maps an axis and a new entry name to the old name, for each axis whose entries were all replaced
/// by equally many.
fn find_replaced_entries<'a>(
    old_cells: &[IndexedCell<'a>],
    new_cells: &[IndexedCell<'a>],
) -> HashMap<(&'a String, &'a String), &'a String> {
    let mut replacements = HashMap::new();
    for axis in new_cells
        .iter()
        .flat_map(|(_, cell)| cell.axes.keys())
        .unique()
    {
        let [old_names, new_names] = [old_cells, new_cells].map(|cells| {
            cells
                .iter()
                .filter_map(|(_, cell)| cell.axes.get(axis))
                .unique()
                .collect_vec()
        });
        if old_names.len() == new_names.len()
            && new_names.iter().all(|name| !old_names.contains(name))
        {
            replacements.extend(
                new_names
                    .into_iter()
                    .map(|name| (axis, name))
                    .zip(old_names),
            );
        }
    }
    replacements
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Suite;

    fn match_suites(old: &str, new: &str) -> Vec<Option<usize>> {
        let [old, new] = [old, new].map(|text| {
            Suite::parse(text, "/p/perfbisect.yaml".as_ref())
                .unwrap()
                .expand_cells()
                .unwrap()
        });
        match_cells(&old, &new)
    }

    fn match_matrices(old: &str, new: &str) -> Vec<Option<usize>> {
        let [old, new] = [old, new]
            .map(|matrix| format!("workloads: [{{sources: [a.c]}}]\nmatrix: {{{matrix}}}"));
        match_suites(&old, &new)
    }

    #[test]
    fn entries_match_by_name_before_settings() {
        assert_eq!(
            match_matrices("flags: {a: -O1, b: -O2}", "flags: {b: -O1, a: -O2}"),
            [Some(1), Some(0)]
        );
    }

    #[test]
    fn renamed_entry_matches_by_settings() {
        assert_eq!(
            match_matrices("flags: {a: -O1, b: -O2}", "flags: {c: -O2, d: -O0, a: -O1}"),
            [Some(1), None, Some(0)]
        );
    }

    #[test]
    fn replaced_axis_matches_by_position() {
        assert_eq!(match_matrices("flags: [-O3]", "flags: [-O0]"), [Some(0)]);
        let [old, new] =
            ["gcc", "clang"].map(|name| format!("toolchains: [{name}], flags: [-O1, -O2]"));
        assert_eq!(match_matrices(&old, &new), [Some(0), Some(1)]);
    }

    #[test]
    fn added_entry_has_no_match() {
        assert_eq!(
            match_matrices("flags: [-O2, -O3]", "flags: [-O2, -O0]"),
            [Some(0), None]
        );
        assert_eq!(
            match_matrices("toolchains: [gcc]", "toolchains: [clang, gcc]"),
            [None, Some(0)]
        );
    }

    #[test]
    fn renamed_workload_matches_and_copied_workload_does_not() {
        let old = "workloads: [{name: a, sources: [a.c]}]";
        assert_eq!(
            match_suites(old, "workloads: [{name: b, sources: [a.c]}]"),
            [Some(0)]
        );
        let copied = "workloads: [{name: b, sources: [a.c]}, {name: a, sources: [a.c]}]";
        assert_eq!(match_suites(old, copied), [None, Some(0)]);
    }
}
