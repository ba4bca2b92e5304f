//! Converts another tool's results to a `Run`, which can be stored and compared like a measured
//! one.

use jiff::Timestamp;

use super::BenchmarkReport;
use crate::model::{
    CellResult, Cost, Measurement, MetricDirection, Quantity, Run, RunId, ScopeKind,
};

impl BenchmarkReport {
    /// Returns a run with one cell and no comparisons. `modified` is its start time if the results
    /// have none.
    pub fn into_run(self, path: &str, modified: Timestamp) -> Run {
        let workload = self.program.unwrap_or_else(|| self.tool.to_string());
        let mut cell = CellResult {
            workload: workload.clone(),
            label: "imported".into(),
            ..CellResult::default()
        };
        let mut skipped = Vec::new();
        for result in self.results {
            match result.seconds {
                Some(value) => cell.readings.push(Measurement {
                    quantity: Quantity::from_scope_time(ScopeKind::Benchmark, &result.name),
                    better: MetricDirection::Lower,
                    value,
                    samples: result.samples,
                    spread: result.spread,
                }),
                None => skipped.push(format!(
                    "{} ({})",
                    result.name,
                    result.reason.unwrap_or_default()
                )),
            }
        }
        if !skipped.is_empty() {
            cell.notes.push(format!(
                "{} without a time, such as {}",
                skipped.len(),
                skipped[0]
            ));
        }
        Run {
            run: RunId::default(),
            suite: workload,
            target: path.into(),
            command: self.tool.to_string(),
            started: self.started.unwrap_or(modified),
            finished: true,
            machine: self.machine,
            comparisons: Vec::new(),
            cells: vec![cell],
            notes: Vec::new(),
            cost: Cost::default(),
        }
    }
}
