//! Removes the effect of code layout from a search on the source.
//!
//! Any edit shifts the functions after it, which changes their speed by a few percent. That can
//! imitate a small slowdown, or mask one. Small effects are therefore tested on builds in which
//! every function starts at a cache line.

use perfbisect_core::model::{Family, Variant, Verdict};
use perfbisect_system::{ErrorKind, Result};

use super::comparator::ReplayUse;
use super::comparison::BuildComparison;
use super::session::SearchSession;

const ALIGNMENT_FLAG: &str = "-falign-functions=64";
/// Larger effects, as logarithms of a ratio, are not attributed to layout.
const MAX_LAYOUT_EFFECT: f64 = 0.1;

pub(super) fn with_aligned_functions(variant: &Variant) -> Variant {
    let mut variant = variant.clone();
    for family in Family::iter_all().filter(|family| family.get_driver().can_align_functions()) {
        variant
            .recipe
            .flags
            .by_family
            .entry(family)
            .or_default()
            .push(ALIGNMENT_FLAG.into());
    }
    variant
}

/// Compares the endpoints again with aligned functions. `None` if layout cannot explain the
/// difference of the `unaligned` endpoints, or if an aligned endpoint is untestable.
pub(super) fn compare_aligned_endpoints(
    session: &mut SearchSession,
    unaligned: &BuildComparison,
) -> Result<Option<BuildComparison>> {
    if !may_be_layout_effect(session, unaligned) {
        return Ok(None);
    }
    let variants = align_both(unaligned);
    session.engine().emit_note(format_args!(
        "Comparing the endpoints again with {ALIGNMENT_FLAG}"
    ));
    let aligned = match session.compare_endpoints(variants.each_ref(), ReplayUse::Forbidden) {
        Ok(Ok(aligned)) => aligned,
        Err(error) if error.kind != ErrorKind::Unfinished => return Err(error),
        Ok(Err(_)) | Err(_) => return Ok(None),
    };
    if unaligned.comparison.timing.is_changed() || aligned.comparison.timing.is_changed() {
        session.add_note(format_args!(
            "Without alignment, the endpoints' ratio is {}. That depends on code layout, so all \
             other builds use {ALIGNMENT_FLAG}.",
            unaligned.get_estimate()
        ));
    }
    Ok(Some(aligned))
}

/// Whether the small effect of `step` disappears when both of its builds are aligned.
pub(super) fn is_layout_effect(
    session: &mut SearchSession,
    step: &BuildComparison,
) -> Result<bool> {
    if !may_be_layout_effect(session, step) {
        return Ok(false);
    }
    let aligned = session.compare_builds(align_both(step).each_ref(), None)?;
    Ok(aligned.is_ok_and(|aligned| !aligned.comparison.timing.is_changed()))
}

fn align_both(builds: &BuildComparison) -> [Variant; 2] {
    builds
        .artifacts
        .each_ref()
        .map(|artifact| with_aligned_functions(&artifact.variant))
}

fn may_be_layout_effect(session: &SearchSession, builds: &BuildComparison) -> bool {
    // An alignment that the project or the user sets is not overridden.
    let compiles = builds
        .artifacts
        .iter()
        .flat_map(|artifact| &artifact.compiles);
    let mut flags = compiles.flat_map(|compile| &compile.flags);
    let has_alignment_flag = flags.any(|flag| flag[0].starts_with("-falign-functions"));
    let is_small = session.get_log_threshold() < MAX_LAYOUT_EFFECT
        && builds.get_log_ratio().abs() < MAX_LAYOUT_EFFECT;
    let is_cpu_speed = session.comparator().is_speed_metric(builds)
        && !builds.comparison.quantity.scope_kind.is_on_gpu();
    is_small
        && is_cpu_speed
        && !has_alignment_flag
        && builds.comparison.timing != Verdict::Identical
}
