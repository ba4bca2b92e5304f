//! A suite's `compiler:` and `slurm:` sections.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::workload::WorkloadSection;
use super::yaml::{KeyError, KeyPath};
use crate::model::{Env, Thresholds, Workload};

/// A compiler that is built from its own repository, so that its commits can be bisected.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CompilerSource {
    /// The workload that builds the compiler. Its `run` is `program`.
    pub workload: Arc<Workload>,
    /// The path of the built compiler, relative to the checkout's root.
    pub program: PathBuf,
    /// The toolchain that builds the compiler.
    pub toolchain: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CompilerSection {
    /// The compiler's checkout.
    dir: Option<PathBuf>,
    /// The URL of the compiler's repository, instead of `dir`.
    git: Option<String>,
    /// The shell command that builds the compiler.
    build: String,
    /// The path of the built compiler, relative to the checkout's root. The matching C or C++
    /// driver is looked up in the same directory.
    #[serde(alias = "cc")]
    program: String,
    /// The toolchain that builds the compiler.
    toolchain: Option<String>,
    /// Environment variables for the compiler's build.
    #[serde(default)]
    env: Env,
}

impl CompilerSection {
    pub(crate) fn into_compiler_source(
        self,
        directory: &Path,
        key_path: &KeyPath,
    ) -> Result<CompilerSource, KeyError> {
        let CompilerSection {
            dir,
            git,
            build,
            program,
            toolchain,
            env,
        } = self;
        let section = WorkloadSection {
            name: Some("compiler".into()),
            dir,
            git,
            build: Some(build),
            run: Some(program.clone()),
            env,
            ..WorkloadSection::default()
        };
        let workload =
            Arc::new(section.into_workload(directory, Thresholds::default(), key_path)?);
        Ok(CompilerSource {
            workload,
            program: program.into(),
            toolchain,
        })
    }
}

/// The resources that `--executor slurm` requests.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SlurmConfig {
    partition: Option<String>,
    account: Option<String>,
    constraint: Option<String>,
    /// For measurements only: builds need no GPU.
    gres: Option<String>,
    time: Option<String>,
    options: Vec<String>,
    /// Settings that differ for builds.
    builds: SlurmJob,
    /// Settings that differ for measurements.
    measurements: SlurmJob,
    /// The site's limit on the size of a job array.
    pub max_array: Option<usize>,
    /// The site's limit on jobs in the queue.
    pub max_jobs: Option<usize>,
}

/// Each value has the syntax of the `sbatch` option of the same name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SlurmJob {
    pub partition: Option<String>,
    pub account: Option<String>,
    pub constraint: Option<String>,
    pub gres: Option<String>,
    pub time: Option<String>,
    /// Further arguments of `sbatch`.
    pub options: Vec<String>,
}

impl SlurmConfig {
    pub fn get_build_job(&self) -> SlurmJob {
        SlurmJob {
            gres: self.builds.gres.clone(),
            ..self.apply_defaults(&self.builds)
        }
    }

    pub fn get_measurement_job(&self) -> SlurmJob {
        self.apply_defaults(&self.measurements)
    }

    fn apply_defaults(&self, job: &SlurmJob) -> SlurmJob {
        let get_or_shared = |specific: &Option<String>, shared: &Option<String>| {
            specific.as_ref().or(shared.as_ref()).cloned()
        };
        SlurmJob {
            partition: get_or_shared(&job.partition, &self.partition),
            account: get_or_shared(&job.account, &self.account),
            constraint: get_or_shared(&job.constraint, &self.constraint),
            gres: get_or_shared(&job.gres, &self.gres),
            time: get_or_shared(&job.time, &self.time),
            options: [&self.options[..], &job.options].concat(),
        }
    }
}
