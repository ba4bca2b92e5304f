//! The steps and evidence of an `explain` search.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Estimate, Pair};
use crate::binary::Syntax;
use crate::text;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Explanation {
    /// The result of each step, or the reason that it had none, in order.
    pub trail: Vec<ExplanationStep>,
    /// The passes and default settings among the culprits, each with its role.
    pub causes: Vec<Cause>,
    /// Sorted by decreasing change.
    pub counters: Vec<CounterChange>,
    /// Interpretations of the counters and the code.
    pub readings: Vec<String>,
    /// The count of each operation in the hot code, for those whose counts differ.
    pub operations: Vec<CounterChange>,
    pub diffs: Vec<CodeDiff>,
    /// Sorted by decreasing added cost.
    pub lines: Vec<LineChange>,
    pub remarks: Vec<RemarkChange>,
    /// The directory of the bug report.
    pub report: Option<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ExplanationStep {
    pub step: ExplanationStepKind,
    /// False if the step does not apply or had no result.
    pub settled: bool,
    pub summary: String,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ExplanationStepKind {
    Flag,
    File,
    Function,
    Layout,
    Stage,
    Pass,
    Evidence,
    Remedy,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    pub role: CauseRole,
    /// A pass name, or for a changed default, the option that is now in effect.
    pub name: String,
    /// The flags of the experiment that identified it.
    pub flags: String,
    /// The ratio of the slower to the faster build in that experiment.
    #[serde(flatten)]
    pub estimate: Estimate,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CauseRole {
    /// The bad compiler is fast without this pass.
    Harm,
    /// The good compiler is slow without this pass, and the bad one gains nothing from it.
    Lost,
    /// The bad compiler is fast with the good one's setting.
    Default,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CounterChange {
    pub name: String,
    pub good: f64,
    pub bad: f64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CodeDiff {
    pub function: String,
    pub syntax: Syntax,
    /// Instructions on the good and the bad side.
    pub instructions: [usize; 2],
    /// A unified diff without addresses and register numbers; empty if only those differ.
    pub diff: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LineChange {
    pub file: PathBuf,
    pub line: u32,
    /// The function that the line belongs to, which may have been inlined into the hot one.
    pub function: String,
    pub text: Option<String>,
    /// Sampled time per run on the good and the bad side. Kernels have none.
    pub seconds: Option<Pair>,
    /// For a kernel, the instructions that its warps executed for the line.
    pub executed: Option<Pair>,
    /// The number of machine instructions generated for the line.
    pub instructions: [usize; 2],
}

/// An optimization remark that only one side's compiler emitted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemarkChange {
    /// True if the bad side's compiler emitted it, false if the good side's did.
    pub gained: bool,
    pub file: PathBuf,
    pub line: u32,
    pub text: String,
}

impl LineChange {
    /// Such as `2.10 ms -> 48.0 ms, 4 -> 19 instructions`.
    pub fn format_change(&self) -> String {
        let seconds = self.seconds.map(|[good, bad]| {
            format!(
                "{} -> {}, ",
                text::format_seconds(good),
                text::format_seconds(bad)
            )
        });
        let executed = self.executed.map(|[good, bad]| {
            format!(
                "{} -> {} executed, ",
                text::format_number(good),
                text::format_number(bad)
            )
        });
        let [good, bad] = self.instructions;
        format!(
            "{}{good} -> {bad} instructions",
            seconds.or(executed).unwrap_or_default()
        )
    }
}
