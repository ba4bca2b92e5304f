//! Finds the inputs that differ between a cell's build and an older one.

use std::collections::HashSet;
use std::path::Path;

use perfbisect_core::binary;
use perfbisect_system::files;

use super::anchors::IndexedCell;
use crate::build;
use crate::compare::ArtifactMeasurement;

impl IndexedCell {
    /// Records which older artifacts failed to run, and which read different inputs than the new
    /// artifact.
    pub(crate) fn compare_inputs(&mut self, results: &[ArtifactMeasurement]) {
        let anchored = &mut self.anchored;
        let new_result = &results[self.artifact_index];
        let generated: HashSet<_> = build::list_generated_paths(&anchored.artifact)
            .into_iter()
            .collect();
        for old_artifact in &anchored.older_artifacts {
            let old_result = &results[self.older_indices[&old_artifact.id]];
            if let Some(failure) = &old_result.failure {
                anchored.unusable_reasons.insert(
                    old_artifact.id.clone(),
                    format!("the older build no longer runs: {}", failure.reason),
                );
            }
            // Generated files and executables are the code under test, not inputs.
            let changed = new_result.inputs.iter().find(|(path, digest)| {
                let absolute_path = anchored.artifact.get_source_tree().join(path);
                old_result
                    .inputs
                    .get(*path)
                    .is_some_and(|old_digest| old_digest != *digest)
                    && !generated.contains(&absolute_path)
                    && !is_program(&absolute_path)
            });
            if let Some((path, _)) = changed {
                anchored.changed_inputs.insert(
                    old_artifact.id.clone(),
                    format!("its input {} changed", path.display()),
                );
            }
        }
    }
}

/// True for the formats that the kernel executes.
fn is_program(path: &Path) -> bool {
    files::read_magic(path).is_ok_and(|magic| binary::is_elf(&magic) || magic.starts_with(b"#!"))
}
