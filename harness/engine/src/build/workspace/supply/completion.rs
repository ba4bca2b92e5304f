//! Adds the withheld files that a run may read to a built tree.

use std::path::Path;

use object::{Object, ObjectKind};
use perfbisect_system::paths::make_relative;
use perfbisect_system::{Result, Runtime};

use crate::build::attempt::PendingArtifact;
use crate::build::copy::WithholdReason;
use crate::build::persist::TreeListing;

/// Adds the withheld files that the build did not generate.
pub(super) fn complete_tree(runtime: &Runtime, pending: &mut PendingArtifact) -> Result<()> {
    let workspace = &mut pending.workspace;
    let mut has_changed = false;
    // A supplied link may lead to more files that are withheld in turn.
    while !workspace.withheld.is_empty() {
        for entry in workspace.copy_withheld(runtime, |_| true)? {
            has_changed = true;
            let path = workspace.base.join(&entry.path);
            if entry.reason == WithholdReason::Compiled && is_loadable(&path) {
                pending
                    .artifact
                    .foreign
                    .push(make_relative(&workspace.root, &path));
            }
        }
    }
    if has_changed {
        pending.listing = TreeListing::scan_tree(&workspace.tree);
    }
    Ok(())
}

/// Whether a run could execute the code of the supplied file: it is a shared library, or a link to
/// a program.
fn is_loadable(path: &Path) -> bool {
    let Ok(file) = std::fs::File::open(path) else {
        return false;
    };
    let cache = object::ReadCache::new(file);
    object::File::parse(&cache).is_ok_and(|image| match image.kind() {
        ObjectKind::Dynamic => path.is_symlink() || image.section_by_name(".interp").is_none(),
        ObjectKind::Executable => path.is_symlink(),
        _ => false,
    })
}
