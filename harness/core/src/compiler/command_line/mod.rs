//! Parses and rewrites compiler command lines.
//!
//! A project's arguments are parsed into a [`CompilerCommand`], which [`rewrite_command`] converts
//! for a cell's compiler.

mod command;
pub(super) mod flag;
mod merge;
mod rewrite;
mod role;
pub mod steps;
mod toolkit;
mod translate;

pub(crate) use command::CommandArg;
pub use command::{CompilerCommand, DriverMode, InputFile, SplitCommand, is_probe_path};
pub use flag::Flag;
pub(crate) use flag::group_flags;
use itertools::Itertools;
pub(crate) use rewrite::RewriteError;
pub use rewrite::{RewriteOptions, RewrittenCommand, is_flag_variable, rewrite_command};
pub use role::{ToolRole, list_tool_names};
pub(super) use translate::{is_device_option, translate_for_host};

use crate::model::CompileRecord;
use crate::text::join_shell_args;

/// The flags of `compiles` that can affect code generation, without duplicates, in order of first
/// occurrence.
pub fn list_effective_flags(compiles: &[CompileRecord]) -> Vec<String> {
    compiles
        .iter()
        .flat_map(|compile| &compile.flags)
        .filter(|flag| !flag::is_warning(flag))
        .map(|flag| join_shell_args(flag))
        .unique()
        .collect()
}

#[cfg(test)]
mod tests;
