//! Runs the queued jobs, one at a time.

use jiff::Timestamp;
use perfbisect_core::model::{Comparison, ComparisonId, Symptom};
use perfbisect_core::nightly::{
    Job, JobState, JobTask, NotificationEvent, NotificationItem, Regression, RegressionState,
};
use perfbisect_system::layout::JOBS_LOCK_FILE;
use perfbisect_system::{Error, ErrorKind, Result, secrets};

use super::diagnosis::Diagnosis;
use super::job_context::{JobContext, deadline_after};
use super::notifier::FailureTopic;
use super::suite_job::JobReport;
use super::{Service, catch_panic, suite_job};
use crate::commands::gc;

/// A job during which the service crashed this many times is the probable cause, and fails.
const MAX_CRASH_COUNT: u32 = 3;
/// `gc` waits for other commands that use the store, and blocks the queue meanwhile.
const GC_TIMEOUT_SECONDS: f64 = 600.0;
/// Less than a day, so that `gc` follows every nightly run although their end times vary.
const GC_INTERVAL_SECONDS: i64 = 20 * 3600;

pub(super) fn run_next_job(service: &Service) -> Result<()> {
    // A service without suites leaves suite jobs to the service that has them.
    let is_runnable =
        |job: &Job| matches!(job.task, JobTask::Comparison(_)) || !service.plan.suites.is_empty();
    if !service.store.list_pending_jobs()?.iter().any(is_runnable) {
        return Ok(());
    }
    let queue_lock =
        fs_err::File::create(service.store_directory.join(JOBS_LOCK_FILE))?.into_file();
    if queue_lock.try_lock().is_err() {
        return Ok(());
    }
    let Some(job) = service
        .store
        .list_pending_jobs()?
        .into_iter()
        .find(is_runnable)
    else {
        return Ok(());
    };
    let context = JobContext {
        service,
        job: job.job,
    };
    let job = context.update_job(|job| {
        // A running job's process held `queue_lock`, so it has crashed.
        if job.state == JobState::Running {
            job.crash_count += 1;
        }
        if !job.state.is_finished() {
            job.state = JobState::Running;
            job.started = job.started.or(Some(Timestamp::now()));
        }
    })?;
    if job.state.is_finished() {
        return Ok(());
    }
    tracing::info!(job = job.job.0, task = %job.task, reason = job.reason, "started");
    let result = catch_panic(|| match &job.task {
        _ if job.cancelling => Err(Error::cancelled()),
        _ if job.crash_count >= MAX_CRASH_COUNT => Err(Error::unfinished(format!(
            "the service crashed {MAX_CRASH_COUNT} times while running this job"
        ))),
        JobTask::Suite(name) => suite_job::run_suite_job(&context, &job, name),
        JobTask::Comparison(id) => {
            search_comparison(&context, *id)?;
            Ok(JobReport::default())
        }
    });
    finish_job(&context, result)
}

/// Stores the job's final state, and enqueues its single notification.
fn finish_job(context: &JobContext, result: Result<JobReport>) -> Result<()> {
    let job = context.update_job(|job| job.progress = None)?;
    let mut items = Vec::new();
    let (state, failure) = match result {
        Ok(report) => {
            items = report.items;
            match report.failures {
                Some(item) => (JobState::Failed, Some(JobFailure::from_item(item))),
                None => (JobState::Done, None),
            }
        }
        Err(_) if job.cancelling => (JobState::Cancelled, None),
        Err(error) if error.kind == ErrorKind::Cancelled || context.service.is_stopping() => {
            context.append_log("The service is stopping. The job resumes after a restart.")?;
            context.update_job(|job| job.state = JobState::Queued)?;
            return Ok(());
        }
        Err(error) => (JobState::Failed, Some(JobFailure::from_error(&job, &error))),
    };
    if let JobTask::Suite(suite) = &job.task {
        if state != JobState::Cancelled {
            items.extend(update_failure_state(context, suite, failure.as_ref())?);
        }
        context
            .service
            .enqueue_notification(suite, Some(&job), items)?;
        if state != JobState::Cancelled {
            collect_garbage_if_due(context)?;
        }
    }
    let error = failure.map(|failure| failure.message);
    let redacted_error = error.as_deref().map(secrets::redact_text);
    tracing::info!(job = job.job.0, %state, error = redacted_error.as_deref(), "ended");
    context.update_job(|job| {
        job.state = state;
        job.error = error;
        job.progress = None;
        job.ended = Some(Timestamp::now());
    })?;
    Ok(())
}

struct JobFailure {
    /// The job's stored error.
    message: String,
    item: NotificationItem,
}

impl JobFailure {
    fn from_item(item: NotificationItem) -> JobFailure {
        JobFailure {
            message: format!("{}:\n{}", item.title, item.details.join("\n")),
            item,
        }
    }

    fn from_error(job: &Job, error: &Error) -> JobFailure {
        let message = error.format_with_hint();
        let item = NotificationItem::new(
            NotificationEvent::Failed,
            "the run failed".into(),
            vec![message.clone()],
            format!("/jobs/{}", job.job),
        );
        JobFailure { message, item }
    }
}

/// Records whether the job of `suite` failed. Returns the item that reports a new failure or a
/// recovery.
fn update_failure_state(
    context: &JobContext,
    suite: &str,
    failure: Option<&JobFailure>,
) -> Result<Option<NotificationItem>> {
    let service = context.service;
    let topic = FailureTopic::Run(suite);
    if let Some(failure) = failure {
        let should_notify = service.record_failure(topic, &failure.message)?;
        return Ok(should_notify.then(|| failure.item.clone()));
    }
    if !service.clear_failure(topic)? || has_fixed_failure(service, suite)? {
        return Ok(None);
    }
    Ok(Some(NotificationItem::new(
        NotificationEvent::Fixed,
        "Fixed: all cells build and run again".into(),
        Vec::new(),
        format!("/jobs/{}", context.job),
    )))
}

/// True if the next notification of `suite` reports the fix of a regression that made cells fail.
fn has_fixed_failure(service: &Service, suite: &str) -> Result<bool> {
    let is_fixed_failure = |regression: &Regression| {
        regression.state == RegressionState::Fixed
            && regression.cases[0].get_symptom() == Symptom::RunFailure
    };
    Ok(service
        .store
        .update_live_regressions(suite, |_| {})?
        .iter()
        .any(is_fixed_failure))
}

/// Runs a requested search. Its findings are added to the regressions that have comparison `id` as
/// a case.
fn search_comparison(context: &JobContext, id: ComparisonId) -> Result<()> {
    let (run, stored_case) = Diagnosis::load_case(&context.service.create_engine()?, id)?;
    let mut is_tracked = false;
    for regression in context
        .service
        .store
        .update_live_regressions(&run.suite, |_| {})?
    {
        for case in regression
            .cases
            .iter()
            .filter(|case| [case.comparison.id, case.latest].contains(&Some(id)))
        {
            let mut case = case.clone();
            if case.comparison.id != Some(id) {
                case.comparison = Comparison {
                    verdict: case.comparison.verdict,
                    ..stored_case.comparison.clone()
                };
                case.endpoints[1] = stored_case.endpoints[1].clone();
            }
            suite_job::search_case(
                context,
                regression.regression,
                &Diagnosis::new(&run, case),
                None,
            )?;
            is_tracked = true;
        }
    }
    if !is_tracked
        && let Some(error) =
            Diagnosis::new(&run, stored_case).run_searches(context, None, |_| Ok(()))?
    {
        context.append_log(format_args!("The search did not find the cause: {error}"))?;
    }
    Ok(())
}

fn collect_garbage_if_due(context: &JobContext) -> Result<()> {
    let service = context.service;
    let now = Timestamp::now().as_second();
    if service
        .store
        .get_marker::<i64>("collected")?
        .is_some_and(|last| now - last < GC_INTERVAL_SECONDS)
    {
        return Ok(());
    }
    match context.run_with_deadline(deadline_after(GC_TIMEOUT_SECONDS), |engine| {
        gc::collect_garbage(engine, &service.plan.retention)
    }) {
        Ok(Some(_)) => service.store.set_marker("collected", &now),
        Ok(None) => {
            context.append_log("Old builds were not removed, since other commands use the store.")
        }
        Err(error) => context.append_log(format_args!("Old builds were not removed: {error}")),
    }
}
