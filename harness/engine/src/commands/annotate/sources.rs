//! The workload's source files that a build's compilers read.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use perfbisect_core::annotate::{MAX_FILE_BYTES, ParsedProgram, ProgramFile};
use perfbisect_core::compiler::command_line::CompilerCommand;
use perfbisect_core::compiler::{FileType, Language};
use perfbisect_core::model::Artifact;
use perfbisect_system::Result;
use perfbisect_system::paths::normalize_path;

use crate::build;

pub(super) fn parse_sources(artifact: &Artifact) -> Result<ParsedProgram> {
    // The next build would overwrite generated files, and a patch cannot change them.
    let generated: HashSet<_> = build::list_generated_paths(artifact).into_iter().collect();
    let is_project_source = |path: &Path| {
        let full_path = normalize_path(&artifact.root.join(path));
        path.is_relative()
            && FileType::from_path_ignoring_case(path).is_some_and(FileType::is_code)
            && !generated.contains(&full_path)
            && full_path
                .canonicalize()
                .is_ok_and(|canonical| canonical.starts_with(artifact.get_source_tree()))
            && full_path
                .metadata()
                .is_ok_and(|file| file.len() <= MAX_FILE_BYTES as u64)
    };
    let mut files = BTreeMap::new();
    for compile in &artifact.compiles {
        let is_c =
            CompilerCommand::from_argv(&compile.requested_command).compiles_language(Language::C);
        let inputs = compile.sources.iter().chain(compile.reads.iter().flatten());
        for path in inputs.filter(|path| is_project_source(path)) {
            let file = match files.entry(path) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(ProgramFile {
                    path: path.clone(),
                    bytes: fs_err::read(artifact.root.join(path))?,
                    is_cxx: true,
                    is_compiled: false,
                }),
            };
            file.is_cxx &= !is_c;
            file.is_compiled |= compile.sources.contains(path);
        }
    }
    let toolchain = &artifact.variant.recipe.toolchain;
    Ok(ParsedProgram::parse(
        files.into_values().collect(),
        toolchain.get_host_family(),
    ))
}
