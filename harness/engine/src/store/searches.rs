//! Searches, each with its current finding and the cached answers that allow it to resume.

use std::path::PathBuf;

use perfbisect_core::model::{Digest, Finding, SearchId, SearchState};
use perfbisect_system::{Result, layout};
use rusqlite::{Row, Transaction, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::progress_lock::{self, ProgressLock};
use super::query::{get_json, select_all, select_first};
use super::{Json, Store};

/// Marks a search as running, until it is dropped or its process exits.
pub struct SearchClaim {
    pub search: SearchId,
    /// The search was started by an earlier command.
    pub is_resumed: bool,
    _lock: ProgressLock,
}

impl Store {
    /// Claims the latest unfinished, unclaimed search with `key`, or else inserts a new search.
    pub(crate) fn claim_search(
        &self,
        key: Option<Digest>,
        finding: &Finding,
    ) -> Result<SearchClaim> {
        self.write(|db| {
            let query = "SELECT id FROM searches WHERE key = ? AND NOT finished ORDER BY id DESC";
            let ids: Vec<SearchId> = select_all(db, query, [key.map(String::from)], |row| {
                row.get(0).map(SearchId)
            })?;
            let unclaimed_id = ids.into_iter().find(|id| !is_claimed(db, *id));
            if unclaimed_id.is_none() {
                let key = key.map(String::from).unwrap_or_default();
                db.execute(
                    "INSERT INTO searches (key, finding) VALUES (?, ?)",
                    params![key, Json(finding)],
                )?;
            }
            let search = unclaimed_id.unwrap_or(SearchId(db.last_insert_rowid()));
            let lock = ProgressLock::acquire_file(get_claim_path(db, search))?;
            Ok(SearchClaim {
                search,
                is_resumed: unclaimed_id.is_some(),
                _lock: lock,
            })
        })
    }

    pub(crate) fn save_search(&self, finding: &Finding) -> Result<()> {
        let id = finding.search.0;
        let is_finished = finding.state == SearchState::Finished;
        self.write(|db| {
            db.execute(
                "UPDATE searches SET finding = ?, finished = ? WHERE id = ?",
                params![Json(finding), is_finished, id],
            )?;
            if is_finished {
                db.execute("DELETE FROM search_answers WHERE search = ?", [id])?;
            }
            Ok(())
        })
    }

    /// The current state of a search, with its probes so far.
    pub fn get_search(&self, id: SearchId) -> Result<Option<Finding>> {
        let query = "SELECT id, finding FROM searches WHERE id = ?";
        self.read(|db| select_first(db, query, [id.0], |row| parse_search_row(db, row)))
    }

    /// At most `limit` searches with ids below `before`, newest first and without their probes.
    pub fn list_searches(&self, before: Option<SearchId>, limit: usize) -> Result<Vec<Finding>> {
        let query = "SELECT id, json_set(finding, '$.probes', json('[]')) FROM searches \
                     WHERE id < ? ORDER BY id DESC LIMIT ?";
        let end_id = before.map_or(i64::MAX, |id| id.0);
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        self.read(|db| select_all(db, query, [end_id, limit], |row| parse_search_row(db, row)))
    }

    pub(crate) fn get_search_answer<T: DeserializeOwned>(
        &self,
        id: SearchId,
        question: Digest,
    ) -> Result<Option<T>> {
        let query = "SELECT answer FROM search_answers WHERE search = ? AND question = ?";
        let parameters = params![id.0, question.to_string()];
        self.read(|db| select_first(db, query, parameters, |row| get_json(row, 0)))
    }

    pub(crate) fn save_search_answer(
        &self,
        id: SearchId,
        question: Digest,
        answer: &impl Serialize,
    ) -> Result<()> {
        self.write(|db| {
            let row = params![id.0, question.to_string(), Json(answer)];
            db.execute(
                "INSERT OR REPLACE INTO search_answers VALUES (?, ?, ?)",
                row,
            )?;
            Ok(())
        })
    }
}

fn get_claim_path(db: &Transaction, id: SearchId) -> PathBuf {
    progress_lock::get_lock_path(db, &layout::format_search_lock_name(id))
}

pub(super) fn is_claimed(db: &Transaction, id: SearchId) -> bool {
    progress_lock::is_locked(&get_claim_path(db, id))
}

/// A search whose process was killed is still stored as running, and is reported as interrupted.
fn parse_search_row(db: &Transaction, row: &Row) -> rusqlite::Result<Finding> {
    let mut finding: Finding = get_json(row, 1)?;
    finding.search = SearchId(row.get(0)?);
    if finding.state == SearchState::Running && !is_claimed(db, finding.search) {
        finding.state = SearchState::Interrupted;
    }
    Ok(finding)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unclaimed_search_is_resumed() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(&directory.path().join(layout::DATABASE_FILE)).unwrap();
        let key = Some(Digest::from_bytes(b"request"));
        let question = Digest::from_bytes(b"question");
        let get_state = |id| store.get_search(id).unwrap().unwrap().state;

        let first = store.claim_search(key, &Finding::default()).unwrap();
        let id = first.search;
        store.save_search_answer(id, question, &"bad").unwrap();
        let concurrent = store.claim_search(key, &Finding::default()).unwrap();
        assert_eq!(
            (get_state(id), concurrent.is_resumed),
            (SearchState::Running, false)
        );

        drop(first);
        assert_eq!(get_state(id), SearchState::Interrupted);
        let reclaimed = store.claim_search(key, &Finding::default()).unwrap();
        assert_eq!((reclaimed.search, reclaimed.is_resumed), (id, true));
        assert_eq!(
            store.get_search_answer(id, question).unwrap(),
            Some("bad".to_owned())
        );

        store
            .save_search(&Finding {
                search: id,
                state: SearchState::Finished,
                ..Finding::default()
            })
            .unwrap();
        drop(reclaimed);
        assert!(
            !store
                .claim_search(key, &Finding::default())
                .unwrap()
                .is_resumed
        );
        let listed = store.list_searches(Some(concurrent.search), 10).unwrap();
        assert_eq!(
            listed
                .iter()
                .map(|finding| (finding.search, finding.state))
                .collect::<Vec<_>>(),
            [(id, get_state(id))]
        );
    }
}
