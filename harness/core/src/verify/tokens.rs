//! Splits a line into words and values.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Regex, RegexBuilder};

use super::number::PrintedNumber;

/// Compiles a case-insensitive pattern with ASCII classes, which match much faster than Unicode
/// classes.
pub(crate) fn compile_ascii(pattern: &str) -> Regex {
    let classes = [
        (r"\b", r"(?-u:\b)"),
        (r"\B", r"(?-u:\B)"),
        (r"\d", "[0-9]"),
        (r"\w", "[0-9a-z_]"),
    ];
    let pattern = classes
        .iter()
        .fold(pattern.to_owned(), |pattern, (class, ascii)| {
            pattern.replace(class, ascii)
        });
    RegexBuilder::new(&pattern)
        .case_insensitive(true)
        .build()
        .expect("the pattern is valid")
}

static COLOURS: LazyLock<Regex> = LazyLock::new(|| compile_ascii(r"\x1b\[[0-9;?]*[a-z]"));

/// Dates, times of day, absolute paths and UUIDs. The build fixes some of them (`__DATE__`,
/// `__FILE__`), so no disturbance of a run changes them.
static DATE_OR_PATH: LazyLock<Regex> = LazyLock::new(|| {
    let month = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|tember|ober|ember)?";
    let day = r"((mon|tues?|wed|wednes|thu|thurs|fri|sat|satur|sun)(day)?,? +)?";
    let suffix = r"([.,]\d+)?( ?[ap]m\b)?(z\b| ?[+-]\d\d:?\d\d\b| (?-i:[A-Z]{2,4}T|UTC|GMT)\b)?";
    let time = format!(r"\d+:\d\d(:\d\d)?{suffix}");
    let alternatives = [
        format!(
            r"\b{day}({month} +\d\d?\b,?|\d\d?[ -]{month}\b)([ -]+\d{{4}}\b)?( +{time}( \d{{4}}\b)?)?"
        ),
        format!(
            r"\b{day}(\d{{4}}[-/]\d\d[-/]\d\d|\d\d?/\d\d?/\d{{2,4}}\b|\d\d\.\d\d\.\d{{4}})([t _]{time})?"
        ),
        format!(r"\b\d+:[0-5]\d:[0-5]\d{suffix}"),
        r"\B/[\w.+@-]+(/[\w.+@-]*)+".into(),
        r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b".into(),
    ];
    compile_ascii(&alternatives.join("|"))
});

/// The larger units of `1h 2m 3.5s`, which a shorter run omits.
static LARGER_UNITS: LazyLock<Regex> = LazyLock::new(|| {
    compile_ascii(r"\b(\d+ ?(h|hours?|m|min|minutes?),? ?)+(?<rest>[\d.]+ ?(s|sec|seconds?)\b)")
});

#[derive(Debug, Clone, Copy)]
pub(super) enum OutputToken<'a> {
    Word(&'a str),
    Value(PrintedNumber<'a>),
}

impl<'a> OutputToken<'a> {
    /// What the token adds to its line's key: the word, or the value's unit without its magnitude.
    pub(super) fn get_key(&self) -> (bool, &'a str) {
        match self {
            OutputToken::Word(word) => (false, word),
            OutputToken::Value(number) => (true, strip_magnitude(number.unit)),
        }
    }
}

/// Removes an SI prefix and a plural, which change with the size of a value: `ms` and `s`, `kB` and
/// `MB`.
fn strip_magnitude(unit: &str) -> &str {
    const PREFIXES: [&str; 7] = ["nano", "micro", "milli", "Ki", "Mi", "Gi", "Ti"];
    let stem = PREFIXES.iter().find_map(|prefix| unit.strip_prefix(prefix));
    let stem = stem
        .or_else(|| unit.strip_prefix(|character| "pnuµμmkKMGT".contains(character)))
        .unwrap_or(unit);
    stem.strip_suffix('s').unwrap_or(stem)
}

/// A line as a terminal would show it, without the text that a carriage return overwrote.
pub(crate) fn get_visible_text(line: &str) -> &str {
    line.trim_end().rsplit('\r').next().unwrap_or(line)
}

/// Removes colours, and replaces each date and path with `~`.
pub(crate) fn mask_dates_and_paths(line: &str) -> String {
    DATE_OR_PATH
        .replace_all(
            &LARGER_UNITS.replace_all(&strip_colours(line), "$rest"),
            "~",
        )
        .into_owned()
}

pub(crate) fn strip_colours(output: &str) -> Cow<'_, str> {
    COLOURS.replace_all(output, "")
}

/// Whitespace is dropped, since padding follows a number's width. A line of punctuation only is one
/// value.
pub(crate) fn split_line(line: &str) -> Vec<OutputToken<'_>> {
    let mut rest = line.trim_start();
    if !rest.is_empty() && !rest.contains(char::is_alphanumeric) {
        // The unit gives it another key than a line with one number has.
        return vec![OutputToken::Value(PrintedNumber {
            unit: "~",
            ..PrintedNumber::from_opaque_text(line)
        })];
    }
    let mut tokens = Vec::new();
    while let Some(first) = rest.chars().next() {
        let previous = line[..line.len() - rest.len()].chars().next_back();
        let word = get_leading_word(rest);
        let length = if let Some((number, length)) = parse_value(rest, previous) {
            tokens.push(OutputToken::Value(number));
            length
        } else if word.is_empty() {
            let symbol = &rest[..first.len_utf8()];
            // Dots and rules are padding too.
            if !first.is_control()
                && !matches!(tokens.last(), Some(OutputToken::Word(last)) if *last == symbol)
            {
                tokens.push(OutputToken::Word(symbol));
            }
            symbol.len()
        } else {
            tokens.push(OutputToken::Word(word));
            word.len()
        };
        rest = rest[length..].trim_start();
    }
    tokens
}

fn get_leading_word(text: &str) -> &str {
    &text[..text
        .find(|character: char| !character.is_alphanumeric() && character != '_')
        .unwrap_or(text.len())]
}

/// The value at the start of `text`, and its length with the word that follows it.
fn parse_value(text: &str, previous: Option<char>) -> Option<(PrintedNumber<'_>, usize)> {
    let word = get_leading_word(text);
    if is_hash(word) {
        return Some((PrintedNumber::from_opaque_text(word), word.len()));
    }
    if word.is_empty()
        && previous.is_some_and(|character| character.is_alphanumeric() || character == '.')
    {
        return None;
    }
    let number = PrintedNumber::parse_prefix(text, previous == Some(','))
        .or_else(|| PrintedNumber::parse_non_finite_prefix(text))?;
    let rest = &text[number.text.len()..];
    let suffix = get_leading_word(rest);
    if !suffix.chars().all(char::is_alphabetic) && number.last_digit.is_none() && !word.is_empty() {
        // Such as `3fa9c1` or `64x64`.
        return Some((PrintedNumber::from_opaque_text(word), word.len()));
    }
    let after_space = rest.trim_start();
    let unit = get_leading_word(after_space);
    if unit.chars().all(char::is_alphabetic)
        && PrintedNumber::parse_non_finite_prefix(unit).is_none()
        && !is_hash(unit)
    {
        return Some((
            PrintedNumber { unit, ..number },
            text.len() - after_space.len() + unit.len(),
        ));
    }
    Some((number, number.text.len()))
}

fn is_hash(word: &str) -> bool {
    let is_hexadecimal =
        |digits: &str| !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    match word.strip_prefix("0x") {
        Some(digits) => is_hexadecimal(digits),
        // `123456e` may be the start of `123456e-9`.
        None => {
            word.len() >= 8
                && is_hexadecimal(word)
                && word.trim_end_matches('e').contains(char::is_alphabetic)
        }
    }
}
