//! Tracked regressions, and the comparisons that they are derived from.

use perfbisect_core::model::{Comparison, ComparisonId, RegressionId, RunId};
use perfbisect_core::nightly::{
    LEGACY_CLOSING_NOTE, NotificationItem, Regression, RegressionState,
};
use perfbisect_system::{Error, Result};
use rusqlite::{Row, Transaction, params};

use crate::store::query::{get_json, select_all};
use crate::store::{Json, Store};

impl Store {
    /// The worst `limit` comparisons of `run` whose verdict is `regressed`, `wrong-output` or
    /// `failed`. A run stores its worst comparisons first.
    pub fn list_failing_comparisons(&self, run: RunId, limit: u32) -> Result<Vec<Comparison>> {
        let query = "SELECT id, summary FROM comparisons WHERE id IN ( \
                     SELECT id FROM comparisons \
                     WHERE run = ? AND verdict IN ('regressed', 'wrong-output', 'failed') \
                     ORDER BY id LIMIT ?) ORDER BY id";
        let parse_row = |row: &Row| {
            Ok(Comparison {
                id: Some(ComparisonId(row.get(0)?)),
                ..get_json(row, 1)?
            })
        };
        self.read(|db| select_all(db, query, params![run.0, limit], parse_row))
    }

    pub fn get_regression(&self, id: RegressionId) -> Result<Option<Regression>> {
        self.read(|db| Ok(select_regressions(db, "id = ?", id.0)?.pop()))
    }

    /// Each regression has only its worst cases. Open ones are ordered worst first, the others
    /// newest first.
    pub fn list_regressions(
        &self,
        state: RegressionState,
        offset: u32,
        limit: u32,
    ) -> Result<Vec<Regression>> {
        let order = if state.is_open() {
            "harm DESC, id"
        } else {
            "id DESC"
        };
        let query = format!(
            "SELECT id, head FROM regressions WHERE state = ? ORDER BY {order} LIMIT ? OFFSET ?"
        );
        let parameters = params![state.to_string(), limit, offset];
        self.read(|db| select_all(db, &query, parameters, parse_regression_head_row))
    }

    pub fn count_regressions(&self, state: RegressionState) -> Result<u32> {
        let query = "SELECT count(*) FROM regressions WHERE state = ?";
        self.read(|db| Ok(db.query_one(query, [state.to_string()], |row| row.get(0))?))
    }

    /// Applies `update` to one regression, unless it fails. The regressions that `update` returns
    /// are inserted.
    pub(crate) fn update_regression(
        &self,
        id: RegressionId,
        update: impl FnOnce(&mut Regression) -> Result<Vec<Regression>>,
    ) -> Result<Regression> {
        self.write(|db| {
            let stored = select_regressions(db, "id = ?", id.0)?.pop();
            let mut regression =
                stored.ok_or_else(|| Error::input(format!("there is no regression {id}")))?;
            for mut new_regression in update(&mut regression)? {
                save_regression(db, &mut new_regression)?;
            }
            save_regression(db, &mut regression)?;
            Ok(regression)
        })
    }

    /// Applies `update` to the regressions of `suite` that have open cases or an unnotified state.
    /// It may append new ones.
    pub(crate) fn update_live_regressions(
        &self,
        suite: &str,
        update: impl FnOnce(&mut Vec<Regression>),
    ) -> Result<Vec<Regression>> {
        self.write(|db| {
            let mut regressions = select_live_regressions(db, suite)?;
            update(&mut regressions);
            for regression in &mut regressions {
                save_regression(db, regression)?;
            }
            Ok(regressions)
        })
    }

    /// Sets the regressions that earlier releases accepted automatically to `superseded`.
    pub(crate) fn upgrade_legacy_acceptances(&self) -> Result<()> {
        let condition = "state = 'accepted' AND instr(head ->> 'note', ?)";
        if self
            .read(|db| select_regressions(db, condition, LEGACY_CLOSING_NOTE))?
            .is_empty()
        {
            return Ok(());
        }
        self.write(|db| {
            for mut regression in select_regressions(db, condition, LEGACY_CLOSING_NOTE)? {
                regression.upgrade_legacy_acceptance();
                save_regression(db, &mut regression)?;
            }
            Ok(())
        })
    }

    /// How many of a run's comparisons contradict a reused or `identical` verdict.
    pub fn count_mismatches(&self, run: RunId) -> Result<u32> {
        let query =
            "SELECT count(*) FROM comparisons WHERE run = ? AND instr(summary, '\"disproved\":')";
        self.read(|db| Ok(db.query_one(query, [run.0], |row| row.get(0))?))
    }
}

/// The regressions of `suite` that have open cases or an unnotified state.
pub(super) fn select_live_regressions(db: &Transaction, suite: &str) -> Result<Vec<Regression>> {
    select_regressions(db, "suite = ? AND live", suite)
}

/// The regressions, with all their cases, that satisfy `condition`, whose parameter is `value`.
fn select_regressions(
    db: &Transaction,
    condition: &str,
    value: impl rusqlite::ToSql,
) -> Result<Vec<Regression>> {
    let query = format!("SELECT id, head, cases FROM regressions WHERE {condition} ORDER BY id");
    select_all(db, &query, [value], |row| {
        Ok(Regression {
            cases: get_json(row, 2)?,
            ..parse_regression_head_row(row)?
        })
    })
}

pub(super) fn save_regression(db: &Transaction, regression: &mut Regression) -> Result<()> {
    let is_live = regression.cases.iter().any(|case| case.open)
        || NotificationItem::from_regression(regression).is_some();
    let id = Some(regression.regression.0).filter(|&id| id != 0);

    let row = params![
        id,
        regression.suite,
        regression.state.to_string(),
        is_live,
        regression.slowdown_ratio(),
        Json(regression.to_summary()),
        Json(&regression.cases)
    ];
    db.prepare_cached("INSERT OR REPLACE INTO regressions VALUES (?, ?, ?, ?, ?, ?, ?)")?
        .execute(row)?;
    regression.regression = RegressionId(db.last_insert_rowid());
    Ok(())
}

fn parse_regression_head_row(row: &Row) -> rusqlite::Result<Regression> {
    Ok(Regression {
        regression: RegressionId(row.get(0)?),
        ..get_json(row, 1)?
    })
}
