//! `perfbisect show`.

use itertools::Itertools;
use perfbisect_core::model::{CommandExit, RunId};
use perfbisect_system::Result;

use crate::options::GlobalOptions;
use crate::output::{self, ReportOptions};

#[derive(clap::Args)]
pub(crate) struct ShowArgs {
    /// The number of the run to show [default: list the newest runs]
    run: Option<RunId>,
    #[command(flatten)]
    reports: ReportOptions,
}

pub(crate) fn run(args: ShowArgs, globals: &GlobalOptions) -> Result<CommandExit> {
    let engine = globals.create_engine()?;
    if let Some(id) = args.run {
        // Showing a run succeeds whatever its verdicts are.
        let run = engine.get_store()?.get_run_with_samples(id)?;
        args.reports.write_reports(run, globals)?;
        return Ok(CommandExit::Success);
    }
    let runs = engine.get_store()?.list_runs(None, 50)?;
    if globals.json {
        output::print_json(&serde_json::json!({"runs": runs}))?;
    } else if runs.is_empty() {
        output::print_text("The store has no runs yet. `perfbisect run` creates one.");
    } else {
        let rows = runs.iter().map(|run| {
            let head = &run.head;
            let verdicts = run
                .verdicts
                .iter()
                .map(|(verdict, count)| format!("{count} {verdict}"))
                .join(", ");
            let result = if head.finished {
                verdicts
            } else {
                "not finished".into()
            };
            let started = head.started.strftime("%F %R UTC").to_string();
            [
                head.run.to_string(),
                started,
                head.suite.clone(),
                head.machine.host.clone(),
                result,
            ]
        });
        output::print_text(output::format_table(
            &[">run", "started", "suite", "machine", "verdicts"],
            rows,
        ));
    }
    Ok(CommandExit::Success)
}
