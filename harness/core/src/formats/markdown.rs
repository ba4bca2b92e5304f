//! Formats a run as Markdown for a pull request comment.

use indexmap::IndexMap;
use itertools::Itertools;

use super::{format_values, list_remarks};
use crate::model::{Comparison, Run, Verdict};
use crate::report::markup;
use crate::{advice, text};

// GitHub rejects a comment of more than 65,536 characters, so each section has a share of that.
const MAX_CHANGED_TABLE_BYTES: usize = 25_000;
const MAX_NOTES_BYTES: usize = 15_000;
const MAX_UNCHANGED_TABLE_BYTES: usize = 15_000;
const MAX_LOG_LINES: usize = 12;

pub(crate) fn format_markdown(run: &Run) -> String {
    let (unchanged, changed): (Vec<_>, Vec<_>) = run
        .comparisons
        .iter()
        .partition(|comparison| comparison.verdict.is_unchanged());
    let suite = format_name(&run.suite);
    let mut sections = vec![
        format!("### perfbisect {suite}: {}\n", format_verdict_counts(run)),
        format_table(&changed, MAX_CHANGED_TABLE_BYTES),
        join_truncated(format_notes(run), MAX_NOTES_BYTES),
    ];
    if !unchanged.is_empty() {
        let count = unchanged.len();
        let table = format_table(&unchanged, MAX_UNCHANGED_TABLE_BYTES);
        sections.push(format!(
            "<details><summary>{count} without change</summary>\n\n{table}\n</details>\n"
        ));
    }
    let command = format_name(&run.command);
    let machine = format_name(&run.machine.to_string());
    sections.push(format!("{command} on {machine}\n"));
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn format_verdict_counts(run: &Run) -> String {
    if run.comparisons.is_empty() {
        return "nothing to compare".into();
    }
    let counts = run
        .comparisons
        .iter()
        .counts_by(|comparison| comparison.verdict);
    Verdict::ALL
        .iter()
        .filter_map(|verdict| Some(format!("{} {verdict}", counts.get(verdict)?)))
        .join(", ")
}

/// Formats each distinct failure and note once, under the first cell or comparison that has it.
fn format_notes(run: &Run) -> Vec<String> {
    let mut subjects_by_note: IndexMap<String, Vec<String>> = IndexMap::new();
    for cell in &run.cells {
        if let Some(failure) = &cell.failure {
            let log = text::last_lines(&failure.log, MAX_LOG_LINES);
            let note = format!("{}\n{log}", failure.reason);
            let subject = format!("{} {}", cell.workload, cell.label);
            subjects_by_note.entry(note).or_default().push(subject);
        }
    }
    for comparison in &run.comparisons {
        let subject = format!(
            "{} {} ({})",
            comparison.workload, comparison.quantity, comparison.candidate
        );
        let reason = advice::explain_verdict(comparison);
        for note in reason.into_iter().chain(list_remarks(comparison)) {
            subjects_by_note
                .entry(note)
                .or_default()
                .push(subject.clone());
        }
    }
    let mut notes = Vec::new();
    for (note, subjects) in &subjects_by_note {
        let mut title = format_name(&subjects[0]);
        if subjects.len() > 1 {
            title += &format!(" and {} more", subjects.len() - 1);
        }
        notes.push(format!("{title}:\n{}", format_note(note)));
    }
    notes.extend(run.notes.iter().map(|note| format_note(note)));
    notes
}

fn format_table(comparisons: &[&Comparison], max_bytes: usize) -> String {
    if comparisons.is_empty() {
        return String::new();
    }
    let rows = comparisons.iter().map(|comparison| {
        let verdict = match comparison.verdict {
            Verdict::Regressed | Verdict::WrongOutput => format!("**{}**", comparison.verdict),
            verdict => verdict.to_string(),
        };
        let ratio = comparison.estimate.map(|estimate| estimate.to_string());
        let cells = [
            verdict,
            format_name(&comparison.workload),
            format_name(&comparison.quantity.to_string()),
            format_name(&comparison.baseline),
            format_name(&comparison.candidate),
            ratio.unwrap_or_default(),
            format_values(comparison),
        ];
        markup::format_table_row(&cells) + "\n"
    });
    let header = "| Verdict | Workload | Scope | Baseline | Candidate | Ratio [95%] | Values |\n";
    format!(
        "{header}|---|---|---|---|---|--:|--:|\n{}",
        join_truncated(rows.collect(), max_bytes)
    )
}

/// Concatenates as many `items` as fit in `max_bytes`, followed by the count of omitted ones.
fn join_truncated(items: Vec<String>, max_bytes: usize) -> String {
    let mut text = String::new();
    for (index, item) in items.iter().enumerate() {
        if text.len() + item.len() > max_bytes {
            return format!("{text}\nand {} more\n", items.len() - index);
        }
        text += item;
    }
    text
}

fn format_name(name: &str) -> String {
    markup::format_code_span(&name.chars().take(500).collect::<String>())
}

fn format_note(note: &str) -> String {
    markup::format_code_block("text", note) + "\n"
}
