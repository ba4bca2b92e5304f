//! Release names such as `nvcc@12.4`, and the packages that make each a complete toolchain.

use std::fmt;
use std::path::PathBuf;

use itertools::Itertools;
use perfbisect_conda::{self as conda, CondaPrefix, InstallRequest};
use perfbisect_core::config::{self, parse_version_key};
use perfbisect_core::model::Family;
use perfbisect_system::{Error, Result, Runtime};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct CompilerRelease {
    pub family: Family,
    /// The leading components of a version, or `latest`.
    pub version: String,
}

impl fmt::Display for CompilerRelease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.family, self.version)
    }
}

impl CompilerRelease {
    pub(super) fn new(family: Family, version: &str) -> Result<CompilerRelease> {
        let version = version.trim().to_lowercase();
        if version != "latest"
            && !version
                .split('.')
                .all(|number| number.parse::<u16>().is_ok())
        {
            return Err(
                Error::input(format!("`{version}` is not a version of {family}"))
                    .hint("write numbers or `latest`, as in gcc@14, nvcc@12.4 or clang@latest"),
            );
        }
        Ok(CompilerRelease { family, version })
    }

    /// `None` if `name` does not have the form `compiler@version`.
    pub(super) fn parse(name: &str) -> Result<Option<CompilerRelease>> {
        let Some((compiler, version)) = name.split_once('@').filter(|_| !name.contains('/')) else {
            return Ok(None);
        };
        let create_error = || {
            Error::input(config::format_unknown_name(
                "compiler",
                compiler,
                Family::iter_all().map(|family| family.to_string()),
            ))
        };
        CompilerRelease::new(
            Family::from_alias(compiler).ok_or_else(create_error)?,
            version,
        )
        .map(Some)
    }

    /// The release that a program's name, such as `clang-17`, corresponds to.
    pub(crate) fn from_program_name(program: &str) -> Option<CompilerRelease> {
        let (compiler, version) = program.split_once('-').unwrap_or((program, "latest"));
        CompilerRelease::new(Family::from_alias(compiler)?, version).ok()
    }

    /// The release that a full version belongs to: `gcc@14` for 14.2.0, but `nvcc@12.4` for
    /// 12.4.131.
    pub(crate) fn from_version(family: Family, version: &str) -> CompilerRelease {
        CompilerRelease {
            family,
            version: version
                .split('.')
                .take(family.get_info().release_component_count)
                .join("."),
        }
    }

    pub(crate) fn get_version_key(&self) -> Vec<u64> {
        parse_version_key(&self.version)
    }

    /// Whether the full `version` belongs to this release.
    pub(crate) fn includes_version(&self, version: &str) -> bool {
        parse_version_key(version).starts_with(&self.get_version_key())
    }

    /// Every version that can be installed, oldest first.
    pub(crate) fn list_versions(runtime: &Runtime, family: Family) -> Result<Vec<String>> {
        conda::list_versions(
            runtime,
            &family.get_driver().get_main_package(conda::TARGET),
        )
    }

    /// Every release that can be installed, oldest first.
    pub(crate) fn list_available(
        runtime: &Runtime,
        family: Family,
    ) -> Result<Vec<CompilerRelease>> {
        Ok(CompilerRelease::list_versions(runtime, family)?
            .iter()
            .map(|version| CompilerRelease::from_version(family, version))
            .dedup()
            .collect())
    }

    /// Checks that the release exists, and resolves `latest`. An installed release needs no network
    /// access.
    pub(crate) fn resolve_version(&self, runtime: &Runtime) -> Result<CompilerRelease> {
        if self.version == "latest" {
            let newest = CompilerRelease::list_available(runtime, self.family)?.pop();
            return newest
                .ok_or_else(|| Error::input(format!("the channel has no {}", self.family)));
        }
        if self.is_installed()
            || CompilerRelease::list_versions(runtime, self.family)?
                .iter()
                .any(|version| self.includes_version(version))
        {
            return Ok(self.clone());
        }
        let available = CompilerRelease::list_available(runtime, self.family)?
            .into_iter()
            .map(|release| release.version)
            .join(", ");
        Err(Error::input(format!(
            "there is no {self}; {} has the versions {available}",
            self.family
        )))
    }

    pub(crate) fn is_installed(&self) -> bool {
        self.find_prefix().is_some()
    }

    pub(crate) fn find_prefix(&self) -> Option<CondaPrefix> {
        CondaPrefix::find_installed(&self.create_request())
    }

    /// Returns the prefix that contains the release together with `packages`.
    pub(crate) fn ensure_installed(
        &self,
        runtime: &Runtime,
        packages: &[String],
    ) -> Result<CondaPrefix> {
        let request = self.create_request();
        let base_prefix = CondaPrefix::ensure_installed(runtime, &request)?;
        if packages.is_empty() {
            return Ok(base_prefix);
        }
        CondaPrefix::ensure_installed(runtime, &request.with_packages(&base_prefix, packages))
    }

    pub(crate) fn get_program_path(&self, prefix: &CondaPrefix) -> PathBuf {
        prefix.root.join("bin").join(self.family.get_info().name)
    }

    fn create_request(&self) -> InstallRequest {
        let driver = self.family.get_driver();
        let major_version = self.get_version_key().first().copied().unwrap_or_default();
        let packages = driver.list_release_packages(major_version, conda::TARGET);
        let mut required = vec![format!(
            "{} {}.*",
            driver.get_main_package(conda::TARGET),
            self.version
        )];
        required.extend(packages.required);
        InstallRequest {
            optional: packages.optional,
            ..InstallRequest::new(self.to_string(), required)
        }
    }
}
