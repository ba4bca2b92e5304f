//! The executor of a bundle: it looks builds up, and leaves all other work to another executor.

use std::sync::Arc;

use perfbisect_core::model::{BuildResult, Variant};
use perfbisect_system::{Result, Runtime};

use super::{Executor, TaskList};
use crate::build;
use crate::bundle::BundleContents;

pub(crate) struct BundleExecutor {
    pub contents: Arc<BundleContents>,
    pub task_executor: Arc<dyn Executor>,
}

impl Executor for BundleExecutor {
    fn build_all(&self, _runtime: &Runtime, variants: &[Variant]) -> Result<Vec<BuildResult>> {
        build::register_secrets(variants)?;
        let builds = variants
            .iter()
            .map(|variant| self.contents.find_build(variant));
        Ok(builds.collect())
    }

    fn execute_tasks(&self, runtime: &Runtime, tasks: &mut dyn TaskList) -> Result<()> {
        self.task_executor.execute_tasks(runtime, tasks)
    }

    fn get_parallelism(&self) -> usize {
        self.task_executor.get_parallelism()
    }

    fn is_remote(&self) -> bool {
        self.task_executor.is_remote()
    }

    fn can_compile(&self) -> bool {
        false
    }
}
