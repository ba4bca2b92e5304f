//! Runs the `git` program for the features that libgit2 lacks: lazy fetches, filters, and sparse or
//! split indexes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use git2::Repository;
use perfbisect_core::text;

use crate::process::{Command, ProcessOutput};
use crate::{Error, Result, Runtime};

/// A hook that starts perfbisect sets these, and they would redirect git to the hook's repository.
const REPOSITORY_VARIABLES: [&str; 7] = [
    "GIT_DIR",
    "GIT_COMMON_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_PREFIX",
    "GIT_OBJECT_DIRECTORY",
    "GIT_QUARANTINE_PATH",
];

/// These settings prevent git from running the user's hooks and from writing index files into the
/// user's repository.
const SETTINGS: [&str; 7] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=",
    "core.splitIndex=false",
    "maintenance.auto=false",
    "gc.auto=0",
    // Mirrors are bare, and are fetched from `origin`.
    "safe.bareRepository=all",
    "clone.defaultRemoteName=origin",
];

/// A configuration key, set on a repository handle, that names a directory in the store with
/// additional objects.
pub(super) const STORE_OBJECTS_KEY: &str = "perfbisect.objects";

/// Runs a git subcommand that must succeed in `directory`, and returns its standard output.
pub fn run_git(runtime: &Runtime, directory: &Path, args: &[&str]) -> Result<String> {
    Ok(String::from_utf8_lossy_owned(
        GitCommand::in_directory(directory).run_supervised(runtime, args, &[])?,
    ))
}

/// The directory, environment and configuration in which git subcommands run.
#[derive(Clone)]
pub(super) struct GitCommand(Command);

impl GitCommand {
    /// git finds the repository from `directory`.
    pub(crate) fn in_directory(directory: &Path) -> GitCommand {
        let env = std::env::vars_os().filter(|(name, _)| {
            !REPOSITORY_VARIABLES
                .iter()
                .any(|removed_name| name == removed_name)
        });
        let command = Command::new("git").cwd(directory).env_clear().envs(env);
        // No terminal is available for a password prompt.
        let command = command
            .env("GIT_TERMINAL_PROMPT", "0")
            .env("GIT_OPTIONAL_LOCKS", "0");
        SETTINGS
            .into_iter()
            .fold(GitCommand(command), GitCommand::with_setting)
    }

    pub(crate) fn from_repository(repo: &Repository) -> GitCommand {
        let work_tree = repo
            .workdir()
            .filter(|directory| directory.is_dir())
            .unwrap_or(repo.path());
        let mut git = GitCommand::with_work_tree(repo, work_tree);
        // With a working tree, git would refuse to fetch into the current branch.
        if repo.is_bare() {
            git.0.env.retain(|name, _| name != "GIT_WORK_TREE");
        }
        git
    }

    pub(crate) fn with_work_tree(repo: &Repository, work_tree: &Path) -> GitCommand {
        let mut git = GitCommand::in_directory(work_tree)
            .with_path_variable("GIT_DIR", repo.path())
            .with_path_variable("GIT_WORK_TREE", work_tree);
        if let Some(url) = super::mirror::get_url(repo) {
            git = git.with_setting(&format!("remote.origin.url={url}"));
        }
        match repo
            .config()
            .and_then(|config| config.get_path(STORE_OBJECTS_KEY))
        {
            Ok(directory) => git.with_alternate(&directory),
            Err(_) => git,
        }
    }

    /// New objects go to `directory`, and those in `alternate` are visible too.
    pub(crate) fn with_object_directory(self, directory: &Path, alternate: &Path) -> GitCommand {
        self.with_alternate(alternate)
            .with_path_variable("GIT_OBJECT_DIRECTORY", directory)
    }

    fn with_path_variable(self, name: &str, path: &Path) -> GitCommand {
        GitCommand(self.0.env(name, path))
    }

    fn with_alternate(self, directory: &Path) -> GitCommand {
        // Quoted, since a colon separates the entries of this variable.
        let escaped = directory
            .to_string_lossy()
            .replace('\\', r"\\")
            .replace('"', r#"\""#);
        GitCommand(
            self.0
                .env("GIT_ALTERNATE_OBJECT_DIRECTORIES", format!("\"{escaped}\"")),
        )
    }

    pub(crate) fn with_index(self, index: &Path) -> GitCommand {
        self.with_path_variable("GIT_INDEX_FILE", index)
    }

    pub(crate) fn with_setting(self, setting: &str) -> GitCommand {
        GitCommand(self.0.args(["-c", setting]))
    }

    /// Returns the standard output of a subcommand that must succeed.
    pub(super) fn run(&self, args: &[&str]) -> Result<Vec<u8>> {
        self.run_with_input(args, &[])
    }

    pub(crate) fn run_with_input(&self, args: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        self.run_with_redirection(args, input, Command::run)
    }

    /// For a subcommand that may use the network, so that it can be cancelled.
    pub(super) fn run_supervised(
        &self,
        runtime: &Runtime,
        args: &[&str],
        input: &[u8],
    ) -> Result<Vec<u8>> {
        self.run_with_redirection(args, input, |command| runtime.run_supervised(command))
    }

    /// Standard input and output are files, since [`Command`] would truncate them and replace bytes
    /// that are not UTF-8.
    fn run_with_redirection(
        &self,
        args: &[&str],
        input: &[u8],
        run: impl Fn(&Command) -> Result<ProcessOutput>,
    ) -> Result<Vec<u8>> {
        let stream_directory = tempfile::tempdir()?;
        fs_err::write(stream_directory.path().join("stdin"), input)?;
        let script = OsStr::new(r#"exec "$@" <"$0/stdin" >"$0/stdout""#);
        let command = self.0.clone().args(args).wrap_with(
            "/bin/sh",
            ["-c".as_ref(), script, stream_directory.path().as_ref()],
        );
        let output = run(&command)?;
        if !output.is_success() {
            let stderr = text::last_lines(&output.stderr, 6);
            return Err(Error::unfinished(format!(
                "`git {}` failed: {stderr}",
                args[0]
            )));
        }
        Ok(fs_err::read(stream_directory.path().join("stdout"))?)
    }
}

/// Splits the NUL-separated output of a subcommand that was run with `-z`.
pub(super) fn split_fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output
        .split(|byte| *byte == 0)
        .filter(|field| !field.is_empty())
}

pub(super) fn parse_path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}
