//! The comparisons that show a regression, and the findings of their searches.

use serde::{Deserialize, Serialize};

use crate::model::{
    ArtifactId, Comparison, ComparisonId, Culprit, CulpritKind, Digest, Finding, Quantity, Remedy,
    SearchId, SearchOutcome, Symptom, Verdict,
};

/// One comparison that shows a regression.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RegressionCase {
    /// The comparison as first observed, with the verdict that this case tracks. A row that is both
    /// slower and has wrong output produces two cases.
    pub comparison: Comparison,
    /// The good and the bad build from which a search starts.
    #[serde(rename = "ends")]
    pub endpoints: [BuildEndpoint; 2],
    /// The same comparison in the last run that reproduced the case. `latest_endpoint` is its
    /// candidate.
    pub latest: Option<ComparisonId>,
    #[serde(rename = "latest_end")]
    pub latest_endpoint: BuildEndpoint,
    /// The slowdown ratio that an earlier regression had already caused.
    #[serde(rename = "floor")]
    pub prior_ratio: Option<f64>,
    pub open: bool,
    /// A search was attempted, whether or not it succeeded.
    pub searched: bool,
    /// The reason that the last search identified no commit or version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub search_error: Option<String>,
    /// The reason that the case was closed without a fix.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub superseded: Option<String>,
    /// The candidate has become faster than its own earlier builds since a run last reproduced the
    /// case.
    #[serde(default)]
    pub has_improved: bool,
    /// The last row that reproduced the case had wrong output.
    #[serde(default)]
    pub has_other_output: bool,
    /// A user reopened the case and no run has reproduced it since. Until one does, it is never
    /// superseded.
    #[serde(default)]
    pub reopened: bool,
}

/// The resolved build of one side of a comparison.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BuildEndpoint {
    pub artifact: Option<ArtifactId>,
    pub toolchain: String,
    pub identity: Option<Digest>,
    pub commit: Option<String>,
}

/// The result of one search for the cause of a regression.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CaseFinding {
    pub search: SearchId,
    pub kind: crate::model::SearchKind,
    pub workload: String,
    /// The quantity of the case, which the search measured.
    pub quantity: Quantity,
    /// The symptom of the case.
    #[serde(default)]
    pub symptom: Symptom,
    pub outcome: SearchOutcome,
    /// The `patch` of each culprit is omitted.
    pub culprits: Vec<Culprit>,
    pub remedies: Vec<Remedy>,
}

impl RegressionCase {
    pub fn new(
        comparison: &Comparison,
        endpoints: [BuildEndpoint; 2],
        prior_ratio: Option<f64>,
    ) -> RegressionCase {
        RegressionCase {
            comparison: Comparison {
                samples: Vec::new(),
                counters: Vec::new(),
                ..comparison.clone()
            },
            latest: comparison.id,
            latest_endpoint: endpoints[1].clone(),
            endpoints,
            prior_ratio,
            open: true,
            searched: false,
            search_error: None,
            superseded: None,
            has_improved: false,
            has_other_output: false,
            reopened: false,
        }
    }

    /// The slowdown ratio of this regression alone, excluding `prior_ratio`.
    pub fn slowdown_ratio(&self) -> f64 {
        self.comparison.slowdown_ratio() / self.prior_ratio.unwrap_or(1.0)
    }

    /// `RunFailure` represents every kind of failure.
    pub fn get_symptom(&self) -> Symptom {
        match self.comparison.verdict {
            Verdict::WrongOutput => Symptom::WrongOutput,
            Verdict::Failed => Symptom::RunFailure,
            _ => Symptom::Speed,
        }
    }

    pub fn get_subject(&self) -> DiagnosisSubject<'_> {
        DiagnosisSubject::new(
            &self.comparison.workload,
            &self.comparison.quantity,
            self.get_symptom(),
        )
    }
}

/// Cases with the same subject need only one search.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct DiagnosisSubject<'a> {
    workload: &'a str,
    /// `None` unless the symptom is a slowdown.
    quantity: Option<&'a Quantity>,
    symptom: &'static str,
}

impl<'a> DiagnosisSubject<'a> {
    fn new(workload: &'a str, quantity: &'a Quantity, symptom: Symptom) -> DiagnosisSubject<'a> {
        DiagnosisSubject {
            workload,
            quantity: (symptom == Symptom::Speed).then_some(quantity),
            symptom: symptom.as_str(),
        }
    }
}

impl BuildEndpoint {
    /// The baseline and the candidate of `row`. `get_endpoint` resolves an artifact id.
    pub fn from_comparison(
        row: &Comparison,
        get_endpoint: impl Fn(&ArtifactId) -> BuildEndpoint,
    ) -> [BuildEndpoint; 2] {
        let mut endpoints = row
            .artifacts
            .as_ref()
            .map(|ids| ids.each_ref().map(get_endpoint))
            .unwrap_or_default();
        for (endpoint, label) in endpoints.iter_mut().zip([&row.baseline, &row.candidate]) {
            if endpoint.toolchain.is_empty() {
                endpoint.toolchain = label.clone();
            }
        }
        endpoints
    }
}

impl CaseFinding {
    pub fn new(case: &RegressionCase, finding: &Finding) -> CaseFinding {
        CaseFinding {
            search: finding.search,
            kind: finding.kind,
            workload: case.comparison.workload.clone(),
            quantity: case.comparison.quantity.clone(),
            symptom: case.get_symptom(),
            outcome: finding.outcome,
            culprits: finding
                .culprits
                .iter()
                .map(|culprit| Culprit {
                    patch: None,
                    ..culprit.clone()
                })
                .collect(),
            remedies: finding.remedies.clone(),
        }
    }

    pub fn get_subject(&self) -> DiagnosisSubject<'_> {
        DiagnosisSubject::new(&self.workload, &self.quantity, self.symptom)
    }

    /// The culprits that are commits or versions.
    pub(super) fn get_step_culprits(&self) -> Vec<&Culprit> {
        let culprits = self
            .culprits
            .iter()
            .filter(|_| self.outcome == SearchOutcome::Found);
        culprits
            .filter(|culprit| matches!(culprit.kind, CulpritKind::Commit | CulpritKind::Version))
            .collect()
    }
}
