//! Starts and reuses supervisor processes, on the host or in containers.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Stdio};
use std::sync::{Mutex, MutexGuard};

use nix::poll::PollTimeout;
use perfbisect_core::model::Machine;
use perfbisect_core::text;

use super::{SUPERVISOR_ARGUMENT, is_readable};
use crate::process::confinement::WritePolicy;
use crate::process::container::{Container, ContainerSpec};
use crate::process::{Command, Confinement, ProcessOutput};
use crate::{CancellationToken, Context, Error, Result};

/// The supervisors of one runtime. Each runs one command at a time.
pub(crate) struct SupervisorPool {
    describe_machine: fn() -> Machine,
    idle: Mutex<Vec<Supervisor>>,
    /// The first supervisor of each container. It runs no commands, but keeps the container alive
    /// for the others.
    container_owners: Mutex<Vec<Supervisor>>,
    /// Mounted in containers.
    store_directory: PathBuf,
    /// Cached by protected paths, since resolving them for every sample would be slow.
    policies: Mutex<HashMap<Vec<PathBuf>, WritePolicy>>,
    /// The trees whose runs start a set-user-ID program. They are neither traced nor confined,
    /// which would break it.
    privileged_trees: Mutex<HashSet<PathBuf>>,
}

/// An idle supervisor is reusable only for its own container or write policy, so many can
/// accumulate.
const MAX_IDLE_COUNT: usize = 256;

struct Supervisor {
    process: Child,
    responses: BufReader<ChildStdout>,
    container: Option<ContainerClient>,
    policy: WritePolicy,
}

/// The `docker` or `podman` process through which a supervisor runs in a container.
struct ContainerClient {
    container: Container,
    stderr_file: File,
}

fn lock_mutex<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("the mutex is never poisoned")
}

impl SupervisorPool {
    pub(crate) fn new(store_directory: &Path, describe_machine: fn() -> Machine) -> SupervisorPool {
        SupervisorPool {
            store_directory: store_directory.into(),
            describe_machine,
            idle: Mutex::default(),
            container_owners: Mutex::default(),
            policies: Mutex::default(),
            privileged_trees: Mutex::default(),
        }
    }

    /// `before_start` receives the supervisor's process id just before the command starts.
    pub(crate) fn run<T>(
        &self,
        command: &Command,
        cancellation: &CancellationToken,
        before_start: impl FnOnce(i32) -> Result<T>,
    ) -> Result<(ProcessOutput, T)> {
        let tree = command
            .confinement
            .as_ref()
            .map(|confinement| &confinement.tree);
        let make_unrestricted = || Command {
            traced: false,
            confinement: None,
            ..command.clone()
        };
        if tree.is_some_and(|tree| lock_mutex(&self.privileged_trees).contains(tree)) {
            return self.run_once(&make_unrestricted(), cancellation, before_start);
        }
        let (output, hook_result) = self.run_once(command, cancellation, before_start)?;
        let needs_privileges = output
            .accesses
            .as_ref()
            .is_some_and(|accesses| accesses.needs_privileges);
        if !needs_privileges {
            return Ok((output, hook_result));
        }
        if let Some(tree) = tree {
            lock_mutex(&self.privileged_trees).insert(tree.clone());
        }
        let (output, ()) = self.run_once(&make_unrestricted(), cancellation, |_| Ok(()))?;
        Ok((output, hook_result))
    }

    fn run_once<T>(
        &self,
        command: &Command,
        cancellation: &CancellationToken,
        before_start: impl FnOnce(i32) -> Result<T>,
    ) -> Result<(ProcessOutput, T)> {
        cancellation.check_cancelled()?;
        let spec = ContainerSpec::from_command(command, &self.store_directory);
        // A container can write only to the store.
        let confinement = command.confinement.as_ref().filter(|_| spec.is_none());
        let policy = confinement
            .map(|confinement| self.get_policy(confinement))
            .unwrap_or_default();
        let idle_supervisor = self.take_idle_supervisor(spec.as_ref(), &policy);
        let mut supervisor = match (idle_supervisor, spec) {
            (Some(supervisor), _) => supervisor,
            (None, None) => Supervisor::start(Command::new("/proc/self/exe"), None, policy)?,
            (None, Some(spec)) => {
                let container = self.get_or_start_container(spec, cancellation)?;
                Supervisor::start(container.build_exec_command(), Some(container), policy)?
            }
        };
        let hook_result = before_start(supervisor.process.id() as i32)?;
        let output = supervisor.run(command, cancellation)?;
        let mut idle = lock_mutex(&self.idle);
        idle.push(supervisor);
        if idle.len() > MAX_IDLE_COUNT {
            idle.remove(0);
        }
        Ok((output, hook_result))
    }

    /// Removes the most recently used matching supervisor from the idle list.
    fn take_idle_supervisor(
        &self,
        spec: Option<&ContainerSpec>,
        policy: &WritePolicy,
    ) -> Option<Supervisor> {
        let mut idle = lock_mutex(&self.idle);
        let index = idle.iter().rposition(|supervisor| {
            supervisor.get_container_spec() == spec && supervisor.policy == *policy
        })?;
        Some(idle.remove(index))
    }

    fn get_policy(&self, confinement: &Confinement) -> WritePolicy {
        let mut policies = lock_mutex(&self.policies);
        policies
            .entry(confinement.protected.clone())
            .or_insert_with(|| WritePolicy::new(confinement, &self.store_directory))
            .clone()
    }

    fn get_or_start_container(
        &self,
        spec: ContainerSpec,
        cancellation: &CancellationToken,
    ) -> Result<Container> {
        let mut container_owners = lock_mutex(&self.container_owners);
        container_owners.retain_mut(|owner| matches!(owner.process.try_wait(), Ok(None)));
        let mut clients = container_owners
            .iter()
            .filter_map(|owner| owner.container.as_ref());
        if let Some(client) = clients.find(|client| client.container.spec == spec) {
            return Ok(client.container.clone());
        }
        let container = Container::new(spec)?;
        let has_gpus = !(self.describe_machine)().gpus.is_empty();
        let mut owner = Supervisor::start(
            container.build_run_command(has_gpus)?,
            Some(container.clone()),
            WritePolicy::default(),
        )?;
        // A response shows that the container is running.
        owner.run(&Command::shell("true"), cancellation)?;
        container_owners.push(owner);
        Ok(container)
    }
}

impl Supervisor {
    /// `launcher` starts this executable, on the host or in `container`.
    fn start(
        launcher: Command,
        container: Option<Container>,
        policy: WritePolicy,
    ) -> Result<Supervisor> {
        let container = match container {
            Some(container) => Some(ContainerClient {
                container,
                stderr_file: tempfile::tempfile()?,
            }),
            None => None,
        };
        let mut command = launcher
            .arg(SUPERVISOR_ARGUMENT)
            .arg(serde_json::to_string(&policy)?)
            .to_std_command();
        match &container {
            Some(client) => command.stderr(client.stderr_file.try_clone()?),
            None => command.arg0("perfbisect"),
        };
        // In a separate process group, the supervisor does not receive Ctrl-C from the terminal.
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut process = command
            .spawn()
            .context("cannot start a supervisor process")?;
        let responses = BufReader::new(process.stdout.take().expect("stdout is piped"));
        Ok(Supervisor {
            process,
            responses,
            container,
            policy,
        })
    }

    fn get_container_spec(&self) -> Option<&ContainerSpec> {
        self.container.as_ref().map(|client| &client.container.spec)
    }

    fn run(
        &mut self,
        command: &Command,
        cancellation: &CancellationToken,
    ) -> Result<ProcessOutput> {
        let adapted_command = self
            .container
            .as_ref()
            .map(|client| client.container.adapt_command(command));
        let request = serde_json::to_string(adapted_command.as_ref().unwrap_or(command))? + "\n";
        // A write error means that the supervisor has died, which the missing response reports
        // below.
        self.process
            .stdin
            .as_mut()
            .expect("stdin is piped")
            .write_all(request.as_bytes())
            .ok();
        let responses = self.responses.get_ref().as_fd();
        while !is_readable(responses, PollTimeout::from(100u8)) {
            cancellation.check_cancelled()?;
        }
        let mut response = String::new();
        self.responses.read_line(&mut response)?;
        cancellation.check_cancelled()?;
        let mut output: ProcessOutput =
            serde_json::from_str(&response).map_err(|_| self.describe_crash(command, &response))?;
        if let Some((spec, accesses)) = self.get_container_spec().zip(output.accesses.as_mut()) {
            spec.retain_shared_paths(accesses);
        }
        Ok(output)
    }

    fn describe_crash(&mut self, command: &Command, response: &str) -> Error {
        let Some(ContainerClient { stderr_file, .. }) = &mut self.container else {
            return Error::unfinished(format!("the process that ran `{command}` died"));
        };
        self.process.wait().ok();
        let mut stderr = String::new();
        if stderr_file.rewind().is_ok() {
            stderr_file.read_to_string(&mut stderr).ok();
        }
        stderr.push_str(response);
        Error::unfinished(format!(
            "the container failed: {}",
            text::last_lines(&stderr, 5)
        ))
    }
}

impl Drop for Supervisor {
    /// `wait` first closes the supervisor's standard input, which makes it kill its command.
    fn drop(&mut self) {
        self.process.wait().ok();
    }
}
