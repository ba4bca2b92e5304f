//! Finds the flags that cause the slowdown, if the endpoints differ in their flags.

use perfbisect_core::compiler;
use perfbisect_core::model::{Culprit, CulpritKind, ExplanationStepKind};
use perfbisect_core::report::format_list;
use perfbisect_core::search::FlagChanges;
use perfbisect_system::Result;

use super::context::ExplainContext;
use super::trail::Trail;
use crate::commands::bisect::FlagCandidates;
use crate::search;

const STEP: ExplanationStepKind = ExplanationStepKind::Flag;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FlagResult {
    Unknown,
    /// The culprit flags only define macros or choose headers.
    ChangesSource,
    ChangesCompilation,
}

pub(super) fn find_culprit_flags(
    context: &ExplainContext,
    trail: &mut Trail,
) -> Result<FlagResult> {
    let [good, bad] = context
        .artifacts()
        .each_ref()
        .map(|artifact| &artifact.variant);
    if good.recipe.toolchain.identity != bad.recipe.toolchain.identity
        || good.pipeline != bad.pipeline
    {
        return Ok(FlagResult::Unknown);
    }
    let changes = FlagChanges::from_flags(&good.recipe.flags, &bad.recipe.flags);
    let culprits = match changes.change_count() {
        0 => return Ok(FlagResult::Unknown),
        1 => vec![Culprit {
            estimate: context.comparison().estimate,
            ..changes.to_culprit(0)
        }],
        _ if !context.can_compile() => {
            trail.record_unsettled(
                STEP,
                "A bundle contains no builds with a subset of the differing flags.",
            )?;
            return Ok(FlagResult::Unknown);
        }
        _ => {
            let candidates =
                FlagCandidates::new(good.clone(), [&good.recipe.flags, &bad.recipe.flags]);
            search::find_culprits(trail.session_mut(), &candidates, None)?.list_culprits()
        }
    };
    if culprits.is_empty() {
        trail.record_unsettled(
            STEP,
            "No subset of the differing flags was confirmed as the cause.",
        )?;
        return Ok(FlagResult::Unknown);
    }
    for culprit in &culprits {
        trail.add_culprit(culprit.clone());
    }
    let descriptions = format_list(culprits.iter().map(describe_culprit));
    trail.record_settled(STEP, format!("The slowdown comes with {descriptions}."))?;

    let mut flags = culprits
        .iter()
        .filter(|culprit| culprit.kind == CulpritKind::Flag)
        .peekable();
    if flags.peek().is_some() && flags.all(|flag| compiler::changes_source(&flag.name)) {
        Ok(FlagResult::ChangesSource)
    } else {
        Ok(FlagResult::ChangesCompilation)
    }
}

fn describe_culprit(culprit: &Culprit) -> String {
    let detail = culprit.detail.as_deref().unwrap_or("changed");
    format!("{} ({detail})", culprit.name)
}
