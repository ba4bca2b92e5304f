//! Formats a run for the terminal: the worst regression first, then the commands that investigate
//! it.

mod cells;
mod details;

use console::style;
use itertools::Itertools;
use perfbisect_core::model::{BuildFailure, Comparison, Run, Verdict};
use perfbisect_core::text;

use super::{DetailLevel, format_table, join_names, strip_control_characters, sweep};

/// A longer table of comparisons omits the unchanged and identical ones, and a longer table of
/// cells is not shown.
const MAX_ROWS: usize = 30;
/// The limit on the comparisons that remain after that omission.
const MAX_CHANGED_ROWS: usize = 4 * MAX_ROWS;
/// The maximum number of cells that a shared failure or note names.
const MAX_NAMED_CELLS: usize = 4;
/// A longer scope or function name is truncated.
const MAX_NAME_WIDTH: usize = 48;
/// An interval that reaches this ratio is unbounded, and is not shown.
const UNBOUNDED_RATIO: f64 = 1e6;
/// Counters shown for a kernel even if unchanged, since that rules out the usual causes of a
/// slowdown.
const KEY_COUNTERS: [&str; 4] = [
    "inst_executed",
    "warp_execution_efficiency",
    "registers",
    "spill_bytes",
];

pub(super) fn format_run(run: &Run, detail_level: DetailLevel) -> String {
    let hide_unchanged = run.comparisons.len() > detail_level.get_limit(MAX_ROWS);
    let comparisons = run
        .comparisons
        .iter()
        .filter(|comparison| !(hide_unchanged && comparison.verdict.is_unchanged()))
        .take(detail_level.get_limit(MAX_CHANGED_ROWS))
        .collect_vec();

    let mut sections = Vec::new();
    if !comparisons.is_empty() {
        sections.push(format_comparisons(&comparisons));
    }
    sections.extend(details::format_details(run, detail_level));
    sections.extend(format_failures(run, detail_level));
    sections.extend(cells::format_cell_tables(run, detail_level));
    sections.extend(sweep::format_sweeps(run, detail_level));

    let mut footer = format_notes(run) + &format_summary(run);
    if comparisons.len() < run.comparisons.len() {
        footer += &format!(" `perfbisect show {} --all` lists them all.", run.run);
    }
    sections.push(footer);
    sections.join("\n\n")
}

/// Formats one section for each distinct reason that cells failed for.
fn format_failures(run: &Run, detail_level: DetailLevel) -> Vec<String> {
    let failures_by_reason = run
        .cells
        .iter()
        .filter_map(|cell| Some((cell, cell.failure.as_ref()?)))
        .into_group_map_by(|(_, failure)| &failure.reason);
    let mut sections = Vec::new();
    for (_, failures) in failures_by_reason
        .into_iter()
        .sorted_by_key(|(reason, _)| *reason)
    {
        let names = failures
            .iter()
            .map(|(cell, _)| format!("{} {}", cell.workload, cell.label))
            .collect_vec();
        let subject = join_names(&names, detail_level.get_limit(MAX_NAMED_CELLS));
        let (_, first_failure) = failures[0];
        sections.push(format_failure(&subject, first_failure));
    }
    sections
}

pub(crate) fn format_failure(subject: &str, failure: &BuildFailure) -> String {
    let title = style(strip_control_characters(&format!("{subject} failed:")));
    let reason = strip_control_characters(&failure.reason);
    let text = format!(
        "{} {reason}\n{}",
        title.red().bold(),
        indent_lines(&failure.log)
    );
    text.trim_end().into()
}

fn indent_lines(text: &str) -> String {
    strip_control_characters(text)
        .lines()
        .map(|line| format!("  {line}"))
        .join("\n")
}

fn truncate_name(name: &str) -> String {
    console::truncate_str(name, MAX_NAME_WIDTH, "...").into_owned()
}

fn format_comparisons(comparisons: &[&Comparison]) -> String {
    let header = [
        "verdict",
        ">ratio",
        "interval",
        "workload",
        "scope",
        "baseline",
        "candidate",
        ">before",
        ">after",
        "",
    ];
    let rows = comparisons.iter().copied().map(format_comparison_row);
    format_table(&header, rows)
        .lines()
        .map(colorize_row)
        .join("\n")
}

fn format_comparison_row(comparison: &Comparison) -> [String; 10] {
    let mut ratio = String::new();
    let mut interval = String::new();
    if let Some(estimate) = comparison.estimate
        && comparison.verdict != Verdict::Identical
    {
        ratio = format!("{:.3}x", estimate.ratio);
        let [low, high] = estimate.interval;
        if high < UNBOUNDED_RATIO {
            interval = format!("[{low:.3}, {high:.3}]");
        }
    }
    let format_value = |value| comparison.quantity.metric.format_value(value);
    let [baseline_value, candidate_value] = comparison
        .values
        .map(|values| values.map(format_value))
        .unwrap_or_default();
    let mut tags = Vec::new();
    if comparison.reused {
        tags.push("reused");
    }
    if comparison.unpaired {
        tags.push("unpaired");
    }
    if !comparison.affects_exit_code() {
        tags.push("sets no exit code");
    }
    [
        comparison.verdict.to_string(),
        ratio,
        interval,
        comparison.workload.clone(),
        truncate_name(&comparison.quantity.to_string()),
        comparison.baseline.clone(),
        comparison.candidate.clone(),
        baseline_value,
        candidate_value,
        tags.join(", "),
    ]
}

/// Colors a formatted row by the verdict that it starts with.
fn colorize_row(line: &str) -> String {
    let verdict = Verdict::ALL
        .into_iter()
        .find(|verdict| line.starts_with(verdict.as_str()));
    match verdict {
        Some(Verdict::Regressed | Verdict::WrongOutput) => style(line).red().to_string(),
        Some(Verdict::Failed | Verdict::Inconclusive) => style(line).yellow().to_string(),
        Some(Verdict::Improved) => style(line).cyan().to_string(),
        _ => line.to_owned(),
    }
}

/// Formats a line for each note of the run, then for each distinct note of its cells.
fn format_notes(run: &Run) -> String {
    let mut text = String::new();
    for note in &run.notes {
        text += &format!("note: {note}\n");
    }
    let labels_by_note = run
        .cells
        .iter()
        .flat_map(|cell| cell.notes.iter().map(|note| (note, &cell.label)))
        .into_group_map();
    for (note, labels) in labels_by_note.into_iter().sorted() {
        let labels = labels.iter().unique().take(MAX_NAMED_CELLS).join(", ");
        text += &format!("note: {labels}: {note}\n");
    }
    strip_control_characters(&text)
}

fn format_summary(run: &Run) -> String {
    let counts = run
        .comparisons
        .iter()
        .counts_by(|comparison| comparison.verdict);
    let verdicts = if counts.is_empty() {
        "nothing to compare".into()
    } else {
        counts
            .into_iter()
            .sorted()
            .map(|(verdict, count)| format!("{count} {verdict}"))
            .join(", ")
    };
    format!(
        "Run {}: {verdicts}. {} compiles and {} runs in {}.",
        run.run,
        run.cost.compiles,
        run.cost.executions,
        text::format_seconds(run.cost.seconds)
    )
}
