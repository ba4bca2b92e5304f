//! Bisects commits: along the first-parent history, then inside the merge or submodule update that
//! contains the step.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use git2::{Oid, Repository};
use itertools::Itertools;
use perfbisect_core::model::{
    Artifact, BuildFailure, Culprit, CulpritKind, Finding, SourceState, Variant,
};
use perfbisect_core::search::{EditList, RangeSearch, StepHistory};
use perfbisect_core::{config, text};
use perfbisect_system::git::lineage::CommitStep;
use perfbisect_system::git::{differences, lineage};
use perfbisect_system::{Result, git, paths};

use super::compiler::CompilerBuilder;
use super::patch::{FileEdits, TracedPatch};
use super::{BisectKind, BisectionContext};
use crate::search::CandidateSpace;

#[derive(Clone)]
struct CommitCandidates<'a> {
    bisection: &'a BisectionContext<'a>,
    repo: Rc<Repository>,
    start: Oid,
    steps: Vec<CommitStep>,
    mount: RepositoryMount,
    /// Set if the history is the compiler's rather than the workload's.
    compiler: Option<&'a CompilerBuilder<'a>>,
    /// For a merged branch: the commits from the merge to the bad endpoint of the outermost search.
    later_commits: Vec<Oid>,
    /// The steps that are reverted in every candidate, by their sides.
    reverted: BTreeMap<[usize; 2], Rc<TracedPatch>>,
    traced_patches: RefCell<BTreeMap<[usize; 2], Rc<TracedPatch>>>,
}

/// Where the repository's files are in the source tree that is built.
#[derive(Clone)]
enum RepositoryMount {
    /// The build's root is at this path in the repository.
    Root(PathBuf),
    /// The repository is a submodule at `path` in `host`, which pins it to the commit `pinned`.
    Submodule {
        host: SourceState,
        path: PathBuf,
        pinned: Oid,
    },
}

pub(super) fn bisect_commits(bisection: &BisectionContext) -> Result<Finding> {
    let compiler = match bisection.request.kind {
        BisectKind::Commits { compiler: true } => Some(CompilerBuilder::from_bisection(bisection)?),
        _ => None,
    };
    let workload = match &compiler {
        Some(compiler) => &compiler.source.workload,
        None => &bisection.cell.workload,
    };
    let git = git::open(bisection.engine, &workload.origin)?;
    let good = git.resolve_commit(&bisection.request.good)?.id();
    let bad = git
        .resolve_commit(bisection.request.bad.as_deref().unwrap_or("HEAD"))?
        .id();
    let steps = lineage::list_steps(&git.repo, good, bad)?;
    let commits = CommitCandidates {
        bisection,
        repo: Rc::new(git.repo),
        start: good,
        steps,
        mount: RepositoryMount::Root(git.prefix),
        compiler: compiler.as_ref(),
        later_commits: Vec::new(),
        reverted: BTreeMap::new(),
        traced_patches: RefCell::default(),
    };
    let mut session = bisection.start_session(&good.to_string(), Some(&bad.to_string()))?;
    if compiler.is_none() && bisection.has_uncommitted_suite_changes()? {
        session.add_note(
            "The suite file has uncommitted changes to this cell. Each commit is built with \
                 its own suite file.",
        );
    }
    let result = bisection
        .bisect_candidates(&mut session, &commits)
        .map(drop);
    session.finish(result)
}

impl<'a> CommitCandidates<'a> {
    fn get_commit(&self, choice: usize) -> Oid {
        choice
            .checked_sub(1)
            .map_or(self.start, |last| self.steps[last].get_endpoints()[1])
    }

    fn get_commit_source(&self, commit: Oid) -> Result<SourceState> {
        let RepositoryMount::Submodule { host, path, pinned } = &self.mount else {
            return Ok(SourceState {
                revision: Some(commit.to_string()),
                ..SourceState::default()
            });
        };
        let diff =
            differences::diff_revisions(self.bisection.engine, &self.repo, *pinned, Some(commit))?;
        let edits = EditList::new(diff.files);
        let files = edits.apply_edits(&(0..edits.edit_count()).collect_vec());
        let mut source = host.clone();
        for (file, bytes) in files {
            source.edits.insert(path.join(file), bytes);
        }
        Ok(source)
    }

    /// Converts `path` in the repository to a path relative to the build's root.
    fn mount_path(&self, path: &Path) -> PathBuf {
        match &self.mount {
            RepositoryMount::Root(prefix) => paths::make_relative(prefix, path),
            RepositoryMount::Submodule {
                path: submodule, ..
            } => submodule.join(path),
        }
    }

    fn get_source(&self, choice: usize) -> Result<SourceState> {
        let mut edits = FileEdits::new();
        for patch in self.reverted.values().rev() {
            patch.add_revert_edits(choice, &mut edits);
        }
        let mut source = self.get_commit_source(self.get_commit(choice))?;
        for (path, bytes) in edits {
            source.edits.insert(self.mount_path(&path), bytes);
        }
        Ok(source)
    }

    /// The commits of the candidates from `first` on, followed by `later_commits`.
    fn list_commits(&self, first: usize) -> Vec<Oid> {
        (first..=self.steps.len())
            .map(|choice| self.get_commit(choice))
            .chain(self.later_commits.iter().copied())
            .collect()
    }

    fn get_patch(&self, sides: [usize; 2]) -> Result<Rc<TracedPatch>> {
        if let Some(patch) = self.traced_patches.borrow().get(&sides) {
            return Ok(patch.clone());
        }
        let patch = Rc::new(TracedPatch::trace_commits(
            self.bisection.engine,
            &self.repo,
            &self.list_commits(0),
            sides,
        )?);
        self.traced_patches
            .borrow_mut()
            .insert(sides, patch.clone());
        Ok(patch)
    }

    /// The same search on the commits from `start` to `end` in `repo`; `None` if they are not
    /// connected.
    fn with_range(
        &self,
        repo: &Rc<Repository>,
        [start, end]: [Oid; 2],
        mount: RepositoryMount,
    ) -> Option<CommitCandidates<'a>> {
        let steps = lineage::list_steps(repo, start, end).ok()?;
        Some(CommitCandidates {
            repo: repo.clone(),
            start,
            steps,
            mount,
            later_commits: Vec::new(),
            reverted: BTreeMap::new(),
            traced_patches: RefCell::default(),
            ..*self
        })
    }
}

impl<'a> CandidateSpace for CommitCandidates<'a> {
    type Search = RangeSearch;

    fn create_strategy(&self) -> RangeSearch {
        RangeSearch::new(self.steps.len())
    }

    fn format_label(&self, choice: &usize) -> String {
        let mut label = match &self.mount {
            RepositoryMount::Root(_) => format!("{:.10}", self.get_commit(*choice)),
            RepositoryMount::Submodule { path, .. } => {
                format!("{} at {:.10}", path.display(), self.get_commit(*choice))
            }
        };
        for [_, after] in self.reverted.keys().filter(|[_, after]| after <= choice) {
            label += &format!(" without {:.10}", self.get_commit(*after));
        }
        label
    }

    fn resolve_variant(&self, choice: &usize) -> Result<Result<Variant, BuildFailure>> {
        let source = self.get_source(*choice)?;
        match self.compiler {
            Some(compiler) => compiler.build_variant(
                &self.bisection.get_cell_variant(&self.bisection.cell)?,
                source,
                self.format_label(choice),
            ),
            None => self.bisection.resolve_variant(source),
        }
    }

    fn describe_change(&self, change: usize) -> Result<Culprit> {
        let step = self.steps[change];
        let commit = self.repo.find_commit(step.commit)?;
        let mut detail = text::decode_bytes(commit.summary_bytes().unwrap_or_default());
        if let RepositoryMount::Submodule { path, .. } = &self.mount {
            detail += &format!(" (in the submodule {})", path.display());
        }
        if step.is_reverse {
            detail += " (the good endpoint has this commit, and the bad endpoint lacks it)";
        }
        if self.compiler.is_none()
            && let Ok(before) = self.resolve_variant(&change)?
            && let Ok(after) = self.resolve_variant(&(change + 1))?
            && let Some(work_change) = config::describe_work_change(&before, &after)
        {
            detail += &format!(" (in the suite, {work_change})");
        }
        Ok(Culprit::new(CulpritKind::Commit, step.commit.to_string()).with_detail(detail))
    }

    fn get_cheap_source(&self, choice: &usize) -> Option<SourceState> {
        match (self.compiler, &self.mount) {
            (None, RepositoryMount::Root(_)) => self.get_source(*choice).ok(),
            _ => None,
        }
    }

    fn trace_step(&self, sides: &[usize; 2]) -> Result<StepHistory<usize>> {
        let StepHistory {
            reverted_at,
            checkpoints,
            ..
        } = &self.get_patch(*sides)?.history;
        let bad = self.steps.len();
        Ok(StepHistory {
            reverted_at: reverted_at.map(|candidate| candidate.min(bad)),
            checkpoints: checkpoints
                .iter()
                .copied()
                .filter(|candidate| *candidate < bad)
                .collect(),
            requires_timing: true,
        })
    }

    fn revert_steps(&self, step_sides: &[[usize; 2]]) -> Result<Option<CommitCandidates<'a>>> {
        let mut commits = self.clone();
        for sides in step_sides {
            commits.reverted.insert(*sides, self.get_patch(*sides)?);
        }
        Ok(commits
            .reverted
            .values()
            .all(|patch| patch.is_revertible)
            .then_some(commits))
    }

    fn has_same_files(&self, choices: [&usize; 2]) -> bool {
        let [first, second] = choices.map(|choice| {
            self.repo
                .find_commit(self.get_commit(*choice))
                .map(|commit| commit.tree_id())
        });
        first.is_ok() && first == second
    }

    fn edits_source(&self) -> bool {
        self.compiler.is_none()
    }

    fn expand_change(
        &self,
        change: usize,
        _: Option<&[Arc<Artifact>; 2]>,
    ) -> Result<Vec<CommitCandidates<'a>>> {
        let step = self.steps[change];
        let branches = step.list_merged_branches(&self.repo)?.into_iter();
        let mut expansions = branches
            .filter_map(|endpoints| self.with_range(&self.repo, endpoints, self.mount.clone()))
            .collect_vec();
        for branch in &mut expansions {
            branch.later_commits = self.list_commits(change + 1);
        }
        for update in differences::list_submodule_updates(
            self.bisection.engine,
            &self.repo,
            step.get_endpoints(),
        )? {
            let repo = Rc::new(update.repo);
            // The commit that updates a submodule may also adapt to it, so only one of its sides
            // may build with both.
            for (host, pinned) in step.get_endpoints().into_iter().zip(update.commits) {
                let mount = RepositoryMount::Submodule {
                    host: self.get_commit_source(host)?,
                    path: self.mount_path(&update.path),
                    pinned,
                };
                expansions.extend(self.with_range(&repo, update.commits, mount));
            }
        }
        Ok(expansions)
    }
}
