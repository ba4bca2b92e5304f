//! Compares the counters, code, source lines and optimisation remarks of the two endpoints.

mod device;
mod host;
mod lines;
mod remarks;

use itertools::Itertools;
use lines::LineTable;
use perfbisect_core::binary::Syntax;
use perfbisect_core::model::{CodeDiff, CounterChange, Endpoint, ExplanationStepKind};
use perfbisect_core::report::{self, format_list};
use perfbisect_system::{Error, Result};

use super::context::ExplainContext;
use super::profile::SourceProfiles;
use super::slow_code::SlowCode;
use super::trail::Trail;

const STEP: ExplanationStepKind = ExplanationStepKind::Evidence;

#[derive(Default)]
struct Evidence {
    counters: Vec<CounterChange>,
    readings: Vec<String>,
    /// Of the first function whose operation counts changed.
    operations: Vec<CounterChange>,
    diffs: Vec<CodeDiff>,
    lines: LineTable,
    /// A sentence for each part that is unavailable.
    failures: Vec<String>,
}

impl Evidence {
    /// Adds the diff of the endpoints' `listings` of `function`, and its interpretation.
    fn add_listings(
        &mut self,
        context: &ExplainContext,
        function: &str,
        syntax: Syntax,
        listings: [&str; 2],
    ) {
        let comparison = report::compare_listings(function, syntax, context.get_labels(), listings);
        self.readings.extend(comparison.reading);
        if self.operations.is_empty() {
            self.operations = comparison.operations;
        }
        self.diffs.push(comparison.diff);
    }

    /// Returns the value of `result`, or else records that `subject` is unavailable.
    fn record_failure<T>(&mut self, subject: &str, result: Result<T, Error>) -> Option<T> {
        if let Err(error) = &result {
            let message = error.format_with_hint();
            self.add_failure(subject, message.lines().next().unwrap_or_default());
        }
        result.ok()
    }

    fn add_failure(&mut self, subject: &str, reason: &str) {
        self.failures.push(format!("No {subject}: {reason}."));
    }
}

pub(super) fn collect_evidence(
    slow_code: &SlowCode,
    profiles: Option<&SourceProfiles>,
    trail: &mut Trail,
) -> Result<()> {
    let context = slow_code.context();
    context.engine().emit_progress("Gathering evidence", None);
    let evidence = if context.is_on_device() {
        device::collect_device_evidence(slow_code, trail)?
    } else {
        host::collect_host_evidence(slow_code, profiles)?
    };
    let explanation = trail.explanation_mut();
    explanation.remarks = remarks::diff_remarks(slow_code, &evidence.lines)?;
    explanation.lines = evidence
        .lines
        .select_slowed_lines(&context.artifacts()[Endpoint::Bad]);
    explanation.counters = evidence.counters;
    explanation.readings = evidence.readings;
    explanation.operations = evidence.operations;
    explanation.diffs = evidence.diffs;

    let counts = [
        ("counters", explanation.counters.len()),
        ("code diffs", explanation.diffs.len()),
        ("source lines", explanation.lines.len()),
        ("remarks", explanation.remarks.len()),
    ];
    let subjects = counts
        .into_iter()
        .filter(|&(_, count)| count > 0)
        .map(|(subject, _)| subject)
        .collect_vec();
    let failures = evidence.failures.iter().unique().join(" ");
    if subjects.is_empty() {
        trail.record_unsettled(
            STEP,
            format!("Nothing could be compared. {failures}").trim_end(),
        )
    } else {
        trail.record_settled(
            STEP,
            format!("Compared {}. {failures}", format_list(subjects)).trim_end(),
        )
    }
}
