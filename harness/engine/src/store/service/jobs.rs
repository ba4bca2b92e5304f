//! The job queue and the jobs' logs.

use perfbisect_core::model::JobId;
use perfbisect_core::nightly::{Job, JobLogLine, JobState};
use perfbisect_system::{Error, Result};
use rusqlite::{Row, Transaction, params};

use crate::store::query::{get_json, select_all, select_first};
use crate::store::{Json, Store};

impl Store {
    /// Queues `job` and returns it with its id. If a job with the same task is already queued,
    /// returns that job instead.
    pub(crate) fn enqueue_job(&self, job: &Job) -> Result<(Job, bool)> {
        self.write(|db| {
            let is_duplicate = |other: &Job| {
                other.task == job.task && other.state == JobState::Queued && !other.tracked
            };
            if let Some(queued_job) = select_pending_jobs(db)?.into_iter().find(is_duplicate) {
                return Ok((queued_job, false));
            }
            db.execute("INSERT INTO jobs (over, job) VALUES (0, ?)", [Json(job)])?;
            let mut new_job = job.clone();
            new_job.job = JobId(db.last_insert_rowid());
            Ok((new_job, true))
        })
    }

    /// The running and queued jobs, oldest first.
    pub fn list_pending_jobs(&self) -> Result<Vec<Job>> {
        self.read(select_pending_jobs)
    }

    pub fn get_job(&self, id: JobId) -> Result<Option<Job>> {
        self.read(|db| select_job(db, id))
    }

    /// At most `limit` jobs with ids below `before`, newest first.
    pub fn list_jobs(&self, before: Option<JobId>, limit: u32) -> Result<Vec<Job>> {
        let query = "SELECT id, job FROM jobs WHERE id < ? ORDER BY id DESC LIMIT ?";
        let end_id = before.map_or(i64::MAX, |id| id.0);
        self.read(|db| select_all(db, query, params![end_id, limit], parse_job_row))
    }

    pub(crate) fn update_job(&self, id: JobId, update: impl FnOnce(&mut Job)) -> Result<Job> {
        self.write(|db| {
            let mut job =
                select_job(db, id)?.ok_or_else(|| Error::input(format!("there is no job {id}")))?;
            update(&mut job);
            let parameters = params![job.state.is_finished(), Json(&job), id.0];
            db.execute("UPDATE jobs SET over = ?, job = ? WHERE id = ?", parameters)?;
            Ok(job)
        })
    }

    pub(crate) fn append_job_log(&self, id: JobId, lines: &[JobLogLine]) -> Result<()> {
        self.write(|db| {
            let mut statement = db.prepare_cached("INSERT INTO job_log VALUES (?, ?)")?;
            for line in lines {
                statement.execute(params![id.0, Json(line)])?;
            }
            Ok(())
        })
    }

    /// The last `limit` lines of a job's log, oldest first.
    pub fn get_job_log(&self, id: JobId, limit: u32) -> Result<Vec<JobLogLine>> {
        let query = "SELECT line FROM job_log WHERE job = ? ORDER BY rowid DESC LIMIT ?";
        let mut lines: Vec<JobLogLine> =
            self.read(|db| select_all(db, query, params![id.0, limit], |row| get_json(row, 0)))?;
        lines.reverse();
        Ok(lines)
    }
}

fn select_job(db: &Transaction, id: JobId) -> Result<Option<Job>> {
    let query = "SELECT id, job FROM jobs WHERE id = ?";
    select_first(db, query, [id.0], parse_job_row)
}

fn select_pending_jobs(db: &Transaction) -> Result<Vec<Job>> {
    let query = "SELECT id, job FROM jobs WHERE NOT over ORDER BY id";
    select_all(db, query, [], parse_job_row)
}

fn parse_job_row(row: &Row) -> rusqlite::Result<Job> {
    Ok(Job {
        job: JobId(row.get(0)?),
        ..get_json(row, 1)?
    })
}
