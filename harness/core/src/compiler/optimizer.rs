//! How a family's optimizer is inspected and controlled.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::LazyLock;

use regex::Regex;

use super::CompilerSwitch;
use crate::model::CompileRecord;

pub trait OptimizerControl {
    /// Whether individual passes can be listed or disabled.
    fn has_pass_switches(&self) -> bool {
        false
    }

    /// Switches that disable the passes that most often cause regressions.
    fn list_pass_switches(&self, _target: CodeTarget) -> Vec<CompilerSwitch> {
        Vec::new()
    }

    /// Switches that often restore speed without identifying a cause. None changes the result of a
    /// correct program, except for rounding.
    fn list_tuning_switches(&self, _target: CodeTarget) -> Vec<CompilerSwitch> {
        Vec::new()
    }

    /// The switch that enables LTO for relocatable device code.
    fn get_device_lto_switch(&self) -> Option<CompilerSwitch> {
        None
    }

    /// The arguments with which the program of `compile` prints its effective options, without
    /// compiling.
    fn get_defaults_query(&self, _compile: &CompileRecord) -> Option<Vec<String>> {
        None
    }

    /// Switches that restore the defaults of `good_output` in the compiler of `bad_output`. Both
    /// are results of `get_defaults_query`.
    fn diff_defaults(&self, _good_output: &str, _bad_output: &str) -> Vec<CompilerSwitch> {
        Vec::new()
    }

    /// The arguments with which the program of `compile` prints its enabled optimization options.
    fn get_enabled_options_query(&self, _compile: &CompileRecord) -> Option<Vec<String>> {
        None
    }

    /// A disabling switch for each option in the `output` of `get_enabled_options_query`.
    fn parse_enabled_options(&self, _output: &str) -> Vec<CompilerSwitch> {
        Vec::new()
    }

    /// The arguments, followed by `-O` and `-f` flags, with which the compiler prints the options
    /// that an optimization level implies.
    fn get_level_query(&self) -> Option<&'static [&'static str]> {
        None
    }

    /// The flags with which a compile also lists its passes on standard error.
    fn get_pass_dump_flags(&self) -> Option<&'static [&'static str]> {
        None
    }

    /// A disabling switch for each pass in the `log` of a compile with `get_pass_dump_flags`.
    fn parse_pass_dump(&self, _log: &str) -> Vec<CompilerSwitch> {
        Vec::new()
    }

    fn get_pass_bisection(&self) -> Option<&'static dyn PassBisection> {
        None
    }

    /// The flags that print optimization remarks in a form that [`parse_remarks`] reads.
    fn get_remark_flags(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether the family accepts `-falign-functions` for the code that it generates.
    fn can_align_functions(&self) -> bool {
        true
    }

    /// The pragma that declares the iterations of a loop independent, without `#pragma`.
    fn get_independent_loop_pragma(&self) -> &'static str {
        "GCC ivdep"
    }
}

/// A compiler that numbers its pass runs and can stop after any of them.
pub trait PassBisection {
    /// The flags that skip all optional pass runs after number `limit`.
    fn get_limit_flags(&self, limit: usize) -> Vec<String>;

    /// The flags that log the pass runs of the whole compile.
    fn get_listing_flags(&self) -> Vec<String>;

    /// The flags that log only the pass runs of the middle end.
    fn get_middle_end_listing_flags(&self, target: CodeTarget) -> Vec<String>;

    /// Additional flags that mark the runs that change one of `symbols`. Older releases reject
    /// them.
    fn get_change_marking_flags(&self, symbols: &[String]) -> Vec<String>;

    /// The pass runs of the first job in `log`. For CUDA, that is the device job.
    fn parse_pass_runs(&self, log: &str) -> Vec<PassRun>;

    /// The flags that disable `pass` by its logged name. Older releases reject them, and newer ones
    /// ignore unknown names.
    fn get_disable_flags(&self, pass: &str) -> Vec<String>;

    /// The release-independent form of a logged pass name.
    fn normalize_pass_name(&self, logged_name: &str) -> String;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CodeTarget {
    Host,
    Device,
}

impl CodeTarget {
    pub fn from_is_device(is_device: bool) -> CodeTarget {
        if is_device {
            CodeTarget::Device
        } else {
            CodeTarget::Host
        }
    }
}

/// One run of a pass on one unit of code.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PassRun {
    /// Its position in the compile, starting at 1.
    pub number: usize,
    pub pass: String,
    /// Whether the log marks it as having changed code. Back-end passes are never marked.
    pub changed: bool,
    /// The function on which it ran, if the log names one.
    pub function: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct OptimizationRemark {
    pub file: PathBuf,
    pub line: u32,
    pub text: String,
}

/// Parses the remarks in a compiler's `log`. Costs and serial numbers, which differ between
/// releases, are removed.
pub fn parse_remarks(log: &str) -> BTreeSet<OptimizationRemark> {
    static REMARK: LazyLock<Regex> = LazyLock::new(|| {
        compile_pattern(r"(?m)^([^:\n]+):([0-9]+):[0-9]+: (?:remark|optimized|missed): +(.+)$")
    });
    static NOISE: LazyLock<Regex> = LazyLock::new(|| {
        compile_pattern(concat!(
            r" with \(cost=.*| with cost .*|/[0-9]+| \(header execution count [0-9]+\)",
            r"| \[-Rpass.*|\.p0[.a-z0-9]*|'",
        ))
    });
    let parse_remark = |captures: regex::Captures| {
        Some(OptimizationRemark {
            file: captures[1].into(),
            line: captures[2].parse().ok()?,
            text: NOISE.replace_all(&captures[3], "").into(),
        })
    };
    REMARK.captures_iter(log).filter_map(parse_remark).collect()
}

pub(super) fn compile_pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("constant patterns are valid")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn costs_are_stripped_from_remarks() {
        let log = "a.c:7:5: remark: 'g' inlined into 'f' with (cost=5, threshold=337) at callsite \
                   f:1 [-Rpass=inline]\n    g();\n\
                   a.c:9:3: optimized: basic block part vectorized using 8 byte vectors\n";
        let remarks = parse_remarks(log);
        let remarks: Vec<_> = remarks
            .iter()
            .map(|remark| (remark.line, &*remark.text))
            .collect();
        assert_eq!(
            remarks,
            [
                (7, "g inlined into f"),
                (9, "basic block part vectorized using 8 byte vectors")
            ]
        );
    }
}
