//! Matches expected rows with actual rows in any order, since threads print as they finish.

use std::cmp::Ordering;

use itertools::Itertools;

/// The maximum distance, in sorted order, at which a row's match is searched.
const SEARCH_WINDOW: usize = 32;

/// The rows that have no match, in their original order.
pub(super) struct UnmatchedRows<'r, T> {
    pub missing: Vec<&'r T>,
    pub extra: Vec<&'r T>,
}

/// `rows_agree` receives an expected and an actual row. Rows that agree must be close in the order
/// of `compare_rows`.
pub(crate) fn find_unmatched_rows<'r, T>(
    expected: &'r [T],
    actual: &'r [T],
    rows_agree: impl Fn(&T, &T) -> bool,
    compare_rows: impl Fn(&T, &T) -> Ordering,
) -> UnmatchedRows<'r, T> {
    let common_count = expected.len().min(actual.len());
    let displaced: Vec<usize> = (0..common_count)
        .filter(|&index| !rows_agree(&expected[index], &actual[index]))
        .collect();
    let [expected_indices, actual_indices] = [expected, actual].map(|rows| {
        let mut indices = displaced.clone();
        indices.extend(common_count..rows.len());
        indices.sort_by(|&a, &b| compare_rows(&rows[a], &rows[b]));
        indices
    });

    let mut is_matched = vec![false; actual.len()];
    let mut missing_indices = Vec::new();
    let mut cursor = 0;
    for expected_index in expected_indices {
        let row = &expected[expected_index];
        while let Some(&index) = actual_indices.get(cursor)
            && (is_matched[index] || compare_rows(&actual[index], row).is_lt())
        {
            cursor += 1;
        }
        let window_end = actual_indices.len().min(cursor + SEARCH_WINDOW);
        let window = &actual_indices[cursor.saturating_sub(SEARCH_WINDOW)..window_end];
        match window
            .iter()
            .find(|&&index| !is_matched[index] && rows_agree(row, &actual[index]))
        {
            Some(&index) => is_matched[index] = true,
            None => missing_indices.push(expected_index),
        }
    }
    let extra_indices = actual_indices
        .into_iter()
        .filter(|&index| !is_matched[index]);
    UnmatchedRows {
        missing: missing_indices
            .into_iter()
            .sorted()
            .map(|index| &expected[index])
            .collect(),
        extra: extra_indices.sorted().map(|index| &actual[index]).collect(),
    }
}
