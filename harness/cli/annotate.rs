//! `perfbisect annotate`.

use std::path::{Path, PathBuf};

use perfbisect_core::annotate::{AnnotationKind, AnnotationRemark, AnnotationReport};
use perfbisect_core::model::CommandExit;
use perfbisect_engine::commands::annotate;
use perfbisect_engine::commands::annotate::AnnotateRequest;
use perfbisect_engine::commands::bisect::SearchOptions;
use perfbisect_engine::store::output_file;
use perfbisect_system::{Error, Result};

use crate::options::{self, GlobalOptions};
use crate::output::{self, format_table, strip_control_characters};
use crate::{finding, shipped};

/// Limits for terminal output. `--json` is never truncated.
const MAX_LISTED_REJECTIONS: usize = 12;
const MAX_PATCH_LINES: usize = 120;

#[derive(clap::Args)]
pub(crate) struct AnnotateArgs {
    /// A suite file, a directory with perfbisect.yaml, a source file, or the name of a shipped
    /// suite
    #[arg(default_value = ".")]
    target: PathBuf,
    /// The toolchain to build with [default: the suite's first]
    #[arg(long, conflicts_with = "cell")]
    toolchain: Option<String>,
    /// Flags to build with, or the name of an entry of the suite's flags [default: its first]
    #[arg(long, allow_hyphen_values = true, conflicts_with = "cell")]
    flags: Option<String>,
    /// The workload, if the suite has several
    #[arg(long, value_name = "NAME")]
    workload: Option<String>,
    /// Start from the cell with this label [default: the suite's first]
    #[arg(long, value_name = "LABEL")]
    cell: Option<String>,
    /// The GPU architecture, such as sm_90 [default: the suite's, or this machine's]
    #[arg(long)]
    arch: Option<String>,
    /// Try only these kinds of annotation: restrict, purity, linkage, noexcept, alignment,
    /// non-null, independence, likelihood, launch-bounds
    #[arg(long, value_name = "KIND,...", value_delimiter = ',')]
    only: Vec<AnnotationKind>,
    /// List the possible annotations without running the workload
    #[arg(long, conflicts_with = "patch")]
    list: bool,
    /// Also write the patch to this file
    #[arg(long, value_name = "FILE")]
    patch: Option<PathBuf>,
    /// Measure this kernel or benchmark, or `program` [default: the one with the largest speedup]
    #[arg(long, value_name = "NAME")]
    scope: Option<String>,
    /// Measure this custom metric [default: time]
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,
    /// The sampling time limit for one comparison, such as 90s or 5m [default: the suite's, or 60s]
    #[arg(long, value_name = "TIME", value_parser = options::parse_seconds)]
    budget: Option<f64>,
    /// Measure again instead of reusing stored results
    #[arg(long)]
    fresh: bool,
}

pub(crate) fn run(args: AnnotateArgs, globals: &GlobalOptions) -> Result<CommandExit> {
    if let Some(path) = &args.patch {
        check_patch_path(path)?;
    }
    let kinds = if args.only.is_empty() {
        AnnotationKind::ALL.into()
    } else {
        args.only
    };
    let request = AnnotateRequest {
        target: shipped::resolve_target(&args.target)?,
        workload: args.workload,
        cell: args.cell,
        toolchain: args.toolchain,
        flags: args.flags,
        arch: args.arch,
        kinds,
        options: SearchOptions {
            scope: args.scope,
            metric: args.metric,
            budget: args.budget,
            fresh: args.fresh,
        },
        command: options::format_command_line(),
    };
    let engine = globals.create_engine()?;
    if args.list {
        print_opportunities(&annotate::list_annotations(&engine, &request)?, globals)?;
        return Ok(CommandExit::Success);
    }
    let mut finding = annotate::run_annotate(&engine, &request)?;
    // Omits the probes: there are dozens, and each was already printed on standard error.
    if !globals.json {
        finding.probes.clear();
    }
    let details = finding
        .annotations
        .as_ref()
        .map(format_annotation_report)
        .unwrap_or_default();
    let exit = finding::print_finding(&finding, globals, &details)?;
    if let Some(path) = args.patch {
        let patch = finding.annotations.unwrap_or_default().patch;
        output_file::write(&path, patch.as_bytes())?;
    }
    Ok(exit)
}

/// Rejects a `--patch` path that cannot be written, before the search starts.
fn check_patch_path(path: &Path) -> Result<()> {
    let has_parent = std::path::absolute(path)?
        .parent()
        .is_some_and(Path::is_dir);
    if path.is_dir() || !has_parent {
        let message = format!("cannot write the patch to {}", path.display());
        return Err(Error::input(message).hint("pass --patch a file in an existing directory"));
    }
    Ok(())
}

fn print_opportunities(opportunities: &[AnnotationRemark], globals: &GlobalOptions) -> Result<()> {
    if globals.json {
        return output::print_json(&serde_json::json!({"opportunities": opportunities}));
    }
    let lines = format_remarks("opportunity", opportunities);
    output::print_text(format!("{lines}{} opportunities.", opportunities.len()));
    Ok(())
}

/// Formats `remarks` like compiler diagnostics, so that editors can jump to their source locations.
fn format_remarks(level: &str, remarks: &[AnnotationRemark]) -> String {
    let mut text = String::new();
    for remark in remarks {
        let location = remark.format_location();
        text += &format!(
            "{location}: {level}: {} [{}]",
            remark.format_name(),
            remark.kind.as_str()
        );
        if let Some(reason) = &remark.reason {
            text += &format!(": {reason}");
        }
        text.push('\n');
    }
    strip_control_characters(&text)
}

fn format_annotation_report(report: &AnnotationReport) -> String {
    let listed_count = report.rejected.len().min(MAX_LISTED_REJECTIONS);
    let mut remarks = format_remarks("remark", &report.remarks);
    remarks += &format_remarks("rejected", &report.rejected[..listed_count]);
    if report.rejected.len() > listed_count {
        remarks += &format!("... and {} more", report.rejected.len() - listed_count);
    }
    let patch = match report.patch.lines().count() {
        ..=MAX_PATCH_LINES => strip_control_characters(&report.patch),
        line_count => format!("The patch has {line_count} lines. --patch writes it to a file."),
    };
    let rows = report.gains.iter().map(|gain| {
        let result = match gain.estimate {
            Some(estimate) => estimate.to_string(),
            None => gain.reason.clone().unwrap_or_default(),
        };
        [gain.name.clone(), gain.verdict.to_string(), result]
    });
    let gains = format_table(&["Build", "Verdict", "Compared with the original"], rows);
    output::join_sections([remarks, patch, gains])
}
