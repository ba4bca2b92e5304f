//! Moves anchors when a user accepts a change, and moves them back when the user reopens it.

use perfbisect_core::history::{Acceptance, Anchor, CellKey};
use perfbisect_core::model::{Axis, Comparison, Run, Verdict};
use perfbisect_system::Result;

use super::get_cell_key;
use crate::{Engine, build};

/// Makes the builds of `run` the anchors of the series in which `comparisons` failed, regressed or
/// were inconclusive. Returns the comparisons whose anchor changed. An anchor that has moved since
/// `run` is left unchanged.
pub(crate) fn advance_anchors<'a>(
    engine: &Engine,
    run: &Run,
    comparisons: impl IntoIterator<Item = &'a Comparison>,
    acceptance: Acceptance,
) -> Result<Vec<&'a Comparison>> {
    let mut accepted = Vec::new();
    let mut updates = Vec::new();
    for comparison in comparisons {
        if comparison.verdict > Verdict::Inconclusive {
            continue;
        }
        let Some([baseline_id, candidate_id]) = &comparison.artifacts else {
            continue;
        };
        let Some((key, anchor)) = find_anchor(engine, run, comparison)? else {
            continue;
        };
        if anchor.artifact != *baseline_id {
            continue;
        }
        let updated = anchor.accept_candidate(comparison, candidate_id, run.run, acceptance);
        updates.push((key, comparison.quantity.clone(), updated));
        accepted.push(comparison);
    }
    engine.get_store()?.set_anchors(&updates)?;
    Ok(accepted)
}

/// Makes the baseline of `comparison`, which belongs to `run`, the anchor again, if its build is
/// still stored.
pub(crate) fn restore_anchor(engine: &Engine, run: &Run, comparison: &Comparison) -> Result<()> {
    let Some([baseline_id, _]) = &comparison.artifacts else {
        return Ok(());
    };
    let Some((key, anchor)) = find_anchor(engine, run, comparison)? else {
        return Ok(());
    };
    if build::load_artifact(engine, baseline_id)?.is_none() {
        return Ok(());
    }
    let store = engine.get_store()?;
    let mut restored = Anchor {
        recipe: None,
        ..anchor.clone()
    };
    if anchor.artifact != *baseline_id {
        restored.artifact = baseline_id.clone();
        restored.run = store
            .find_first_run_of_artifact(&run.suite, baseline_id)?
            .unwrap_or(run.run);
        restored.level = get_baseline_level(engine, run, &key, comparison)?;
        restored.output_artifact = anchor.output_artifact.or(Some(anchor.artifact));
    }
    // Reopening a slowdown does not revoke an output that was accepted separately.
    if comparison.verdict == Verdict::WrongOutput {
        restored.output_artifact = None;
    }
    store.set_anchors(&[(key, comparison.quantity.clone(), Some(restored))])
}

fn find_anchor(
    engine: &Engine,
    run: &Run,
    comparison: &Comparison,
) -> Result<Option<(CellKey, Anchor)>> {
    let cell = run
        .find_cell(&comparison.workload, &comparison.candidate)
        .filter(|_| comparison.axis == Axis::History);
    let Some(key) = cell.map(|cell| get_cell_key(run, cell)) else {
        return Ok(None);
    };
    let anchor = engine
        .get_store()?
        .get_anchors(&key)?
        .remove(&comparison.quantity);
    Ok(anchor.map(|anchor| (key, anchor)))
}

/// The level of the series' point in `run`, divided by the comparison's ratio.
fn get_baseline_level(
    engine: &Engine,
    run: &Run,
    key: &CellKey,
    comparison: &Comparison,
) -> Result<Option<f64>> {
    let store = engine.get_store()?;
    let Some(id) = store.find_series(key, &comparison.quantity)? else {
        return Ok(None);
    };
    let points = store
        .get_series(id)?
        .map(|series| series.points)
        .unwrap_or_default();
    let level = points
        .iter()
        .find(|point| point.run == run.run)
        .and_then(|point| point.level);
    Ok(level
        .zip(comparison.estimate)
        .map(|(level, estimate)| level / estimate.ratio))
}
