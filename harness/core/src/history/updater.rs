//! Computes the new point and the next anchor of each series of one cell in one run.

use std::collections::{BTreeSet, HashMap};

use super::anchor::may_be_slower;
use super::anchored_cell::{get_baseline_id, has_verified_output};
use super::{
    Anchor, AnchorChange, AnchoredCell, SeriesDescriptor, SeriesRestart, SeriesUpdate,
    format_anchor_label,
};
use crate::model::{
    Artifact, Axis, CellResult, Comparison, Digest, Estimate, Measurement, Quantity, Run, Verdict,
    Verify,
};

/// Each anchor of a cell costs an artifact pair. Beyond this count, unchanged series advance from
/// the oldest anchors.
const MAX_ANCHORS: usize = 3;

#[derive(Debug, Clone, Copy)]
pub struct UpdateOptions {
    /// The cell's readings come from timed samples, not only from the traced run.
    pub is_timed: bool,
    /// The service tracks the suite's regressions, so only a user accepts a change of output.
    pub is_tracked: bool,
}

/// What one cell of a run adds to history.
pub struct CellUpdate {
    /// The update of each series, and its comparison with the anchor if the run reports one.
    pub series: Vec<(SeriesUpdate, Option<Comparison>)>,
    /// The reasons that anchors were replaced.
    pub restart_reasons: BTreeSet<String>,
}

/// `rows` are the comparisons of `cell` with all of its older artifacts.
pub fn update_cell_series(
    run: &Run,
    cell: &CellResult,
    anchored: &AnchoredCell,
    mut rows: Vec<Comparison>,
    options: UpdateOptions,
) -> CellUpdate {
    anchored.apply_accepted_outputs(&mut rows);
    let mut updater = SeriesUpdater::new(run, cell, anchored, options);
    let mut series = Vec::new();
    for (quantity, row) in anchored.select_series_rows(cell, rows) {
        series.push(updater.update_series(&quantity, row));
    }
    CellUpdate {
        series,
        restart_reasons: updater.restart_reasons,
    }
}

struct SeriesUpdater<'a> {
    run: &'a Run,
    cell: &'a CellResult,
    anchored: &'a AnchoredCell,
    options: UpdateOptions,
    readings: HashMap<&'a Quantity, &'a Measurement>,
    recipe: Digest,
    /// The cell is in no other comparison of the run.
    is_only_compared_with_anchor: bool,
    /// The cell's output differs from another cell's, so it must not become an anchor.
    has_suspect_output: bool,
    restart_reasons: BTreeSet<String>,
}

/// The next anchor of a series, and the position of its new point.
#[derive(Default)]
struct Transition {
    next_anchor: Option<Anchor>,
    /// The new point's level is this times the ratio of `estimate`. `None` for an unpaired point.
    reference_level: Option<f64>,
    estimate: Option<Estimate>,
    is_restart: bool,
}

impl<'a> SeriesUpdater<'a> {
    fn new(
        run: &'a Run,
        cell: &'a CellResult,
        anchored: &'a AnchoredCell,
        options: UpdateOptions,
    ) -> SeriesUpdater<'a> {
        let variant = &anchored.artifact.variant;
        let get_other_rows = || {
            run.comparisons
                .iter()
                .filter(|row| row.axis != Axis::History && row.workload == cell.workload)
        };
        SeriesUpdater {
            run,
            cell,
            anchored,
            options,
            readings: cell
                .readings
                .iter()
                .map(|reading| (&reading.quantity, reading))
                .collect(),
            recipe: Digest::from_json(&(
                variant.recipe.toolchain.identity,
                &variant.recipe.flags,
                &variant.pipeline,
            )),
            is_only_compared_with_anchor: get_other_rows()
                .all(|row| row.candidate != cell.label && row.baseline != cell.label),
            has_suspect_output: get_other_rows()
                .any(|row| row.candidate == cell.label && row.verdict == Verdict::WrongOutput),
            restart_reasons: BTreeSet::new(),
        }
    }

    /// An anchor at the current build.
    fn create_anchor(&self, level: Option<f64>) -> Anchor {
        let artifact_id = &self.anchored.artifact.id;
        Anchor {
            artifact: artifact_id.clone(),
            run: self.run.run,
            level,
            command_digest: self.anchored.command_digest,
            recipe: Some(self.recipe),
            latest: artifact_id.clone(),
            output_artifact: None,
            restart: None,
        }
    }

    /// Returns the new point and anchor of one series, and the comparison to report.
    fn update_series(
        &mut self,
        quantity: &Quantity,
        mut row: Option<Comparison>,
    ) -> (SeriesUpdate, Option<Comparison>) {
        let anchored = self.anchored;
        let reading = self.readings.get(quantity).copied();
        let better = reading.map(|reading| reading.better).unwrap_or_default();
        let thresholds = anchored.artifact.variant.workload.thresholds;
        let name = SeriesDescriptor::new(self.run, self.cell, quantity, better, thresholds);
        // Values from the same rounds as the ratio reflect the machine's state at that time.
        let paired_values = row.as_ref().and_then(|row| row.values);
        let is_timed = self.options.is_timed || quantity.scope_kind.is_on_gpu();
        let value = match (paired_values, reading) {
            (Some([_, candidate_value]), _) => Some(candidate_value),
            (None, Some(reading)) if is_timed => Some(reading.value),
            (None, _) => None,
        };

        let mut anchor = anchored.anchors.get(quantity).cloned();
        let mut is_restart = anchor
            .as_ref()
            .is_some_and(|anchor| anchor.command_digest != anchored.command_digest);
        let restart = self.apply_command_and_input_changes(&mut anchor, &mut row);
        if anchor.is_none()
            && let Some(restart) = &restart
        {
            self.restart_reasons.insert(restart.reason.clone());
            is_restart = true;
        }
        let mut anchor = anchor.or_else(|| self.derive_anchor(row.as_ref()?));
        if let Some(anchor) = &mut anchor
            && anchor.level.is_none()
        {
            anchor.level = paired_values
                .map(|[baseline_value, _]| baseline_value)
                .or(value);
        }

        let transition = self.compute_transition(&name, anchor, &mut row, value);
        let mut update = SeriesUpdate::new(self.run, self.cell, anchored.key.clone(), name, value);
        update.anchor = match transition.next_anchor {
            Some(anchor) => AnchorChange::Set(Box::new(Anchor { restart, ..anchor })),
            None => AnchorChange::Remove,
        };
        if let Some(point) = &mut update.point {
            if let Some((level, estimate)) = transition.reference_level.zip(transition.estimate) {
                let [first, second] = estimate.interval.map(|ratio| level * ratio);
                point.interval = Some([first.min(second), first.max(second)]);
                point.level = Some(level * estimate.ratio);
            }
            point.verdict = row.as_ref().map(|row| row.verdict);
            point.restart = is_restart || transition.is_restart;
        }
        (update, row)
    }

    /// The anchor of a quantity that exists only for an artifact pair, such as the total of
    /// unmatched kernels.
    fn derive_anchor(&self, row: &Comparison) -> Option<Anchor> {
        let baseline_id = get_baseline_id(row)?;
        let mut anchors = self.anchored.anchors.values();
        let anchor = anchors.find(|anchor| anchor.artifact == *baseline_id)?;
        Some(Anchor {
            level: None,
            ..anchor.clone()
        })
    }

    /// `value` is the cell's measured value. An `identical` comparison may be stored in `row`.
    fn compute_transition(
        &self,
        name: &SeriesDescriptor,
        anchor: Option<Anchor>,
        row: &mut Option<Comparison>,
        value: Option<f64>,
    ) -> Transition {
        if row.is_none() && !self.readings.contains_key(&name.quantity) {
            return Transition::default();
        }
        let Some(anchor) = anchor else {
            if self.has_suspect_output {
                return Transition::default();
            }
            return self.start_series(value);
        };
        if let Some(row) = row {
            return self.apply_comparison(anchor, row, value);
        }
        let artifact_id = &self.anchored.artifact.id;
        if anchor.artifact != *artifact_id {
            return Transition {
                next_anchor: Some(anchor),
                ..Transition::default()
            };
        }
        if self.is_only_compared_with_anchor || anchor.latest != *artifact_id {
            *row = Some(self.create_identical_row(name, &anchor));
        }
        Transition {
            next_anchor: Some(Anchor {
                run: anchor.run,
                ..self.create_anchor(anchor.level)
            }),
            reference_level: anchor.level,
            estimate: Some(Estimate::ONE),
            is_restart: false,
        }
    }

    /// Makes the current build the anchor, at the level `value`.
    fn start_series(&self, value: Option<f64>) -> Transition {
        Transition {
            next_anchor: Some(self.create_anchor(value)),
            reference_level: value,
            estimate: Some(Estimate::ONE),
            is_restart: false,
        }
    }

    fn apply_comparison(
        &self,
        anchor: Anchor,
        row: &mut Comparison,
        value: Option<f64>,
    ) -> Transition {
        let is_reported_once = self.is_reported_once(&anchor, row);
        if is_reported_once && !may_be_slower(row) {
            row.notes.push(
                "only the source changed, so this is reported once: later runs are compared with \
                 this build"
                    .into(),
            );
            let transition = if value.is_some() {
                self.start_series(value)
            } else {
                Transition::default()
            };
            return Transition {
                is_restart: true,
                ..transition
            };
        }
        if is_reported_once {
            row.notes.push(
                "only the source changed, so this output is reported once; a slowdown is still \
                 reported"
                    .into(),
            );
        }
        let reference_level = anchor.level;
        let mut next_anchor = self.advance_anchor(anchor, row);
        if is_reported_once {
            next_anchor.output_artifact = Some(self.anchored.artifact.id.clone());
        }
        Transition {
            next_anchor: Some(next_anchor),
            reference_level,
            estimate: row.estimate,
            is_restart: false,
        }
    }

    /// Handles an unusable anchor, a changed command and a changed input. Sets `anchor` and `row`
    /// to `None` if the series restarts. It never restarts while both builds can be timed and the
    /// new one may be slower on the same input.
    fn apply_command_and_input_changes(
        &self,
        anchor: &mut Option<Anchor>,
        row: &mut Option<Comparison>,
    ) -> Option<SeriesRestart> {
        let AnchoredCell {
            artifact,
            unusable_reasons,
            changed_inputs,
            command_digest,
            ..
        } = self.anchored;
        let create_restart = |reason: &str, may_hide_slowdown| {
            Some(SeriesRestart {
                run: self.run.run,
                reason: reason.into(),
                may_hide_slowdown,
            })
        };
        let current = anchor.as_mut()?;
        if let Some(reason) = unusable_reasons.get(&current.artifact) {
            *anchor = None;
            *row = None;
            return create_restart(reason, true);
        }
        if current.command_digest != *command_digest {
            // The older build ran with the new command. Equal output shows that it performed the
            // same computation.
            if row
                .as_ref()
                .is_some_and(|row| row.verdict == row.timing && may_be_slower(row))
            {
                current.command_digest = *command_digest;
                current.level = None;
                return None;
            }
            let is_verified = row
                .take()
                .is_none_or(|row| row.timing.is_unchanged() || row.verdict == Verdict::Improved);
            *anchor = None;
            return create_restart("its command or environment changed", !is_verified);
        }
        let comparison = row.as_mut()?;
        let input_change = changed_inputs.get(&current.artifact)?;
        comparison.notes.push(input_change.clone());
        let reference_id = current
            .output_artifact
            .as_ref()
            .unwrap_or(&current.artifact);
        let is_output_explained = comparison.verdict == Verdict::WrongOutput
            && changed_inputs.contains_key(reference_id)
            && !matches!(artifact.variant.workload.verify, Verify::Command(_));
        if !is_output_explained && comparison.timing != Verdict::Failed {
            // A smaller input can mask slower code.
            return create_restart(input_change, true)
                .filter(|_| comparison.verdict == Verdict::Improved);
        }
        if may_be_slower(comparison) {
            comparison.verdict = comparison.timing;
            current.output_artifact = Some(artifact.id.clone());
            return create_restart(input_change, false);
        }
        let may_hide_slowdown = !comparison.timing.is_unchanged();
        *anchor = None;
        *row = None;
        create_restart(input_change, may_hide_slowdown)
    }

    /// A source change may alter a program's output or its set of benchmarks. A compiler or a flag
    /// must not.
    fn is_reported_once(&self, anchor: &Anchor, row: &Comparison) -> bool {
        let has_explicit_check = !matches!(
            self.anchored.artifact.variant.workload.verify,
            Verify::Steady { .. }
        );
        let is_new_output =
            row.verdict == Verdict::WrongOutput && !has_explicit_check && !self.options.is_tracked;
        anchor.recipe.is_none_or(|recipe| recipe == self.recipe)
            && (matches!(row.timing, Verdict::Failed | Verdict::Removed) || is_new_output)
    }

    /// Returns the anchor that follows the comparison `row` with `anchor`.
    fn advance_anchor(&self, anchor: Anchor, row: &mut Comparison) -> Anchor {
        let older_artifacts = &self.anchored.older_artifacts;
        let anchor_index = older_artifacts
            .iter()
            .position(|older| older.id == anchor.artifact)
            .unwrap_or_default();
        if row.verdict < Verdict::Inconclusive {
            if let Some(older) = older_artifacts.get(anchor_index) {
                row.notes
                    .extend(describe_differences(older, &self.anchored.artifact));
            }
            row.notes.push(format!(
                "if this is intended: perfbisect history accept {}",
                self.run.run
            ));
        }
        // Advance after an improvement, or a later loss of it would go undetected.
        let should_advance = row.verdict == Verdict::Improved
            || (row.verdict.is_unchanged()
                && (anchor_index >= MAX_ANCHORS || anchor.output_artifact.is_some()));
        if should_advance
            && !self.has_suspect_output
            && let Some(estimate) = row.estimate
        {
            return self.create_anchor(anchor.level.map(|level| level * estimate.ratio));
        }
        let recipe = if has_verified_output(row) {
            Some(self.recipe)
        } else {
            anchor.recipe
        };
        Anchor {
            latest: self.anchored.artifact.id.clone(),
            recipe,
            ..anchor
        }
    }

    fn create_identical_row(&self, name: &SeriesDescriptor, anchor: &Anchor) -> Comparison {
        let anchor_label = format_anchor_label(&name.label, anchor.run);
        let labels = [&*anchor_label, &*name.label];
        Comparison {
            axis: Axis::History,
            better: name.better,
            threshold: name.threshold,
            artifacts: Some([anchor.artifact.clone(), anchor.artifact.clone()]),
            ..Comparison::new(
                &name.workload,
                name.quantity.clone(),
                labels,
                Verdict::Identical,
            )
        }
    }
}

/// The notes that a user needs to start a bisection.
fn describe_differences(old: &Artifact, new: &Artifact) -> Vec<String> {
    let list_properties = |artifact: &Artifact| {
        let recipe = &artifact.variant.recipe;
        let flags = recipe.flags.get_added_args(recipe.toolchain.family);
        [
            ("the toolchain", Some(recipe.toolchain.description.clone())),
            ("the flags", Some(flags.join(" "))),
            ("the commit", artifact.commit.clone()),
        ]
    };
    let mut notes = Vec::new();
    for ((property, old_value), (_, new_value)) in
        list_properties(old).into_iter().zip(list_properties(new))
    {
        if let Some((old_value, new_value)) = old_value.zip(new_value)
            && old_value != new_value
        {
            notes.push(format!(
                "{property} changed from `{old_value}` to `{new_value}`"
            ));
        }
    }
    notes
}
