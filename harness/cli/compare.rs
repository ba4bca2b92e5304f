//! `perfbisect compare`.

use std::path::Path;

use perfbisect_core::history::NamedRun;
use perfbisect_core::model::{CommandExit, Run, RunId};
use perfbisect_engine::Engine;
use perfbisect_engine::commands::{history, import_export};
use perfbisect_engine::compare::{CounterSelection, SamplingOptions};
use perfbisect_system::{Error, Result};

use crate::options::{self, GlobalOptions};
use crate::output::ReportOptions;

#[derive(clap::Args)]
pub(crate) struct CompareArgs {
    /// The baseline: a stored run's number, or a result file of Google Benchmark, nvbench,
    /// hyperfine or `perfbisect export`
    old: String,
    /// The candidate, in any of the same forms
    new: String,
    /// Compare only this kernel or benchmark, or `program`
    #[arg(long)]
    scope: Option<String>,
    /// The smallest change to report [default: 2% for programs, 1% for kernels]
    #[arg(long, value_parser = options::parse_threshold, value_name = "PERCENT")]
    threshold: Option<f64>,
    /// The sampling time limit for one comparison
    #[arg(long, value_parser = options::parse_seconds, value_name = "TIME", default_value = "60s")]
    budget: f64,
    /// Measure again instead of reusing stored comparisons
    #[arg(long)]
    fresh: bool,
    /// Treat both runs as measured on one machine even if their host names differ, as in containers
    #[arg(long)]
    same_machine: bool,
    #[command(flatten)]
    reports: ReportOptions,
}

pub(crate) fn run(args: CompareArgs, globals: &GlobalOptions) -> Result<CommandExit> {
    args.reports.check_writable()?;
    let engine = globals.create_engine()?;
    let (old, old_name) = load_run(&engine, &args.old)?;
    let (new, new_name) = load_run(&engine, &args.new)?;
    let sampling = SamplingOptions {
        scope: args.scope,
        threshold: args.threshold,
        budget: args.budget,
        fresh: args.fresh,
        counters: CounterSelection::Changed,
        ..SamplingOptions::default()
    };
    let request = history::CompareRunsRequest {
        baseline: NamedRun {
            run: &old,
            name: &old_name,
        },
        candidate: NamedRun {
            run: &new,
            name: &new_name,
        },
        sampling,
        assume_same_machine: args.same_machine,
        command: options::format_command_line(),
    };
    let run = history::compare_runs(&engine, &request)?;
    args.reports.write_reports(run, globals)
}

/// Loads the run that `argument` names (a run number or a file), and returns it with its label for
/// the report.
fn load_run(engine: &Engine, argument: &str) -> Result<(Run, String)> {
    if let Ok(id) = argument.parse::<RunId>() {
        return Ok((
            engine.get_store()?.get_run_with_samples(id)?,
            format!("run {id}"),
        ));
    }
    match <[Run; 1]>::try_from(import_export::read_results_file(Path::new(argument))?.runs) {
        Ok([run]) => Ok((run, argument.into())),
        Err(runs) => Err(Error::input(format!(
            "{argument} contains {} runs; expected one",
            runs.len()
        ))
        .hint("import it, and compare two of its runs by their numbers")),
    }
}
