//! Removes from a baseline the untracked inputs that its run does not require: those are a part of
//! the change.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use perfbisect_core::model::{Artifact, Axis, BuildResult, Verdict};
use perfbisect_system::paths::{make_relative, normalize_path};
use perfbisect_system::{Result, git};
use walkdir::WalkDir;

use crate::compare::{CounterSelection, PairIndices, SamplingOptions};
use crate::measure::{TracedRun, WorkloadCommand};
use crate::{Engine, build};

/// Each tested input costs a build from the cache and a comparison.
const MAX_TESTED_INPUTS: usize = 8;

/// Replaces each pair's baseline in `builds` by one that has only the untracked inputs that it
/// requires.
pub(super) fn minimize_inputs(
    engine: &Engine,
    builds: &mut [BuildResult],
    pairs: &[PairIndices],
    sampling: &SamplingOptions,
) -> Result<()> {
    let sampling = SamplingOptions {
        counters: CounterSelection::None,
        callgrind: false,
        ..sampling.clone()
    };
    for pair in pairs {
        let (Ok(baseline), Ok(candidate)) = (&builds[pair.baseline], &builds[pair.candidate])
        else {
            continue;
        };
        // Two revisions get the same untracked files, so none is a part of the change.
        if candidate.commit.is_none() {
            builds[pair.baseline] = Ok(minimize_baseline(
                engine,
                baseline.clone(),
                candidate,
                &sampling,
            )?);
        }
    }
    Ok(())
}

fn minimize_baseline(
    engine: &Engine,
    mut baseline: Arc<Artifact>,
    candidate: &Arc<Artifact>,
    sampling: &SamplingOptions,
) -> Result<Arc<Artifact>> {
    let inputs = list_untracked_inputs(engine, &baseline, candidate)?;
    // Usually none is required, which one comparison shows.
    if inputs.len() > 1
        && let Some(smaller) = build_without(engine, &baseline, candidate, &inputs, sampling)?
    {
        return Ok(smaller);
    }
    let mut required_inputs = Vec::new();
    for (index, input) in inputs.iter().enumerate() {
        if index < MAX_TESTED_INPUTS
            && let Some(smaller) = build_without(
                engine,
                &baseline,
                candidate,
                &inputs[index..=index],
                sampling,
            )?
        {
            baseline = smaller;
        } else {
            required_inputs.push(input.display());
        }
    }
    if !required_inputs.is_empty() {
        let names = required_inputs.iter().take(MAX_TESTED_INPUTS).join(", ");
        let note = format!("the revision's run got these untracked files: {names}");
        Arc::make_mut(&mut baseline).notes.push(note);
    }
    Ok(baseline)
}

/// `baseline` without `inputs`, if that still builds, runs and gives the output of `candidate`.
fn build_without(
    engine: &Engine,
    baseline: &Artifact,
    candidate: &Arc<Artifact>,
    inputs: &[PathBuf],
    sampling: &SamplingOptions,
) -> Result<Option<Arc<Artifact>>> {
    let mut variant = baseline.variant.clone();
    variant
        .source
        .edits
        .extend(inputs.iter().map(|input| (input.clone(), None)));
    let Ok(smaller) = engine.build(&variant)? else {
        return Ok(None);
    };
    let measured = engine.measure_artifacts(
        &[smaller.clone(), candidate.clone()],
        &[PairIndices::new(0, 1, Axis::Revision)],
        sampling,
    )?;
    let mut rows = measured.comparisons.iter().flatten();
    let is_broken = rows.any(|row| matches!(row.verdict, Verdict::Failed | Verdict::WrongOutput));
    Ok((!is_broken).then_some(smaller))
}

/// The files that the run of `baseline` uses and that may belong to the change: git does not ignore
/// them, or the build of `candidate` generates them. Each is given as its topmost untracked
/// directory, relative to the root.
fn list_untracked_inputs(
    engine: &Engine,
    baseline: &Arc<Artifact>,
    candidate: &Artifact,
) -> Result<Vec<PathBuf>> {
    let repo = git::open(engine, &baseline.variant.workload.origin)?;
    let (Some(working_tree), Some(commit)) = (repo.repo.workdir(), &baseline.commit) else {
        return Ok(Vec::new());
    };
    let tree = repo.resolve_commit(commit)?.tree()?;
    let list_generated = |artifact: &Artifact| {
        build::list_generated_paths(artifact)
            .iter()
            .map(|path| make_relative(&artifact.root, path))
            .collect::<HashSet<_>>()
    };
    let baseline_generated = list_generated(baseline);
    let candidate_generated = list_generated(candidate);
    let find_untracked_parent = |file: &Path| {
        let input = make_relative(&baseline.root, file);
        let path = normalize_path(&repo.prefix.join(&input));
        let is_uncommitted = |path: &&Path| *path != Path::new("") && tree.get_path(path).is_err();
        let uncommitted = path.ancestors().take_while(is_uncommitted).last()?;
        // Behind a committed link or in a submodule, the commit's tree ends above the file.
        let parent = uncommitted
            .parent()
            .and_then(|parent| tree.get_path(parent).ok());
        let is_untracked = parent
            .is_none_or(|parent| parent.kind() == Some(git2::ObjectType::Tree))
            && !baseline_generated.contains(&input)
            && working_tree.join(&path).exists()
            && (candidate_generated.contains(&input)
                || !repo.repo.is_path_ignored(&path).unwrap_or(false));
        is_untracked.then(|| make_relative(&repo.prefix, uncommitted))
    };
    let entries = WalkDir::new(baseline.get_source_tree())
        .into_iter()
        .flatten()
        .filter(|entry| !entry.file_type().is_dir());
    let mut files = entries
        .map(walkdir::DirEntry::into_path)
        .filter(|file| find_untracked_parent(file).is_some())
        .collect_vec();
    if files.is_empty() {
        return Ok(Vec::new());
    }
    // This stores the traced run, unless the run fails.
    engine.capture_output(baseline.clone(), 0, false)?.ok();
    // Without a complete trace, any of them may be an input.
    if let Some(traced_run) = TracedRun::load(engine, baseline, &WorkloadCommand::new(baseline))? {
        let used_paths = traced_run.list_used_paths(baseline.get_source_tree());
        let listed = traced_run.list_enumerated_directories(baseline.get_source_tree());
        files.retain(|file| {
            used_paths.contains(file) || file.parent().is_some_and(|parent| listed.contains(parent))
        });
    }
    Ok(files
        .iter()
        .filter_map(|file| find_untracked_parent(file))
        .unique()
        .collect())
}
