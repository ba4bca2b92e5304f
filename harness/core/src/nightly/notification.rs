//! Notifications, and their text and webhook formats.

use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Regression, RegressionCase, RegressionState, WebhookFormat};
use crate::model::{Culprit, CulpritKind, JobId, RegressionId, Remedy, RunId, Symptom};

/// A notification lists at most this many items, and gives the count of the others.
const MAX_ITEMS: usize = 10;
/// An item includes at most this many notes of its worst comparison.
const MAX_NOTES: usize = 3;
const MAX_SLACK_LINE_CHARS: usize = 300;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Notification {
    /// The id, which is the same in every delivery attempt.
    pub message: i64,
    pub time: Timestamp,
    pub suite: String,
    pub job: Option<JobId>,
    pub run: Option<RunId>,
    /// Sorted by urgency; never empty.
    pub items: Vec<NotificationItem>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NotificationEvent {
    Regression,
    Failed,
    /// Timing contradicted a reused or `identical` verdict.
    Mismatch,
    Missed,
    Superseded,
    /// A series restarted without a comparison that rules out a slowdown.
    Restarted,
    Fixed,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NotificationItem {
    pub event: NotificationEvent,
    pub title: String,
    pub details: Vec<String>,
    /// The dashboard page. The store keeps only the path, because the base URL may change.
    pub url: String,
    pub regression: Option<RegressionId>,
    pub culprits: Vec<Culprit>,
    pub remedy: Option<Remedy>,
}

impl NotificationItem {
    pub fn new(
        event: NotificationEvent,
        title: String,
        details: Vec<String>,
        url: String,
    ) -> NotificationItem {
        NotificationItem {
            event,
            title,
            details,
            url,
            regression: None,
            culprits: Vec::new(),
            remedy: None,
        }
    }

    /// `None` unless the state of `regression` has changed in a way that is not yet notified.
    pub fn from_regression(regression: &Regression) -> Option<NotificationItem> {
        let state = regression.state;
        let event = match regression.notified_state {
            None if !state.is_open() => return None,
            None if regression.cases[0].get_symptom() == Symptom::RunFailure => {
                NotificationEvent::Failed
            }
            None => NotificationEvent::Regression,
            Some(notified_state) if notified_state == state => return None,
            Some(_) if state == RegressionState::Fixed => NotificationEvent::Fixed,
            Some(_) if state == RegressionState::Superseded => NotificationEvent::Superseded,
            Some(_) => return None,
        };
        let url = format!("/regressions/{}", regression.regression);
        let mut item = NotificationItem::new(event, regression.format_title(), Vec::new(), url);
        item.regression = Some(regression.regression);
        match event {
            NotificationEvent::Fixed => item.title.insert_str(0, "Fixed: "),
            NotificationEvent::Superseded => {
                item.title.insert_str(0, "Superseded: ");
                if let Some(reason) = &regression.reason {
                    item.details
                        .push(format!("It is no longer measured: {reason}."));
                }
                item.details
                    .push("It was not accepted, and can be reopened on its page.".into());
            }
            _ => {
                item.details = describe_new_regression(regression);
                item.culprits = regression.get_culprits().into_iter().cloned().collect();
                item.remedy = regression.get_remedy().cloned();
            }
        }
        Some(item)
    }
}

fn describe_new_regression(regression: &Regression) -> Vec<String> {
    let worst = &regression.cases[0];
    let culprits = regression.get_culprits();
    let mut lines = culprits.iter().copied().map(describe_culprit).collect_vec();
    if let Some(Remedy {
        flags, estimate, ..
    }) = regression.get_remedy()
    {
        lines.push(format!(
            "Remedy: {flags} ({:.2}x of the good build)",
            estimate.ratio
        ));
    }
    if let Some(error) = &worst.search_error {
        lines.push(format!("The search did not find the cause: {error}"));
    }
    let symptoms = regression.cases.iter().map(RegressionCase::get_symptom);
    for symptom in symptoms.dedup().skip(1) {
        lines.push(match symptom {
            Symptom::WrongOutput => "The output differs too.".into(),
            _ => "A cell fails too.".into(),
        });
    }
    // The first note describes the wrong output or the failure. Later notes name the searched
    // range.
    let note_count = match worst.get_symptom() {
        _ if culprits.is_empty() => MAX_NOTES,
        Symptom::Speed => 0,
        _ => 1,
    };
    lines.extend(worst.comparison.notes.iter().take(note_count).cloned());
    if regression.count > 1 {
        lines.push(format!("{} comparisons are affected.", regression.count));
    }
    lines
}

/// Slack treats only these three characters as markup for links and mentions, such as `<!channel>`.
fn escape_for_slack(text: &str) -> String {
    format!("{text:.MAX_SLACK_LINE_CHARS$}")
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

fn describe_culprit(culprit: &Culprit) -> String {
    match (culprit.kind, &culprit.detail) {
        (CulpritKind::Commit, Some(subject)) => {
            format!("Culprit commit: {:.10} {subject}", culprit.name)
        }
        (kind, _) => format!("Culprit {kind}: {}", culprit.name),
    }
}

impl Notification {
    pub fn format_title(&self) -> String {
        let overflow = if self.items.len() > 1 {
            format!(" (and {} more)", self.items.len() - 1)
        } else {
            String::new()
        };
        format!("{}: {}{overflow}", self.suite, self.items[0].title)
    }

    /// Plain text, with links that start with `base_url`.
    pub fn format_text(&self, base_url: &str) -> String {
        self.format_items(|item| {
            let url = format!("{base_url}{}", item.url);
            itertools::chain!([&item.title], &item.details, [&url]).join("\n")
        })
    }

    /// The body of the webhook request.
    pub fn to_payload(&self, format: WebhookFormat, base_url: &str) -> Value {
        match format {
            WebhookFormat::Json => self.to_json_payload(base_url),
            WebhookFormat::Slack => self.to_slack_payload(base_url),
        }
    }

    fn to_json_payload(&self, base_url: &str) -> Value {
        let mut items = self.items.clone();
        for item in &mut items {
            item.url.insert_str(0, base_url);
        }
        json!({
            "message": self.message,
            "event": items[0].event,
            "title": self.format_title(),
            "text": self.format_text(base_url),
            "url": items[0].url,
            "time": self.time,
            "suite": self.suite,
            "job": self.job,
            "run": self.run,
            "items": items,
        })
    }

    fn to_slack_payload(&self, base_url: &str) -> Value {
        let suite = escape_for_slack(&self.suite);
        let text = self.format_items(|item| {
            let title = escape_for_slack(&item.title);
            let mut lines = vec![format!("<{base_url}{}|{suite}: {title}>", item.url)];
            lines.extend(item.details.iter().map(|line| escape_for_slack(line)));
            lines.join("\n")
        });
        json!({"text": text, "unfurl_links": false})
    }

    fn format_items(&self, format_item: impl Fn(&NotificationItem) -> String) -> String {
        let overflow = (self.items.len() > MAX_ITEMS)
            .then(|| format!("And {} more.", self.items.len() - MAX_ITEMS));
        self.items
            .iter()
            .take(MAX_ITEMS)
            .map(format_item)
            .chain(overflow)
            .join("\n\n")
    }
}
