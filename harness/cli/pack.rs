//! `perfbisect pack`.

use std::path::PathBuf;

use itertools::Itertools;
use perfbisect_core::model::CommandExit;
use perfbisect_core::text;
use perfbisect_engine::commands::pack;
use perfbisect_engine::target::Target;
use perfbisect_system::Result;

use crate::options::{GlobalOptions, MatrixOptions};
use crate::{output, shipped};

const MAX_LISTED_OMISSIONS: usize = 20;

#[derive(clap::Args)]
pub(crate) struct PackArgs {
    #[command(flatten)]
    matrix: MatrixOptions,
    /// The file to write
    #[arg(long, short, value_name = "BUNDLE")]
    output: PathBuf,
    /// Also build the cross-toolchain stage combinations and likely remedies that `explain BUNDLE`
    /// needs
    #[arg(long)]
    explain: bool,
}

pub(crate) fn run(args: PackArgs, globals: &GlobalOptions) -> Result<CommandExit> {
    let engine = globals.create_engine()?;
    let mut target = Target::open(&engine, &shipped::resolve_target(&args.matrix.target)?)?;
    target.apply_selection(&args.matrix.workloads, &args.matrix.to_overrides())?;
    let options = pack::PackOptions {
        explainable: args.explain,
        compile_runs: args.matrix.compile_runs,
    };
    let packed = pack::pack_bundle(&target, options, &args.output)?;
    if globals.json {
        output::print_json(&packed)?;
    } else {
        for (cell, failure) in &packed.failures {
            output::print_text(output::format_failure(cell, failure));
        }
        print_omissions(&packed);
        let name = text::join_shell_args(&[args.output.to_string_lossy()]);
        let size = text::format_bytes(packed.bytes as f64);
        output::print_text(format_args!(
            "{name}: {} builds, {size}. Measure it with `perfbisect run {name}`.",
            packed.artifacts
        ));
    }
    Ok(if packed.failures.is_empty() {
        CommandExit::Success
    } else {
        CommandExit::Unfinished
    })
}

fn print_omissions(packed: &pack::PackReport) {
    for omission in packed.omissions.iter().take(MAX_LISTED_OMISSIONS) {
        output::print_text(output::strip_control_characters(&format!(
            "Omitted {}: {}.",
            omission.path.display(),
            omission.reason
        )));
    }
    if packed.omissions.len() > MAX_LISTED_OMISSIONS {
        let count = packed.omissions.len() - MAX_LISTED_OMISSIONS;
        output::print_text(format_args!(
            "Omitted {count} more files; --json lists them all."
        ));
    }
    if !packed.required_variables.is_empty() {
        let names = packed.required_variables.iter().join(", ");
        output::print_text(format_args!(
            "Omitted the values of {names}. Set these variables where the bundle runs."
        ));
    }
}
