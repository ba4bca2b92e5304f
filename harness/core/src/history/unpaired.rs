//! Compares two cells by their stored readings, which were not interleaved.

use std::collections::HashMap;

use itertools::Itertools;

use super::CellMatch;
use super::matching::describe_unmatched;
use crate::model::{Axis, Comparison, Machine, Measurement, Quantity, ScopeKind, Verdict};
use crate::stats::{self, DecisionRule, UnpairedSamples};

pub struct UnpairedTest<'a> {
    pub cell_match: &'a CellMatch<'a>,
    /// Restricts the test to the readings of this scope.
    pub scope: Option<&'a str>,
    /// The number of comparisons among which the error rate is divided.
    pub comparison_count: usize,
    pub get_threshold: &'a dyn Fn(&Quantity) -> f64,
}

#[derive(Default)]
pub struct UnpairedResult {
    pub rows: Vec<Comparison>,
    /// Describe the quantities that only one cell has.
    pub notes: Vec<String>,
}

impl UnpairedTest<'_> {
    pub fn compare_readings(&self) -> UnpairedResult {
        let CellMatch { cells, labels } = self.cell_match;
        let mut result = UnpairedResult::default();
        if let Some(failure) = cells.iter().find_map(|cell| cell.failure.as_ref()) {
            let quantity = Quantity::program_time();
            result
                .rows
                .push(self.create_failed_row(&quantity, &failure.reason));
            return result;
        }
        let [baseline, candidate] = cells;
        let is_selected = |reading: &&Measurement| {
            self.scope
                .is_none_or(|scope| scope == reading.quantity.scope)
        };
        let mut candidate_readings: HashMap<_, _> = candidate
            .readings
            .iter()
            .filter(is_selected)
            .map(|reading| (&reading.quantity, reading))
            .collect();
        let mut removed_names = Vec::new();
        for old in baseline.readings.iter().filter(is_selected) {
            match candidate_readings.remove(&old.quantity) {
                Some(new) => result.rows.push(self.compare_reading(old, new)),
                None if old.quantity.scope_kind == ScopeKind::Benchmark => {
                    let reason = "the candidate skips it, or no longer has it";
                    result
                        .rows
                        .push(self.create_failed_row(&old.quantity, reason));
                }
                None => removed_names.push(old.quantity.to_string()),
            }
        }
        let added_names = candidate_readings
            .keys()
            .sorted()
            .map(ToString::to_string)
            .collect_vec();
        result
            .notes
            .extend(describe_unmatched(&labels[0], &removed_names));
        result
            .notes
            .extend(describe_unmatched(&labels[1], &added_names));
        result
    }

    fn compare_reading(&self, old: &Measurement, new: &Measurement) -> Comparison {
        let [baseline, candidate] = self.cell_match.cells;
        if baseline.fingerprint.is_some() && baseline.fingerprint == candidate.fingerprint {
            return Comparison {
                unpaired: false,
                ..self.create_row(&old.quantity, Verdict::Identical)
            };
        }
        let threshold = (self.get_threshold)(&old.quantity);
        let rule = DecisionRule::new(threshold, old.better, self.comparison_count);
        let test_result = stats::test_unpaired(get_samples(old), get_samples(new), &rule);
        Comparison {
            estimate: test_result.estimate,
            better: old.better,
            threshold,
            values: Some([old.value, new.value]),
            notes: test_result.notes,
            ..self.create_row(&old.quantity, test_result.verdict)
        }
    }

    fn create_failed_row(&self, quantity: &Quantity, reason: &str) -> Comparison {
        Comparison {
            notes: vec![reason.into()],
            ..self.create_row(quantity, Verdict::Failed)
        }
    }

    fn create_row(&self, quantity: &Quantity, verdict: Verdict) -> Comparison {
        let [_, candidate] = self.cell_match.cells;
        let labels = self.cell_match.labels.each_ref().map(String::as_str);
        Comparison {
            axis: Axis::History,
            unpaired: true,
            ..Comparison::new(&candidate.workload, quantity.clone(), labels, verdict)
        }
    }
}

impl UnpairedResult {
    /// Makes every measured row inconclusive if both machines are known and differ.
    pub fn require_same_machine(&mut self, [baseline, candidate]: [&Machine; 2]) {
        let unknown = Machine::default();
        if *baseline == unknown || *candidate == unknown || baseline == candidate {
            return;
        }
        let kernels = if baseline.kernel == candidate.kernel {
            String::new()
        } else {
            format!(" (kernels {}, {})", baseline.kernel, candidate.kernel)
        };
        for row in self.rows.iter_mut().filter(|row| row.values.is_some()) {
            row.verdict = Verdict::Inconclusive;
            row.timing = Verdict::Inconclusive;
            row.notes = vec![format!(
                "timed on two machines, {baseline} and {candidate}{kernels}; if they are the same \
                 machine, pass --same-machine"
            )];
        }
    }
}

fn get_samples(reading: &Measurement) -> UnpairedSamples<'_> {
    match reading.spread {
        Some((deviation, count)) => UnpairedSamples::Summary {
            mean: reading.value,
            deviation,
            count,
        },
        None if reading.samples.is_empty() => {
            UnpairedSamples::Values(std::slice::from_ref(&reading.value))
        }
        None => UnpairedSamples::Values(&reading.samples),
    }
}
