//! The measurements of each source line of the slow code.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use perfbisect_core::model::{Artifact, LineChange};
use perfbisect_core::text;

const MAX_LINES: usize = 10;
const MAX_TEXT_LENGTH: usize = 200;
/// A line is reported if its increase exceeds this share of the largest increase.
const MIN_INCREASE_SHARE: f64 = 0.05;

#[derive(Default)]
pub(super) struct LineTable {
    /// By file and line number.
    lines: BTreeMap<(PathBuf, u32), LineChange>,
}

impl LineTable {
    /// The entry of `line` in `file`, which is created if it is missing.
    pub(super) fn get_entry(&mut self, file: &Path, line: u32, function: &str) -> &mut LineChange {
        self.lines
            .entry((file.into(), line))
            .or_insert_with(|| LineChange {
                file: file.into(),
                line,
                function: function.into(),
                text: None,
                seconds: None,
                executed: None,
                instructions: [0; 2],
            })
    }

    /// The file of each function, and the range from its first to its last line.
    pub(crate) fn list_function_spans(&self) -> Vec<(&Path, RangeInclusive<u32>)> {
        self.lines
            .values()
            .map(|line| ((line.file.as_path(), &line.function), line.line))
            .into_grouping_map()
            .minmax()
            .into_iter()
            .filter_map(|((file, _), span)| {
                span.into_option().map(|(first, last)| (file, first..=last))
            })
            .collect()
    }

    /// The lines whose time or execution count increased most or, if neither was measured, their
    /// number of instructions. Their text is read from `artifact`.
    pub(crate) fn select_slowed_lines(self, artifact: &Artifact) -> Vec<LineChange> {
        let is_measured = self
            .lines
            .values()
            .any(|line| line.seconds.or(line.executed).is_some());
        let get_increase = |line: &LineChange| {
            let [good, bad] = if is_measured {
                line.seconds.or(line.executed).unwrap_or_default()
            } else {
                line.instructions.map(|count| count as f64)
            };
            bad - good
        };
        let max_increase = self.lines.values().map(get_increase).fold(0.0, f64::max);
        self.lines
            .into_values()
            .filter(|line| get_increase(line) > MIN_INCREASE_SHARE * max_increase)
            .sorted_by(|a, b| get_increase(b).total_cmp(&get_increase(a)))
            .take(MAX_LINES)
            .map(|line| LineChange {
                text: read_line_text(artifact, &line),
                ..line
            })
            .collect()
    }
}

fn read_line_text(artifact: &Artifact, line: &LineChange) -> Option<String> {
    let source = text::decode_bytes(&std::fs::read(artifact.root.join(&line.file)).ok()?);
    let text = source.lines().nth(line.line as usize - 1)?;
    Some(text.trim().chars().take(MAX_TEXT_LENGTH).collect())
}
