//! Enqueues notifications, and suppresses those of repeated failures.

use itertools::Itertools;
use jiff::Timestamp;
use perfbisect_core::nightly::{Job, Notification, NotificationItem};
use perfbisect_system::{Result, secrets};

use super::{PlannedSuite, Service};
use crate::store::Store;

/// A repeated failure is notified at most once in this many seconds.
const RENOTIFY_SECONDS: i64 = 20 * 3600;

/// An operation that can fail for the named suite. The store keeps its last notified error.
#[derive(Clone, Copy)]
pub(super) enum FailureTopic<'a> {
    Schedule(&'a str),
    Branch(&'a str),
    Run(&'a str),
}

impl FailureTopic<'_> {
    fn to_marker_name(self) -> String {
        match self {
            FailureTopic::Schedule(suite) => format!("trouble schedule {suite}"),
            FailureTopic::Branch(suite) => format!("trouble branch {suite}"),
            FailureTopic::Run(suite) => format!("trouble run {suite}"),
        }
    }
}

/// An error, and the Unix time at which it was notified.
type NotifiedError = (String, i64);

impl Service {
    /// The last error of each webhook that has a pending delivery.
    pub fn list_delivery_errors(&self, store: &Store) -> Result<Vec<String>> {
        let mut errors = Vec::new();
        for webhook in &self.plan.webhooks {
            let delivery = store.get_next_delivery(&webhook.key)?;
            if let Some(error) = delivery.and_then(|delivery| delivery.error) {
                errors.push(format!("{}: {error}", webhook.name));
            }
        }
        Ok(errors)
    }

    /// Enqueues one notification with `items` and, if `job` is given, the suite's unnotified
    /// regressions.
    pub(super) fn enqueue_notification(
        &self,
        suite: &str,
        job: Option<&Job>,
        items: Vec<NotificationItem>,
    ) -> Result<()> {
        let time = Timestamp::now();
        let run = job.and_then(|job| job.run);
        let notification = Notification {
            message: 0,
            time,
            suite: suite.into(),
            job: job.map(|job| job.job),
            run,
            items,
        };
        let webhook_keys = self
            .plan
            .webhooks
            .iter()
            .map(|webhook| webhook.key.clone())
            .collect_vec();
        if let Some(notification) =
            self.store
                .enqueue_notification(notification, job.is_some(), &webhook_keys)?
        {
            tracing::info!(
                suite,
                number = notification.message,
                title = &*secrets::redact_text(&notification.format_title()),
                "notification queued"
            );
        }
        Ok(())
    }

    /// The error with which fetching the watched branch of `suite` fails.
    pub fn get_branch_error(&self, suite: &PlannedSuite) -> Result<Option<String>> {
        if suite.settings.watch.is_none() {
            return Ok(None);
        }
        let notified = self.load_notified_error(FailureTopic::Branch(&suite.name))?;
        Ok(notified.map(|(error, _)| error))
    }

    fn load_notified_error(&self, topic: FailureTopic) -> Result<Option<NotifiedError>> {
        Ok(self.store.get_marker(&topic.to_marker_name())?.flatten())
    }

    /// Returns whether to notify `error`: true if it differs from the stored error of `topic`, or
    /// `RENOTIFY_SECONDS` have elapsed.
    pub(super) fn record_failure(&self, topic: FailureTopic, error: &str) -> Result<bool> {
        let now = Timestamp::now().as_second();
        // The stored error is redacted.
        let error = secrets::redact_text(error);
        if let Some((notified_error, time)) = self.load_notified_error(topic)?
            && notified_error == error
            && now - time < RENOTIFY_SECONDS
        {
            return Ok(false);
        }
        self.store
            .set_marker(&topic.to_marker_name(), &(error, now))?;
        Ok(true)
    }

    /// Clears the stored error of `topic`. Returns whether there was one.
    pub(super) fn clear_failure(&self, topic: FailureTopic) -> Result<bool> {
        let had_failure = self.load_notified_error(topic)?.is_some();
        if had_failure {
            self.store
                .set_marker(&topic.to_marker_name(), &None::<NotifiedError>)?;
        }
        Ok(had_failure)
    }
}
