//! Multi-stage builds: link-time optimization, and profile-guided optimization in the compiler or
//! after the link.
//!
//! Each stage adds flags to the cell's, so that the shim applies it to any project's build.

mod bolt;
mod pgo;
mod propeller;
mod training;

use bolt::Bolt;
use perfbisect_core::compiler::LtoKind;
use perfbisect_core::config::parse_version_key;
use perfbisect_core::model::{Family, PipelineStage, Toolchain, Variant};
use perfbisect_system::{Error, Result, Runtime};
use pgo::PgoTrainer;

use super::attempt::{self, AttemptResult, PendingArtifact};

/// Builds `variants`, which differ only in run arguments and environment, through their pipeline.
pub(super) fn build_pipeline(
    runtime: &Runtime,
    variants: &[&Variant],
    use_cache: bool,
) -> AttemptResult<PendingArtifact> {
    let variant = variants[0];
    let has_stage = |stage| variant.pipeline.contains(&stage);
    let toolchain = &variant.recipe.toolchain;
    let mut staged = StagedBuild {
        runtime,
        variants,
        use_cache,
        added_flags: Vec::new(),
    };
    let lto = if has_stage(PipelineStage::ThinLto) {
        Some(LtoKind::Thin)
    } else {
        has_stage(PipelineStage::Lto).then_some(LtoKind::Full)
    };
    // Report an inapplicable stage before the expensive training run.
    let mut layout_flags = Vec::new();
    if has_stage(PipelineStage::Propeller) {
        layout_flags = propeller::get_flags(runtime, variant, lto)?;
    }
    let mut bolt = None;
    if has_stage(PipelineStage::Bolt) {
        bolt = Some(Bolt::find_program(runtime, toolchain)?);
    }
    if let Some(kind) = lto {
        staged = staged.with_flags(toolchain.family, get_lto_flags(toolchain.family, kind)?);
    }
    if has_stage(PipelineStage::Pgo) {
        let trainer = PgoTrainer::new(runtime, toolchain)?;
        let instrumented = match staged
            .with_host_flags(trainer.get_instrumentation_flags())
            .run_build()?
        {
            Ok(pending) => pending,
            failure => return Ok(failure),
        };
        staged = staged.with_host_flags(trainer.train_profile(&instrumented)?);
    }
    let staged = staged.with_host_flags(layout_flags);
    let result = match &bolt {
        Some(bolt) => bolt::build_with_bolt(&staged, bolt)?,
        None => staged.run_build()?,
    };
    let Ok(mut pending) = result else {
        return Ok(result);
    };
    if has_stage(PipelineStage::Propeller) {
        check_host_artifact(propeller::STAGE_NAME, &pending)?;
    }
    pending.artifact.variant = variant.clone();
    Ok(Ok(pending))
}

/// The variants with the flags of the preceding stages.
struct StagedBuild<'a> {
    runtime: &'a Runtime,
    variants: &'a [&'a Variant],
    use_cache: bool,
    added_flags: Vec<(Family, String)>,
}

impl<'a> StagedBuild<'a> {
    fn with_host_flags(&self, flags: Vec<String>) -> StagedBuild<'a> {
        self.with_flags(self.variants[0].recipe.toolchain.get_host_family(), flags)
    }

    fn with_flags(&self, family: Family, flags: Vec<String>) -> StagedBuild<'a> {
        let mut added_flags = self.added_flags.clone();
        added_flags.extend(flags.into_iter().map(|flag| (family, flag)));
        StagedBuild {
            added_flags,
            ..*self
        }
    }

    fn run_build(&self) -> AttemptResult<PendingArtifact> {
        if self.added_flags.is_empty() {
            return attempt::build_variants(self.runtime, self.variants, self.use_cache);
        }
        let mut variants: Vec<Variant> = self
            .variants
            .iter()
            .map(|&variant| variant.clone())
            .collect();
        for variant in &mut variants {
            for recipe in variant.overrides.values_mut().chain([&mut variant.recipe]) {
                for (family, flag) in &self.added_flags {
                    recipe
                        .flags
                        .by_family
                        .entry(*family)
                        .or_default()
                        .push(flag.clone());
                }
            }
        }
        attempt::build_variants(
            self.runtime,
            &variants.iter().collect::<Vec<_>>(),
            self.use_cache,
        )
    }
}

fn get_major_version(toolchain: &Toolchain) -> u64 {
    parse_version_key(&toolchain.version)
        .first()
        .copied()
        .unwrap_or_default()
}

fn create_stage_error(stage: &str, reason: impl std::fmt::Display) -> Error {
    Error::unfinished(format!("{stage} cannot apply: {reason}"))
}

fn create_device_code_error(stage: &str) -> Error {
    create_stage_error(
        stage,
        "it optimises only the host's code, and this workload has device code",
    )
    .hint("leave these cells out with `exclude:`; under nvcc, `lto` does reach device code")
}

/// Fails if `toolchain` is for device code, to which `stage` does not apply.
fn check_host_toolchain(stage: &str, toolchain: &Toolchain) -> Result<()> {
    if toolchain.family.get_info().needs_host_compiler {
        return Err(create_device_code_error(stage));
    }
    Ok(())
}

/// Fails if `pending` has device code, to which `stage` does not apply.
fn check_host_artifact(stage: &str, pending: &PendingArtifact) -> Result<()> {
    if pending
        .artifact
        .binaries
        .iter()
        .any(|binary| binary.device_code)
    {
        return Err(create_device_code_error(stage));
    }
    Ok(())
}

fn get_lto_flags(family: Family, kind: LtoKind) -> Result<Vec<String>> {
    match (family.get_driver().get_lto_flags(kind), kind) {
        (Some(flags), _) => Ok(flags.iter().map(ToString::to_string).collect()),
        (None, LtoKind::Thin) => Err(create_stage_error(
            "ThinLTO",
            format_args!("{family} supports only `lto`"),
        )),
        (None, LtoKind::Full) => Err(create_stage_error(
            "LTO",
            format_args!("{family} does not support it"),
        )),
    }
}
