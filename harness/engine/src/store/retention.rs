//! Deletes old searches, jobs and messages.

use std::collections::HashSet;

use perfbisect_core::model::SearchId;
use perfbisect_system::Result;
use rusqlite::Transaction;

use super::Store;
use super::query::select_all;
use super::searches::is_claimed;

/// The searches that a regression or a remaining job links to.
const REFERENCED_SEARCHES: &str = "
    SELECT node.atom FROM regressions, json_tree(regressions.head) AS node WHERE node.key = 'search'
    UNION SELECT node.value FROM jobs, json_each(jobs.job, '$.searches') AS node";

impl Store {
    /// Deletes the jobs that ended before the Unix time `cutoff`, with their logs, and returns
    /// their count.
    pub(crate) fn remove_jobs_before(&self, cutoff: i64) -> Result<usize> {
        let statement = r#"DELETE FROM jobs WHERE "over" AND unixepoch(coalesce(job ->> 'ended', job ->> 'queued')) < ?"#;
        self.write(|db| Ok(db.execute(statement, [cutoff])?))
    }

    /// Deletes the messages from before `cutoff` that have no pending delivery, and returns their
    /// count.
    pub(crate) fn remove_messages_before(&self, cutoff: i64) -> Result<usize> {
        let statement = "DELETE FROM messages WHERE unixepoch(message ->> 'time') < ? \
                         AND id NOT IN (SELECT message FROM deliveries)";
        self.write(|db| Ok(db.execute(statement, [cutoff])?))
    }

    /// Deletes the searches that started before `cutoff`, unless they are running or referenced.
    /// Returns their count.
    pub(crate) fn remove_searches_before(&self, cutoff: i64) -> Result<usize> {
        self.write(|db| {
            let referenced = select_referenced_searches(db)?;
            let query = "SELECT id FROM searches WHERE unixepoch(finding ->> 'started') < ?";
            let mut expired: Vec<SearchId> =
                select_all(db, query, [cutoff], |row| row.get(0).map(SearchId))?;
            expired.retain(|id| !referenced.contains(&id.0) && !is_claimed(db, *id));
            for id in &expired {
                db.execute("DELETE FROM searches WHERE id = ?", [id.0])?;
            }
            Ok(expired.len())
        })
    }

    /// The ids of the searches that explain a regression which is still tracked.
    pub(crate) fn list_searches_of_live_regressions(&self) -> Result<HashSet<i64>> {
        let query = "SELECT node.atom FROM regressions, json_tree(regressions.head) AS node \
                     WHERE live AND node.key = 'search' AND node.type = 'integer'";
        self.read(|db| select_all(db, query, [], |row| row.get(0)))
    }
}

fn select_referenced_searches(db: &Transaction) -> Result<HashSet<i64>> {
    let ids: Vec<Option<i64>> = select_all(db, REFERENCED_SEARCHES, [], |row| row.get(0))?;
    Ok(ids.into_iter().flatten().collect())
}
