//! The outputs of a measured artifact, and the check of a candidate's against its baseline's.

mod evidence;

use itertools::Itertools;
use perfbisect_core::formats;
use perfbisect_core::model::{Artifact, ScopeKind, Verdict, Verify};
use perfbisect_core::verify::{BuildInfo, OutputChecker, RunOutput, RunTimes};
use serde::{Deserialize, Serialize};

pub(super) use self::evidence::{collect_output_evidence, run_all_disturbances};
use super::measured_artifact::MeasuredArtifact;
use super::pair_state::PairState;
use crate::measure::Sample;

/// Distinct outputs are kept up to this many bytes, and at least [`MIN_KEPT_OUTPUTS`] of them.
const MAX_KEPT_BYTES: usize = 4 << 20;
const MIN_KEPT_OUTPUTS: usize = 4;

/// If a line varies equally rarely on both sides, each deviating run is the candidate's with
/// probability 1/2. This many consecutive ones are significant.
const MIN_WRONG_RUNS: usize = 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
struct CountedOutput {
    output: RunOutput,
    run_count: usize,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct OutputSet {
    /// The distinct outputs of ordinary runs.
    outputs: Vec<CountedOutput>,
    /// One entry for each run with disturbed timing as a baseline; `None` if it failed.
    disturbed: Vec<Option<RunOutput>>,
    /// The same for its runs as a candidate, in which only the clocks are disturbed.
    clock_disturbed: Vec<Option<RunOutput>>,
    build: BuildInfo,
    times: RunTimes,
    rejected: Option<String>,
}

pub(crate) enum OutputVerdict {
    Correct,
    /// The baseline has no deterministic output.
    Unchecked,
    /// Some runs differ. More runs are needed to show whether the baseline's vary too.
    Undecided(OutputFailure),
    Wrong(OutputFailure),
    /// The `verify` setting does not match the baseline's output.
    Unverifiable(String),
}

/// The reason that an output fails its check.
pub(crate) struct OutputFailure {
    pub reason: String,
    /// Names the `verify` setting that would accept the output.
    pub advice: Option<String>,
}

impl From<String> for OutputFailure {
    fn from(reason: String) -> OutputFailure {
        OutputFailure {
            reason,
            advice: None,
        }
    }
}

impl std::fmt::Display for OutputFailure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.advice {
            Some(advice) => write!(f, "{}\n{advice}", self.reason),
            None => f.write_str(&self.reason),
        }
    }
}

struct OutputAssessment {
    verdict: OutputVerdict,
    /// A diff of what differs between the sides, and was not checked.
    unchecked_diff: Vec<String>,
    /// Whether every ordinary run of the candidate failed the check.
    is_always_wrong: bool,
}

impl From<OutputVerdict> for OutputAssessment {
    fn from(verdict: OutputVerdict) -> OutputAssessment {
        OutputAssessment {
            verdict,
            unchecked_diff: Vec::new(),
            is_always_wrong: false,
        }
    }
}

impl OutputSet {
    pub(crate) fn new(artifact: &Artifact) -> OutputSet {
        OutputSet {
            build: BuildInfo::from_artifact(artifact),
            ..OutputSet::default()
        }
    }

    /// Moves the output of `sample` into the set.
    pub(crate) fn add_sample(&mut self, sample: &mut Sample) {
        let output = sample.take_output();
        let stored_bytes: usize = self
            .outputs
            .iter()
            .map(|counted| counted.output.count_bytes())
            .sum();
        if let Some(counted) = self
            .outputs
            .iter_mut()
            .find(|counted| counted.output == output)
        {
            counted.run_count += 1;
        } else if self.outputs.len() < MIN_KEPT_OUTPUTS
            || stored_bytes + output.count_bytes() <= MAX_KEPT_BYTES
        {
            self.outputs.push(CountedOutput {
                output,
                run_count: 1,
            });
        }
        let kernels = sample
            .kernels
            .kernels
            .iter()
            .map(|(symbol, kernel)| (symbol, kernel.total_seconds()));
        self.times.add_run(sample.wall, kernels);
        self.rejected = self.rejected.take().or(sample.rejected.take());
    }

    /// What the first run printed.
    pub(crate) fn get_first_text(&self) -> &str {
        self.outputs
            .first()
            .map_or("", |counted| &counted.output.text)
    }

    /// The names of the files that the first run wrote.
    pub(super) fn list_files(&self) -> Vec<String> {
        self.outputs
            .iter()
            .take(1)
            .flat_map(|counted| counted.output.files.keys().cloned())
            .collect()
    }

    pub(crate) fn get_rejection(&self) -> Option<&str> {
        self.rejected.as_deref()
    }

    fn count_runs(&self) -> usize {
        self.outputs.iter().map(|counted| counted.run_count).sum()
    }

    pub(crate) fn check_outputs(
        verify: &Verify,
        baseline: &OutputSet,
        candidate: &OutputSet,
    ) -> OutputVerdict {
        OutputSet::assess_outputs(verify, baseline, candidate).verdict
    }

    fn assess_outputs(
        verify: &Verify,
        baseline: &OutputSet,
        candidate: &OutputSet,
    ) -> OutputAssessment {
        match (&baseline.rejected, &candidate.rejected, verify) {
            (_, Some(reason), _) => return OutputVerdict::Wrong(reason.clone().into()).into(),
            (Some(reason), ..) => {
                let reason = format!("the baseline's output is wrong: {reason}");
                return OutputVerdict::Wrong(reason.into()).into();
            }
            (.., Verify::Command(_) | Verify::Off) => return OutputVerdict::Correct.into(),
            _ => {}
        }
        let check = OutputChecker {
            verify,
            baseline: baseline
                .outputs
                .iter()
                .map(|counted| &counted.output)
                .collect(),
            disturbed: baseline.disturbed.iter().flatten().collect(),
            is_disturbance_impossible: !baseline.disturbed.is_empty()
                && baseline.disturbed.iter().all(Option::is_none),
            builds: [&baseline.build, &candidate.build],
            times: [&baseline.times, &candidate.times],
        };
        let outputs = candidate
            .outputs
            .iter()
            .map(|counted| &counted.output)
            .chain(candidate.clock_disturbed.iter().flatten());
        let result = match check.check_all(&outputs.collect_vec()) {
            Ok(result) => result,
            Err(error) => return OutputVerdict::Unverifiable(error.to_string()).into(),
        };
        let (outcomes, disturbed_outcomes) = result.outcomes.split_at(candidate.outputs.len());
        let Some(mismatch) = outcomes.iter().find_map(|outcome| outcome.as_ref().err()) else {
            let verdict = if result.is_vacuous {
                OutputVerdict::Unchecked
            } else {
                OutputVerdict::Correct
            };
            let unchecked_diff = outcomes
                .iter()
                .flatten()
                .find(|diff| !diff.is_empty())
                .cloned()
                .unwrap_or_default();
            return OutputAssessment {
                unchecked_diff,
                ..verdict.into()
            };
        };
        let wrong_outputs = candidate
            .outputs
            .iter()
            .zip(outcomes)
            .filter(|(_, outcome)| outcome.is_err());
        let wrong_count: usize = wrong_outputs.map(|(counted, _)| counted.run_count).sum();
        let run_count = candidate.count_runs();
        let mut failure = OutputFailure {
            reason: mismatch.format_reason(),
            advice: Some(mismatch.format_advice()),
        };
        if wrong_count < run_count {
            failure.reason = format!("in {wrong_count} of {run_count} runs, {}", failure.reason);
            let is_proven =
                matches!(verify, Verify::Pattern { .. }) || wrong_count >= MIN_WRONG_RUNS;
            return if is_proven {
                OutputVerdict::Wrong(failure)
            } else {
                OutputVerdict::Undecided(failure)
            }
            .into();
        }
        // The candidate prints the difference only because it is faster, such as a warning that the
        // run was too short.
        if disturbed_outcomes.len() == evidence::CANDIDATE_RUNS
            && disturbed_outcomes.iter().all(Result::is_ok)
        {
            return OutputAssessment {
                unchecked_diff: mismatch.lines.clone(),
                ..OutputVerdict::Correct.into()
            };
        }
        OutputAssessment {
            is_always_wrong: true,
            ..OutputVerdict::Wrong(failure).into()
        }
    }
}

impl PairState {
    /// Applies the output check to all rows. False if it needs more runs: either further rounds, or
    /// those that [`collect_output_evidence`] takes.
    pub(super) fn apply_output_check(
        &mut self,
        sides: [&MeasuredArtifact; 2],
        is_last_round: bool,
        too_few_runs: bool,
    ) -> bool {
        let assessment = assess_sides(sides);
        if !too_few_runs && evidence::select_next_run(sides, &assessment).is_some() {
            sides[1].needs_output_evidence.set(true);
            return false;
        }
        match assessment.verdict {
            OutputVerdict::Undecided(_) if !is_last_round => return false,
            OutputVerdict::Wrong(_) if too_few_runs => return false,
            _ => self.discount_rounded_times(sides),
        }
        match assessment.verdict {
            OutputVerdict::Undecided(failure) => {
                self.override_verdict(Verdict::Inconclusive, &failure.to_string());
            }
            OutputVerdict::Wrong(failure) => {
                self.override_verdict(Verdict::WrongOutput, &failure.to_string());
            }
            OutputVerdict::Unverifiable(reason) => self.override_verdict(Verdict::Failed, &reason),
            OutputVerdict::Unchecked => {
                self.add_note("the output was not checked: nothing in it is deterministic");
            }
            OutputVerdict::Correct => {}
        }
        if !assessment.unchecked_diff.is_empty() {
            self.add_note(&format!(
                "this output differs and was not checked:\n{}",
                assessment.unchecked_diff.join("\n")
            ));
        }
        true
    }

    fn discount_rounded_times(&mut self, sides: [&MeasuredArtifact; 2]) {
        for (quantity, row) in self
            .rows
            .iter_mut()
            .filter(|(quantity, _)| quantity.scope_kind == ScopeKind::Benchmark)
        {
            let get_resolution = |side: &MeasuredArtifact| {
                side.traced_run
                    .as_ref()?
                    .sample
                    .benchmark_resolutions
                    .get(&quantity.scope)
                    .copied()
            };
            formats::discount_rounding(
                &mut row.comparison,
                sides.map(|side| get_resolution(side).unwrap_or_default()),
            );
        }
    }
}

fn assess_sides([baseline, candidate]: [&MeasuredArtifact; 2]) -> OutputAssessment {
    OutputSet::assess_outputs(
        &baseline.artifact.variant.workload.verify,
        &baseline.outputs,
        &candidate.outputs,
    )
}
