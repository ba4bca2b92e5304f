//! The evidence of a comparison: the samples of baseline and candidate, the confidence interval,
//! and the other differences.

use askama::Template;
use itertools::Itertools;
use perfbisect_core::model::{CellResult, Comparison, Run, ScopeKind, Verdict};
use perfbisect_core::{advice, stats};

use crate::chart::{AxisScale, Chart, ChartDot, Tick, get_slot_center};
use crate::display::{self, DisplayComparison, DisplayEstimate, DisplayNumber, FigureChange};

/// The CSS class and the label of each side, and the vertical position of its samples.
const SAMPLE_ROWS: [(&str, f64); 2] = [("baseline", 27.0), ("candidate", 73.0)];
/// A side with more samples is subsampled at a constant stride.
const MAX_DOTS: usize = 400;

#[derive(Template)]
#[template(path = "evidence.html")]
pub(crate) struct ComparisonEvidence<'a> {
    pub comparison: &'a Comparison,
    interval: Option<Chart>,
    samples: Option<SampleCharts>,
    figures: Vec<FigureChange>,
    /// The flags that only the baseline had, and those that only the candidate had.
    flags: [Vec<String>; 2],
    commands: Vec<String>,
}

impl askama::filters::HtmlSafe for ComparisonEvidence<'_> {}

struct SampleCharts {
    by_value: Chart,
    in_order: Chart,
}

impl<'a> ComparisonEvidence<'a> {
    pub(crate) fn new(run: &Run, comparison: &'a Comparison) -> ComparisonEvidence<'a> {
        // A baseline that is an anchor has no cell in the run.
        let baseline = run.find_cell(&comparison.workload, &comparison.baseline);
        let candidate = run.find_cell(&comparison.workload, &comparison.candidate);
        let cells = baseline.zip(candidate).map(<[_; 2]>::from);
        let commands = if comparison.timing == Verdict::Regressed {
            advice::suggest_commands(run, comparison, &run.target)
        } else {
            Vec::new()
        };
        ComparisonEvidence {
            comparison,
            interval: create_interval_chart(comparison),
            samples: list_samples(comparison, cells)
                .map(|samples| create_sample_charts(comparison, &samples)),
            figures: list_figure_changes(comparison, cells),
            flags: cells.map(advice::diff_flags).unwrap_or_default(),
            commands,
        }
    }
}

/// The counters, the kernel's figures and the build's figures, largest change first.
fn list_figure_changes(
    comparison: &Comparison,
    cells: Option<[&CellResult; 2]>,
) -> Vec<FigureChange> {
    let mut changes = comparison
        .counters
        .iter()
        .map(|counter| FigureChange::new(&counter.name, [counter.baseline, counter.candidate]))
        .collect_vec();
    let mut figure_tables = Vec::new();
    if let Some([baseline, candidate]) = cells {
        if comparison.quantity.scope_kind == ScopeKind::Kernel {
            let kernel = &comparison.quantity.scope;
            figure_tables.extend(
                baseline
                    .kernels
                    .get(kernel)
                    .zip(candidate.kernels.get(kernel)),
            );
        }
        figure_tables.push((&baseline.figures, &candidate.figures));
    }
    for (baseline_figures, candidate_figures) in figure_tables {
        for (name, baseline_value) in baseline_figures {
            if let Some(candidate_value) = candidate_figures.get(name) {
                changes.push(FigureChange::new(name, [*baseline_value, *candidate_value]));
            }
        }
    }
    changes
        .into_iter()
        .unique_by(|change| change.name.clone())
        .sorted_by(|a, b| b.relative_change.total_cmp(&a.relative_change))
        .collect()
}

fn create_interval_chart(comparison: &Comparison) -> Option<Chart> {
    let estimate = comparison.get_timed_estimate()?;
    let band = [
        1.0 / (1.0 + comparison.threshold),
        1.0 + comparison.threshold,
    ];
    let scale = AxisScale::from_values(
        estimate
            .interval
            .into_iter()
            .chain(band)
            .chain([estimate.ratio]),
    );
    let label = format!(
        "The ratio is {}, within {}",
        estimate.ratio.format_ratio(),
        estimate.format_interval()
    );
    let mut chart = Chart {
        label,
        class: "compact",
        x_ticks: scale.compute_ticks(AxisScale::to_x, display::format_tick_ratio),
        ..Chart::default()
    };
    let [left, right] = band.map(|ratio| scale.to_x(ratio));
    let reference_x = scale.to_x(1.0);
    chart.add_line(
        "band",
        "Within the threshold",
        [(left, 0.0), (right, 0.0), (right, 100.0), (left, 100.0)].map(Some),
    );
    chart.add_line(
        "reference",
        "No change",
        [(reference_x, 0.0), (reference_x, 100.0)].map(Some),
    );
    chart.add_line(
        "interval",
        &estimate.format_interval(),
        estimate
            .interval
            .map(|ratio| Some((scale.to_x(ratio), 50.0))),
    );
    chart.dots.push(ChartDot {
        x: scale.to_x(estimate.ratio),
        y: 50.0,
        class: "large",
        title: estimate.ratio.format_ratio(),
        ..ChartDot::default()
    });
    Some(chart)
}

/// The samples of the baseline and of the candidate. `None` unless both have some.
fn list_samples(comparison: &Comparison, cells: Option<[&CellResult; 2]>) -> Option<[Vec<f64>; 2]> {
    if !comparison.samples.is_empty() {
        return Some([0, 1].map(|side| comparison.samples.iter().map(|pair| pair[side]).collect()));
    }
    // Unpaired samples are stored only in the cells.
    let [baseline, candidate] = cells?.map(|cell| {
        let reading = cell
            .readings
            .iter()
            .find(|reading| reading.quantity == comparison.quantity)?;
        Some(reading.samples.clone()).filter(|samples| !samples.is_empty())
    });
    Some([baseline?, candidate?])
}

fn create_sample_charts(comparison: &Comparison, samples: &[Vec<f64>; 2]) -> SampleCharts {
    let scale = AxisScale::from_values(samples.iter().flatten().copied());
    let format_value = |value| comparison.quantity.metric.format_value(value);
    let mut by_value = Chart {
        label: "The samples of baseline and candidate, by value".into(),
        x_ticks: scale.compute_ticks(AxisScale::to_x, format_value),
        y_ticks: SAMPLE_ROWS.map(|(label, y)| Tick::new(y, label)).into(),
        ..Chart::default()
    };
    let mut in_order = Chart {
        label: "The samples of baseline and candidate, in measurement order".into(),
        x_ticks: vec![Tick::new(4.0, "first"), Tick::new(96.0, "last")],
        y_ticks: scale.compute_ticks(AxisScale::to_y, format_value),
        ..Chart::default()
    };
    for (values, (class, row_y)) in samples.iter().zip(SAMPLE_ROWS) {
        let stride = values.len().div_ceil(MAX_DOTS);
        for (index, &value) in values.iter().enumerate().step_by(stride) {
            let create_dot = |x, y| ChartDot {
                x,
                y,
                class,
                title: format_value(value),
                ..ChartDot::default()
            };
            // Multiples of the golden ratio spread equal values evenly over the row.
            let jitter = 26.0 * ((index as f64 * 0.618_034).fract() - 0.5);
            by_value
                .dots
                .push(create_dot(scale.to_x(value), row_y + jitter));
            let order_x = get_slot_center(index, values.len());
            in_order.dots.push(create_dot(order_x, scale.to_y(value)));
        }
        let median = stats::median(values);
        by_value.add_line(
            "median",
            &format!("Median {}", format_value(median)),
            [row_y - 19.0, row_y + 19.0].map(|y| Some((scale.to_x(median), y))),
        );
    }
    SampleCharts { by_value, in_order }
}
