//! The result of a search.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{CommandExit, Cost, Estimate, Explanation, Metric, Quantity, SearchId, Verdict};

/// The output of `bisect`, `explain` and `annotate` with `--json`, and of `/api/searches/N`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub search: SearchId,
    pub kind: SearchKind,
    pub state: SearchState,
    pub started: Timestamp,
    /// The suite file, source file or bundle, as an absolute path.
    pub target: String,
    pub workload: String,
    /// The property that distinguishes the bad endpoint. Only `speed` has a `quantity`, an `effect`
    /// and estimates.
    #[serde(default)]
    pub symptom: Symptom,
    /// True if the bad endpoint is better than the good one, so that the culprits are improvements.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub gain: bool,
    /// The measured quantity; absent if the endpoints could not be measured.
    #[serde(flatten)]
    pub quantity: Option<Quantity>,
    pub good: String,
    pub bad: String,
    /// `inconclusive` until it is finished.
    pub outcome: SearchOutcome,
    /// The ratio of the bad endpoint to the good one.
    pub effect: Option<Estimate>,
    /// Sorted by decreasing share.
    pub culprits: Vec<Culprit>,
    pub remedies: Vec<Remedy>,
    /// In execution order.
    pub probes: Vec<Probe>,
    pub notes: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub newest: Option<NewestRelease>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub explanation: Option<Explanation>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub annotations: Option<crate::annotate::AnnotationReport>,
    /// The command that repeats the search.
    pub command: String,
    pub cost: Cost,
}

impl Finding {
    /// The answer of `probe` for display. `good` and `bad` name the nearer endpoint, which would
    /// mislead for an improvement.
    pub fn describe_answer(&self, probe: &Probe) -> ProbeAnswer {
        let is_time_metric = self
            .quantity
            .as_ref()
            .is_none_or(|quantity| quantity.metric == Metric::TIME);
        match probe.answer {
            ProbeAnswer::Good if self.gain => ProbeAnswer::AsBefore,
            ProbeAnswer::Bad if self.gain && is_time_metric => ProbeAnswer::Faster,
            ProbeAnswer::Bad if self.gain => ProbeAnswer::Better,
            answer => answer,
        }
    }
}

/// The command that ran a search.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum SearchKind {
    Versions,
    #[default]
    Flags,
    Commits,
    Edits,
    Explain,
    Annotate,
}

impl SearchKind {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// The property that distinguishes the bad endpoint of a search from the good one.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Symptom {
    /// A time or another metric differs.
    #[default]
    Speed,
    Timeout,
    /// The run crashes, or exits with an unexpected code.
    RunFailure,
    BuildFailure,
    WrongOutput,
}

impl Symptom {
    pub const ALL: [Symptom; 5] = [
        Symptom::Speed,
        Symptom::Timeout,
        Symptom::RunFailure,
        Symptom::BuildFailure,
        Symptom::WrongOutput,
    ];

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl std::str::FromStr for Symptom {
    type Err = String;

    fn from_str(name: &str) -> Result<Symptom, String> {
        let symptom = Symptom::ALL
            .into_iter()
            .find(|symptom| symptom.as_str() == name);
        symptom.ok_or_else(|| {
            format!(
                "expected one of {}",
                Symptom::ALL.map(Symptom::as_str).join(", ")
            )
        })
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SearchState {
    #[default]
    Running,
    /// It was stopped or killed. The same command resumes it.
    Interrupted,
    /// It ended with an error, which is its last note.
    Failed,
    Finished,
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum SearchOutcome {
    Found,
    /// Untestable candidates prevent narrowing the range to one culprit.
    Range,
    NoDifference,
    #[default]
    Inconclusive,
}

impl SearchOutcome {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub fn to_exit_code(self) -> CommandExit {
        if self == SearchOutcome::Inconclusive {
            CommandExit::Unfinished
        } else {
            CommandExit::Success
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Culprit {
    pub kind: CulpritKind,
    pub name: String,
    /// The ratio of whole builds with it to whole builds without it.
    #[serde(flatten)]
    pub estimate: Option<Estimate>,
    /// Culprits with the same `step` act together; if they are `hidden`, one of them is the cause.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<usize>,
    /// Its step's fraction of the total effect, from 0 to 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share: Option<f64>,
    /// True if untestable candidates prevent distinguishing it from the other culprits of its step.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hidden: bool,
    /// The merge, submodule update or `-O` level that introduced it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub within: Option<String>,
    /// For a version: the last release without the effect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<String>,
    /// A commit's subject, or what a pass did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patch: Option<String>,
}

impl Culprit {
    pub fn new(kind: CulpritKind, name: impl Into<String>) -> Culprit {
        Culprit {
            kind,
            name: name.into(),
            estimate: None,
            step: None,
            share: None,
            hidden: false,
            within: None,
            previous: None,
            detail: None,
            patch: None,
        }
    }

    /// `name`, with a commit hash abbreviated.
    pub fn short_name(&self) -> &str {
        if self.kind == CulpritKind::Commit {
            self.name.get(..10).unwrap_or(&self.name)
        } else {
            &self.name
        }
    }

    pub fn with_detail(self, detail: impl Into<String>) -> Culprit {
        Culprit {
            detail: Some(detail.into()),
            ..self
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum CulpritKind {
    Version,
    Flag,
    Commit,
    Edit,
    File,
    Function,
    Stage,
    Pass,
    Layout,
    Annotation,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Remedy {
    /// Added to the bad variant's flags.
    pub flags: String,
    /// Relative to the good variant.
    #[serde(flatten)]
    pub estimate: Estimate,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// Whether the newest release of a compiler still has the slowdown.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NewestRelease {
    pub name: String,
    pub fixed: bool,
    /// Relative to the good endpoint.
    #[serde(flatten)]
    pub estimate: Estimate,
}

/// One test of a candidate in a search, and its result.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    pub candidate: String,
    pub method: ProbeMethod,
    pub answer: ProbeAnswer,
    /// The baseline of its estimate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub against: Option<String>,
    #[serde(flatten)]
    pub estimate: Option<Estimate>,
    /// The reason that it is untestable, or the candidate that has the same code.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

impl Probe {
    pub fn new(candidate: &str, method: ProbeMethod, answer: ProbeAnswer) -> Probe {
        Probe {
            candidate: candidate.into(),
            method,
            answer,
            against: None,
            estimate: None,
            detail: None,
        }
    }

    /// Sets the label of the `baseline` that the candidate was measured against, and the result.
    pub fn with_estimate(self, baseline: &str, estimate: Option<Estimate>) -> Probe {
        Probe {
            against: Some(baseline.into()),
            estimate,
            ..self
        }
    }

    pub fn with_detail(self, detail: impl Into<String>) -> Probe {
        Probe {
            detail: Some(detail.into()),
            ..self
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProbeMethod {
    /// The fingerprint matches that of a candidate that was already tested.
    Code,
    /// A kernel replay.
    Replay,
    /// A few timed runs.
    Time,
    /// A comparison of full builds, with a verdict.
    Comparison,
    /// The build alone.
    Build,
    /// A run that was checked for failure, and not timed.
    Run,
    /// A run whose output was checked.
    Output,
}

impl std::fmt::Display for ProbeMethod {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProbeAnswer {
    Good,
    Bad,
    Untestable,
    /// The annotations build and preserve the output.
    Verified,
    Rejected,
    /// Displayed for `Good` in a search for an improvement, and never stored.
    #[serde(rename = "as before")]
    AsBefore,
    /// Displayed for `Bad` in a search for an improvement of time, and never stored.
    Faster,
    /// Displayed for `Bad` in a search for an improvement of another metric, and never stored.
    Better,
    /// The result of a comparison of full builds.
    #[serde(untagged)]
    Verdict(Verdict),
}

impl std::fmt::Display for ProbeAnswer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probe_answers_are_plain_strings_in_json_and_text() {
        for (answer, text) in [
            (ProbeAnswer::Untestable, "untestable"),
            (ProbeAnswer::AsBefore, "as before"),
            (ProbeAnswer::Verdict(Verdict::WrongOutput), "wrong-output"),
        ] {
            assert_eq!(answer.to_string(), text);
            assert_eq!(serde_json::to_value(answer).unwrap(), text);
            assert_eq!(
                serde_json::from_value::<ProbeAnswer>(text.into()).unwrap(),
                answer
            );
        }
    }
}
