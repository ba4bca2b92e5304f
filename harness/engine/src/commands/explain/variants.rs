//! Derives the variants of experiments. A bundle finds its builds by these same variants.

use perfbisect_core::compiler::{CodeTarget, StageSplit};
use perfbisect_core::model::{Artifact, BackEnd, Family, Variant};
use perfbisect_core::text;

/// The family of the compiler that generates the code of `artifact` for `target`.
pub(super) fn get_compiler_family(artifact: &Artifact, target: CodeTarget) -> Family {
    let toolchain = &artifact.variant.recipe.toolchain;
    match (target, &toolchain.cuda) {
        (CodeTarget::Device, Some(cuda)) => cuda.family,
        _ => toolchain.family,
    }
}

/// `variant` with `flags` appended for the compilers of `family`.
pub(super) fn with_flags(variant: &Variant, family: Family, flags: &[String]) -> Variant {
    let mut variant = variant.clone();
    variant
        .recipe
        .flags
        .by_family
        .entry(family)
        .or_default()
        .extend_from_slice(flags);
    variant.label = format!("{} {}", variant.label, text::join_shell_args(flags));
    variant
}

/// The variant of `artifact` with line information in its kernels.
pub(super) fn with_line_info(artifact: &Artifact) -> Variant {
    let family = get_compiler_family(artifact, CodeTarget::Device);
    with_flags(
        &artifact.variant,
        family,
        &[family.get_driver().get_line_info_flag().into()],
    )
}

/// The variant with the front end of `front` and the back end of `back`.
pub(super) fn cross_variants(front: &Variant, back: &Variant) -> Variant {
    let mut variant = front.clone();
    variant.label = format_crossed_label(&front.label, &back.label);
    variant.recipe.back_end = Some(BackEnd {
        toolchain: back.recipe.toolchain.clone(),
        flags: back.recipe.flags.clone(),
    });
    variant
}

pub(super) fn format_crossed_label(front_label: &str, back_label: &str) -> String {
    format!("{front_label} through the back end of {back_label}")
}

/// Whether host code of one of the `families` can be compiled by the other's back end.
pub(super) fn can_cross_host_stages(families: [Family; 2]) -> bool {
    families
        .iter()
        .all(|family| family.get_driver().get_stage_split() == StageSplit::PtxAndIr)
}

/// Whether both builds assemble their device code with the same ptxas and the same flags.
pub(super) fn have_same_ptxas(good: &Artifact, bad: &Artifact) -> bool {
    let [good, bad] = [good, bad].map(|artifact| &artifact.variant.recipe);
    good.toolchain.toolkit.is_some()
        && good.toolchain.toolkit == bad.toolchain.toolkit
        && good.flags == bad.flags
}
