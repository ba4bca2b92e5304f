//! A run's figures as a function of a numeric axis.

use perfbisect_core::model::Metric;
use perfbisect_core::sweep::{Sweep, SweepPlot};

use crate::chart::{AxisScale, Chart, ChartDot, Tick, get_slot_center};
use crate::display;

/// With more workloads, only their mean and their worst case are drawn.
const MAX_LINES: usize = 40;
const MAX_X_TICKS: usize = 7;

/// Each figure's name and chart.
pub(super) fn create_charts(sweep: &Sweep) -> Vec<(String, Chart)> {
    let format_name = |plot: &SweepPlot| {
        if plot.metric == Metric::TIME {
            "run time".into()
        } else {
            plot.metric.name().replace('_', " ")
        }
    };
    sweep
        .plots
        .iter()
        .map(|plot| (format_name(plot), create_chart(sweep, plot)))
        .collect()
}

pub(super) fn has_multiple_workloads(sweep: &Sweep) -> bool {
    sweep.plots.iter().any(|plot| plot.series.len() > 1)
}

fn create_chart(sweep: &Sweep, plot: &SweepPlot) -> Chart {
    let value_count = sweep.values.len();
    let points = plot.series.iter().flat_map(|series| &series.points);
    let scale = AxisScale::from_values(points.flatten().copied());
    let format_value = |value: f64| {
        if plot.relative {
            display::format_ratio(value)
        } else {
            plot.metric.format_value(value)
        }
    };
    let format_tick = |value: f64| {
        if plot.relative {
            display::format_tick_ratio(value)
        } else {
            format_value(value)
        }
    };
    let x_ticks = sweep
        .values
        .iter()
        .enumerate()
        .step_by(value_count.div_ceil(MAX_X_TICKS).max(1))
        .map(|(index, value)| Tick::new(get_slot_center(index, value_count), value));
    let mut chart = Chart {
        label: format!("{} as a function of {}", plot.metric, sweep.axis),
        x_ticks: x_ticks.collect(),
        y_ticks: scale.compute_ticks(AxisScale::to_y, format_tick),
        ..Chart::default()
    };
    let mut add_series = |class, name: &str, points: &[Option<f64>]| {
        let mut positions = vec![None; points.len()];
        for (index, (point, axis_value)) in points.iter().zip(&sweep.values).enumerate() {
            let Some(value) = *point else { continue };
            let x = get_slot_center(index, value_count);
            let y = scale.to_y(value);
            let title = format!("{name} at {axis_value}: {}", format_value(value));
            chart.dots.push(ChartDot {
                x,
                y,
                class,
                title,
                ..ChartDot::default()
            });
            positions[index] = Some((x, y));
        }
        chart.add_line(class, name, positions);
    };
    if (2..=MAX_LINES).contains(&plot.series.len()) {
        for series in &plot.series {
            add_series("workload", &series.workload, &series.points);
        }
    }
    if plot.series.len() > 1 {
        add_series("worst", "worst case", &plot.worst);
    }
    add_series("mean", "geometric mean", &plot.mean);
    chart
}
