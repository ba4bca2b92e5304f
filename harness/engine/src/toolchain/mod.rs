//! Resolves a toolchain's name to programs, and installs them if necessary.

mod assemble;
mod cuda;
mod image;
mod lookup;
mod probe;
mod program;
mod release;
mod requirements;
mod search_paths;
mod selection;
mod versions;

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use itertools::Itertools;
use lookup::NamedEntry;
use perfbisect_conda as conda;
use perfbisect_core::config::{self, Suite, ToolchainsFile};
use perfbisect_core::model::{Family, Toolchain};
use perfbisect_core::text;
use perfbisect_system::files::list_file_names;
use perfbisect_system::{Context, Error, ErrorKind, Result, Runtime};
use program::CompilerLocator;
use release::CompilerRelease;
pub use requirements::ToolchainRequirements;
pub use versions::{ListedToolchain, ToolchainAvailability};

pub struct ToolchainResolver<'a> {
    runtime: &'a Runtime,
    file: ToolchainsFile,
    resolved: Mutex<HashMap<(String, ToolchainRequirements), Arc<Toolchain>>>,
}

impl<'a> ToolchainResolver<'a> {
    /// Uses `file` as `toolchains.yaml`.
    pub fn from_file(runtime: &'a Runtime, file: ToolchainsFile) -> ToolchainResolver<'a> {
        ToolchainResolver {
            runtime,
            file,
            resolved: Mutex::default(),
        }
    }

    /// Reads the `toolchains.yaml` in `suite_directory` or an ancestor, or else the one in the
    /// current directory.
    pub fn new(runtime: &'a Runtime, suite_directory: &Path) -> Result<ToolchainResolver<'a>> {
        let suite_directory = std::path::absolute(suite_directory.join("."))?;
        let current_directory = std::env::current_dir()?;
        perfbisect_system::paths::check_utf8(&suite_directory)?;
        let directories = suite_directory
            .ancestors()
            .chain([current_directory.as_path()]);
        let mut paths = directories
            .cartesian_product(["toolchains.yaml", "toolchains.yml"])
            .map(|(directory, name)| directory.join(name));
        let file = match paths.find(|path| path.is_file()) {
            Some(path) => ToolchainsFile::parse(&read_config(&path)?, &path).bad_input()?,
            None => ToolchainsFile::default(),
        };
        Ok(ToolchainResolver::from_file(runtime, file))
    }

    /// Resolves `name` to a toolchain that meets `requirements`, and installs what is missing.
    pub fn resolve_toolchain(
        &self,
        name: &str,
        requirements: &ToolchainRequirements,
    ) -> Result<Arc<Toolchain>> {
        let mut resolved = self.resolved.lock().expect("no holder of the lock panics");
        let key = (name.to_owned(), requirements.clone());
        if let Some(toolchain) = resolved.get(&key) {
            return Ok(toolchain.clone());
        }
        let NamedEntry { name, entry } = self.lookup_entry(name)?;
        let toolchain = assemble::assemble_toolchain(self.runtime, &name, &entry, requirements)
            .context(format_args!("toolchain `{name}`"))?;
        Ok(resolved.entry(key).or_insert(Arc::new(toolchain)).clone())
    }

    /// Resolves the toolchain, verifies every installed file, and reinstalls damaged prefixes.
    pub fn install_toolchain(
        &self,
        name: &str,
        requirements: &ToolchainRequirements,
    ) -> Result<Arc<Toolchain>> {
        let toolchain = self.resolve_toolchain(name, requirements)?;
        let roots = toolchain.tool_dirs.iter().filter_map(|bin| bin.parent());
        let mut is_damaged = false;
        for root in roots {
            is_damaged |= conda::discard_if_damaged(root);
        }
        if !is_damaged {
            return Ok(toolchain);
        }
        self.runtime
            .emit_warning(format!("files of {name} were missing or damaged"));
        self.resolved
            .lock()
            .expect("no holder of the lock panics")
            .clear();
        self.resolve_toolchain(name, requirements)
    }

    /// Checks that `name` is a toolchain that exists or can be installed. Installs nothing.
    pub fn check_name(&self, name: &str) -> Result<()> {
        self.lookup_entry(name).map(drop)
    }

    /// Assigns the default toolchain to workloads without one, and validates the suite's paths and
    /// toolchain names before any work starts.
    pub(crate) fn prepare_suite(&self, suite: &mut Suite) -> Result<()> {
        suite
            .check_files(|path| {
                (!path.exists()).then(|| list_file_names(path.parent().unwrap_or(path)))
            })
            .bad_input()?;
        suite.set_default_toolchains(|workload| {
            self.choose_default(&ToolchainRequirements::from_workload(workload))
        });
        let toolchain_names = suite
            .workloads
            .iter()
            .flat_map(|workload| &suite.get_matrix(workload).toolchains);
        for (spelling, name) in toolchain_names.unique() {
            self.check_name(name).map_err(|error| match error.kind {
                ErrorKind::BadInput => Error {
                    message: suite.make_toolchain_error(spelling, &error).to_string(),
                    ..error
                },
                _ => error,
            })?;
        }
        Ok(())
    }

    /// The keys of `toolchains.yaml`.
    pub(crate) fn list_configured_names(&self) -> impl Iterator<Item = &str> {
        self.file.entries.keys().map(String::as_str)
    }

    /// The name of a system compiler, or else of a release that can be installed.
    pub fn choose_default(&self, requirements: &ToolchainRequirements) -> String {
        let (system_names, release) = if requirements.cuda {
            (["nvcc"].as_slice(), "nvcc@12.9")
        } else {
            (["gcc", "clang", "cc"].as_slice(), "gcc@14")
        };
        let locator = CompilerLocator::for_host(self.runtime);
        let system_name = system_names
            .iter()
            .copied()
            .find(|name| locator.find_program(name).is_some());
        system_name.unwrap_or(release).into()
    }
}

/// Installs the conda-forge packages of the match `specs` unless they are installed, and returns
/// their prefix.
pub(crate) fn install_packages(runtime: &Runtime, specs: &[impl ToString]) -> Result<PathBuf> {
    let specs = specs.iter().map(ToString::to_string).collect_vec();
    let request = conda::InstallRequest::new(specs.join(", "), specs);
    Ok(conda::CondaPrefix::ensure_installed(runtime, &request)?.root)
}

/// The newest releases in the channel. Fails if the channel is unreachable.
pub(crate) fn describe_channel_releases(runtime: &Runtime) -> Result<String> {
    conda::check_channel(runtime)?;
    let mut newest_releases = Vec::new();
    for family in Family::iter_all() {
        newest_releases.extend(CompilerRelease::list_available(runtime, family)?.pop());
    }
    Ok(format!(
        "releases up to {}",
        newest_releases.iter().join(", ")
    ))
}

/// The text of a suite or another YAML file. An oversized file is read only far enough to be
/// rejected.
pub fn read_config(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    // UTF-16 uses two bytes for each byte that the limit counts.
    let read_limit = 2 * config::MAX_BYTES as u64 + 4;
    fs_err::File::open(path)
        .and_then(|file| file.take(read_limit).read_to_end(&mut bytes))
        .bad_input()?;
    let content = text::decode_bytes(&bytes);
    perfbisect_system::secrets::register_text(&content);
    Ok(content)
}
