//! `run --against`: each cell's baseline is the same cell at another revision, as that revision's
//! suite defines it.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use perfbisect_core::config::{self, Cell};
use perfbisect_core::model::{
    Axis, BuildSteps, Comparison, Quantity, Variant, Verdict, Verify, Workload,
};
use perfbisect_system::git::WorkloadRepository;
use perfbisect_system::paths::normalize_path;
use perfbisect_system::{ErrorKind, Result, git};

use super::{ResolvedVariant, RunRequest, set_revision};
use crate::Engine;
use crate::compare::PairIndices;
use crate::target::Target;

pub(super) struct RevisionBaselines<'a> {
    /// As the user wrote it.
    revision: String,
    /// The target at `revision`, if that commit has a suite file.
    old_target: Option<Target<'a>>,
    /// By the name of the present workload.
    workloads: BTreeMap<String, WorkloadBaseline>,
    /// False if `--workload` excludes the workloads that only the old suite has.
    reports_removed_workloads: bool,
    /// By workload name and candidate label.
    pairs: BTreeMap<[String; 2], PairNotes>,
    /// The present name of each workload, by its name at `revision`.
    present_names: BTreeMap<String, String>,
    /// The `new` and `removed` cells.
    unpaired: Vec<Comparison>,
}

struct WorkloadBaseline {
    commit: String,
    definition: BaselineDefinition,
}

/// Which suite defines a workload's baseline.
enum BaselineDefinition {
    OldSuite,
    PresentSuite {
        note: Option<String>,
    },
    /// The present suite applies, but the commit lacks the workload's files.
    Absent,
}

#[derive(Default)]
struct PairNotes {
    messages: Vec<String>,
    has_work_change: bool,
}

/// The cell at the old revision that a present cell is compared with.
struct BaselineCell {
    cell: Cell,
    variant: ResolvedVariant,
    old_workload_name: String,
    notes: PairNotes,
}

impl BaselineCell {
    /// Adopts the criteria of `candidate`, and notes if the two may do different work.
    fn adapt_to_candidate(&mut self, candidate: &Variant) {
        let Ok(variant) = &mut self.variant else {
            return;
        };
        variant.label = self.cell.label.clone();
        adopt_criteria(variant, &candidate.workload);
        if let Some(change) = config::describe_work_change(variant, candidate) {
            self.notes
                .messages
                .push(format!("the two sides may do different work: {change}"));
            self.notes.has_work_change = has_other_command(variant, candidate);
        }
    }
}

impl<'a> RevisionBaselines<'a> {
    /// Resolves `revision` in each workload's repository, so that a missing one fails before any
    /// build.
    pub(crate) fn resolve_revisions(
        engine: &Engine,
        target: &Target<'a>,
        request: &RunRequest,
        revision: &str,
    ) -> Result<RevisionBaselines<'a>> {
        let mut old_target = None;
        let mut workloads = BTreeMap::new();
        for workload in &target.suite.workloads {
            let repo = git::open(engine, &workload.origin)?;
            let commit = repo.resolve_commit(revision)?.id().to_string();
            let definition = match target.read_revision(&repo, &commit, &BTreeMap::new()) {
                Ok(Some(revision_target)) => {
                    old_target = Some(revision_target);
                    BaselineDefinition::OldSuite
                }
                Ok(None) if is_added_later(&repo, &commit, workload)? => BaselineDefinition::Absent,
                Ok(None) => BaselineDefinition::PresentSuite { note: None },
                Err(error) if error.kind == ErrorKind::BadInput => {
                    BaselineDefinition::PresentSuite {
                        note: Some(format!(
                            "the baseline uses the present suite file, since its own is \
                             invalid: {error}"
                        )),
                    }
                }
                Err(error) => return Err(error),
            };
            workloads.insert(
                workload.name.clone(),
                WorkloadBaseline { commit, definition },
            );
        }
        Ok(RevisionBaselines {
            revision: revision.into(),
            old_target,
            workloads,
            reports_removed_workloads: request.workloads.is_empty(),
            pairs: BTreeMap::new(),
            present_names: BTreeMap::new(),
            unpaired: Vec::new(),
        })
    }

    /// Appends the baseline of each of `cells` that has one, and returns the pairs to compare.
    pub(crate) fn add_cells(
        &mut self,
        target: &Target,
        cells: &mut Vec<Cell>,
        variants: &mut Vec<ResolvedVariant>,
    ) -> Result<Vec<PairIndices>> {
        let old_cells = match &self.old_target {
            Some(old_target) => old_target.list_cells()?,
            None => Vec::new(),
        };
        let matches = config::match_cells(&old_cells, cells);
        let mut pair_indices = Vec::new();
        for (index, old_index) in matches.iter().enumerate() {
            let cell = &cells[index];
            let old_cell = old_index.map(|old_index| &old_cells[old_index]);
            let Some(mut baseline) = self.resolve_baseline(target, cell, old_cell)? else {
                let label = self.format_label(cell);
                self.unpaired
                    .push(create_unpaired_comparison(cell, &label, Verdict::New));
                continue;
            };
            if let Ok(candidate) = &variants[index] {
                baseline.adapt_to_candidate(candidate);
            }
            let workload_name = &cell.workload.name;
            self.present_names
                .insert(baseline.old_workload_name, workload_name.clone());
            self.pairs
                .insert([workload_name.clone(), cell.label.clone()], baseline.notes);
            pair_indices.push(PairIndices::new(cells.len(), index, Axis::Revision));
            cells.push(baseline.cell);
            variants.push(baseline.variant);
        }
        let matched_indices: HashSet<usize> = matches.into_iter().flatten().collect();
        for (index, old_cell) in old_cells.iter().enumerate() {
            if !matched_indices.contains(&index) {
                self.add_removed_cell(old_cell);
            }
        }
        Ok(pair_indices)
    }

    /// The baseline of `cell`, whose match in the old suite is `old_cell`. `None` if `cell` is new.
    fn resolve_baseline(
        &self,
        target: &Target,
        cell: &Cell,
        old_cell: Option<&Cell>,
    ) -> Result<Option<BaselineCell>> {
        let WorkloadBaseline { commit, definition } = &self.workloads[&cell.workload.name];
        let mut notes = PairNotes::default();
        let (old_cell, variant) = match (definition, old_cell, &self.old_target) {
            (BaselineDefinition::OldSuite, Some(old_cell), Some(old_target)) => {
                let mut variant = old_target.resolve_variant(old_cell);
                if let Err(error) = &variant
                    && error.kind == ErrorKind::BadInput
                {
                    notes.messages.push(format!(
                        "the baseline uses the present toolchain, not its own: {error}"
                    ));
                    let toolchain = cell.toolchain.clone();
                    variant = target.resolve_variant(&Cell {
                        toolchain,
                        ..old_cell.clone()
                    });
                }
                (old_cell, variant)
            }
            (BaselineDefinition::PresentSuite { note }, ..) => {
                notes.messages.extend(note.clone());
                (cell, target.resolve_variant(cell))
            }
            _ => return Ok(None),
        };
        let mut baseline_cell = Cell {
            label: self.format_label(old_cell),
            workload: cell.workload.clone(),
            ..old_cell.clone()
        };
        baseline_cell
            .axes
            .insert("revision".into(), self.revision.clone());
        Ok(Some(BaselineCell {
            cell: baseline_cell,
            variant: set_revision(variant, Some(commit))?,
            old_workload_name: old_cell.workload.name.clone(),
            notes,
        }))
    }

    /// Reports `old_cell`, which the present suite lacks, unless its workload is not selected.
    fn add_removed_cell(&mut self, old_cell: &Cell) {
        let is_reported = match self.workloads.get(&old_cell.workload.name) {
            Some(workload) => matches!(workload.definition, BaselineDefinition::OldSuite),
            None => self.reports_removed_workloads,
        };
        if is_reported {
            let label = self.format_label(old_cell);
            self.unpaired.push(create_unpaired_comparison(
                old_cell,
                &label,
                Verdict::Removed,
            ));
        }
    }

    /// Adds the notes on each pair, and the `new` and `removed` cells.
    pub(crate) fn annotate_comparisons(self, comparisons: &mut Vec<Comparison>) {
        for comparison in comparisons.iter_mut() {
            // A row is named after its baseline's workload, which may have been renamed.
            if let Some(name) = self.present_names.get(&comparison.workload) {
                comparison.workload = name.clone();
            }
            let Some(pair) = self
                .pairs
                .get(&[comparison.workload.clone(), comparison.candidate.clone()])
            else {
                continue;
            };
            comparison.notes.extend(pair.messages.iter().cloned());
            // A different command with a different output is a different benchmark: neither its
            // output nor its time is comparable.
            if pair.has_work_change && comparison.verdict == Verdict::WrongOutput {
                comparison.verdict = Verdict::New;
                comparison.timing = Verdict::New;
                comparison.estimate = None;
            }
        }
        comparisons.extend(self.unpaired);
    }

    fn format_label(&self, cell: &Cell) -> String {
        format!("{} at {}", cell.label, self.revision)
    }
}

/// A comparison takes its criteria from the baseline's workload, and those of the present suite
/// must apply.
fn adopt_criteria(baseline: &mut Variant, present: &Workload) {
    let workload = Arc::make_mut(&mut baseline.workload);
    workload.thresholds = present.thresholds;
    workload.metrics.retain(|metric| {
        present
            .metrics
            .iter()
            .any(|other| other.name == metric.name)
    });
    // The baseline's files may lack the script that the present `verify` command runs.
    if !matches!(present.verify, Verify::Command(_)) {
        workload.verify = present.verify.clone();
    }
}

/// A `run` that only follows the workload's new name is the same command.
fn has_other_command(old: &Variant, new: &Variant) -> bool {
    let renamed_run = old
        .workload
        .run
        .replacen(&old.workload.name, &new.workload.name, 1);
    old.args != new.args
        || (old.workload.run != new.workload.run && renamed_run != new.workload.run)
}

fn create_unpaired_comparison(cell: &Cell, baseline_label: &str, verdict: Verdict) -> Comparison {
    let labels = [baseline_label, &cell.label];
    Comparison {
        axis: Axis::Revision,
        ..Comparison::new(
            &cell.workload.name,
            Quantity::program_time(),
            labels,
            verdict,
        )
    }
}

/// Whether git tracks the workload's directory or all its sources now, and `commit` has none of
/// them.
fn is_added_later(repo: &WorkloadRepository, commit: &str, workload: &Workload) -> Result<bool> {
    let paths = match &workload.build {
        BuildSteps::Sources(sources) => sources
            .iter()
            .map(|source| normalize_path(&repo.prefix.join(source)))
            .collect_vec(),
        BuildSteps::Command(_) => vec![repo.prefix.clone()],
    };
    let tree = repo.resolve_commit(commit)?.tree()?;
    if repo.repo.is_bare()
        || paths
            .iter()
            .any(|path| path == Path::new("") || tree.get_path(path).is_ok())
    {
        return Ok(false);
    }
    let tracked_files = repo.list_tracked_files()?;
    Ok(paths
        .iter()
        .all(|path| tracked_files.iter().any(|file| file.starts_with(path))))
}
