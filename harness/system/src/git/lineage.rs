//! The path through the commit graph from one commit to another.

use git2::{Oid, Repository};

use crate::{Error, Result};

/// One edge between a commit and one of its parents.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CommitStep {
    pub commit: Oid,
    pub parent: Oid,
    /// The step goes from `commit` to `parent`.
    pub is_reverse: bool,
}

impl CommitStep {
    /// The start and the end commit.
    pub fn get_endpoints(&self) -> [Oid; 2] {
        if self.is_reverse {
            [self.commit, self.parent]
        } else {
            [self.parent, self.commit]
        }
    }

    /// For a merge, the endpoints of each merged branch, in the direction of this step.
    pub fn list_merged_branches(&self, repo: &Repository) -> Result<Vec<[Oid; 2]>> {
        let mut branches = Vec::new();
        for tip in repo
            .find_commit(self.commit)?
            .parent_ids()
            .filter(|tip| *tip != self.parent)
        {
            // A branch with a separate root commit never contained the workload.
            if let Ok(merge_base) = repo.merge_base(self.parent, tip)
                && merge_base != tip
            {
                let mut endpoints = [merge_base, tip];
                if self.is_reverse {
                    endpoints.reverse();
                }
                branches.push(endpoints);
            }
        }
        Ok(branches)
    }
}

const SHALLOW_CLONE_HINT: &str =
    "this clone is shallow; `git fetch --unshallow` gets the rest of the history";

/// The steps from `from` back to the merge base, then forward to `to`. A merge is one step.
pub fn list_steps(repo: &Repository, from: Oid, to: Oid) -> Result<Vec<CommitStep>> {
    let merge_base = repo.merge_base(from, to).map_err(|_| {
        let error = Error::input(format!("{from:.10} and {to:.10} have no history in common"));
        error.hint(if repo.is_shallow() {
            SHALLOW_CLONE_HINT
        } else {
            "`perfbisect bisect edits` can search their differences"
        })
    })?;
    let reverse_steps = list_forward_steps(repo, merge_base, from)?
        .into_iter()
        .rev()
        .map(|step| CommitStep {
            is_reverse: true,
            ..step
        });
    let steps: Vec<CommitStep> = reverse_steps
        .chain(list_forward_steps(repo, merge_base, to)?)
        .collect();
    let commits: Vec<Oid> = steps.iter().flat_map(CommitStep::get_endpoints).collect();
    super::objects::fetch_trees(repo, &commits)?;
    Ok(steps)
}

/// The steps from `ancestor` to `tip`, preferring first parents.
fn list_forward_steps(repo: &Repository, ancestor: Oid, tip: Oid) -> Result<Vec<CommitStep>> {
    let mut walk = repo.revwalk()?;
    walk.set_sorting(git2::Sort::TOPOLOGICAL | git2::Sort::REVERSE)?;
    walk.push(tip)?;
    walk.hide(ancestor)?;
    // Each descendant of the ancestor, with the parent that leads back to it.
    let mut parents = std::collections::HashMap::new();
    for commit in walk {
        let commit = repo.find_commit(commit?)?;
        let parent = commit
            .parent_ids()
            .find(|parent| *parent == ancestor || parents.contains_key(parent));
        if let Some(parent) = parent {
            parents.insert(commit.id(), parent);
        }
    }
    let get_step_to = |commit| {
        parents.get(&commit).map(|&parent| CommitStep {
            commit,
            parent,
            is_reverse: false,
        })
    };
    let mut steps: Vec<CommitStep> =
        std::iter::successors(get_step_to(tip), |step| get_step_to(step.parent)).collect();
    steps.reverse();
    Ok(steps)
}
