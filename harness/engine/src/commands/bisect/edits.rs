//! Bisects the hunks between two revisions, or between a revision and the working tree.

use std::path::{Path, PathBuf};

use git2::Oid;
use perfbisect_core::model::{
    BuildFailure, Culprit, CulpritKind, Finding, SearchOutcome, SourceState, Variant,
};
use perfbisect_core::search::{EditList, FileDiff, SubsetSearch};
use perfbisect_system::git::differences;
use perfbisect_system::{ErrorKind, Result, git, paths};

use super::BisectionContext;
use crate::search::{CandidateSpace, format_subset_label};

pub(super) const WORKING_TREE: &str = "working tree";

struct HunkCandidates<'a> {
    bisection: &'a BisectionContext<'a>,
    /// The workload's directory, relative to its repository.
    prefix: &'a Path,
    good: Oid,
    /// `None` for the working tree, which is read once so that the user can keep editing it.
    bad: Option<Oid>,
    edits: EditList,
    /// Applying all `edits` gives the bad endpoint. If not, the bad commit is never built, since
    /// its other differences would be attributed to the edits.
    covers_all_differences: bool,
    /// Untracked files, which every build would contain unless they are removed.
    untracked: Vec<PathBuf>,
}

pub(super) fn bisect_edits(bisection: &BisectionContext) -> Result<Finding> {
    let git = git::open(bisection.engine, &bisection.cell.workload.origin)?;
    let good = git.resolve_commit(&bisection.request.good)?.id();
    let bad = match &bisection.request.bad {
        Some(revision) => Some(git.resolve_commit(revision)?.id()),
        None => None,
    };
    let mut differences = differences::diff_revisions(bisection.engine, &git.repo, good, bad)?;
    let prefix = git.prefix.as_path();
    let is_suite = |path: &Path| {
        git.repo
            .workdir()
            .is_some_and(|work_tree| work_tree.join(path) == bisection.target.path)
    };
    differences.untracked.retain(|file| !is_suite(file.path()));
    let covers_all_differences = differences.omitted.is_empty();
    let create_candidates = |untracked: &[FileDiff]| {
        let edits = EditList::new([&differences.files, untracked].concat());
        HunkCandidates {
            bisection,
            prefix,
            good,
            bad,
            edits,
            covers_all_differences,
            untracked: untracked.iter().map(|file| file.path().into()).collect(),
        }
    };
    let mut session =
        bisection.start_session(&good.to_string(), bad.map(|bad| bad.to_string()).as_deref())?;
    if !covers_all_differences {
        session.add_note(format_args!(
            "These differences were not searched: {}.",
            differences.omitted.join(", ")
        ));
    }
    let mut result =
        bisection.bisect_candidates(&mut session, &create_candidates(&differences.untracked));
    // An untracked file may be a new source, or a script or input that every run needs.
    let has_untestable_endpoint = result
        .as_ref()
        .is_err_and(|error| error.kind == ErrorKind::Unfinished)
        && session.finding().probes.is_empty();
    if has_untestable_endpoint && !differences.untracked.is_empty() {
        session.add_note(
            "The good endpoint needs untracked files, so every build includes all untracked files.",
        );
        result = bisection.bisect_candidates(&mut session, &create_candidates(&[]));
    }
    if !covers_all_differences && session.finding().outcome == SearchOutcome::NoDifference {
        session.finding_mut().outcome = SearchOutcome::Inconclusive;
    }
    session.finish(result.map(drop))
}

impl CandidateSpace for HunkCandidates<'_> {
    type Search = SubsetSearch;

    fn create_strategy(&self) -> SubsetSearch {
        SubsetSearch::from_clusters(self.edits.find_clusters())
    }

    fn format_label(&self, changes: &Vec<usize>) -> String {
        let endpoint_labels = [Some(self.good), self.bad].map(|endpoint| {
            endpoint.map_or(WORKING_TREE.into(), |endpoint| format!("{endpoint:.10}"))
        });
        format_subset_label(changes, self.edits.edit_count(), &endpoint_labels, |edit| {
            self.edits.format_location(edit)
        })
    }

    fn resolve_variant(&self, changes: &Vec<usize>) -> Result<Result<Variant, BuildFailure>> {
        let has_all_changes = !changes.is_empty() && changes.len() == self.edits.edit_count();
        let mut source = SourceState::default();
        if let Some(bad) = self.bad
            && self.covers_all_differences
            && has_all_changes
        {
            source.revision = Some(bad.to_string());
        } else {
            source.revision = Some(self.good.to_string());
            let removed = self.untracked.iter().map(|path| (path.clone(), None));
            for (path, bytes) in removed.chain(self.edits.apply_edits(changes)) {
                source
                    .edits
                    .insert(paths::make_relative(self.prefix, &path), bytes);
            }
        }
        self.bisection.resolve_variant(source)
    }

    fn edits_source(&self) -> bool {
        true
    }

    fn describe_change(&self, edit: usize) -> Result<Culprit> {
        Ok(Culprit {
            patch: Some(self.edits.format_patch(edit)),
            ..Culprit::new(CulpritKind::Edit, self.edits.format_location(edit))
        })
    }
}
