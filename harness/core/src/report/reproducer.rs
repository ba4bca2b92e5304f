//! One endpoint of a reproducer: the files that it needs, and the shell commands that build it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use itertools::Itertools;

use crate::model::{Artifact, CompileRecord, Compiler, Endpoint};
use crate::text::join_shell_args;

/// All paths are relative to the artifact's root, and all commands run there.
pub struct ReproducerBuild<'a> {
    endpoint: Endpoint,
    artifact: &'a Artifact,
    preprocessed_files: BTreeMap<PathBuf, Vec<u8>>,
    copied_files: BTreeSet<PathBuf>,
    /// The shell variables that name compilers, with their default values.
    compiler_variables: BTreeMap<String, String>,
    commands: Vec<String>,
}

/// A compile's command line, with the compiler replaced by a shell variable.
struct VariableCommand {
    variable: String,
    args: Vec<String>,
}

impl<'a> ReproducerBuild<'a> {
    pub fn new(endpoint: Endpoint, artifact: &'a Artifact) -> Self {
        ReproducerBuild {
            endpoint,
            artifact,
            preprocessed_files: BTreeMap::new(),
            copied_files: BTreeSet::new(),
            compiler_variables: BTreeMap::new(),
            commands: Vec::new(),
        }
    }

    pub fn artifact(&self) -> &'a Artifact {
        self.artifact
    }

    pub fn preprocessed_files(&self) -> &BTreeMap<PathBuf, Vec<u8>> {
        &self.preprocessed_files
    }

    /// The files to copy from the artifact.
    pub fn copied_files(&self) -> &BTreeSet<PathBuf> {
        &self.copied_files
    }

    pub(super) fn commands(&self) -> &[String] {
        &self.commands
    }

    /// The directory of the report that corresponds to the artifact's root: `good` or `bad`, or a
    /// subdirectory if some path starts with `../`.
    pub fn get_directory(&self) -> PathBuf {
        let count_parents = |path: &PathBuf| {
            path.components()
                .take_while(|part| *part == Component::ParentDir)
                .count()
        };
        let paths = self
            .copied_files
            .iter()
            .chain(self.preprocessed_files.keys());
        let depth = paths.map(count_parents).max().unwrap_or(0);
        let subdirectory: PathBuf = self.artifact.root.iter().tail(depth).collect();
        Path::new(self.endpoint.as_str()).join(subdirectory)
    }

    /// The shell variables that the reader may set, with their default values.
    pub(super) fn list_variables(&self) -> Vec<(String, String)> {
        let mut variables = Vec::from_iter(self.compiler_variables.clone());
        variables.push((self.get_variable_name("FLAGS"), String::new()));
        variables
    }

    pub fn add_copied_files(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        self.copied_files.extend(paths);
    }

    /// Includes the preprocessed `text` of the source of `compile`, and returns its path.
    pub fn add_preprocessed_file(&mut self, compile: &CompileRecord, text: Vec<u8>) -> PathBuf {
        let source = &compile.sources[0];
        let is_forced_cxx = compile
            .requested_command
            .windows(2)
            .any(|args| args == ["-x", "c++"]);
        let is_c = source.extension().is_some_and(|extension| extension == "c") && !is_forced_cxx;
        let path = source.with_added_extension(if is_c { "i" } else { "ii" });
        self.preprocessed_files.insert(path.clone(), text);
        path
    }

    /// Adds a command that builds the object of `compile` from `preprocessed_path`.
    pub fn add_preprocessed_compile(&mut self, compile: &CompileRecord, preprocessed_path: &Path) {
        let variable = self.extract_compiler_variable(compile).variable;
        let code_flags = compile
            .flags
            .iter()
            .filter(|flag| !is_preprocessor_flag(flag));
        let flags = self.quote_args(&code_flags.flatten().cloned().collect_vec());
        let user_flags = self.get_variable_name("FLAGS");
        let input = quote_rooted_path(preprocessed_path);
        let output = quote_rooted_path(&compile.outputs[0]);
        self.add_step(
            compile,
            format!("${variable} {flags} ${user_flags} -w -c {input} -o {output}"),
        );
    }

    /// Adds the original command of `compile`, and the files that it read.
    pub fn add_source_compile(&mut self, compile: &CompileRecord) {
        let inputs = compile
            .reads
            .iter()
            .flatten()
            .chain(compile.sources.first());
        self.add_copied_files(inputs.cloned());
        self.add_original_command(compile, &[]);
    }

    /// Adds the original command of `link`. `overriding_objects` are listed first, so that they
    /// replace the members of the same name in its archives.
    pub fn add_link(&mut self, link: &CompileRecord, overriding_objects: &[&Path]) {
        self.add_original_command(link, overriding_objects);
    }

    /// Adds a command that creates the file at `path`, unless the reader has supplied it.
    pub fn add_file_substitute(&mut self, path: &Path, content: &str) {
        let path = Path::new(".").join(path);
        let directory = quote_path(path.parent().unwrap_or(&path));
        let path = quote_path(&path);
        let content = join_shell_args(&[content]);
        self.commands.push(format!(
            "mkdir -p {directory}; [ -e {path} ] || printf '%s\\n' {content} >{path}"
        ));
    }

    fn add_original_command(&mut self, compile: &CompileRecord, first_inputs: &[&Path]) {
        let VariableCommand { variable, args } = self.extract_compiler_variable(compile);
        let inputs = first_inputs
            .iter()
            .map(|path| quote_rooted_path(path) + " ")
            .join("");
        let args = self.quote_args(&args);
        let user_flags = self.get_variable_name("FLAGS");
        self.add_step(compile, format!("${variable} {inputs}{args} ${user_flags}"));
    }

    /// Adds the shell `line` that replaces `compile`. Its outputs are then no longer copied.
    fn add_step(&mut self, compile: &CompileRecord, line: String) {
        let directories = compile
            .outputs
            .iter()
            .filter_map(|output| output.parent())
            .chain([compile.cwd.as_path()])
            .map(Path::to_string_lossy)
            .filter(|directory| !matches!(&**directory, "" | "."))
            .unique()
            .collect_vec();
        if !directories.is_empty() {
            self.commands
                .push(format!("mkdir -p -- {}", join_shell_args(&directories)));
        }
        self.commands.push(match &*compile.cwd.to_string_lossy() {
            "" | "." => line,
            cwd => format!("(cd -- {} && {line})", join_shell_args(&[cwd])),
        });
        self.copied_files
            .retain(|path| !compile.outputs.contains(path));
    }

    /// Defines a shell variable for the compiler of `compile`. The toolchain's fixed arguments go
    /// into the variable, so that the reader can substitute another compiler.
    fn extract_compiler_variable(&mut self, compile: &CompileRecord) -> VariableCommand {
        let mut value = vec![compile.command[0].clone()];
        let mut args = compile.command[1..].to_vec();
        let mut role = "TOOL";
        if let Some((compiler_role, compiler)) = find_compiler(self.artifact, compile) {
            role = compiler_role;
            if let Some(start) = find_subsequence(&args, &compiler.args) {
                value.extend(args.drain(start..start + compiler.args.len()));
            }
        }
        args.retain(|arg| !arg.contains("-ffile-prefix-map="));
        let variable = self.get_variable_name(role);
        self.compiler_variables
            .insert(variable.clone(), value.join(" "));
        VariableCommand { variable, args }
    }

    /// Such as `GOOD_CC`.
    fn get_variable_name(&self, suffix: &str) -> String {
        format!("{}_{suffix}", self.endpoint.as_str().to_uppercase())
    }

    /// Quotes `args` for a shell, replacing the artifact's root with `$root`.
    fn quote_args(&self, args: &[String]) -> String {
        let root = self.artifact.root.to_string_lossy();
        let quote_part = |part: &str| match part {
            "" => String::new(),
            _ => join_shell_args(&[part]),
        };
        let quote_arg = |arg: &String| match arg.as_str() {
            "" => "''".into(),
            _ => arg.split(&*root).map(quote_part).join("\"$root\""),
        };
        args.iter().map(quote_arg).join(" ")
    }
}

/// The toolchain's compiler that ran `compile`, with the name of its role. Of several with the same
/// program, the one with the most fixed arguments.
fn find_compiler<'a>(
    artifact: &'a Artifact,
    compile: &CompileRecord,
) -> Option<(&'static str, &'a Compiler)> {
    let toolchain = &artifact.variant.recipe.toolchain;
    let (program, args) = compile.command.split_first()?;
    [
        ("CC", &toolchain.cc),
        ("CXX", &toolchain.cxx),
        ("CUDA", &toolchain.cuda),
    ]
    .into_iter()
    .filter_map(|(role, compiler)| Some((role, compiler.as_ref()?)))
    .filter(|(_, compiler)| compiler.path == Path::new(program))
    .filter(|(_, compiler)| find_subsequence(args, &compiler.args).is_some())
    .max_by_key(|(_, compiler)| compiler.args.len())
}

fn find_subsequence(args: &[String], subsequence: &[String]) -> Option<usize> {
    (0..=args.len()).find(|&start| args[start..].starts_with(subsequence))
}

pub(super) fn quote_path(path: &Path) -> String {
    join_shell_args(&[path.to_string_lossy()])
}

fn quote_rooted_path(path: &Path) -> String {
    format!("\"$root\"/{}", quote_path(path))
}

/// Whether preprocessing has consumed `flag`. Options are matched by their exact names, and any
/// other is kept, since it may change the code: `-xHost`, `-ipo` and `-Mvect` only begin like `-x`,
/// `-include` and `-M`.
fn is_preprocessor_flag(flag: &[String]) -> bool {
    const WITHOUT_VALUE: [&str; 4] = ["-c", "-MD", "-MMD", "-MP"];
    const WITH_VALUE: [&str; 15] = [
        "-D",
        "-U",
        "-I",
        "-MF",
        "-MT",
        "-MQ",
        "-MJ",
        "-include",
        "-imacros",
        "-isystem",
        "-iquote",
        "-idirafter",
        "-Wp,",
        "-Xpreprocessor",
        "--include",
    ];
    const LANGUAGES: [&str; 3] = ["c", "c++", "none"];
    match flag {
        [option, language] if option == "-x" => LANGUAGES.contains(&language.as_str()),
        [option, ..] => {
            WITHOUT_VALUE.contains(&option.as_str())
                || WITH_VALUE.iter().any(|name| option.starts_with(name))
        }
        [] => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_preprocessor_flags_are_dropped() {
        let line = "-xHost -ipo -inline-level=2 -Mvect -Wa,-O2 -cl-fast-relaxed-math \
             -Wno-error=implicit-int -DN=1 -Iinclude -isystem /opt -include a.h -MD -MF a.d \
             -Wp,-DX -x c";
        let flags = crate::compiler::command_line::group_flags(line.split_whitespace());
        let remaining = flags
            .iter()
            .filter(|flag| !is_preprocessor_flag(flag))
            .flatten()
            .join(" ");
        assert_eq!(
            remaining,
            "-xHost -ipo -inline-level=2 -Mvect -Wa,-O2 -cl-fast-relaxed-math \
             -Wno-error=implicit-int"
        );
    }
}
