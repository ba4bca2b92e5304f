//! Finds or installs the compilers of a toolchain entry, and completes those that it omits.

use std::path::PathBuf;

use perfbisect_conda::{self as conda, CondaPrefix, InstallRequest};
use perfbisect_core::compiler::{COMMON_GCC_MAJOR, DEFAULT_HOST_FAMILY, TOOLKIT_FAMILY};
use perfbisect_core::config::ToolchainEntry;
use perfbisect_core::model::Toolkit;
use perfbisect_system::{Error, Result, Runtime};

use super::probe::CompilerInfo;
use super::program::{CompilerLocator, is_cxx};
use super::release::CompilerRelease;
use super::{ToolchainRequirements, cuda};

/// The C compilers that an image or a set of packages may provide, in order of preference. A
/// vendor's distribution also contains the compilers on which it is based.
const PROVIDED_COMPILERS: [&str; 3] = ["icx", "clang", "gcc"];

/// The oldest system gcc that is tried as a host compiler.
const MIN_HOST_GCC_MAJOR: u64 = 6;

/// A located compiler, and the conda prefix that contains it if perfbisect installed it.
#[derive(Clone)]
pub(super) struct LocatedCompiler {
    pub path: PathBuf,
    pub info: CompilerInfo,
    pub prefix: Option<CondaPrefix>,
}

/// The compilers of a toolchain. At least one of `cc` and `cxx` is present.
pub(super) struct CompilerSet {
    pub nvcc: Option<LocatedCompiler>,
    pub cc: Option<LocatedCompiler>,
    pub cxx: Option<LocatedCompiler>,
    /// The nvcc of the toolkit with which the host compiler compiles CUDA, if `nvcc` is `None`.
    pub host_toolkit_nvcc: Option<LocatedCompiler>,
}

impl CompilerSet {
    pub(crate) fn iter_all(&self) -> impl Iterator<Item = &LocatedCompiler> {
        [&self.nvcc, &self.cc, &self.cxx, &self.host_toolkit_nvcc]
            .into_iter()
            .flatten()
    }

    /// The compiler that determines the toolchain's family and version.
    pub(crate) fn get_primary(&self) -> &LocatedCompiler {
        self.iter_all().next().expect("a set has a host compiler")
    }

    /// The compiler of C++ host code.
    pub(crate) fn get_host(&self) -> &LocatedCompiler {
        self.cxx
            .as_ref()
            .or(self.cc.as_ref())
            .expect("a set has a host compiler")
    }

    pub(crate) fn get_toolkit_nvcc(&self) -> Option<&LocatedCompiler> {
        self.nvcc.as_ref().or(self.host_toolkit_nvcc.as_ref())
    }
}

pub(super) struct CompilerSelector<'a> {
    pub locator: CompilerLocator<'a>,
    /// The conda prefix of the entry's `packages`.
    pub entry_prefix: Option<CondaPrefix>,
}

impl<'a> CompilerSelector<'a> {
    /// Installs the packages of `entry`, and checks that its image starts.
    pub(super) fn new(
        runtime: &'a Runtime,
        name: &str,
        entry: &ToolchainEntry,
    ) -> Result<CompilerSelector<'a>> {
        let mut entry_prefix = None;
        if !entry.packages.is_empty() {
            let request = InstallRequest::new(name.into(), entry.packages.clone());
            entry_prefix = Some(CondaPrefix::ensure_installed(runtime, &request)?);
        }
        let locator = CompilerLocator {
            runtime,
            env: entry.env.clone(),
            priority_directory: entry_prefix.as_ref().map(|prefix| prefix.root.join("bin")),
            image: entry.image.clone(),
        };
        if locator.image.is_some() {
            locator.check_image()?;
        }
        Ok(CompilerSelector {
            locator,
            entry_prefix,
        })
    }

    pub(crate) fn select_compilers(
        &self,
        entry: &ToolchainEntry,
        requirements: &ToolchainRequirements,
    ) -> Result<CompilerSet> {
        let entry = self.fill_default_compilers(entry);
        let find_optional = |name: &Option<String>, packages: &[String]| {
            name.as_deref()
                .map(|name| self.find_compiler(name, packages))
                .transpose()
        };
        let mut compilers = CompilerSet {
            nvcc: find_optional(&entry.nvcc, &requirements.packages)?,
            cc: find_optional(&entry.cc, &[])?,
            cxx: find_optional(&entry.cxx, &[])?,
            host_toolkit_nvcc: None,
        };
        if compilers.cc.is_none() && compilers.cxx.is_none() {
            let Some(nvcc) = &compilers.nvcc else {
                return Err(Error::input("it has no compiler; specify `cc` or `nvcc`"));
            };
            compilers.cc = Some(self.find_host_compiler(nvcc)?);
        }
        self.add_siblings(&mut compilers);
        if compilers.nvcc.is_none() && requirements.cuda {
            let configured = entry.cuda.as_deref();
            compilers.host_toolkit_nvcc =
                self.find_toolkit_nvcc(compilers.get_host(), configured, requirements)?;
        }
        Ok(compilers)
    }

    /// An entry that specifies only packages or an image gets the compilers that those provide.
    fn fill_default_compilers(&self, entry: &ToolchainEntry) -> ToolchainEntry {
        let mut entry = entry.clone();
        if entry.cc.is_some() || entry.cxx.is_some() || entry.nvcc.is_some() {
            return entry;
        }
        let is_provided = |name: &str| match &self.entry_prefix {
            Some(prefix) => prefix.root.join("bin").join(name).exists(),
            None => self.locator.image.is_some() && self.locator.find_program(name).is_some(),
        };
        entry.cc = PROVIDED_COMPILERS
            .into_iter()
            .find(|name| is_provided(name))
            .map(String::from);
        let nvcc = TOOLKIT_FAMILY.get_info().name;
        let can_host_nvcc = entry
            .cc
            .as_deref()
            .is_none_or(|cc| cc == DEFAULT_HOST_FAMILY.get_info().name);
        if can_host_nvcc && is_provided(nvcc) {
            entry.nvcc = Some(nvcc.into());
        }
        entry
    }

    /// Finds a program or installs a release. `packages` are installed into the release's prefix,
    /// where CMake searches for CUDA libraries.
    fn find_compiler(&self, name: &str, packages: &[String]) -> Result<LocatedCompiler> {
        let Some(release) = CompilerRelease::parse(name)? else {
            let path = self.locator.find_program(name);
            return self.probe_program(
                path.ok_or_else(|| Error::input(format!("`{name}` was not found")))?,
            );
        };
        let prefix = release.ensure_installed(self.locator.runtime, packages)?;
        let path = release.get_program_path(&prefix);
        let info = match self.locator.probe_compiler(&path) {
            Err(_) if conda::discard_if_damaged(&prefix.root) => {
                release.ensure_installed(self.locator.runtime, packages)?;
                self.locator.probe_compiler(&path)?
            }
            result => result?,
        };
        Ok(LocatedCompiler {
            path,
            info,
            prefix: Some(prefix),
        })
    }

    fn probe_program(&self, path: PathBuf) -> Result<LocatedCompiler> {
        let info = self.locator.probe_compiler(&path)?;
        let prefix = self
            .entry_prefix
            .clone()
            .filter(|prefix| path.starts_with(&prefix.root));
        Ok(LocatedCompiler { path, info, prefix })
    }

    /// Adds the C compiler beside the C++ compiler, or vice versa.
    fn add_siblings(&self, compilers: &mut CompilerSet) {
        // A release that is given as `cxx` resolves to its C compiler.
        if let Some(cxx) = &mut compilers.cxx
            && !is_cxx(&cxx.path)
            && let Some(sibling) = self.find_sibling(cxx)
        {
            *cxx = sibling;
        }
        match (&compilers.cc, &compilers.cxx) {
            (None, Some(cxx)) => compilers.cc = self.find_sibling(cxx),
            (Some(cc), None) => compilers.cxx = self.find_sibling(cc),
            _ => {}
        }
    }

    fn find_sibling(&self, compiler: &LocatedCompiler) -> Option<LocatedCompiler> {
        let path = self.locator.find_sibling(&compiler.path)?;
        let info = self.locator.probe_compiler(&path).ok()?;
        let is_same_release =
            info.family == compiler.info.family && info.version == compiler.info.version;
        is_same_release.then(|| LocatedCompiler {
            path,
            info,
            prefix: compiler.prefix.clone(),
        })
    }

    /// A gcc that `nvcc` supports. A system nvcc gets a system gcc, if there is one.
    fn find_host_compiler(&self, nvcc: &LocatedCompiler) -> Result<LocatedCompiler> {
        let max_major = match self.locator.image {
            Some(_) => None,
            None => cuda::read_max_host_gcc(&cuda::locate_toolkit(&self.locator, &nvcc.info)),
        };
        if nvcc.prefix.is_none() {
            let majors = (MIN_HOST_GCC_MAJOR..=max_major.unwrap_or(0)).rev();
            let versioned_names = majors.map(|major| format!("{DEFAULT_HOST_FAMILY}-{major}"));
            for name in std::iter::once(DEFAULT_HOST_FAMILY.to_string()).chain(versioned_names) {
                if let Ok(gcc) = self.find_compiler(&name, &[])
                    && max_major.is_none_or(|max_major| gcc.info.get_major_version() <= max_major)
                    && self.locator.find_sibling(&gcc.path).is_some()
                {
                    return Ok(gcc);
                }
            }
        }
        let major = max_major.unwrap_or(COMMON_GCC_MAJOR).min(COMMON_GCC_MAJOR);
        self.find_compiler(&format!("{DEFAULT_HOST_FAMILY}@{major}"), &[])
    }

    /// The nvcc of a toolkit with which `host` can compile CUDA: the `configured` one, the
    /// system's, or an installed one.
    fn find_toolkit_nvcc(
        &self,
        host: &LocatedCompiler,
        configured: Option<&str>,
        requirements: &ToolchainRequirements,
    ) -> Result<Option<LocatedCompiler>> {
        let driver = host.info.family.get_driver();
        let Some(toolkit_requirements) =
            driver.get_toolkit_requirements(host.info.get_major_version())
        else {
            return Ok(None);
        };
        let mut packages = vec![toolkit_requirements.package.to_owned()];
        packages.extend_from_slice(&requirements.packages);
        match configured {
            Some(root) if root.starts_with('/') => {
                return self
                    .find_compiler(&format!("{root}/bin/nvcc"), &packages)
                    .map(Some);
            }
            Some(release) => return self.find_compiler(release, &packages).map(Some),
            None => {}
        }
        let is_suitable = |nvcc: &LocatedCompiler| {
            nvcc.info.get_major_version() <= toolkit_requirements.max_major_version && {
                let toolkit = cuda::locate_toolkit(&self.locator, &nvcc.info);
                self.locator
                    .path_exists(&toolkit.include.join(toolkit_requirements.header))
            }
        };
        if let Ok(nvcc) = self.find_compiler(TOOLKIT_FAMILY.get_info().name, &[])
            && (nvcc.prefix.is_some() || is_suitable(&nvcc))
        {
            return Ok(Some(nvcc));
        }
        match toolkit_requirements.default_release {
            Some(release) if !host.info.is_derivative => {
                self.find_compiler(release, &packages).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// The prefix of the workload's packages. Their versions follow the toolkit's release and never
    /// change it.
    pub(crate) fn install_workload_packages(
        &self,
        requirements: &ToolchainRequirements,
        nvcc: Option<&LocatedCompiler>,
        toolkit: Option<&Toolkit>,
    ) -> Result<Option<CondaPrefix>> {
        let packages = &requirements.packages;
        if packages.is_empty() {
            return Ok(None);
        }
        // `find_compiler` has already installed them into the prefix of a toolkit release.
        if let Some(prefix) = nvcc.and_then(|nvcc| nvcc.prefix.as_ref())
            && self
                .entry_prefix
                .as_ref()
                .is_none_or(|entry_prefix| entry_prefix.root != prefix.root)
        {
            return Ok(Some(prefix.clone()));
        }
        let mut request = InstallRequest::new(packages.join(", "), packages.clone());
        if let Some(toolkit) = toolkit {
            request
                .constraints
                .push(format!("cuda-version {}.*", toolkit.version));
        }
        CondaPrefix::ensure_installed(self.locator.runtime, &request).map(Some)
    }
}
