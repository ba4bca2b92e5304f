//! The queue, and one job with its log.

use askama::Template;
use axum::http::StatusCode;
use itertools::Itertools;
use perfbisect_core::model::{ComparisonId, Finding};
use perfbisect_core::nightly::{Job, JobLogLine, JobTask};
use perfbisect_engine::store::Store;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::display::{DisplayFinding, DisplayNumber, DisplayTime};
use crate::request::{HandlerResult, HtmlPage, HttpError, PAGE_SIZE, Pager, RequestContext};

const MAX_LOG_LINES: u32 = 1000;

#[derive(Template)]
#[template(path = "job_list.html")]
struct JobListPage<'a> {
    request: &'a RequestContext,
    jobs: &'a [Job],
    pager: Pager,
}

impl HtmlPage for JobListPage<'_> {
    fn format_title(&self) -> String {
        "Jobs".into()
    }

    fn is_live(&self) -> bool {
        self.jobs.iter().any(|job| !job.state.is_finished())
    }
}

pub(crate) fn list_jobs(request: &RequestContext, store: &Store) -> HandlerResult {
    let jobs = store.list_jobs(request.parse_cursor()?, PAGE_SIZE)?;
    request.respond_with(&json!({"jobs": jobs}), || {
        Ok(JobListPage {
            request,
            jobs: &jobs,
            pager: request.create_cursor_pager(jobs.iter().map(|job| job.job)),
        })
    })
}

#[derive(Serialize)]
struct JobResponse {
    #[serde(flatten)]
    job: Job,
    log: Vec<JobLogLine>,
}

#[derive(Template)]
#[template(path = "job.html")]
struct JobPage<'a> {
    request: &'a RequestContext,
    job: &'a Job,
    log: &'a [JobLogLine],
    searches: Vec<Finding>,
}

impl HtmlPage for JobPage<'_> {
    fn format_title(&self) -> String {
        format!("Job {}: {}", self.job.job, self.job.state)
    }

    fn is_live(&self) -> bool {
        !self.job.state.is_finished()
    }
}

pub(crate) fn get_job(request: &RequestContext, store: &Store) -> HandlerResult {
    let job: Job = request.load_resource("job", |id| store.get_job(id))?;
    let response = JobResponse {
        log: store.get_job_log(job.job, MAX_LOG_LINES)?,
        job,
    };
    request.respond_with(&response, || {
        let searches = response
            .job
            .searches
            .iter()
            .take(PAGE_SIZE as usize)
            .map(|id| store.get_search(*id))
            .flatten_ok()
            .try_collect()?;
        Ok(JobPage {
            request,
            job: &response.job,
            log: &response.log,
            searches,
        })
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct JobSubmission {
    suite: Option<String>,
    comparison: Option<ComparisonId>,
}

pub(crate) fn submit_job(
    request: &RequestContext,
    _: &Store,
    submission: JobSubmission,
) -> HandlerResult {
    let task = match (submission.suite, submission.comparison) {
        (Some(name), None) => JobTask::Suite(name),
        (None, Some(id)) => JobTask::Comparison(id),
        _ => {
            let message = "specify either a configured `suite` or a stored `comparison`";
            return Err(HttpError::bad_request(message));
        }
    };
    let job = request.service().submit_task(task)?;
    request.respond_to_write(StatusCode::ACCEPTED, &job, format!("/jobs/{}", job.job))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct EmptyBody {}

pub(crate) fn cancel_job(request: &RequestContext, store: &Store, _: EmptyBody) -> HandlerResult {
    let job = request
        .service()
        .cancel_job(request.load_resource("job", |id| store.get_job(id))?.job)?;
    request.respond_to_write(StatusCode::OK, &job, format!("/jobs/{}", job.job))
}
