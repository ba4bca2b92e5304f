//! How a family's compilers are invoked.

use super::command_line::{self, CompilerCommand, Flag, RewriteOptions, RewrittenCommand};
use super::{LinkFeature, ToggleFlags};
use crate::model::Env;

pub trait CommandSyntax {
    fn get_dialect(&self) -> Dialect {
        Dialect::Gnu
    }

    /// The family's options in the GNU dialect whose value may be the next argument. The parser
    /// accepts those of all families, since a program name such as `cc` does not identify one.
    fn get_separate_value_options(&self) -> &'static [&'static str] {
        &[]
    }

    /// Translates `flag`, which may be in any dialect, for this family. `None` if it affects the
    /// generated code and the family has no equivalent.
    fn translate_flag(&self, flag: &[String], _has_device_code: bool) -> Option<Vec<Flag>> {
        command_line::translate_for_host(flag)
    }

    /// Adds the arguments that the family needs to behave as the project's `original` command
    /// expects. They do not count as effective flags.
    fn add_implicit_args(
        &self,
        _rewritten: &mut RewrittenCommand,
        _original: &CompilerCommand,
        _options: &RewriteOptions,
    ) {
    }

    /// The environment variables from which the compiler reads additional options.
    fn get_flag_variables(&self) -> &'static [&'static str] {
        &[]
    }

    /// `command` with the options from the flag variables in `env`. `None` if they change nothing.
    fn apply_flag_variables(
        &self,
        _command: &CompilerCommand,
        _env: &Env,
    ) -> Option<CompilerCommand> {
        None
    }

    /// The prefix that turns the path of a response file into an argument.
    fn get_response_file_prefix(&self) -> &'static str {
        "@"
    }

    /// The flags that make ptxas report register spills. They do not affect the code.
    fn get_spill_report_flags(&self) -> &'static [&'static str] {
        &[]
    }

    /// The flags that write the preprocessed device code of a CUDA source.
    fn get_device_preprocess_flags(&self) -> &'static [&'static str] {
        &["-E"]
    }

    /// The flag that adds line information to device code without affecting its optimization.
    fn get_line_info_flag(&self) -> &'static str {
        "-g1"
    }

    /// The flag that lists the driver's steps without running them.
    fn get_dry_run_flag(&self) -> &'static str {
        "-###"
    }

    fn get_stage_split(&self) -> StageSplit {
        StageSplit::None
    }

    /// The family's flags that enable and disable `feature`.
    fn get_toggle_flags(&self, _feature: LinkFeature) -> ToggleFlags {
        ToggleFlags::default()
    }
}

/// The option syntax of a compiler driver.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// That of gcc, which most compilers on Linux accept.
    Gnu,
    Nvcc,
}

/// The intermediate forms at which another toolchain's back end can take over a compile.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StageSplit {
    None,
    /// PTX for device code. Host code is compiled by another family.
    Ptx,
    /// PTX for device code, and optimized LLVM IR for host code.
    PtxAndIr,
}
