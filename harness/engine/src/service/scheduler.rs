//! Enqueues runs on a schedule and on new commits.

use itertools::Itertools;
use jiff::Timestamp;
use perfbisect_core::nightly::{Job, JobTask, NotificationEvent, NotificationItem};
use perfbisect_system::Result;

use super::notifier::FailureTopic;
use super::{PlannedSuite, Service, upstream};

/// A run that starts at most this late is not reported as missed, which allows for a restart of the
/// service.
const GRACE_SECONDS: i64 = 600;
/// The number of consecutive fetch failures after which a notification is sent.
const MAX_FETCH_FAILURES: u32 = 3;

/// Enqueues `suite` if it is due. It runs once, however many occurrences were missed.
pub(super) fn enqueue_if_due(
    service: &Service,
    suite: &PlannedSuite,
    now: Timestamp,
) -> Result<()> {
    let name = &suite.name;
    let store = &service.store;
    let schedule = &suite.settings.schedule;
    let marker_name = format!("rung {name}");
    let Some((_, last_checked)) = store
        .get_marker::<(Option<String>, Timestamp)>(&marker_name)?
        .filter(|(stored_schedule, _)| stored_schedule == schedule)
    else {
        return store.set_marker(&marker_name, &(schedule, now));
    };
    let Some(due) = suite
        .find_next_occurrence(last_checked)
        .filter(|due| *due <= now)
    else {
        return Ok(());
    };
    let (job, is_new) =
        store.enqueue_job(&Job::new(JobTask::Suite(name.clone()), "the schedule", now))?;
    let is_late = |time: Timestamp| now.as_second() - time.as_second() > GRACE_SECONDS;
    let missed = if is_late(due) {
        Some((due, "The service was not running. The run starts now."))
    } else if !is_new && is_late(job.queued) {
        Some((job.queued, "It is still queued behind other jobs."))
    } else {
        None
    };
    if let Some((time, reason)) = missed {
        let title = format!("the run of {} never started", time.strftime("%F %R UTC"));
        if service.record_failure(FailureTopic::Schedule(name), &title)? {
            let url = format!("/jobs/{}", job.job);
            let item =
                NotificationItem::new(NotificationEvent::Missed, title, vec![reason.into()], url);
            service.enqueue_notification(name, None, vec![item])?;
        }
    }
    store.set_marker(&marker_name, &(schedule, now))
}

/// Enqueues `suite` if the tip of its watched branch has changed.
pub(super) fn enqueue_if_branch_moved(
    service: &Service,
    suite: &PlannedSuite,
    failure_count: &mut u32,
) -> Result<()> {
    let name = &suite.name;
    let store = &service.store;
    let tips = match upstream::fetch_tips(&service.create_engine()?, suite) {
        Ok(tips) => tips.map(|tips| tips.commits).unwrap_or_default(),
        Err(error) => {
            *failure_count += 1;
            if *failure_count >= MAX_FETCH_FAILURES {
                notify_fetch_failure(service, name, error.format_with_hint())?;
            }
            return Err(error);
        }
    };
    *failure_count = 0;
    service.clear_failure(FailureTopic::Branch(name))?;
    if store.get_marker(&format_seen_marker(suite))?.as_ref() != Some(&tips) {
        let reason = format!("commit {}", tips.iter().map(|tip| &tip[..10]).join(", "));
        store.enqueue_job(&Job::new(
            JobTask::Suite(name.clone()),
            reason,
            Timestamp::now(),
        ))?;
        set_seen_commits(service, suite, &tips)?;
    }
    Ok(())
}

fn notify_fetch_failure(service: &Service, suite: &str, error: String) -> Result<()> {
    if !service.record_failure(FailureTopic::Branch(suite), &error)? {
        return Ok(());
    }
    let title = "its branch cannot be read".into();
    let item = NotificationItem::new(
        NotificationEvent::Failed,
        title,
        vec![error],
        "/jobs".into(),
    );
    service.enqueue_notification(suite, None, vec![item])
}

/// Records that a run of `commits` is queued or has started.
pub(super) fn set_seen_commits(
    service: &Service,
    suite: &PlannedSuite,
    commits: &[String],
) -> Result<()> {
    service
        .store
        .set_marker(&format_seen_marker(suite), &commits)
}

fn format_seen_marker(suite: &PlannedSuite) -> String {
    format!("seen {}", suite.name)
}
