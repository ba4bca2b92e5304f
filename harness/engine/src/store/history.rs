//! Series, their anchors and their points.

mod run_lock;

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use jiff::Timestamp;
use perfbisect_core::history::{
    Anchor, AnchorChange, CellKey, Series, SeriesDescriptor, SeriesFilter, SeriesPoint,
    SeriesSummary, SeriesTrend, SeriesUpdate,
};
use perfbisect_core::model::{ArtifactId, ComparisonId, Quantity, RunId, SeriesId, Verdict};
use perfbisect_system::{Result, secrets};
pub(crate) use run_lock::RunLock;
use rusqlite::{OptionalExtension, Row, Transaction, params};

use super::{Json, Store};

/// The number of summaries updated in one transaction, bounded so that other writers are not
/// blocked for long.
const SUMMARY_BATCH_SIZE: u32 = 500;

impl Store {
    /// Adds points and moves anchors in one transaction. [`Store::update_series_summaries`] then
    /// detects change points, which is slower.
    pub(crate) fn add_points(&self, updates: &[SeriesUpdate]) -> Result<()> {
        self.write(|db| {
            updates
                .iter()
                .try_for_each(|update| insert_update(db, update))
        })
    }

    /// The anchors of a cell's series.
    pub(crate) fn get_anchors(&self, cell: &CellKey) -> Result<HashMap<Quantity, Anchor>> {
        self.read(|db| {
            let mut statement = db.prepare_cached(
                "SELECT quantity, anchor FROM series WHERE cell = ? AND hardware = ? AND \
                 anchor NOT NULL",
            )?;
            let parse_row =
                |row: &Row| Ok((row.get::<_, Json<_>>(0)?.0, row.get::<_, Json<_>>(1)?.0));
            Ok(statement
                .query_map([&cell.digest, &cell.hardware], parse_row)?
                .try_collect()?)
        })
    }

    /// The hardware of the cell's newest anchor.
    pub(crate) fn find_anchor_hardware(&self, cell: &CellKey) -> Result<Option<String>> {
        let query = "SELECT hardware FROM series WHERE cell = ? AND anchor NOT NULL ORDER BY anchor ->> \
             'run' DESC";
        self.read(|db| {
            Ok(db
                .query_row(query, [&cell.digest], |row| row.get(0))
                .optional()?)
        })
    }

    pub(crate) fn set_anchors(
        &self,
        anchors: &[(CellKey, Quantity, Option<Anchor>)],
    ) -> Result<()> {
        self.write(|db| {
            anchors.iter().try_for_each(|(cell, quantity, anchor)| {
                set_anchor(db, cell, quantity, anchor.as_ref())
            })
        })
    }

    /// The artifacts that are the anchor of a series. `gc` keeps them.
    pub(crate) fn list_anchor_artifacts(&self) -> Result<HashSet<String>> {
        let query = "SELECT anchor ->> 'artifact' FROM series WHERE anchor NOT NULL UNION SELECT anchor \
             ->> 'output_artifact' FROM series WHERE anchor ->> 'output_artifact' NOT NULL";
        self.read(|db| {
            Ok(db
                .prepare(query)?
                .query_map([], |row| row.get(0))?
                .try_collect()?)
        })
    }

    /// The oldest stored run of `suite` with a cell that was built as `artifact`.
    pub(crate) fn find_first_run_of_artifact(
        &self,
        suite: &str,
        artifact: &ArtifactId,
    ) -> Result<Option<RunId>> {
        let query = "SELECT min(run) FROM cells JOIN runs ON runs.id = run WHERE suite = ? AND artifact \
             = ?";
        self.read(|db| {
            Ok(db
                .query_one(query, [suite, artifact.as_str()], |row| {
                    row.get::<_, Option<_>>(0)
                })?
                .map(RunId))
        })
    }

    /// Finds the change points of every series that has new points.
    pub fn update_series_summaries(&self) -> Result<()> {
        let select_stale_series = |db: &Transaction| -> Result<Vec<(i64, Json<SeriesDescriptor>)>> {
            let mut statement =
                db.prepare_cached("SELECT id, name FROM series WHERE stale LIMIT ?")?;
            Ok(statement
                .query_map([SUMMARY_BATCH_SIZE], |row| Ok((row.get(0)?, row.get(1)?)))?
                .try_collect()?)
        };
        while !self.read(select_stale_series)?.is_empty() {
            self.write(|db| {
                for (id, Json(name)) in select_stale_series(db)? {
                    let summary =
                        SeriesTrend::from_points(&select_points(db, SeriesId(id))?, name.threshold);
                    let last_change_time = summary
                        .changes
                        .last()
                        .map(|change| change.time.as_microsecond());
                    db.prepare_cached(
                        "UPDATE series SET summary = ?, changed = ?, stale = 0 WHERE id = ?",
                    )?
                    .execute(params![
                        (summary.count > 0).then_some(Json(&summary)),
                        last_change_time,
                        id
                    ])?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// One page of the series that match `filter`, most recently changed first, and the total
    /// number of matches.
    pub fn list_series(&self, filter: &SeriesFilter) -> Result<(Vec<SeriesSummary>, u32)> {
        let search_text = filter.search_text.to_lowercase();
        let search_terms = search_text.split_whitespace().collect_vec();
        let from_clause = "FROM series INDEXED BY series_by_change WHERE summary NOT NULL AND (NOT ?3 OR \
             changed NOT NULL) AND (?1 IS NULL OR suite = ?1) AND (?2 IS NULL OR workload = ?2) \
             AND (?4 = '[]' OR NOT EXISTS (SELECT 1 FROM json_each(?4) WHERE NOT instr(words, \
             value)))";
        let page_query = format!(
            "SELECT id, name, anchor, summary FROM series JOIN (SELECT id {from_clause} \
             ORDER BY {SERIES_ORDER} LIMIT ?5 OFFSET ?6) USING (id) ORDER BY {SERIES_ORDER}"
        );
        let parameters = params![
            filter.suite,
            filter.workload,
            filter.changed,
            Json(search_terms),
            filter.limit,
            filter.offset
        ];
        self.read(|db| {
            let total_count = db.query_one(
                &format!("SELECT count(*) {from_clause}"),
                &parameters[..4],
                |row| row.get(0),
            )?;
            Ok((
                db.prepare(&page_query)?
                    .query_map(parameters, parse_summary_row)?
                    .try_collect()?,
                total_count,
            ))
        })
    }

    /// One series with all its points.
    pub fn get_series(&self, id: SeriesId) -> Result<Option<Series>> {
        self.read(|db| {
            let query =
                "SELECT id, name, anchor, summary FROM series WHERE id = ? AND summary NOT NULL";
            let Some(mut head) = db.query_one(query, [id.0], parse_summary_row).optional()? else {
                return Ok(None);
            };
            let points = select_points(db, id)?;
            head.summary = SeriesTrend::from_points(&points, head.name.threshold);
            let mut statement = db.prepare("SELECT value FROM settings WHERE id = ?")?;
            let settings = points.iter().map(|point| point.setting).unique();
            let settings = settings
                .map(|id| statement.query_one([id], |row| Ok((id, row.get::<_, Json<_>>(0)?.0))));
            Ok(Some(Series {
                head,
                settings: settings.try_collect()?,
                points,
            }))
        })
    }

    /// The series of one quantity of a cell.
    pub fn find_series(&self, cell: &CellKey, quantity: &Quantity) -> Result<Option<SeriesId>> {
        let query = "SELECT id FROM series WHERE cell = ? AND hardware = ? AND quantity = ?";
        let key = (&cell.digest, &cell.hardware, Json(quantity));
        self.read(|db| {
            Ok(db
                .query_one(query, key, |row| row.get(0).map(SeriesId))
                .optional()?)
        })
    }
}

const SERIES_ORDER: &str = "changed DESC, suite, workload, id";

fn insert_update(
    db: &Transaction,
    SeriesUpdate {
        cell,
        name,
        point,
        setting,
        anchor,
    }: &SeriesUpdate,
) -> Result<()> {
    let search_text = format!(
        "{} {} {} {} {}",
        name.suite, name.workload, name.label, name.quantity, name.machine
    );
    let series_id: i64 = db
        .prepare_cached(
            "INSERT INTO series (cell, hardware, quantity, suite, workload, words, name) \
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) \
                 ON CONFLICT DO UPDATE SET words = ?6, name = ?7, stale = 1 RETURNING id",
        )?
        .query_one(
            params![
                &cell.digest,
                &cell.hardware,
                Json(&name.quantity),
                name.suite,
                name.workload,
                secrets::redact_text(&search_text).to_lowercase(),
                Json(name)
            ],
            |row| row.get(0),
        )?;
    if let Some(point) = point {
        db.prepare_cached("INSERT OR IGNORE INTO settings (value) VALUES (?)")?
            .execute([Json(setting)])?;
        db.prepare_cached(
            "INSERT OR IGNORE INTO points SELECT ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, id FROM \
             settings WHERE value = ?",
        )?
        .execute(params![
            series_id,
            point.time.as_microsecond(),
            point.run.0,
            point.value,
            point.level,
            point.interval.map(|interval| interval[0]),
            point.interval.map(|interval| interval[1]),
            point.verdict.map(|verdict| verdict as u8),
            point.comparison.map(|id| id.0),
            point.restart,
            Json(setting),
        ])?;
    }
    match anchor {
        AnchorChange::Keep => Ok(()),
        AnchorChange::Remove => set_anchor(db, cell, &name.quantity, None),
        AnchorChange::Set(anchor) => set_anchor(db, cell, &name.quantity, Some(anchor)),
    }
}

fn set_anchor(
    db: &Transaction,
    cell: &CellKey,
    quantity: &Quantity,
    anchor: Option<&Anchor>,
) -> Result<()> {
    let mut statement = db.prepare_cached(
        "UPDATE series SET anchor = ? WHERE cell = ? AND hardware = ? AND quantity = ?",
    )?;
    statement.execute(params![
        anchor.map(Json),
        &cell.digest,
        &cell.hardware,
        Json(quantity)
    ])?;
    Ok(())
}

fn select_points(db: &Transaction, series: SeriesId) -> Result<Vec<SeriesPoint>> {
    let mut statement = db.prepare_cached(
        "SELECT time, run, value, level, low, high, verdict, comparison, restart, setting \
         FROM points WHERE series = ? ORDER BY time, run",
    )?;
    let parse_point = |row: &Row| {
        Ok(SeriesPoint {
            time: Timestamp::from_microsecond(row.get(0)?).unwrap_or_default(),
            run: RunId(row.get(1)?),
            value: row.get(2)?,
            level: row.get(3)?,
            interval: Option::zip(row.get(4)?, row.get(5)?).map(Into::into),
            verdict: row.get::<_, Option<u8>>(6)?.and_then(|code| {
                Verdict::ALL
                    .into_iter()
                    .find(|verdict| *verdict as u8 == code)
            }),
            comparison: row.get::<_, Option<_>>(7)?.map(ComparisonId),
            restart: row.get(8)?,
            setting: row.get(9)?,
        })
    };
    Ok(statement
        .query_map([series.0], parse_point)?
        .try_collect()?)
}

fn parse_summary_row(row: &Row) -> rusqlite::Result<SeriesSummary> {
    Ok(SeriesSummary {
        series: SeriesId(row.get(0)?),
        name: row.get::<_, Json<_>>(1)?.0,
        anchor: row
            .get::<_, Option<Json<Anchor>>>(2)?
            .map(|Json(anchor)| anchor.run),
        summary: row.get::<_, Json<_>>(3)?.0,
    })
}
