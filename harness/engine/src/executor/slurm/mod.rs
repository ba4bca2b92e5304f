//! The executor that runs each list of tasks as one Slurm job array.
//!
//! An array has a directory in the store, named by the digest of its tasks, and its jobs have that
//! name. A restarted command therefore finds both its jobs and their results. Each job works
//! through one shard of the tasks and writes a file for each result. A shard whose job ended early
//! is submitted again, and skips its finished tasks.

mod array;
mod commands;
mod scheduler;
pub mod worker;

use indexmap::IndexMap;
use itertools::Itertools;
use perfbisect_core::config::SlurmConfig;
use perfbisect_core::model::{BuildResult, Digest, Variant};
use perfbisect_system::{Result, Runtime};

use self::array::JobArray;
use super::tasks::BuildTask;
use super::{Executor, TaskList, TypedTaskList};
use crate::build;

pub(super) struct SlurmExecutor {
    config: SlurmConfig,
}

impl SlurmExecutor {
    pub(super) fn new(config: SlurmConfig) -> SlurmExecutor {
        SlurmExecutor { config }
    }
}

impl Executor for SlurmExecutor {
    fn build_all(&self, runtime: &Runtime, variants: &[Variant]) -> Result<Vec<BuildResult>> {
        build::register_secrets(variants)?;
        let mut groups: IndexMap<Digest, Vec<Variant>> = IndexMap::new();
        let mut task_indices = Vec::new();
        for variant in variants {
            let entry = groups.entry(variant.build_key());
            task_indices.push(entry.index());
            entry.or_default().push(variant.clone());
        }
        let tasks = groups
            .into_values()
            .map(|variants| BuildTask { variants })
            .collect_vec();
        let mut list = TypedTaskList::new(&tasks);
        self.execute_tasks(runtime, &mut list)?;
        let builds = list.into_outputs();
        let results = variants.iter().zip(task_indices).map(|(variant, index)| {
            builds[index]
                .clone()
                .map(|artifact| artifact.with_variant(variant))
        });
        Ok(results.collect())
    }

    fn execute_tasks(&self, runtime: &Runtime, tasks: &mut dyn TaskList) -> Result<()> {
        commands::check_installed()?;
        let task_keys = tasks.compute_keys();
        if task_keys.is_empty() {
            return Ok(());
        }
        let array = JobArray::open(runtime, &self.config, tasks, &task_keys)?;
        let completion = array
            .prepare_shards(tasks)
            .and_then(|shards| scheduler::wait_for_results(&array, shards));
        if let Err(error) = completion {
            if let Err(cancel_error) = array.cancel_jobs() {
                runtime.emit_warning(cancel_error);
            }
            return Err(error);
        }
        array.collect_results(tasks)
    }

    fn get_parallelism(&self) -> usize {
        commands::count_idle_nodes(&self.config.get_measurement_job()).max(1)
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn can_compile(&self) -> bool {
        true
    }
}
