//! One compile or link, restored from the cache or run and then cached.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use itertools::Itertools;
use perfbisect_core::compiler::Language;
use perfbisect_core::compiler::command_line::{CompilerCommand, DriverMode, RewrittenCommand};
use perfbisect_core::model::Recipe;
use perfbisect_core::text;
use perfbisect_system::Result;
use perfbisect_system::process::{Command, ProcessOutput};

use super::cache::CacheBucket;
use super::{InvocationRecord, ShimContext, cache_policy, crossed, slots};

/// Longer command lines use a response file. This is well below the kernel's limit.
const MAX_COMMAND_BYTES: usize = 512 << 10;

/// The kernel also counts each argument's pointer and terminator.
const ARGUMENT_OVERHEAD_BYTES: usize = 9;

pub(super) struct CompileJob<'a> {
    pub context: &'a ShimContext<'a>,
    pub recipe: &'a Recipe,
    pub original: &'a CompilerCommand,
    pub rewritten: RewrittenCommand,
    pub stdin: Option<&'a str>,
    program_name: &'a str,
}

/// One execution of the real compiler.
pub(super) struct CompilerRun {
    /// The command that ran. It differs from the job's if the C++ standard was upgraded.
    pub rewritten: RewrittenCommand,
    pub started: SystemTime,
    pub process: ProcessOutput,
    /// The main output comes first. Empty if the compiler failed.
    pub outputs: Vec<CompilerOutputFile>,
}

pub(super) struct CompilerOutputFile {
    pub path: PathBuf,
    pub content: Vec<u8>,
}

impl<'a> CompileJob<'a> {
    pub(super) fn new(
        context: &'a ShimContext,
        program_name: &'a str,
        original: &'a CompilerCommand,
        stdin: Option<&'a str>,
    ) -> Result<CompileJob<'a>> {
        let recipe = context.select_recipe(original);
        let rewritten =
            context.rewrite_command(original, &recipe.toolchain, Some(&recipe.flags))?;
        Ok(CompileJob {
            context,
            recipe,
            original,
            rewritten,
            stdin,
            program_name,
        })
    }

    pub(super) fn run(&self) -> Result<InvocationRecord> {
        let plan = self.context.plan;
        let command = self.create_command(&self.rewritten);
        let key = cache_policy::compute_key(self, &command).filter(|_| plan.use_cache);
        let Some(bucket) = key.map(|key| CacheBucket::new(plan, key)) else {
            return Ok(InvocationRecord::from_run(self, &self.run_uncached()?));
        };
        if let Some(record) = self.restore_cached(&bucket, &command) {
            return Ok(record);
        }
        // A concurrent build may be compiling the same key, so look again once it has finished.
        let _lock = bucket.acquire_lock();
        if let Some(record) = self.restore_cached(&bucket, &command) {
            return Ok(record);
        }
        let run = self.run_uncached()?;
        let record = InvocationRecord::from_run(self, &run);
        if let Some(entry) = cache_policy::create_entry(self, run, &record, &command.env) {
            // A failure to write the cache only costs time.
            bucket.store_entry(&entry).ok();
        }
        Ok(record)
    }

    fn restore_cached(&self, bucket: &CacheBucket, command: &Command) -> Option<InvocationRecord> {
        let mut record = bucket.restore_outputs(&command.env)?;
        record.compile.cached = true;
        record.compile.requested_command = self.get_original_argv();
        Some(record)
    }

    pub(crate) fn get_original_argv(&self) -> Vec<String> {
        [vec![self.program_name.to_owned()], self.original.to_args()].concat()
    }

    pub(super) fn create_command(&self, rewritten: &RewrittenCommand) -> Command {
        let mut args = rewritten.to_args();
        if rewritten.generates_device_code() {
            let flags = rewritten.family.get_driver().get_spill_report_flags();
            args.extend(flags.iter().map(ToString::to_string));
        }
        let mut command =
            self.context
                .create_process(&self.recipe.toolchain, &rewritten.program, &args);
        command.input = self.stdin.map(String::from);
        command
    }

    fn run_uncached(&self) -> Result<CompilerRun> {
        let plan = self.context.plan;
        let slot = slots::acquire_slot(&plan.cache, plan.core_count)?;
        let started = SystemTime::now();
        let mut rewritten = self.rewritten.clone();
        let mut process = self.run_compiler(&rewritten)?;
        if !process.is_success()
            && self.original.compiles_language(Language::Cuda)
            && process.stderr.contains("requires at least C++")
            && let Some(upgraded) = rewritten.upgrade_to_cxx17()
        {
            rewritten = upgraded;
            process = self.run_compiler(&rewritten)?;
        }
        drop(slot);
        process.accesses = process
            .accesses
            .map(|accesses| super::exclude_artifact_directory(accesses, &plan.directory));
        let mut outputs = Vec::new();
        if process.is_success() {
            for path in self.list_output_paths(&process) {
                let content = fs_err::read(&path)?;
                outputs.push(CompilerOutputFile { path, content });
            }
        }
        Ok(CompilerRun {
            rewritten,
            started,
            process,
            outputs,
        })
    }

    /// Runs the compiler with a private `TMPDIR`, whose files are omitted from the trace.
    fn run_compiler(&self, rewritten: &RewrittenCommand) -> Result<ProcessOutput> {
        let plan = self.context.plan;
        let shim_directory = plan.get_shim_directory();
        fs_err::create_dir_all(&shim_directory)?;
        // nvcc fails if `TMPDIR` contains a comma, so a path that needs an alias is avoided.
        let parent = plan
            .alias
            .as_deref()
            .and_then(Path::parent)
            .unwrap_or(&shim_directory);
        let scratch = tempfile::Builder::new().prefix("tmp").tempdir_in(parent)?;
        let mut process = self.run_in_scratch_directory(rewritten, scratch.path())?;
        if let Some(accesses) = &mut process.accesses {
            accesses.retain_paths(|path| !path.starts_with(scratch.path()));
        }
        Ok(process)
    }

    fn run_in_scratch_directory(
        &self,
        rewritten: &RewrittenCommand,
        scratch: &Path,
    ) -> Result<ProcessOutput> {
        let mut command = self
            .create_command(rewritten)
            .env("TMPDIR", scratch)
            .traced();
        if let Some(back_end) = &self.recipe.back_end
            && self.original.get_mode() == DriverMode::Compile
            && let Some(process) =
                crossed::run_crossed(self, rewritten, back_end, &command, scratch)?
        {
            return Ok(process);
        }
        let command_bytes: usize = command
            .args
            .iter()
            .map(|arg| arg.len() + ARGUMENT_OVERHEAD_BYTES)
            .sum();
        if command_bytes > MAX_COMMAND_BYTES {
            let file = scratch.join("arguments");
            fs_err::write(&file, text::join_shell_args(&command.args))?;
            let prefix = rewritten.family.get_driver().get_response_file_prefix();
            command.args = vec![format!("{prefix}{}", file.display())];
        }
        (self.context.run_process)(&command)
    }

    /// The main output, and the other written files that are in the tree or named by a flag. Logs
    /// and caches elsewhere are excluded.
    fn list_output_paths(&self, process: &ProcessOutput) -> Vec<PathBuf> {
        let tree = self.context.plan.get_tree();
        let command = &self.rewritten.command;
        let is_named_in_flags = |path: &Path| {
            let path = path.to_string_lossy();
            command
                .iter_flags()
                .flatten()
                .any(|arg| arg.ends_with(&*path))
        };
        let main_output = command
            .get_output_path()
            .map(|path| self.context.resolve_path(&path));
        let side_outputs = process
            .accesses
            .iter()
            .flat_map(|accesses| &accesses.written)
            .filter(|path| path.starts_with(&tree) || is_named_in_flags(path))
            .cloned();
        main_output
            .into_iter()
            .chain(side_outputs)
            .filter(|path| path.is_file())
            .unique()
            .collect()
    }
}
