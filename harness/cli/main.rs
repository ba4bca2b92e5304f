//! The `perfbisect` command. The same binary also runs as the compiler shim, the process supervisor
//! and the Slurm worker.

mod annotate;
mod bisect;
mod compare;
mod doctor;
mod explain;
mod export;
mod finding;
mod gc;
mod history;
mod import;
mod init;
mod manual;
mod options;
mod output;
mod pack;
mod run;
mod schema;
mod serve;
mod shipped;
mod show;
mod toolchains;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use perfbisect_core::model::CommandExit;
use perfbisect_engine::build::shim;
use perfbisect_engine::executor::worker;
use perfbisect_system::process::supervisor;
use perfbisect_system::{Result, secrets};

use crate::options::GlobalOptions;

/// Finds compiler performance regressions on GPUs and CPUs, and bisects them to their cause.
#[derive(Parser)]
#[command(name = "perfbisect", version, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    globals: GlobalOptions,
}

const EXIT_CODES: &str = "Exit codes: 0 no regression, or a search reached a result; 1 a regression or wrong output; \
     2 invalid input; 3 a failure or an inconclusive result.";

#[derive(Subcommand)]
enum Command {
    /// Write an initial suite file for the project in this directory
    Init(init::InitArgs),
    /// List or install compilers
    Toolchains(toolchains::ToolchainsArgs),
    /// List the suites that come with perfbisect
    Suites(shipped::SuitesArgs),
    /// Build and time a matrix of toolchains and flags, and report regressions
    Run(run::RunArgs),
    /// List the stored runs, or show one
    Show(show::ShowArgs),
    /// Compare two stored runs, or two result files of other tools
    Compare(compare::CompareArgs),
    /// Find the compiler version, flag, commit or edit that changed the performance
    Bisect(bisect::BisectArgs),
    /// Trace a slowdown to its function, compiler stage and pass, and look for a flag that restores
    /// the speed
    Explain(explain::ExplainArgs),
    /// Find the annotations, such as `restrict`, that would make a workload faster
    Annotate(annotate::AnnotateArgs),
    /// Serve the dashboard, and run suites on a schedule
    Serve(serve::ServeArgs),
    /// List the stored series and their change points
    History(history::HistoryArgs),
    /// Build a suite into a bundle that runs on a machine without compilers
    Pack(pack::PackArgs),
    /// Write results for another store or another tool
    Export(export::ExportArgs),
    /// Read results from another store or another tool
    Import(import::ImportArgs),
    /// Free disk space: remove old artifacts and cache entries
    Gc(gc::GcArgs),
    /// Check which features work on this machine, and show how to enable the others
    Doctor(doctor::DoctorArgs),
    /// Print the JSON Schema of a YAML file
    Schema(schema::SchemaArgs),
    /// Print a shell's completion script
    Completions(manual::CompletionsArgs),
    /// Print the manual page
    Man(manual::ManArgs),
}

fn run_command(command: Command, globals: &GlobalOptions) -> Result<CommandExit> {
    match command {
        Command::Init(args) => init::run(args, globals),
        Command::Toolchains(args) => toolchains::run(args, globals),
        Command::Suites(args) => shipped::run(args, globals),
        Command::Run(args) => run::run(args, globals),
        Command::Show(args) => show::run(args, globals),
        Command::Compare(args) => compare::run(args, globals),
        Command::Bisect(args) => bisect::run(args, globals),
        Command::Explain(args) => explain::run(args, globals),
        Command::Annotate(args) => annotate::run(args, globals),
        Command::Serve(args) => serve::run(args, globals),
        Command::History(args) => history::run(args, globals),
        Command::Pack(args) => pack::run(args, globals),
        Command::Export(args) => export::run(args, globals),
        Command::Import(args) => import::run(args, globals),
        Command::Gc(args) => gc::run(args, globals),
        Command::Doctor(args) => doctor::run(args, globals),
        Command::Schema(args) => schema::run(args, globals),
        Command::Completions(args) => manual::print_completions(args, Cli::command()),
        Command::Man(args) => manual::write_man_pages(args, Cli::command()),
    }
}

fn main() -> ExitCode {
    if let Some(code) = shim::intercept_invocation() {
        return code;
    }
    match std::env::args_os().nth(1).unwrap_or_default().to_str() {
        Some(supervisor::SUPERVISOR_ARGUMENT) => return supervisor::serve_requests(),
        Some(worker::ARGUMENT) => return worker::run_worker(),
        _ => {}
    }
    for argument in std::env::args_os() {
        secrets::register_text(&argument.to_string_lossy());
    }
    let Cli { command, globals } = Cli::parse();
    let exit = run_command(command, &globals).unwrap_or_else(|error| {
        output::print_error(&error);
        if globals.json {
            output::print_error_json(&error);
        }
        error.get_exit_status()
    });
    output::end_progress();
    ExitCode::from(exit as u8)
}
