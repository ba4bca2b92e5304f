//! Retries a failed build with a growing set of withheld files.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use perfbisect_core::model::BuildFailure;

use super::{BuildFn, FileSupplier, SupplyState};
use crate::build::attempt::{AttemptResult, PendingArtifact};
use crate::build::copy::{WithheldEntry, WithholdReason};

#[derive(Clone, Copy)]
enum EscalationStage {
    /// The files that the failure's message names.
    Named,
    /// All untracked directories that contain a selected file.
    Directories,
    All(WithholdReason),
}

/// A stage that selects no further file costs no build.
const STAGES: [EscalationStage; 10] = {
    use EscalationStage::*;
    let [untracked, ignored] = [All(WithholdReason::Untracked), All(WithholdReason::Ignored)];
    [
        Named,
        Named,
        Named,
        Named,
        Directories,
        Named,
        untracked,
        Named,
        ignored,
        Named,
    ]
};

impl FileSupplier<'_> {
    pub(super) fn build_with_escalation(&self, build: BuildFn) -> AttemptResult<PendingArtifact> {
        let mut stages = STAGES.into_iter();
        // The failure to report if supplying a stale build output does not repair the build.
        let mut original_failure: Option<BuildFailure> = None;
        loop {
            let failure = match (build(self)?, original_failure.take()) {
                (Ok(pending), Some(failure))
                    if self.state.borrow().is_stale_output_linked(&pending) =>
                {
                    return Ok(Err(failure));
                }
                (Ok(pending), _) => return Ok(Ok(pending)),
                (Err(failure), original) => {
                    original_failure = original;
                    failure
                }
            };
            let mut state = self.state.borrow_mut();
            let has_progress = stages.any(|stage| state.select_for_stage(stage, &failure));
            if state.has_selected_stale_output() {
                original_failure.get_or_insert_with(|| failure.clone());
            }
            if !has_progress {
                return Ok(Err(original_failure.unwrap_or(failure)));
            }
        }
    }
}

impl SupplyState {
    /// Selects the entries with this `reason` that no attempt generated. Returns whether that adds
    /// any.
    pub(super) fn select_all(&mut self, reason: WithholdReason) -> bool {
        self.select(|entry| entry.reason == reason)
    }

    pub(super) fn select(&mut self, is_selected: impl Fn(&WithheldEntry) -> bool) -> bool {
        let previous_count = self.selected.len();
        let entries = self
            .withheld
            .iter()
            .filter(|entry| !self.generated.contains(&entry.path) && is_selected(entry));
        self.selected
            .extend(entries.map(|entry| entry.path.clone()));
        self.selected.len() > previous_count
    }

    fn select_for_stage(&mut self, stage: EscalationStage, failure: &BuildFailure) -> bool {
        match stage {
            EscalationStage::Named => {
                let message = format!("{}\n{}", failure.reason, failure.log);
                let names = collect_file_names(message.lines());
                // The message also names the failed command's output, and a stale copy must not be
                // substituted for it.
                let markers = [
                    "No such file",
                    "No rule to make",
                    "not found",
                    "missing and no known rule",
                ];
                let missing_names = collect_file_names(
                    message
                        .lines()
                        .filter(|line| markers.iter().any(|marker| line.contains(marker))),
                );
                self.select(|entry| {
                    let names = if is_stale_output(entry) {
                        &missing_names
                    } else {
                        &names
                    };
                    entry
                        .path
                        .file_name()
                        .and_then(|name| name.to_str())
                        .is_some_and(|name| names.contains(name))
                })
            }
            EscalationStage::Directories => {
                let has_selection =
                    |directory: &Path| self.selected.iter().any(|path| path.starts_with(directory));
                let directories = self
                    .withheld
                    .iter()
                    .filter(|entry| entry.is_directory && has_selection(&entry.path));
                let directories: HashSet<PathBuf> =
                    directories.map(|entry| entry.path.clone()).collect();
                self.select(|entry| {
                    !is_stale_output(entry)
                        && entry
                            .path
                            .ancestors()
                            .any(|path| directories.contains(path))
                })
            }
            EscalationStage::All(reason) => self.select_all(reason),
        }
    }

    fn has_selected_stale_output(&self) -> bool {
        self.withheld
            .iter()
            .any(|entry| is_stale_output(entry) && self.selected.contains(&entry.path))
    }

    /// Whether a link read supplied compiled code, which the cell's compiler did not produce.
    fn is_stale_output_linked(&self, pending: &PendingArtifact) -> bool {
        let compiled = self
            .withheld
            .iter()
            .filter(|entry| entry.reason == WithholdReason::Compiled);
        let supplied: HashSet<_> = compiled
            .map(|entry| &entry.path)
            .filter(|path| self.selected.contains(*path))
            .collect();
        let mut links = pending
            .artifact
            .compiles
            .iter()
            .filter(|compile| compile.links);
        links.any(|link| match &link.reads {
            Some(reads) => reads
                .iter()
                .any(|path| supplied.contains(&pending.workspace.get_base_path(path))),
            None => !supplied.is_empty(),
        })
    }
}

fn is_stale_output(entry: &WithheldEntry) -> bool {
    matches!(
        entry.reason,
        WithholdReason::Compiled | WithholdReason::BuildState
    )
}

/// Every token of `lines` that could be a path component.
fn collect_file_names<'a>(lines: impl Iterator<Item = &'a str>) -> HashSet<&'a str> {
    let tokens = lines
        .flat_map(|line| line.split(|c: char| c.is_whitespace() || "/'`\"‘’:,()<>[]".contains(c)));
    tokens
        .flat_map(|token| [token, token.trim_end_matches('.')])
        .collect()
}
