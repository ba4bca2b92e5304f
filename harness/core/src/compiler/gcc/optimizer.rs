//! gcc's optimization options and passes.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::Gcc;
use crate::compiler::optimizer::compile_pattern;
use crate::compiler::{CodeTarget, CompilerSwitch, OptimizerControl, SwitchPurpose, negate_flag};
use crate::model::CompileRecord;

/// The passes that most often regress, by the names of their options.
#[rustfmt::skip]
const COMMON_PASSES: &[&str] = &[
    "tree-slp-vectorize", "tree-loop-vectorize", "if-conversion", "if-conversion2",
    "tree-loop-if-convert", "ssa-phiopt", "split-paths", "tree-loop-distribute-patterns",
    "tree-loop-distribution", "unroll-loops", "peel-loops", "unswitch-loops", "split-loops",
    "loop-interchange", "loop-unroll-and-jam", "predictive-commoning", "tree-pre",
    "tree-partial-pre", "code-hoisting", "tree-sink", "tree-loop-im", "tree-reassoc", "ivopts",
    "thread-jumps", "jump-tables", "tree-switch-conversion", "inline-functions",
    "inline-functions-called-once", "ipa-cp-clone", "ipa-sra", "schedule-insns2", "store-merging",
    "optimize-sibling-calls",
];

const TUNINGS: &[&str] = &[
    "-O3",
    "-O2",
    "-funroll-loops",
    "-ffp-contract=off",
    "-mprefer-vector-width=128",
    "-mprefer-vector-width=256",
    "-fno-semantic-interposition",
    "-fno-builtin",
    "-finline-limit=2000",
    "-ftree-vectorize",
    "-fsplit-paths",
    "-ftracer",
    "-fvect-cost-model=dynamic",
    "-fvect-cost-model=very-cheap",
    "-fschedule-insns -fsched-pressure",
];

impl OptimizerControl for Gcc {
    fn has_pass_switches(&self) -> bool {
        true
    }

    fn list_pass_switches(&self, _target: CodeTarget) -> Vec<CompilerSwitch> {
        COMMON_PASSES.iter().copied().map(disable_option).collect()
    }

    fn list_tuning_switches(&self, _target: CodeTarget) -> Vec<CompilerSwitch> {
        TUNINGS.iter().map(CompilerSwitch::from_tuning).collect()
    }

    fn get_defaults_query(&self, compile: &CompileRecord) -> Option<Vec<String>> {
        Some(create_query(
            compile,
            &["--help=optimizers", "--help=params", "--help=target"],
        ))
    }

    fn diff_defaults(&self, good_output: &str, bad_output: &str) -> Vec<CompilerSwitch> {
        let good_options = parse_options(good_output);
        let revert_option = |(name, bad_state): (&str, &str)| {
            let good_state = good_options
                .get(name)
                .filter(|state| **state != bad_state)?;
            let purpose = SwitchPurpose::Undoes(vec![format_flag(name, bad_state)]);
            Some(CompilerSwitch::new(&format_flag(name, good_state), purpose))
        };
        parse_options(bad_output)
            .into_iter()
            .filter_map(revert_option)
            .collect()
    }

    fn get_enabled_options_query(&self, compile: &CompileRecord) -> Option<Vec<String>> {
        Some(create_query(compile, &["--help=optimizers"]))
    }

    /// Options that affect the semantics of the language are excluded.
    fn parse_enabled_options(&self, output: &str) -> Vec<CompilerSwitch> {
        static SEMANTIC_OPTION: LazyLock<Regex> = LazyLock::new(|| {
            compile_pattern(
                "math|signed-zeros|exceptions|unwind|rtti|threadsafe|volatile|inexact|short-|wrapv|^no-",
            )
        });
        parse_options(output)
            .into_iter()
            .filter(|(_, state)| *state == "[enabled]")
            .filter_map(|(name, _)| name.strip_prefix("-f"))
            .filter(|name| !SEMANTIC_OPTION.is_match(name))
            .map(disable_option)
            .collect()
    }

    fn get_level_query(&self) -> Option<&'static [&'static str]> {
        Some(&["-Q", "--help=optimizers", "--help=params"])
    }

    fn get_pass_dump_flags(&self) -> Option<&'static [&'static str]> {
        Some(&["-fdump-passes"])
    }

    /// Each switch disables all numbered instances of its pass.
    fn parse_pass_dump(&self, log: &str) -> Vec<CompilerSwitch> {
        static PASS: LazyLock<Regex> = LazyLock::new(|| {
            compile_pattern(r"(?m)^ *((?:tree|rtl|ipa)-[-a-z_0-9]*?)([0-9]*) +: +ON")
        });
        let mut flags_by_pass = BTreeMap::<String, Vec<String>>::new();
        for (_, [pass, instance]) in PASS.captures_iter(log).map(|captures| captures.extract()) {
            flags_by_pass
                .entry(pass.into())
                .or_default()
                .push(format!("-fdisable-{pass}{instance}"));
        }
        let create_switch = |(pass, args)| CompilerSwitch {
            args,
            purpose: SwitchPurpose::Disables {
                pass,
                back_end: false,
            },
        };
        flags_by_pass.into_iter().map(create_switch).collect()
    }

    fn get_remark_flags(&self) -> &'static [&'static str] {
        &["-fopt-info-optimized"]
    }
}

fn disable_option(name: &str) -> CompilerSwitch {
    let purpose = SwitchPurpose::Disables {
        pass: name.into(),
        back_end: false,
    };
    CompilerSwitch::new(&format!("-fno-{name}"), purpose)
}

/// The code generation flags of `compile`, followed by `-Q` and `help_options`.
fn create_query(compile: &CompileRecord, help_options: &[&str]) -> Vec<String> {
    let prefixes = ["-O", "-f", "-m", "--param"];
    let flags = compile.flags.iter().flatten().map(String::as_str);
    flags
        .filter(|arg| prefixes.iter().any(|prefix| arg.starts_with(prefix)))
        .chain(["-Q"])
        .chain(help_options.iter().copied())
        .map(String::from)
        .collect()
}

/// Parses `gcc -Q --help=...` into the state of each option. The name of an option that takes a
/// value ends with `=`.
fn parse_options(help: &str) -> BTreeMap<&str, &str> {
    help.lines().filter_map(parse_option).collect()
}

fn parse_option(line: &str) -> Option<(&str, &str)> {
    const PARAM_PREFIX: &str = "--param=";
    let (usage, state) = line.split_whitespace().collect_tuple()?;
    let name_start = if usage.starts_with(PARAM_PREFIX) {
        PARAM_PREFIX.len()
    } else {
        0
    };
    let name = match usage[name_start..].find('=') {
        Some(offset) => &usage[..=name_start + offset],
        None => usage,
    };
    let has_state = matches!(state, "[enabled]" | "[disabled]")
        || (name.ends_with('=') && !state.starts_with('['));
    (name.starts_with('-') && has_state).then_some((name, state))
}

/// The flag that sets the option `name` to `state`.
fn format_flag(name: &str, state: &str) -> String {
    match state {
        "[enabled]" => name.into(),
        "[disabled]" => negate_flag(name).unwrap_or_else(|| name.into()),
        value => format!("{name}{value}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_switches(switches: &[CompilerSwitch]) -> Vec<String> {
        switches.iter().map(CompilerSwitch::to_shell_text).collect()
    }

    #[test]
    fn changed_defaults_are_reverted() {
        let good = "  -ftree-slp-vectorize \t[disabled]\n  -fweb \t[enabled]\n  \
                    -fvect-cost-model=[cheap|very-cheap] \tcheap\n  --param=depth=<1,9> \t3\n  \
                    -fsame \t[enabled]\n  -fira-region=[one|all] \t[default]\n";
        let bad = "  -ftree-slp-vectorize \t[enabled]\n  -fweb \t[disabled]\n  \
                   -fvect-cost-model=[cheap|very-cheap] \tvery-cheap\n  --param=depth= \t4\n  \
                   -fsame \t[enabled]\n  -fira-region=[one|all] \tone\n  \
                   -fsigned-zeros \t[enabled]\n";
        let switches = Gcc.diff_defaults(good, bad);
        assert_eq!(
            format_switches(&switches),
            [
                "--param=depth=3",
                "-fno-tree-slp-vectorize",
                "-fvect-cost-model=cheap",
                "-fweb"
            ]
        );
        assert_eq!(
            switches[3].purpose,
            SwitchPurpose::Undoes(vec!["-fno-web".into()])
        );
        assert_eq!(
            format_switches(&Gcc.parse_enabled_options(bad)),
            ["-fno-same", "-fno-tree-slp-vectorize"]
        );
    }

    #[test]
    fn pass_switch_disables_all_instances() {
        let dump = "   *warn  :  ON\n   tree-fre1   :  ON\n   tree-fre3   :  ON\n   \
                    tree-sra  :  OFF\n      rtl-ce1 :  ON\n";
        assert_eq!(
            format_switches(&Gcc.parse_pass_dump(dump)),
            [
                "-fdisable-rtl-ce1",
                "-fdisable-tree-fre1 -fdisable-tree-fre3"
            ]
        );
    }
}
