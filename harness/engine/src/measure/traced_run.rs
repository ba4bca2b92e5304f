//! An artifact's first run: it warms up, shows which quantities the program reports, and is traced
//! to give the fingerprint.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use perfbisect_core::model::{Artifact, Digest};
use perfbisect_system::files::{self, Dependencies};
use perfbisect_system::layout::{ARTIFACT_RUNS, StoreDirectory};
use perfbisect_system::{Result, Runtime, secrets};
use serde::{Deserialize, Serialize};

use super::fingerprint::FINGERPRINT_VERSION;
use super::{Sample, WorkloadCommand};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct TracedRun {
    /// Covers the code, data, libraries, inputs, arguments and environment. `None` if they cannot
    /// be determined.
    pub fingerprint: Option<Digest>,
    /// The fingerprint of the `verify` command. It does not affect speed, but it affects a stored
    /// verdict.
    #[serde(rename = "checker")]
    pub verify_fingerprint: Option<Digest>,
    /// Tracing slows the run, so only its kernel times, which the device measures, are ever part of
    /// a verdict.
    pub sample: Sample,
    /// Its samples need the probe. A benchmark harness times its kernels itself.
    pub uses_gpu: bool,
    /// Its kernels are OpenCL's, which Nsight Compute does not see.
    pub opencl: bool,
    /// The run was taken by this command, not loaded from the store.
    #[serde(skip)]
    pub is_new: bool,
    /// The files outside its tree that the run read.
    pub external_reads: Vec<PathBuf>,
    /// The inputs of the run, followed by those of the `verify` command.
    pub(super) dependencies: Vec<Dependencies>,
}

impl TracedRun {
    /// The stored first run of `command`, if nothing that it depends on has changed.
    pub(crate) fn load(
        runtime: &Runtime,
        artifact: &Artifact,
        command: &WorkloadCommand,
    ) -> Result<Option<TracedRun>> {
        let stored: Option<TracedRun> =
            files::read_cached(&get_traced_run_path(runtime, artifact, command)?);
        Ok(stored.filter(|traced_run| {
            traced_run
                .dependencies
                .iter()
                .all(|inputs| inputs.is_unchanged(artifact.get_source_tree()))
        }))
    }

    pub(super) fn save(
        &self,
        runtime: &Runtime,
        artifact: &Artifact,
        command: &WorkloadCommand,
    ) -> Result<()> {
        files::write_atomic(
            &get_traced_run_path(runtime, artifact, command)?,
            secrets::to_json(self)?.as_bytes(),
        )
    }

    pub(super) fn remove(
        runtime: &Runtime,
        artifact: &Artifact,
        command: &WorkloadCommand,
    ) -> Result<()> {
        std::fs::remove_file(get_traced_run_path(runtime, artifact, command)?).ok();
        Ok(())
    }

    /// Whether all inputs are known, so that a later command can check them.
    pub(super) fn is_reusable(&self) -> bool {
        self.fingerprint.is_some() && self.verify_fingerprint.is_some()
    }

    /// Makes the fingerprint unique to this artifact, also in later commands: its runs showed that
    /// they depend on more than the trace recorded.
    pub(crate) fn make_fingerprint_unique(
        &mut self,
        runtime: &Runtime,
        artifact: &Artifact,
        command: &WorkloadCommand,
    ) -> Result<()> {
        self.fingerprint = self
            .fingerprint
            .map(|fingerprint| Digest::from_json(&(fingerprint, &artifact.id)));
        let note = "it was timed although its fingerprint matched another build's, since their runs \
             disagreed";
        self.sample.kernels.notes.push(note.into());
        if let Some(stored) = TracedRun::load(runtime, artifact, command)? {
            TracedRun {
                fingerprint: self.fingerprint,
                ..stored
            }
            .save(runtime, artifact, command)?;
        }
        Ok(())
    }

    /// Every path that the run or its `verify` command read, listed or looked for, as
    /// [`resolve_paths`] gives them.
    pub(crate) fn list_used_paths(&self, tree: &Path) -> HashSet<PathBuf> {
        resolve_paths(
            tree,
            self.dependencies.iter().flat_map(Dependencies::list_paths),
        )
    }

    /// The directories among [`TracedRun::list_used_paths`] whose entries were read.
    pub(crate) fn list_enumerated_directories(&self, tree: &Path) -> HashSet<PathBuf> {
        resolve_paths(
            tree,
            self.dependencies
                .iter()
                .flat_map(|inputs| &inputs.listed)
                .map(|(path, _)| path),
        )
    }

    /// The files in its tree that the run read.
    pub(crate) fn get_tree_inputs(&self) -> BTreeMap<PathBuf, Digest> {
        let files = self
            .dependencies
            .iter()
            .take(1)
            .flat_map(|inputs| &inputs.files)
            .filter(|file| file.path.is_relative());
        files
            .filter_map(|file| Some((file.path.clone(), file.content?)))
            .collect()
    }

    /// The files outside its tree that the artifact's traced runs read.
    pub(crate) fn list_external_inputs(runtime: &Runtime, artifact: &Artifact) -> Vec<PathBuf> {
        let entries = ensure_runs_directory(runtime, artifact)
            .ok()
            .and_then(|directory| directory.read_dir().ok());
        let traced_runs = entries
            .into_iter()
            .flatten()
            .filter_map(|entry| files::read_cached::<TracedRun>(&entry.ok()?.path()));
        let files = traced_runs
            .flat_map(|traced_run| traced_run.dependencies)
            .flat_map(|inputs| inputs.files);
        files
            .map(|file| file.path)
            .filter(|path| path.is_absolute())
            .collect()
    }
}

/// The absolute form of each of `paths` in `tree`, and its canonical form where it exists.
fn resolve_paths<'a>(tree: &Path, paths: impl Iterator<Item = &'a PathBuf>) -> HashSet<PathBuf> {
    paths
        .map(|path| tree.join(path))
        .flat_map(|path| [path.canonicalize().ok(), Some(path)])
        .flatten()
        .collect()
}

fn ensure_runs_directory(runtime: &Runtime, artifact: &Artifact) -> Result<PathBuf> {
    let artifacts = runtime.ensure_directory(StoreDirectory::Artifacts)?;
    let directory = artifacts.join(artifact.id.to_string()).join(ARTIFACT_RUNS);
    if !directory.is_dir() {
        fs_err::create_dir_all(&directory)?;
    }
    Ok(directory)
}

fn get_traced_run_path(
    runtime: &Runtime,
    artifact: &Artifact,
    command: &WorkloadCommand,
) -> Result<PathBuf> {
    let workload = &artifact.variant.workload;
    let checks = (&workload.metrics, &workload.verify, &workload.exit_codes);
    let key = Digest::from_json(&(
        FINGERPRINT_VERSION,
        &command.command,
        checks,
        runtime.get_machine(),
    ));
    Ok(ensure_runs_directory(runtime, artifact)?.join(key.to_short_hex()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn stored_json_is_stable() {
        crate::golden::assert_round_trip::<super::TracedRun>("traced_run");
    }
}
