//! The variants that a bundle needs for `explain` to work without compilers.

use perfbisect_core::compiler::{self, CodeTarget, CompilerSwitch};
use perfbisect_core::model::{Artifact, Variant};

use super::variants::{
    can_cross_host_stages, cross_variants, get_compiler_family, have_same_ptxas, with_flags,
    with_line_info,
};

/// The variants that `explain` builds first for `good` and `bad`: crossed stages, other layouts,
/// builds with line information, and the common pass and tuning switches.
pub(crate) fn list_variants_to_pack(good: &Artifact, bad: &Artifact) -> Vec<Variant> {
    let target = CodeTarget::from_is_device(bad.kernels().next().is_some());
    let good_family = get_compiler_family(good, target);
    let bad_family = get_compiler_family(bad, target);
    let apply_switches = |artifact: &Artifact, switches: &[CompilerSwitch]| -> Vec<Variant> {
        let family = get_compiler_family(artifact, target);
        switches
            .iter()
            .map(|switch| with_flags(&artifact.variant, family, &switch.args))
            .collect()
    };

    let pass_switches = bad_family.get_driver().list_pass_switches(target);
    let mut bad_switches = pass_switches.clone();
    bad_switches.extend(compiler::list_tuning_switches(bad_family, target, bad));
    bad_switches.extend(compiler::list_reverting_switches(
        &good.variant,
        &bad.variant,
    ));
    let mut variants = apply_switches(bad, &bad_switches);
    if good_family == bad_family {
        variants.extend(apply_switches(good, &pass_switches));
    }

    let can_cross_stages = match target {
        CodeTarget::Device => !have_same_ptxas(good, bad),
        CodeTarget::Host => can_cross_host_stages([good_family, bad_family]),
    };
    if can_cross_stages {
        variants.push(cross_variants(&good.variant, &bad.variant));
        variants.push(cross_variants(&bad.variant, &good.variant));
    }

    for artifact in [good, bad] {
        match target {
            CodeTarget::Device => variants.push(with_line_info(artifact)),
            CodeTarget::Host => {
                variants.extend(apply_switches(artifact, &compiler::list_layout_switches()));
                variants.extend(apply_switches(artifact, &[compiler::create_debug_switch()]));
            }
        }
    }
    variants
}
