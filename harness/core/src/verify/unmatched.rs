//! Lines that only one side prints.

use itertools::Itertools;

use super::lines::{OutputLine, describe_pair};
use super::report::OutputDifferences;

#[derive(Default)]
pub(super) struct UnmatchedLines<'a> {
    missing: Vec<&'a OutputLine<'a>>,
    extra: Vec<&'a OutputLine<'a>>,
}

impl<'a> UnmatchedLines<'a> {
    /// Adds the lines by which one list is longer, preferring those whose text the other list
    /// lacks.
    pub(crate) fn add_surplus(
        &mut self,
        expected: &[&'a OutputLine<'a>],
        actual: &[&'a OutputLine<'a>],
    ) {
        let (longer, shorter, surplus) = match expected.len() > actual.len() {
            true => (expected, actual, &mut self.missing),
            false => (actual, expected, &mut self.extra),
        };
        let mut counts = shorter.iter().map(|line| line.masked).counts();
        let mut is_unpaired = |line: &OutputLine| match counts.get_mut(line.masked) {
            Some(count @ 1..) => {
                *count -= 1;
                false
            }
            _ => true,
        };
        surplus.extend(
            longer
                .iter()
                .copied()
                .filter(|line| is_unpaired(line))
                .tail(longer.len() - shorter.len()),
        );
    }

    /// Pairs the missing and extra lines in order. They are errors unless `is_optional` is set or
    /// they describe the build.
    pub(crate) fn append_to(mut self, differences: &mut OutputDifferences, is_optional: bool) {
        self.missing.sort_by_key(|line| line.index);
        self.extra.sort_by_key(|line| line.index);
        let (missing_banners, missing) = partition_banners(&self.missing, &self.extra);
        let (extra_banners, extra) = partition_banners(&self.extra, &self.missing);
        let target = if is_optional {
            &mut differences.unchecked
        } else {
            &mut differences.wrong
        };
        for pair in missing.into_iter().zip_longest(extra) {
            let (expected, actual) = pair.left_and_right();
            target.push(describe_pair(expected, actual));
        }
        for pair in missing_banners.into_iter().zip_longest(extra_banners) {
            let (expected, actual) = pair.left_and_right();
            // Such as `gcc 12.2.0: PASSED` and `clang 19.1.7: FAILED`.
            let is_wrong = expected.zip(actual).is_some_and(|(expected, actual)| {
                !is_optional
                    && expected.is_banner()
                    && actual.is_banner()
                    && expected.count_shared_tokens(actual).is_some()
            });
            let target = if is_wrong {
                &mut differences.wrong
            } else {
                &mut differences.unchecked
            };
            target.push(describe_pair(expected, actual));
        }
    }
}

type LineList<'a> = Vec<&'a OutputLine<'a>>;

/// The lines that describe the build, and the others. `Flags: none` does if the other side has
/// `Flags: -O2`.
fn partition_banners<'a>(
    lines: &[&'a OutputLine<'a>],
    other_side: &[&OutputLine],
) -> (LineList<'a>, LineList<'a>) {
    let banners = other_side.iter().filter(|line| line.is_banner());
    let first_tokens = banners
        .map(|line| line.printed.split_whitespace().next())
        .unique()
        .collect_vec();
    lines.iter().partition(|line| {
        line.is_banner() || first_tokens.contains(&line.printed.split_whitespace().next())
    })
}
