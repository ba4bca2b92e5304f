//! Finds the source files whose objects cause the slowdown, by linking mixes of the two endpoints'
//! objects.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use perfbisect_core::compiler::{has_relocatable_device_code, uses_lto};
use perfbisect_core::model::{
    BuildFailure, Culprit, CulpritKind, Endpoint, ExplanationStepKind, ScopeKind, Variant, Verdict,
};
use perfbisect_core::report::format_list;
use perfbisect_core::search::SubsetSearch;
use perfbisect_core::{binary, cuda};
use perfbisect_system::Result;

use super::context::ExplainContext;
use super::slow_code::{SlowCode, collect_sources};
use super::trail::Trail;
use crate::search::{self, CandidateSpace};

const STEP: ExplanationStepKind = ExplanationStepKind::File;
const NOT_REPRODUCED: &str = "No mix of the two endpoints' objects reproduces the slowdown: the \
                              cause may be a library, the link step or code layout.";

/// The file that defines the slow code is the only culprit if it has this fraction of the slowdown.
const MIN_SOLE_CULPRIT_FRACTION: f64 = 0.75;
/// The objects are excluded if they have less than this fraction of the slowdown.
const MAX_EXCLUDED_FRACTION: f64 = 0.25;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum FileResult {
    Found(BTreeSet<PathBuf>),
    /// The good build stays fast with all objects compiled by the bad recipe.
    OutsideObjects,
    Unknown,
}

pub(super) fn find_culprit_files(slow_code: &SlowCode, trail: &mut Trail) -> Result<FileResult> {
    let context = slow_code.context();
    if let Some(reason) = find_mixing_obstacle(context) {
        trail.record_unsettled(STEP, reason)?;
        return Ok(FileResult::Unknown);
    }
    let [good, bad] = context.artifacts();
    let mixed_builds = MixedBuilds {
        good: &good.variant,
        bad: &bad.variant,
        files: Vec::from_iter(&collect_sources(good) & &collect_sources(bad)),
    };
    if let [file] = &mixed_builds.files[..] {
        if is_outside_objects(slow_code, &mixed_builds, trail)? {
            trail.record_unsettled(STEP, NOT_REPRODUCED)?;
            return Ok(FileResult::OutsideObjects);
        }
        trail.add_culprit(Culprit {
            estimate: context.comparison().estimate,
            ..create_culprit(file)
        });
        trail.record_settled(STEP, format!("{} is the only source file.", file.display()))?;
        return Ok(FileResult::Found([file.clone()].into()));
    }
    if !context.can_compile() {
        trail.record_unsettled(
            STEP,
            "A bundle contains no builds that mix the two endpoints' objects.",
        )?;
        return Ok(FileResult::Unknown);
    }

    let files = match confirm_defining_file(slow_code, &mixed_builds, trail)? {
        Some(file) => BTreeSet::from([file]),
        None => bisect_files(slow_code, &mixed_builds, trail)?,
    };
    if files.is_empty() {
        trail.record_unsettled(STEP, NOT_REPRODUCED)?;
        return Ok(FileResult::Unknown);
    }
    let summary = format!(
        "Of {} files, only {} must come from {} to slow it.",
        mixed_builds.files.len(),
        format_list(files.iter().map(|file| file.display())),
        bad.variant.label
    );
    trail.record_settled(STEP, summary)?;
    Ok(FileResult::Found(files))
}

/// The reason why the endpoints' objects cannot be mixed, if there is one.
fn find_mixing_obstacle(context: &ExplainContext) -> Option<&'static str> {
    let [good, bad] = context.artifacts();
    if uses_lto(good) || uses_lto(bad) {
        Some(
            "Link-time optimisation generates the code of all files together, so objects cannot \
             be mixed.",
        )
    } else if !good.variant.pipeline.is_empty() || !bad.variant.pipeline.is_empty() {
        Some("A pipeline works on the whole program, so objects cannot be mixed.")
    } else if context.is_on_device()
        && (has_relocatable_device_code(good) || has_relocatable_device_code(bad))
    {
        Some(
            "Relocatable device code is combined at link time, so no single object contains the \
             kernel.",
        )
    } else {
        None
    }
}

/// Whether the good build stays fast with its only file compiled by the bad recipe, as when a link
/// flag is the cause.
fn is_outside_objects(
    slow_code: &SlowCode,
    mixed_builds: &MixedBuilds,
    trail: &mut Trail,
) -> Result<bool> {
    let context = slow_code.context();
    let [good, bad] = context.artifacts();
    let is_project_kernel = context.quantity().scope_kind == ScopeKind::Kernel
        && bad
            .kernels()
            .any(|kernel| slow_code.contains_kernel(kernel));
    if !context.can_compile() || is_project_kernel {
        return Ok(false);
    }
    let Some(mixed_build) = trail.build_variant(mixed_builds.create_variant(&[0]))? else {
        return Ok(false);
    };
    if mixed_build.binaries == bad.binaries
        && good.variant.recipe.toolchain == bad.variant.recipe.toolchain
    {
        return Ok(false);
    }
    let comparison = context.compare_pair(good, &mixed_build, trail)?;
    Ok(comparison.is_some_and(|comparison| {
        comparison.timing != Verdict::Inconclusive
            && context.get_effect_fraction(&comparison) < MAX_EXCLUDED_FRACTION
    }))
}

/// Tests the file that defines the slow code. It is nearly always the culprit, and the test takes
/// only one build.
fn confirm_defining_file(
    slow_code: &SlowCode,
    mixed_builds: &MixedBuilds,
    trail: &mut Trail,
) -> Result<Option<PathBuf>> {
    let context = slow_code.context();
    let defining_files = find_defining_files(slow_code);
    let indices = mixed_builds
        .files
        .iter()
        .positions(|file| defining_files.contains(file));
    let Ok(index) = indices.exactly_one() else {
        return Ok(None);
    };
    let Some(mixed_build) = trail.build_variant(mixed_builds.create_variant(&[index]))? else {
        return Ok(None);
    };
    let good = &context.artifacts()[Endpoint::Good];
    let Some(estimate) =
        context.confirm_slowdown(good, &mixed_build, MIN_SOLE_CULPRIT_FRACTION, trail)?
    else {
        return Ok(None);
    };
    let file = &mixed_builds.files[index];
    trail.add_culprit(Culprit {
        estimate: Some(estimate),
        ..create_culprit(file)
    });
    Ok(Some(file.clone()))
}

fn bisect_files(
    slow_code: &SlowCode,
    mixed_builds: &MixedBuilds,
    trail: &mut Trail,
) -> Result<BTreeSet<PathBuf>> {
    let mut files = BTreeSet::new();
    if mixed_builds.files.is_empty() {
        return Ok(files);
    }
    let hot_functions = Some(slow_code.functions().to_vec()).filter(|names| !names.is_empty());
    for confirmed in search::find_culprits(trail.session_mut(), mixed_builds, hot_functions)?.steps
    {
        files.extend(
            confirmed
                .step
                .changes
                .iter()
                .map(|&index| mixed_builds.files[index].clone()),
        );
        for culprit in confirmed.culprits {
            trail.add_culprit(culprit);
        }
    }
    Ok(files)
}

/// The source files whose objects define the slow code in the bad build. Objects that the build
/// deleted are skipped.
fn find_defining_files(slow_code: &SlowCode) -> BTreeSet<PathBuf> {
    let context = slow_code.context();
    let defines_slow_code = |object: &[u8]| {
        if context.is_on_device() {
            cuda::extract_kernels(object)
                .iter()
                .any(|kernel| slow_code.contains_kernel(kernel))
        } else {
            !binary::read_matching_functions(object, |name| slow_code.contains_function(name))
                .is_empty()
        }
    };
    let artifact = &context.artifacts()[Endpoint::Bad];
    let mut files = BTreeSet::new();
    for compile in &artifact.compiles {
        if let Some(path) = compile.outputs.first()
            && let Ok(object) = std::fs::read(artifact.root.join(path))
            && defines_slow_code(&object)
        {
            files.extend(compile.sources.iter().cloned());
        }
    }
    files
}

fn create_culprit(file: &Path) -> Culprit {
    Culprit::new(CulpritKind::File, file.to_string_lossy())
}

/// Variants of the good build in which a subset of `files` is compiled by the bad recipe.
struct MixedBuilds<'a> {
    good: &'a Variant,
    bad: &'a Variant,
    files: Vec<PathBuf>,
}

impl MixedBuilds<'_> {
    fn create_variant(&self, file_indices: &[usize]) -> Variant {
        let names = match file_indices {
            [] => return self.good.clone(),
            [index] => self.files[*index].display().to_string(),
            indices => format!("{} files", indices.len()),
        };
        let overrides = file_indices
            .iter()
            .map(|&index| (self.files[index].clone(), self.bad.recipe.clone()));
        Variant {
            label: format!("{} with {names} from {}", self.good.label, self.bad.label),
            overrides: overrides.collect(),
            ..self.good.clone()
        }
    }
}

impl CandidateSpace for MixedBuilds<'_> {
    type Search = SubsetSearch;

    fn create_strategy(&self) -> SubsetSearch {
        SubsetSearch::new(self.files.len())
    }

    fn format_label(&self, file_indices: &Vec<usize>) -> String {
        self.create_variant(file_indices).label
    }

    fn resolve_variant(&self, file_indices: &Vec<usize>) -> Result<Result<Variant, BuildFailure>> {
        Ok(Ok(self.create_variant(file_indices)))
    }

    fn describe_change(&self, change: usize) -> Result<Culprit> {
        Ok(create_culprit(&self.files[change]))
    }
}
