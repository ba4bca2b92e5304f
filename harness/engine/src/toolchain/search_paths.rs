//! The arguments with which a compiler finds its sysroot, the CUDA toolkit and the workload's
//! packages.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use perfbisect_conda::{self as conda, CUDA_TARGET, CondaPrefix};
use perfbisect_core::compiler::Installation;
use perfbisect_core::model::{Compiler, Toolkit};

use super::program::{CompilerLocator, is_cxx};
use super::selection::LocatedCompiler;

/// The directories that compilers and compiled programs must search.
pub(super) struct SearchPaths {
    library_include: Vec<PathBuf>,
    toolkit_include: Vec<PathBuf>,
    link: Vec<PathBuf>,
    pub run_time: Vec<PathBuf>,
}

impl SearchPaths {
    /// `library_prefixes` are those of `all_prefixes` that contain requested packages.
    pub(super) fn new(
        locator: &CompilerLocator,
        all_prefixes: &[&CondaPrefix],
        library_prefixes: &[&CondaPrefix],
        toolkit: Option<&Toolkit>,
    ) -> SearchPaths {
        let target_include = format!("{CUDA_TARGET}/include");
        let target_lib = format!("{CUDA_TARGET}/lib");
        let find = |root: &Path, names: &[&str]| find_subdirectories(locator, root, names);

        let mut toolkit_include = Vec::new();
        let mut link = Vec::new();
        let mut run_time = all_prefixes
            .iter()
            .flat_map(|prefix| find(&prefix.root, &["lib"]))
            .collect_vec();
        if let Some(toolkit) = toolkit {
            toolkit_include = find(&toolkit.include, &["", "cccl"]);
            link = find(&toolkit.lib, &["", "stubs"]);
            run_time.extend(find(&toolkit.lib, &[""]));
        }
        let mut library_include = Vec::new();
        for prefix in library_prefixes {
            library_include.extend(find(
                &prefix.root,
                &["include", "include/eigen3", &target_include],
            ));
            link.extend(find(&prefix.root, &["lib", &target_lib]));
        }
        library_include.retain(|directory| !toolkit_include.contains(directory));
        SearchPaths {
            library_include,
            toolkit_include,
            link: link.into_iter().unique().collect(),
            run_time: run_time.into_iter().unique().collect(),
        }
    }

    pub(crate) fn configure_compiler(&self, located: &LocatedCompiler) -> Compiler {
        let mut compiler = Compiler {
            family: located.info.family,
            path: located.path.clone(),
            args: format_include_args(self.toolkit_include.iter().chain(&self.library_include)),
            link_args: self.format_link_args(),
        };
        if let Some(prefix) = &located.prefix
            && !located.info.is_derivative
        {
            let installation = Installation {
                major_version: located.info.get_major_version(),
                directory: &located.info.install_directory,
                path_exists: &Path::exists,
            };
            let driver = located.info.family.get_driver();
            driver.configure_conda_prefix(
                &mut compiler,
                &installation,
                &prefix.root,
                conda::TARGET,
            );
        }
        compiler
    }

    /// Configures `located` to compile C++, even if it is a C driver.
    pub(crate) fn configure_cxx(&self, located: &LocatedCompiler) -> Compiler {
        let mut compiler = self.configure_compiler(located);
        if !is_cxx(&located.path) {
            located
                .info
                .family
                .get_driver()
                .configure_as_cxx(&mut compiler);
        }
        compiler
    }

    /// Configures a CUDA driver that passes host code to `host`. It finds its own toolkit's
    /// headers.
    pub(crate) fn configure_cuda_driver(
        &self,
        located: &LocatedCompiler,
        host: &Compiler,
    ) -> Compiler {
        let family = located.info.family;
        let mut args = family.get_driver().get_host_compiler_args(host);
        args.extend(format_include_args(&self.library_include));
        Compiler {
            family,
            path: located.path.clone(),
            args,
            link_args: self.format_link_args(),
        }
    }

    fn format_link_args(&self) -> Vec<String> {
        let mut args = self
            .link
            .iter()
            .map(|directory| format!("-L{}", directory.display()))
            .collect_vec();
        for directory in &self.run_time {
            args.extend(["-Xlinker".into(), format!("-rpath={}", directory.display())]);
        }
        args
    }
}

/// Those of the subdirectories `names` of `root` that exist. A distribution's default directories
/// are omitted, since repeating them would change the compiler's search order.
fn find_subdirectories(locator: &CompilerLocator, root: &Path, names: &[&str]) -> Vec<PathBuf> {
    names
        .iter()
        .map(|name| root.join(name))
        .filter(|directory| {
            !directory.starts_with("/usr/include") && !directory.starts_with("/usr/lib")
        })
        .filter(|directory| locator.path_exists(directory))
        // An empty name leaves a trailing slash.
        .map(|directory| directory.components().collect())
        .collect()
}

fn format_include_args<'a>(directories: impl IntoIterator<Item = &'a PathBuf>) -> Vec<String> {
    directories
        .into_iter()
        .flat_map(|directory| ["-isystem".into(), directory.display().to_string()])
        .collect()
}
