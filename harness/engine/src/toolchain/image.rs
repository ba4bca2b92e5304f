//! Finds and probes compilers inside a container image. An image is immutable, so each result is
//! cached permanently.

use std::path::{Path, PathBuf};

use perfbisect_core::model::Digest;
use perfbisect_system::layout::CacheEntry;
use perfbisect_system::process::{Command, ProcessOutput, Termination};
use perfbisect_system::{Result, files};

use super::probe::CompilerInfo;
use super::program::CompilerLocator;

impl CompilerLocator<'_> {
    fn run_in_image(&self, command: Command) -> Result<ProcessOutput> {
        let command = Command {
            image: self.image.clone(),
            ..command.envs(&self.env)
        };
        let directory = CacheEntry::CompilerProbes.get_path()?;
        let cache_path = directory.join(Digest::from_json(&command).to_short_hex());
        if let Some(cached) = files::read_cached(&cache_path) {
            return Ok(cached);
        }
        fs_err::create_dir_all(directory)?;
        let output = self.runtime.run_supervised(&command)?;
        if matches!(output.termination, Termination::Exited(_)) {
            files::write_atomic(&cache_path, &serde_json::to_vec(&output)?)?;
        }
        Ok(output)
    }

    /// The output of `script` with `argument` as `$1`, if it succeeds.
    fn run_script(&self, script: &str, argument: impl AsRef<Path>) -> Result<Option<String>> {
        let output = self.run_in_image(
            Command::new("/bin/sh")
                .args(["-c", script, "sh"])
                .arg(argument.as_ref()),
        )?;
        Ok(output.is_success().then(|| output.stdout.trim_end().into()))
    }

    /// Fails if a container of the image cannot start, which would otherwise be reported as a
    /// missing compiler.
    pub(crate) fn check_image(&self) -> Result<()> {
        self.run_script("true", "").map(drop)
    }

    pub(crate) fn find_in_image(&self, name: &str) -> Option<PathBuf> {
        let script = r#"PATH=$PATH:/usr/local/cuda/bin; path=$(command -v "$1") && test -x "$path" && echo "$path""#;
        self.run_script(script, name).ok()?.map(PathBuf::from)
    }

    pub(crate) fn probe_in_image(&self, path: &Path) -> Result<CompilerInfo> {
        let identity = self
            .identify_compiler(path, |command| self.run_in_image(command))?
            .identity;
        let canonical = self
            .run_script(r#"readlink -f "$1""#, path)?
            .map_or(path.to_owned(), PathBuf::from);
        let install_directory = canonical.parent().unwrap_or(&canonical).to_owned();
        let digest = Digest::from_json(&(&self.image, &canonical));
        Ok(CompilerInfo::new(identity, install_directory, digest))
    }

    pub(crate) fn path_exists(&self, path: &Path) -> bool {
        if self.image.is_none() {
            path.exists()
        } else {
            matches!(self.run_script(r#"test -e "$1""#, path), Ok(Some(_)))
        }
    }
}
