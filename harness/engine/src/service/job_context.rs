//! The context of a running job: its log, its progress and its cancellation.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use perfbisect_core::model::{Finding, JobId};
use perfbisect_core::nightly::{Job, JobLogLine};
use perfbisect_system::events::Event;
use perfbisect_system::{CancellationToken, Error, ErrorKind, Result, secrets};

use super::{POLL_INTERVAL, Service, catch_panic};
use crate::Engine;

pub(super) struct JobContext<'a> {
    pub service: &'a Service,
    pub job: JobId,
}

impl JobContext<'_> {
    pub(crate) fn append_log(&self, text: impl ToString) -> Result<()> {
        self.record_events(vec![Event::Note(text.to_string())])
    }

    pub(crate) fn update_job(&self, update: impl FnOnce(&mut Job)) -> Result<Job> {
        self.service.store.update_job(self.job, update)
    }

    /// True if the job was cancelled or the service is stopping.
    pub(crate) fn must_stop(&self) -> bool {
        self.service.is_stopping()
            || self
                .service
                .store
                .get_job(self.job)
                .ok()
                .flatten()
                .is_some_and(|job| job.cancelling)
    }

    /// Runs `operation` with a new engine. Returns `None` if it was cancelled at `deadline`.
    pub(crate) fn run_with_deadline<T: Send>(
        &self,
        deadline: Option<Instant>,
        operation: impl FnOnce(&Engine) -> Result<T> + Send,
    ) -> Result<Option<T>> {
        let (event_sender, events) = mpsc::channel();
        // Nothing is sent on this channel. It disconnects when the operation returns.
        let (completion_sender, completion) = mpsc::channel::<()>();
        let cancellation = CancellationToken::default();
        let listener = Arc::new(move |event: &Event| {
            event_sender.send(event.clone()).ok();
        });
        let engine = Engine::new(
            &self.service.store_directory,
            listener,
            cancellation.clone(),
        )?
        .with_executor_kind(self.service.plan.executor);
        let result = std::thread::scope(|threads| {
            let worker = threads.spawn(move || {
                let _completion_sender = completion_sender;
                catch_panic(|| operation(&engine))
            });
            // Events are stored in batches, so that disk writes neither block the operation nor
            // disturb its timing.
            let mut is_running = true;
            while is_running {
                is_running =
                    completion.recv_timeout(2 * POLL_INTERVAL) == Err(RecvTimeoutError::Timeout);
                if let Err(error) = self.record_events(events.try_iter().collect()) {
                    tracing::error!(job = self.job.0, %error, "cannot write the job's log");
                }
                if self.must_stop() || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                    cancellation.cancel();
                }
            }
            worker
                .join()
                .expect("`catch_panic` catches the operation's panics")
        });
        match result {
            Err(_) if self.must_stop() => Err(Error::cancelled()),
            Err(error) if error.kind == ErrorKind::Cancelled => Ok(None),
            result => result.map(Some),
        }
    }

    /// Runs a search. If it is cancelled at `deadline`, returns its partial finding.
    pub(crate) fn run_search(
        &self,
        deadline: Option<Instant>,
        operation: impl FnOnce(&Engine) -> Result<Option<Finding>> + Send,
    ) -> Result<Option<Finding>> {
        let store = &self.service.store;
        let load_search_ids = || {
            store
                .get_job(self.job)
                .map(|job| job.map(|job| job.searches).unwrap_or_default())
        };
        let earlier_count = load_search_ids()?.len();
        if let Some(finding) = self.run_with_deadline(deadline, operation)? {
            return Ok(finding);
        }
        self.append_log("The search was stopped because `search_budget` is exhausted.")?;
        load_search_ids()?
            .get(earlier_count)
            .map_or(Ok(None), |search| store.get_search(*search))
    }

    fn record_events(&self, events: Vec<Event>) -> Result<()> {
        let mut lines = Vec::new();
        let mut progress = None;
        let mut add_line = |warning, text: String| {
            tracing::info!(job = self.job.0, warning, "{}", secrets::redact_text(&text));
            lines.push(JobLogLine {
                time: Timestamp::now(),
                warning,
                text,
            });
        };
        for event in events {
            match event {
                Event::Progress {
                    activity,
                    steps: Some((done, total)),
                    ..
                } => progress = Some(format!("{activity} ({done} of {total})")),
                Event::Progress { activity, .. } => progress = Some(activity),
                Event::Note(text) => add_line(false, text),
                Event::Warning(text) => add_line(true, text),
                Event::Probe(probe) => add_line(
                    false,
                    format!(
                        "{}: {} (by {})",
                        probe.candidate, probe.answer, probe.method
                    ),
                ),
                Event::RunStarted(run) => {
                    self.update_job(|job| job.run = Some(run))?;
                }
                Event::SearchStarted(search) => {
                    self.update_job(|job| {
                        if !job.searches.contains(&search) {
                            job.searches.push(search);
                        }
                    })?;
                }
            }
        }
        if progress.is_some() {
            self.update_job(|job| job.progress = progress)?;
        }
        if lines.is_empty() {
            Ok(())
        } else {
            self.service.store.append_job_log(self.job, &lines)
        }
    }
}

pub(super) fn deadline_after(seconds: f64) -> Option<Instant> {
    Some(Instant::now() + Duration::from_secs_f64(seconds))
}
