//! The states of a regression, and the transitions between them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Regression, RegressionCase, is_http_url};
use crate::model::{Axis, Comparison, Symptom, Verdict};

const MAX_NOTE_CHARS: usize = 2000;

/// Earlier releases appended this to the note of a regression that they set to `accepted`
/// automatically.
pub const LEGACY_CLOSING_NOTE: &str =
    "Closed, as its cells left the suite or their history starts anew.";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum RegressionState {
    New,
    Triaged,
    /// Only a user sets it.
    Accepted,
    Fixed,
    /// No longer measured, although it was not accepted and no run measured a fix.
    Superseded,
}

impl RegressionState {
    pub const ALL: [RegressionState; 5] = [
        RegressionState::New,
        RegressionState::Triaged,
        RegressionState::Superseded,
        RegressionState::Accepted,
        RegressionState::Fixed,
    ];

    pub fn is_open(self) -> bool {
        matches!(self, RegressionState::New | RegressionState::Triaged)
    }
}

/// A user's change to a regression. An absent field is left unchanged.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TriageRequest {
    /// An open state reopens a closed regression.
    pub state: Option<RegressionState>,
    pub note: Option<String>,
    pub link: Option<String>,
}

impl Regression {
    /// On error, the regression is unchanged and the message describes the invalid field.
    pub fn apply_triage(&mut self, request: &TriageRequest, now: Timestamp) -> Result<(), String> {
        let note = request
            .note
            .as_ref()
            .unwrap_or(&self.note)
            .trim()
            .replace("\r\n", "\n");
        let link = request
            .link
            .as_ref()
            .unwrap_or(&self.link)
            .trim()
            .to_owned();
        if note.chars().count().max(link.len()) > MAX_NOTE_CHARS {
            return Err(format!(
                "`note` and `link` are limited to {MAX_NOTE_CHARS} characters"
            ));
        }
        if !link.is_empty() && !is_http_url(&link) {
            return Err("the link must start with http:// or https://".into());
        }
        let state = request
            .state
            .unwrap_or(if self.state == RegressionState::New {
                RegressionState::Triaged
            } else {
                self.state
            });
        if state != self.state {
            match state {
                RegressionState::Fixed | RegressionState::Superseded => {
                    return Err(format!(
                        "only a run sets the state `{state}`; use `accepted` to close a regression"
                    ));
                }
                RegressionState::Accepted if self.state == RegressionState::Fixed => {
                    return Err(format!("regression {} is already fixed", self.regression));
                }
                RegressionState::Accepted => self.close_anchored_cases(|_| true),
                RegressionState::New | RegressionState::Triaged if !self.state.is_open() => {
                    self.reopen_cases(state);
                }
                RegressionState::New | RegressionState::Triaged => {}
            }
            self.state = state;
            self.changed = now;
            self.reason = None;
        }
        self.note = note;
        self.link = link;
        Ok(())
    }

    /// Applies `perfbisect history accept`, which moved the anchors of the `accepted` comparisons.
    pub fn accept_comparisons(&mut self, accepted: &[&Comparison], now: Timestamp) {
        let is_accepted = |case: &RegressionCase| {
            let Comparison {
                workload,
                candidate,
                quantity,
                ..
            } = &case.comparison;
            accepted.iter().any(|row| {
                (&row.workload, &row.candidate, &row.quantity) == (workload, candidate, quantity)
            })
        };
        if !self
            .cases
            .iter()
            .any(|case| case.open && is_anchored(case) && is_accepted(case))
        {
            return;
        }
        if self.state.is_open() && self.cases.iter().filter(|case| case.open).all(is_accepted) {
            self.state = RegressionState::Accepted;
            self.changed = now;
        }
        self.close_anchored_cases(is_accepted);
    }

    /// Corrects a regression that an earlier release accepted automatically. No notification is
    /// sent.
    pub fn upgrade_legacy_acceptance(&mut self) {
        self.state = RegressionState::Superseded;
        self.notified_state = Some(RegressionState::Superseded);
        self.reason = Some("its cells left the suite or their series restarted".into());
        self.note = self.note.replace(LEGACY_CLOSING_NOTE, "").trim().into();
        // Those releases recorded no slowdown where the output changed too.
        let is_slower = |case: &&RegressionCase| {
            case.get_symptom() == Symptom::WrongOutput
                && case.comparison.timing == Verdict::Regressed
        };
        let mut slowdowns: Vec<RegressionCase> =
            self.cases.iter().filter(is_slower).cloned().collect();
        for case in &mut slowdowns {
            case.comparison.verdict = Verdict::Regressed;
            case.has_other_output = true;
        }
        self.cases.extend(slowdowns);
        self.sort_cases();
    }

    /// The new state is `Fixed` only if each affected workload and quantity has a fixed case.
    pub(super) fn close_if_no_case_is_open(&mut self, now: Timestamp) {
        if !self.state.is_open() || self.cases.iter().any(|case| case.open) {
            return;
        }
        let is_fixed = |case: &RegressionCase| {
            self.cases.iter().any(|other| {
                other.superseded.is_none() && other.get_subject() == case.get_subject()
            })
        };
        self.reason = self
            .cases
            .iter()
            .find(|case| !is_fixed(case))
            .and_then(|case| case.superseded.clone());
        self.state = if self.reason.is_some() {
            RegressionState::Superseded
        } else {
            RegressionState::Fixed
        };
        self.changed = now;
    }

    /// The candidates of these cases become the anchors, so any later slowdown is a new regression.
    fn close_anchored_cases(&mut self, is_accepted: impl Fn(&RegressionCase) -> bool) {
        for case in &mut self.cases {
            if is_anchored(case) && is_accepted(case) {
                case.open = false;
            }
        }
    }

    fn reopen_cases(&mut self, state: RegressionState) {
        self.notified_state = Some(state);
        for case in &mut self.cases {
            case.open = true;
            case.reopened = true;
            case.superseded = None;
        }
    }
}

fn is_anchored(case: &RegressionCase) -> bool {
    case.comparison.axis == Axis::History && case.get_symptom() != Symptom::RunFailure
}
