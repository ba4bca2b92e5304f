//! Keeps a job queued or running for every shard of an array, until all its tasks have results.

use std::time::{Duration, Instant};

use itertools::Itertools;
use perfbisect_core::text;
use perfbisect_system::{Error, ErrorKind, Result};

use super::array::JobArray;
use super::commands::{self, LiveJobs, Submission, SubmitError};

/// How many times a shard's job may end without a new result.
const MAX_ATTEMPTS: usize = 3;
/// How long the controller may be unreachable.
const CONTROLLER_TIMEOUT: Duration = Duration::from_mins(15);

struct Shard {
    /// The indices of the tasks that have no result yet.
    pending_tasks: Vec<usize>,
    /// The number of pending tasks when the shard was last submitted.
    pending_at_submission: Option<usize>,
    failed_attempts: usize,
}

struct ShardScheduler<'a> {
    array: &'a JobArray<'a>,
    submission: Submission<'a>,
    shards: Vec<Shard>,
    /// How many jobs may be queued or running. It shrinks when the site rejects more.
    queue_capacity: usize,
}

/// `shards` holds the task indices of each shard of `array`.
pub(super) fn wait_for_results(array: &JobArray, shards: Vec<Vec<usize>>) -> Result<()> {
    let create_shard = |pending_tasks| Shard {
        pending_tasks,
        pending_at_submission: None,
        failed_attempts: 0,
    };
    let mut scheduler = ShardScheduler {
        array,
        submission: array.create_submission()?,
        shards: shards.into_iter().map(create_shard).collect(),
        queue_capacity: array.config.max_jobs.unwrap_or(usize::MAX).max(1),
    };
    scheduler.run()
}

impl ShardScheduler<'_> {
    fn run(&mut self) -> Result<()> {
        let array = self.array;
        let start_time = Instant::now();
        let mut next_poll_time = start_time;
        let mut last_response_time = start_time;
        let mut status = String::new();
        loop {
            array.runtime.cancellation.check_cancelled()?;
            // The queue is read before the results, so that all results of a job that has ended are
            // seen.
            let is_poll_due = Instant::now() >= next_poll_time;
            let live_jobs = is_poll_due.then(|| commands::list_live_jobs(&array.name, &array.job));
            let pending_count = self.update_pending_tasks()?;
            if pending_count == 0 {
                return Ok(());
            }
            if let Some(live_jobs) = live_jobs {
                let poll_result = live_jobs.and_then(|live_jobs| {
                    status = describe_jobs(&live_jobs);
                    self.submit_idle_shards(&live_jobs)
                });
                match poll_result {
                    Ok(()) => last_response_time = Instant::now(),
                    Err(error) if self.can_retry(&error, last_response_time) => {
                        status = error.message.lines().last().unwrap_or_default().into();
                    }
                    Err(error) => return Err(error),
                }
                let poll_interval = (start_time.elapsed() / 10)
                    .clamp(Duration::from_secs(3), Duration::from_secs(60));
                next_poll_time = Instant::now() + poll_interval;
            }
            let steps = (
                (array.task_count - pending_count) as u64,
                array.task_count as u64,
            );
            array.runtime.emit_progress(
                format_args!("Slurm, {}: {status}", array.task_kind),
                Some(steps),
            );
            let scan_interval = (start_time.elapsed() / 50)
                .clamp(Duration::from_millis(100), Duration::from_secs(1));
            std::thread::sleep(scan_interval);
        }
    }

    /// Returns the number of tasks that have no result.
    fn update_pending_tasks(&mut self) -> Result<usize> {
        let finished_tasks = self.array.list_finished_tasks()?;
        for shard in &mut self.shards {
            shard
                .pending_tasks
                .retain(|index| !finished_tasks.contains(index));
        }
        Ok(self
            .shards
            .iter()
            .map(|shard| shard.pending_tasks.len())
            .sum())
    }

    fn can_retry(&self, error: &Error, last_response_time: Instant) -> bool {
        error.kind == ErrorKind::Unfinished
            && last_response_time.elapsed() <= CONTROLLER_TIMEOUT
            && self
                .shards
                .iter()
                .all(|shard| shard.failed_attempts < MAX_ATTEMPTS)
    }

    /// Submits the shards that have pending tasks but no job, up to `queue_capacity`.
    fn submit_idle_shards(&mut self, live_jobs: &LiveJobs) -> Result<()> {
        let idle_shards = (0..self.shards.len())
            .filter(|index| !live_jobs.contains_key(index))
            .filter(|&index| !self.shards[index].pending_tasks.is_empty())
            .collect_vec();
        for &index in &idle_shards {
            self.record_ended_job(index)?;
        }
        loop {
            let free_slots = self.queue_capacity.saturating_sub(live_jobs.len());
            let selected = &idle_shards[..idle_shards.len().min(free_slots)];
            if selected.is_empty() {
                return Ok(());
            }
            match self.submission.submit_shards(selected)? {
                Ok(()) => {
                    for &index in selected {
                        let shard = &mut self.shards[index];
                        shard.pending_at_submission = Some(shard.pending_tasks.len());
                    }
                    return Ok(());
                }
                Err(SubmitError::QueueFull(_)) if selected.len() > 1 || !live_jobs.is_empty() => {
                    self.queue_capacity = live_jobs.len() + selected.len() / 2;
                }
                Err(SubmitError::QueueFull(reason) | SubmitError::Unreachable(reason)) => {
                    return Err(Error::unfinished(reason));
                }
                Err(SubmitError::Invalid(reason)) => {
                    return Err(Error::input(reason).hint("see the suite's `slurm:` section"));
                }
            }
        }
    }

    /// Counts an attempt if the idle shard at `index` had a job, and fails after too many.
    fn record_ended_job(&mut self, index: usize) -> Result<()> {
        let shard = &mut self.shards[index];
        let Some(previous_count) = shard.pending_at_submission.take() else {
            return Ok(());
        };
        if shard.pending_tasks.len() < previous_count {
            shard.failed_attempts = 0;
        } else {
            shard.failed_attempts += 1;
        }
        if shard.failed_attempts >= MAX_ATTEMPTS {
            let log = self.array.read_log(index);
            let message = format!(
                "a Slurm job ended {MAX_ATTEMPTS} times without a result\n{}",
                text::last_lines(&log, 10)
            );
            let hint = "check its time limit, and that the nodes see the store under the same path";
            return Err(Error::unfinished(message).hint(hint));
        }
        self.array.runtime.emit_warning(format!(
            "the Slurm job {}[{index}] ended early; its remaining work is submitted again",
            self.array.name
        ));
        Ok(())
    }
}

/// The number of running jobs, and the most common reason among the pending ones.
fn describe_jobs(live_jobs: &LiveJobs) -> String {
    let running_count = live_jobs.values().filter(|reason| reason.is_none()).count();
    let reason_counts = live_jobs.values().flatten().counts();
    match reason_counts.into_iter().max_by_key(|(_, count)| *count) {
        Some((reason, count)) => format!("{running_count} running, {count} waiting ({reason})"),
        None => format!("{running_count} running"),
    }
}
