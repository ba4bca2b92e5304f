//! Expands a matrix into its cells.

use std::sync::Arc;

use indexmap::IndexMap;
use itertools::{Itertools, iproduct};
use serde::{Deserialize, Serialize};

use super::matrix::{DEFAULT_ENTRY_NAME, Matrix, PLAIN_PIPELINE_NAME};
use super::workload::is_cuda;
use super::yaml::normalize_key;
use crate::model::{Env, Flags, PipelineStage, Workload};

/// The limit applies to the whole suite, before `exclude` is applied.
pub(crate) const MAX_CELLS: usize = 100_000;

/// The first keys of every cell's `axes`. The names of sweeps follow them.
pub(super) const FIXED_AXES: [&str; 5] = ["toolchain", "flags", "pipeline", "args", "env"];

/// One workload with one entry of each axis: a variant whose toolchain name is not resolved yet.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Cell {
    pub workload: Arc<Workload>,
    /// `toolchain/flags`, then the other axes that have several entries.
    pub label: String,
    pub toolchain: String,
    pub flags: Flags,
    pub pipeline: Vec<PipelineStage>,
    pub args: Vec<String>,
    pub env: Env,
    pub arch: Option<String>,
    /// The entry name on each of `FIXED_AXES`, then the value of each sweep that the cell uses.
    pub axes: IndexMap<String, String>,
}

impl Cell {
    /// Returns the name and value of each sweep that the cell uses.
    pub(super) fn iter_sweeps(&self) -> impl Iterator<Item = (&String, &String)> {
        self.axes.iter().skip(FIXED_AXES.len())
    }

    fn sweepable_values_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let Flags {
            add,
            remove,
            by_family,
        } = &mut self.flags;
        add.iter_mut()
            .chain(remove)
            .chain(by_family.values_mut().flatten())
            .chain(&mut self.args)
            .chain(self.env.values_mut())
    }
}

/// Returns the name inside each `{name}` placeholder of `text`.
fn find_placeholders(text: &str) -> impl Iterator<Item = &str> {
    text.split('{')
        .skip(1)
        .filter_map(|rest| Some(rest.split_once('}')?.0))
}

#[derive(Clone)]
struct NamedEntry<T> {
    name: String,
    value: T,
}

/// Returns the entries of `axis`, or the one default entry if it is empty.
fn list_entries_or_default<T: Clone>(
    axis: &IndexMap<String, T>,
    default_name: &str,
    default_value: T,
) -> Vec<NamedEntry<T>> {
    if axis.is_empty() {
        return vec![NamedEntry {
            name: default_name.into(),
            value: default_value,
        }];
    }
    axis.clone()
        .into_iter()
        .map(|(name, value)| NamedEntry { name, value })
        .collect()
}

fn list_keys<'a, T>(axis: &'a IndexMap<String, T>, default_name: &'a str) -> Vec<&'a str> {
    if axis.is_empty() {
        vec![default_name]
    } else {
        axis.keys().map(String::as_str).collect()
    }
}

impl Matrix {
    /// Returns the names of the sweeps that the axes' entries refer to.
    pub(super) fn list_placeholders(&self) -> impl Iterator<Item = String> {
        let flags = self.flags.values().flat_map(|flags| {
            flags
                .add
                .iter()
                .chain(&flags.remove)
                .chain(flags.by_family.values().flatten())
        });
        let texts = flags
            .chain(self.args.values().flatten())
            .chain(self.env.values().flat_map(Env::values));
        texts
            .flat_map(|text| find_placeholders(text))
            .map(normalize_key)
    }

    /// Returns the entry names of `axis`, which is a key of `Cell::axes`.
    pub(super) fn list_entry_names(&self, axis: &str) -> Option<Vec<&str>> {
        match axis {
            "toolchain" => Some(self.toolchains.keys().map(String::as_str).collect()),
            "flags" => Some(list_keys(&self.flags, DEFAULT_ENTRY_NAME)),
            "pipeline" => Some(list_keys(&self.pipelines, PLAIN_PIPELINE_NAME)),
            "args" => Some(list_keys(&self.args, DEFAULT_ENTRY_NAME)),
            "env" => Some(list_keys(&self.env, DEFAULT_ENTRY_NAME)),
            sweep => Some(self.sweeps.get(sweep)?.iter().map(String::as_str).collect()),
        }
    }

    /// Returns an upper bound on the number of cells of one workload.
    pub(super) fn count_max_cells(&self) -> usize {
        let used_sweeps: Vec<String> = self.list_placeholders().unique().collect();
        let sweeps = used_sweeps
            .iter()
            .filter_map(|name| Some(self.sweeps.get(name)?.len()));
        let axis_lengths = [
            self.toolchains.len(),
            self.flags.len(),
            self.pipelines.len(),
            self.args.len(),
            self.env.len(),
        ];
        axis_lengths
            .into_iter()
            .chain(sweeps)
            .fold(1, |size: usize, entries| {
                size.saturating_mul(entries.max(1))
            })
    }

    /// Expands the matrix for `workload` in axis order, so that each baseline precedes the cells
    /// compared with it.
    pub(super) fn expand_cells(&self, workload: &Arc<Workload>) -> Vec<Cell> {
        let compiler = if is_cuda(workload) { "nvcc" } else { "cc" };
        let combinations = iproduct!(
            list_entries_or_default(&self.toolchains, compiler, compiler.into()),
            list_entries_or_default(&self.flags, DEFAULT_ENTRY_NAME, Flags::default()),
            list_entries_or_default(&self.pipelines, PLAIN_PIPELINE_NAME, Vec::new()),
            list_entries_or_default(&self.args, DEFAULT_ENTRY_NAME, Vec::new()),
            list_entries_or_default(&self.env, DEFAULT_ENTRY_NAME, Env::new())
        );
        let is_in_label = [
            true,
            true,
            self.pipelines.len() > 1,
            self.args.len() > 1,
            self.env.len() > 1,
        ];
        let mut cells = Vec::new();
        for (toolchain, flags, pipeline, args, env) in combinations {
            let names = [
                toolchain.name,
                flags.name,
                pipeline.name,
                args.name,
                env.name,
            ];
            let label = names
                .iter()
                .zip(is_in_label)
                .filter(|(_, is_shown)| *is_shown)
                .map(|(name, _)| name)
                .join("/");
            cells.extend(
                self.expand_sweeps(Cell {
                    workload: workload.clone(),
                    label,
                    toolchain: toolchain.value,
                    flags: flags.value,
                    pipeline: pipeline.value,
                    args: args.value,
                    env: env.value,
                    arch: self.arch.clone(),
                    axes: FIXED_AXES
                        .into_iter()
                        .map(String::from)
                        .zip(names)
                        .collect(),
                }),
            );
        }
        cells.retain(|cell| !self.is_excluded(cell));
        cells
    }

    /// Returns one cell for each combination of values of the sweeps that `cell` uses. Unused
    /// sweeps would only duplicate it.
    fn expand_sweeps(&self, mut cell: Cell) -> Vec<Cell> {
        let spellings: Vec<String> = cell
            .sweepable_values_mut()
            .flat_map(|text| find_placeholders(text))
            .map(String::from)
            .collect();
        let mut cells = vec![cell];
        for (name, values) in &self.sweeps {
            let placeholders: Vec<_> = spellings
                .iter()
                .filter(|spelling| normalize_key(spelling) == *name)
                .map(|spelling| format!("{{{spelling}}}"))
                .collect();
            if placeholders.is_empty() {
                continue;
            }
            let substitute_value = |(mut cell, value): (Cell, &String)| {
                for text in cell.sweepable_values_mut() {
                    for placeholder in &placeholders {
                        *text = text.replace(placeholder, value);
                    }
                }
                if values.len() > 1 {
                    cell.label += &format!("/{name}={value}");
                }
                cell.axes.insert(name.clone(), value.clone());
                cell
            };
            cells = iproduct!(cells, values).map(substitute_value).collect();
        }
        cells
    }

    fn is_excluded(&self, cell: &Cell) -> bool {
        let get_entry_name = |axis: &str| {
            if axis == "workload" {
                Some(&cell.workload.name)
            } else {
                cell.axes.get(axis)
            }
        };
        let matches = |(axis, names): (&String, &Vec<String>)| {
            get_entry_name(axis).is_some_and(|name| names.contains(name))
        };
        self.exclude.iter().any(|rule| rule.iter().all(matches))
    }
}
