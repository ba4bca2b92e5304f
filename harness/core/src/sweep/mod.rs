//! A run's figures against the values of a numeric axis, such as an inlining threshold.

#[cfg(test)]
mod tests;

use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;

use crate::model::{
    CellResult, Comparison, Measurement, Metric, Quantity, Run, ScopeKind, Verdict,
};

/// The axes that every cell has. Their values are names even if they parse as numbers.
const NAMED_AXES: [&str; 6] = ["toolchain", "flags", "pipeline", "args", "env", "revision"];
const BUILD_METRICS: [Metric; 4] = [
    Metric::COMPILE_TIME,
    Metric::CODE_SIZE,
    Metric::REGISTERS,
    Metric::SPILL_BYTES,
];

/// One numeric axis, with all other axes fixed.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Sweep {
    pub axis: String,
    /// The cells' label without this axis, such as `clang@20/inline`.
    pub setting: String,
    /// Ascending. Every series has one entry per value.
    pub values: Vec<f64>,
    /// The index in `values` of the value that the suite lists first.
    pub baseline: usize,
    /// One for each of `time`, `compile_time`, `code_size`, `registers` and `spill_bytes` that was
    /// measured.
    pub plots: Vec<SweepPlot>,
    /// The reasons for missing points.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct SweepPlot {
    pub metric: Metric,
    /// True if the points are ratios to the baseline. Spills are plotted in bytes, since the
    /// baseline usually has none.
    pub relative: bool,
    pub series: Vec<SweepSeries>,
    /// The geometric mean over the workloads. `None` if a workload has no point, so that a failure
    /// cannot improve the mean.
    pub mean: Vec<Option<f64>>,
    /// The maximum over the workloads; `None` where `mean` is.
    pub worst: Vec<Option<f64>>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct SweepSeries {
    pub workload: String,
    /// The plotted values.
    pub points: Vec<Option<f64>>,
    /// In the metric's own unit.
    pub measured: Vec<Option<f64>>,
}

/// One workload's cells along the axis, by ascending value.
struct SweepLine<'a> {
    cells: Vec<&'a CellResult>,
    values: Vec<f64>,
    baseline: usize,
}

/// The identity of a [`SweepLine`].
#[derive(PartialEq, Eq, Hash)]
struct LineKey<'a> {
    axis: &'a str,
    setting: String,
    workload: &'a str,
}

/// The identity of a [`Sweep`]. A mean is defined only over workloads that list the same values in
/// the same order.
#[derive(PartialEq, Eq, Hash)]
struct SweepKey<'a> {
    axis: &'a str,
    setting: String,
    listed_value_bits: Vec<u64>,
}

struct SweepPoint<'a> {
    value: f64,
    cell: &'a CellResult,
}

impl<'a> SweepLine<'a> {
    /// `points` are in the suite's order, so the first is the baseline.
    fn from_points(mut points: Vec<SweepPoint<'a>>) -> SweepLine<'a> {
        let baseline_value = points[0].value;
        points.sort_by(|a, b| a.value.total_cmp(&b.value));
        SweepLine {
            cells: points.iter().map(|point| point.cell).collect(),
            values: points.iter().map(|point| point.value).collect(),
            baseline: points.partition_point(|point| point.value < baseline_value),
        }
    }
}

/// Empty for a run without a numeric axis.
pub fn compute_sweeps(run: &Run) -> Vec<Sweep> {
    let mut groups: IndexMap<SweepKey, Vec<SweepLine>> = IndexMap::new();
    for (line_key, points) in group_points(run) {
        if points.len() < 2 {
            continue;
        }
        let key = SweepKey {
            axis: line_key.axis,
            setting: line_key.setting,
            listed_value_bits: points.iter().map(|point| point.value.to_bits()).collect(),
        };
        groups
            .entry(key)
            .or_default()
            .push(SweepLine::from_points(points));
    }
    groups
        .into_iter()
        .map(|(key, lines)| compute_sweep(run, key, &lines))
        .collect()
}

/// Assigns each cell to one line for each of its numeric axes.
fn group_points(run: &Run) -> IndexMap<LineKey<'_>, Vec<SweepPoint<'_>>> {
    let mut lines: IndexMap<LineKey, Vec<SweepPoint>> = IndexMap::new();
    for cell in &run.cells {
        for (axis, value_text) in &cell.axes {
            let Ok(value) = value_text.parse::<f64>() else {
                continue;
            };
            if !value.is_finite() || NAMED_AXES.contains(&axis.as_str()) {
                continue;
            }
            let key = LineKey {
                axis,
                setting: cell.label.replacen(&format!("/{axis}={value_text}"), "", 1),
                workload: &cell.workload,
            };
            lines
                .entry(key)
                .or_default()
                .push(SweepPoint { value, cell });
        }
    }
    lines
}

fn compute_sweep(run: &Run, key: SweepKey, lines: &[SweepLine]) -> Sweep {
    let has_distinct_artifacts = lines
        .iter()
        .any(|line| !line.cells.iter().map(|cell| &cell.artifact).all_equal());
    let mut metrics = vec![Metric::TIME];
    if has_distinct_artifacts {
        metrics.extend(BUILD_METRICS);
    }
    let mut notes = Vec::new();
    for cell in lines.iter().flat_map(|line| &line.cells) {
        if let Some(reason) = get_invalid_reason(run, cell) {
            notes.push(format!(
                "{} at {}: {reason}",
                cell.workload, cell.axes[key.axis]
            ));
        }
    }
    Sweep {
        axis: key.axis.into(),
        setting: key.setting,
        values: lines[0].values.clone(),
        baseline: lines[0].baseline,
        plots: metrics
            .into_iter()
            .filter_map(|metric| compute_plot(run, metric, lines))
            .collect(),
        notes,
    }
}

/// The reason that the time of `cell` is invalid, if it is.
fn get_invalid_reason<'a>(run: &Run, cell: &'a CellResult) -> Option<&'a str> {
    if let Some(failure) = &cell.failure {
        return Some(&failure.reason);
    }
    let has_wrong_output = run.comparisons.iter().any(|comparison| {
        comparison.workload == cell.workload
            && comparison.candidate == cell.label
            && comparison.verdict == Verdict::WrongOutput
    });
    has_wrong_output.then_some("its output is wrong")
}

/// See [`SweepPlot::relative`].
fn is_plotted_as_ratio(metric: &Metric) -> bool {
    *metric != Metric::SPILL_BYTES
}

fn compute_plot(run: &Run, metric: Metric, lines: &[SweepLine]) -> Option<SweepPlot> {
    let series = lines
        .iter()
        .map(|line| compute_series(run, &metric, line))
        .filter(|series| series.points.iter().any(Option::is_some))
        .collect_vec();
    let relative = is_plotted_as_ratio(&metric);
    // An offset of 1 keeps a workload without spills from making the geometric mean zero.
    let offset = if relative { 0.0 } else { 1.0 };
    let mut mean = Vec::new();
    let mut worst = Vec::new();
    for index in 0..series.first()?.points.len() {
        let points: Option<Vec<f64>> = series.iter().map(|series| series.points[index]).collect();
        mean.push(
            points
                .as_deref()
                .map(|points| compute_geometric_mean(points, offset)),
        );
        worst.push(points.and_then(|points| points.into_iter().reduce(f64::max)));
    }
    Some(SweepPlot {
        metric,
        relative,
        series,
        mean,
        worst,
    })
}

/// Adds `offset` to each of `values`, and subtracts it from their mean.
fn compute_geometric_mean(values: &[f64], offset: f64) -> f64 {
    let log_sum: f64 = values.iter().map(|value| (value + offset).ln()).sum();
    (log_sum / values.len() as f64).exp() - offset
}

fn compute_series(run: &Run, metric: &Metric, line: &SweepLine) -> SweepSeries {
    let baseline = line.cells[line.baseline];
    let get_value = |cell: &&CellResult| {
        if *metric == Metric::TIME {
            estimate_time(run, baseline, cell)
        } else {
            get_build_figure(cell, metric)
        }
    };
    let measured = line.cells.iter().map(get_value).collect_vec();
    let divisor = if is_plotted_as_ratio(metric) {
        measured[line.baseline].filter(|divisor| *divisor > 0.0)
    } else {
        Some(1.0)
    };
    let points = measured
        .iter()
        .map(|&value| Some(value? / divisor?))
        .collect();
    SweepSeries {
        workload: baseline.workload.clone(),
        points,
        measured,
    }
}

fn get_build_figure(cell: &CellResult, metric: &Metric) -> Option<f64> {
    let kernel_values = cell
        .kernels
        .values()
        .filter_map(|figures| figures.get(metric.name()).copied());
    if *metric == Metric::REGISTERS {
        kernel_values.reduce(f64::max)
    } else if *metric == Metric::SPILL_BYTES {
        kernel_values.sum1()
    } else {
        // A GPU program's host code is mostly the runtime library, so the kernels' sum takes
        // precedence.
        kernel_values
            .sum1()
            .or(cell.figures.get(metric.name()).copied())
    }
}

/// The baseline's time scaled by the paired ratio, or else the cell's own time.
fn estimate_time(run: &Run, baseline: &CellResult, cell: &CellResult) -> Option<f64> {
    if get_invalid_reason(run, cell).is_some() {
        return None;
    }
    match (
        get_paired_time_ratio(run, baseline, cell),
        get_total_time(baseline),
    ) {
        (Some(ratio), Some(baseline_time)) => Some(ratio * baseline_time),
        _ => get_total_time(cell),
    }
}

/// The times of a cell's benchmarks, or else of its kernels, or else of its program. The `device`
/// scope is excluded, since it would count the kernels twice.
fn list_summed_times(cell: &CellResult) -> Vec<&Measurement> {
    cell.readings
        .iter()
        .filter(|measurement| measurement.quantity.metric == Metric::TIME)
        .filter(|measurement| measurement.quantity.scope_kind != ScopeKind::Device)
        .max_set_by_key(|measurement| measurement.quantity.scope_kind)
}

fn get_total_time(cell: &CellResult) -> Option<f64> {
    list_summed_times(cell)
        .iter()
        .map(|measurement| measurement.value)
        .sum1()
}

/// The ratio of `get_total_time` between `cell` and `baseline`, from interleaved runs, which cancel
/// machine drift.
fn get_paired_time_ratio(run: &Run, baseline: &CellResult, cell: &CellResult) -> Option<f64> {
    let compares_cells = |comparison: &&Comparison| {
        comparison.workload == cell.workload
            && comparison.baseline == baseline.label
            && comparison.candidate == cell.label
    };
    let comparisons = run.comparisons.iter().filter(compares_cells).collect_vec();
    let find_comparison = |quantity: &Quantity| {
        comparisons
            .iter()
            .find(|comparison| comparison.quantity == *quantity)
    };
    // This comparison exists if some kernel is unmatched.
    if let Some(total) = find_comparison(&Quantity::from_program_metric(Metric::KERNEL_TIME)) {
        return Some(total.estimate?.ratio);
    }
    let mut scaled_time = 0.0;
    for measurement in list_summed_times(baseline) {
        scaled_time += measurement.value * find_comparison(&measurement.quantity)?.estimate?.ratio;
    }
    Some(scaled_time / get_total_time(baseline)?)
}
