//! A set of compilers, resolved from a name to program paths.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Digest, Env};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Toolchain {
    /// The name that the user gave, with `@latest` replaced by the release.
    pub name: String,
    /// The family of the primary compiler: nvcc if the toolchain has one.
    pub family: Family,
    /// The primary compiler's version, such as `12.4.131`.
    pub version: String,
    /// A digest of the version output, resolved packages, file hashes or image digest. It does not
    /// depend on `name`.
    pub identity: Digest,
    /// A human-readable form of `identity`: the version line, and the packages or the image.
    pub description: String,
    pub cc: Option<Compiler>,
    pub cxx: Option<Compiler>,
    /// The compiler of `.cu` files: nvcc or clang. For clang, `args` select `toolkit`.
    pub cuda: Option<Compiler>,
    pub toolkit: Option<Toolkit>,
    /// The toolchain's default flags. The cell's flags follow them.
    pub flags: Vec<String>,
    /// The environment variables that are set during a build.
    pub env: Env,
    /// Searched first for tools such as `ar`, `ld.lld` and `llvm-profdata`.
    pub tool_dirs: Vec<PathBuf>,
    /// The installed prefixes of the workload's `packages`, for CMake and pkg-config.
    pub prefixes: Vec<PathBuf>,
    /// The directories of run-time libraries such as libstdc++ and libomp.
    pub library_dirs: Vec<PathBuf>,
    /// The digest of the container image that contains all of these paths.
    pub image: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Family {
    /// Also any compiler with a gcc-like command line that is not built on clang.
    Gcc,
    Clang,
    Nvcc,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Compiler {
    pub family: Family,
    pub path: PathBuf,
    /// Arguments required on every invocation, such as `-ccbin` or include directories. They
    /// exclude the cell's flags.
    pub args: Vec<String>,
    /// Additional arguments required for linking.
    pub link_args: Vec<String>,
}

/// A CUDA toolkit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Toolkit {
    /// Such as `12.4`.
    pub version: String,
    /// Contains `nvcc`, `ptxas` and `cuobjdump`.
    pub bin: PathBuf,
    pub include: PathBuf,
    pub lib: PathBuf,
    /// The value for CMake's `CUDAToolkit_ROOT` and for `CUDA_HOME`.
    pub root: PathBuf,
}

impl Toolchain {
    /// The C compiler, or else the C++ compiler.
    pub fn get_host_compiler(&self) -> Option<&Compiler> {
        self.cc.as_ref().or(self.cxx.as_ref())
    }

    /// The family of the compiler that generates host code.
    pub fn get_host_family(&self) -> Family {
        self.get_host_compiler()
            .map_or(self.family, |compiler| compiler.family)
    }
}
