//! Runs, with their cells and comparisons.

use std::collections::{BTreeMap, HashSet};

use perfbisect_core::model::{
    ArtifactId, CellResult, Comparison, ComparisonId, Digest, Run, RunId, Verdict,
};
use perfbisect_system::{Error, Result, secrets};
use rusqlite::{Row, Transaction, params};
use serde::Serialize;

use super::query::{get_json, select_all, select_first};
use super::{Json, Store};

/// A run without its cells and comparisons, with the count of each verdict.
#[derive(Debug, Clone, Serialize)]
pub struct RunSummary {
    #[serde(flatten)]
    pub head: Run,
    pub verdicts: BTreeMap<Verdict, usize>,
}

/// A cell's commands, and the samples of each reading. It is stored as a JSON array.
type CellDetails = (Vec<String>, Vec<Vec<f64>>);

fn compute_identity(run: &Run) -> String {
    Digest::from_json(&(&run.suite, &run.target, run.started, &run.machine.host)).to_string()
}

fn to_run_head(run: &Run) -> Json<Run> {
    let Run {
        suite,
        target,
        command,
        machine,
        notes,
        ..
    } = run;
    Json(Run {
        suite: suite.clone(),
        target: target.clone(),
        command: command.clone(),
        machine: machine.clone(),
        notes: notes.clone(),
        comparisons: Vec::new(),
        cells: Vec::new(),
        ..*run
    })
}

fn insert_details(db: &Transaction, value: &impl Serialize) -> Result<String> {
    let digest = Digest::from_json(value).to_string()[..32].to_owned();
    db.prepare_cached("INSERT OR IGNORE INTO details VALUES (?, ?)")?
        .execute(params![digest, Json(value)])?;
    Ok(digest)
}

impl Store {
    /// Inserts or updates `run` with its cells and comparisons so far, and assigns the missing ids.
    pub(crate) fn save_run(&self, run: &mut Run) -> Result<()> {
        self.write(|db| {
            save_run_head(db, run)?;
            let query = "SELECT count(*) FROM cells WHERE run = ?";
            let saved_cell_count: i64 = db.query_one(query, [run.run.0], |row| row.get(0))?;
            for cell in run.cells.iter().skip(saved_cell_count as usize) {
                insert_cell(db, run.run, cell.clone())?;
            }
            for comparison in &mut run.comparisons {
                if comparison.id.is_none() {
                    insert_comparison(db, run.run, comparison)?;
                }
            }
            Ok(())
        })
    }

    /// The id of the stored run with the same suite, target, start time and host as `run`.
    pub(crate) fn find_run(&self, run: &Run) -> Result<Option<RunId>> {
        let query = "SELECT id FROM runs WHERE identity = ?";
        let identity = compute_identity(run);
        self.read(|db| select_first(db, query, [identity], |row| row.get(0).map(RunId)))
    }

    /// A run without samples and commands.
    pub fn get_run(&self, id: RunId) -> Result<Option<Run>> {
        self.load_run(id, "NULL")
    }

    /// A run with its samples and commands. An unknown `id` is an input error.
    pub fn get_run_with_samples(&self, id: RunId) -> Result<Run> {
        let run = self.load_run(id, "(SELECT value FROM details WHERE digest = details)")?;
        run.ok_or_else(|| {
            Error::input(format!("the store has no run {id}"))
                .hint("`perfbisect show` lists its runs")
        })
    }

    /// `details_column` is the SQL expression that selects a row's samples and commands.
    fn load_run(&self, id: RunId, details_column: &str) -> Result<Option<Run>> {
        self.read(|db| {
            let query = "SELECT id, head, verdicts FROM runs WHERE id = ?";
            let Some(summary) = select_first(db, query, [id.0], parse_summary_row)? else {
                return Ok(None);
            };
            let mut run = summary.head;
            let query =
                format!("SELECT summary, {details_column} FROM cells WHERE run = ? ORDER BY id");
            run.cells = select_all(db, &query, [id.0], parse_cell_row)?;
            let query =
                format!("SELECT id, summary, {details_column} FROM comparisons WHERE run = ?");
            run.comparisons = select_all(db, &query, [id.0], parse_comparison_row)?;
            run.comparisons.sort_by_key(|comparison| comparison.id);
            perfbisect_core::model::sort_by_severity(&mut run.comparisons);
            Ok(Some(run))
        })
    }

    pub fn get_run_summary(&self, id: RunId) -> Result<Option<RunSummary>> {
        let query = "SELECT id, head, verdicts FROM runs WHERE id = ?";
        self.read(|db| select_first(db, query, [id.0], parse_summary_row))
    }

    /// At most `limit` runs with ids below `before`, newest first.
    pub fn list_runs(&self, before: Option<RunId>, limit: u32) -> Result<Vec<RunSummary>> {
        let query = "SELECT id, head, verdicts FROM runs WHERE id < ? ORDER BY id DESC LIMIT ?";
        let end_id = before.map_or(i64::MAX, |id| id.0);
        self.read(|db| select_all(db, query, params![end_id, limit], parse_summary_row))
    }

    /// One comparison with its samples, and the run that it belongs to.
    pub fn get_comparison(&self, id: ComparisonId) -> Result<Option<(RunId, Comparison)>> {
        let query = "SELECT id, summary, value, run FROM comparisons \
                     JOIN details ON digest = details WHERE id = ?";
        let parse_row = |row: &Row| Ok((RunId(row.get(3)?), parse_comparison_row(row)?));
        self.read(|db| select_first(db, query, [id.0], parse_row))
    }

    /// One cell with its commands and samples.
    pub fn get_cell(&self, run: RunId, workload: &str, label: &str) -> Result<Option<CellResult>> {
        let query = "SELECT summary, value FROM cells JOIN details ON digest = details \
                     WHERE run = ? AND workload = ? AND label = ?";
        let parameters = params![run.0, workload, redact_label(label)?];
        self.read(|db| select_first(db, query, parameters, parse_cell_row))
    }

    /// The artifacts of the runs that started at the Unix time `cutoff` or later, and of each
    /// suite's newest run.
    pub(crate) fn list_artifacts_since(&self, cutoff: i64) -> Result<HashSet<String>> {
        let query = "SELECT DISTINCT artifact FROM cells WHERE artifact NOT NULL AND run IN ( \
                     SELECT id FROM runs WHERE started >= ? \
                     UNION SELECT max(id) FROM runs GROUP BY suite)";
        self.read(|db| select_all(db, query, [cutoff], |row| row.get(0)))
    }

    /// Deletes the runs that started before the Unix time `cutoff`, and returns their count.
    pub(crate) fn remove_runs_before(&self, cutoff: i64) -> Result<usize> {
        self.write(|db| {
            let removed_count = db.execute("DELETE FROM runs WHERE started < ?", [cutoff])?;
            db.execute_batch(
                "DELETE FROM details WHERE NOT EXISTS (SELECT 1 FROM cells WHERE details = digest) \
                 AND NOT EXISTS (SELECT 1 FROM comparisons WHERE details = digest)",
            )?;
            Ok(removed_count)
        })
    }
}

/// Updates the row of `run`, or inserts it and assigns `run` its id.
fn save_run_head(db: &Transaction, run: &mut Run) -> Result<()> {
    let mut verdict_counts = BTreeMap::<Verdict, usize>::new();
    for comparison in &run.comparisons {
        *verdict_counts.entry(comparison.verdict).or_default() += 1;
    }
    let head = to_run_head(run);
    let verdicts = Json(verdict_counts);
    let update = "UPDATE runs SET head = ?, verdicts = ? WHERE id = ?";
    if db.execute(update, params![head, verdicts, run.run.0])? == 0 {
        let start_time = run.started.as_second();
        db.execute(
            "INSERT INTO runs (started, suite, identity, head, verdicts) VALUES (?, ?, ?, ?, ?)",
            params![start_time, run.suite, compute_identity(run), head, verdicts],
        )?;
        run.run = RunId(db.last_insert_rowid());
    }
    Ok(())
}

/// Assigns `comparison` its id. Its samples are stored separately from its summary.
fn insert_comparison(db: &Transaction, run: RunId, comparison: &mut Comparison) -> Result<()> {
    let samples = std::mem::take(&mut comparison.samples);
    let details_digest = insert_details(db, &samples)?;
    let insert = "INSERT INTO comparisons (run, verdict, summary, details) VALUES (?, ?, ?, ?)";
    let verdict = comparison.verdict.as_str();
    db.prepare_cached(insert)?.execute(params![
        run.0,
        verdict,
        Json(&comparison),
        details_digest
    ])?;
    comparison.id = Some(ComparisonId(db.last_insert_rowid()));
    comparison.samples = samples;
    Ok(())
}

fn insert_cell(db: &Transaction, run: RunId, mut cell: CellResult) -> Result<()> {
    let samples = cell
        .readings
        .iter_mut()
        .map(|reading| std::mem::take(&mut reading.samples))
        .collect();
    let details: CellDetails = (std::mem::take(&mut cell.commands), samples);
    db.prepare_cached(
        "INSERT INTO cells (run, workload, label, artifact, summary, details) \
         VALUES (?, ?, ?, ?, ?, ?)",
    )?
    .execute(params![
        run.0,
        cell.workload,
        redact_label(&cell.label)?,
        cell.artifact.as_ref().map(ArtifactId::as_str),
        Json(&cell),
        insert_details(db, &details)?
    ])?;
    Ok(())
}

/// A label can hold a flag such as `-DTOKEN=...`. The column must equal the label in the masked
/// summary.
fn redact_label(label: &str) -> Result<String> {
    let json = secrets::to_redacted_json(&serde_json::json!({"label": label}))?;
    Ok(json["label"].as_str().unwrap_or_default().into())
}

fn parse_summary_row(row: &Row) -> rusqlite::Result<RunSummary> {
    let head = Run {
        run: RunId(row.get(0)?),
        ..get_json(row, 1)?
    };
    Ok(RunSummary {
        head,
        verdicts: get_json(row, 2)?,
    })
}

fn parse_cell_row(row: &Row) -> rusqlite::Result<CellResult> {
    let mut cell: CellResult = get_json(row, 0)?;
    if let Some(Json((commands, samples))) = row.get::<_, Option<Json<CellDetails>>>(1)? {
        cell.commands = commands;
        for (reading, samples) in cell.readings.iter_mut().zip(samples) {
            reading.samples = samples;
        }
    }
    Ok(cell)
}

fn parse_comparison_row(row: &Row) -> rusqlite::Result<Comparison> {
    let samples = row
        .get::<_, Option<Json<_>>>(2)?
        .map_or_else(Vec::new, |Json(samples)| samples);
    Ok(Comparison {
        id: Some(ComparisonId(row.get(0)?)),
        samples,
        ..get_json(row, 1)?
    })
}
