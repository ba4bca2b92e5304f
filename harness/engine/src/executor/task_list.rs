//! Erases the type of a list of tasks, so that [`Executor`](super::Executor) can be a trait object.

use itertools::Itertools;
use perfbisect_core::model::{Cost, Digest};
use perfbisect_system::{Result, Runtime, secrets};
use serde::{Deserialize, Serialize};

use super::tasks::{Task, TaskClass};

/// Tasks of one kind, and the outputs collected so far.
pub(crate) trait TaskList {
    /// See [`Task::KIND`].
    fn kind(&self) -> &'static str;

    fn class(&self) -> TaskClass;

    /// The result of [`Task::compute_key`] for each task.
    fn compute_keys(&self) -> Vec<Digest>;

    /// See [`Task::has_changed_since`].
    fn has_changed_since(&self, runtime: &Runtime, unix_time: i64) -> bool;

    fn execute_in_process(&mut self, runtime: &Runtime) -> Result<()>;

    /// The tasks at `indices` as a JSON list of `[index, task]`.
    fn serialize_tasks(&self, indices: &[usize]) -> Result<Vec<u8>>;

    /// Adds the serialized [`TaskResult`] of the next task, and adds its cost to `runtime`.
    fn add_serialized_result(&mut self, runtime: &Runtime, json: &[u8]) -> Result<()>;
}

/// What another process reports for one task.
#[derive(Serialize, Deserialize)]
pub(super) struct TaskResult<T> {
    #[serde(rename = "done")]
    pub output: Result<T>,
    pub cost: Cost,
}

pub(crate) struct TypedTaskList<'a, T: Task> {
    tasks: &'a [T],
    outputs: Vec<T::Output>,
}

impl<'a, T: Task> TypedTaskList<'a, T> {
    pub(crate) fn new(tasks: &'a [T]) -> Self {
        TypedTaskList {
            tasks,
            outputs: Vec::new(),
        }
    }

    pub(crate) fn into_outputs(self) -> Vec<T::Output> {
        self.outputs
    }
}

impl<T: Task> TaskList for TypedTaskList<'_, T> {
    fn kind(&self) -> &'static str {
        T::KIND
    }

    fn class(&self) -> TaskClass {
        T::CLASS
    }

    fn compute_keys(&self) -> Vec<Digest> {
        self.tasks.iter().map(T::compute_key).collect()
    }

    fn has_changed_since(&self, runtime: &Runtime, unix_time: i64) -> bool {
        T::has_changed_since(runtime, self.tasks, unix_time)
    }

    fn execute_in_process(&mut self, runtime: &Runtime) -> Result<()> {
        self.outputs = T::execute_all(runtime, self.tasks)?;
        Ok(())
    }

    fn serialize_tasks(&self, indices: &[usize]) -> Result<Vec<u8>> {
        let tasks = indices
            .iter()
            .map(|&index| (index, &self.tasks[index]))
            .collect_vec();
        Ok(serde_json::to_vec(&tasks)?)
    }

    fn add_serialized_result(&mut self, runtime: &Runtime, json: &[u8]) -> Result<()> {
        let TaskResult { output, cost } = secrets::restore_json(json)?.value;
        runtime.update_cost(|total| {
            total.compiles += cost.compiles;
            total.builds += cost.builds;
            total.executions += cost.executions;
        });
        self.outputs.push(output?);
        Ok(())
    }
}
