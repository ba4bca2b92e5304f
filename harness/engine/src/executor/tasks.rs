//! The kinds of work that an executor runs. Each is serializable, so that it can run on any machine
//! that sees the store. A new kind implements [`Task`], and is listed in `slurm/worker.rs`.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use itertools::Itertools;
use perfbisect_core::model::{Artifact, BuildResult, Digest, Origin, Variant};
use perfbisect_system::{Result, Runtime};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::build;
use crate::compare::{MeasurementBatch, Measurements};
use crate::measure::TracedRun;

/// The resources that a task needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TaskClass {
    /// It may share its machine.
    Build,
    /// It runs a workload, and needs its machine or its GPU for itself.
    Measurement,
}

pub(crate) trait Task: Serialize + DeserializeOwned {
    type Output: Serialize + DeserializeOwned;
    /// Identifies the type to a worker, and is part of a Slurm job's name.
    const KIND: &'static str;
    const CLASS: TaskClass;

    /// A cluster retries on another node after any error but bad input. An error that the caller
    /// tolerates therefore belongs in `Output`.
    fn execute(&self, runtime: &Runtime) -> Result<Self::Output>;

    /// The artifacts that the task runs.
    fn list_artifacts(&self) -> Vec<&Artifact>;

    fn execute_all(runtime: &Runtime, tasks: &[Self]) -> Result<Vec<Self::Output>> {
        tasks.iter().map(|task| task.execute(runtime)).collect()
    }

    /// A digest that is stable across restarts of a command.
    fn compute_key(&self) -> Digest {
        Digest::from_json(self)
    }

    /// Whether an input of `tasks` changed after `unix_time`, which makes earlier outputs stale.
    fn has_changed_since(runtime: &Runtime, tasks: &[Self], unix_time: i64) -> bool {
        tasks
            .iter()
            .flat_map(Self::list_artifacts)
            .unique_by(|artifact| &artifact.id)
            .flat_map(|artifact| TracedRun::list_external_inputs(runtime, artifact))
            .unique()
            .any(|path| is_changed_after(&path, unix_time))
    }
}

impl Task for MeasurementBatch {
    type Output = Measurements;
    const KIND: &'static str = "measure";
    const CLASS: TaskClass = TaskClass::Measurement;

    fn execute(&self, runtime: &Runtime) -> Result<Measurements> {
        self.run(runtime)
    }

    fn list_artifacts(&self) -> Vec<&Artifact> {
        self.artifacts.iter().map(|artifact| &**artifact).collect()
    }

    fn execute_all(runtime: &Runtime, batches: &[Self]) -> Result<Vec<Measurements>> {
        MeasurementBatch::run_all(runtime, batches)
    }

    /// An artifact's record also holds the times of its latest build, which a restart changes.
    fn compute_key(&self) -> Digest {
        let artifacts = self
            .artifacts
            .iter()
            .map(|artifact| (&artifact.id, &artifact.variant));
        Digest::from_json(&(
            artifacts.collect_vec(),
            &self.pairs,
            self.run_pair_count,
            &self.sampling,
        ))
    }
}

/// Makes the one build that `variants` share.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct BuildTask {
    pub variants: Vec<Variant>,
}

impl Task for BuildTask {
    type Output = BuildResult;
    const KIND: &'static str = "build";
    const CLASS: TaskClass = TaskClass::Build;

    fn execute(&self, runtime: &Runtime) -> Result<BuildResult> {
        Ok(build::build_in_process(runtime, &self.variants)?.remove(0))
    }

    fn list_artifacts(&self) -> Vec<&Artifact> {
        Vec::new()
    }

    /// Builds in parallel.
    fn execute_all(runtime: &Runtime, tasks: &[Self]) -> Result<Vec<BuildResult>> {
        let variants = tasks
            .iter()
            .flat_map(|task| &task.variants)
            .cloned()
            .collect_vec();
        let mut builds = build::build_in_process(runtime, &variants)?.into_iter();
        Ok(tasks
            .iter()
            .filter_map(|task| builds.nth(task.variants.len() - 1))
            .collect())
    }

    fn has_changed_since(runtime: &Runtime, tasks: &[Self], unix_time: i64) -> bool {
        tasks
            .iter()
            .flat_map(|task| &task.variants)
            .map(|variant| (&variant.workload.origin, variant.source.revision.as_deref()))
            .dedup()
            .any(|(origin, revision)| may_source_have_changed(runtime, origin, revision, unix_time))
    }
}

fn may_source_have_changed(
    runtime: &Runtime,
    origin: &Origin,
    revision: Option<&str>,
    unix_time: i64,
) -> bool {
    match (origin, revision) {
        (_, Some(revision)) => !is_commit_hash(revision),
        (Origin::Git { rev, .. }, None) => !rev.as_deref().is_some_and(is_commit_hash),
        (Origin::Directory(directory) | Origin::Loose(directory), None) => {
            let is_excluded =
                |path: &Path| path.starts_with(runtime.store_directory()) || path.ends_with(".git");
            WalkDir::new(directory)
                .into_iter()
                .filter_entry(|entry| !is_excluded(entry.path()))
                .flatten()
                .any(|entry| {
                    entry.file_type().is_file() && is_changed_after(entry.path(), unix_time)
                })
        }
    }
}

fn is_commit_hash(revision: &str) -> bool {
    revision.len() >= 40 && revision.chars().all(|digit| digit.is_ascii_hexdigit())
}

fn is_changed_after(path: &Path, unix_time: i64) -> bool {
    path.metadata()
        .is_ok_and(|metadata| metadata.ctime() > unix_time)
}
