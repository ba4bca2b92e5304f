//! A variant: one configuration for building and running a workload.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Digest, Env, Family, Toolchain, Workload};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Variant {
    /// Its name in reports, such as `nvcc@12.4/plain`.
    pub label: String,
    pub workload: Arc<Workload>,
    pub source: SourceState,
    pub recipe: Recipe,
    /// For a hybrid build: the source files, relative to the root, that are compiled with a
    /// different recipe.
    pub overrides: BTreeMap<PathBuf, Recipe>,
    /// The GPU architecture, such as `sm_90`.
    pub arch: Option<String>,
    /// Build stages such as `pgo` then `bolt`; empty for a plain build.
    pub pipeline: Vec<PipelineStage>,
    /// Appended to the workload's `run`.
    pub args: Vec<String>,
    /// Set for the run.
    pub env: Env,
}

impl Variant {
    /// A variant of the workload's current sources under `toolchain` and `flags`.
    pub fn new(
        label: impl Into<String>,
        workload: Arc<Workload>,
        toolchain: Arc<Toolchain>,
        flags: Flags,
    ) -> Variant {
        Variant {
            label: label.into(),
            workload,
            source: SourceState::default(),
            recipe: Recipe {
                toolchain,
                flags,
                back_end: None,
            },
            overrides: BTreeMap::new(),
            arch: None,
            pipeline: Vec::new(),
            args: Vec::new(),
            env: Env::new(),
        }
    }

    /// Equal for variants that share a build, which differ only in `label`, `args` and `env`.
    pub fn build_key(&self) -> Digest {
        let Variant {
            workload,
            source,
            recipe,
            overrides,
            arch,
            pipeline,
            label: _,
            args: _,
            env: _,
        } = self;
        Digest::from_json(&(workload, source, recipe, overrides, arch, pipeline))
    }
}

/// The state of the workload's files that is built.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceState {
    /// A commit of the workload's repository. If `None`: the working directory, or the origin's
    /// `rev`.
    pub revision: Option<String>,
    /// File contents that override `revision`, by path relative to the workload's root. `None`
    /// deletes the file.
    pub edits: BTreeMap<PathBuf, Option<Vec<u8>>>,
}

/// The toolchain and flags that compile a source file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recipe {
    pub toolchain: Arc<Toolchain>,
    pub flags: Flags,
    /// If set, `toolchain` only emits PTX or LLVM IR, and this back end generates the machine code.
    pub back_end: Option<BackEnd>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackEnd {
    pub toolchain: Arc<Toolchain>,
    pub flags: Flags,
}

/// Changes to a project's compiler flags. They take precedence over the project's flags.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flags {
    pub add: Vec<String>,
    pub remove: Vec<String>,
    /// Appended after `add`, only for compilers of that family.
    pub by_family: BTreeMap<Family, Vec<String>>,
}

impl Flags {
    pub fn from_added<S: Into<String>>(args: impl IntoIterator<Item = S>) -> Flags {
        Flags {
            add: args.into_iter().map(Into::into).collect(),
            ..Flags::default()
        }
    }

    /// All arguments that are added to an invocation of a compiler of `family`.
    pub(crate) fn get_added_args(&self, family: Family) -> Vec<String> {
        self.add
            .iter()
            .chain(self.by_family.get(&family).into_iter().flatten())
            .cloned()
            .collect()
    }
}

/// One stage of a build pipeline.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PipelineStage {
    Lto,
    ThinLto,
    Pgo,
    Bolt,
    Propeller,
}
