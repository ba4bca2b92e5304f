//! clang's optimization options, and LLVM's passes.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::Clang;
use crate::compiler::optimizer::compile_pattern;
use crate::compiler::{
    CodeTarget, CompilerSwitch, OptimizerControl, PassBisection, PassRun, SwitchPurpose,
    negate_flag, nvcc,
};
use crate::model::CompileRecord;

/// A pass by its name in `opt`, and the flags that disable it.
struct Pass {
    name: &'static str,
    flags: &'static str,
    /// Whether it runs after the optimized IR is complete.
    is_back_end: bool,
}

impl Pass {
    const fn in_middle_end(name: &'static str, flags: &'static str) -> Pass {
        Pass {
            name,
            flags,
            is_back_end: false,
        }
    }

    const fn in_back_end(name: &'static str, flags: &'static str) -> Pass {
        Pass {
            name,
            flags,
            is_back_end: true,
        }
    }

    fn to_switch(&self) -> CompilerSwitch {
        let purpose = SwitchPurpose::Disables {
            pass: self.name.into(),
            back_end: self.is_back_end,
        };
        CompilerSwitch::new(self.flags, purpose)
    }
}

const SHARED_PASSES: &[Pass] = &[
    Pass::in_middle_end("slp-vectorizer", "-fno-slp-vectorize"),
    Pass::in_middle_end("loop-unroll", "-fno-unroll-loops"),
    Pass::in_middle_end("inline", "-fno-inline-functions"),
    Pass::in_back_end("switch-lowering", "-fno-jump-tables"),
    Pass::in_middle_end(
        "simplifycfg",
        "-mllvm -phi-node-folding-threshold=0 -mllvm -two-entry-phi-node-folding-threshold=0",
    ),
    Pass::in_middle_end(
        "simplifycfg",
        "-mllvm -simplifycfg-sink-common=false -mllvm -simplifycfg-hoist-common=false",
    ),
    Pass::in_middle_end("jump-threading", "-mllvm -jump-threading-threshold=0"),
    Pass::in_middle_end("simple-loop-unswitch", "-mllvm -unswitch-threshold=0"),
    Pass::in_middle_end(
        "gvn",
        "-mllvm -enable-pre=false -mllvm -enable-load-pre=false",
    ),
    Pass::in_middle_end("licm", "-mllvm -disable-licm-promotion"),
    Pass::in_back_end("loop-reduce", "-mllvm -disable-lsr"),
    Pass::in_back_end("codegenprepare", "-mllvm -disable-cgp"),
    Pass::in_back_end("machine-sink", "-mllvm -disable-machine-sink"),
];

const HOST_PASSES: &[Pass] = &[
    Pass::in_middle_end("loop-vectorize", "-fno-vectorize"),
    Pass::in_middle_end("vector-combine", "-mllvm -disable-vector-combine"),
    Pass::in_middle_end("loop-idiom", "-mllvm -disable-loop-idiom-all"),
    Pass::in_back_end("x86-cmov-conversion", "-mllvm -x86-cmov-converter=false"),
    Pass::in_back_end("select-optimize", "-mllvm -disable-select-optimize"),
    Pass::in_back_end("early-ifcvt", "-mllvm -disable-early-ifcvt"),
    Pass::in_back_end("machine-combiner", "-mllvm -x86-machine-combiner=false"),
    Pass::in_back_end("machinelicm", "-mllvm -disable-machine-licm"),
    Pass::in_back_end("machine-scheduler", "-mllvm -enable-misched=false"),
    Pass::in_back_end(
        "tailduplication",
        "-mllvm -disable-tail-duplicate -mllvm -disable-early-taildup",
    ),
    Pass::in_back_end("block-placement", "-mllvm -disable-block-placement"),
];

const DEVICE_PASSES: &[Pass] = &[Pass::in_back_end(
    "load-store-vectorizer",
    "-mllvm -disable-nvptx-load-store-vectorizer",
)];

const HOST_TUNINGS: &[&str] = &[
    "-O3",
    "-O2",
    "-funroll-loops",
    "-ffp-contract=off",
    "-mprefer-vector-width=128",
    "-mprefer-vector-width=256",
    "-fno-semantic-interposition",
    "-fno-builtin",
    "-mllvm -inline-threshold=1000",
    "-mllvm -unroll-threshold=1000",
    "-mllvm -force-vector-interleave=1",
    "-mllvm -x86-cmov-converter-force-all",
    "-mllvm -slp-threshold=-10",
];

const DEVICE_TUNINGS: &[&str] = &[
    "-O2",
    "-ffp-contract=off",
    "-mllvm -inline-threshold=10000",
    "-mllvm -unroll-threshold=2000",
];

impl OptimizerControl for Clang {
    fn has_pass_switches(&self) -> bool {
        true
    }

    fn list_pass_switches(&self, target: CodeTarget) -> Vec<CompilerSwitch> {
        let target_passes = match target {
            CodeTarget::Host => HOST_PASSES,
            CodeTarget::Device => DEVICE_PASSES,
        };
        target_passes
            .iter()
            .chain(SHARED_PASSES)
            .map(Pass::to_switch)
            .collect()
    }

    fn list_tuning_switches(&self, target: CodeTarget) -> Vec<CompilerSwitch> {
        match target {
            CodeTarget::Host => HOST_TUNINGS
                .iter()
                .map(CompilerSwitch::from_tuning)
                .collect(),
            CodeTarget::Device => {
                let mut switches =
                    nvcc::list_ptxas_switches("-Xcuda-ptxas", "-Xcuda-ptxas --maxrregcount");
                switches.extend(DEVICE_TUNINGS.iter().map(CompilerSwitch::from_tuning));
                switches
            }
        }
    }

    fn get_device_lto_switch(&self) -> Option<CompilerSwitch> {
        Some(CompilerSwitch::from_tuning("-foffload-lto"))
    }

    fn get_defaults_query(&self, compile: &CompileRecord) -> Option<Vec<String>> {
        Some(
            compile
                .command
                .iter()
                .skip(1)
                .cloned()
                .chain(["-###".into()])
                .collect(),
        )
    }

    /// The switches are `-cc1` options, so the driver rejects some of them.
    fn diff_defaults(&self, good_output: &str, bad_output: &str) -> Vec<CompilerSwitch> {
        let good = parse_first_job_options(good_output);
        let bad = parse_first_job_options(bad_output);
        let added = bad
            .difference(&good)
            .filter_map(|option| Some((find_counterpart(option, &good)?, option.clone())));
        let removed = good
            .difference(&bad)
            .filter_map(|option| Some((option.clone(), find_counterpart(option, &bad)?)));
        let create_switch = |(good_option, bad_option)| CompilerSwitch {
            args: vec![good_option],
            purpose: SwitchPurpose::Undoes(vec![bad_option]),
        };
        added.chain(removed).unique().map(create_switch).collect()
    }

    fn get_pass_bisection(&self) -> Option<&'static dyn PassBisection> {
        Some(&OptBisect)
    }

    fn get_remark_flags(&self) -> &'static [&'static str] {
        &[
            "-Rpass=inline|vectoriz|loop-unroll|loop-idiom|loop-distribute|loop-interchange",
            "-Rpass-missed=inline|loop-vectorize",
            "-Rpass-analysis=loop-vectorize",
        ]
    }

    fn get_independent_loop_pragma(&self) -> &'static str {
        "clang loop vectorize(assume_safety)"
    }
}

/// Parses `clang -###` into the `-f` and `-m` options of the first job, which for CUDA is the
/// device job. Options that contain a path are omitted.
fn parse_first_job_options(listing: &str) -> BTreeSet<String> {
    let job = listing.lines().find(|line| line.contains("\"-cc1\""));
    let args = job.and_then(shlex::split).unwrap_or_default();
    args.into_iter()
        .filter(|arg| (arg.starts_with("-f") || arg.starts_with("-m")) && !arg.contains('/'))
        .collect()
}

/// The option in `others` that has the same name as `option`, or else the negation of `option`.
fn find_counterpart(option: &str, others: &BTreeSet<String>) -> Option<String> {
    let Some((name, _)) = option.split_once('=') else {
        return negate_flag(option);
    };
    let prefix = format!("{name}=");
    let counterpart = others.iter().find(|other| other.starts_with(&prefix));
    Some(
        counterpart
            .cloned()
            .unwrap_or_else(|| format!("{prefix}off")),
    )
}

/// LLVM's `-opt-bisect-limit`.
struct OptBisect;

fn format_llvm_option(option: impl Into<String>) -> Vec<String> {
    vec!["-mllvm".into(), option.into()]
}

impl PassBisection for OptBisect {
    fn get_limit_flags(&self, limit: usize) -> Vec<String> {
        format_llvm_option(format!("-opt-bisect-limit={limit}"))
    }

    fn get_listing_flags(&self) -> Vec<String> {
        format_llvm_option("-opt-bisect-limit=-1")
    }

    fn get_middle_end_listing_flags(&self, target: CodeTarget) -> Vec<String> {
        let mut flags = self.get_listing_flags();
        flags.extend(["-S", "-emit-llvm"].map(String::from));
        if target == CodeTarget::Device {
            flags.push("--cuda-device-only".into());
        }
        flags
    }

    fn get_change_marking_flags(&self, symbols: &[String]) -> Vec<String> {
        let filter = format!("-filter-print-funcs={}", symbols.join(","));
        [
            format_llvm_option("-print-changed=quiet"),
            format_llvm_option(filter),
        ]
        .concat()
    }

    fn parse_pass_runs(&self, log: &str) -> Vec<PassRun> {
        static RUN: LazyLock<Regex> =
            LazyLock::new(|| compile_pattern(r"^BISECT: running pass \(([0-9]+)\) (.*?) on (.*)"));
        let mut runs: Vec<PassRun> = Vec::new();
        for line in log.lines().filter(|line| line.starts_with(['B', '*'])) {
            if let Some(captures) = RUN.captures(line) {
                let (_, [number, pass, unit]) = captures.extract();
                let number = number.parse().unwrap_or(0);
                if number <= runs.len() {
                    break;
                }
                // The legacy pass manager names functions in this form. It runs the back end, and
                // also the middle end before clang 13.
                let function = unit
                    .strip_prefix("function (")
                    .and_then(|rest| rest.strip_suffix(')'));
                let function = function.map(String::from);
                runs.push(PassRun {
                    number,
                    pass: pass.into(),
                    changed: false,
                    function,
                });
            } else if line.starts_with("*** IR Dump After")
                && let Some(last_run) = runs.last_mut()
            {
                last_run.changed = true;
            }
        }
        runs
    }

    /// Supported from clang 22.
    fn get_disable_flags(&self, pass: &str) -> Vec<String> {
        format_llvm_option(format!("-opt-disable={pass}"))
    }

    /// Before version 22, LLVM logs the C++ class of a pass: `LoopVectorizePass` for
    /// `loop-vectorize`.
    fn normalize_pass_name(&self, logged_name: &str) -> String {
        static WORD_BOUNDARY: LazyLock<Regex> =
            LazyLock::new(|| compile_pattern("([a-z0-9])([A-Z])|([A-Z])([A-Z][a-z])"));
        let name = logged_name
            .strip_suffix("Pass")
            .unwrap_or(logged_name)
            .trim();
        let hyphenated = if name.contains([' ', '-']) {
            name.replace(' ', "-")
        } else {
            WORD_BOUNDARY.replace_all(name, "$1$3-$2$4").into_owned()
        };
        match hyphenated.to_lowercase().as_str() {
            "inst-combine" => "instcombine",
            "simplify-cfg" => "simplifycfg",
            "ind-var-simplify" => "indvars",
            "inliner" => "inline",
            name => name,
        }
        .to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changed_defaults_are_reverted() {
        let good = r#" "/bin/clang" "-cc1" "-mframe-pointer=none" "-fno-common" "-fdir=/a""#;
        let bad = r#" "/bin/clang" "-cc1" "-mframe-pointer=all" "-fnew=on" "-fdir=/b""#;
        let switches = Clang.diff_defaults(good, bad);
        assert_eq!(
            switches
                .iter()
                .map(CompilerSwitch::to_shell_text)
                .collect_vec(),
            ["-fnew=off", "-mframe-pointer=none", "-fno-common"]
        );
    }

    #[test]
    fn pass_runs_of_first_job_are_parsed() {
        let log = "BISECT: running pass (1) SROAPass on f\n\
                   *** IR Dump After SROAPass on f ***\ndefine\n\
                   BISECT: running pass (2) X86 LEA Fixup on function (f)\n\
                   BISECT: running pass (1) SROAPass on main\n";
        let runs = OptBisect.parse_pass_runs(log);
        assert_eq!(
            runs.iter()
                .map(|run| (&*run.pass, run.changed, run.function.as_deref()))
                .collect_vec(),
            [
                ("SROAPass", true, None),
                ("X86 LEA Fixup", false, Some("f"))
            ]
        );
    }

    #[test]
    fn pass_name_is_independent_of_llvm_version() {
        let logged_names = [
            "SLPVectorizerPass",
            "slp-vectorizer",
            "InstCombinePass",
            "GVN",
            "X86 cmov Conversion",
        ];
        assert_eq!(
            logged_names.map(|name| OptBisect.normalize_pass_name(name)),
            [
                "slp-vectorizer",
                "slp-vectorizer",
                "instcombine",
                "gvn",
                "x86-cmov-conversion"
            ]
        );
    }
}
