//! Options that several subcommands share.

use std::path::PathBuf;

use perfbisect_core::config::{Overrides, Seconds};
use perfbisect_core::text;
use perfbisect_engine::Engine;
use perfbisect_engine::commands::bisect::SearchOptions;
use perfbisect_engine::executor::ExecutorKind;
use perfbisect_system::layout::DEFAULT_STORE_DIRECTORY;
use perfbisect_system::{CancellationToken, Result};

use crate::output;

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct GlobalOptions {
    /// Print one JSON object on standard output
    #[arg(long, global = true)]
    pub json: bool,
    /// Do not print progress
    #[arg(long, short, global = true)]
    pub quiet: bool,
    /// The directory that stores results and the build cache
    #[arg(
        long,
        global = true,
        env = "PERFBISECT_STORE",
        default_value = DEFAULT_STORE_DIRECTORY,
        value_name = "DIR"
    )]
    pub store: PathBuf,
    /// Where builds and measurements run: local or slurm
    #[arg(
        long,
        global = true,
        env = "PERFBISECT_EXECUTOR",
        default_value = "local",
        value_name = "NAME"
    )]
    pub executor: ExecutorKind,
}

impl GlobalOptions {
    /// Creates an engine that reports progress on standard error and is cancelled by SIGINT or
    /// SIGTERM.
    pub(crate) fn create_engine(&self) -> Result<Engine> {
        let engine = Engine::new(
            &self.store,
            output::create_listener(self.quiet),
            CancellationToken::from_signals()?,
        )?;
        Ok(engine.with_executor_kind(self.executor))
    }
}

/// The target, and the options that select its cells.
#[derive(clap::Args)]
pub(crate) struct MatrixOptions {
    /// A suite file, a directory with perfbisect.yaml, a source file, a bundle, or the name of a
    /// shipped suite
    #[arg(default_value = ".")]
    pub target: PathBuf,
    /// Only these workloads
    #[arg(long = "workload", value_name = "NAME", value_delimiter = ',')]
    pub workloads: Vec<String>,
    /// Replace the suite's toolchains; the first is the baseline
    #[arg(long, alias = "toolchain", value_name = "A,B", value_delimiter = ',')]
    toolchains: Vec<String>,
    /// A set of flags, or the name of an entry of the suite's flags. Repeat the option to compare
    /// several; the first is the baseline
    #[arg(long, allow_hyphen_values = true)]
    flags: Vec<String>,
    /// The GPU architecture, such as sm_90 [default: this machine's]
    #[arg(long)]
    arch: Option<String>,
    /// Measure each compile time over this many uncached builds [default: 3 in a numeric sweep of
    /// flags]
    #[arg(long, value_name = "N")]
    pub compile_runs: Option<usize>,
}

impl MatrixOptions {
    pub(crate) fn to_overrides(&self) -> Overrides {
        Overrides {
            toolchains: self.toolchains.clone(),
            flags: self.flags.clone(),
            arch: self.arch.clone(),
        }
    }
}

/// The quantity that a search measures, and its sampling options.
#[derive(clap::Args)]
pub struct SearchArgs {
    /// Measure this kernel or benchmark, or `program` [default: the one with the largest slowdown]
    #[arg(long, value_name = "NAME")]
    scope: Option<String>,
    /// Measure this custom metric; `bisect` also takes a counter, such as code_size or registers
    /// [default: time]
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,
    /// The sampling time limit for one comparison, such as 90s or 5m [default: the suite's, or 60s]
    #[arg(long, value_name = "TIME", value_parser = parse_seconds)]
    budget: Option<f64>,
    /// Measure again instead of reusing stored comparisons
    #[arg(long)]
    fresh: bool,
}

impl From<SearchArgs> for SearchOptions {
    fn from(args: SearchArgs) -> SearchOptions {
        SearchOptions {
            scope: args.scope,
            metric: args.metric,
            budget: args.budget,
            fresh: args.fresh,
        }
    }
}

/// Parses `3%` or `0.03` into a fraction. A bare number must be below 1, so that `3` is not taken
/// for 300%.
pub(crate) fn parse_threshold(text: &str) -> Result<f64, String> {
    let parse_number = |number: &str| number.trim().parse::<f64>().ok();
    let fraction = match text.strip_suffix('%') {
        Some(number) => parse_number(number).map(|percent| percent * 0.01),
        None => parse_number(text).filter(|&fraction| fraction < 1.0),
    };
    match fraction {
        Some(fraction) if fraction > 0.0 && fraction.is_finite() => Ok(fraction),
        _ => Err("expected a positive percentage or fraction, such as 3% or 0.03".into()),
    }
}

/// Parses `90`, `90s` or `5m` into seconds.
pub(crate) fn parse_seconds(text: &str) -> Result<f64, String> {
    Seconds::parse_with_minimum(0.0, text).map(|seconds| seconds.0)
}

/// Returns this process's command line, quoted for a shell.
pub(crate) fn format_command_line() -> String {
    let mut args = vec!["perfbisect".to_owned()];
    for arg in std::env::args_os().skip(1) {
        args.push(arg.to_string_lossy().into_owned());
    }
    text::join_shell_args(&args)
}
