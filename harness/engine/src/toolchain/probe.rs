//! Identifies a compiler by running it. The result is cached until a file that it executed or read
//! changes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use itertools::Itertools;
use perfbisect_core::compiler::{self, CompilerIdentity};
use perfbisect_core::config::parse_version_key;
use perfbisect_core::model::{Digest, Family};
use perfbisect_core::text;
use perfbisect_system::files::Dependencies;
use perfbisect_system::layout::get_cache_directory;
use perfbisect_system::process::{Command, ProcessOutput};
use perfbisect_system::{Error, Result, files};
use serde::{Deserialize, Serialize};

use super::program::{CompilerLocator, get_file_name, is_cxx};

const PROBE_TIMEOUT: Duration = Duration::from_secs(120);

/// A root that matches no path, since a compiler's files are not in an artifact tree.
const NO_ROOT: &str = "/dev/null";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct CompilerInfo {
    pub family: Family,
    pub version: String,
    /// The most informative line of the `--version` output.
    pub banner: String,
    /// Another vendor's compiler that only emulates its family, such as icx.
    #[serde(rename = "foreign")]
    pub is_derivative: bool,
    /// The directory of the real program, after resolving links and wrappers.
    #[serde(rename = "home")]
    pub install_directory: PathBuf,
    /// A digest of the predefined macros and of the contents of the compiler's programs.
    pub digest: Digest,
}

impl CompilerInfo {
    pub(super) fn new(
        identity: CompilerIdentity,
        install_directory: PathBuf,
        digest: Digest,
    ) -> CompilerInfo {
        let CompilerIdentity {
            family,
            version,
            banner,
            is_derivative,
        } = identity;
        CompilerInfo {
            family,
            version,
            banner,
            is_derivative,
            install_directory,
            digest,
        }
    }

    pub(crate) fn get_major_version(&self) -> u64 {
        parse_version_key(&self.version)
            .first()
            .copied()
            .unwrap_or_default()
    }
}

pub(super) struct Identification {
    pub identity: CompilerIdentity,
    /// The output of the command that identified the compiler.
    output: ProcessOutput,
}

impl CompilerLocator<'_> {
    pub(crate) fn probe_compiler(&self, path: &Path) -> Result<CompilerInfo> {
        if self.image.is_some() {
            return self.probe_in_image(path);
        }
        let cache_path = self.get_probe_cache_path(path);
        if let Some(cache_path) = &cache_path
            && let Some((info, dependencies)) =
                files::read_cached::<(CompilerInfo, Dependencies)>(cache_path)
            && dependencies.is_unchanged(Path::new(NO_ROOT))
        {
            return Ok(info);
        }
        let (info, dependencies) = self.probe_uncached(path)?;
        if let (Some(cache_path), Some(dependencies)) = (cache_path, dependencies) {
            // A failure to write the cache only slows the next command.
            if let Some(directory) = cache_path.parent() {
                std::fs::create_dir_all(directory).ok();
            }
            files::write_atomic(&cache_path, &serde_json::to_vec(&(&info, dependencies))?).ok();
        }
        Ok(info)
    }

    fn get_probe_cache_path(&self, path: &Path) -> Option<PathBuf> {
        // A wrapper script may select its compiler by any variable; compiled wrappers use variables
        // with these suffixes.
        let is_script = !is_elf(path);
        let is_selector = |name: &str| {
            is_script
                || ["PATH", "CC", "CXX"]
                    .iter()
                    .any(|suffix| name.ends_with(suffix))
        };
        let inherited_env = perfbisect_system::process::get_inherited_env();
        let variables = inherited_env
            .iter()
            .filter(|(name, _)| is_selector(name))
            .collect_vec();
        let key = Digest::from_json(&(path.to_string_lossy(), &self.env, variables));
        Some(
            get_cache_directory()
                .ok()?
                .join("probes")
                .join(key.to_short_hex()),
        )
    }

    /// Identifies the compiler at `path`, using `run_command` to start it.
    pub(crate) fn identify_compiler(
        &self,
        path: &Path,
        run_command: impl Fn(Command) -> Result<ProcessOutput>,
    ) -> Result<Identification> {
        let command = Command::new(path)
            .envs(&self.env)
            .env("LC_ALL", "C")
            .cwd("/")
            .timeout(PROBE_TIMEOUT);
        let version_output = run_command(command.clone().arg("--version"))?;
        if let Some(identity) = compiler::identify_from_version_output(&version_output.stdout) {
            return Ok(Identification {
                identity,
                output: version_output,
            });
        }
        let language = if is_cxx(path) { "c++" } else { "c" };
        let output = run_command(command.args(["-dM", "-E", "-x", language, "/dev/null"]))?;
        match compiler::identify_from_macros(&version_output.stdout, &output.stdout) {
            Some(identity) => Ok(Identification { identity, output }),
            None => Err(create_probe_error(path, &output)),
        }
    }

    /// Also returns the files on which the result depends, if the compiler could be traced.
    fn probe_uncached(&self, path: &Path) -> Result<(CompilerInfo, Option<Dependencies>)> {
        let Identification { identity, output } =
            self.identify_compiler(path, |command| command.traced().run())?;
        let is_traced = output.accesses.is_some();
        let mut accesses = output.accesses.unwrap_or_default();
        let driver = identity.family.get_driver();
        let executed_program = accesses
            .executed
            .iter()
            .filter_map(|program| program.canonicalize().ok())
            .find(|program| {
                is_elf(program) && get_file_name(program).contains(driver.get_info().name)
            });
        let program = match executed_program {
            Some(program) => program,
            None => path.canonicalize()?,
        };
        let install_directory = program.parent().unwrap_or(path).to_owned();

        accesses.read.insert(path.to_owned());
        let stage_files = driver
            .get_stage_files()
            .iter()
            .map(|name| install_directory.join(name));
        accesses
            .read
            .extend(stage_files.filter(|file| file.is_file()));
        let file_digests: BTreeSet<_> = accesses
            .read
            .iter()
            .filter(|file| belongs_to_compiler(file))
            .filter_map(|file| files::compute_digest(file).ok())
            .collect();
        let digest =
            Digest::from_json(&(output.stdout.lines().sorted().collect_vec(), file_digests));
        let mut dependencies = None;
        if is_traced {
            dependencies = Dependencies::from_accesses(&accesses, Path::new(NO_ROOT)).ok();
        }
        Ok((
            CompilerInfo::new(identity, install_directory, digest),
            dependencies,
        ))
    }
}

fn is_elf(path: &Path) -> bool {
    files::is_elf_file(path).unwrap_or(false)
}

/// An update of the system's C library or a change in `/etc` does not change the compiler's
/// identity.
fn belongs_to_compiler(file: &Path) -> bool {
    let name = get_file_name(file);
    let is_in_system_directory = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"]
        .iter()
        .any(|directory| file.starts_with(directory));
    let is_system_library = is_in_system_directory
        && name.contains(".so")
        && !name.contains("LLVM")
        && !name.contains("clang");
    !is_system_library && !file.starts_with("/etc") && name != "os-release"
}

fn create_probe_error(path: &Path, output: &ProcessOutput) -> Error {
    let stderr_tail = text::last_lines(&output.stderr, 3);
    Error::input(
        format!(
            "{} does not work as a compiler: `-dM -E` {}\n{stderr_tail}",
            path.display(),
            output.termination
        )
        .trim_end(),
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn stored_json_is_stable() {
        crate::golden::assert_round_trip::<super::CompilerInfo>("probed_compiler");
    }
}
