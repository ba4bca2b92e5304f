//! Decides under which key a compile is cached, and whether its result may be cached at all.

use std::path::PathBuf;
use std::time::SystemTime;

use itertools::Itertools;
use object::{Object, ObjectSection};
use perfbisect_core::model::{Digest, DigestBuilder, Env};
use perfbisect_system::files::{self, Dependencies};
use perfbisect_system::process::{Command, FileAccesses};
use regex::bytes::Regex;

use super::cache::{CachedCompile, CachedOutput};
use super::compile::{CompileJob, CompilerRun};
use super::variables::EnvSnapshot;
use super::{InvocationRecord, ShimContext, environment, get_modification_time};

/// Incremented when the meaning of a cache entry changes.
const CACHE_FORMAT_VERSION: &str = "2";

/// The prefixes of sections in which a path has no effect on the running program.
const METADATA_SECTIONS: [&str; 6] = [
    ".debug",
    ".gnu.lto_.opts",
    ".nv_fatbin",
    "__nv_relfatbin",
    ".strtab",
    ".GCC.command.line",
];

/// `None` if a source cannot be read. The compiler then reports the error.
pub(super) fn compute_key(job: &CompileJob, command: &Command) -> Option<Digest> {
    let ShimContext { plan, cwd, .. } = job.context;
    let toolchain = &job.recipe.toolchain;
    let back_end = job
        .recipe
        .back_end
        .as_ref()
        .map(|back_end| (back_end.toolchain.identity, &back_end.flags));
    let variables = environment::select_keyed_variables(&command.env, plan, toolchain);
    let invocation = (
        &command.program,
        &command.args,
        cwd,
        &plan.root,
        &command.input,
        variables,
        back_end,
    );
    let invocation = serde_json::to_string(&invocation)
        .ok()?
        .replace(&plan.id, "");
    // The entry also lists the linker inputs. Including their sizes in the key reduces the number
    // of entries for one key.
    let linker_input_sizes = job
        .original
        .iter_inputs()
        .filter(|input| input.language.is_none())
        .map(|input| Some(cwd.join(&input.path).metadata().ok()?.len()))
        .collect_vec();

    let mut key = DigestBuilder::new();
    key.add_text(CACHE_FORMAT_VERSION)
        .add_digest(toolchain.identity)
        .add_digest(plan.cpu_digest)
        .add_text(&invocation)
        .add_digest(Digest::from_json(&linker_input_sizes));
    for source in job
        .original
        .iter_sources()
        .filter(|source| source.path != "-")
    {
        key.add_digest(files::compute_digest(&cwd.join(&source.path)).ok()?);
    }
    Some(key.finish())
}

/// `None` if `run` failed, could not be traced, or may not be reproducible in another tree.
pub(super) fn create_entry(
    job: &CompileJob,
    run: CompilerRun,
    record: &InvocationRecord,
    env: &Env,
) -> Option<CachedCompile> {
    let plan = job.context.plan;
    let accesses = run.process.accesses.as_ref()?;
    if run.outputs.is_empty() {
        return None;
    }
    let dependencies = Dependencies::from_accesses(accesses, &plan.get_tree()).ok()?;
    // A file modified during the compile may be recorded in a different state than the compiler
    // read.
    let is_modified = |path: &PathBuf| {
        get_modification_time(path)
            .is_some_and(|time| (run.started..SystemTime::now()).contains(&time))
    };
    if accesses.network
        || accesses.read.difference(&accesses.written).any(is_modified)
        || uses_tree_path_macro(job, accesses)
    {
        return None;
    }
    let tree_pattern = Regex::new(&format!("{}/tree", plan.id)).ok()?;
    let mut outputs = Vec::new();
    for output in run.outputs {
        let is_depfile = output
            .path
            .extension()
            .is_some_and(|extension| extension == "d")
            || job
                .original
                .iter_flags()
                .any(|flag| flag[0] == "-MF" && job.context.resolve_path(&flag[1]) == output.path);
        if !is_depfile && embeds_tree_path(&output.content, &tree_pattern) {
            return None;
        }
        outputs.push(CachedOutput::new(&output.path, output.content, is_depfile, plan).ok()?);
    }
    Some(CachedCompile {
        record: record.clone(),
        dependencies,
        variables: EnvSnapshot::capture(plan, env, &job.rewritten.command, accesses),
        outputs,
    })
}

/// Whether a `-D` macro contains the tree's path and the source uses that macro. A compiler may
/// split such a string across instruction immediates, where a search of the output does not find
/// it.
fn uses_tree_path_macro(job: &CompileJob, accesses: &FileAccesses) -> bool {
    let mut path_macros = Vec::new();
    let mut other_values = Vec::new();
    for flag in job.rewritten.command.iter_flags() {
        let definition = flag
            .last()
            .and_then(|arg| arg.strip_prefix("-D")?.split_once('='));
        match definition {
            Some((signature, value)) if value.contains(&job.context.plan.id) => {
                path_macros.push(regex::escape(
                    signature.split('(').next().unwrap_or(signature),
                ));
            }
            Some((_, value)) => other_values.push(value),
            None => {}
        }
    }
    if path_macros.is_empty() {
        return false;
    }
    let Ok(pattern) = Regex::new(&path_macros.join("|")) else {
        return false;
    };
    let is_used_in = |path: &PathBuf| {
        files::is_elf_file(path).is_ok_and(|is_elf| !is_elf)
            && std::fs::read(path).is_ok_and(|text| pattern.is_match(&text))
    };
    job.stdin.is_some()
        || other_values
            .iter()
            .any(|value| pattern.is_match(value.as_bytes()))
        || accesses.read.iter().any(is_used_in)
}

/// Whether `bytes` contains the tree's path where a running program could use it.
fn embeds_tree_path(bytes: &[u8], tree_pattern: &Regex) -> bool {
    if !tree_pattern.is_match(bytes) {
        return false;
    }
    let Ok(file) = object::File::parse(bytes) else {
        return true;
    };
    file.sections().any(|section| {
        let name = section.name().unwrap_or_default();
        !METADATA_SECTIONS
            .iter()
            .any(|prefix| name.starts_with(prefix))
            && section.data().is_ok_and(|data| tree_pattern.is_match(data))
    })
}
