//! Detects code that reached a program without passing through the shim.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::PathBuf;

use perfbisect_core::compiler::command_line::ToolRole;
use perfbisect_core::model::{BuildFailure, BuildSteps, Digest, Variant};

use super::LinkedFiles;
use crate::build::attempt::BuildLog;
use crate::build::shim::InvocationRecord;

/// Fails if the build linked an object or a program that the shim did not produce. `fingerprints`
/// are those of all outputs of the shim.
pub(super) fn check_provenance(
    build_log: &BuildLog,
    project_records: &[&InvocationRecord],
    fingerprints: &HashSet<Digest>,
    linked_files: &LinkedFiles,
    variant: &Variant,
) -> Result<(), BuildFailure> {
    let toolchain = &variant.recipe.toolchain.name;
    let violation = if let Some(object) = find_unrecorded_object(project_records, fingerprints) {
        format!("{object} was linked, but {toolchain} did not compile it")
    } else if build_log.records.is_empty() {
        format!("the build never called {toolchain}")
    } else if let ([], [path, ..]) = (&linked_files.binaries[..], &linked_files.foreign[..]) {
        format!("{toolchain} did not link {}", path.display())
    } else {
        return Ok(());
    };
    Err(BuildFailure::new(
        format!("the build bypassed the compiler shim: {violation}"),
        format_advice(build_log, variant),
    ))
}

/// The name of a linked C, C++ or CUDA object whose fingerprint is not in `fingerprints`.
fn find_unrecorded_object<'a>(
    records: &[&'a InvocationRecord],
    fingerprints: &HashSet<Digest>,
) -> Option<&'a str> {
    let sources = records.iter().flat_map(|record| &record.compile.sources);
    let compiled_names: HashSet<_> = sources
        .map(PathBuf::as_path)
        .filter_map(|path| path.file_name())
        .collect();
    // `ld -r` merges objects into one whose fingerprint was not recorded.
    let is_partial_link = |sources: &[String]| {
        sources.len() > 1
            && sources
                .iter()
                .all(|source| compiled_names.contains(OsStr::new(source)))
    };
    records
        .iter()
        .flat_map(|record| &record.linked_objects)
        .filter(|object| object.foreign_symbols.is_none())
        .find(|object| {
            !fingerprints.contains(&object.fingerprint) && !is_partial_link(&object.sources)
        })
        .map(|object| object.name.as_str())
}

fn format_advice(build_log: &BuildLog, variant: &Variant) -> String {
    let mut texts = Vec::new();
    if let BuildSteps::Command(line) = &variant.workload.build {
        texts.push(line);
    }
    if let Some(output) = &build_log.command {
        texts.extend([&output.stdout, &output.stderr]);
    }
    let specific_advice = texts
        .iter()
        .flat_map(|text| text.split([' ', '\n', '=', ';', '"', '\'']))
        .find_map(format_compiler_path_advice);
    specific_advice.unwrap_or_else(|| {
        "perfbisect intercepts compilers that are called by name, such as `gcc` or `$CC`. Check \
         that `build:` compiles the project, names no compiler by its path, and keeps the start \
         of PATH."
            .into()
    })
}

/// `None` unless `path` is that of a compiler outside the shim.
fn format_compiler_path_advice(path: &str) -> Option<String> {
    let (directory, name) = path.rsplit_once('/')?;
    if directory.ends_with("/shim/bin") {
        return None;
    }
    let variable = match ToolRole::from_program_name(name)? {
        ToolRole::C => "CC",
        ToolRole::Cxx => "CXX",
        ToolRole::Nvcc => "NVCC",
        ToolRole::Archiver(_) => return None,
    };
    Some(format!(
        "The build calls {path} by its path. perfbisect intercepts compilers that are called by \
         name, so have it call plain `{name}`: for example, `build: make {variable}={name}`."
    ))
}
