//! Markdown primitives. They quote user-supplied text, so that it cannot create links, mentions or
//! markup.

use itertools::Itertools;

/// Escapes `text` for use outside code spans.
pub(crate) fn escape_prose(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if r"\`*_<>[]#@~&".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

/// Formats a table; empty if there are no `rows`.
pub fn format_table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows = rows
        .into_iter()
        .map(|cells| format_table_row(&cells))
        .join("\n");
    if rows.is_empty() {
        return rows;
    }
    format!(
        "{}\n|{}\n{rows}",
        format_table_row(&header),
        "---|".repeat(N)
    )
}

/// Formats one line of a table, escaping the `|` in its `cells`.
pub(crate) fn format_table_row(cells: &[impl AsRef<str>]) -> String {
    let mut cells = cells.iter().map(|cell| cell.as_ref().replace('|', r"\|"));
    format!("| {} |", cells.join(" | "))
}

/// Formats `text` as a single-line code span.
pub(crate) fn format_code_span(text: &str) -> String {
    let fence = create_fence(text, 1);
    let text = text.replace(char::is_control, " ");
    let padding = if fence.len() > 1 || text.is_empty() {
        " "
    } else {
        ""
    };
    format!("{fence}{padding}{text}{padding}{fence}")
}

pub(crate) fn format_code_block(language: &str, text: &str) -> String {
    let fence = create_fence(text, 3);
    format!("{fence}{language}\n{}\n{fence}", text.trim_end())
}

/// A run of at least `min_length` backticks that is longer than any run in `text`.
fn create_fence(text: &str, min_length: usize) -> String {
    "`".repeat(
        text.split(|c| c != '`')
            .map(|run| run.len() + 1)
            .fold(min_length, usize::max),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn table_escapes_pipes_and_is_empty_without_rows() {
        let row = ["a|b".into(), escape_prose("@c_d")];
        assert_eq!(
            format_table(["", "x"], [row]),
            "|  | x |\n|---|---|\n| a\\|b | \\@c\\_d |"
        );
        assert_eq!(format_table(["x"], []), "");
    }

    #[test]
    fn backticks_and_newlines_cannot_close_span_or_block() {
        assert_eq!(
            ["a\r\nb", "`a``", ""].map(format_code_span),
            ["`a  b`", "``` `a`` ```", "`  `"]
        );
        assert_eq!(format_code_block("c", "```\n"), "````c\n```\n````");
    }
}
