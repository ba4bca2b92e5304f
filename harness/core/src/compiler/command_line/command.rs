//! A parsed compiler command line.

use std::path::Path;

use itertools::Itertools;

use super::flag::{self, Flag, make_flag};
use super::{ToolRole, merge};
use crate::compiler::{Dialect, FileKind, FileType, Language};

#[derive(Debug, Clone, PartialEq)]
pub struct CompilerCommand {
    pub role: ToolRole,
    /// In command-line order, which is significant for the linker.
    pub args: Vec<CommandArg>,
    pub output: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum CommandArg {
    Flag(Flag),
    Input(InputFile),
}

#[derive(Debug, Clone, PartialEq)]
pub struct InputFile {
    /// `-` is standard input.
    pub path: String,
    /// `None` for a linker input.
    pub language: Option<Language>,
    /// The value of the `-x` option that applies to this input.
    pub forced_language: Option<String>,
}

/// A command split into its compiles and its link.
#[derive(Debug, PartialEq)]
pub struct SplitCommand {
    pub compiles: Vec<CompilerCommand>,
    pub link: Option<CompilerCommand>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DriverMode {
    /// A query about the compiler, such as `--version`.
    Query,
    /// Preprocesses or checks the source without generating code.
    Preprocess,
    Compile,
    /// Links, after compiling any sources.
    Link,
}

/// The options that stop the driver before linking, each with the extension of its output. Earlier
/// entries take precedence.
const STOP_OPTIONS: [(&str, &str); 8] = [
    ("-cuda", "ii"),
    ("-ptx", "ptx"),
    ("-optix-ir", "optixir"),
    ("-cubin", "cubin"),
    ("-fatbin", "fatbin"),
    ("--precompile", "pcm"),
    ("-S", "s"),
    ("-c", "o"),
];

pub(super) fn is_stop_option(flag: &[String]) -> bool {
    STOP_OPTIONS.iter().any(|(option, _)| flag[0] == *option)
}

/// Whether `path` belongs to a build system's compiler check rather than to the project.
pub fn is_probe_path(path: &Path) -> bool {
    #[rustfmt::skip]
    const PREFIXES: &[&str] = &[
        "conftest", "__cmake_", "meson-private", ".sconf_temp", ".conf_check_",
    ];
    let components: Vec<_> = path.iter().map(|name| name.to_string_lossy()).collect();
    let has_probe_name = components
        .iter()
        .any(|name| PREFIXES.iter().any(|prefix| name.starts_with(prefix)));
    // A target's objects are in `CMakeFiles/NAME.dir`. Everything else there is internal to CMake.
    let is_cmake_internal = components
        .array_windows()
        .any(|[parent, directory, _]| parent == "CMakeFiles" && !directory.ends_with(".dir"));
    has_probe_name || is_cmake_internal
}

impl InputFile {
    fn new(path: &str, forced_language: Option<String>, role: ToolRole) -> InputFile {
        let file_type = FileType::from_path(path).filter(|file| file.kind != FileKind::Fragment);
        let language = match (&forced_language, file_type.map(|file| file.language)) {
            (Some(name), _) => Some(Language::from_x_option(name)),
            // A C++ driver compiles C files as C++.
            (None, Some(Language::C)) if role == ToolRole::Cxx => Some(Language::Cxx),
            (None, language) => language,
        };
        InputFile {
            path: path.to_owned(),
            language,
            forced_language,
        }
    }

    fn is_header(&self) -> bool {
        match &self.forced_language {
            Some(name) => name.ends_with("-header"),
            None => {
                FileType::from_path(&self.path).is_some_and(|file| file.kind == FileKind::Header)
            }
        }
    }
}

impl CompilerCommand {
    /// Parses the arguments of a program invoked as `role`. Response files must already be
    /// expanded.
    pub fn parse(role: ToolRole, tokens: &[String]) -> CompilerCommand {
        let mut args = Vec::new();
        let mut output = None;
        let mut forced_language = None;
        let mut tokens = tokens.iter().peekable();
        while let Some(token) = tokens.next() {
            if !token.starts_with('-') || token == "-" {
                let input = InputFile::new(token, forced_language.clone(), role);
                args.push(CommandArg::Input(input));
                continue;
            }
            for flag in flag::parse_flag(token, &mut tokens, role.get_dialect()) {
                match flag.as_slice() {
                    [name, path] if name == "-o" => output = Some(path.clone()),
                    [name, language] if name == "-x" && language == "none" => {
                        forced_language = None;
                    }
                    [name, language] if name == "-x" => forced_language = Some(language.clone()),
                    _ => args.push(CommandArg::Flag(flag)),
                }
            }
        }
        // nvcc's `-x` also applies to the inputs before it.
        if role == ToolRole::Nvcc {
            for arg in &mut args {
                if let CommandArg::Input(input) = arg {
                    *input = InputFile::new(&input.path, forced_language.clone(), role);
                }
            }
        }
        CompilerCommand { role, args, output }
    }

    /// Parses `argv`, whose first element is the program. An unknown program is a C compiler.
    pub fn from_argv(argv: &[String]) -> CompilerCommand {
        let role = ToolRole::from_program_name(&argv[0]).unwrap_or(ToolRole::C);
        CompilerCommand::parse(role, &argv[1..])
    }

    /// Arguments that parse back to this command.
    pub fn to_args(&self) -> Vec<String> {
        let mut tokens = Vec::new();
        let mut forced_language = &None;
        for arg in &self.args {
            match arg {
                CommandArg::Flag(flag) => tokens.extend_from_slice(flag),
                CommandArg::Input(input) => {
                    if input.forced_language != *forced_language {
                        tokens.extend(make_flag([
                            "-x",
                            input.forced_language.as_deref().unwrap_or("none"),
                        ]));
                        forced_language = &input.forced_language;
                    }
                    tokens.push(input.path.clone());
                }
            }
        }
        if let Some(output) = &self.output {
            tokens.extend(make_flag(["-o", output]));
        }
        tokens
    }

    pub fn iter_flags(&self) -> impl Iterator<Item = &Flag> {
        self.args.iter().filter_map(|arg| match arg {
            CommandArg::Flag(flag) => Some(flag),
            CommandArg::Input(_) => None,
        })
    }

    pub fn iter_inputs(&self) -> impl Iterator<Item = &InputFile> {
        self.args.iter().filter_map(|arg| match arg {
            CommandArg::Input(input) => Some(input),
            CommandArg::Flag(_) => None,
        })
    }

    pub fn iter_sources(&self) -> impl Iterator<Item = &InputFile> {
        self.iter_inputs().filter(|input| input.language.is_some())
    }

    pub fn compiles_language(&self, language: Language) -> bool {
        self.iter_inputs()
            .any(|input| input.language == Some(language))
    }

    pub(crate) fn has_option(&self, option: &str) -> bool {
        self.iter_flags().any(|flag| flag[0] == option)
    }

    pub(crate) fn retain_flags(&mut self, mut predicate: impl FnMut(&[String]) -> bool) {
        self.args.retain(|arg| match arg {
            CommandArg::Flag(flag) => predicate(flag),
            CommandArg::Input(_) => true,
        });
    }

    /// Replaces the prefix `from` with `to` in the paths of sources, include directories and the
    /// output.
    pub fn rebase_paths(&mut self, from: &str, to: &str) {
        let tokens = self.args.iter_mut().flat_map(|arg| match arg {
            CommandArg::Input(input) => std::slice::from_mut(&mut input.path),
            CommandArg::Flag(flag) if flag[0].starts_with("-I") || flag[0].starts_with("-i") => {
                flag
            }
            CommandArg::Flag(_) => &mut [],
        });
        for token in tokens.chain(&mut self.output) {
            if let Some((option @ ("" | "-I" | "-isystem" | "-iquote"), rest)) =
                token.split_once(from)
            {
                *token = format!("{option}{to}{rest}");
            }
        }
    }

    /// Adds `tokens`, replacing conflicting options. This may change the command's mode.
    pub fn with_overrides(mut self, tokens: &[String]) -> CompilerCommand {
        merge::add_flags(&mut self, flag::parse_flags(tokens, Dialect::Nvcc));
        self
    }

    pub fn get_mode(&self) -> DriverMode {
        let has_files = self.iter_inputs().next().is_some() || self.output.is_some();
        let preprocess_options = ["-E", "-M", "-MM", "-fsyntax-only"];
        if !has_files || self.iter_flags().any(|flag| is_query_option(flag)) {
            DriverMode::Query
        } else if preprocess_options
            .iter()
            .any(|option| self.has_option(option))
        {
            DriverMode::Preprocess
        } else if self.iter_flags().any(|flag| is_stop_option(flag)) || self.precompiles_headers() {
            DriverMode::Compile
        } else {
            DriverMode::Link
        }
    }

    fn precompiles_headers(&self) -> bool {
        self.iter_inputs().next().is_some() && self.iter_inputs().all(InputFile::is_header)
    }

    /// Whether the output is an object file.
    pub fn emits_object(&self) -> bool {
        self.get_output_extension() == Some("o") && !self.precompiles_headers()
    }

    fn get_output_extension(&self) -> Option<&'static str> {
        STOP_OPTIONS
            .iter()
            .find(|(option, _)| self.has_option(option))
            .map(|(_, extension)| *extension)
    }

    /// The output path: the value of `-o`, or else the driver's default.
    pub fn get_output_path(&self) -> Option<String> {
        self.output
            .clone()
            .or_else(|| self.get_default_output_path())
    }

    fn get_default_output_path(&self) -> Option<String> {
        match self.get_mode() {
            DriverMode::Link if self.has_option("-dlink") => Some("a_dlink.o".into()),
            DriverMode::Link => Some("a.out".into()),
            DriverMode::Compile => {
                let source = self.iter_sources().exactly_one().ok()?;
                if source.is_header() {
                    return Some(format!("{}.gch", source.path));
                }
                let stem = Path::new(&source.path).file_stem()?.display();
                Some(format!("{stem}.{}", self.get_output_extension()?))
            }
            DriverMode::Query | DriverMode::Preprocess => None,
        }
    }

    /// Splits the command into one compile for each source and an optional link, so that each
    /// source can be cached and overridden separately. `get_object_path` names the object for a
    /// source index. `None` if there is nothing to split.
    pub fn split_by_source(
        &self,
        get_object_path: impl Fn(usize, &InputFile) -> String,
    ) -> Option<SplitCommand> {
        let links = self.get_mode() == DriverMode::Link;
        let source_count = self.iter_sources().count();
        let needs_split = if links {
            source_count > 0
        } else {
            source_count > 1 && self.output.is_none()
        };
        if !needs_split {
            return None;
        }
        let compile_flags: Vec<_> = self
            .iter_flags()
            .filter(|flag| !flag::is_link_only(flag) && !is_link_kind(flag))
            .cloned()
            .map(CommandArg::Flag)
            .collect();
        let mut compiles = Vec::new();
        let mut link = self.clone();
        for arg in &mut link.args {
            let CommandArg::Input(input) = arg else {
                continue;
            };
            if input.language.is_none() {
                continue;
            }
            let mut compile = CompilerCommand {
                role: self.role,
                args: compile_flags.clone(),
                output: None,
            };
            compile.args.push(CommandArg::Input(input.clone()));
            if links {
                let path = get_object_path(compiles.len(), input);
                compile.args.push(CommandArg::Flag(make_flag(["-c"])));
                compile.output = Some(path.clone());
                *input = InputFile {
                    path,
                    language: None,
                    forced_language: None,
                };
            }
            compiles.push(compile);
        }
        Some(SplitCommand {
            compiles,
            link: links.then_some(link),
        })
    }

    /// Whether the command writes auxiliary files whose names would change if it were split.
    pub fn has_side_outputs(&self) -> bool {
        #[rustfmt::skip]
        const PREFIXES: &[&str] = &[
            "-save-temps", "-keep", "--coverage", "-ftest-coverage", "-fprofile-", "-gsplit-dwarf",
        ];
        self.iter_flags().any(|flag| {
            flag::is_depfile_option(flag)
                || PREFIXES.iter().any(|prefix| flag[0].starts_with(prefix))
        })
    }
}

fn is_query_option(flag: &[String]) -> bool {
    #[rustfmt::skip]
    const PREFIXES: &[&str] = &[
        "--version", "--help", "-print-", "--print-", "-dumpversion", "-dumpmachine", "-###",
    ];
    let option = flag[0].as_str();
    ["-V", "-h", "-dryrun"].contains(&option)
        || PREFIXES.iter().any(|prefix| option.starts_with(prefix))
}

/// nvcc rejects these options in combination with `-c`.
fn is_link_kind(flag: &[String]) -> bool {
    ["-link", "-lib", "-dlink", "-run", "-r"].contains(&flag[0].as_str())
}
