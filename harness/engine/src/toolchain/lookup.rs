//! Converts a toolchain's name to a validated entry, without installing anything.

use std::path::PathBuf;

use itertools::Itertools;
use perfbisect_core::compiler::TOOLKIT_FAMILY;
use perfbisect_core::config::{self, ToolchainEntry};
use perfbisect_system::process::container::ContainerRuntime;
use perfbisect_system::{Error, ErrorKind, Result};

use super::ToolchainResolver;
use super::program::{CompilerLocator, is_cxx};
use super::release::CompilerRelease;

/// An entry whose programs are validated, and whose image is a digest.
pub(super) struct NamedEntry {
    /// The name that reports show, with `@latest` replaced by the release.
    pub name: String,
    pub entry: ToolchainEntry,
}

impl ToolchainResolver<'_> {
    /// `name` is a key of `toolchains.yaml`, a release or a program.
    pub(super) fn lookup_entry(&self, name: &str) -> Result<NamedEntry> {
        if let Some(entry) = self.file.entries.get(name) {
            let entry = self.validate_entry(name, entry)?;
            return Ok(NamedEntry {
                name: name.into(),
                entry,
            });
        }
        match CompilerRelease::parse(name)? {
            Some(release) => self.lookup_release(release),
            None => self.lookup_program(name),
        }
    }

    fn lookup_release(&self, mut release: CompilerRelease) -> Result<NamedEntry> {
        let program = match release.resolve_version(self.runtime) {
            Ok(resolved) => {
                release = resolved;
                release.to_string()
            }
            Err(error) => self
                .find_offline_substitute(&release, &error)
                .ok_or(error)?,
        };
        let mut entry = ToolchainEntry::default();
        if release.family.get_info().needs_host_compiler {
            entry.nvcc = Some(program);
        } else {
            entry.cc = Some(program);
        }
        Ok(NamedEntry {
            name: release.to_string(),
            entry,
        })
    }

    fn lookup_program(&self, name: &str) -> Result<NamedEntry> {
        let locator = CompilerLocator::for_host(self.runtime);
        let path = locator
            .find_program(name)
            .ok_or_else(|| self.create_unknown_name_error(name))?;
        let program = Some(path.to_string_lossy().into());
        let mut entry = ToolchainEntry::default();
        if locator
            .probe_compiler(&path)?
            .family
            .get_info()
            .needs_host_compiler
        {
            entry.nvcc = program;
        } else if is_cxx(&path) {
            entry.cxx = program;
        } else {
            entry.cc = program;
        }
        Ok(NamedEntry {
            name: name.into(),
            entry,
        })
    }

    /// The path of a system compiler that matches `release`, if `error` means that the channel is
    /// unreachable.
    fn find_offline_substitute(&self, release: &CompilerRelease, error: &Error) -> Option<String> {
        if error.kind != ErrorKind::Unfinished {
            return None;
        }
        let major = *release.get_version_key().first()?;
        let locator = CompilerLocator::for_host(self.runtime);
        let is_release = |path: &PathBuf| {
            locator.probe_compiler(path).is_ok_and(|info| {
                info.family == release.family
                    && !info.is_derivative
                    && release.includes_version(&info.version)
            })
        };
        let names = [
            release.family.to_string(),
            format!("{}-{major}", release.family),
        ];
        let path = names
            .iter()
            .filter_map(|name| locator.find_program(name))
            .find(is_release)?;
        let path = path.display().to_string();
        self.runtime.emit_note(format!(
            "{release} cannot be installed, so {path} is used: {error}"
        ));
        Some(path)
    }

    fn validate_entry(&self, name: &str, entry: &ToolchainEntry) -> Result<ToolchainEntry> {
        let add_location = |key: &str, error: Error| match error.kind {
            ErrorKind::BadInput => Error {
                message: self.file.make_entry_error(name, key, &error).to_string(),
                ..error
            },
            _ => error,
        };
        let mut validated = entry.clone();
        if let Some(image) = &mut validated.image {
            let inspected = ContainerRuntime::detect()?.inspect_image(image);
            *image = inspected.map_err(|error| add_location("image", error))?.id;
        }
        for (key, program) in [
            ("cc", &mut validated.cc),
            ("cxx", &mut validated.cxx),
            ("nvcc", &mut validated.nvcc),
        ] {
            if let Some(program) = program {
                *program = self
                    .validate_program(program, entry)
                    .map_err(|error| add_location(key, error))?;
            }
        }
        if let Some(toolkit) = &mut validated.cuda
            && !toolkit.starts_with('/')
        {
            let version = toolkit.rsplit('@').next().unwrap_or_default();
            *toolkit = CompilerRelease::new(TOOLKIT_FAMILY, version)
                .and_then(|release| release.resolve_version(self.runtime))
                .map_err(|error| add_location("cuda", error))?
                .to_string();
        }
        Ok(validated)
    }

    /// Resolves a release's version, or checks that a program of `entry` exists. Programs in an
    /// image or in packages cannot be checked before installation.
    fn validate_program(&self, program: &str, entry: &ToolchainEntry) -> Result<String> {
        if let Some(release) = CompilerRelease::parse(program)? {
            return Ok(release.resolve_version(self.runtime)?.to_string());
        }
        let locator = CompilerLocator {
            env: entry.env.clone(),
            ..CompilerLocator::for_host(self.runtime)
        };
        if entry.image.is_none()
            && entry.packages.is_empty()
            && locator.find_program(program).is_none()
        {
            return Err(self.create_unknown_name_error(program));
        }
        Ok(program.into())
    }

    fn create_unknown_name_error(&self, name: &str) -> Error {
        if name.contains('/') {
            return Error::input(format!("there is no program at {name}"));
        }
        if let Some(release) = CompilerRelease::from_program_name(name) {
            return Error::input(format!("`{name}` is not on this machine")).hint(format!(
                "write `{release}` to have it installed on first use"
            ));
        }
        let system_names = CompilerLocator::for_host(self.runtime).list_compiler_names();
        let known_names = self
            .file
            .entries
            .keys()
            .cloned()
            .chain(system_names)
            .collect_vec();
        Error::input(config::format_unknown_name("toolchain", name, known_names))
            .hint("name a program, a release such as `gcc@14`, or a key of toolchains.yaml")
    }
}
