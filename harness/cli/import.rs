//! `perfbisect import`.

use std::path::PathBuf;

use itertools::Itertools;
use perfbisect_core::model::CommandExit;
use perfbisect_engine::commands::import_export;
use perfbisect_system::Result;

use crate::options::GlobalOptions;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct ImportArgs {
    /// Result files of `perfbisect export`, Google Benchmark, nvbench or hyperfine
    #[arg(required = true)]
    files: Vec<PathBuf>,
}

pub(crate) fn run(args: ImportArgs, globals: &GlobalOptions) -> Result<CommandExit> {
    let engine = globals.create_engine()?;
    // Reads all files before importing any, so that an invalid file leaves the store unchanged.
    let exports: Vec<_> = args
        .files
        .iter()
        .map(|file| import_export::read_results_file(file))
        .try_collect()?;
    let mut imported = import_export::ImportSummary::default();
    for export in exports {
        import_export::import_results(&engine, export, &mut imported)?;
    }
    engine.get_store()?.update_series_summaries()?;
    if globals.json {
        output::print_json(&imported)?;
    } else {
        if !imported.runs.is_empty() {
            output::print_text(format!("Runs: {}", imported.runs.iter().join(", ")));
        }
        if !imported.searches.is_empty() {
            output::print_text(format!("Searches: {}", imported.searches.iter().join(", ")));
        }
        let new_count = imported.runs.len() + imported.searches.len() - imported.duplicate_count;
        output::print_text(format_args!(
            "{new_count} imported, {} already in the store.",
            imported.duplicate_count
        ));
    }
    Ok(CommandExit::Success)
}
