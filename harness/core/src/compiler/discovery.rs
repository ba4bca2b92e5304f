//! How a family's compilers are identified, installed and configured.

use std::path::Path;

use itertools::Itertools;

use super::DRIVERS;
use crate::model::{Compiler, Family, Toolkit};

pub trait Discovery {
    /// Identifies a compiler from the output of `--version` alone.
    fn parse_version_output(&self, _output: &str) -> Option<CompilerIdentity> {
        None
    }

    /// Identifies a compiler from its predefined macros, if no driver recognized its `--version`.
    fn parse_macros(&self, _macros: &PredefinedMacros) -> Option<CompilerIdentity> {
        None
    }

    /// The files that are part of the compiler but that identification does not open, relative to
    /// the directory of the main program.
    fn get_stage_files(&self) -> &'static [&'static str] {
        &[]
    }

    /// The conda-forge package whose versions are the family's releases.
    fn get_main_package(&self, target: CondaTarget) -> String;

    /// The other packages that make release `major_version` a complete toolchain.
    fn list_release_packages(&self, major_version: u64, target: CondaTarget) -> ReleasePackages;

    /// Adds the arguments that `compiler` needs when it is installed in the conda `prefix`.
    fn configure_conda_prefix(
        &self,
        _compiler: &mut Compiler,
        _installation: &Installation,
        _prefix: &Path,
        _target: CondaTarget,
    ) {
    }

    /// Makes the C driver `compiler` act as a C++ driver, if it has no C++ sibling.
    fn configure_as_cxx(&self, compiler: &mut Compiler) {
        compiler
            .link_args
            .extend(["-lstdc++", "-lm"].map(String::from));
    }

    /// The arguments that select `host`, if the family needs a host compiler.
    fn get_host_compiler_args(&self, _host: &Compiler) -> Vec<String> {
        Vec::new()
    }

    /// The toolkit with which release `major_version` of a host compiler can also compile CUDA.
    fn get_toolkit_requirements(&self, _major_version: u64) -> Option<ToolkitRequirements> {
        None
    }

    /// Adds the arguments with which the host `compiler` compiles CUDA against `toolkit`.
    fn configure_toolkit(
        &self,
        _compiler: &mut Compiler,
        _installation: &Installation,
        _toolkit: &Toolkit,
    ) {
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CompilerIdentity {
    pub family: Family,
    pub version: String,
    /// The most informative line of the `--version` output.
    pub banner: String,
    /// Another vendor's compiler that only emulates `family`, such as icx.
    pub is_derivative: bool,
}

/// The conda platform of this machine.
#[derive(Debug, Clone, Copy)]
pub struct CondaTarget {
    /// Such as `linux-64`.
    pub platform: &'static str,
    /// Such as `x86_64-conda-linux-gnu`.
    pub triple: &'static str,
}

/// Conda match specs.
#[derive(Debug, Default)]
pub struct ReleasePackages {
    pub required: Vec<String>,
    /// Omitted if the channel has no compatible version.
    pub optional: Vec<String>,
}

/// A compiler on disk.
pub struct Installation<'a> {
    pub major_version: u64,
    /// The directory of the real program, after resolving links and wrappers.
    pub directory: &'a Path,
    pub path_exists: &'a dyn Fn(&Path) -> bool,
}

/// What a host compiler requires of a CUDA toolkit.
#[derive(Debug, Clone, Copy)]
pub struct ToolkitRequirements {
    pub max_major_version: u64,
    /// The release to install if the system's toolkit is unsuitable.
    pub default_release: Option<&'static str>,
    /// A header that a system toolkit must have.
    pub header: &'static str,
    /// The conda package that provides `header`.
    pub package: &'static str,
}

/// The output of `-dM -E`, with that of `--version`.
pub struct PredefinedMacros<'a> {
    definitions: &'a str,
    version_output: &'a str,
}

impl PredefinedMacros<'_> {
    const VENDOR_MACROS: [&'static str; 4] = [
        "__INTEL_LLVM_COMPILER",
        "__INTEL_COMPILER",
        "__NVCOMPILER",
        "__ARM_LINUX_COMPILER__",
    ];

    pub fn get_value(&self, name: &str) -> Option<&str> {
        let prefix = format!("#define {name} ");
        self.definitions
            .lines()
            .find_map(|line| line.strip_prefix(&prefix))
    }

    /// The identity of a compiler of `family` whose version components are in `version_macros`.
    pub(crate) fn create_identity(
        &self,
        family: Family,
        version_macros: [&str; 3],
    ) -> CompilerIdentity {
        let version = version_macros
            .into_iter()
            .filter_map(|name| self.get_value(name))
            .join(".");
        let has_vendor = Self::VENDOR_MACROS
            .iter()
            .any(|name| self.get_value(name).is_some());
        let banner = self
            .version_output
            .lines()
            .map(str::trim)
            .find(|line| !line.is_empty());
        CompilerIdentity {
            family,
            is_derivative: version.is_empty() || has_vendor,
            version,
            banner: banner.unwrap_or_default().into(),
        }
    }
}

pub fn identify_from_version_output(output: &str) -> Option<CompilerIdentity> {
    DRIVERS
        .iter()
        .rev()
        .find_map(|driver| driver.parse_version_output(output))
}

/// `None` if `definitions` are not those of a C or C++ compiler.
pub fn identify_from_macros(version_output: &str, definitions: &str) -> Option<CompilerIdentity> {
    let macros = PredefinedMacros {
        definitions,
        version_output,
    };
    macros
        .get_value("__STDC__")
        .or(macros.get_value("__STDC_VERSION__"))?;
    DRIVERS
        .iter()
        .rev()
        .find_map(|driver| driver.parse_macros(&macros))
}
