//! The process of a Slurm job: it executes one shard, writes result files, and never opens the
//! database.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use perfbisect_core::model::Cost;
use perfbisect_system::events::Event;
use perfbisect_system::{CancellationToken, Error, ErrorKind, Result, Runtime, files, secrets};

use super::array::{get_result_path, get_shard_path};
use crate::compare::MeasurementBatch;
use crate::executor::task_list::TaskResult;
use crate::executor::tasks::{BuildTask, Task, TaskClass};
use crate::executor::{
    CpuCountersTask, HotFunctionsTask, KernelCountersTask, KernelLineCountsTask, ProfilePairTask,
    RecompileTask, RunInputsTask,
};
use crate::machine;

/// The first argument that makes the binary a worker. The task kind, the store and the array's
/// directory follow.
pub const ARGUMENT: &str = "__worker";

/// How many builds a worker makes in parallel. It saves their results before it starts more.
const BUILD_CHUNK_SIZE: usize = 16;
/// How long a signal to the whole job may take to reach the worker after it reached a child.
const SIGNAL_DELAY: Duration = Duration::from_millis(5);

pub fn run_worker() -> ExitCode {
    match dispatch_shard() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", secrets::redact_text(&error.format_with_hint()));
            ExitCode::FAILURE
        }
    }
}

fn dispatch_shard() -> Result<()> {
    let args = std::env::args_os().skip(2).map(PathBuf::from);
    let Some([kind, store_directory, array_directory]) = args.collect_array() else {
        return Err(Error::input(
            "a worker needs a task kind, a store and an array directory",
        ));
    };
    let shard_index = std::env::var("SLURM_ARRAY_TASK_ID")?.parse()?;
    let execute = match &*kind.to_string_lossy() {
        BuildTask::KIND => execute_shard::<BuildTask>,
        MeasurementBatch::KIND => execute_shard::<MeasurementBatch>,
        RecompileTask::KIND => execute_shard::<RecompileTask>,
        HotFunctionsTask::KIND => execute_shard::<HotFunctionsTask>,
        ProfilePairTask::KIND => execute_shard::<ProfilePairTask>,
        CpuCountersTask::KIND => execute_shard::<CpuCountersTask>,
        KernelCountersTask::KIND => execute_shard::<KernelCountersTask>,
        KernelLineCountsTask::KIND => execute_shard::<KernelLineCountsTask>,
        RunInputsTask::KIND => execute_shard::<RunInputsTask>,
        other => return Err(Error::input(format!("unknown task kind `{other}`"))),
    };
    let runtime = Runtime::new(
        &store_directory,
        Arc::new(log_event),
        CancellationToken::from_signals()?,
        machine::describe_machine,
    )?;
    execute(&runtime, &array_directory, shard_index)
}

fn log_event(event: &Event) {
    if let Event::Note(text) | Event::Warning(text) = event {
        eprintln!("{text}");
    }
}

fn execute_shard<T: Task>(runtime: &Runtime, directory: &Path, shard_index: usize) -> Result<()> {
    let json = fs_err::read(get_shard_path(directory, shard_index))?;
    let tasks: Vec<(usize, T)> = serde_json::from_slice(&json)?;
    let pending_tasks = tasks
        .into_iter()
        .filter(|(index, _)| !get_result_path(directory, *index).exists());
    let chunk_size = match T::CLASS {
        TaskClass::Build => BUILD_CHUNK_SIZE,
        TaskClass::Measurement => 1,
    };
    for chunk in &pending_tasks.chunks(chunk_size) {
        let (indices, tasks): (Vec<_>, Vec<_>) = chunk.unzip();
        let outputs: Vec<_> = match T::execute_all(runtime, &tasks) {
            Ok(outputs) => outputs.into_iter().map(Ok).collect(),
            Err(error) if error.kind == ErrorKind::BadInput => {
                tasks.iter().map(|_| Err(error.clone())).collect()
            }
            // The task may succeed on another node.
            Err(error) => return Err(error),
        };
        // Slurm ends a job by signalling all its processes. A compiler or workload that this killed
        // has not failed.
        std::thread::sleep(SIGNAL_DELAY);
        runtime.cancellation.check_cancelled()?;
        for (index, output) in indices.into_iter().zip(outputs) {
            let mut cost = Cost::default();
            runtime.update_cost(|total| cost = std::mem::take(total));
            let json = secrets::to_json(&TaskResult { output, cost })?;
            files::write_atomic(&get_result_path(directory, index), json.as_bytes())?;
        }
    }
    Ok(())
}
