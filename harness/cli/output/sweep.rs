//! Plots of a run's figures over a numeric axis.

use console::style;
use itertools::Itertools;
use perfbisect_core::model::Run;
use perfbisect_core::sweep::{self, Sweep, SweepPlot};

use super::{DetailLevel, format_table, strip_control_characters};

const CHART_HEIGHT: usize = 5;
/// Further sweeps are shown only with `--all`.
const MAX_SWEEPS: usize = 4;

/// Formats one section for each sweep. A run without a numeric axis has none.
pub(super) fn format_sweeps(run: &Run, detail_level: DetailLevel) -> Vec<String> {
    let mut sweeps = sweep::compute_sweeps(run);
    sweeps.retain(|sweep| !sweep.plots.is_empty());
    let limit = detail_level.get_limit(MAX_SWEEPS);
    let mut sections = sweeps.iter().take(limit).map(format_sweep).collect_vec();
    if sweeps.len() > limit {
        sections.push(format!(
            "`perfbisect show {} --all` plots {} more sweeps.",
            run.run,
            sweeps.len() - limit
        ));
    }
    sections
}

fn format_sweep(sweep: &Sweep) -> String {
    let axis = &sweep.axis;
    let baseline_value = &sweep.values[sweep.baseline];
    let title = format!(
        "{} by {axis}, relative to {axis}={baseline_value}",
        sweep.setting
    );
    let plots = sweep
        .plots
        .iter()
        .map(|plot| format_plot(sweep, plot))
        .join("\n\n");
    let mut text = format!(
        "{}\n{plots}",
        style(strip_control_characters(&title)).bold()
    );
    for note in &sweep.notes {
        text += &format!("\nno time for {}", strip_control_characters(note));
    }
    text
}

fn format_plot(sweep: &Sweep, plot: &SweepPlot) -> String {
    let mut header = vec![plot.metric.name().replace('_', " ")];
    header.extend(sweep.values.iter().map(|value| format!(">{value}")));
    header.push(">baseline".into());
    let mut rows = format_chart_rows(plot);
    rows.extend(format_value_rows(plot, sweep.baseline));
    format_table(&header.iter().map(String::as_str).collect_vec(), rows)
}

fn format_point(plot: &SweepPlot, point: f64) -> String {
    if plot.relative {
        format!("{point:.2}x")
    } else {
        plot.metric.format_value(point.round())
    }
}

/// Returns the rows of a scatter chart with one column for each axis value, or no rows if all
/// points print alike.
fn format_chart_rows(plot: &SweepPlot) -> Vec<Vec<String>> {
    let points = plot.mean.iter().chain(&plot.worst).flatten().copied();
    let Some((low, high)) = points.minmax().into_option() else {
        return Vec::new();
    };
    if format_point(plot, low) == format_point(plot, high) {
        return Vec::new();
    }
    let row_height = (high - low) / (CHART_HEIGHT - 1) as f64;
    let get_row_index = |point: f64| ((point - low) / row_height).round() as usize;
    let mut rows = Vec::new();
    for row_index in (0..CHART_HEIGHT).rev() {
        let axis_label = format_point(plot, low + row_height * row_index as f64);
        let mut row = vec![format!("{axis_label:>10} |")];
        for (mean, worst) in plot.mean.iter().zip(&plot.worst) {
            let marker = if mean.map(get_row_index) == Some(row_index) {
                "o  "
            } else if worst.map(get_row_index) == Some(row_index) {
                "x  "
            } else {
                ""
            };
            row.push(marker.into());
        }
        rows.push(row);
    }
    rows
}

/// Returns a row of values for each workload, preceded by the aggregates if there are several.
fn format_value_rows(plot: &SweepPlot, baseline_index: usize) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    if plot.series.len() > 1 {
        rows.push(format_value_row(plot, "o geometric mean", &plot.mean));
        rows.push(format_value_row(plot, "x worst", &plot.worst));
    }
    for series in &plot.series {
        let mut row = format_value_row(plot, &series.workload, &series.points);
        if let Some(value) = series.measured[baseline_index] {
            row.push(plot.metric.format_value(value));
        }
        rows.push(row);
    }
    rows
}

fn format_value_row(plot: &SweepPlot, name: &str, points: &[Option<f64>]) -> Vec<String> {
    let mut row = vec![name.to_owned()];
    for point in points {
        row.push(point.map_or("-".into(), |point| format_point(plot, point)));
    }
    row
}
