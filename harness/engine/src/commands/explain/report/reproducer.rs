//! Selects the files and commands with which the reader rebuilds one endpoint.
//!
//! Culprit files are included as preprocessed source and the rest of the program as object files,
//! so that the reader needs neither the project nor its build system.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use perfbisect_core::binary::objects;
use perfbisect_core::compiler::{FileType, Language};
use perfbisect_core::model::{Artifact, CompileRecord, Endpoint};
use perfbisect_core::report::ReproducerBuild;
use perfbisect_system::Result;

use crate::commands::explain::slow_code::SlowCode;
use crate::executor::RecompileTask;

/// A recompiled object that was a member of a static library.
struct ArchiveMember<'a> {
    archive: &'a Path,
    object: &'a Path,
}

/// `run_inputs` are the files of the endpoint's artifact that a run opens.
pub(super) fn plan_build<'a>(
    slow_code: &SlowCode<'a>,
    endpoint: Endpoint,
    run_inputs: BTreeSet<PathBuf>,
) -> Result<ReproducerBuild<'a>> {
    let artifact = &slow_code.context().artifacts()[endpoint];
    let mut build = ReproducerBuild::new(endpoint, artifact);
    build.add_copied_files(run_inputs);

    // From the last link to the first, since a link may read the output of an earlier one.
    let mut links = Vec::new();
    for link in artifact
        .compiles
        .iter()
        .rev()
        .filter(|compile| compile.links)
    {
        if link
            .outputs
            .iter()
            .any(|output| build.copied_files().contains(output))
        {
            build.add_copied_files(link.reads.iter().flatten().cloned());
            links.push(link);
        }
    }

    let is_archive = |path: &&PathBuf| path.extension().is_some_and(|extension| extension == "a");
    let archives = build
        .copied_files()
        .iter()
        .filter(is_archive)
        .cloned()
        .collect_vec();
    let mut members = Vec::new();
    for compile in artifact.compiles.iter().filter(|compile| !compile.links) {
        let (Some(source), Some(object)) = (compile.sources.first(), compile.outputs.first())
        else {
            continue;
        };
        let is_culprit = !slow_code.has_files() || slow_code.contains_file(source);
        if build.copied_files().contains(object) {
            if is_culprit || !artifact.root.join(object).is_file() {
                add_compile(&mut build, slow_code, artifact, compile)?;
            }
        } else if is_culprit
            && let Some(archive) = find_containing_archive(artifact, &archives, object)
        {
            add_compile(&mut build, slow_code, artifact, compile)?;
            members.push(ArchiveMember { archive, object });
        }
    }

    for link in links.into_iter().rev() {
        let overriding_objects = members
            .iter()
            .filter(|member| {
                link.reads
                    .iter()
                    .flatten()
                    .any(|path| path == member.archive)
            })
            .map(|member| member.object);
        build.add_link(link, &overriding_objects.collect_vec());
    }
    Ok(build)
}

fn add_compile(
    build: &mut ReproducerBuild,
    slow_code: &SlowCode,
    artifact: &Arc<Artifact>,
    compile: &CompileRecord,
) -> Result<()> {
    let context = slow_code.context();
    let source = &compile.sources[0];
    let language = FileType::from_path(source).map(|file_type| file_type.language);
    let is_device = language == Some(Language::Cuda)
        || (context.is_on_device() && slow_code.contains_file(source));

    let mut preprocessed_path = None;
    if context.can_compile() && compile.sources.len() == 1 {
        let flags = if is_device {
            compile.family.get_driver().get_device_preprocess_flags()
        } else {
            &["-E", "-P"]
        };
        if let Ok(preprocessed) = context
            .engine()
            .recompile(RecompileTask::from_artifact(artifact, compile, flags))?
        {
            preprocessed_path = Some(build.add_preprocessed_file(compile, preprocessed.object));
        }
    }
    match preprocessed_path {
        // CUDA is preprocessed separately for the host and the device, so no single preprocessed
        // file represents it.
        Some(path) if !is_device && language != Some(Language::Assembly) => {
            build.add_preprocessed_compile(compile, &path);
        }
        _ => build.add_source_compile(compile),
    }
    Ok(())
}

fn find_containing_archive<'p>(
    artifact: &Artifact,
    archives: &'p [PathBuf],
    object: &Path,
) -> Option<&'p Path> {
    archives.iter().map(PathBuf::as_path).find(|archive| {
        let bytes = std::fs::read(artifact.root.join(archive)).unwrap_or_default();
        objects::has_archive_member(&bytes, object)
    })
}
