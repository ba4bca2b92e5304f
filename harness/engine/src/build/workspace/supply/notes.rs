//! Notes that report which withheld files affected a build.

use itertools::Itertools;
use perfbisect_system::files;
use perfbisect_system::paths::make_relative;

use super::FileSupplier;
use crate::build::copy::{WithheldEntry, WithholdReason};
use crate::build::references;
use crate::build::workspace::Workspace;

const MAX_NAMED_FILES: usize = 5;

impl FileSupplier<'_> {
    /// Notes on the untracked files that a revision got, or on the stale files that a working
    /// tree's build replaced.
    pub(super) fn describe_files(&self, workspace: &Workspace) -> Option<String> {
        let state = self.state.borrow();
        let is_reported = |entry: &&WithheldEntry| match entry.reason {
            WithholdReason::Untracked | WithholdReason::Ignored if state.is_revision => {
                state.selected.contains(&entry.path)
            }
            WithholdReason::Ignored if !state.selected.contains(&entry.path) => {
                is_stale_source(entry, workspace)
            }
            _ => false,
        };
        let entries = state
            .withheld
            .iter()
            .filter(|entry| !entry.is_directory)
            .filter(is_reported)
            .collect_vec();
        let paths = entries
            .iter()
            .map(|entry| make_relative(&workspace.root, &workspace.base.join(&entry.path)));
        let mut names = paths
            .take(MAX_NAMED_FILES)
            .map(|path| path.display().to_string())
            .join(", ");
        if entries.len() > MAX_NAMED_FILES {
            names += &format!(" and {} more", entries.len() - MAX_NAMED_FILES);
        }
        if entries.is_empty() {
            None
        } else if state.is_revision {
            Some(format!(
                "the revision's build got these untracked files: {names}"
            ))
        } else {
            Some(format!(
                "the build generated these ignored files anew, and the working tree's differ: \
                 {names}"
            ))
        }
    }
}

/// Whether the build generated a source or header with other content than the withheld file's.
fn is_stale_source(entry: &WithheldEntry, workspace: &Workspace) -> bool {
    references::is_code(&entry.path)
        && files::compute_digest(&workspace.base.join(&entry.path)).is_ok_and(|generated| {
            files::compute_digest(&entry.source).is_ok_and(|withheld| withheld != generated)
        })
}
