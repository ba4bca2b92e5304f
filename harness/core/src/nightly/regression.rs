//! A regression: one cause of slowdowns, wrong output or failures, with all the cells that it
//! affects.

use indexmap::IndexMap;
use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{CaseFinding, RegressionCase, RegressionState};
use crate::model::{
    Comparison, Culprit, CulpritKind, Metric, RegressionId, Remedy, Run, RunId, ScopeKind,
    SearchOutcome, Verdict,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Regression {
    pub regression: RegressionId,
    pub suite: String,
    pub state: RegressionState,
    /// The run that first detected it.
    pub run: RunId,
    pub opened: Timestamp,
    /// The time of the last change of `state`.
    pub changed: Timestamp,
    /// What differed between baseline and candidate, before any search.
    pub cause: RegressionCause,
    pub note: String,
    pub link: String,
    /// The reason, if `state` is `superseded`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The state that the last notification reported.
    #[serde(rename = "announced")]
    pub notified_state: Option<RegressionState>,
    /// The number of cases. In a summary, `cases` contains only the first.
    pub count: usize,
    /// Worst first; never empty.
    pub cases: Vec<RegressionCase>,
    #[serde(rename = "leads")]
    pub findings: Vec<CaseFinding>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RegressionCause {
    pub kind: RegressionCauseKind,
    /// The commit, toolchain or setting of the candidate.
    pub name: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RegressionCauseKind {
    /// The commits up to the named one.
    Commits,
    Toolchain,
    /// An entry of the matrix's flags, pipelines or environments.
    Setting,
    /// Something that no commit records, such as the working copy, a library or the suite.
    Change,
}

impl RegressionCause {
    /// The source changed, and neither the toolchain nor a setting.
    pub fn is_source(&self) -> bool {
        matches!(
            self.kind,
            RegressionCauseKind::Commits | RegressionCauseKind::Change
        )
    }
}

impl Regression {
    pub(super) fn new(
        run: &Run,
        cause: RegressionCause,
        case: RegressionCase,
        now: Timestamp,
    ) -> Regression {
        Regression {
            regression: RegressionId::default(),
            suite: run.suite.clone(),
            state: RegressionState::New,
            run: run.run,
            opened: now,
            changed: now,
            cause,
            note: String::new(),
            link: String::new(),
            reason: None,
            notified_state: None,
            count: 1,
            cases: vec![case],
            findings: Vec::new(),
        }
    }

    pub fn get_worst_comparison(&self) -> &Comparison {
        &self.cases[0].comparison
    }

    pub fn slowdown_ratio(&self) -> f64 {
        self.cases[0].slowdown_ratio()
    }

    /// A copy with only the worst case, for lists.
    pub fn to_summary(&self) -> Regression {
        let findings = self.get_case_findings(&self.cases[0]).cloned().collect();
        Regression {
            cases: self.cases[..1].into(),
            findings,
            ..self.clone()
        }
    }

    /// Such as `tile_reduce in libs is 1.43x slower with nvcc@12.4`.
    pub fn format_title(&self) -> String {
        let worst = self.get_worst_comparison();
        let step = self
            .get_case_findings(&self.cases[0])
            .find_map(|finding| finding.get_step_culprits().first().copied());
        let cause = match (step, self.cause.kind) {
            (Some(step), _) if step.kind == CulpritKind::Commit => {
                format!("since commit {:.10}", step.name)
            }
            (Some(step), _) => format!("since {}", step.name),
            (None, RegressionCauseKind::Commits) => {
                format!("at or before commit {:.10}", self.cause.name)
            }
            (None, RegressionCauseKind::Toolchain | RegressionCauseKind::Setting) => {
                format!("with {}", self.cause.name)
            }
            (None, RegressionCauseKind::Change) => "than before".into(),
        };
        let subject = match worst.quantity.to_string() {
            scope if scope == crate::model::PROGRAM => worst.workload.clone(),
            scope => format!("{scope} in {}", worst.workload),
        };
        let slowdown_ratio = self.slowdown_ratio();
        match worst.verdict {
            Verdict::WrongOutput => format!("{} produces different output {cause}", worst.workload),
            Verdict::Failed => format!("{} fails {cause}", worst.workload),
            _ if worst.quantity.metric == Metric::TIME => {
                format!("{subject} is {slowdown_ratio:.2}x slower {cause}")
            }
            _ => format!("{subject} is {slowdown_ratio:.2}x worse {cause}"),
        }
    }

    pub fn get_case_findings<'a>(
        &'a self,
        case: &'a RegressionCase,
    ) -> impl Iterator<Item = &'a CaseFinding> {
        self.findings
            .iter()
            .filter(move |finding| finding.get_subject() == case.get_subject())
    }

    /// The culprits that the searches found for the worst case.
    pub fn get_culprits(&self) -> Vec<&Culprit> {
        let findings = self
            .get_case_findings(&self.cases[0])
            .filter(|finding| finding.outcome == SearchOutcome::Found);
        findings
            .flat_map(|finding| &finding.culprits)
            .unique_by(|culprit| (culprit.kind as u8, &culprit.name))
            .collect()
    }

    pub fn get_remedy(&self) -> Option<&Remedy> {
        self.get_case_findings(&self.cases[0])
            .find_map(|finding| finding.remedies.first())
    }

    pub(super) fn sort_cases(&mut self) {
        // A kernel is more specific than the device time that contains it.
        let get_weight = |case: &RegressionCase| {
            if case.comparison.quantity.scope_kind == ScopeKind::Device {
                case.slowdown_ratio().sqrt()
            } else {
                case.slowdown_ratio()
            }
        };
        self.cases.sort_by(|a, b| {
            a.comparison
                .verdict
                .cmp(&b.comparison.verdict)
                .then(get_weight(b).total_cmp(&get_weight(a)))
        });
        self.count = self.cases.len();
    }

    /// Removes the cases that searches attributed to other commits or versions, and returns them as
    /// regressions without an id.
    pub fn split_by_culprit(&mut self) -> Vec<Regression> {
        let get_culprit_key = |case: &RegressionCase| {
            let workload_findings = self
                .findings
                .iter()
                .filter(|finding| finding.workload == case.comparison.workload);
            let steps = self
                .get_case_findings(case)
                .chain(workload_findings)
                .map(CaseFinding::get_step_culprits)
                .find(|steps| !steps.is_empty());
            steps.map(|steps| steps.iter().map(|step| &step.name).sorted().join(" "))
        };
        let default_key = self.cases.iter().find_map(get_culprit_key);
        let mut groups: IndexMap<_, Vec<RegressionCase>> = IndexMap::new();
        for case in &self.cases {
            groups
                .entry(get_culprit_key(case).or_else(|| default_key.clone()))
                .or_default()
                .push(case.clone());
        }
        self.split_into(groups.into_values())
    }

    /// Splits the regression if one symptom has ended and another has not, so that each part has an
    /// accurate state.
    pub(super) fn split_ended_symptoms(&mut self) -> Vec<Regression> {
        let open_symptoms = self
            .cases
            .iter()
            .filter(|case| case.open)
            .map(RegressionCase::get_symptom)
            .dedup()
            .collect_vec();
        let is_open = |case: &RegressionCase| open_symptoms.contains(&case.get_symptom());
        if !self.state.is_open() || self.cases.iter().map(is_open).all_equal() {
            return Vec::new();
        }
        let is_first_open = is_open(&self.cases[0]);
        let (retained, separated) = self
            .cases
            .iter()
            .cloned()
            .partition(|case| is_open(case) == is_first_open);
        self.split_into([retained, separated].into_iter())
    }

    /// Keeps the first of `groups`, and returns the others as regressions without an id.
    fn split_into(&mut self, groups: impl Iterator<Item = Vec<RegressionCase>>) -> Vec<Regression> {
        let create_part = |cases: Vec<RegressionCase>| {
            let findings = cases
                .iter()
                .flat_map(|case| self.get_case_findings(case))
                .unique_by(|finding| finding.search);
            let findings = findings.cloned().collect();
            Regression {
                regression: RegressionId::default(),
                count: cases.len(),
                cases,
                findings,
                ..self.clone()
            }
        };
        let mut parts = groups.map(create_part).collect_vec();
        *self = Regression {
            regression: self.regression,
            ..parts.remove(0)
        };
        parts
    }
}
