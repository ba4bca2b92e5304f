//! `perfbisect explain`.

use std::path::PathBuf;

use console::style;
use itertools::Itertools;
use perfbisect_core::model::{CommandExit, ComparisonId, Explanation, Metric};
use perfbisect_engine::commands::explain;
use perfbisect_engine::commands::explain::{ExplainEndpoints, ExplainRequest, NamedEndpoints};
use perfbisect_system::Result;

use crate::options::{GlobalOptions, SearchArgs};
use crate::output::{self, format_table, strip_control_characters};
use crate::{finding, shipped};

/// Limits for terminal output. The bug report and `--json` are never truncated.
const MAX_ROWS: usize = 8;
const MAX_DIFF_LINES: usize = 40;
const MAX_SOURCE_CHARS: usize = 60;

#[derive(clap::Args)]
pub(crate) struct ExplainArgs {
    /// A suite file, a directory with perfbisect.yaml, a source file, a bundle or a shipped suite
    #[arg(default_value = ".")]
    target: PathBuf,
    /// The toolchain (such as nvcc@12.1), flags, or entry of the suite's flags with the good
    /// performance
    #[arg(
        long,
        allow_hyphen_values = true,
        required_unless_present = "comparison"
    )]
    good: Option<String>,
    /// The toolchain, flags or entry with the bad performance
    #[arg(
        long,
        allow_hyphen_values = true,
        required_unless_present = "comparison"
    )]
    bad: Option<String>,
    /// Explain this stored comparison instead of --good and --bad
    #[arg(long, value_name = "ID", conflicts_with_all = ["good", "bad", "flags", "toolchain", "workload", "arch"])]
    comparison: Option<ComparisonId>,
    /// When comparing two toolchains: the flags to build with, or the name of an entry [default:
    /// the suite's first]
    #[arg(long, allow_hyphen_values = true, conflicts_with = "toolchain")]
    flags: Option<String>,
    /// When comparing two sets of flags: the toolchain to build with [default: the suite's first]
    #[arg(long)]
    toolchain: Option<String>,
    /// The workload, if the suite has several
    #[arg(long, value_name = "NAME")]
    workload: Option<String>,
    /// The GPU architecture, such as sm_90 [default: the suite's, or this machine's]
    #[arg(long)]
    arch: Option<String>,
    /// Also write the bug report to this directory, which must be new or empty
    #[arg(long, value_name = "DIR")]
    report: Option<PathBuf>,
    #[command(flatten)]
    options: SearchArgs,
}

pub(crate) fn run(args: ExplainArgs, globals: &GlobalOptions) -> Result<CommandExit> {
    let endpoints = match args.comparison {
        Some(id) => ExplainEndpoints::Comparison(id),
        None => ExplainEndpoints::Named(NamedEndpoints {
            target: shipped::resolve_target(&args.target)?,
            workload: args.workload,
            good: args.good.unwrap_or_default(),
            bad: args.bad.unwrap_or_default(),
            toolchain: args.toolchain,
            flags: args.flags,
            arch: args.arch,
        }),
    };
    let request = ExplainRequest {
        endpoints,
        options: args.options.into(),
        report: args.report,
    };
    let mut finding = explain::run(&globals.create_engine()?, &request)?;
    let explanation = finding.explanation.clone().unwrap_or_default();
    // Omits the probes, since `explanation.trail` summarizes them.
    if !globals.json && !explanation.trail.is_empty() {
        finding.probes.clear();
    }
    finding::print_finding(&finding, globals, &format_explanation(&explanation))
}

fn format_explanation(explanation: &Explanation) -> String {
    let mut sections = vec![
        format_trail(explanation),
        strip_control_characters(&explanation.readings.join("\n")),
        format_counters(explanation),
        format_source_lines(explanation),
        format_remarks(explanation),
    ];
    let mut diffs = explanation.diffs.iter().map(|diff| &diff.diff);
    if let Some(diff) = diffs.find(|diff| (1..=MAX_DIFF_LINES).contains(&diff.lines().count())) {
        sections.push(strip_control_characters(diff));
    }
    if let Some(directory) = &explanation.report {
        let line = format!(
            "The bug report, with all diffs, is in {}",
            directory.display()
        );
        sections.push(strip_control_characters(&line));
    }
    output::join_sections(sections)
}

fn format_trail(explanation: &Explanation) -> String {
    let mut lines = explanation.trail.iter().map(|step| {
        let name = style(format!("{:9}", step.step));
        let name = if step.settled {
            name.green()
        } else {
            name.yellow()
        };
        format!("{name} {}", strip_control_characters(&step.summary))
    });
    lines.join("\n")
}

fn format_counters(explanation: &Explanation) -> String {
    if explanation.counters.is_empty() {
        return String::new();
    }
    let rows = explanation.counters.iter().take(MAX_ROWS).map(|counter| {
        [
            counter.name.clone(),
            Metric::from_name(&counter.name).format_value(counter.good),
            Metric::from_name(&counter.name).format_value(counter.bad),
        ]
    });
    format_table(&["Counter", ">Good", ">Bad"], rows)
}

fn format_source_lines(explanation: &Explanation) -> String {
    if explanation.lines.is_empty() {
        return String::new();
    }
    let rows = explanation.lines.iter().take(MAX_ROWS).map(|line| {
        let location = format!("{}:{}", line.file.display(), line.line);
        let source = line.text.as_deref().unwrap_or_default();
        let excerpt = source.chars().take(MAX_SOURCE_CHARS).collect();
        [location, line.format_change(), excerpt]
    });
    format_table(&["Line", "Good to bad", ""], rows)
}

/// Formats the optimization remarks that only the bad (`+`) or only the good (`-`) build has.
fn format_remarks(explanation: &Explanation) -> String {
    let mut lines = explanation.remarks.iter().take(MAX_ROWS).map(|remark| {
        let sign = if remark.gained { '+' } else { '-' };
        format!(
            "{sign} {}:{}: {}",
            remark.file.display(),
            remark.line,
            remark.text
        )
    });
    strip_control_characters(&lines.join("\n"))
}
