//! The context of one command or job: its store directory, event listener and accumulated cost.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::Instant;

use perfbisect_core::model::{Cost, Machine};

use crate::events::{Event, EventListener};
use crate::layout::StoreDirectory;
use crate::process::supervisor::SupervisorPool;
use crate::process::{Command, ProcessOutput};
use crate::{CancellationToken, Error, Result, layout, secrets};

/// The services that every layer may use. It has no database and no executor.
pub struct Runtime {
    store_directory: PathBuf,
    is_initialized: AtomicBool,
    listener: EventListener,
    pub cancellation: CancellationToken,
    cost: Mutex<Cost>,
    start_time: Instant,
    describe_machine: fn() -> Machine,
    machine: OnceLock<Machine>,
    supervisors: SupervisorPool,
}

impl Runtime {
    /// Uses the store at `store_directory`, which is created on first use.
    /// `describe_machine` is called at most once, since it may have to load the GPU driver.
    pub fn new(
        store_directory: &Path,
        listener: EventListener,
        cancellation: CancellationToken,
        describe_machine: fn() -> Machine,
    ) -> Result<Runtime> {
        let store_directory = layout::locate_store(&std::path::absolute(store_directory)?);
        Ok(Runtime {
            supervisors: SupervisorPool::new(&store_directory, describe_machine),
            store_directory,
            is_initialized: AtomicBool::new(false),
            listener,
            cancellation,
            cost: Mutex::default(),
            start_time: Instant::now(),
            describe_machine,
            machine: OnceLock::new(),
        })
    }

    /// The store's directory.
    pub fn store_directory(&self) -> &Path {
        &self.store_directory
    }

    /// Creates `directory` if it is missing, and returns its canonical path.
    pub fn ensure_directory(&self, directory: StoreDirectory) -> Result<PathBuf> {
        if !self.is_initialized.load(Ordering::Acquire) {
            layout::initialize_store(&self.store_directory)?;
            self.is_initialized.store(true, Ordering::Release);
        }
        let directory = self.store_directory.join(directory.as_str());
        if !directory.is_dir() {
            fs_err::create_dir_all(&directory)?;
        }
        Ok(fs_err::canonicalize(directory)?)
    }

    /// A temporary directory that is removed when dropped. `gc` removes those that a killed command
    /// left.
    pub fn create_scratch_directory(&self) -> Result<tempfile::TempDir> {
        Ok(tempfile::tempdir_in(
            self.ensure_directory(StoreDirectory::Temporary)?,
        )?)
    }

    pub fn get_machine(&self) -> &Machine {
        self.machine.get_or_init(self.describe_machine)
    }

    /// Runs a build or a workload. It can be cancelled, and no descendant process outlives it. The
    /// secrets in its environment and in the files that it read are registered; its output is
    /// returned unmasked.
    pub fn run_supervised(&self, command: &Command) -> Result<ProcessOutput> {
        secrets::register_variables(&command.env);
        let (output, ()) = self
            .supervisors
            .run(command, &self.cancellation, |_| Ok(()))?;
        if let Some(accesses) = &output.accesses {
            secrets::register_inputs(&accesses.read);
        }
        Ok(output)
    }

    /// Like [`Runtime::run_supervised`], for a profiler: `before_start` receives the id of the
    /// process that will start the command, and can attach inherited perf events to it.
    pub fn run_supervised_with_hook<T>(
        &self,
        command: &Command,
        before_start: impl FnOnce(i32) -> Result<T>,
    ) -> Result<(ProcessOutput, T)> {
        if command.image.is_some() {
            return Err(Error::unfinished(
                "a program that runs in a container cannot be profiled",
            ));
        }
        self.supervisors
            .run(command, &self.cancellation, before_start)
    }

    /// Sends `event` to the listener, with the secrets in its text masked.
    pub fn emit_event(&self, mut event: Event) {
        if let Event::Progress { activity: text, .. } | Event::Note(text) | Event::Warning(text) =
            &mut event
        {
            *text = secrets::redact_text(text).into_owned();
        }
        (self.listener)(&event);
    }

    pub fn emit_progress(&self, activity: impl ToString, steps: Option<(u64, u64)>) {
        self.emit_event(Event::Progress {
            activity: activity.to_string(),
            steps,
            seconds_left: None,
            is_search_estimate: false,
        });
    }

    pub fn emit_note(&self, text: impl ToString) {
        self.emit_event(Event::Note(text.to_string()));
    }

    pub fn emit_warning(&self, text: impl ToString) {
        self.emit_event(Event::Warning(text.to_string()));
    }

    /// Applies `update` to the accumulated cost.
    pub fn update_cost(&self, update: impl FnOnce(&mut Cost)) {
        update(&mut self.lock_cost());
    }

    pub fn get_cost(&self) -> Cost {
        Cost {
            seconds: self.start_time.elapsed().as_secs_f64(),
            ..*self.lock_cost()
        }
    }

    fn lock_cost(&self) -> MutexGuard<'_, Cost> {
        self.cost.lock().expect("the cost mutex is never poisoned")
    }
}
