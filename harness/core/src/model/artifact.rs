//! A built variant, and the record of its build.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ArtifactId, Digest, Family, Figures, Variant};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Artifact {
    /// The name of its directory in the store. Variants that differ only in `label`, `args` or
    /// `env` share an id.
    pub id: ArtifactId,
    pub variant: Variant,
    /// The root of the private source copy in which it was built and runs.
    pub root: PathBuf,
    /// The full hash of the commit that was built, if any.
    pub commit: Option<String>,
    pub compiles: Vec<CompileRecord>,
    /// The compilers' CPU seconds in each of several uncached builds, if those were requested.
    #[serde(default)]
    pub compile_times: Vec<f64>,
    /// The programs and shared libraries that the variant's toolchain produced.
    pub binaries: Vec<Binary>,
    /// Programs and shared libraries under `root` that the toolchain did not produce. A run that
    /// uses one fails.
    pub foreign: Vec<PathBuf>,
    /// Code that is linked into `binaries` but was not produced by the variant's compiler and
    /// flags.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub foreign_code: Vec<ForeignCode>,
    /// Prepended to the library search path for its runs. Empty unless it was relocated, for
    /// example into a bundle.
    pub library_dirs: Vec<PathBuf>,
    /// Caveats for its results, such as flags that a compiler did not support.
    pub notes: Vec<String>,
}

/// An object of another language or of an assembler, or a library from outside the project.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ForeignCode {
    /// Such as `solver.o`, `libblas.a(dgemm.o)` or a library's absolute path.
    pub name: String,
    /// The code symbols that an object defines. Empty for a library.
    pub symbols: Vec<String>,
}

/// One compiler invocation, recorded by the shim. Paths under the artifact's root are relative to
/// it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CompileRecord {
    pub cwd: PathBuf,
    /// The program name and arguments that the build invoked.
    #[serde(rename = "asked")]
    pub requested_command: Vec<String>,
    /// The command that the shim executed.
    pub command: Vec<String>,
    pub family: Family,
    /// The effective options, excluding inputs, outputs and the toolchain's options. A flag with a
    /// separate value is one entry.
    pub flags: Vec<Vec<String>>,
    pub sources: Vec<PathBuf>,
    /// Every file under the root that the compiler read; `None` where that could not be traced.
    pub reads: Option<Vec<PathBuf>>,
    pub outputs: Vec<PathBuf>,
    pub links: bool,
    /// The CPU time of the original compilation, even for a cache hit.
    pub seconds: f64,
    pub cached: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Binary {
    /// Relative to the artifact's root.
    pub path: PathBuf,
    pub digest: Digest,
    pub code_size: u64,
    pub device_code: bool,
    pub kernels: Vec<KernelCode>,
}

/// A kernel's machine code in a binary.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KernelCode {
    /// The mangled name.
    pub symbol: String,
    /// Such as `sm_90`.
    pub arch: String,
    /// The hash of its machine code, callees, constants and resources.
    pub digest: Digest,
    /// `registers`, `spill_bytes`, `stack_bytes`, `shared_bytes` and `code_size`.
    pub resources: Figures,
}

/// The reason that a variant did not build or run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BuildFailure {
    /// A one-line summary.
    pub reason: String,
    /// The output of the compiler or build command.
    pub log: String,
    /// The workload's run exceeded its timeout.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub timed_out: bool,
}

impl BuildFailure {
    pub fn new(reason: impl Into<String>, log: String) -> BuildFailure {
        BuildFailure {
            reason: reason.into(),
            log,
            timed_out: false,
        }
    }

    /// A failure without a log.
    pub fn from_reason(reason: impl Into<String>) -> BuildFailure {
        BuildFailure::new(reason, String::new())
    }
}

/// The result of building a variant. A failure affects only that variant's cell.
pub type BuildResult = Result<Arc<Artifact>, BuildFailure>;

impl Artifact {
    /// The variant with its revision set to the commit that was built, since a branch can move.
    pub fn to_pinned_variant(&self) -> Variant {
        let mut variant = self.variant.clone();
        variant.source.revision = self.commit.clone();
        variant
    }

    /// A copy of this artifact for `variant`, which must have the same [`Variant::build_key`].
    pub fn with_variant(&self, variant: &Variant) -> Arc<Artifact> {
        Arc::new(Artifact {
            variant: variant.clone(),
            ..self.clone()
        })
    }

    /// The top of the private source copy: `root`, or an ancestor if the project references `../`.
    pub fn get_source_tree(&self) -> &Path {
        let is_tree_root = |directory: &&Path| {
            directory
                .parent()
                .is_some_and(|parent| parent.ends_with(&self.id))
        };
        self.root
            .ancestors()
            .find(is_tree_root)
            .unwrap_or(&self.root)
    }

    pub fn compile_seconds(&self) -> f64 {
        match &self.compile_times[..] {
            [] => self.compiles.iter().map(|compile| compile.seconds).sum(),
            times => crate::stats::median(times),
        }
    }

    pub fn kernels(&self) -> impl Iterator<Item = &KernelCode> {
        self.binaries.iter().flat_map(|binary| &binary.kernels)
    }
}
