//! Builds a workload that lists `sources` instead of a build command.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use perfbisect_core::compiler::{FileType, Language};
use perfbisect_core::config;
use perfbisect_core::model::{Env, Workload};
use perfbisect_system::{Result, Runtime};

use super::{BuildLog, run_compiler_command};
use crate::build::shim::{self, OBJECT_DIRECTORY, ShimPlan};

/// The compiler that a makefile would call. Each can link the objects of those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SourceCompiler {
    C,
    Cxx,
    Cuda,
}

impl SourceCompiler {
    fn from_source(source: &Path) -> SourceCompiler {
        match FileType::from_path(source).map(|file_type| file_type.language) {
            Some(Language::Cuda) => SourceCompiler::Cuda,
            Some(Language::Cxx) => SourceCompiler::Cxx,
            Some(Language::C | Language::Assembly | Language::Other) | None => SourceCompiler::C,
        }
    }

    fn get_program(self) -> &'static str {
        match self {
            SourceCompiler::C => "cc",
            SourceCompiler::Cxx => "c++",
            SourceCompiler::Cuda => "nvcc",
        }
    }

    fn get_library_args(self) -> &'static [&'static str] {
        match self {
            // Some drivers default to `--as-needed`. Loading an unused library would slow only the
            // programs of the other drivers.
            SourceCompiler::C | SourceCompiler::Cxx => {
                &["-Wl,--push-state,--as-needed,-lm,-lpthread,--pop-state"]
            }
            SourceCompiler::Cuda => &["-lm", "-lpthread"],
        }
    }
}

struct CompileStep {
    compiler: SourceCompiler,
    source: String,
    object: String,
}

impl CompileStep {
    fn new(index: usize, source: &Path) -> CompileStep {
        let mut path = source.display().to_string();
        // The name must not be parsed as an option or a response file.
        if path.starts_with(['-', '@']) {
            path.insert_str(0, "./");
        }
        let stem = source.file_stem().unwrap_or_default().display();
        CompileStep {
            compiler: SourceCompiler::from_source(source),
            source: path,
            object: format!("{OBJECT_DIRECTORY}/{index}-{stem}.o"),
        }
    }
}

pub(super) fn compile_and_link(
    runtime: &Runtime,
    plan: &ShimPlan,
    env: &Env,
    workload: &Workload,
    sources: &[PathBuf],
) -> Result<BuildLog> {
    let run_compiler = |compiler: SourceCompiler, args: &[&str]| {
        let argv = [
            &[compiler.get_program()],
            config::get_default_flags(workload),
            args,
        ]
        .concat();
        let argv = argv.into_iter().map(String::from).collect_vec();
        run_compiler_command(runtime, plan, env, &plan.root, &argv, &[])
    };
    fs_err::create_dir_all(plan.root.join(OBJECT_DIRECTORY))?;
    // A header in `sources` is listed only so that it is copied.
    let steps = sources
        .iter()
        .enumerate()
        .filter(|(_, source)| !FileType::from_path(source).is_some_and(FileType::is_included))
        .map(|(index, source)| CompileStep::new(index, source))
        .collect_vec();
    let results = shim::map_parallel(&steps, plan.core_count, |step| {
        run_compiler(step.compiler, &["-c", &step.source, "-o", &step.object])
    });
    let mut build_log = BuildLog::default();
    for records in results {
        build_log.records.extend(records?);
    }
    if build_log.is_success() {
        let linker = steps
            .iter()
            .map(|step| step.compiler)
            .max()
            .unwrap_or(SourceCompiler::C);
        let mut args = steps.iter().map(|step| step.object.as_str()).collect_vec();
        args.extend(["-o", &workload.name]);
        args.extend(linker.get_library_args());
        build_log.records.extend(run_compiler(linker, &args)?);
    }
    Ok(build_log)
}
