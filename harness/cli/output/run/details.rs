//! The text below the comparison table: a block for each comparison that needs attention, then the
//! notes of the others.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use console::style;
use itertools::Itertools;
use perfbisect_core::model::{Comparison, CounterPair, Metric, Run, ScopeKind, Verdict};
use perfbisect_core::{advice, text};

use super::{KEY_COUNTERS, indent_lines};
use crate::output::{DetailLevel, format_table, join_names, strip_control_characters};
use crate::shipped;

const MAX_BLOCKS: usize = 8;
const MAX_NOTES: usize = 30;
/// The maximum number of comparisons that a shared note names.
const MAX_SUBJECTS: usize = 3;
/// The limit on the counters that follow the `KEY_COUNTERS`.
const MAX_OTHER_COUNTERS: usize = 5;
/// The relative change below which those counters are omitted.
const MIN_COUNTER_CHANGE: f64 = 0.05;
/// The absolute difference below which each counter is treated as noise. These values come from a
/// single run or build.
const NOISE_FLOORS: [(&str, f64); 5] = [
    ("context_switches", 1e3),
    ("cpu_migrations", 1e3),
    ("page_faults", 1e3),
    ("peak_memory", 1e6),
    ("compile_time", 1.0),
];

/// Returns the paragraphs to print.
pub(super) fn format_details(run: &Run, detail_level: DetailLevel) -> Vec<String> {
    let mut blocks = Vec::new();
    let mut bodies = HashSet::new();
    let mut subjects_by_note: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for comparison in &run.comparisons {
        let subject = format!("{} {}", comparison.workload, comparison.quantity);
        let needs_attention =
            comparison.verdict <= Verdict::Improved && comparison.affects_exit_code();
        let body = if needs_attention {
            format_block(run, comparison, detail_level)
        } else {
            String::new()
        };
        if bodies.contains(&body) {
            continue;
        }
        if !body.is_empty() && blocks.len() < detail_level.get_limit(MAX_BLOCKS) {
            let title = format!(
                "{subject}: {} compared with {}",
                comparison.candidate, comparison.baseline
            );
            blocks.push(format!(
                "{}\n{}",
                style(strip_control_characters(&title)).bold(),
                indent_lines(&body)
            ));
            bodies.insert(body);
        } else {
            for note in list_notes(comparison) {
                subjects_by_note
                    .entry(note)
                    .or_default()
                    .push(subject.clone());
            }
        }
    }
    blocks.extend(format_notes(run, subjects_by_note, detail_level));
    blocks
}

fn format_notes(
    run: &Run,
    subjects_by_note: BTreeMap<String, Vec<String>>,
    detail_level: DetailLevel,
) -> Option<String> {
    if subjects_by_note.is_empty() {
        return None;
    }
    let limit = detail_level.get_limit(MAX_NOTES);
    let omitted_count = subjects_by_note.len().saturating_sub(limit);
    let mut lines = Vec::new();
    for (note, subjects) in subjects_by_note.into_iter().take(limit) {
        let subjects = subjects.into_iter().unique().collect_vec();
        let subjects = join_names(&subjects, detail_level.get_limit(MAX_SUBJECTS));
        lines.push(strip_control_characters(&format!(
            "note: {subjects}: {note}"
        )));
    }
    if omitted_count > 0 {
        lines.push(format!(
            "`perfbisect show {} --all` lists {omitted_count} more notes.",
            run.run
        ));
    }
    Some(lines.join("\n"))
}

fn list_notes(comparison: &Comparison) -> Vec<String> {
    let mut notes = comparison.notes.clone();
    if let Some(mut reason) = advice::explain_verdict(comparison) {
        if let Some(seconds) = comparison.more_seconds
            && seconds > 0.0
            && !comparison.unpaired
        {
            let time = text::format_seconds(seconds);
            reason += &format!("; a verdict needs about {time} more of sampling (--budget)");
        }
        notes.push(reason);
    }
    notes
}

fn format_block(run: &Run, comparison: &Comparison, detail_level: DetailLevel) -> String {
    let mut lines = list_notes(comparison);
    // The counters of the `device` scope are the components of its time, so all are relevant.
    let counter_level = match comparison.quantity.scope_kind {
        ScopeKind::Device => DetailLevel::Full,
        _ => detail_level,
    };
    if comparison.verdict == Verdict::Regressed
        || (counter_level == DetailLevel::Full && comparison.timing.is_changed())
    {
        lines.extend(format_counters(&comparison.counters, counter_level));
    }
    let has_cause = comparison.verdict < Verdict::Failed || comparison.verdict == Verdict::Improved;
    if has_cause && let Some(cells) = advice::find_cells(run, comparison) {
        let labels = [&comparison.baseline, &comparison.candidate];
        for (flags, label) in advice::diff_flags(cells).iter().zip(labels) {
            if !flags.is_empty() {
                lines.push(format!("only {label} had: {}", flags.join(" ")));
            }
        }
    }
    if comparison.timing == Verdict::Regressed {
        for command in advice::suggest_commands(run, comparison, &shorten_path(&run.target)) {
            lines.push(format!("$ {command}"));
        }
    }
    lines.join("\n")
}

/// Formats the `KEY_COUNTERS`, then the other counters in descending order of relative change.
fn format_counters(counters: &[CounterPair], detail_level: DetailLevel) -> Option<String> {
    let (mut listed, mut others): (Vec<_>, Vec<_>) = counters
        .iter()
        .partition(|counter| KEY_COUNTERS.contains(&counter.name.as_str()));
    if detail_level == DetailLevel::Brief {
        others.retain(|counter| {
            get_relative_change(counter) > MIN_COUNTER_CHANGE && !is_noise(counter)
        });
    }
    others.sort_by(|a, b| get_relative_change(b).total_cmp(&get_relative_change(a)));
    others.truncate(detail_level.get_limit(MAX_OTHER_COUNTERS));
    listed.extend(others);
    if listed.is_empty() {
        return None;
    }
    let rows = listed.into_iter().map(|counter| {
        [
            counter.name.clone(),
            Metric::from_name(&counter.name).format_value(counter.baseline),
            Metric::from_name(&counter.name).format_value(counter.candidate),
        ]
    });
    Some(format_table(&["", ">before", ">after"], rows))
}

fn get_relative_change(counter: &CounterPair) -> f64 {
    let magnitude = counter.candidate.abs().max(counter.baseline.abs());
    (counter.candidate - counter.baseline).abs() / magnitude.max(1e-9)
}

fn is_noise(counter: &CounterPair) -> bool {
    let difference = (counter.candidate - counter.baseline).abs();
    NOISE_FLOORS
        .iter()
        .any(|&(name, floor)| counter.name == name && difference < floor)
}

/// Returns the shortest command-line spelling of `target`: a shipped suite's name, or a path
/// relative to the current directory.
fn shorten_path(target: &str) -> String {
    let path = Path::new(target);
    let current_directory = std::env::current_dir()
        .and_then(std::fs::canonicalize)
        .unwrap_or_default();
    let relative_path = path.strip_prefix(current_directory).unwrap_or(path);
    shipped::get_suite_name(path)
        .unwrap_or(relative_path)
        .display()
        .to_string()
}
