//! The `annotations` field of an `annotate` finding.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::AnnotationKind;
use crate::model::{Estimate, Verdict};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct AnnotationReport {
    pub opportunities: usize,
    pub by_kind: BTreeMap<AnnotationKind, usize>,
    /// The number of sites in the verified selection.
    pub verified: usize,
    /// The number of builds that were run to find that selection.
    pub builds_run: usize,
    /// The annotations that broke the build or changed the output.
    pub rejected: Vec<AnnotationRemark>,
    /// The annotations that cause the gain, in the order of the culprits.
    pub remarks: Vec<AnnotationRemark>,
    /// Adds the annotations of `remarks`, or all verified ones if no small subset causes their
    /// gain. For `patch -p1` in the workload's directory.
    pub patch: String,
    /// Each is relative to the unannotated program.
    pub gains: Vec<MeasuredGain>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AnnotationRemark {
    pub file: PathBuf,
    pub line: usize,
    pub kind: AnnotationKind,
    pub function: String,
    pub annotation: String,
    /// The reason for a rejection.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "why")]
    pub reason: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MeasuredGain {
    /// `patch`, `all-verified`, `lto` or `thin-lto`.
    pub name: String,
    pub verdict: Verdict,
    #[serde(flatten)]
    pub estimate: Option<Estimate>,
    /// The reason for a `Failed` verdict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "why")]
    pub reason: Option<String>,
}

impl AnnotationRemark {
    /// `function: annotation`.
    pub fn format_name(&self) -> String {
        format!("{}: {}", self.function, self.annotation)
    }

    /// `file:line`.
    pub fn format_location(&self) -> String {
        format!("{}:{}", self.file.display(), self.line)
    }
}
