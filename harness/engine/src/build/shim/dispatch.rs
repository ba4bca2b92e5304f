//! Dispatches one compiler command.

use std::io;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use perfbisect_core::compiler::command_line::{
    CompilerCommand, DriverMode, InputFile, RewriteOptions, RewrittenCommand, SplitCommand,
    ToolRole,
};
use perfbisect_core::compiler::{Language, command_line};
use perfbisect_core::model::{Digest, Env, Flags, Recipe, Toolchain};
use perfbisect_core::text;
use perfbisect_system::process::{Command, ProcessOutput};
use perfbisect_system::{Context, Error, Result, paths};

use super::compile::CompileJob;
use super::{InvocationRecord, ShimPlan, environment, response_files};

/// The directory below the root for the objects of a command such as `gcc a.c b.c -o app`.
pub(crate) const OBJECT_DIRECTORY: &str = ".perfbisect-objects";

/// The shim's state in one working directory of one build. The engine also uses it for the
/// compiles that it starts itself.
pub(crate) struct ShimContext<'a> {
    pub plan: &'a ShimPlan,
    /// The build's environment.
    pub env: &'a Env,
    pub cwd: &'a Path,
    pub run_process: &'a (dyn Fn(&Command) -> Result<ProcessOutput> + Sync),
    /// Flags that override the cell's.
    pub extra_flags: &'a [String],
}

#[expect(clippy::large_enum_variant, reason = "a shim process creates only one")]
pub(crate) enum ShimAction {
    /// The command produces no project code. The real program replaces this process and inherits
    /// its streams.
    Exec(Command),
    Finished(Vec<InvocationRecord>),
}

impl ShimContext<'_> {
    pub(crate) fn dispatch_command(
        &self,
        name: &str,
        role: ToolRole,
        args: &[String],
        read_stdin: impl FnOnce() -> io::Result<String>,
    ) -> Result<ShimAction> {
        let toolchain = self.plan.get_toolchain();
        let exec = |program: &Path, args: &[String]| {
            Ok(ShimAction::Exec(
                self.create_process(toolchain, program, args),
            ))
        };
        if let ToolRole::Archiver(tool) = role {
            let archiver = environment::find_archiver(toolchain, tool);
            return exec(&archiver.unwrap_or_else(|| tool.into()), args);
        }
        let expanded_args = response_files::expand_args(role, args, self.cwd)?;
        let command = CompilerCommand::parse(role, &expanded_args);
        let is_probe = self.is_probe(&command);
        let is_query = command.get_mode() == DriverMode::Query
            || args.iter().any(|arg| arg.starts_with("__cmake_determine"));
        // A query to nvcc concerns the toolkit, even if clang compiles CUDA.
        if is_query
            && role == ToolRole::Nvcc
            && let Some(toolkit) = &toolchain.toolkit
        {
            return match &toolchain.cuda {
                Some(nvcc) if nvcc.family == toolchain.family && nvcc.path.ends_with("nvcc") => {
                    exec(&nvcc.path, &[&nvcc.args, args].concat())
                }
                _ => exec(&toolkit.bin.join("nvcc"), args),
            };
        }
        if is_query || is_probe {
            let rewritten = self.rewrite_command(&command, toolchain, None)?;
            return exec(&rewritten.program, &rewritten.to_args());
        }
        let writes_to_stream = command
            .output
            .as_ref()
            .is_some_and(|path| path == "-" || path.starts_with("/dev/std"));
        if command.get_mode() == DriverMode::Preprocess || writes_to_stream {
            let recipe = self.select_recipe(&command);
            let rewritten =
                self.rewrite_command(&command, &recipe.toolchain, Some(&recipe.flags))?;
            return Ok(ShimAction::Exec(self.create_process(
                &recipe.toolchain,
                &rewritten.program,
                &rewritten.to_args(),
            )));
        }
        let reads_stdin = command.iter_inputs().any(|input| input.path == "-");
        let stdin = if reads_stdin {
            Some(read_stdin()?)
        } else {
            None
        };
        Ok(ShimAction::Finished(self.compile_and_link(
            name,
            &command,
            stdin.as_deref(),
        )?))
    }

    /// Runs `command` as one compile for each source, followed by the link if all of them succeed.
    pub(crate) fn compile_and_link(
        &self,
        name: &str,
        command: &CompilerCommand,
        stdin: Option<&str>,
    ) -> Result<Vec<InvocationRecord>> {
        self.check_output_location(command)?;
        let run_job =
            |command: &CompilerCommand| CompileJob::new(self, name, command, stdin)?.run();
        let has_mixed_toolchains =
            !self.plan.overrides.is_empty() || self.plan.recipes[0].back_end.is_some();
        let is_splittable =
            stdin.is_none() && (has_mixed_toolchains || !command.has_side_outputs());
        let split =
            command.split_by_source(|index, source| self.get_object_path(command, index, source));
        let Some(SplitCommand { compiles, link }) = split.filter(|_| is_splittable) else {
            return Ok(vec![run_job(command)?]);
        };
        if link.is_some() {
            fs_err::create_dir_all(self.plan.root.join(OBJECT_DIRECTORY))?;
        }
        let mut records = super::map_parallel(&compiles, self.plan.core_count, run_job)
            .into_iter()
            .collect::<Result<Vec<_>>>()?;
        if let Some(link) = link
            && records.iter().all(|record| record.failure.is_none())
        {
            records.push(run_job(&link)?);
        }
        Ok(records)
    }

    /// Fails if `command` would write to the user's source directory.
    fn check_output_location(&self, command: &CompilerCommand) -> Result<()> {
        let output = self.resolve_path(&command.get_output_path().unwrap_or_default());
        if let Some(origin) = &self.plan.origin
            && output.starts_with(origin)
            && !output.starts_with(&self.plan.directory)
            && !std::env::temp_dir().starts_with(origin)
        {
            return Err(Error::input(format!(
                "the build left its private copy to write {}: name the files in {} by \
                 relative paths",
                output.display(),
                origin.display()
            )));
        }
        Ok(())
    }

    /// The absolute form of a `path` on the command line.
    pub(super) fn resolve_path(&self, path: &str) -> PathBuf {
        paths::normalize_path(&self.cwd.join(path))
    }

    /// A `path` on the command line, relative to the root if it is in the tree.
    pub(super) fn resolve_from_root(&self, path: &str) -> PathBuf {
        self.plan.make_root_relative(&self.cwd.join(path))
    }

    /// The object for the source at `index` in `command`, relative to the working directory.
    fn get_object_path(
        &self,
        command: &CompilerCommand,
        index: usize,
        source: &InputFile,
    ) -> String {
        let program = self.resolve_from_root(&command.get_output_path().unwrap_or_default());
        let source = self.resolve_from_root(&source.path);
        // A source may be listed twice, and two programs may compile it differently.
        let has_duplicates = !command
            .iter_sources()
            .map(|source| &source.path)
            .all_unique();
        let identity = (
            program.to_string_lossy(),
            source.to_string_lossy(),
            has_duplicates.then_some(index),
        );
        let digest = Digest::from_json(&identity).to_short_hex();
        let stem = source.file_stem().unwrap_or_default().display();
        let path = self
            .plan
            .root
            .join(OBJECT_DIRECTORY)
            .join(format!("{stem}-{}.o", &digest[..8]));
        paths::make_relative(self.cwd, &path).display().to_string()
    }

    /// Whether `command` is a build system's check of the compiler.
    fn is_probe(&self, command: &CompilerCommand) -> bool {
        let output = command.get_output_path();
        let mut paths = command
            .iter_sources()
            .map(|source| &source.path)
            .chain(&output);
        output.as_deref() == Some("/dev/null")
            || paths.any(|path| command_line::is_probe_path(&self.resolve_from_root(path)))
    }

    pub(super) fn select_recipe(&self, command: &CompilerCommand) -> &Recipe {
        let index = command.iter_sources().find_map(|source| {
            self.plan
                .overrides
                .get(&self.resolve_from_root(&source.path))
        });
        &self.plan.recipes[index.copied().unwrap_or(0)]
    }

    /// `flags` is `None` for a query or a compiler check, which gets only its own flags.
    pub(super) fn rewrite_command(
        &self,
        command: &CompilerCommand,
        toolchain: &Toolchain,
        flags: Option<&Flags>,
    ) -> Result<RewrittenCommand> {
        let options = RewriteOptions {
            toolchain,
            flags,
            extra_flags: self.extra_flags,
            arch: self.plan.arch.as_deref(),
            other_toolkits: &self.plan.other_toolkits,
            env: &environment::create_compiler_env(self.env, self.plan, toolchain),
        };
        let mut rewritten = command_line::rewrite_command(command, &options).bad_input()?;
        if flags.is_some() {
            if self.plan.uses_profile {
                self.stabilize_profile_paths(&mut rewritten);
            }
            if self
                .plan
                .prefix_map_toolchains
                .contains(&toolchain.identity)
            {
                self.add_prefix_maps(command, &mut rewritten);
            }
        }
        Ok(rewritten)
    }

    /// Keeps the tree's path out of the names in a profile, so that it applies in another tree.
    fn stabilize_profile_paths(&self, rewritten: &mut RewrittenCommand) {
        let tree = self.plan.get_tree();
        let relative_tree = Path::new(".").join(paths::make_relative(self.cwd, &tree));
        let tree = tree.to_string_lossy();
        rewritten
            .command
            .rebase_paths(&tree, relative_tree.to_string_lossy().trim_end_matches('/'));
        let driver = rewritten.family.get_driver();
        driver.add_profile_path_args(rewritten, &tree, &self.plan.id);
    }

    /// Keeps the tree's path out of `__FILE__` and debug information, so that objects can be
    /// cached.
    fn add_prefix_maps(&self, original: &CompilerCommand, rewritten: &mut RewrittenCommand) {
        let root = &self.plan.root;
        let tree = self.plan.get_tree();
        let tree_text = tree.display().to_string();
        // nvcc passes its host compiler's options through a shell.
        let uses_shell =
            original.compiles_language(Language::Cuda) || original.role == ToolRole::Nvcc;
        if tree_text.contains('=')
            || (uses_shell && text::join_shell_args(&[&tree_text]) != tree_text)
        {
            return;
        }
        if *root != tree {
            let relative_tree = paths::make_relative(root, &tree);
            rewritten.add_host_option(format!(
                "-ffile-prefix-map={tree_text}={}",
                relative_tree.display()
            ));
        }
        rewritten.add_host_option(format!("-ffile-prefix-map={}=.", root.display()));
    }

    pub(super) fn create_process(
        &self,
        toolchain: &Toolchain,
        program: &Path,
        args: &[String],
    ) -> Command {
        let mut env = environment::create_compiler_env(self.env, self.plan, toolchain);
        // `rewrite_command` has already merged the options of these variables into the command
        // line.
        env.retain(|name, _| !command_line::is_flag_variable(name));
        let process = Command::new(program)
            .args(args)
            .cwd(self.cwd)
            .env_clear()
            .envs(env);
        Command {
            image: toolchain.image.clone(),
            ..process
        }
    }
}
