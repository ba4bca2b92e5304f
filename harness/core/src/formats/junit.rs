//! Formats a run as JUnit XML: a test suite for each workload, and a test case for each comparison
//! and each failed cell.

use indexmap::IndexMap;
use itertools::Itertools;

use super::{format_values, list_remarks};
use crate::advice;
use crate::model::{Comparison, Run, Verdict};

/// Returns the child element for a test case with `verdict`. Exit code 1 maps to a failure, and 3
/// to an error or a skip.
fn get_element_name(verdict: Verdict) -> Option<&'static str> {
    match verdict {
        Verdict::Regressed | Verdict::WrongOutput => Some("failure"),
        Verdict::Failed => Some("error"),
        Verdict::Inconclusive => Some("skipped"),
        Verdict::Improved
        | Verdict::Unchanged
        | Verdict::Identical
        | Verdict::New
        | Verdict::Removed => None,
    }
}

struct TestCase {
    name: String,
    element: Option<&'static str>,
    message: String,
    details: String,
}

impl TestCase {
    fn from_comparison(comparison: &Comparison) -> TestCase {
        let mut message = comparison.verdict.to_string();
        if let Some(estimate) = comparison.estimate {
            message += &format!(" {estimate}");
        }
        message += &format!(" {}", format_values(comparison));
        let reason = advice::explain_verdict(comparison);
        TestCase {
            name: format!(
                "{}: {} against {}",
                comparison.quantity, comparison.candidate, comparison.baseline
            ),
            element: get_element_name(comparison.verdict)
                .filter(|_| comparison.affects_exit_code()),
            message: message.trim_end().into(),
            details: reason
                .into_iter()
                .chain(list_remarks(comparison))
                .join("\n"),
        }
    }

    fn format_xml(&self, workload: &str) -> String {
        let message = escape_xml(&self.message);
        let text = escape_xml(format!("{}\n{}", self.message, self.details).trim_end());
        let body = match self.element {
            Some(element) => format!("<{element} message=\"{message}\">{text}</{element}>"),
            None => format!("<system-out>{text}</system-out>"),
        };
        let class_name = escape_xml(workload);
        let name = escape_xml(&self.name);
        format!("    <testcase classname=\"{class_name}\" name=\"{name}\">{body}</testcase>\n")
    }
}

pub(crate) fn format_junit(run: &Run) -> String {
    let mut cases_by_workload: IndexMap<&str, Vec<TestCase>> = IndexMap::new();
    for comparison in &run.comparisons {
        let cases = cases_by_workload.entry(&comparison.workload).or_default();
        cases.push(TestCase::from_comparison(comparison));
    }
    for cell in &run.cells {
        if let Some(failure) = &cell.failure {
            let cases = cases_by_workload.entry(&cell.workload).or_default();
            cases.push(TestCase {
                name: cell.label.clone(),
                element: get_element_name(Verdict::Failed),
                message: failure.reason.clone(),
                details: failure.log.clone(),
            });
        }
    }
    let name = escape_xml(&run.suite);
    let seconds = run.cost.seconds;
    let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
    xml += &format!("<testsuites name=\"{name}\" time=\"{seconds:.3}\">\n");
    for (workload, cases) in cases_by_workload {
        xml += &format_test_suite(workload, &cases);
    }
    xml + "</testsuites>\n"
}

fn format_test_suite(workload: &str, cases: &[TestCase]) -> String {
    let count_cases = |element| {
        cases
            .iter()
            .filter(|case| case.element == Some(element))
            .count()
    };
    let mut xml = format!(
        "  <testsuite name=\"{}\" tests=\"{}\" failures=\"{}\" errors=\"{}\" skipped=\"{}\">\n",
        escape_xml(workload),
        cases.len(),
        count_cases("failure"),
        count_cases("error"),
        count_cases("skipped")
    );
    for case in cases {
        xml += &case.format_xml(workload);
    }
    xml + "  </testsuite>\n"
}

/// Escapes `text` for XML, and removes the characters that XML 1.0 cannot represent.
fn escape_xml(text: &str) -> String {
    let allowed = text.replace(
        |c: char| matches!(c, '\u{fffe}' | '\u{ffff}') || (c < ' ' && c != '\n' && c != '\t'),
        "",
    );
    allowed
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
