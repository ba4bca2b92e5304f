//! Formats the differences between two outputs.

use std::fmt;

/// The maximum number of differences in a report.
const MAX_SHOWN: usize = 5;
const MAX_LINE_LENGTH: usize = 200;

/// A line of the baseline, and the line that the candidate has instead.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct LineDifference {
    /// The file that holds the lines. `None` for the standard streams.
    pub path: Option<String>,
    pub expected: Option<String>,
    pub actual: Option<String>,
    /// The relative error, where a tolerance could cover it.
    pub error: Option<f64>,
}

impl LineDifference {
    pub(super) fn new(expected: Option<&str>, actual: Option<&str>) -> LineDifference {
        let abbreviate = |line: &str| {
            let printable = line
                .trim()
                .chars()
                .filter(|&character| character == '\t' || !character.is_control());
            printable.take(MAX_LINE_LENGTH).collect()
        };
        LineDifference {
            path: None,
            expected: expected.map(abbreviate),
            actual: actual.map(abbreviate),
            error: None,
        }
    }
}

/// How one output of the candidate differs from the baseline's.
#[derive(Debug, Clone, Default)]
pub(super) struct OutputDifferences {
    pub wrong: Vec<LineDifference>,
    /// Differences that do not indicate an error, such as timings.
    pub unchecked: Vec<LineDifference>,
}

impl OutputDifferences {
    pub(crate) fn append_file(&mut self, path: &str, other: OutputDifferences) {
        let set_path = |difference| LineDifference {
            path: Some(path.into()),
            ..difference
        };
        self.wrong.extend(other.wrong.into_iter().map(set_path));
        self.unchecked
            .extend(other.unchecked.into_iter().map(set_path));
    }
}

/// The first few differences as a diff: the baseline's lines start with `- `, the candidate's with
/// `+ `.
pub(crate) fn format_diff(differences: &[LineDifference]) -> Vec<String> {
    let mut lines = Vec::new();
    for difference in differences.iter().take(MAX_SHOWN) {
        let prefix = difference
            .path
            .as_ref()
            .map(|path| format!("{path}: "))
            .unwrap_or_default();
        lines.extend(
            difference
                .expected
                .as_ref()
                .map(|line| format!("- {prefix}{line}")),
        );
        lines.extend(
            difference
                .actual
                .as_ref()
                .map(|line| format!("+ {prefix}{line}")),
        );
    }
    if differences.len() > MAX_SHOWN {
        lines.push(format!("and {} more", differences.len() - MAX_SHOWN));
    }
    lines
}

/// A candidate's output that failed verification.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OutputMismatch {
    /// See [`format_diff`].
    pub lines: Vec<String>,
    /// The setting of the workload that would accept them.
    pub accept_with: String,
}

impl OutputMismatch {
    pub fn format_reason(&self) -> String {
        let mut reason = String::from("the output differs:");
        for line in &self.lines {
            reason.push('\n');
            reason.push_str(line);
        }
        reason
    }

    pub fn format_advice(&self) -> String {
        format!("`{}` would accept it", self.accept_with)
    }

    /// Fails if there is any difference. `format_setting` writes the `verify` value that has a
    /// given tolerance.
    pub(super) fn check_empty(
        differences: &[LineDifference],
        format_setting: impl Fn(&str) -> String,
    ) -> Result<(), OutputMismatch> {
        if differences.is_empty() {
            return Ok(());
        }
        let max_error = differences
            .iter()
            .try_fold(0.0, |max, difference| Some(difference.error?.max(max)));
        let setting = match max_error {
            Some(error) if error < 0.1 => {
                format_setting(&format!("1.0e{}", error.log10().floor() + 1.0))
            }
            _ if differences
                .iter()
                .all(|difference| difference.path.is_some()) =>
            {
                "{files: []}".into()
            }
            _ => "off".into(),
        };
        Err(OutputMismatch {
            lines: format_diff(differences),
            accept_with: format!("verify: {setting}"),
        })
    }
}

impl fmt::Display for OutputMismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}", self.format_reason(), self.format_advice())
    }
}

impl std::error::Error for OutputMismatch {}
