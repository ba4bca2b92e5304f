//! The filters of a run's page.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use perfbisect_core::model::{Axis, CellResult, Comparison, Run};
use serde::Deserialize;

/// A filter with more options gets no drop-down list; the search box covers it.
const MAX_FILTER_OPTIONS: usize = 300;

/// One drop-down list.
pub(super) struct FilterChoice<'a> {
    /// The query parameter.
    pub name: &'static str,
    pub label: &'static str,
    pub selected: String,
    pub options: Vec<&'a str>,
}

/// An empty field matches everything.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct RunFilter {
    /// The search text.
    pub q: String,
    workload: String,
    pub toolchain: String,
    flags: String,
    pub verdict: String,
    against: String,
}

fn describe_axis(comparison: &Comparison) -> &str {
    match comparison.axis {
        Axis::Toolchain => "another toolchain",
        Axis::Flags => "other flags",
        Axis::Pipeline => "another pipeline",
        Axis::Env => "another environment",
        Axis::Revision => "another revision",
        Axis::History => "its own history",
    }
}

fn matches_filter(expected: &str, value: &str) -> bool {
    expected.is_empty() || expected == value
}

impl RunFilter {
    /// The comparisons of `run` that match every field except `verdict`.
    pub(super) fn select_comparisons<'a>(&self, run: &'a Run) -> Vec<&'a Comparison> {
        let cell_matches: HashMap<_, _> = run
            .cells
            .iter()
            .map(|cell| ((&cell.workload, &cell.label), self.matches_cell(cell)))
            .collect();
        let is_selected = |row: &&Comparison| {
            let names = [
                &*row.workload,
                &row.quantity.scope,
                row.quantity.metric.name(),
                &row.baseline,
                &row.candidate,
            ];
            cell_matches.get(&(&row.workload, &row.candidate)) != Some(&false)
                && matches_filter(&self.against, describe_axis(row))
                && self.matches_search_text(&names)
        };
        run.comparisons.iter().filter(is_selected).collect()
    }

    pub(super) fn matches_verdict(&self, comparison: &Comparison) -> bool {
        matches_filter(&self.verdict, comparison.verdict.as_str())
    }

    /// The cells of `run` that are the candidate of one of `comparisons`, or match the filter.
    pub(super) fn select_cells<'a>(
        &self,
        run: &'a Run,
        comparisons: &[&Comparison],
    ) -> Vec<&'a CellResult> {
        let candidates: HashSet<_> = comparisons
            .iter()
            .map(|row| (&row.workload, &row.candidate))
            .collect();
        let is_selected = |cell: &CellResult| {
            self.verdict.is_empty()
                && self.matches_cell(cell)
                && self.matches_search_text(&[&cell.workload, &cell.label])
        };
        run.cells
            .iter()
            .filter(|cell| candidates.contains(&(&cell.workload, &cell.label)) || is_selected(cell))
            .collect()
    }

    pub(super) fn list_choices<'a>(&self, run: &'a Run) -> Vec<FilterChoice<'a>> {
        let list_axis_values = |axis| {
            run.cells
                .iter()
                .filter_map(move |cell| Some(cell.axes.get(axis)?.as_str()))
        };
        let workloads = run.cells.iter().map(|cell| &*cell.workload);
        let baselines = run.comparisons.iter().map(describe_axis);
        let mut choices = vec![
            FilterChoice::new("workload", &self.workload, workloads),
            FilterChoice::new("toolchain", &self.toolchain, list_axis_values("toolchain")),
            FilterChoice::new("flags", &self.flags, list_axis_values("flags")),
            FilterChoice {
                label: "baseline",
                ..FilterChoice::new("against", &self.against, baselines)
            },
        ];
        choices.retain(|choice| (2..=MAX_FILTER_OPTIONS).contains(&choice.options.len()));
        choices
    }

    fn matches_search_text(&self, names: &[&str]) -> bool {
        let names = std::cell::LazyCell::new(|| names.join(" ").to_lowercase());
        self.q
            .split_whitespace()
            .all(|term| names.contains(&term.to_lowercase()))
    }

    fn matches_cell(&self, cell: &CellResult) -> bool {
        let get_axis = |name| cell.axes.get(name).map_or("", String::as_str);
        matches_filter(&self.workload, &cell.workload)
            && matches_filter(&self.toolchain, get_axis("toolchain"))
            && matches_filter(&self.flags, get_axis("flags"))
    }
}

impl<'a> FilterChoice<'a> {
    fn new(name: &'static str, selected: &str, options: impl Iterator<Item = &'a str>) -> Self {
        FilterChoice {
            name,
            label: name,
            selected: selected.into(),
            options: options.unique().collect(),
        }
    }
}
