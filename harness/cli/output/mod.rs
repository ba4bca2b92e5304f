//! Terminal output. Results go to standard output; progress, warnings and errors go to standard
//! error.

mod progress;
mod reports;
mod run;
mod sweep;

use std::io::Write;

use console::{StyledObject, style};
use itertools::Itertools;
use perfbisect_system::{Error, Result, secrets};
pub(crate) use progress::{create_listener, end_progress};
pub(crate) use reports::ReportOptions;
pub(crate) use run::format_failure;

/// Whether long lists are truncated.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum DetailLevel {
    Brief,
    /// Set by `--all`.
    Full,
}

impl DetailLevel {
    /// Returns the number of items to show, given the limit for brief output.
    fn get_limit(self, brief_limit: usize) -> usize {
        match self {
            DetailLevel::Brief => brief_limit,
            DetailLevel::Full => usize::MAX,
        }
    }
}

/// Joins the first `limit` of `names` with commas, followed by the number of omitted ones.
fn join_names(names: &[String], limit: usize) -> String {
    let mut text = names.iter().take(limit).join(", ");
    if names.len() > limit {
        text += &format!(" and {} more", names.len() - limit);
    }
    text
}

/// Prints a result, with its secrets masked.
pub(crate) fn print_text(text: impl std::fmt::Display) {
    print_unmasked(secrets::redact_text(&text.to_string()));
}

/// Prints `text` without masking: it was rendered from masked data, or is meant to show a secret.
/// Write errors are ignored, since a reader such as `head` may close the pipe early.
pub(crate) fn print_unmasked(text: impl std::fmt::Display) {
    end_progress();
    writeln!(
        std::io::stdout(),
        "{}",
        text.to_string().trim_end_matches('\n')
    )
    .ok();
}

pub(crate) fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print_unmasked(format_args!("{:#}", secrets::to_redacted_json(value)?));
    Ok(())
}

/// Prints `error` and its hint on standard error.
pub(crate) fn print_error(error: &Error) {
    end_progress();
    let print_labelled = |label: StyledObject<&str>, text: &str| {
        let text = strip_control_characters(&secrets::redact_text(text));
        writeln!(std::io::stderr(), "{} {text}", label.for_stderr().bold()).ok();
    };
    print_labelled(style("error:").red(), &error.message);
    if let Some(hint) = &error.hint {
        print_labelled(style("hint:").cyan(), hint);
    }
}

/// Prints `error` on standard output, as the result of a command that was run with `--json`.
pub(crate) fn print_error_json(error: &Error) {
    let message = secrets::redact_text(&error.message);
    let hint = error.hint.as_deref().map(secrets::redact_text);
    print_unmasked(serde_json::json!({"error": message, "hint": hint}));
}

/// Joins the non-empty `sections` with blank lines.
pub(crate) fn join_sections(sections: impl IntoIterator<Item = String>) -> String {
    sections
        .into_iter()
        .map(|section| section.trim_end().to_owned())
        .filter(|section| !section.is_empty())
        .join("\n\n")
}

/// Removes ANSI escape sequences and control characters, other than newline and tab, from untrusted
/// `text`.
pub(crate) fn strip_control_characters(text: &str) -> String {
    console::strip_ansi_codes(text).replace(|c: char| c.is_control() && c != '\n' && c != '\t', "")
}

/// Formats a borderless table with a bold header. A column whose title starts with `>` is
/// right-aligned.
pub(crate) fn format_table<S: AsRef<str>>(
    header: &[&str],
    rows: impl IntoIterator<Item = impl IntoIterator<Item = S>>,
) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    table.set_header(header.iter().map(|title| title.trim_start_matches('>')));
    table.add_rows(rows.into_iter().map(|row| {
        row.into_iter()
            .map(|cell| strip_control_characters(cell.as_ref()))
            .collect::<Vec<_>>()
    }));
    for (column, title) in table.column_iter_mut().zip(header) {
        column.set_padding((0, 2));
        if title.starts_with('>') {
            column.set_cell_alignment(comfy_table::CellAlignment::Right);
        }
    }
    let text = table.trim_fmt();
    let (header, body) = text.split_once('\n').unwrap_or((&text, ""));
    format!("{}\n{body}", style(header).bold())
}
