//! Translates commands and flags between the dialects of compiler drivers.

use super::command::is_stop_option;
use super::flag::{self, Flag, make_flag};
use super::{CommandArg, CompilerCommand, RewriteError, ToolRole};
use crate::compiler::{Dialect, Language};
use crate::model::Family;
use crate::text::join_shell_args;

/// Whether `flag` is an nvcc option that has no meaning for host code.
pub(in crate::compiler) fn is_device_option(flag: &[String]) -> bool {
    flag::is_nvcc_only(flag) && !["-Xcompiler", "-noeh"].contains(&flag::get_name(flag))
}

/// Translates `flag` into the GNU dialect for a compile of host code, dropping device options.
/// `None` if its value has an unterminated quote.
pub(in crate::compiler) fn translate_for_host(flag: &[String]) -> Option<Vec<Flag>> {
    Some(match flag::get_name(flag) {
        "-Xcompiler" => {
            // Commas separate options unless they are escaped.
            let list = flag::get_value(flag).replace(r"\,", "\0");
            let line = list.replace(',', " ").replace('\0', ",");
            flag::parse_flags(&shlex::split(&line)?, Dialect::Gnu)
        }
        "-noeh" => vec![make_flag(["-fno-exceptions"])],
        _ if flag::is_nvcc_only(flag) => Vec::new(),
        _ => vec![flag.to_vec()],
    })
}

/// Translates flags for one invocation of a compiler of `family`.
pub(super) struct FlagTranslator {
    pub family: Family,
    pub has_device_code: bool,
    pub notes: Vec<String>,
}

impl FlagTranslator {
    fn translate_flag(&self, flag: &[String]) -> Result<Vec<Flag>, RewriteError> {
        let translated = self
            .family
            .get_driver()
            .translate_flag(flag, self.has_device_code);
        translated.ok_or_else(|| RewriteError::Untranslatable {
            family: self.family,
            flag: join_shell_args(flag),
        })
    }

    /// Fails rather than omit `flag`: a cell is never built without one of its flags.
    pub(crate) fn translate_cell_flag(
        &mut self,
        flag: &[String],
    ) -> Result<Vec<Flag>, RewriteError> {
        let translated = self.translate_flag(flag)?;
        let is_host_only = |flag: &Flag| flag[0] == "-Xcompiler" && !flag::is_warning(flag);
        if flag[0] != "-Xcompiler" && translated.iter().any(is_host_only) {
            let flag = join_shell_args(flag);
            self.notes.push(format!(
                "{} gives {flag} to the host compiler only",
                self.family
            ));
        }
        Ok(translated)
    }

    /// Translates a project's `command` from another dialect. An untranslatable flag is omitted
    /// with a note, unless it determines the outputs.
    pub(crate) fn translate_command(
        &mut self,
        command: CompilerCommand,
    ) -> Result<CompilerCommand, RewriteError> {
        let (role, cuda_language_name) = match self.family.get_driver().get_dialect() {
            Dialect::Gnu => (ToolRole::Cxx, "cuda"),
            Dialect::Nvcc => (ToolRole::Nvcc, "cu"),
        };
        let mut args = Vec::new();
        for arg in command.args {
            match arg {
                CommandArg::Input(mut input) => {
                    if input.language == Some(Language::Cuda) && input.forced_language.is_some() {
                        input.forced_language = Some(cuda_language_name.into());
                    }
                    args.push(CommandArg::Input(input));
                }
                CommandArg::Flag(flag) => match self.translate_flag(&flag) {
                    Ok(flags) => args.extend(flags.into_iter().map(CommandArg::Flag)),
                    Err(error) if determines_outputs(&flag) => return Err(error),
                    Err(error) => self.notes.push(format!("{error}; it was left out")),
                },
            }
        }
        Ok(CompilerCommand {
            role,
            args,
            output: command.output,
        })
    }
}

fn determines_outputs(flag: &[String]) -> bool {
    is_stop_option(flag) || ["-dlink", "-lib", "-run", "-odir"].contains(&flag::get_name(flag))
}
