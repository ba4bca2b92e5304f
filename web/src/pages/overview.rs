//! The overview: open regressions, failures and recent activity.

use askama::Template;
use itertools::Itertools;
use jiff::Timestamp;
use perfbisect_core::model::{Comparison, Finding, RunId};
use perfbisect_core::nightly::{Job, JobState, JobTask, Regression, RegressionState};
use perfbisect_engine::service::Service;
use perfbisect_engine::store::{RunSummary, Store};
use perfbisect_system::Result;
use serde::Serialize;

use crate::display::{
    DisplayComparison, DisplayEstimate, DisplayFinding, DisplayNumber, DisplayTime, DisplayVerdict,
};
use crate::request::{HandlerResult, HtmlPage, RequestContext};

const SECTION_ROW_COUNT: u32 = 8;
/// The number of newest runs and jobs in which each suite's last one is looked up.
const RECENT_RUN_COUNT: u32 = 50;
const RECENT_JOB_COUNT: u32 = 200;
/// How long a superseded regression stays on the overview.
const SUPERSEDED_SECONDS: i64 = 7 * 86400;

#[derive(Serialize)]
struct Overview {
    /// New before triaged, each worst first.
    regressions: Vec<Regression>,
    open_regressions: u32,
    superseded: Vec<Regression>,
    /// For the suites that the service does not track.
    alarms: Vec<RunAlert>,
    undelivered: Vec<String>,
    suites: Vec<SuiteStatus>,
    jobs: Vec<Job>,
    runs: Vec<RunSummary>,
    searches: Vec<Finding>,
}

/// The worst comparisons of a suite's newest run.
#[derive(Serialize)]
struct RunAlert {
    suite: String,
    run: RunId,
    comparisons: Vec<Comparison>,
}

#[derive(Serialize)]
struct SuiteStatus {
    name: String,
    next: Option<Timestamp>,
    watch: Option<String>,
    /// Its last finished job.
    last: Option<Job>,
    branch_error: Option<String>,
    /// The run of `last`, if timing contradicted a reused verdict in it.
    mismatched_run: Option<RunId>,
}

#[derive(Template)]
#[template(path = "overview.html")]
struct OverviewPage<'a> {
    request: &'a RequestContext,
    overview: &'a Overview,
    failed_jobs: Vec<&'a Job>,
    active_runs: Vec<RunId>,
}

impl OverviewPage<'_> {
    fn has_suite_alert(&self) -> bool {
        self.overview
            .suites
            .iter()
            .any(|suite| suite.branch_error.is_some() || suite.mismatched_run.is_some())
    }
}

impl HtmlPage for OverviewPage<'_> {
    fn format_title(&self) -> String {
        "Overview".into()
    }

    fn is_live(&self) -> bool {
        !self.overview.jobs.is_empty()
    }
}

pub(crate) fn get_overview(request: &RequestContext, store: &Store) -> HandlerResult {
    let service = request.service();
    let mut runs = store.list_runs(None, RECENT_RUN_COUNT)?;
    let regressions = [
        store.list_regressions(RegressionState::New, 0, 2 * SECTION_ROW_COUNT)?,
        store.list_regressions(RegressionState::Triaged, 0, SECTION_ROW_COUNT)?,
    ]
    .concat();
    let alarms = list_run_alerts(service, store, &runs, &regressions)?;
    let mut superseded =
        store.list_regressions(RegressionState::Superseded, 0, SECTION_ROW_COUNT)?;
    superseded.retain(|regression| {
        Timestamp::now().as_second() - regression.changed.as_second() < SUPERSEDED_SECONDS
    });
    runs.truncate(SECTION_ROW_COUNT as usize);
    let overview = Overview {
        regressions,
        open_regressions: store.count_regressions(RegressionState::New)?
            + store.count_regressions(RegressionState::Triaged)?,
        alarms,
        undelivered: service.list_delivery_errors(store)?,
        suites: list_suite_statuses(service, store)?,
        superseded,
        jobs: store.list_pending_jobs()?,
        runs,
        searches: super::searches::load_newest_searches(store, None, SECTION_ROW_COUNT)?,
    };
    let failed_jobs = overview
        .suites
        .iter()
        .filter_map(|suite| suite.last.as_ref())
        .filter(|job| job.state == JobState::Failed);
    let active_runs = super::run::find_active_runs(store, &overview.runs)?;
    request.respond_with(&overview, || {
        Ok(OverviewPage {
            request,
            overview: &overview,
            failed_jobs: failed_jobs.collect(),
            active_runs,
        })
    })
}

/// An alert for each untracked suite whose newest run has failing comparisons.
fn list_run_alerts(
    service: &Service,
    store: &Store,
    runs: &[RunSummary],
    regressions: &[Regression],
) -> Result<Vec<RunAlert>> {
    let is_tracked = |suite: &str| {
        service.plan.find_suite(suite).is_some()
            || regressions
                .iter()
                .any(|regression| regression.suite == suite)
    };
    let newest_runs = runs
        .iter()
        .map(|run| &run.head)
        .filter(|run| run.finished && !is_tracked(&run.suite))
        .unique_by(|run| &run.suite);
    let mut alerts = Vec::new();
    for run in newest_runs.take(SECTION_ROW_COUNT as usize) {
        let comparisons = store.list_failing_comparisons(run.run, SECTION_ROW_COUNT)?;
        if !comparisons.is_empty() {
            alerts.push(RunAlert {
                suite: run.suite.clone(),
                run: run.run,
                comparisons,
            });
        }
    }
    Ok(alerts)
}

fn list_suite_statuses(service: &Service, store: &Store) -> Result<Vec<SuiteStatus>> {
    let jobs = store.list_jobs(None, RECENT_JOB_COUNT)?;
    let mut statuses = Vec::new();
    for suite in &service.plan.suites {
        let task = JobTask::Suite(suite.name.clone());
        let last_job = jobs
            .iter()
            .find(|job| job.state.is_finished() && job.task == task);
        let mismatched_run = match last_job.and_then(|job| job.run) {
            Some(run) if store.count_mismatches(run)? > 0 => Some(run),
            _ => None,
        };
        statuses.push(SuiteStatus {
            name: suite.name.clone(),
            next: suite.find_next_occurrence(Timestamp::now()),
            watch: suite.settings.watch.clone(),
            last: last_job.cloned(),
            branch_error: service.get_branch_error(suite)?,
            mismatched_run,
        });
    }
    Ok(statuses)
}
