//! Converts a project's compiler command into the command of a cell's compiler.

use std::path::PathBuf;

use super::command::is_stop_option;
use super::flag::{self, Flag};
use super::translate::FlagTranslator;
use super::{CompilerCommand, DriverMode, ToolRole, merge, toolkit};
use crate::compiler::{DRIVERS, Dialect, Language};
use crate::model::{Compiler, Env, Family, Flags, Toolchain};

/// What a cell applies to every compiler command.
#[derive(Debug, Clone, Copy)]
pub struct RewriteOptions<'a> {
    pub toolchain: &'a Toolchain,
    /// `None` for a build system's compiler check, which gets only its own flags.
    pub flags: Option<&'a Flags>,
    /// Take precedence over `flags`.
    pub extra_flags: &'a [String],
    pub arch: Option<&'a str>,
    /// The roots of CUDA toolkits that the project may reference, besides the standard locations.
    pub other_toolkits: &'a [String],
    /// The compiler's environment, from which it may read additional options.
    pub env: &'a Env,
}

#[derive(Debug, Clone, PartialEq)]
pub struct RewrittenCommand {
    pub program: PathBuf,
    pub family: Family,
    /// The arguments that the compiler needs on every invocation. They precede `command`.
    pub leading_args: Vec<String>,
    /// In the option syntax of the target compiler.
    pub command: CompilerCommand,
    /// The arguments that the compiler needs for linking. They follow `command`.
    pub trailing_args: Vec<String>,
    pub notes: Vec<String>,
}

/// The reason that a cell's toolchain cannot run a command.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RewriteError {
    #[error("the toolchain {toolchain} has no {language} compiler")]
    NoCompiler {
        toolchain: String,
        language: &'static str,
    },
    #[error(
        "CUDA code needs a GPU architecture, and this machine has no GPU: name one, such as \
         `--arch sm_90`"
    )]
    NoArchitecture,
    #[error("{family} has no counterpart of nvcc's `{flag}`")]
    Untranslatable { family: Family, flag: String },
}

impl RewrittenCommand {
    pub fn to_args(&self) -> Vec<String> {
        [
            self.leading_args.as_slice(),
            &self.command.to_args(),
            &self.trailing_args,
        ]
        .concat()
    }

    /// The effective options, excluding those that only name outputs or select the mode.
    pub fn list_flags(&self) -> Vec<Vec<String>> {
        self.command
            .iter_flags()
            .filter(|flag| !is_stop_option(flag) && !flag::is_depfile_option(flag))
            .cloned()
            .collect()
    }

    /// Whether ptxas runs: to compile CUDA sources, or to link their device code.
    pub fn generates_device_code(&self) -> bool {
        let is_cuda_driver = self.family.get_info().needs_host_compiler;
        self.command.compiles_language(Language::Cuda)
            || (is_cuda_driver && self.command.get_mode() == DriverMode::Link)
    }

    /// Passes `option` to the host compiler without listing it among the effective flags.
    pub fn add_host_option(&mut self, option: String) {
        let translated = self.family.get_driver().translate_flag(&[option], false);
        self.leading_args
            .extend(translated.unwrap_or_default().concat());
    }

    /// The same command for C++17, if it specifies an older standard. Thrust and CUB in CUDA 13
    /// reject older ones.
    pub fn upgrade_to_cxx17(&self) -> Option<RewrittenCommand> {
        let options = self.command.iter_flags().map(|flag| &flag[0]);
        let standard = options
            .filter(|option| option.starts_with("-std="))
            .last()?;
        let old_suffixes = ["++98", "++03", "++11", "++14"];
        let prefix = old_suffixes
            .iter()
            .find_map(|suffix| standard.strip_suffix(suffix))?;
        let new_standard = format!("{prefix}++17");
        let mut upgraded = self.clone();
        upgraded.notes.push(format!(
            "{standard} became {new_standard} because the CUDA toolkit's headers require it"
        ));
        upgraded.command = upgraded.command.with_overrides(&[new_standard]);
        Some(upgraded)
    }
}

/// Whether a compiler reads options from the environment variable `name`. [`rewrite_command`]
/// merges them into the command, so the variable must be removed from the compiler's environment.
pub fn is_flag_variable(name: &str) -> bool {
    DRIVERS
        .iter()
        .any(|driver| driver.get_flag_variables().contains(&name))
}

pub fn rewrite_command(
    original: &CompilerCommand,
    options: &RewriteOptions,
) -> Result<RewrittenCommand, RewriteError> {
    let toolchain = options.toolchain;
    // The compiler would apply its flag variables after the cell's flags. As part of the project's
    // command, they are overridden by the cell's flags instead.
    let env_driver = select_compiler(original, toolchain)?.family.get_driver();
    let extended = env_driver.apply_flag_variables(original, options.env);
    let original = extended.as_ref().unwrap_or(original);

    let compiler = select_compiler(original, toolchain)?;
    let driver = compiler.family.get_driver();
    let has_device_code = original.compiles_language(Language::Cuda)
        || (original.role == ToolRole::Nvcc && original.get_mode() == DriverMode::Link);
    let mut command = original.clone();
    // The toolchain determines the host compiler and the toolkit.
    command.retain_flags(|flag| {
        !["-ccbin", "--cuda-path", "--ptxas-path"].contains(&flag::get_name(flag))
    });
    if let Some(toolkit) = &toolchain.toolkit {
        toolkit::redirect_toolkit_paths(&mut command, toolkit, options.other_toolkits);
    }
    let mut cell_flags = collect_cell_flags(&mut command, compiler.family, options);
    cell_flags.retain(|flag| is_applicable(flag, original));
    if has_device_code || driver.get_info().needs_host_compiler {
        select_architecture(&mut command, &mut cell_flags, options.arch)?;
    }

    let mut translator = FlagTranslator {
        family: compiler.family,
        has_device_code,
        notes: Vec::new(),
    };
    if original.role.get_dialect() != driver.get_dialect() {
        command = translator.translate_command(command)?;
    }
    for flag in cell_flags {
        merge::add_flags(&mut command, translator.translate_cell_flag(&flag)?);
    }

    let links = command.get_mode() == DriverMode::Link;
    let mut rewritten = RewrittenCommand {
        program: compiler.path.clone(),
        family: compiler.family,
        leading_args: compiler.args.clone(),
        command,
        trailing_args: if links {
            compiler.link_args.clone()
        } else {
            Vec::new()
        },
        notes: translator.notes,
    };
    driver.add_implicit_args(&mut rewritten, original, options);
    // Precedes the project's library directories, which may contain the system's CUDA libraries.
    if let Some(toolkit) = &toolchain.toolkit
        && links
        && !toolkit.lib.starts_with("/usr/lib")
    {
        rewritten
            .leading_args
            .push(format!("-L{}", toolkit.lib.display()));
    }
    Ok(rewritten)
}

/// Fails if `toolchain` lacks the language: code from a fallback compiler would be attributed to
/// `toolchain`.
fn select_compiler<'a>(
    command: &CompilerCommand,
    toolchain: &'a Toolchain,
) -> Result<&'a Compiler, RewriteError> {
    // If the host compiler also compiles CUDA, nvcc's compiles of C and C++ need no CUDA arguments.
    let is_host_compile = command.get_mode() != DriverMode::Link
        && toolchain
            .cuda
            .as_ref()
            .is_some_and(|cuda| !cuda.family.get_info().needs_host_compiler);
    let (compiler, language) = match command.role {
        _ if command.compiles_language(Language::Cuda) => (&toolchain.cuda, "CUDA"),
        ToolRole::Nvcc if !is_host_compile => (&toolchain.cuda, "CUDA"),
        ToolRole::Nvcc if command.compiles_language(Language::C) => (&toolchain.cc, "C"),
        ToolRole::Nvcc | ToolRole::Cxx => (&toolchain.cxx, "C++"),
        ToolRole::C | ToolRole::Archiver(_) => (&toolchain.cc, "C"),
    };
    compiler.as_ref().ok_or_else(|| RewriteError::NoCompiler {
        toolchain: toolchain.name.clone(),
        language,
    })
}

/// Applies the cell's `remove` list to `command` and to the toolchain's default flags. Returns the
/// flags to add for `family`, in increasing precedence.
fn collect_cell_flags(
    command: &mut CompilerCommand,
    family: Family,
    options: &RewriteOptions,
) -> Vec<Flag> {
    let dialect = if options.toolchain.cuda.is_some() {
        Dialect::Nvcc
    } else {
        Dialect::Gnu
    };
    let mut added_flags = Vec::new();
    if let Some(flags) = options.flags {
        let entries = flag::parse_flags(&flags.remove, dialect);
        let is_retained = |flag: &[String]| {
            !entries
                .iter()
                .any(|entry| merge::matches_remove_entry(entry, flag))
        };
        command.retain_flags(is_retained);
        added_flags = flag::parse_flags(&options.toolchain.flags, dialect);
        added_flags.retain(|flag| is_retained(flag));
        added_flags.extend(flag::parse_flags(&flags.get_added_args(family), dialect));
    }
    added_flags.extend(flag::parse_flags(options.extra_flags, dialect));
    added_flags
}

/// Replaces the GPU architectures in `command` with the one in `cell_flags`, or else with `arch`.
fn select_architecture(
    command: &mut CompilerCommand,
    cell_flags: &mut Vec<Flag>,
    arch: Option<&str>,
) -> Result<(), RewriteError> {
    if cell_flags
        .iter()
        .any(|flag| toolkit::sets_architecture(flag))
    {
        command.retain_flags(|flag| !toolkit::sets_architecture(flag));
    } else if let Some(arch) = arch {
        let mut flags = toolkit::replace_architecture(command, arch);
        flags.append(cell_flags);
        *cell_flags = flags;
    } else if command.compiles_language(Language::Cuda)
        && command.get_mode() != DriverMode::Preprocess
    {
        return Err(RewriteError::NoArchitecture);
    }
    Ok(())
}

/// Whether `flag` is valid for `command`. A cell has one list of flags for all of a project's
/// commands.
fn is_applicable(flag: &[String], command: &CompilerCommand) -> bool {
    match flag[0].strip_prefix("-std=") {
        Some(standard) if standard.contains("++") => {
            command.compiles_language(Language::Cxx) || command.compiles_language(Language::Cuda)
        }
        Some(_) => command.compiles_language(Language::C),
        None => command.get_mode() == DriverMode::Link || !flag::is_link_only(flag),
    }
}
