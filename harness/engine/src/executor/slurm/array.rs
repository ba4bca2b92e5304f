//! A job array's identity, its files in the store, and the script of its jobs.

use std::collections::HashSet;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use perfbisect_core::config::{SlurmConfig, SlurmJob};
use perfbisect_core::model::{Digest, DigestBuilder};
use perfbisect_core::text;
use perfbisect_system::files::{self, FileStamp};
use perfbisect_system::layout::{SLURM_ENTRY_PREFIX, StoreDirectory};
use perfbisect_system::{Context, Result, Runtime, lock, process};
use serde::{Deserialize, Serialize};

use super::commands::{self, Submission};
use super::worker;
use crate::executor::TaskList;
use crate::executor::tasks::TaskClass;

/// The jobs of one array, unless the suite sets `max_array` or the site allows fewer. More would
/// mostly be queued.
const DEFAULT_MAX_SHARDS: usize = 40;
const PLAN_FILE: &str = "plan.json";
const RESULTS_DIRECTORY: &str = "results";

pub(super) fn get_shard_path(directory: &Path, shard_index: usize) -> PathBuf {
    directory.join(format!("share-{shard_index}.json"))
}

pub(super) fn get_result_path(directory: &Path, task_index: usize) -> PathBuf {
    directory
        .join(RESULTS_DIRECTORY)
        .join(task_index.to_string())
}

/// Written after the shards, so that it marks them as complete.
#[derive(Serialize, Deserialize)]
struct ShardPlan {
    unix_time: i64,
    shard_count: usize,
}

pub(super) struct JobArray<'a> {
    pub runtime: &'a Runtime,
    pub config: &'a SlurmConfig,
    pub job: SlurmJob,
    /// The name of its jobs and of its directory.
    pub name: String,
    pub task_kind: &'static str,
    pub task_count: usize,
    task_class: TaskClass,
    directory: PathBuf,
    _lock: lock::LockGuard,
}

impl<'a> JobArray<'a> {
    /// Waits until no other command uses the array of `tasks`, whose keys are `task_keys`.
    pub(super) fn open(
        runtime: &'a Runtime,
        config: &'a SlurmConfig,
        tasks: &dyn TaskList,
        task_keys: &[Digest],
    ) -> Result<JobArray<'a>> {
        let mut digest = DigestBuilder::new();
        digest.add_digest(Digest::from_json(&(config, process::get_inherited_env())));
        for &key in task_keys {
            digest.add_digest(key);
        }
        digest.add_digest(Digest::from_json(&runtime.store_directory()));
        let name = format!(
            "{SLURM_ENTRY_PREFIX}{}-{}",
            tasks.kind(),
            digest.finish().to_short_hex()
        );
        let directory = runtime.ensure_directory(StoreDirectory::Slurm)?.join(&name);
        let lock = lock::acquire_exclusive_lock(
            runtime,
            &directory.with_extension("lock"),
            "Waiting for another command that runs the same jobs",
        )?;
        let job = match tasks.class() {
            TaskClass::Build => config.get_build_job(),
            TaskClass::Measurement => config.get_measurement_job(),
        };
        Ok(JobArray {
            runtime,
            config,
            job,
            name,
            task_kind: tasks.kind(),
            task_count: task_keys.len(),
            task_class: tasks.class(),
            directory,
            _lock: lock,
        })
    }

    /// Returns the task indices of each shard. It writes the shards, unless an earlier start of
    /// this command wrote them and their inputs have not changed.
    pub(crate) fn prepare_shards(&self, tasks: &dyn TaskList) -> Result<Vec<Vec<usize>>> {
        let plan_path = self.directory.join(PLAN_FILE);
        if let Some(plan) = files::read_cached::<ShardPlan>(&plan_path) {
            if !tasks.has_changed_since(self.runtime, plan.unix_time) {
                self.runtime
                    .emit_note(format!("Picking up the jobs named {}", self.name));
                return Ok(self.split_into_shards(plan.shard_count));
            }
            self.cancel_jobs()?;
        }
        std::fs::remove_dir_all(&self.directory).ok();
        // The tasks hold the secrets in the suite's `env`, which the jobs need.
        std::fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(self.directory.join(RESULTS_DIRECTORY))?;
        let shards = self.split_into_shards(self.choose_shard_count());
        for (shard_index, task_indices) in shards.iter().enumerate() {
            let path = get_shard_path(&self.directory, shard_index);
            files::write_atomic(&path, &tasks.serialize_tasks(task_indices)?)?;
        }
        let plan = ShardPlan {
            unix_time: jiff::Timestamp::now().as_second(),
            shard_count: shards.len(),
        };
        files::write_atomic(&plan_path, &serde_json::to_vec(&plan)?)?;
        Ok(shards)
    }

    fn choose_shard_count(&self) -> usize {
        let mut shard_count = self
            .task_count
            .min(self.config.max_array.unwrap_or(DEFAULT_MAX_SHARDS));
        if shard_count > 1
            && let Some(site_limit) = commands::get_max_array_size(&self.job)
        {
            shard_count = shard_count.min(site_limit);
        }
        shard_count.max(1)
    }

    fn split_into_shards(&self, shard_count: usize) -> Vec<Vec<usize>> {
        let list_tasks = |first_index| {
            (first_index..self.task_count)
                .step_by(shard_count)
                .collect()
        };
        (0..shard_count).map(list_tasks).collect()
    }

    /// The indices of the tasks that have a result file.
    pub(crate) fn list_finished_tasks(&self) -> Result<HashSet<usize>> {
        let entries = fs_err::read_dir(self.directory.join(RESULTS_DIRECTORY))?.flatten();
        Ok(entries
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .collect())
    }

    pub(crate) fn read_log(&self, shard_index: usize) -> String {
        let path = self.directory.join(format!("log-{shard_index}"));
        std::fs::read_to_string(path).unwrap_or_default()
    }

    pub(crate) fn cancel_jobs(&self) -> Result<()> {
        commands::cancel_jobs(&self.name, &self.job)
    }

    /// Passes every result to `tasks`, and removes the array's directory.
    pub(crate) fn collect_results(self, tasks: &mut dyn TaskList) -> Result<()> {
        let result = (0..self.task_count).try_for_each(|index| {
            let json = fs_err::read(get_result_path(&self.directory, index))?;
            tasks.add_serialized_result(self.runtime, &json)
        });
        std::fs::remove_dir_all(&self.directory).ok();
        result
    }

    pub(crate) fn create_submission(&self) -> Result<Submission<'_>> {
        let needs_whole_node = self.task_class == TaskClass::Measurement && self.job.gres.is_none();
        Ok(Submission {
            name: &self.name,
            job: &self.job,
            default_options: if needs_whole_node {
                &["--exclusive"]
            } else {
                &[]
            },
            directory: &self.directory,
            script: self.create_script()?,
        })
    }

    fn create_script(&self) -> Result<String> {
        let args = [
            &copy_executable(self.runtime)?,
            Path::new(worker::ARGUMENT),
            Path::new(self.task_kind),
            &self.runtime.ensure_directory(StoreDirectory::Root)?,
            &self.directory,
        ];
        let command_line = text::join_shell_args(&args.map(Path::to_string_lossy));
        // Jobs that each own a GPU of one node do not wait for each other.
        let lock_setting = match self.job.gres {
            Some(_) => "export PERFBISECT_LOCK=\"$PWD/lock-$SLURM_ARRAY_TASK_ID\"\n",
            None => "",
        };
        Ok(format!(
            "#!/bin/sh\nunset PERFBISECT_MACHINE\n{lock_setting}exec {command_line}\n"
        ))
    }
}

/// Copies the current executable into the store, since the nodes may not have it.
fn copy_executable(runtime: &Runtime) -> Result<PathBuf> {
    let executable = Path::new("/proc/self/exe");
    let digest = Digest::from_json(&FileStamp::from_metadata(&executable.metadata()?));
    let name = format!("{SLURM_ENTRY_PREFIX}{}", digest.to_short_hex());
    let path = runtime.ensure_directory(StoreDirectory::Slurm)?.join(name);
    if !path.exists() {
        let scratch = runtime.create_scratch_directory()?;
        let temporary_path = scratch.path().join("copy");
        fs_err::copy(executable, &temporary_path)
            .context("cannot copy perfbisect into the store")?;
        fs_err::rename(temporary_path, &path)?;
    }
    Ok(path)
}
