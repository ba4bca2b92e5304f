//! The executor that works in this process.

use perfbisect_core::model::{BuildResult, Variant};
use perfbisect_system::{Result, Runtime};

use super::{Executor, TaskList};
use crate::build;

pub(super) struct LocalExecutor;

impl Executor for LocalExecutor {
    fn build_all(&self, runtime: &Runtime, variants: &[Variant]) -> Result<Vec<BuildResult>> {
        build::build_in_process(runtime, variants)
    }

    fn execute_tasks(&self, runtime: &Runtime, tasks: &mut dyn TaskList) -> Result<()> {
        tasks.execute_in_process(runtime)
    }

    fn get_parallelism(&self) -> usize {
        1
    }

    fn is_remote(&self) -> bool {
        false
    }

    fn can_compile(&self) -> bool {
        true
    }
}
