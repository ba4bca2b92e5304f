//! Checks the standard streams and output files of the candidate's runs against the baseline's.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::binary::{self, BinaryContent};
use super::build_info::{Banners, BuildInfo};
use super::pattern::PatternCheck;
use super::report::{self, LineDifference, OutputDifferences, OutputMismatch};
use super::run_times::{RunTimes, TimeChange};
use super::values::ValueRules;
use super::{Unverifiable, steady};
use crate::formats;
use crate::model::Verify;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FileContent {
    Text(String),
    Binary(BinaryContent),
}

impl FileContent {
    fn format_summary(&self) -> String {
        match self {
            FileContent::Text(text) => format!("a text of {} lines", text.lines().count()),
            FileContent::Binary(binary) => binary.format_summary(),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RunOutput {
    /// Standard output, then standard error.
    pub text: String,
    /// The files that the run wrote, by path.
    pub files: BTreeMap<String, FileContent>,
}

impl RunOutput {
    pub fn count_bytes(&self) -> usize {
        let count_file_bytes = |content: &FileContent| match content {
            FileContent::Text(text) => text.len(),
            FileContent::Binary(binary) => binary.get_excerpt_length(),
        };
        self.text.len() + self.files.values().map(count_file_bytes).sum::<usize>()
    }
}

/// The baseline's outputs and the settings that define a correct output.
pub struct OutputChecker<'a> {
    pub verify: &'a Verify,
    /// The baseline's distinct outputs.
    pub baseline: Vec<&'a RunOutput>,
    /// The baseline's outputs under disturbed timing.
    pub disturbed: Vec<&'a RunOutput>,
    /// Disturbed runs were tried, and none finished.
    pub is_disturbance_impossible: bool,
    /// The baseline's and the candidate's.
    pub builds: [&'a BuildInfo; 2],
    pub times: [&'a RunTimes; 2],
}

#[derive(Debug, Default)]
pub struct OutputCheckResult {
    /// For each output of the candidate: a diff of the unchecked differences, or the mismatch.
    pub outcomes: Vec<Result<Vec<String>, OutputMismatch>>,
    /// Any output would pass.
    pub is_vacuous: bool,
}

impl OutputChecker<'_> {
    /// `Verify::Command` accepts every output here; the caller runs the command.
    pub fn check_all(&self, candidates: &[&RunOutput]) -> Result<OutputCheckResult, Unverifiable> {
        let texts = self
            .baseline
            .iter()
            .map(|run| run.text.as_str())
            .collect_vec();
        Ok(match (self.verify, &texts[..]) {
            (Verify::Steady { tolerance }, [_, ..]) => self.check_steady(candidates, *tolerance),
            (Verify::Files { files, tolerance }, [_, ..]) => {
                if !files.is_empty() && self.baseline.iter().all(|run| run.files.is_empty()) {
                    return Err(Unverifiable::NoFile(files.join("`, `")));
                }
                self.check_steady(candidates, *tolerance)
            }
            (Verify::Pattern { pattern, tolerance }, [first, others @ ..]) => {
                let captures = PatternCheck::from_baseline(pattern, first, others, *tolerance)?;
                let outcomes = candidates
                    .iter()
                    .map(|run| captures.check_output(&run.text).map(|()| Vec::new()));
                OutputCheckResult {
                    outcomes: outcomes.collect(),
                    is_vacuous: false,
                }
            }
            _ => OutputCheckResult {
                outcomes: vec![Ok(Vec::new()); candidates.len()],
                is_vacuous: true,
            },
        })
    }

    fn check_steady(
        &self,
        candidates: &[&RunOutput],
        relative_tolerance: f64,
    ) -> OutputCheckResult {
        let time_change = TimeChange::new(self.times, !self.is_disturbance_impossible);
        let banners = Banners::new(self.builds);
        let rules = ValueRules {
            relative_tolerance,
            banners: &banners,
            time_change: &time_change,
            has_converging_series: false,
            is_disturbance_tried: self.is_disturbance_impossible || !self.disturbed.is_empty(),
        };
        let baseline = [&self.baseline[..], &self.disturbed].concat();
        // A benchmark harness's report is compared as benchmarks, which may be added, skipped or
        // reordered.
        let has_harness = formats::find_benchmarks(&baseline[0].text, "").is_some();
        let texts = baseline
            .iter()
            .chain(candidates)
            .map(|run| match has_harness {
                true => formats::strip_harness_report(&run.text).into(),
                false => std::borrow::Cow::from(&run.text),
            });
        let texts = texts.collect_vec();
        let texts = texts.iter().map(AsRef::as_ref).collect_vec();
        let (baseline_texts, candidate_texts) = texts.split_at(baseline.len());
        let streams = steady::compare_texts(baseline_texts, candidate_texts, &rules, has_harness);
        let mut all_differences = streams.differences;
        let mut is_vacuous = !streams.has_steady_line;
        for path in baseline
            .iter()
            .chain(candidates)
            .flat_map(|run| run.files.keys())
            .unique()
        {
            let contents = baseline.iter().map(|run| run.files.get(path)).collect_vec();
            is_vacuous &= contents.iter().any(|content| content.is_none());
            let actual = candidates
                .iter()
                .map(|run| run.files.get(path))
                .collect_vec();
            for (differences, in_file) in all_differences
                .iter_mut()
                .zip(self.compare_file(&contents, &actual, &rules))
            {
                differences.append_file(path, in_file);
            }
        }
        let outcomes = all_differences.iter().map(|differences| {
            OutputMismatch::check_empty(&differences.wrong, |tolerance| {
                format!("{{tolerance: {tolerance}}}")
            })?;
            Ok(report::format_diff(&differences.unchecked))
        });
        OutputCheckResult {
            outcomes: outcomes.collect(),
            is_vacuous,
        }
    }

    /// Each list has one file's content in each run, or `None` if that run did not write it.
    fn compare_file(
        &self,
        baseline: &[Option<&FileContent>],
        candidates: &[Option<&FileContent>],
        rules: &ValueRules,
    ) -> Vec<OutputDifferences> {
        let texts: Option<Vec<&str>> = baseline.iter().map(|&content| get_text(content)).collect();
        let binaries: Option<Vec<&BinaryContent>> = baseline
            .iter()
            .map(|&content| get_binary(content))
            .collect();
        let actual_texts = candidates
            .iter()
            .filter_map(|&content| get_text(content))
            .collect_vec();
        let compared = texts
            .as_ref()
            .map(|texts| steady::compare_texts(texts, &actual_texts, rules, false));
        let mut text_differences = compared
            .into_iter()
            .flat_map(|compared| compared.differences);
        let versions = self.builds[0]
            .versions
            .difference(&self.builds[1].versions)
            .map(String::as_str);
        let versions = versions.filter(|version| version.len() > 4).collect_vec();
        let compare_candidate = |&actual: &Option<&FileContent>| {
            if let Some(differences) = get_text(actual).and_then(|_| text_differences.next()) {
                return differences;
            }
            if let Some((binaries, actual)) = binaries.as_ref().zip(get_binary(actual)) {
                return binary::compare_binaries(
                    binaries,
                    actual,
                    rules.relative_tolerance,
                    &versions,
                );
            }
            let mut differences = OutputDifferences::default();
            if actual != baseline[0] {
                // A file that some runs of the baseline do not write is a cache, or has the date in
                // its name.
                let is_required = texts.is_some() || binaries.is_some();
                let target = if is_required {
                    &mut differences.wrong
                } else {
                    &mut differences.unchecked
                };
                let [expected, actual] =
                    [baseline[0], actual].map(|content| content.map(FileContent::format_summary));
                target.push(LineDifference::new(expected.as_deref(), actual.as_deref()));
            }
            differences
        };
        candidates.iter().map(compare_candidate).collect()
    }
}

fn get_text(content: Option<&FileContent>) -> Option<&str> {
    if let Some(FileContent::Text(text)) = content {
        Some(text)
    } else {
        None
    }
}

fn get_binary(content: Option<&FileContent>) -> Option<&BinaryContent> {
    if let Some(FileContent::Binary(binary)) = content {
        Some(binary)
    } else {
        None
    }
}
