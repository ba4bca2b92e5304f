//! The service: runs suites on a schedule or on new commits, finds the causes of regressions, and
//! sends notifications.
//!
//! Its threads share only the store, so a restart at any time loses no job and no notification.

mod diagnosis;
mod endpoints;
mod job_context;
mod notifier;
mod plan;
mod run_items;
mod scheduler;
mod suite_job;
mod triage;
mod upstream;
mod webhook;
mod worker;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use perfbisect_core::config;
use perfbisect_core::model::{Comparison, JobId, SearchId};
use perfbisect_core::nightly::{Job, JobState, JobTask};
use perfbisect_system::layout::{DATABASE_FILE, SERVICE_LOCK_FILE, StoreDirectory};
use perfbisect_system::{CancellationToken, Error, Result, secrets};
pub(crate) use plan::PlannedSuite;
pub use plan::ServicePlan;
pub use triage::accept_comparisons;

use crate::Engine;
use crate::store::Store;

/// The interval at which threads check for work and for cancellation.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Requests are rejected while this many jobs are pending.
const MAX_PENDING_JOBS: usize = 200;
/// The minimum delay before a step that failed is retried.
const RETRY_DELAY: Duration = Duration::from_secs(10);

pub struct Service {
    pub plan: ServicePlan,
    /// The prefix of links in notifications.
    pub base_url: String,
    store_directory: PathBuf,
    store: Store,
    cancellation: CancellationToken,
    _scheduler_lock: Option<File>,
}

impl Service {
    /// Serves the store of `engine` until it is cancelled.
    pub fn new(engine: &Engine, plan: ServicePlan, base_url: &str) -> Result<Service> {
        let store_directory = engine.ensure_directory(StoreDirectory::Root)?;
        let scheduler_lock = if plan.suites.is_empty() {
            None
        } else {
            Some(acquire_scheduler_lock(&store_directory)?)
        };
        let store = Store::open(&store_directory.join(DATABASE_FILE))?;
        store.upgrade_legacy_acceptances()?;
        Ok(Service {
            plan,
            base_url: base_url.trim_end_matches('/').into(),
            store_directory,
            store,
            cancellation: engine.cancellation.clone(),
            _scheduler_lock: scheduler_lock,
        })
    }

    pub fn store_directory(&self) -> &Path {
        &self.store_directory
    }

    pub fn is_stopping(&self) -> bool {
        self.cancellation.is_cancelled()
    }

    pub fn stop(&self) {
        self.cancellation.cancel();
    }

    /// Runs the job queue, the schedulers and the webhook deliveries. Returns when the service has
    /// stopped.
    pub fn run_until_stopped(&self) {
        std::thread::scope(|threads| {
            threads.spawn(|| {
                self.repeat_until_stopped("queue", POLL_INTERVAL, || worker::run_next_job(self));
            });
            for suite in &self.plan.suites {
                if suite.cron.is_some() {
                    threads.spawn(|| {
                        self.repeat_until_stopped("schedule", 4 * POLL_INTERVAL, || {
                            scheduler::enqueue_if_due(self, suite, Timestamp::now())
                        });
                    });
                }
                if suite.settings.watch.is_some() {
                    let interval = Duration::from_secs_f64(suite.settings.poll.0);
                    let mut failure_count = 0;
                    threads.spawn(move || {
                        self.repeat_until_stopped("watch", interval, || {
                            scheduler::enqueue_if_branch_moved(self, suite, &mut failure_count)
                        });
                    });
                }
            }
            for webhook in &self.plan.webhooks {
                threads.spawn(|| {
                    self.repeat_until_stopped("webhook", POLL_INTERVAL, || {
                        webhook::deliver_next(self, webhook)
                    });
                });
            }
        });
    }

    /// Calls `step` every `interval`. An error is logged and retried, since a full disk or a locked
    /// store may be transient.
    fn repeat_until_stopped(
        &self,
        component: &str,
        interval: Duration,
        mut step: impl FnMut() -> Result<()>,
    ) {
        while !self.is_stopping() {
            let mut delay = interval;
            if let Err(error) = catch_panic(&mut step)
                && !self.is_stopping()
            {
                let message = error.format_with_hint();
                tracing::error!(component, error = &*secrets::redact_text(&message));
                delay = interval.max(RETRY_DELAY);
            }
            let deadline = Instant::now() + delay;
            while Instant::now() < deadline && !self.is_stopping() {
                std::thread::sleep(POLL_INTERVAL.min(interval));
            }
        }
    }

    /// An engine whose events are discarded, for operations outside a job.
    fn create_engine(&self) -> Result<Engine> {
        Engine::new(
            &self.store_directory,
            Arc::new(|_| {}),
            self.cancellation.clone(),
        )
    }

    /// Enqueues `task`. A duplicate request returns the existing job.
    pub fn submit_task(&self, task: JobTask) -> Result<Job> {
        match &task {
            JobTask::Suite(name) if self.plan.find_suite(name).is_none() => {
                let suite_names = self.plan.suites.iter().map(|suite| &suite.name);
                return Err(
                    Error::input(config::format_unknown_name("suite", name, suite_names))
                        .hint("`serve --config` names the suites"),
                );
            }
            JobTask::Suite(_) => {}
            JobTask::Comparison(id) => {
                diagnosis::Diagnosis::load_case(&self.create_engine()?, *id)?;
            }
        }
        let pending = self.store.list_pending_jobs()?;
        if pending.len() >= MAX_PENDING_JOBS {
            return Err(
                Error::input(format!("the queue is full, with {MAX_PENDING_JOBS} jobs"))
                    .hint("cancel jobs, or wait for them to finish"),
            );
        }
        let is_duplicate = |job: &Job| {
            job.task == task && matches!(task, JobTask::Comparison(_)) && !job.cancelling
        };
        if let Some(duplicate) = pending.into_iter().find(is_duplicate) {
            return Ok(duplicate);
        }
        let (job, _) = self
            .store
            .enqueue_job(&Job::new(task, "a request", Timestamp::now()))?;
        Ok(job)
    }

    /// The reason that no search can start from `comparison`.
    pub fn find_search_blocker(&self, comparison: &Comparison) -> Result<Option<&'static str>> {
        Ok(endpoints::find_search_blocker(
            &self.create_engine()?,
            comparison,
        ))
    }

    pub fn cancel_job(&self, id: JobId) -> Result<Job> {
        self.store.update_job(id, |job| match job.state {
            JobState::Queued => {
                job.state = JobState::Cancelled;
                job.ended = Some(Timestamp::now());
            }
            JobState::Running => job.cancelling = true,
            _ => {}
        })
    }

    /// The report directory that `explain` wrote. It is derived from the search id, never from a
    /// stored path.
    pub fn find_bug_report(&self, search: SearchId) -> Option<PathBuf> {
        let reports = StoreDirectory::Reports.get_path(&self.store_directory);
        let directory = reports.join(search.to_string());
        directory.is_dir().then_some(directory)
    }

    /// The report directory as a `.tar.zst`.
    pub fn pack_bug_report(&self, search: SearchId) -> Result<Option<Vec<u8>>> {
        let Some(directory) = self.find_bug_report(search) else {
            return Ok(None);
        };
        let mut archive = tar::Builder::new(zstd::Encoder::new(Vec::new(), 1)?);
        archive.follow_symlinks(false);
        archive.append_dir_all(format!("report-{search}"), directory)?;
        Ok(Some(archive.into_inner()?.finish()?))
    }
}

/// Only one service may schedule the suites of a store.
fn acquire_scheduler_lock(store_directory: &Path) -> Result<File> {
    let file = fs_err::File::create(store_directory.join(SERVICE_LOCK_FILE))?.into_file();
    if file.try_lock().is_err() {
        let error = Error::input(format!(
            "another service schedules the suites of {}",
            store_directory.display()
        ));
        return Err(error.hint(
            "stop it, give this one its own --store, or omit --config to serve only the dashboard",
        ));
    }
    Ok(file)
}

/// Converts a panic to an error, so that one job cannot terminate the service.
fn catch_panic<T>(operation: impl FnOnce() -> Result<T>) -> Result<T> {
    let caught = std::panic::catch_unwind(std::panic::AssertUnwindSafe(operation));
    caught.unwrap_or_else(|_| {
        Err(Error::unfinished("internal error: perfbisect panicked")
            .hint("the service's standard error has the location"))
    })
}
