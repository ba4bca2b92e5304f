//! Exports results from a store, and imports those of another store or another benchmark tool.

use std::io::Read;
use std::path::Path;

use itertools::Itertools;
use perfbisect_core::model::{Digest, Finding, Run, RunId, SearchId, SearchState};
use perfbisect_core::{formats, text};
use perfbisect_system::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use crate::Engine;
use crate::store::format::check_format;

const EXPORT_FORMAT: u32 = 1;
const MAX_BYTES: u64 = 1 << 30;

/// What `export` writes: one JSON object.
#[derive(Debug, Serialize, Deserialize)]
pub struct ExportFile {
    format: u32,
    pub runs: Vec<Run>,
    pub searches: Vec<Finding>,
}

#[derive(Debug, Default, Serialize)]
pub struct ImportSummary {
    /// The ids in the importing store.
    pub runs: Vec<RunId>,
    pub searches: Vec<SearchId>,
    /// The number of runs and searches that the store already had.
    #[serde(rename = "known")]
    pub duplicate_count: usize,
}

/// The given `runs` with their samples or, if `runs` is empty, all finished runs and searches.
pub fn export_results(engine: &Engine, runs: &[RunId]) -> Result<ExportFile> {
    let store = engine.get_store()?;
    let mut ids = runs.to_vec();
    let mut searches = Vec::new();
    if runs.is_empty() {
        ids = store
            .list_runs(None, u32::MAX)?
            .iter()
            .rev()
            .filter(|run| run.head.finished)
            .map(|run| run.head.run)
            .collect();
        searches = list_finished_searches(engine)?
            .iter()
            .rev()
            .map(|finding| store.get_search(finding.search))
            .flatten_ok()
            .try_collect()?;
    }
    Ok(ExportFile {
        format: EXPORT_FORMAT,
        runs: ids
            .into_iter()
            .map(|id| store.get_run_with_samples(id))
            .try_collect()?,
        searches,
    })
}

fn list_finished_searches(engine: &Engine) -> Result<Vec<Finding>> {
    let mut searches = engine.get_store()?.list_searches(None, i32::MAX as usize)?;
    searches.retain(|search| search.state == SearchState::Finished);
    Ok(searches)
}

/// Reads an export, or the result file of Google Benchmark, nvbench or hyperfine as one run.
pub fn read_results_file(path: &Path) -> Result<ExportFile> {
    let file = fs_err::File::open(path).bad_input()?;
    let modified = file.metadata()?.modified()?.try_into()?;
    let mut bytes = Vec::new();
    if file.metadata()?.len() > MAX_BYTES
        || file.take(MAX_BYTES).read_to_end(&mut bytes).bad_input()? as u64 == MAX_BYTES
    {
        return Err(Error::input(format!(
            "{} is larger than 1 GiB",
            path.display()
        )));
    }
    let text = text::decode_bytes(&bytes);
    if text.contains("\"format\"") && text.contains("\"runs\"") {
        check_format(text.as_bytes(), EXPORT_FORMAT).context(path.display())?;
        return serde_json::from_slice(text.as_bytes())
            .context(path.display())
            .bad_input();
    }
    let benchmarks = formats::parse_results_file(&bytes)
        .context(path.display())
        .bad_input()?;
    let run = benchmarks.into_run(&std::path::absolute(path)?.to_string_lossy(), modified);
    Ok(ExportFile {
        format: EXPORT_FORMAT,
        runs: vec![run],
        searches: Vec::new(),
    })
}

/// Adds what the store does not have yet, so that importing a file again changes nothing.
pub fn import_results(
    engine: &Engine,
    export: ExportFile,
    summary: &mut ImportSummary,
) -> Result<()> {
    let store = engine.get_store()?;
    for mut run in export.runs {
        engine.cancellation.check_cancelled()?;
        run.run = store.find_run(&run)?.unwrap_or_default();
        if run.run == RunId::default() {
            run.comparisons
                .iter_mut()
                .for_each(|comparison| comparison.id = None);
            store.save_run(&mut run)?;
        } else {
            summary.duplicate_count += 1;
        }
        crate::commands::history::record_imported(engine, &run)?;
        summary.runs.push(run.run);
    }
    let compute_identity = |search: &Finding| Digest::from_json(&(search.started, &search.command));
    let stored_searches = list_finished_searches(engine)?;
    for mut search in export.searches {
        match stored_searches
            .iter()
            .find(|stored| compute_identity(stored) == compute_identity(&search))
        {
            Some(stored) => {
                summary.duplicate_count += 1;
                search.search = stored.search;
            }
            None => {
                let claim = store.claim_search(Some(compute_identity(&search)), &search)?;
                search.search = claim.search;
                store.save_search(&search)?;
            }
        }
        summary.searches.push(search.search);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn stored_json_is_stable() {
        crate::golden::assert_round_trip::<super::ExportFile>("export");
    }
}
