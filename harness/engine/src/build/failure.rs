//! Describes a failed build, starting with the compiler's diagnostics.

use std::sync::LazyLock;

use itertools::Itertools;
use perfbisect_core::model::{BuildFailure, Variant};
use perfbisect_core::text;
use perfbisect_system::process::ProcessOutput;
use regex::Regex;

use super::attempt::BuildLog;
use super::workspace::Workspace;
use crate::build::shim::InvocationRecord;

const MAX_LOG_LINES: usize = 40;

static PREFIX_MAP_OPTION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"( -Xcompiler)? -ffile-prefix-map=\S+").expect("valid"));

pub(super) fn describe_build_failure(
    build_log: &BuildLog,
    workspace: &Workspace,
    variant: &Variant,
) -> BuildFailure {
    let mut failure = if let Some(record) = find_failed_compile(build_log) {
        describe_compile_failure(record)
    } else if let Some(message) = build_log.shim_errors.last() {
        BuildFailure::from_reason(message.clone())
    } else if let Some(output) = &build_log.command {
        describe_command_failure(output)
    } else {
        BuildFailure::from_reason("the build failed")
    };
    let diagnostics = format!("{}\n{}", failure.reason, failure.log);
    for hint in list_hints(&diagnostics, workspace, variant) {
        if !failure.log.is_empty() {
            failure.log.push('\n');
        }
        failure.log.push_str(&hint);
    }
    strip_workspace_paths(failure, workspace)
}

/// The first failed compile whose error appears in the build's output. A makefile may test the
/// compiler and discard its output, and such a failure is not the cause.
fn find_failed_compile(build_log: &BuildLog) -> Option<&InvocationRecord> {
    let output = build_log
        .command
        .as_ref()
        .map(|command| format!("{}{}", command.stdout, command.stderr));
    build_log
        .records
        .iter()
        .filter(|record| record.failure.is_some() && !record.reads_stdin)
        .find(|record| {
            let line = find_first_error(&record.stderr)
                .unwrap_or(&record.stderr)
                .trim();
            output.as_ref().is_none_or(|output| output.contains(line))
        })
}

fn describe_command_failure(output: &ProcessOutput) -> BuildFailure {
    let mut reason = format!("the build {}", output.termination);
    if let Some(line) = find_first_error(&output.stderr).or(output.stderr.lines().last()) {
        reason += &format!(": {line}");
    }
    let tails =
        [&output.stderr, &output.stdout].map(|stream| text::last_lines(stream, MAX_LOG_LINES / 2));
    BuildFailure::new(
        reason,
        tails.iter().filter(|tail| !tail.is_empty()).join("\n"),
    )
}

pub(super) fn describe_compile_failure(record: &InvocationRecord) -> BuildFailure {
    let diagnostics = format!("{}{}", record.stderr, record.stdout);
    let error = find_first_error(&diagnostics)
        .or(diagnostics.lines().last())
        .unwrap_or("the compiler failed without output");
    // Many warnings may precede the error.
    let error_index = diagnostics
        .lines()
        .position(|line| line == error)
        .unwrap_or_default();
    let start = if error_index < MAX_LOG_LINES / 2 {
        0
    } else {
        error_index - 3
    };
    let command = format!(
        "The command was: {}",
        text::join_shell_args(&record.compile.command)
    );
    // The option only names the workspace, which has been removed.
    let command = PREFIX_MAP_OPTION.replace_all(&command, "");
    let log = diagnostics
        .lines()
        .skip(start)
        .take(MAX_LOG_LINES)
        .chain([&*command])
        .join("\n");
    BuildFailure::new(error.trim(), log)
}

/// Makes paths relative to the root, since the workspace is removed before `failure` is reported.
pub(super) fn strip_workspace_paths(failure: BuildFailure, workspace: &Workspace) -> BuildFailure {
    let root = workspace.root.display().to_string();
    let strip_root = |text: String| text.replace(&format!("{root}/"), "").replace(&root, ".");
    BuildFailure::new(strip_root(failure.reason), strip_root(failure.log))
}

fn find_first_error(diagnostics: &str) -> Option<&str> {
    let markers = [
        "error:",
        "error ",
        "fatal",
        "undefined reference",
        "multiple definition",
        "cannot find",
        "Error",
        "***",
    ];
    diagnostics.lines().find(|line| {
        !line.starts_with(' ')
            && !line.contains("warning")
            && markers.iter().any(|marker| line.contains(marker))
    })
}

fn list_hints(diagnostics: &str, workspace: &Workspace, variant: &Variant) -> Vec<String> {
    let tokens: Vec<_> = diagnostics
        .split(|c: char| c.is_whitespace() || "/'`\"‘’:,".contains(c))
        .collect();
    let missing_files = workspace.list_compiled_files().filter(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let library = name
            .strip_prefix("lib")
            .and_then(|name| name.split('.').next())
            .map(|name| format!("-l{name}"));
        name.contains('.')
            && tokens
                .iter()
                .any(|token| *token == name || Some(*token) == library.as_deref())
            && !name.ends_with(".o")
    });
    let mut hints: Vec<_> = missing_files
        .map(|path| {
            format!(
                "{} was left out of the copy, since another compiler made it. Build it in \
                 `build:`, or keep it outside the project and name it by its absolute path.",
                path.display()
            )
        })
        .collect();
    if workspace.is_truncated
        && diagnostics.contains("..")
        && ["No such file", "No rule", "not exist"]
            .iter()
            .any(|marker| diagnostics.contains(marker))
    {
        hints.push(format!(
            "Only the directory of `{}` was copied. If it needs files above that, set \
             `dir:` to the project's root and use `make -C` or `cmake -S` in `build:`.",
            variant.workload.name
        ));
    }
    hints
}
