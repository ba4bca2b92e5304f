//! `perfbisect run`.

use perfbisect_core::model::CommandExit;
use perfbisect_engine::commands::run::{RunRequest, run_suite};
use perfbisect_engine::compare::{CounterSelection, SamplingOptions};
use perfbisect_system::Result;

use crate::options::{self, GlobalOptions, MatrixOptions};
use crate::output::ReportOptions;
use crate::shipped;

#[derive(clap::Args)]
pub(crate) struct RunArgs {
    #[command(flatten)]
    matrix: MatrixOptions,
    /// Compare each cell with the same cell at this git revision, to gate a change
    #[arg(long, value_name = "REV")]
    against: Option<String>,
    /// Compare only this kernel or benchmark, or `program`
    #[arg(long)]
    scope: Option<String>,
    /// The smallest change to report [default: 2% for programs, 1% for kernels]
    #[arg(long, value_parser = options::parse_threshold, value_name = "PERCENT")]
    threshold: Option<f64>,
    /// The sampling time limit for one comparison [default: 60s]
    #[arg(long, value_parser = options::parse_seconds, value_name = "TIME")]
    budget: Option<f64>,
    /// Measure again instead of reusing stored comparisons
    #[arg(long)]
    fresh: bool,
    /// Disable kernel replay, and time kernels only in full runs of the program
    #[arg(long)]
    no_replay: bool,
    /// The kernels and programs to collect hardware counters for
    #[arg(long, value_enum, default_value = "changed", num_args = 0..=1, default_missing_value = "all")]
    counters: CounterArg,
    /// Count each program's instructions with callgrind
    #[arg(long)]
    callgrind: bool,
    #[command(flatten)]
    reports: ReportOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum CounterArg {
    None,
    Changed,
    All,
}

pub(crate) fn run(args: RunArgs, globals: &GlobalOptions) -> Result<CommandExit> {
    args.reports.check_writable()?;
    let counters = match args.counters {
        CounterArg::None => CounterSelection::None,
        CounterArg::Changed => CounterSelection::Changed,
        CounterArg::All => CounterSelection::All,
    };
    let target = shipped::resolve_target(&args.matrix.target)?;
    let request = RunRequest {
        overrides: args.matrix.to_overrides(),
        compile_runs: args.matrix.compile_runs,
        workloads: args.matrix.workloads,
        against: args.against,
        budget: args.budget,
        sampling: SamplingOptions {
            scope: args.scope,
            threshold: args.threshold,
            fresh: args.fresh,
            counters,
            callgrind: args.callgrind,
            replay: !args.no_replay,
            ..SamplingOptions::default()
        },
        ..RunRequest::new(target, options::format_command_line())
    };
    let run = run_suite(&globals.create_engine()?, &request)?;
    args.reports.write_reports(run, globals)
}
