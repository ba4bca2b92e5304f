//! The lines of an output. Lines with the same key differ only in their values.

use indexmap::IndexMap;
use itertools::Itertools;

use super::build_info::{BANNER_MARKER, Banners};
use super::number::PrintedNumber;
use super::report::LineDifference;
use super::tokens::{self, OutputToken};

/// In outputs with more lines, those that all runs share are skipped before parsing.
const MAX_PARSED_LINES: usize = 2000;
/// The maximum number of line templates with varying words.
const MAX_TEMPLATES: usize = 64;

/// Splits each text into lines. Long outputs lose the lines that all texts have at the same
/// position.
pub(crate) fn split_lines<'a>(texts: &[&'a str]) -> Vec<Vec<&'a str>> {
    let mut runs = texts
        .iter()
        .map(|text| text.split('\n').collect_vec())
        .collect_vec();
    let min_count = runs.iter().map(Vec::len).min().unwrap_or(0);
    if min_count <= MAX_PARSED_LINES {
        return runs;
    }
    let is_shared = |index: &usize| runs.iter().map(|lines| lines[*index]).all_equal();
    if runs.iter().map(Vec::len).all_equal() {
        let indices = (0..min_count)
            .filter(|index| !is_shared(index))
            .collect_vec();
        return runs
            .iter()
            .map(|lines| indices.iter().map(|&index| lines[index]).collect())
            .collect();
    }
    let is_shared_from_end = |offset: &usize| {
        runs.iter()
            .map(|lines| lines[lines.len() - 1 - offset])
            .all_equal()
    };
    let prefix_count = (0..min_count).take_while(is_shared).count();
    let suffix_count = (0..min_count - prefix_count)
        .take_while(is_shared_from_end)
        .count();
    for lines in &mut runs {
        lines.truncate(lines.len() - suffix_count);
        lines.drain(..prefix_count);
    }
    runs
}

/// A line as it was printed, and without dates, paths and the build's own strings.
pub(super) struct MaskedLine<'a> {
    pub printed: &'a str,
    pub masked: String,
}

impl<'a> MaskedLine<'a> {
    pub(super) fn new(line: &'a str, banners: &Banners) -> MaskedLine<'a> {
        let printed = tokens::get_visible_text(line);
        let masked = tokens::mask_dates_and_paths(printed);
        MaskedLine {
            printed,
            masked: banners.reduce_line(&masked).unwrap_or(masked),
        }
    }
}

pub(super) struct OutputLine<'a> {
    /// Among the lines of its output.
    pub index: usize,
    pub printed: &'a str,
    pub masked: &'a str,
    pub key: String,
    pub tokens: Vec<OutputToken<'a>>,
    pub values: Vec<PrintedNumber<'a>>,
}

/// The lines of one output, by key.
pub(super) type LineGroups<'a> = IndexMap<&'a str, Vec<&'a OutputLine<'a>>>;

impl<'a> OutputLine<'a> {
    fn new(
        index: usize,
        printed: &'a str,
        masked: &'a str,
        tokens: Vec<OutputToken<'a>>,
    ) -> OutputLine<'a> {
        let mut key = String::new();
        let mut values = Vec::new();
        for token in &tokens {
            key.push(if matches!(token, OutputToken::Value(_)) {
                '\t'
            } else {
                ' '
            });
            key.push_str(token.get_key().1);
            if let OutputToken::Value(number) = token {
                values.push(*number);
            }
        }
        OutputLine {
            index,
            printed,
            masked,
            key,
            tokens,
            values,
        }
    }

    pub(crate) fn is_banner(&self) -> bool {
        self.masked.starts_with(BANNER_MARKER)
    }

    /// How many tokens the two lines share, if they have equally many.
    pub(crate) fn count_shared_tokens(&self, other: &OutputLine) -> Option<usize> {
        let pairs = self.tokens.iter().zip(&other.tokens);
        (self.tokens.len() == other.tokens.len())
            .then(|| pairs.filter(|(a, b)| a.get_key() == b.get_key()).count())
    }
}

pub(crate) fn describe_pair(
    expected: Option<&OutputLine>,
    actual: Option<&OutputLine>,
) -> LineDifference {
    LineDifference::new(
        expected.map(|line| line.printed),
        actual.map(|line| line.printed),
    )
}

/// Empty lines are left out.
pub(crate) fn parse_lines<'a>(lines: &'a [MaskedLine<'a>]) -> Vec<OutputLine<'a>> {
    let parse = |(index, line): (usize, &'a MaskedLine)| {
        OutputLine::new(
            index,
            line.printed,
            &line.masked,
            tokens::split_line(&line.masked),
        )
    };
    lines
        .iter()
        .enumerate()
        .map(parse)
        .filter(|line| !line.tokens.is_empty())
        .collect()
}

pub(crate) fn group_by_key<'a>(lines: &'a [OutputLine<'a>]) -> LineGroups<'a> {
    let mut groups = LineGroups::new();
    for line in lines {
        groups.entry(&line.key).or_default().push(line);
    }
    groups
}

/// The token keys of a line in which some words vary, such as a job's name. `None` matches any
/// token.
type LineTemplate = Vec<Option<(bool, String)>>;

/// Finds the words that vary over the first `baseline_count` runs, and converts them to values in
/// all runs.
pub(crate) fn convert_varying_tokens(runs: &mut [Vec<OutputLine>], baseline_count: usize) {
    let templates = find_templates(&runs[..baseline_count]);
    for line in runs.iter_mut().flatten() {
        let matches_token = |(expected, token): (&Option<(bool, String)>, &OutputToken)| {
            expected
                .as_ref()
                .is_none_or(|(is_value, text)| (*is_value, text.as_str()) == token.get_key())
        };
        let mut candidates = templates
            .iter()
            .filter(|template| template.len() == line.tokens.len());
        let Some(template) =
            candidates.find(|template| template.iter().zip(&line.tokens).all(matches_token))
        else {
            continue;
        };
        let tokens =
            template
                .iter()
                .zip(&line.tokens)
                .map(|(expected, token)| match (expected, *token) {
                    (None, OutputToken::Word(word)) => {
                        OutputToken::Value(PrintedNumber::from_opaque_text(word))
                    }
                    (None, OutputToken::Value(number)) => {
                        OutputToken::Value(PrintedNumber { unit: "", ..number })
                    }
                    (Some(_), token) => token,
                });
        *line = OutputLine::new(line.index, line.printed, line.masked, tokens.collect());
    }
}

fn find_templates(baseline: &[Vec<OutputLine>]) -> Vec<LineTemplate> {
    let mut templates = Vec::new();
    let first_groups = group_by_key(&baseline[0]);
    for run in &baseline[1..] {
        let groups = group_by_key(run);
        let new_lines = run
            .iter()
            .filter(|line| !first_groups.contains_key(line.key.as_str()));
        let mut new_lines = new_lines.take(MAX_TEMPLATES).collect_vec();
        for line in baseline[0]
            .iter()
            .filter(|line| !groups.contains_key(line.key.as_str()))
        {
            let is_similar = |other: &&OutputLine| match line.count_shared_tokens(other) {
                Some(_) if line.tokens.len() == 1 => line.index == other.index,
                shared_count => shared_count.is_some_and(|count| 2 * count >= line.tokens.len()),
            };
            let Some(index) = new_lines.iter().position(is_similar) else {
                continue;
            };
            let keys = line
                .tokens
                .iter()
                .zip(&new_lines.remove(index).tokens)
                .map(|(a, b)| (a.get_key(), b.get_key()));
            templates.push(
                keys.map(|(a, b)| (a == b).then(|| (a.0, a.1.to_owned())))
                    .collect_vec(),
            );
        }
    }
    // The most general template must match first, so that all runs agree on a line's key.
    templates.sort_by_key(|template| template.iter().flatten().count());
    templates.into_iter().unique().take(MAX_TEMPLATES).collect()
}
