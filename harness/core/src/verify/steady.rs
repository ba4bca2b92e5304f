//! The default text check: the candidate must print exactly the lines and values that are steady
//! over the baseline's runs.

use std::collections::{BTreeMap, HashSet};

use indexmap::IndexMap;
use itertools::Itertools;

use super::capture::OMISSION_PREFIX;
use super::lines::{self, LineGroups, MaskedLine, OutputLine, describe_pair};
use super::report::{LineDifference, OutputDifferences};
use super::table::{self, RowFit, TableRows, ValueTable, VariableTable};
use super::unmatched::UnmatchedLines;
use super::values::{self, ValueFit, ValueRules};

pub(super) struct TextComparison {
    /// For each candidate.
    pub differences: Vec<OutputDifferences>,
    /// False if the baseline has no line that is in all of its runs.
    pub has_steady_line: bool,
}

/// `baseline` is not empty. With `is_line_set_free`, lines may be added, removed and reordered.
pub(crate) fn compare_texts(
    baseline: &[&str],
    candidates: &[&str],
    rules: &ValueRules,
    is_line_set_free: bool,
) -> TextComparison {
    let texts = [baseline, candidates].concat();
    if texts.iter().all_equal() {
        let differences = vec![OutputDifferences::default(); candidates.len()];
        return TextComparison {
            differences,
            has_steady_line: !texts[0].trim().is_empty(),
        };
    }
    let printed = lines::split_lines(&texts);
    let has_skipped_line = printed[0].len() < texts[0].split('\n').count();
    let mask = |lines: &Vec<_>| {
        lines
            .iter()
            .map(|&line| MaskedLine::new(line, rules.banners))
            .collect_vec()
    };
    let masked = printed.iter().map(mask).collect_vec();
    let mut runs = masked
        .iter()
        .map(|lines| lines::parse_lines(lines))
        .collect_vec();
    lines::convert_varying_tokens(&mut runs, baseline.len());
    let (baseline_runs, candidate_runs) = runs.split_at(baseline.len());
    let groups = baseline_runs
        .iter()
        .map(|lines| lines::group_by_key(lines))
        .collect_vec();
    let has_converging_series = groups[0]
        .values()
        .any(|rows| values::is_converging_series(rows));
    let rules = ValueRules {
        has_converging_series,
        ..*rules
    };
    let model = BaselineModel::from_runs(baseline_runs, &groups, &rules, is_line_set_free);
    TextComparison {
        differences: candidate_runs
            .iter()
            .map(|lines| model.compare_lines(lines))
            .collect(),
        has_steady_line: has_skipped_line || !model.fixed_tables.is_empty(),
    }
}

/// A table with equally many rows in every run. The candidate must fit one of its forms.
struct FixedTable<'a> {
    rows: TableRows<'a>,
    forms: Vec<ValueTable<'a>>,
}

/// What the baseline's runs have in common.
struct BaselineModel<'a> {
    first_run: &'a [OutputLine<'a>],
    fixed_tables: IndexMap<&'a str, FixedTable<'a>>,
    variable_tables: IndexMap<&'a str, VariableTable<'a>>,
    /// The keys of the lines whose order never varies.
    ordered_keys: HashSet<&'a str>,
    rules: &'a ValueRules<'a>,
    is_line_set_free: bool,
}

impl<'a> BaselineModel<'a> {
    fn from_runs(
        runs: &'a [Vec<OutputLine<'a>>],
        groups: &'a [LineGroups<'a>],
        rules: &'a ValueRules<'a>,
        is_line_set_free: bool,
    ) -> Self {
        let mut fixed_runs = IndexMap::new();
        let mut variable_tables = IndexMap::new();
        for &key in groups.iter().flat_map(LineGroups::keys).unique() {
            let rows = groups
                .iter()
                .map(|run| run.get(key).map_or(&[][..], Vec::as_slice))
                .collect_vec();
            if rows.iter().map(|rows| rows.len()).all_equal() {
                fixed_runs.insert(key, rows);
            } else {
                variable_tables.insert(key, VariableTable::from_runs(&rows, rules));
            }
        }
        let mut ordered_keys: HashSet<&str> = fixed_runs.keys().copied().collect();
        let sequences = runs
            .iter()
            .map(|lines| select_lines(lines, &ordered_keys))
            .collect_vec();
        for sequence in &sequences[1..] {
            let moved = sequence
                .iter()
                .zip(&sequences[0])
                .positions(|(a, b)| a.key != b.key);
            // A line between two that moved may have kept its position by chance.
            for line in moved
                .minmax()
                .into_option()
                .map_or(&[][..], |(start, end)| &sequence[start..=end])
            {
                ordered_keys.remove(line.key.as_str());
            }
        }
        let permuted_keys: HashSet<&str> = fixed_runs
            .iter()
            .filter(|(_, runs)| table::is_permuted(runs, rules))
            .map(|(&key, _)| key)
            .collect();
        let is_concurrent = ordered_keys.len() < fixed_runs.len() || !permuted_keys.is_empty();
        let fixed_tables = fixed_runs.into_iter().map(|(key, runs)| {
            let ordered =
                (!permuted_keys.contains(key)).then(|| ValueTable::from_ordered_runs(&runs, rules));
            let unordered = is_concurrent.then(|| ValueTable::from_unordered_runs(&runs, rules));
            (
                key,
                FixedTable {
                    rows: runs[0],
                    forms: ordered.into_iter().chain(unordered).collect(),
                },
            )
        });
        let fixed_tables = fixed_tables.collect();
        // Threads whose lines moved among themselves may also move past the lines of other threads.
        if !permuted_keys.is_empty() || is_line_set_free {
            ordered_keys.clear();
        }
        BaselineModel {
            first_run: &runs[0],
            fixed_tables,
            variable_tables,
            ordered_keys,
            rules,
            is_line_set_free,
        }
    }

    fn compare_lines(&self, lines: &[OutputLine]) -> OutputDifferences {
        let groups = lines::group_by_key(lines);
        let mut fits = Vec::new();
        let mut unmatched = UnmatchedLines::default();
        let mut optional = UnmatchedLines::default();
        let mut ordered_keys = self.ordered_keys.clone();
        for (key, table) in &self.fixed_tables {
            let actual = groups.get(key).map_or(&[][..], Vec::as_slice);
            if actual.len() == table.rows.len() {
                let results = table
                    .forms
                    .iter()
                    .map(|form| form.compare_rows(actual, self.rules));
                let count_wrong = |fits: &Vec<RowFit>| {
                    fits.iter()
                        .filter(|row| row.fit > ValueFit::Unchecked)
                        .count()
                };
                fits.extend(results.min_by_key(count_wrong).unwrap_or_default());
            } else {
                ordered_keys.remove(key);
                unmatched.add_surplus(table.rows, actual);
            }
        }
        for (key, table) in &self.variable_tables {
            fits.extend(table.compare_rows(groups.get(key).map_or(&[], Vec::as_slice), self.rules));
        }
        let is_variable = |line: &&OutputLine| self.variable_tables.contains_key(line.key.as_str());
        let [expected, actual] =
            [self.first_run, lines].map(|lines| lines.iter().filter(is_variable).collect_vec());
        if expected.len() != actual.len() {
            optional.add_surplus(&expected, &actual);
        }
        let is_in_baseline = |line: &&OutputLine| {
            is_variable(line) || self.fixed_tables.contains_key(line.key.as_str())
        };
        unmatched.add_surplus(
            &[],
            &lines
                .iter()
                .filter(|line| !is_in_baseline(line))
                .collect_vec(),
        );

        let mut differences = summarize_fits(fits);
        unmatched.append_to(&mut differences, self.is_line_set_free);
        optional.append_to(&mut differences, true);
        let [expected, actual] =
            [self.first_run, lines].map(|lines| select_lines(lines, &ordered_keys));
        let moved = expected
            .into_iter()
            .zip(actual)
            .filter(|(a, b)| a.key != b.key && !a.is_banner() && !b.is_banner());
        differences
            .wrong
            .extend(moved.map(|(expected, actual)| describe_pair(Some(expected), Some(actual))));
        differences
    }
}

fn select_lines<'a>(lines: &'a [OutputLine<'a>], keys: &HashSet<&str>) -> Vec<&'a OutputLine<'a>> {
    lines
        .iter()
        .filter(|line| keys.contains(line.key.as_str()))
        .collect()
}

/// One difference for each of the candidate's lines, from the value that fits it worst.
fn summarize_fits(fits: Vec<RowFit>) -> OutputDifferences {
    // A digest cannot distinguish rounding from an error. Rounding in the omitted lines would also
    // appear in the retained lines.
    let has_rounding = fits.iter().any(|row| row.fit == ValueFit::WithinTolerance);
    let get_severity = |fit: ValueFit| {
        if fit == ValueFit::Wrong(None) {
            ValueFit::Wrong(Some(f64::INFINITY))
        } else {
            fit
        }
    };
    let mut worst_fits = BTreeMap::<usize, RowFit>::new();
    for row in fits {
        if worst_fits
            .get(&row.actual.index)
            .is_none_or(|previous| get_severity(row.fit) > get_severity(previous.fit))
        {
            worst_fits.insert(row.actual.index, row);
        }
    }
    let mut differences = OutputDifferences::default();
    for RowFit {
        expected,
        actual,
        fit,
    } in worst_fits.into_values()
    {
        let describe = || describe_pair(Some(expected), Some(actual));
        match fit {
            ValueFit::Equal | ValueFit::WithinTolerance => {}
            ValueFit::Wrong(error)
                if !(has_rounding && actual.printed.starts_with(OMISSION_PREFIX)) =>
            {
                differences.wrong.push(LineDifference {
                    error,
                    ..describe()
                });
            }
            ValueFit::Wrong(_) | ValueFit::Unchecked => differences.unchecked.push(describe()),
        }
    }
    differences
}
