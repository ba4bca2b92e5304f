//! The chart of a series over time.

use std::ops::Range;

use perfbisect_core::history::{ChangeCause, Series, SeriesChange, SeriesPoint};
use perfbisect_core::model::{MetricDirection, Verdict};

use crate::chart::{AxisScale, Chart, ChartDot, ChartMarker, Tick, get_slot_center};
use crate::display::{self, DisplayNumber, DisplayTime};

/// A chart with more points draws them smaller.
const MAX_SPARSE_POINTS: usize = 120;

/// The CSS class of `change`.
pub(super) fn get_change_class(change: &SeriesChange, better: &MetricDirection) -> &'static str {
    if change.cause == ChangeCause::Machine {
        "machine"
    } else if (change.ratio > 1.0) == (*better == MetricDirection::Lower) {
        "regressed"
    } else {
        "improved"
    }
}

pub(super) fn describe_cause(change: &SeriesChange) -> &'static str {
    match change.cause {
        ChangeCause::Build => "the build",
        ChangeCause::Machine => "the machine",
        ChangeCause::Unpaired => "the build or the machine",
    }
}

/// Draws the points of `series` whose indices are in `range`.
pub(super) fn create_series_chart(series: &Series, range: Range<usize>) -> Chart {
    let name = &series.head.name;
    let points = &series.points[range.clone()];
    let format_value = |value| name.quantity.metric.format_value(value);
    let scale = AxisScale::from_values(points.iter().flat_map(get_visible_bounds));
    let mut chart = Chart {
        label: format!("{} over time", name.quantity),
        class: if points.len() > MAX_SPARSE_POINTS {
            "tall dense"
        } else {
            "tall"
        },
        x_ticks: compute_time_ticks(points),
        y_ticks: scale.compute_ticks(AxisScale::to_y, format_value),
        markers: create_markers(series, range),
        ..Chart::default()
    };
    let workload_query = display::encode_url_component(&name.workload);
    let mut bars = Vec::new();
    let mut trend = Vec::new();
    for (index, point) in points.iter().enumerate() {
        let value = point.plotted_value();
        let x = get_slot_center(index, points.len());
        let y = scale.to_y(value);
        let [low, high] = get_bounds(point).map(|bound| Some((x, scale.to_y(bound))));
        bars.extend([low, high, None]);
        if point.restart {
            trend.push(None);
        }
        trend.push(Some((x, y)));
        let time = point.time.format_date_time();
        let is_regressed = point.verdict == Some(Verdict::Regressed);
        chart.dots.push(ChartDot {
            x,
            y,
            class: if is_regressed { "candidate" } else { "trend" },
            title: format!("Run {}, {time}: {}", point.run, format_value(value)),
            url: Some(format!("/runs/{}?workload={workload_query}", point.run)),
            time: Some(point.time),
        });
    }
    chart.add_line("bars", "", bars);
    chart.add_line("trend", "", trend);
    chart
}

fn get_bounds(point: &SeriesPoint) -> [f64; 2] {
    point.interval.unwrap_or([point.plotted_value(); 2])
}

/// The interval of `point` within 10% of its value, so that a wide interval does not set the scale.
fn get_visible_bounds(point: &SeriesPoint) -> [f64; 2] {
    let value = point.plotted_value();
    let max_distance = 0.1 * value.abs();
    get_bounds(point).map(|bound| value + (bound - value).clamp(-max_distance, max_distance))
}

fn compute_time_ticks(points: &[SeriesPoint]) -> Vec<Tick> {
    let spans_days = match points {
        [first, .., last] => last.time.as_second() - first.time.as_second() >= 86400,
        _ => false,
    };
    let format = if spans_days { "%b %-d" } else { "%R" };
    points
        .iter()
        .enumerate()
        .skip(points.len() / 10)
        .step_by(points.len().div_ceil(5).max(1))
        .map(|(index, point)| {
            Tick::new(
                get_slot_center(index, points.len()),
                point.time.strftime(format),
            )
        })
        .collect()
}

/// Marks each change of toolchain and each change point in `range`.
fn create_markers(series: &Series, range: Range<usize>) -> Vec<ChartMarker> {
    // Halfway between the point at `index` and the previous one.
    let get_x = |index: usize| {
        let slot = index - range.start;
        let previous_x = get_slot_center(slot.saturating_sub(1), range.len());
        previous_x.midpoint(get_slot_center(slot, range.len()))
    };
    let get_toolchain = |index: usize| {
        let setting = series.settings.get(&series.points[index].setting)?;
        Some(&*setting.toolchain)
    };
    let mut markers = Vec::new();
    for index in range.clone().skip(1) {
        let toolchain = get_toolchain(index);
        if toolchain != get_toolchain(index - 1) {
            markers.push(ChartMarker {
                x: get_x(index),
                class: "toolchain",
                label: "◆".into(),
                title: format!("New toolchain: {}", toolchain.unwrap_or_default()),
            });
        }
    }
    let changes = &series.head.summary.changes;
    for change in changes
        .iter()
        .filter(|change| range.contains(&change.index))
    {
        let ratio = change.ratio.format_ratio();
        let cause = describe_cause(change);
        markers.push(ChartMarker {
            x: get_x(change.index),
            class: get_change_class(change, &series.head.name.better),
            title: format!("{ratio} since run {}, caused by {cause}", change.run),
            label: ratio,
        });
    }
    markers
}
