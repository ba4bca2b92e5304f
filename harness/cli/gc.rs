//! `perfbisect gc`.

use perfbisect_core::config::Seconds;
use perfbisect_core::model::{CommandExit, Retention};
use perfbisect_core::text;
use perfbisect_engine::commands::gc;
use perfbisect_system::Result;

use crate::options::{self, GlobalOptions};
use crate::output;

#[derive(clap::Args)]
pub(crate) struct GcArgs {
    /// Keep artifacts, cache entries, bug reports and git mirrors that were used within this time
    /// [default: 14d]
    #[arg(long, value_parser = options::parse_seconds, value_name = "TIME")]
    keep: Option<f64>,
    /// Also remove runs, searches, jobs and notifications older than this [default: none are
    /// removed]
    #[arg(long, value_parser = options::parse_seconds, value_name = "TIME")]
    keep_results: Option<f64>,
}

pub(crate) fn run(args: GcArgs, globals: &GlobalOptions) -> Result<CommandExit> {
    let retention = Retention {
        artifacts: args.keep.map(Seconds),
        results: args.keep_results.map(Seconds),
    };
    let collected = gc::collect_garbage(&globals.create_engine()?, &retention)?;
    if globals.json {
        output::print_json(&collected)?;
    } else {
        let gc::GcSummary {
            runs,
            searches,
            jobs,
            messages,
            artifacts,
            cache_entries,
            reports,
            mirrors,
            bytes,
        } = collected;
        let freed = text::format_bytes(bytes as f64);
        output::print_text(format_args!(
            "Removed {artifacts} artifacts, {cache_entries} cache entries, {reports} \
             reports, {mirrors} mirrors, {runs} runs, {searches} searches, {jobs} jobs and \
             {messages} notifications, and freed {freed}."
        ));
    }
    Ok(CommandExit::Success)
}
