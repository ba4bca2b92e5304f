//! Where builds and measurements run: in this process, or as Slurm jobs that run the same code.
//! A bundle replaces the builds of either.

mod bundle;
mod local;
mod profile_tasks;
mod recompile_task;
mod slurm;
mod task_list;
mod tasks;

use std::sync::Arc;

use perfbisect_core::config::SlurmConfig;
use perfbisect_core::model::{BuildResult, Variant};
use perfbisect_system::{Result, Runtime};
use serde::{Deserialize, Serialize};

pub(crate) use self::bundle::BundleExecutor;
use self::local::LocalExecutor;
pub(crate) use self::profile_tasks::{
    CpuCountersTask, HotFunctionsTask, KernelCountersTask, KernelLineCountsTask, ProfilePairTask,
    ProfiledKernel, RunInputsTask,
};
pub(crate) use self::recompile_task::{RecompileResult, RecompileTask};
use self::slurm::SlurmExecutor;
pub use self::slurm::worker;
pub(crate) use self::task_list::{TaskList, TypedTaskList};
pub(crate) use self::tasks::Task;

pub(crate) trait Executor: Send + Sync {
    /// Returns one result for each of `variants`, in order. Variants that differ only in how they
    /// run share a build.
    fn build_all(&self, runtime: &Runtime, variants: &[Variant]) -> Result<Vec<BuildResult>>;

    /// Executes `tasks`, which collects their outputs.
    fn execute_tasks(&self, runtime: &Runtime, tasks: &mut dyn TaskList) -> Result<()>;

    /// How many measurement tasks can run at once right now; at least 1.
    fn get_parallelism(&self) -> usize;

    /// Whether tasks run on other machines than this one.
    fn is_remote(&self) -> bool;

    /// False if no compiler is available, so that only existing builds can be requested.
    fn can_compile(&self) -> bool;
}

/// The value of `--executor`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ExecutorKind {
    #[default]
    Local,
    /// With the settings of the target's `slurm:` section.
    Slurm,
}

impl ExecutorKind {
    pub(crate) fn create_executor(self, slurm_config: &SlurmConfig) -> Arc<dyn Executor> {
        match self {
            ExecutorKind::Local => Arc::new(LocalExecutor),
            ExecutorKind::Slurm => Arc::new(SlurmExecutor::new(slurm_config.clone())),
        }
    }
}

impl std::str::FromStr for ExecutorKind {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<ExecutorKind, Self::Err> {
        match text.to_lowercase().as_str() {
            "local" => Ok(ExecutorKind::Local),
            "slurm" => Ok(ExecutorKind::Slurm),
            _ => Err("the executors are local and slurm"),
        }
    }
}
