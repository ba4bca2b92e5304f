//! Charts as inline SVG. Coordinates are percentages, so a chart fits any width while its text
//! keeps its size.

use askama::Template;
use itertools::Itertools;

#[derive(Template, Default)]
#[template(path = "chart.html")]
pub(crate) struct Chart {
    /// The description for screen readers.
    pub label: String,
    pub class: &'static str,
    pub x_ticks: Vec<Tick>,
    pub y_ticks: Vec<Tick>,
    pub paths: Vec<ChartPath>,
    pub markers: Vec<ChartMarker>,
    pub dots: Vec<ChartDot>,
}

impl askama::filters::HtmlSafe for Chart {}

pub(crate) struct Tick {
    pub position: f64,
    pub label: String,
}

impl Tick {
    pub(crate) fn new(position: f64, label: impl ToString) -> Tick {
        Tick {
            position,
            label: label.to_string(),
        }
    }
}

pub(crate) struct ChartPath {
    pub class: &'static str,
    pub data: String,
    pub title: String,
}

/// A vertical line that marks an event.
pub(crate) struct ChartMarker {
    pub x: f64,
    pub class: &'static str,
    pub label: String,
    pub title: String,
}

#[derive(Default)]
pub(crate) struct ChartDot {
    pub x: f64,
    pub y: f64,
    pub class: &'static str,
    pub title: String,
    pub url: Option<String>,
    /// The time that drag-to-zoom selects.
    pub time: Option<jiff::Timestamp>,
}

impl Chart {
    /// A line that breaks where a point is missing.
    pub(crate) fn add_line(
        &mut self,
        class: &'static str,
        title: &str,
        points: impl IntoIterator<Item = Option<(f64, f64)>>,
    ) {
        let mut data = String::new();
        let mut command = 'M';
        for point in points {
            if let Some((x, y)) = point {
                data += &format!("{command}{x:.2} {y:.2}");
                command = 'L';
            } else {
                command = 'M';
            }
        }
        self.paths.push(ChartPath {
            class,
            data,
            title: title.into(),
        });
    }
}

/// Maps values to percentages.
#[derive(Clone, Copy)]
pub(crate) struct AxisScale {
    low: f64,
    high: f64,
}

impl AxisScale {
    /// Covers `values` with a margin. The range spans at least 2% of their magnitude, so that noise
    /// does not look like a change.
    pub(crate) fn from_values(values: impl IntoIterator<Item = f64>) -> AxisScale {
        let (low, high) = values
            .into_iter()
            .filter(|value| value.is_finite())
            .minmax()
            .into_option()
            .unwrap_or((0.0, 1.0));
        let margin = ((high - low) * 0.08).max(high.abs().max(low.abs()) * 0.01);
        let margin = if margin > 0.0 { margin } else { 1.0 };
        AxisScale {
            low: if low >= 0.0 {
                (low - margin).max(0.0)
            } else {
                low - margin
            },
            high: high + margin,
        }
    }

    pub(crate) fn to_x(self, value: f64) -> f64 {
        (100.0 * (value - self.low) / (self.high - self.low)).clamp(0.0, 100.0)
    }

    pub(crate) fn to_y(self, value: f64) -> f64 {
        100.0 - self.to_x(value)
    }

    /// About four round values, with their positions. Ticks with duplicate labels are omitted.
    pub(crate) fn compute_ticks(
        self,
        to_position: fn(AxisScale, f64) -> f64,
        format_value: impl Fn(f64) -> String,
    ) -> Vec<Tick> {
        let approximate_step = (self.high - self.low) / 5.0;
        let power = 10_f64.powf(approximate_step.log10().floor());
        let step = power
            * [1.0, 2.0, 5.0]
                .into_iter()
                .find(|size| size * power >= approximate_step)
                .unwrap_or(10.0);
        let values = (0..6)
            .map(|index| ((self.low / step).ceil() + f64::from(index)) * step)
            .filter(|value| *value <= self.high);
        // A product that falls just short of 100 would be written as `100.0`.
        let round = |value: f64| format!("{value:.9e}").parse().unwrap_or(value);
        let format_value = |value: f64| {
            if value == 0.0 {
                "0".into()
            } else {
                format_value(round(value))
            }
        };
        values
            .map(|value| Tick::new(to_position(self, value), format_value(value)))
            .dedup_by(|a, b| a.label == b.label)
            .collect()
    }
}

/// The position of item `index` among `count` evenly spaced items.
pub(crate) fn get_slot_center(index: usize, count: usize) -> f64 {
    100.0 * (index as f64 + 0.5) / count as f64
}

/// The `points` attribute of a sparkline.
pub(crate) fn format_sparkline(values: &[f64]) -> String {
    // The margin keeps the line flat unless the values differ by a few percent.
    let scale =
        AxisScale::from_values(values.iter().flat_map(|value| [value * 0.95, value * 1.05]));
    let mut points = values.iter().enumerate().map(|(index, value)| {
        format!(
            "{:.0},{:.0}",
            get_slot_center(index, values.len()),
            scale.to_y(*value)
        )
    });
    points.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_and_within_range() {
        let ticks = AxisScale::from_values([0.3, 9.7])
            .compute_ticks(AxisScale::to_x, |value| value.to_string());
        assert_eq!(
            ticks.iter().map(|tick| &*tick.label).collect_vec(),
            ["0", "5", "10"]
        );
        for values in [
            &[][..],
            &[0.0],
            &[5.0, 5.0],
            &[f64::NAN, 1e-300],
            &[-3.0, f64::INFINITY],
        ] {
            let ticks = AxisScale::from_values(values.iter().copied())
                .compute_ticks(AxisScale::to_y, |value| value.to_string());
            assert!(
                !ticks.is_empty()
                    && ticks
                        .iter()
                        .all(|tick| (0.0..=100.0).contains(&tick.position)),
                "{values:?}"
            );
        }
    }
}
