//! `perfbisect export`.

use std::path::PathBuf;

use perfbisect_core::formats::{self, ReportFormat};
use perfbisect_core::model::{CommandExit, RunId};
use perfbisect_engine::commands::import_export;
use perfbisect_engine::store::output_file;
use perfbisect_system::{Error, Result, secrets};

use crate::options::GlobalOptions;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct ExportArgs {
    /// The numbers of the runs to export [default: all runs and searches; with --format, the newest
    /// run]
    runs: Vec<RunId>,
    /// Another tool's format: markdown, junit, csv, lnt, bencher, github-action-benchmark or
    /// github-action-benchmark-higher
    #[arg(long)]
    format: Option<ReportFormat>,
    /// The file to write [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub(crate) fn run(args: ExportArgs, globals: &GlobalOptions) -> Result<CommandExit> {
    let engine = globals.create_engine()?;
    let store = engine.get_store()?;
    // Redacts again, because runs stored by an older release may still contain secrets.
    let load_run = |id| secrets::to_redacted(&store.get_run_with_samples(id)?);
    let text = match (args.format, &args.runs[..]) {
        (None, runs) => {
            secrets::to_redacted_json(&import_export::export_results(&engine, runs)?)?.to_string()
        }
        (Some(format), [id]) => formats::format_run(format, &load_run(*id)?),
        (Some(format), []) => {
            let newest = store
                .list_runs(None, 100)?
                .into_iter()
                .find(|run| run.head.finished);
            let newest = newest.ok_or_else(|| Error::input("the store has no finished run"))?;
            formats::format_run(format, &load_run(newest.head.run)?)
        }
        (Some(format), _) => {
            return Err(Error::input(format!(
                "a {} file contains one run: pass only one run number",
                format.name()
            )));
        }
    };
    match args.output {
        Some(path) => output_file::write(&path, text.as_bytes())?,
        None => output::print_unmasked(text),
    }
    Ok(CommandExit::Success)
}
