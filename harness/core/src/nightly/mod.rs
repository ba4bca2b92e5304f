//! The pure part of the service: its configuration, jobs, regression tracking and notifications.

mod case;
mod config;
mod job;
mod last_good;
mod notification;
mod observation;
mod regression;
mod state;
mod status;
mod track;

#[cfg(test)]
mod tests;

pub use case::{BuildEndpoint, CaseFinding, DiagnosisSubject, RegressionCase};
pub use config::{ServiceConfig, SuiteSchedule, WebhookConfig, WebhookFormat, is_http_url};
pub use job::{Job, JobLogLine, JobState, JobTask};
pub use last_good::LastGoodBuilds;
pub use notification::{Notification, NotificationEvent, NotificationItem};
pub use observation::RunObservation;
pub use regression::Regression;
pub(crate) use regression::{RegressionCause, RegressionCauseKind};
pub use state::{LEGACY_CLOSING_NOTE, RegressionState, TriageRequest};
pub use track::track_regressions;
