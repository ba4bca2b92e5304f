//! The task that repeats one compile of a build.

use std::sync::Arc;

use perfbisect_core::model::{Artifact, BuildFailure, CompileRecord, Variant};
use perfbisect_system::{Result, Runtime};
use serde::{Deserialize, Serialize};

use super::tasks::{Task, TaskClass};
use crate::build::{self, shim};

/// Runs `compile`, which `artifact` recorded, with the source and recipe of `variant`.
#[derive(Serialize, Deserialize)]
pub(crate) struct RecompileTask {
    pub variant: Variant,
    pub artifact: Arc<Artifact>,
    pub compile: CompileRecord,
    /// They override all other flags, and may change the mode, as `-E` does.
    pub extra_flags: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct CompilerOutput {
    /// The main output file.
    pub object: Vec<u8>,
    pub stderr: String,
}

pub(crate) type RecompileResult = Result<CompilerOutput, BuildFailure>;

impl RecompileTask {
    /// Repeats `compile` with the artifact's own variant.
    pub(crate) fn from_artifact(
        artifact: &Arc<Artifact>,
        compile: &CompileRecord,
        flags: &[impl ToString],
    ) -> RecompileTask {
        RecompileTask {
            variant: artifact.variant.clone(),
            artifact: artifact.clone(),
            compile: compile.clone(),
            extra_flags: flags.iter().map(ToString::to_string).collect(),
        }
    }
}

impl Task for RecompileTask {
    type Output = RecompileResult;
    const KIND: &'static str = "recompile";
    const CLASS: TaskClass = TaskClass::Build;

    fn execute(&self, runtime: &Runtime) -> Result<RecompileResult> {
        let result = build::recompile(
            runtime,
            &self.variant,
            &self.artifact,
            &self.compile,
            &self.extra_flags,
        )?;
        Ok(result.map(|recompiled| CompilerOutput {
            object: recompiled.object,
            stderr: recompiled.stderr,
        }))
    }

    fn list_artifacts(&self) -> Vec<&Artifact> {
        Vec::new()
    }

    /// Compiles in parallel.
    fn execute_all(runtime: &Runtime, tasks: &[Self]) -> Result<Vec<RecompileResult>> {
        let core_count = runtime.get_machine().cores;
        shim::map_parallel(tasks, core_count, |task| task.execute(runtime))
            .into_iter()
            .collect()
    }

    /// The results of an interrupted command are not reused, since the compile cache has them.
    fn has_changed_since(_runtime: &Runtime, _tasks: &[Self], _unix_time: i64) -> bool {
        true
    }
}
