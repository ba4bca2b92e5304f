//! A suite's job: runs the suite, tracks its regressions, and searches for the causes of new ones.

use std::time::Instant;

use itertools::Itertools;
use jiff::Timestamp;
use perfbisect_core::model::{ArtifactId, Axis, RegressionId, Run};
use perfbisect_core::nightly::{
    self, CaseFinding, Job, JobTask, LastGoodBuilds, NotificationItem, Regression, RegressionCase,
    RunObservation,
};
use perfbisect_core::text;
use perfbisect_system::{Error, ErrorKind, Result, secrets};

use super::diagnosis::{BUDGET_EXHAUSTED, Diagnosis};
use super::endpoints::EndpointCache;
use super::job_context::{JobContext, deadline_after};
use super::{PlannedSuite, Service, run_items, scheduler, upstream};

/// How many of the newest jobs are searched for a suite's previous run.
const RECENT_JOB_COUNT: u32 = 200;

/// What a completed job reports, besides regressions.
#[derive(Default)]
pub(super) struct JobReport {
    pub failures: Option<NotificationItem>,
    pub items: Vec<NotificationItem>,
}

pub(super) fn run_suite_job(context: &JobContext, job: &Job, name: &str) -> Result<JobReport> {
    let service = context.service;
    let store = &context.service.store;
    let suite = service
        .plan
        .find_suite(name)
        .ok_or_else(|| Error::input(format!("`{name}` is no longer among the service's suites")))?;
    let resumed_run = match job.run {
        Some(id) if job.tracked => store.get_run(id)?,
        _ => None,
    };
    let run = match resumed_run {
        Some(run) => run,
        None => measure_suite(context, suite)?,
    };
    if suite.settings.search {
        search_new_regressions(context, suite, &run)?;
    }
    let items = [
        run_items::describe_mismatches(&run),
        run_items::describe_restarts(store, &run)?,
    ];
    Ok(JobReport {
        failures: run_items::describe_failures(&run),
        items: items.into_iter().flatten().collect(),
    })
}

fn measure_suite(context: &JobContext, suite: &PlannedSuite) -> Result<Run> {
    let service = context.service;
    let settings = &suite.settings;
    service.store.set_suite_tracked(&suite.name)?;
    let run = context.run_with_deadline(deadline_after(settings.timeout.0), |engine| {
        let command =
            text::join_shell_args(&["perfbisect", "run", &settings.target.to_string_lossy()]);
        let mut request = crate::commands::run::RunRequest::new(settings.target.clone(), command);
        request.suite = Some(suite.name.clone());
        request.workloads = settings.workloads.clone();
        request.sampling.recheck_share = settings.recheck_share;
        // Pin commit hashes, so that a push during the run cannot affect only some of its cells.
        if let Some(tips) = upstream::fetch_tips(engine, suite)? {
            scheduler::set_seen_commits(service, suite, &tips.commits)?;
            request.revision = tips.get_single_commit().cloned();
            if request.revision.is_none() {
                request.workload_revisions = tips.by_workload;
            }
        }
        crate::commands::run::run_suite(engine, &request)
    })?;
    let timeout_error = || {
        Error::unfinished(format!(
            "the run took longer than its `timeout` of {}",
            text::format_seconds(settings.timeout.0)
        ))
    };
    // Stored regressions have redacted labels, so the run that they are matched with must be
    // redacted too.
    let run = secrets::to_redacted(&run.ok_or_else(timeout_error)?.into_summary())?;
    let verdicts = run
        .comparisons
        .iter()
        .counts_by(|row| row.verdict)
        .into_iter()
        .sorted();
    let counts = verdicts
        .map(|(verdict, count)| format!(", {count} {verdict}"))
        .join("");
    context.append_log(format_args!(
        "Run {}: {} cells{counts}.",
        run.run,
        run.cells.len()
    ))?;
    track_regressions(service, &run)?;
    context.update_job(|job| {
        job.run = Some(run.run);
        job.tracked = true;
    })?;
    Ok(run)
}

fn track_regressions(service: &Service, run: &Run) -> Result<()> {
    let engine = service.create_engine()?;
    let store = &service.store;
    let endpoint_cache = EndpointCache::new(&engine);
    let get_endpoint = |id: &ArtifactId| endpoint_cache.get_endpoint(id);
    let marker_name = format!("last good {}", run.suite);
    let last_good: LastGoodBuilds = match store.get_marker(&marker_name)? {
        Some(last_good) => last_good,
        // Earlier releases kept no such record.
        None => {
            let is_previous = |job: &Job| {
                job.tracked && matches!(&job.task, JobTask::Suite(name) if *name == run.suite)
            };
            let previous_id = store
                .list_jobs(None, RECENT_JOB_COUNT)?
                .into_iter()
                .find(is_previous)
                .and_then(|job| job.run);
            let previous_run = previous_id
                .map(|id| store.get_run(id))
                .transpose()?
                .flatten();
            previous_run
                .map(|run| LastGoodBuilds::default().advance_to_run(&run, get_endpoint))
                .unwrap_or_default()
        }
    };
    let mut observation = RunObservation::new(run, &last_good, &get_endpoint);
    let restarts = run_items::load_restarts(store, run)?;
    observation.restart_reasons = restarts
        .into_iter()
        .map(|(cell, restart)| (cell, restart.reason))
        .collect();
    store.update_live_regressions(&run.suite, |regressions| {
        nightly::track_regressions(regressions, &observation, Timestamp::now());
    })?;
    store.set_marker(&marker_name, &last_good.advance_to_run(run, get_endpoint))
}

struct PendingSearch<'a> {
    id: RegressionId,
    case: &'a RegressionCase,
    /// `case` is the worst case of the regression `id`.
    is_worst: bool,
}

/// Searches the worst case of each unnotified regression, worst first, then their other subjects
/// until the deadline.
fn search_new_regressions(context: &JobContext, suite: &PlannedSuite, run: &Run) -> Result<()> {
    let store = &context.service.store;
    let deadline = deadline_after(suite.settings.search_budget.0);
    let mut regressions = store.update_live_regressions(&suite.name, |_| {})?;
    regressions
        .retain(|regression| regression.notified_state.is_none() && regression.state.is_open());
    let mut pending = Vec::new();
    for regression in &regressions {
        for (rank, case) in select_searched_cases(regression).into_iter().enumerate() {
            if !case.searched {
                pending.push(PendingSearch {
                    id: regression.regression,
                    case,
                    is_worst: rank == 0,
                });
            }
        }
    }
    pending.sort_by(|a, b| {
        let by_ratio = b.case.slowdown_ratio().total_cmp(&a.case.slowdown_ratio());
        b.is_worst.cmp(&a.is_worst).then(by_ratio)
    });
    for PendingSearch { id, case, .. } in pending {
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            update_cases(context, id, case, |case| {
                case.search_error = Some(BUDGET_EXHAUSTED.into());
            })?;
        } else {
            search_case(context, id, &Diagnosis::new(run, case.clone()), deadline)?;
        }
    }
    for regression in regressions {
        store.update_regression(regression.regression, |regression| {
            Ok(regression.split_by_culprit())
        })?;
    }
    Ok(())
}

/// One case of each subject, worst first. Only a cell's comparison with its own history has two
/// commits.
fn select_searched_cases(regression: &Regression) -> Vec<&RegressionCase> {
    let worst_cases = regression.cases.iter().unique_by(|case| case.get_subject());
    let prefer_history = |worst| {
        let is_history_case = |case: &&RegressionCase| {
            case.comparison.axis == Axis::History
                && case.get_subject() == RegressionCase::get_subject(worst)
        };
        regression
            .cases
            .iter()
            .find(is_history_case)
            .filter(|_| regression.cause.is_source())
            .unwrap_or(worst)
    };
    worst_cases.map(prefer_history).collect()
}

/// Searches for the cause of one case, and stores the findings or the error with its regression.
pub(super) fn search_case(
    context: &JobContext,
    id: RegressionId,
    diagnosis: &Diagnosis,
    deadline: Option<Instant>,
) -> Result<()> {
    let result = diagnosis.run_searches(context, deadline, |finding| {
        let case_finding = CaseFinding::new(&diagnosis.case, finding);
        context.service.store.update_regression(id, |regression| {
            regression.findings.retain(|previous| {
                previous.kind != case_finding.kind
                    || previous.get_subject() != case_finding.get_subject()
            });
            regression.findings.push(case_finding);
            Ok(Vec::new())
        })?;
        Ok(())
    });
    let search_error = match result {
        Err(error) if error.kind != ErrorKind::Cancelled => Some(error.format_with_hint()),
        result => result?,
    };
    if let Some(error) = &search_error {
        context.append_log(format_args!("The search did not find the cause: {error}"))?;
    }
    update_cases(context, id, &diagnosis.case, |case| {
        case.searched = true;
        case.search_error = search_error.clone();
    })
}

/// Applies `update` to the cases of the regression `id` that have the subject of `searched`.
fn update_cases(
    context: &JobContext,
    id: RegressionId,
    searched: &RegressionCase,
    update: impl Fn(&mut RegressionCase),
) -> Result<()> {
    context.service.store.update_regression(id, |regression| {
        for case in &mut regression.cases {
            if case.get_subject() == searched.get_subject() {
                update(case);
            }
        }
        Ok(Vec::new())
    })?;
    Ok(())
}
