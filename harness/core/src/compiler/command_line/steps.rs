//! The subcommands of a compiler driver, as `nvcc -dryrun` and `clang -###` list them.

use std::path::Path;

use super::ToolRole;
use crate::text::join_shell_args;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DriverStep {
    /// Sets an environment variable for the following steps.
    SetVariable(String, String),
    /// A command line for the shell.
    RunCommand(String),
}

/// Parses the listing of either driver.
pub fn parse_listing(listing: &str) -> Vec<DriverStep> {
    let parse_step = |line: &str| match line.strip_prefix("#$ ") {
        Some(line) => Some(match line.split_once('=') {
            Some((name, value)) if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => {
                DriverStep::SetVariable(name.into(), value.into())
            }
            // nvcc removes files that it may not have created.
            _ if line.starts_with("rm ") => {
                DriverStep::RunCommand(line.replacen("rm ", "rm -f ", 1))
            }
            _ => DriverStep::RunCommand(line.into()),
        }),
        None => line
            .starts_with(" \"")
            .then(|| DriverStep::RunCommand(line.trim().into())),
    };
    listing.lines().filter_map(parse_step).collect()
}

/// nvcc's `listing` with the host compiler replaced by the `g++` in `directory`.
pub fn replace_host_compiler(listing: &str, directory: &Path) -> String {
    let rewrite_line = |line: &str| {
        let (program, rest) = line.strip_prefix("#$ ")?.split_once(" -")?;
        let name = program
            .trim_end_matches('"')
            .rsplit('/')
            .next()?
            .trim_start_matches('"');
        let is_host = !program.contains('=')
            && matches!(
                ToolRole::from_program_name(name)?,
                ToolRole::C | ToolRole::Cxx
            );
        is_host.then(|| format!("#$ \"{}\"/g++ -{rest}", directory.display()))
    };
    listing
        .split_inclusive('\n')
        .map(|line| rewrite_line(line).unwrap_or_else(|| line.into()))
        .collect()
}

/// The encoding of LLVM IR that is passed between releases.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IrFormat {
    /// Readable by the same and all newer releases.
    Bitcode,
    /// The only form that an older release may be able to read.
    Text,
}

/// A step with one input file and one output file, which another toolchain's step can replace.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DriverStage {
    args: Vec<String>,
    input_index: usize,
    output_index: usize,
}

impl DriverStage {
    /// The step that assembles PTX into machine code.
    pub fn from_ptxas_step(step: &DriverStep) -> Option<DriverStage> {
        let args = split_step(step).filter(|args| Path::new(&args[0]).ends_with("ptxas"))?;
        let input_index = args
            .iter()
            .rposition(|arg| arg.ends_with(".ptx") || arg.ends_with(".s"))?;
        DriverStage::new(args, input_index)
    }

    /// The `clang -cc1` step, from source to object.
    pub fn from_clang_step(step: &DriverStep) -> Option<DriverStage> {
        let args = split_step(step).filter(|args| args.get(1).is_some_and(|arg| arg == "-cc1"))?;
        let input_index = args.iter().rposition(|arg| arg == "-x")? + 2;
        DriverStage::new(args, input_index)
    }

    fn new(args: Vec<String>, input_index: usize) -> Option<DriverStage> {
        let output_index = args
            .iter()
            .position(|arg| arg == "-o" || arg == "--output-file")?
            + 1;
        (input_index.max(output_index) < args.len()).then_some(DriverStage {
            args,
            input_index,
            output_index,
        })
    }

    pub fn get_input(&self) -> &str {
        &self.args[self.input_index]
    }

    pub fn get_output(&self) -> &str {
        &self.args[self.output_index]
    }

    /// The same step with other input and output files.
    pub fn with_paths(mut self, input: &str, output: &str) -> DriverStage {
        self.args[self.input_index] = input.into();
        self.args[self.output_index] = output.into();
        self
    }

    /// The same step run by `program`.
    pub fn with_program(mut self, program: &str) -> DriverStage {
        self.args[0] = program.into();
        self
    }

    /// The clang command that stops after the middle end.
    pub fn format_front_end(self, ir_path: &str, format: IrFormat) -> String {
        let input = self.get_input().to_owned();
        let mut args = self.with_paths(&input, ir_path).args;
        for action in args.iter_mut().filter(|arg| *arg == "-emit-obj") {
            *action = match format {
                IrFormat::Bitcode => "-emit-llvm-bc".into(),
                IrFormat::Text => "-emit-llvm".into(),
            };
        }
        join_shell_args(&args)
    }

    /// The clang command that runs only the back end.
    pub fn format_back_end(self, ir_path: &str, output: &str) -> String {
        let language_index = self.input_index - 1;
        let mut args = self.with_paths(ir_path, output).args;
        args[language_index] = "ir".into();
        args.push("-disable-llvm-passes".into());
        // The front-end command has already written the dependency file.
        if let Some(index) = args.iter().position(|arg| arg == "-dependency-file") {
            args.drain(index..(index + 2).min(args.len()));
        }
        join_shell_args(&args)
    }

    pub fn format_command(&self) -> String {
        join_shell_args(&self.args)
    }
}

fn split_step(step: &DriverStep) -> Option<Vec<String>> {
    let DriverStep::RunCommand(line) = step else {
        return None;
    };
    shlex::split(line).filter(|args| !args.is_empty())
}

/// `ptx` with the newest version that ptxas supports, if `stderr` reports an unsupported version.
pub fn lower_ptx_version(ptx: &str, stderr: &str) -> Option<String> {
    let (requested_version, rest) = stderr
        .split_once("Unsupported .version ")?
        .1
        .split_once("; current version is '")?;
    Some(ptx.replacen(
        &format!(".version {requested_version}"),
        &format!(".version {}", rest.split_once('\'')?.0),
        1,
    ))
}
