//! The layout of CUDA toolkits, and the compilers that they support.

use std::path::PathBuf;

use perfbisect_conda::CUDA_TARGET;
use perfbisect_core::compiler::{Installation, TOOLKIT_FAMILY};
use perfbisect_core::model::{Compiler, Toolkit};

use super::probe::CompilerInfo;
use super::program::CompilerLocator;
use super::release::CompilerRelease;
use super::selection::LocatedCompiler;

/// The toolkit of `nvcc`, in the layout of NVIDIA, conda or a distribution.
pub(super) fn locate_toolkit(locator: &CompilerLocator, nvcc: &CompilerInfo) -> Toolkit {
    let root = nvcc
        .install_directory
        .parent()
        .unwrap_or(&nvcc.install_directory);
    let bases = [root.join(CUDA_TARGET), root.to_owned(), "/usr".into()];
    let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    let find_directory = |directories: &[&str], file: &str| -> PathBuf {
        let mut candidates = bases
            .iter()
            .flat_map(|base| directories.iter().map(|directory| base.join(directory)));
        candidates
            .find(|directory| locator.path_exists(&directory.join(file)))
            .unwrap_or_else(|| root.join(directories[0]))
    };
    Toolkit {
        version: CompilerRelease::from_version(TOOLKIT_FAMILY, &nvcc.version).version,
        bin: nvcc.install_directory.clone(),
        include: find_directory(&["include"], "cuda_runtime.h"),
        lib: find_directory(&["lib", "lib64", &multiarch], "libcudart_static.a"),
        root: root.to_owned(),
    }
}

/// The newest major version of gcc that the toolkit accepts as its host compiler.
pub(super) fn read_max_host_gcc(toolkit: &Toolkit) -> Option<u64> {
    let header = std::fs::read_to_string(toolkit.include.join("crt/host_config.h")).ok()?;
    header.lines().find_map(|line| {
        line.strip_prefix("#if __GNUC__ > ")?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    })
}

/// Extends `compiler`, the configured form of `host`, to compile CUDA with `toolkit`.
pub(super) fn configure_host_for_cuda(
    locator: &CompilerLocator,
    host: &LocatedCompiler,
    mut compiler: Compiler,
    toolkit: &Toolkit,
) -> Compiler {
    let installation = Installation {
        major_version: host.info.get_major_version(),
        directory: &host.info.install_directory,
        path_exists: &|path| locator.path_exists(path),
    };
    host.info
        .family
        .get_driver()
        .configure_toolkit(&mut compiler, &installation, toolkit);
    compiler
}
