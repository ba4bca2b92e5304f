//! Verifies that the variant's toolchain produced a build's outputs, and describes them as an
//! `Artifact`.

mod bypass;
mod foreign_code;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use perfbisect_core::binary::image::LoadedImage;
use perfbisect_core::binary::objects;
use perfbisect_core::compiler::command_line;
use perfbisect_core::cuda::{self, Spills};
use perfbisect_core::model::{Artifact, Binary, BuildFailure, Digest, Variant};

use super::attempt::BuildLog;
use super::workspace::Workspace;
use crate::build::shim::{InvocationRecord, ShimPlan};

/// The programs and shared libraries that a build produced.
#[derive(Default)]
struct LinkedFiles {
    /// Those that the shim linked.
    binaries: Vec<Binary>,
    /// The paths of the others, relative to the root.
    foreign: Vec<PathBuf>,
}

/// `generated` lists the paths that the build wrote, relative to the tree.
pub(super) fn audit_artifact(
    mut build_log: BuildLog,
    plan: &ShimPlan,
    workspace: &Workspace,
    variant: &Variant,
    generated: &[PathBuf],
) -> Result<Artifact, BuildFailure> {
    build_log.records.retain(|record| record.failure.is_none());
    let records = &build_log.records;
    let fingerprints = records
        .iter()
        .flat_map(|record| &record.output_fingerprints)
        .copied()
        .collect();
    let linked_files = inspect_linked_files(records, &fingerprints, plan, generated);
    let project_records = records
        .iter()
        .filter(|record| !record.reads_stdin)
        .collect_vec();
    bypass::check_provenance(
        &build_log,
        &project_records,
        &fingerprints,
        &linked_files,
        variant,
    )?;
    if linked_files.binaries.is_empty() {
        check_link_locations(&project_records)?;
    }

    let foreign_code = foreign_code::list_foreign_code(&project_records, generated);
    let mut notes = project_records
        .iter()
        .flat_map(|record| record.notes.clone())
        .collect_vec();
    let sources: HashSet<_> = project_records
        .iter()
        .flat_map(|record| &record.compile.sources)
        .collect();
    for path in variant
        .overrides
        .keys()
        .filter(|path| !sources.contains(path))
    {
        notes.push(format!("the build did not compile {}", path.display()));
    }
    notes.extend(foreign_code::describe_foreign_code(variant, &foreign_code));
    // A parallel build finishes its compiles in any order.
    let compiles = project_records
        .iter()
        .map(|record| &record.compile)
        .sorted_by_key(|&compile| (compile.links, &compile.sources, &compile.outputs))
        .cloned()
        .collect();
    Ok(Artifact {
        id: workspace.id.clone(),
        variant: variant.clone(),
        root: workspace.root.clone(),
        commit: workspace.commit.clone(),
        compiles,
        binaries: linked_files.binaries,
        foreign: linked_files.foreign,
        foreign_code,
        compile_times: Vec::new(),
        library_dirs: Vec::new(),
        notes: notes.into_iter().unique().collect(),
    })
}

fn inspect_linked_files(
    records: &[InvocationRecord],
    fingerprints: &HashSet<Digest>,
    plan: &ShimPlan,
    generated: &[PathBuf],
) -> LinkedFiles {
    let mut spills = Spills::default();
    for record in records {
        spills.merge(record.spills.clone());
    }
    let tree = plan.get_tree();
    let tree_text = tree.display().to_string();
    let mut linked_files = LinkedFiles::default();
    for relative_path in generated {
        let is_object = relative_path
            .extension()
            .is_some_and(|extension| extension == "o");
        if is_object || command_line::is_probe_path(relative_path) {
            continue;
        }
        let path = tree.join(relative_path);
        let Some(bytes) = read_elf_file(&path) else {
            continue;
        };
        let Some(image) = LoadedImage::read(&bytes, &tree_text).filter(|image| image.linked) else {
            continue;
        };
        let path = plan.make_root_relative(&path);
        if objects::fingerprint_code(&bytes).is_some_and(|digest| fingerprints.contains(&digest)) {
            let mut kernels = cuda::extract_kernels(&bytes);
            spills.apply_to_kernels(&mut kernels);
            linked_files.binaries.push(Binary {
                path,
                digest: image.digest,
                code_size: image.code_size,
                device_code: image.device_code,
                kernels,
            });
        } else {
            linked_files.foreign.push(path);
        }
    }
    linked_files
}

/// Fails if a link wrote its output outside the tree.
fn check_link_locations(records: &[&InvocationRecord]) -> Result<(), BuildFailure> {
    let links = records.iter().filter(|record| record.compile.links);
    let mut outputs = links.filter_map(|record| record.compile.outputs.first());
    match outputs.find(|path| path.is_absolute()) {
        Some(path) => Err(BuildFailure::new(
            format!(
                "the build linked {} outside its private copy, where all cells would share it",
                path.display()
            ),
            "To build a project in another directory, specify it with `dir:`.".into(),
        )),
        None => Ok(()),
    }
}

fn read_elf_file(path: &Path) -> Option<Vec<u8>> {
    path.symlink_metadata().ok().filter(|file| file.is_file())?;
    if !perfbisect_system::files::is_elf_file(path).ok()? {
        return None;
    }
    std::fs::read(path).ok()
}
