//! Shared by the end-to-end tests: a temporary project in which they run the executable as a user
//! would.

#![allow(dead_code, reason = "each test program uses a part")]

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output};
use std::sync::mpsc;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

/// A program that executes `WORK` million dependent steps in `spin`. Its output does not depend on
/// `WORK`.
pub(crate) const SPIN: &str = r#"#include <stdio.h>
#ifndef WORK
#define WORK 2
#endif
volatile unsigned long sink;
__attribute__((noinline)) void spin(void) {
    unsigned long h = sink + 1;
    for (long i = 0; i < WORK * 1000000L; i++) h = (h ^ (h >> 29) ^ i) * 0x9e3779b97f4a7c15u;
    sink = h;
}
int main(void) {
    spin();
    printf("checksum=42\n");
    return 0;
}
"#;

/// A temporary project directory, with a private store beside it.
pub(crate) struct Project {
    scratch: tempfile::TempDir,
    pub root: PathBuf,
}

impl Project {
    pub(crate) fn new() -> Project {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap().join("project");
        std::fs::create_dir(&root).unwrap();
        Project { scratch, root }
    }

    pub(crate) fn with_files(files: &[(&str, &str)]) -> Project {
        let project = Project::new();
        for (path, text) in files {
            project.write(path, text);
        }
        project
    }

    /// Writes a file, creating its parent directories. A file that starts with `#!` is made
    /// executable.
    pub(crate) fn write(&self, path: &str, text: impl AsRef<[u8]>) {
        let path = self.root.join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, &text).unwrap();
        if text.as_ref().starts_with(b"#!") {
            std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o755))
                .unwrap();
        }
    }

    pub(crate) fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.root.join(path)).unwrap()
    }

    /// A path outside the project that is removed with it.
    pub(crate) fn get_sibling_path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub(crate) fn get_store_path(&self) -> PathBuf {
        self.get_sibling_path("store")
    }

    /// The number of processes whose working directory is in the store, as that of builds and
    /// workloads is.
    pub(crate) fn count_leftover_processes(&self) -> usize {
        let processes = std::fs::read_dir("/proc").unwrap().flatten();
        let directories =
            processes.filter_map(|process| process.path().join("cwd").read_link().ok());
        directories
            .filter(|directory| directory.starts_with(self.get_store_path()))
            .count()
    }

    /// The executable with `arguments`, split as a shell would, in the project directory.
    pub(crate) fn build_command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_perfbisect"));
        command
            .args(shlex::split(arguments).unwrap())
            .current_dir(&self.root)
            .env("PERFBISECT_STORE", self.get_store_path());
        command
    }

    pub(crate) fn run_perfbisect(&self, arguments: &str) -> CommandOutput {
        CommandOutput::from_command(&mut self.build_command(arguments))
    }

    /// Runs `script` in the project directory, asserts that it succeeds, and returns its standard
    /// output.
    pub(crate) fn run_shell(&self, script: &str) -> String {
        let mut command = Command::new("sh");
        command
            .args(["-ec", script])
            .current_dir(&self.root)
            .env("GIT_CONFIG_GLOBAL", "/dev/null");
        for role in ["AUTHOR", "COMMITTER"] {
            command
                .env(format!("GIT_{role}_NAME"), "Test")
                .env(format!("GIT_{role}_EMAIL"), "test@example.com");
        }
        CommandOutput::from_command(&mut command)
            .assert_exit_code(0)
            .stdout
            .trim()
            .to_owned()
    }

    /// Commits all files, creating the repository if necessary, and returns the commit's hash.
    pub(crate) fn commit_all(&self, message: &str) -> String {
        let message = shlex::try_quote(message).unwrap();
        self.run_shell(&format!(
            "test -d .git || git init -qb main; git add -A; git commit -q --allow-empty -m \
             {message}; git rev-parse HEAD"
        ))
    }
}

/// The absolute path of a file in this repository.
pub(crate) fn get_repository_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

#[derive(Debug)]
pub(crate) struct CommandOutput {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    pub(crate) fn from_command(command: &mut Command) -> CommandOutput {
        CommandOutput::from_output(command.output().unwrap())
    }

    /// Waits for a command that was started with both streams piped. After a timeout of five
    /// minutes, kills it and panics.
    #[track_caller]
    pub(crate) fn from_child(child: Child) -> CommandOutput {
        const TIMEOUT: Duration = Duration::from_secs(300);
        let pid = Pid::from_raw(child.id().cast_signed());
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || sender.send(child.wait_with_output()));
        let Ok(output) = receiver.recv_timeout(TIMEOUT) else {
            kill(pid, Signal::SIGKILL).ok();
            panic!("timed out after {TIMEOUT:?} waiting for process {pid} to exit");
        };
        CommandOutput::from_output(output.unwrap())
    }

    fn from_output(output: Output) -> CommandOutput {
        let to_text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        CommandOutput {
            code: output.status.code(),
            stdout: to_text(&output.stdout),
            stderr: to_text(&output.stderr),
        }
    }

    #[track_caller]
    pub(crate) fn assert_exit_code(self, code: i32) -> CommandOutput {
        assert_eq!(
            self.code,
            Some(code),
            "\n--- stdout\n{}\n--- stderr\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    /// Asserts that standard output or standard error contains `text`.
    #[track_caller]
    pub(crate) fn assert_output_contains(self, text: &str) -> CommandOutput {
        let is_present = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(
            is_present,
            "{text:?} is missing\n--- stdout\n{}\n--- stderr\n{}",
            self.stdout, self.stderr
        );
        self
    }

    #[track_caller]
    pub(crate) fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}\n{}\n{}", self.stdout, self.stderr))
    }
}

/// The string field `key` of each object in `list`.
#[track_caller]
pub(crate) fn get_column<'a>(list: &'a Value, key: &str) -> Vec<&'a str> {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item[key].as_str().unwrap())
        .collect()
}

/// Polls `condition` until it is true, and panics after a timeout of one minute.
#[track_caller]
pub(crate) fn wait_until(description: &str, condition: impl FnMut() -> bool) {
    wait_until_with_timeout(description, Duration::from_secs(60), condition);
}

/// Polls `condition` until it is true, and panics after sleeping for a total of `timeout`.
#[track_caller]
pub(crate) fn wait_until_with_timeout(
    description: &str,
    timeout: Duration,
    mut condition: impl FnMut() -> bool,
) {
    const POLL_INTERVAL: Duration = Duration::from_millis(20);
    // The time spent in `condition` is not counted, since a loaded machine prolongs it.
    let mut slept = Duration::ZERO;
    while !condition() {
        assert!(
            slept < timeout,
            "timed out after {timeout:?} waiting until {description}"
        );
        std::thread::sleep(POLL_INTERVAL);
        slept += POLL_INTERVAL;
    }
}

/// Derives one fixture from another. Unlike `str::replace`, it fails if there is nothing to
/// replace.
pub(crate) trait CheckedReplace {
    /// Replaces `pattern`, which must occur exactly once.
    #[track_caller]
    fn replace_once(&self, pattern: &str, replacement: &str) -> String;

    /// Replaces every occurrence of `pattern`, which must occur at least once.
    #[track_caller]
    fn replace_every(&self, pattern: &str, replacement: &str) -> String;
}

impl CheckedReplace for str {
    fn replace_once(&self, pattern: &str, replacement: &str) -> String {
        let count = self.matches(pattern).count();
        assert!(count == 1, "{pattern:?} occurs {count} times in:\n{self}");
        self.replace(pattern, replacement)
    }

    fn replace_every(&self, pattern: &str, replacement: &str) -> String {
        assert!(
            self.contains(pattern),
            "{pattern:?} does not occur in:\n{self}"
        );
        self.replace(pattern, replacement)
    }
}
