//! The shell script of a bug report, which builds both endpoints and shows the slowdown.

use itertools::Itertools;

use super::reproducer::{ReproducerBuild, quote_path};
use crate::model::{Endpoint, Quantity, ScopeKind};
use crate::text::join_shell_args;

const HEADER: &str = r#"#!/bin/sh
# Builds the program with the good and the bad compiler, and shows the slowdown.
# Set any of the variables below to use other compilers or more flags.
set -eu
cd "$(dirname "$0")"
"#;

const TIME_PROGRAMS: &str = r#"
# The runs alternate, so that a change in the machine's speed affects both programs.
: >good.times
: >bad.times
for round in $(seq "${RUNS:-11}"); do
    for side in good bad; do
        start=$(date +%s%N)
        "run_$side" >"$side.output" 2>&1 || check_exit_code $? "$side"
        echo $(($(date +%s%N) - start)) >>"$side.times"
    done
done
median() {
    sort -n "$1.times" | awk '{ times[NR] = $1 } END { print times[int((NR + 1) / 2)] / 1e6 }'
}
awk -v good="$(median good)" -v bad="$(median bad)" \
    'BEGIN { printf "good %.1f ms, bad %.1f ms, ratio %.2f\n", good, bad, bad / good }'
"#;

const SHOW_OUTPUTS: &str = r#"
for side in good bad; do
    echo "== $side"
    "run_$side" || check_exit_code $? "$side"
done
"#;

const NCU_COMMAND: &str = "ncu --target-processes all --clock-control none --launch-count 3 \
                           --metrics gpu__time_duration.sum --kernel-name";

pub struct ScriptEndpoint<'a> {
    pub build: &'a ReproducerBuild<'a>,
    /// The workload's shell command line.
    pub run_line: String,
}

/// `format_export` formats the command that exports a variable, given its name and value.
pub fn format_script(
    endpoints: &[ScriptEndpoint; 2],
    quantity: &Quantity,
    format_export: fn(&str, &str) -> String,
) -> String {
    let mut script = HEADER.to_owned();
    for (variable, value) in endpoints
        .iter()
        .flat_map(|endpoint| endpoint.build.list_variables())
    {
        script += &format!(
            "{variable}=${{{variable}:-{}}}\n",
            join_shell_args(&[value])
        );
    }
    for endpoint in Endpoint::BOTH {
        let ScriptEndpoint { build, run_line } = &endpoints[endpoint];
        let variant = &build.artifact().variant;
        let toolchain = &variant.recipe.toolchain;
        let preamble = [
            format!("cd {}", quote_path(&build.get_directory())),
            "root=$PWD".into(),
        ];
        let export = |(name, value): (&String, &String)| format_export(name, value);

        let mut build_commands = preamble.to_vec();
        build_commands.extend(toolchain.env.iter().map(export));
        if !toolchain.tool_dirs.is_empty() {
            let directories = toolchain
                .tool_dirs
                .iter()
                .map(|path| path.display())
                .join(":");
            build_commands.push(format!(
                "PATH=\"$PATH\":{}",
                join_shell_args(&[directories])
            ));
        }
        build_commands.extend_from_slice(build.commands());
        script += &format!("\n{}", format_subshell(&build_commands));

        let mut run_commands = preamble.to_vec();
        run_commands.extend(variant.workload.env.iter().chain(&variant.env).map(export));
        run_commands.push(format_run_command(run_line, quantity));
        script += &format!("run_{endpoint}() {}", format_subshell(&run_commands));
    }
    let workload = &endpoints[Endpoint::Good].build.artifact().variant.workload;
    script += &format_exit_code_check(&workload.exit_codes);
    if *quantity == Quantity::program_time() {
        script + TIME_PROGRAMS
    } else {
        script + SHOW_OUTPUTS
    }
}

fn format_subshell(commands: &[String]) -> String {
    format!("(\n    {}\n)\n", commands.join("\n    "))
}

fn format_run_command(run_line: &str, quantity: &Quantity) -> String {
    let command = format!("sh -c {}", join_shell_args(&[run_line]));
    if quantity.scope_kind != ScopeKind::Kernel {
        return command;
    }
    // A kernel is a small part of its process, so only a profiler shows its time.
    let qualified_name = quantity
        .scope
        .split(['<', '(', ' '])
        .next()
        .unwrap_or_default();
    let name = qualified_name.rsplit("::").next().unwrap_or_default();
    format!("{NCU_COMMAND} {} {command}", join_shell_args(&[name]))
}

fn format_exit_code_check(exit_codes: &[i32]) -> String {
    let pattern = exit_codes.iter().join(" | ");
    format!(
        r#"
check_exit_code() {{
    case $1 in {pattern}) ;; *) echo "the $2 program exited with code $1" >&2; exit 1 ;; esac
}}
"#
    )
}
