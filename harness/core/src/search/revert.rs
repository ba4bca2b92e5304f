//! Reverts one change in a text that has been edited since. Unlike git's merge, it keeps edits that
//! are only adjacent.

use std::ops::Range;

use itertools::Itertools;
use similar::{Algorithm, DiffTag};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RevertedText {
    pub text: Vec<u8>,
    /// The replacement text of each later edit that overlaps the change. `text` lacks these edits.
    pub overwritten: Vec<Vec<u8>>,
}

/// Replaces a range of bytes in the common base.
struct Replacement<'a> {
    range: Range<usize>,
    text: &'a [u8],
}

impl Replacement<'_> {
    /// An insertion also overlaps the edits that it borders, since their order is ambiguous.
    fn overlaps(&self, other: &Replacement) -> bool {
        let start = self.range.start.max(other.range.start);
        let end = self.range.end.min(other.range.end);
        start < end || start == end && (self.range.is_empty() || other.range.is_empty())
    }
}

/// `current` without the change from `before` to `after`.
pub fn revert_text([before, after]: [&[u8]; 2], current: &[u8]) -> RevertedText {
    let reverts = find_replacements(after, before);
    let (overwritten, preserved): (Vec<_>, Vec<_>) = find_replacements(after, current)
        .into_iter()
        .partition(|later| reverts.iter().any(|revert| revert.overlaps(later)));
    let mut text = Vec::new();
    let mut offset = 0;
    for replacement in reverts
        .iter()
        .merge_by(&preserved, |a, b| a.range.start <= b.range.start)
    {
        text.extend(&after[offset..replacement.range.start]);
        text.extend(replacement.text);
        offset = replacement.range.end;
    }
    text.extend(&after[offset..]);
    RevertedText {
        text,
        overwritten: overwritten
            .iter()
            .map(|later| later.text.to_vec())
            .collect(),
    }
}

/// A diff by lines, refined to single lines and tokens where both sides have equally many.
fn find_replacements<'a>(base: &[u8], target: &'a [u8]) -> Vec<Replacement<'a>> {
    let base_lines = split_lines(base);
    let target_lines = split_lines(target);
    let base_offsets = get_offsets(&base_lines);
    let target_offsets = get_offsets(&target_lines);
    let operations = similar::capture_diff_slices(Algorithm::Myers, &base_lines, &target_lines);
    let hunks = operations
        .iter()
        .filter(|operation| operation.tag() != DiffTag::Equal)
        .map(|operation| {
            let old = operation.old_range();
            let new = operation.new_range();
            Replacement {
                range: base_offsets[old.start]..base_offsets[old.end],
                text: &target[target_offsets[new.start]..target_offsets[new.end]],
            }
        });
    let lines = hunks.flat_map(|hunk| refine_replacement(base, hunk, split_lines));
    lines
        .flat_map(|line| refine_replacement(base, line, split_tokens))
        .collect()
}

fn refine_replacement<'a>(
    base: &[u8],
    replacement: Replacement<'a>,
    split: fn(&[u8]) -> Vec<&[u8]>,
) -> Vec<Replacement<'a>> {
    let old_parts = split(&base[replacement.range.clone()]);
    let new_parts = split(replacement.text);
    if old_parts.len() != new_parts.len() {
        return vec![replacement];
    }
    let starts = get_offsets(&old_parts)
        .into_iter()
        .map(|offset| replacement.range.start + offset);
    itertools::izip!(starts, old_parts, new_parts)
        .filter(|(_, old, new)| old != new)
        .map(|(start, old, text)| Replacement {
            range: start..start + old.len(),
            text,
        })
        .collect()
}

fn split_lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|byte| *byte == b'\n').collect()
}

fn split_tokens(text: &[u8]) -> Vec<&[u8]> {
    let is_word_byte =
        |byte: &u8| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"_.".contains(byte);
    text.chunk_by(|a, b| is_word_byte(a) && is_word_byte(b))
        .collect()
}

/// The byte offset of each part, followed by their total length.
fn get_offsets(parts: &[&[u8]]) -> Vec<usize> {
    let mut offsets = vec![0];
    for part in parts {
        offsets.push(offsets[offsets.len() - 1] + part.len());
    }
    offsets
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn revert_strings(before: &str, after: &str, current: &str) -> (String, usize) {
        let reverted = revert_text([before.as_bytes(), after.as_bytes()], current.as_bytes());
        (
            String::from_utf8(reverted.text).unwrap(),
            reverted.overwritten.len(),
        )
    }

    #[test]
    fn adjacent_edits_are_kept() {
        assert_eq!(
            revert_strings("f(5);\ng(5);\n", "f(95);\ng(5);\n", "f(95);\ng(7, 8);\n"),
            ("f(5);\ng(7, 8);\n".into(), 0)
        );
        assert_eq!(
            revert_strings("f(5); g(5);\n", "f(95); g(5);\n", "f(95); g(95);\n"),
            ("f(5); g(95);\n".into(), 0)
        );
    }

    #[test]
    fn overlapping_edits_are_overwritten() {
        assert_eq!(
            revert_strings("f(5);\n", "f(95);\n", "f(50);\n"),
            ("f(5);\n".into(), 1)
        );
        assert_eq!(
            revert_strings("a\ncache\nb\n", "a\nb\n", "a\ncache\nb\nc\n"),
            ("a\ncache\nb\nc\n".into(), 1)
        );
    }

    proptest! {
        #![proptest_config(crate::create_proptest_config())]

        #[test]
        fn revert_restores_the_text_and_is_idempotent(
            before in "[ab \n]{0,30}", after in "[ab \n]{0,30}", current in "[ab \n]{0,30}",
        ) {
            prop_assert_eq!(revert_strings(&before, &after, &after), (before.clone(), 0));
            prop_assert_eq!(&revert_strings(&before, &after, &before).0, &before);
            prop_assert_eq!(&revert_strings(&after, &after, &current).0, &current);
            prop_assert!(
                revert_strings(&before, &after, &current).0.len()
                    <= before.len() + after.len() + current.len()
            );
        }
    }
}
