//! Compares the values of lines that share a key: a table with a row for each line and a column for
//! each value.

use std::cmp::Ordering;
use std::collections::HashMap;

use itertools::Itertools;

use super::lines::OutputLine;
use super::number::PrintedNumber;
use super::values::{DISTINCTIVE_DIGITS, ValueFit, ValueRules, ValueVariation, is_clock_driven};

/// The lines of one run.
pub(super) type TableRows<'a> = &'a [&'a OutputLine<'a>];

/// A line of the baseline, the candidate's line that it was compared with, and how one of their
/// values fits.
pub(super) struct RowFit<'a> {
    pub expected: &'a OutputLine<'a>,
    pub actual: &'a OutputLine<'a>,
    pub fit: ValueFit,
}

/// How the rows of two runs are paired.
enum RowPairing {
    ByPosition,
    /// Rows are sorted by these columns: threads print in any order.
    ByColumns(Vec<usize>),
    /// Each column is sorted alone: threads also take their work in any order.
    EachColumn,
}

impl RowPairing {
    fn sort_rows<'a>(&self, rows: TableRows<'a>, column: usize) -> Vec<&'a OutputLine<'a>> {
        let columns = match self {
            RowPairing::ByPosition => &[][..],
            RowPairing::ByColumns(columns) => columns,
            RowPairing::EachColumn => &[column],
        };
        let compare_rows = |a: &&OutputLine, b: &&OutputLine| {
            let mut orderings = columns
                .iter()
                .map(|&column| a.values[column].total_cmp(&b.values[column]));
            orderings
                .find(|ordering| ordering.is_ne())
                .unwrap_or(Ordering::Equal)
        };
        rows.iter().copied().sorted_by(compare_rows).collect()
    }

    fn is_steady(&self, runs: &[TableRows], column: usize, rules: &ValueRules) -> bool {
        let first = self.sort_rows(runs[0], column);
        runs[1..].iter().all(|rows| {
            let mut pairs = first.iter().zip(self.sort_rows(rows, column));
            pairs.all(|(a, b)| rules.are_steady(&a.values[column], &b.values[column]))
        })
    }
}

/// Whether some column has the same values in all runs, but not in the same order.
pub(crate) fn is_permuted(runs: &[TableRows], rules: &ValueRules) -> bool {
    (0..runs[0][0].values.len()).any(|column| {
        !RowPairing::ByPosition.is_steady(runs, column, rules)
            && RowPairing::EachColumn.is_steady(runs, column, rules)
    })
}

/// A table that has equally many rows in all of the baseline's runs.
pub(super) struct ValueTable<'a> {
    pub rows: TableRows<'a>,
    pairing: RowPairing,
    /// By column, then by row in the order of `pairing`.
    variations: Vec<Vec<ValueVariation>>,
}

impl<'a> ValueTable<'a> {
    pub(crate) fn from_ordered_runs(runs: &[TableRows<'a>], rules: &ValueRules) -> ValueTable<'a> {
        ValueTable::from_runs(runs, RowPairing::ByPosition, rules)
    }

    pub(crate) fn from_unordered_runs(
        runs: &[TableRows<'a>],
        rules: &ValueRules,
    ) -> ValueTable<'a> {
        let values = &runs[0][0].values;
        let columns = (0..values.len())
            .filter(|&column| RowPairing::EachColumn.is_steady(runs, column, rules));
        // Floats that are nearly equal may change order, so they are the last sort keys.
        let columns = columns
            .sorted_by_key(|&column| values[column].is_float())
            .collect_vec();
        let by_columns = RowPairing::ByColumns(columns.clone());
        let are_rows_steady = columns
            .iter()
            .all(|&column| by_columns.is_steady(runs, column, rules));
        ValueTable::from_runs(
            runs,
            if are_rows_steady {
                by_columns
            } else {
                RowPairing::EachColumn
            },
            rules,
        )
    }

    fn from_runs(
        runs: &[TableRows<'a>],
        pairing: RowPairing,
        rules: &ValueRules,
    ) -> ValueTable<'a> {
        let classify = |column| classify_column(runs, &pairing, column, rules);
        let variations = (0..runs[0][0].values.len()).map(classify).collect();
        ValueTable {
            rows: runs[0],
            pairing,
            variations,
        }
    }

    /// `found` has as many rows as the table.
    pub(crate) fn compare_rows(
        &self,
        actual: TableRows<'a>,
        rules: &ValueRules,
    ) -> Vec<RowFit<'a>> {
        let mut fits = Vec::new();
        for (column, variations) in self.variations.iter().enumerate() {
            let pairs = self
                .pairing
                .sort_rows(self.rows, column)
                .into_iter()
                .zip(self.pairing.sort_rows(actual, column));
            for ((expected, actual), &variation) in pairs.zip(variations) {
                let fit = rules.check_value(
                    variation,
                    expected,
                    &expected.values[column],
                    &actual.values[column],
                );
                if fit != ValueFit::Equal {
                    fits.push(RowFit {
                        expected,
                        actual,
                        fit,
                    });
                }
            }
        }
        // Lines that differ only in a date, a path or a build's strings.
        let masked_pairs = self
            .rows
            .iter()
            .zip(actual)
            .filter(|(a, b)| a.masked == b.masked && a.printed != b.printed);
        fits.extend(masked_pairs.map(|(expected, actual)| RowFit {
            expected,
            actual,
            fit: ValueFit::Unchecked,
        }));
        fits
    }
}

fn classify_column(
    runs: &[TableRows],
    pairing: &RowPairing,
    column: usize,
    rules: &ValueRules,
) -> Vec<ValueVariation> {
    let arranged = runs
        .iter()
        .map(|rows| pairing.sort_rows(rows, column))
        .collect_vec();
    let list_values = |row: usize| {
        arranged
            .iter()
            .map(|rows| rows[row].values[column])
            .collect_vec()
    };
    let mut variations = (0..runs[0].len())
        .map(|row| rules.classify_variation(&list_values(row)))
        .collect_vec();
    let get_first = |row: usize| &arranged[0][row].values[column];
    let mut max_range = 0.0;
    let mut has_varying_float = false;
    let mut has_varying_integer = false;
    for (row, variation) in variations.iter().enumerate() {
        let varies_by_chance =
            *variation != ValueVariation::Steady && !is_clock_driven(&list_values(row));
        if varies_by_chance && rules.is_disturbance_tried {
            if get_first(row).is_float() {
                has_varying_float = true;
            } else {
                has_varying_integer = true;
            }
        }
        if let ValueVariation::Noisy(range) = variation {
            max_range = range.max(max_range);
        }
    }
    // Beside random values, a short value may be steady by chance and a narrow range may be narrow
    // by chance.
    for (row, variation) in variations.iter_mut().enumerate() {
        let value = get_first(row);
        let has_varying_peer = if value.is_float() {
            has_varying_float
        } else {
            has_varying_integer
        };
        let is_short = value.count_significant_digits() < DISTINCTIVE_DIGITS && !value.is_nan();
        match *variation {
            ValueVariation::Steady if is_short && has_varying_peer => {
                *variation = ValueVariation::Arbitrary;
            }
            ValueVariation::Noisy(_) => *variation = ValueVariation::Noisy(max_range),
            _ => {}
        }
    }
    variations
}

/// A table whose number of rows varies, such as progress reports. Rows are paired by their first
/// value.
pub(super) struct VariableTable<'a> {
    rows_by_id: HashMap<&'a str, IdentifiedRow<'a>>,
    has_nan: bool,
    first_row: &'a OutputLine<'a>,
}

struct IdentifiedRow<'a> {
    line: &'a OutputLine<'a>,
    /// By column.
    is_steady: Vec<bool>,
}

fn get_row_id<'a>(line: &OutputLine<'a>) -> &'a str {
    if line.values.len() > 1 {
        line.values[0].text
    } else {
        ""
    }
}

impl<'a> VariableTable<'a> {
    /// At least one of the `runs` has a row.
    pub(crate) fn from_runs(runs: &[TableRows<'a>], rules: &ValueRules) -> VariableTable<'a> {
        let numbered = runs
            .iter()
            .enumerate()
            .flat_map(|(index, rows)| rows.iter().map(move |&line| (index, line)));
        let rows = numbered.collect_vec();
        let mut rows_by_id = HashMap::new();
        for (id, matching) in rows.iter().into_group_map_by(|(_, line)| get_row_id(line)) {
            let run_count = matching.iter().map(|(index, _)| index).dedup().count();
            let line = matching[0].1;
            let classify = |(column, value): (usize, &PrintedNumber)| {
                let is_steady = matching
                    .iter()
                    .all(|(_, other)| rules.are_steady(value, &other.values[column]));
                let is_distinctive =
                    run_count > 1 && value.count_significant_digits() >= DISTINCTIVE_DIGITS;
                let has_enough_runs = is_distinctive || run_count == runs.len();
                is_steady && has_enough_runs
            };
            rows_by_id.insert(
                id,
                IdentifiedRow {
                    line,
                    is_steady: line.values.iter().enumerate().map(classify).collect(),
                },
            );
        }
        let has_nan = rows
            .iter()
            .any(|(_, line)| line.values.iter().any(PrintedNumber::is_nan));
        VariableTable {
            rows_by_id,
            has_nan,
            first_row: rows[0].1,
        }
    }

    pub(crate) fn compare_rows(&self, rows: TableRows<'a>, rules: &ValueRules) -> Vec<RowFit<'a>> {
        let mut fits = Vec::new();
        for &actual in rows {
            let baseline_row = self.rows_by_id.get(get_row_id(actual));
            let expected = baseline_row.map_or(self.first_row, |row| row.line);
            for (column, value) in actual.values.iter().enumerate() {
                let variation = match baseline_row {
                    Some(row) if row.is_steady[column] => ValueVariation::Steady,
                    _ if self.has_nan => ValueVariation::SometimesNan,
                    _ => ValueVariation::Arbitrary,
                };
                fits.push(RowFit {
                    expected,
                    actual,
                    fit: rules.check_value(variation, expected, &expected.values[column], value),
                });
            }
        }
        fits
    }
}
