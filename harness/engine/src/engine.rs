//! The context of a command or job: its runtime, its database and its executor.

use std::ops::Deref;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use perfbisect_core::config::SlurmConfig;
use perfbisect_core::model::{Artifact, BuildResult, Comparison, Quantity, Variant};
use perfbisect_system::events::EventListener;
use perfbisect_system::layout::{self, StoreDirectory};
use perfbisect_system::{CancellationToken, Result, Runtime};

use crate::compare::{
    self, ArtifactPair, BatchExecutor, CapturedOutput, MeasurementBatch, Measurements, PairIndices,
    SamplingOptions,
};
use crate::executor::{
    Executor, ExecutorKind, RecompileResult, RecompileTask, Task, TypedTaskList,
};
use crate::machine;
use crate::measure::RunResult;
use crate::store::Store;

/// Recompiles that need less time in total run in this process, even with a remote executor: a job
/// would wait longer than they take.
const MAX_LOCAL_RECOMPILE_SECONDS: f64 = 20.0;

/// Clones share the runtime and the database. A command that opens a target continues with
/// [`Target::engine`](crate::target::Target::engine), which has that target's executor.
#[derive(Clone)]
pub struct Engine {
    runtime: Arc<Runtime>,
    store: Arc<OnceLock<Store>>,
    executor_kind: ExecutorKind,
    executor: Arc<dyn Executor>,
}

impl Engine {
    /// Uses the store at `store_directory`, which is created on first use, and the local executor.
    pub fn new(
        store_directory: &Path,
        listener: EventListener,
        cancellation: CancellationToken,
    ) -> Result<Engine> {
        let runtime = Runtime::new(
            store_directory,
            listener,
            cancellation,
            machine::describe_machine,
        )?;
        Ok(Engine {
            runtime: Arc::new(runtime),
            store: Arc::default(),
            executor_kind: ExecutorKind::Local,
            executor: ExecutorKind::Local.create_executor(&SlurmConfig::default()),
        })
    }

    /// Selects the kind of executor that this engine and its targets use.
    pub fn with_executor_kind(self, executor_kind: ExecutorKind) -> Engine {
        let executor = executor_kind.create_executor(&SlurmConfig::default());
        Engine {
            executor_kind,
            executor,
            ..self
        }
    }

    pub(crate) fn with_executor(self, executor: Arc<dyn Executor>) -> Engine {
        Engine { executor, ..self }
    }

    pub fn executor_kind(&self) -> ExecutorKind {
        self.executor_kind
    }

    pub(crate) fn executor(&self) -> &dyn Executor {
        &*self.executor
    }

    /// The database, opened on first use.
    pub fn get_store(&self) -> Result<&Store> {
        if let Some(store) = self.store.get() {
            return Ok(store);
        }
        let root = self.ensure_directory(StoreDirectory::Root)?;
        let store = Store::open(&root.join(layout::DATABASE_FILE))?;
        Ok(self.store.get_or_init(|| store))
    }

    /// Returns one result for each of `variants`, in order.
    pub(crate) fn build_all(&self, variants: &[Variant]) -> Result<Vec<BuildResult>> {
        self.executor.build_all(self, variants)
    }

    pub fn build(&self, variant: &Variant) -> Result<BuildResult> {
        Ok(self.build_all(std::slice::from_ref(variant))?.remove(0))
    }

    /// Executes `tasks` on the executor, and returns their outputs in order.
    fn run_tasks<T: Task>(&self, tasks: &[T]) -> Result<Vec<T::Output>> {
        let mut list = TypedTaskList::new(tasks);
        self.executor.execute_tasks(self, &mut list)?;
        Ok(list.into_outputs())
    }

    pub(crate) fn run_task<T: Task>(&self, task: T) -> Result<T::Output> {
        Ok(self.run_tasks(&[task])?.remove(0))
    }

    /// Repeats single compiles in parallel, and returns their results in order.
    pub(crate) fn recompile_all(&self, tasks: &[RecompileTask]) -> Result<Vec<RecompileResult>> {
        let total_seconds: f64 = tasks.iter().map(|task| task.compile.seconds).sum();
        if total_seconds > MAX_LOCAL_RECOMPILE_SECONDS {
            self.run_tasks(tasks)
        } else {
            RecompileTask::execute_all(self, tasks)
        }
    }

    pub(crate) fn recompile(&self, task: RecompileTask) -> Result<RecompileResult> {
        Ok(self.recompile_all(&[task])?.remove(0))
    }

    /// The comparisons of each pair: one for the program, or for each kernel, benchmark and metric.
    pub(crate) fn compare_pairs(
        &self,
        pairs: &[ArtifactPair],
        sampling: &SamplingOptions,
    ) -> Result<Vec<Vec<Comparison>>> {
        compare::compare_pairs(self, pairs, sampling)
    }

    /// Like [`Engine::compare_pairs`], and also returns the readings of each artifact, including
    /// those that are in no pair.
    pub(crate) fn measure_artifacts(
        &self,
        artifacts: &[Arc<Artifact>],
        pairs: &[PairIndices],
        sampling: &SamplingOptions,
    ) -> Result<Measurements> {
        compare::measure_artifacts(self, artifacts, pairs, sampling)
    }

    /// The output and the kernels of `artifact`, from its traced run and `run_count` further runs.
    pub(crate) fn capture_output(
        &self,
        artifact: Arc<Artifact>,
        run_count: usize,
        fresh: bool,
    ) -> Result<RunResult<CapturedOutput>> {
        compare::capture_output(self, artifact, run_count, fresh)
    }

    /// See [`compare::screen_candidates`]. A remote executor gives no ratios, since a replay would
    /// cost it a job just as whole runs do.
    pub(crate) fn screen_candidates(
        &self,
        endpoints: &[Arc<Artifact>; 2],
        quantity: &Quantity,
        endpoint_ratio: f64,
        candidates: &[Arc<Artifact>],
    ) -> Result<Vec<Option<f64>>> {
        if self.executor.is_remote() {
            return Ok(vec![None; candidates.len()]);
        }
        compare::screen_candidates(self, endpoints, quantity, endpoint_ratio, candidates)
    }
}

impl BatchExecutor for Engine {
    fn run_batches(&self, batches: &[MeasurementBatch]) -> Result<Vec<Measurements>> {
        self.run_tasks(batches)
    }
}

impl Deref for Engine {
    type Target = Runtime;

    fn deref(&self) -> &Runtime {
        &self.runtime
    }
}
