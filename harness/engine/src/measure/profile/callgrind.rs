//! Exact counts from Valgrind's callgrind, for machines without hardware counters.

use std::collections::HashMap;

use perfbisect_core::model::Figures;
use perfbisect_core::{binary, text};
use perfbisect_system::process::{Command, Termination};
use perfbisect_system::{Error, Result};

use crate::measure::{Runner, WorkloadCommand};

/// A program runs this many times longer under callgrind, at worst.
const MAX_SLOWDOWN_FACTOR: u32 = 100;

/// The exclusive counts of each function, by source name.
pub(super) type FunctionCounts = HashMap<String, Figures>;

/// The instructions that the command and its descendants execute in user space.
pub(crate) fn count_instructions(runner: &Runner, workload: &WorkloadCommand) -> Result<f64> {
    Ok(
        run_valgrind(runner, &workload.command, ValgrindTool::Instructions)?
            .values()
            .filter_map(|figures| figures.get("instructions"))
            .sum(),
    )
}

/// `instructions`, `branches`, and `simulated_branch_misses` under Valgrind's simple predictor.
pub(crate) fn simulate_branches(runner: &Runner, workload: &WorkloadCommand) -> Result<Figures> {
    let mut totals = Figures::new();
    for (name, count) in run_valgrind(runner, &workload.command, ValgrindTool::Branches)?
        .into_values()
        .flatten()
    {
        *totals.entry(name).or_default() += count;
    }
    totals.sort_keys();
    Ok(totals)
}

pub(super) enum ValgrindTool {
    Instructions,
    /// By cachegrind, which follows no calls and is therefore quicker.
    Branches,
    BranchesAndCalls,
}

pub(super) fn run_valgrind(
    runner: &Runner,
    command: &Command,
    tool: ValgrindTool,
) -> Result<FunctionCounts> {
    let missing = |_| {
        Error::unfinished("counting instructions needs valgrind")
            .hint("install the package valgrind")
    };
    let valgrind = which::which("valgrind").map_err(missing)?;
    let directory = runner.runtime().create_scratch_directory()?;
    let escaped = directory.path().to_string_lossy().replace('%', "%%");
    let callgrind = "--compress-strings=no --compress-pos=no --separate-recs=1 --branch-sim=";
    let (name, options) = match tool {
        ValgrindTool::Instructions => ("callgrind", format!("{callgrind}no")),
        ValgrindTool::Branches => ("cachegrind", "--cache-sim=no --branch-sim=yes".into()),
        ValgrindTool::BranchesAndCalls => ("callgrind", format!("{callgrind}yes")),
    };
    let files = [
        format!("--{name}-out-file={escaped}/out.%p"),
        format!("--log-file={escaped}/log.%p"),
    ];
    let options = format!("--tool={name} --trace-children=yes -q --demangle=no {options}");
    let mut counted =
        command.wrap_with(valgrind, options.split(' ').map(String::from).chain(files));
    counted.timeout = command.timeout.map(|limit| limit * MAX_SLOWDOWN_FACTOR);
    let finished = runner.run_command(&counted)?;

    let mut totals = FunctionCounts::new();
    let mut log = String::new();
    for entry in fs_err::read_dir(directory.path())? {
        let entry = entry?;
        let content = text::decode_bytes(&fs_err::read(entry.path())?);
        if entry.file_name().to_string_lossy().starts_with("log") {
            log += &content;
        } else {
            accumulate_profile(&mut totals, &content);
        }
    }
    // Valgrind aborts a program at an unsupported instruction, and the partial count would look
    // like a result.
    if totals.is_empty()
        || !matches!(finished.termination, Termination::Exited(_))
        || log.contains("Process terminating")
    {
        let reason = text::last_lines(
            if log.is_empty() {
                &finished.stderr
            } else {
                &log
            },
            8,
        );
        return Err(Error::unfinished(format!(
            "under valgrind the program {}\n{reason}",
            finished.termination
        )));
    }
    Ok(totals)
}

/// Reads one process's profile.
fn accumulate_profile(counts: &mut FunctionCounts, profile: &str) {
    let mut events = Vec::new();
    let mut function = String::new();
    let mut callee = String::new();
    let mut count = |function: &str, figure: &str, number: &str| {
        let figures = counts.entry(function.into()).or_default();
        *figures.entry(figure.into()).or_default() += number.parse::<f64>().unwrap_or(0.0);
    };
    let mut lines = profile.lines();
    while let Some(line) = lines.next() {
        match line.split_once(['=', ':']) {
            Some(("events", names)) => {
                events = names.split_whitespace().map(to_counter_name).collect();
            }
            Some(("fn", symbol)) => function = binary::to_source_name(symbol),
            Some(("cfn", symbol)) => callee = binary::to_source_name(symbol),
            Some(("calls", rest)) => {
                count(&callee, "calls", rest.split(' ').next().unwrap_or_default());
                // The next line is the cost of the callee, which is also listed under its own name.
                lines.next();
            }
            Some(_) => {}
            None => {
                for (figure, number) in events.iter().zip(line.split(' ').skip(1)) {
                    count(&function, figure, number);
                }
            }
        }
    }
}

fn to_counter_name(event: &str) -> &str {
    match event {
        "Ir" => "instructions",
        "Bc" | "Bi" => "branches",
        "Bcm" | "Bim" => "simulated_branch_misses",
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn call_cost_is_attributed_to_callee_once() {
        let profile = "# callgrind format\npositions: line\nevents: Ir Bc Bcm Bi Bim\n\
             summary: 110 9\n\nfn=main\n0 10 1 0 2\ncfn=_Z4stirv.isra.0\n\
             calls=5 0 \n0 100 6 1\n\nfn=_Z4stirv.isra.0\n\
             0 100 6 1\n\ntotals: 110 9\n";
        let mut counts = FunctionCounts::new();
        accumulate_profile(&mut counts, profile);
        assert_eq!(
            (counts["main"]["instructions"], counts["main"]["branches"]),
            (10.0, 3.0)
        );
        assert_eq!(
            (
                counts["stir"]["instructions"],
                counts["stir"]["calls"],
                counts.len()
            ),
            (100.0, 5.0, 2)
        );
    }
}
