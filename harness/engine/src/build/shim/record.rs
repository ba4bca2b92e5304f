//! The shim's record of one compile or link.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use perfbisect_core::binary::objects::{self, LinkedObject};
use perfbisect_core::compiler::command_line::DriverMode;
use perfbisect_core::compiler::{FileType, Language};
use perfbisect_core::cuda::Spills;
use perfbisect_core::model::{CompileRecord, Digest};
use perfbisect_system::process::Termination;
use serde::{Deserialize, Serialize};

use super::compile::{CompileJob, CompilerOutputFile, CompilerRun};
use super::get_modification_time;
use super::linked::LinkInputs;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct InvocationRecord {
    pub compile: CompileRecord,
    /// The source came from standard input, as in a makefile's compiler check. Such a compile is
    /// not part of the project.
    #[serde(rename = "piped")]
    pub reads_stdin: bool,
    #[serde(rename = "failed")]
    pub failure: Option<CompileFailure>,
    pub stdout: String,
    pub stderr: String,
    pub notes: Vec<String>,
    pub spills: Spills,
    /// The fingerprints of the objects and programs that it produced.
    #[serde(rename = "made")]
    pub output_fingerprints: Vec<Digest>,
    /// The compiled objects that it linked, other than the system's.
    #[serde(rename = "used")]
    pub linked_objects: Vec<LinkedObject>,
    /// The libraries from outside the tree that it linked, other than the runtime's.
    pub libraries: Vec<String>,
    /// The code symbols of its object, if its source is assembly.
    pub assembled_symbols: Vec<String>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct CompileFailure {
    pub code: u8,
    /// The compile read no generated file and missed no file, so another build order would not
    /// help.
    #[serde(rename = "certain")]
    pub is_deterministic: bool,
}

impl InvocationRecord {
    pub(super) fn from_run(job: &CompileJob, run: &CompilerRun) -> InvocationRecord {
        let CompilerRun {
            rewritten,
            process,
            outputs,
            ..
        } = run;
        let (spills, filtered_stderr) = Spills::extract_from_diagnostics(&process.stderr);
        let requests_spill_report = rewritten
            .command
            .iter_flags()
            .any(|flag| flag[0] == "-res-usage" || flag.get(1).is_some_and(|value| value == "-v"));
        let mut record = InvocationRecord {
            compile: describe_compile(job, run),
            reads_stdin: job.stdin.is_some(),
            failure: None,
            stdout: process.stdout.clone(),
            stderr: if requests_spill_report {
                process.stderr.clone()
            } else {
                filtered_stderr
            },
            notes: rewritten.notes.clone(),
            spills,
            output_fingerprints: fingerprint_outputs(outputs),
            linked_objects: Vec::new(),
            libraries: Vec::new(),
            assembled_symbols: Vec::new(),
        };
        if record.compile.links {
            record.add_link_inputs(job, run);
        } else {
            record.assembled_symbols = list_assembled_symbols(job, outputs);
        }
        if !process.is_success() {
            record.add_failure(job, run);
        }
        record
    }

    fn add_link_inputs(&mut self, job: &CompileJob, run: &CompilerRun) {
        let plan = job.context.plan;
        let read_paths = run
            .process
            .accesses
            .iter()
            .flat_map(|accesses| &accesses.read)
            .collect_vec();
        let inputs =
            LinkInputs::from_command(job.original, job.context.cwd, &plan.get_tree(), &read_paths);
        for path in inputs.project_files {
            if run.outputs.iter().all(|output| output.path != path) {
                let content = std::fs::read(&path).unwrap_or_default();
                self.linked_objects.extend(objects::list_linked_objects(
                    &plan.make_root_relative(&path),
                    &content,
                ));
            }
        }
        self.libraries = inputs
            .libraries
            .iter()
            .map(|path| path.display().to_string())
            .collect();
    }

    fn add_failure(&mut self, job: &CompileJob, run: &CompilerRun) {
        let termination = &run.process.termination;
        let Termination::Exited(code) = *termination else {
            self.stderr += &format!("{} {termination}\n", run.rewritten.program.display());
            self.failure = Some(CompileFailure {
                code: 1,
                is_deterministic: false,
            });
            return;
        };
        let plan = job.context.plan;
        let tree = plan.get_tree();
        // The shim's links are created immediately before the build command starts.
        let build_start = get_modification_time(&plan.get_shim_directory().join("bin"));
        let is_generated =
            |path: &PathBuf| path.starts_with(&tree) && get_modification_time(path) >= build_start;
        let may_read_generated_file = run
            .process
            .accesses
            .as_ref()
            .is_none_or(|accesses| accesses.read.iter().any(is_generated));
        let has_missing_file = ["No such file", "not found", "no such file"]
            .iter()
            .any(|marker| self.stderr.contains(marker));
        self.failure = Some(CompileFailure {
            code: code as u8,
            is_deterministic: !self.compile.links && !has_missing_file && !may_read_generated_file,
        });
    }
}

fn describe_compile(job: &CompileJob, run: &CompilerRun) -> CompileRecord {
    let context = job.context;
    let plan = context.plan;
    let tree = plan.get_tree();
    let root = plan.root.display().to_string();
    let command = job.create_command(&run.rewritten);
    let mut flags = run.rewritten.list_flags();
    for arg in flags.iter_mut().flatten() {
        *arg = arg.replace(&root, ".");
    }
    // JSON cannot represent a path that is not UTF-8. The whole list is then unknown.
    let reads = run.process.accesses.as_ref().and_then(|accesses| {
        accesses
            .read
            .iter()
            .filter(|path| path.starts_with(&tree))
            .map(|path| path.to_str().map(|_| plan.make_root_relative(path)))
            .collect()
    });
    CompileRecord {
        cwd: plan.make_root_relative(context.cwd),
        requested_command: job.get_original_argv(),
        command: [vec![command.program], command.args].concat(),
        family: run.rewritten.family,
        flags,
        sources: job
            .original
            .iter_sources()
            .map(|source| context.resolve_from_root(&source.path))
            .collect(),
        reads,
        outputs: run
            .outputs
            .iter()
            .map(|output| plan.make_root_relative(&output.path))
            .collect(),
        links: job.original.get_mode() == DriverMode::Link,
        seconds: run.process.cpu_seconds,
        cached: false,
    }
}

fn fingerprint_outputs(outputs: &[CompilerOutputFile]) -> Vec<Digest> {
    let files = outputs
        .iter()
        .filter_map(|output| objects::fingerprint_code(&output.content));
    // `nvcc -lib` produces an archive.
    let archive_members = outputs
        .iter()
        .flat_map(|output| objects::list_linked_objects(Path::new(""), &output.content))
        .map(|object| object.fingerprint);
    files.chain(archive_members).unique().collect()
}

fn list_assembled_symbols(job: &CompileJob, outputs: &[CompilerOutputFile]) -> Vec<String> {
    let mut file_types = job
        .original
        .iter_sources()
        .filter_map(|source| FileType::from_path(&source.path));
    if file_types.any(|file_type| file_type.language == Language::Assembly)
        && let Some(output) = outputs.first()
        && let Ok(object) = object::File::parse(output.content.as_slice())
    {
        return objects::list_code_symbols(&object)
            .into_iter()
            .map(|(_, name)| name)
            .collect();
    }
    Vec::new()
}
