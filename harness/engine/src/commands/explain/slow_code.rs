//! The files and functions that contain the slowdown.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use perfbisect_core::binary::{self, Syntax};
use perfbisect_core::model::{
    Artifact, CompileRecord, Endpoint, Family, KernelCode, ScopeKind, Variant,
};
use perfbisect_system::Result;

use super::context::ExplainContext;
use super::variants::{get_compiler_family, with_flags};
use crate::search::HotSymbols;

/// The result of the file and function steps.
pub(super) struct SlowCode<'a> {
    context: &'a ExplainContext<'a>,
    /// The culprit source files. If empty, experiments build the whole program.
    files: BTreeSet<PathBuf>,
    /// The source names of the slow functions, or the scopes of the slow kernels. If empty,
    /// fingerprints cover all code.
    functions: Vec<String>,
}

impl<'a> SlowCode<'a> {
    pub(super) fn new(context: &'a ExplainContext<'a>) -> Self {
        SlowCode {
            context,
            files: BTreeSet::new(),
            functions: Vec::new(),
        }
    }

    pub(super) fn with_files(self, files: BTreeSet<PathBuf>) -> Self {
        SlowCode { files, ..self }
    }

    pub(crate) fn with_functions(self, functions: Vec<String>) -> Self {
        SlowCode { functions, ..self }
    }

    pub(super) fn context(&self) -> &'a ExplainContext<'a> {
        self.context
    }

    pub(super) fn functions(&self) -> &[String] {
        &self.functions
    }

    pub(crate) fn has_files(&self) -> bool {
        !self.files.is_empty()
    }

    pub(crate) fn contains_file(&self, path: &Path) -> bool {
        self.files.contains(path)
    }

    pub(crate) fn contains_function(&self, name: &str) -> bool {
        self.functions.iter().any(|function| function == name)
    }

    pub(crate) fn contains_kernel(&self, kernel: &KernelCode) -> bool {
        self.to_hot_symbols().includes_kernel(&kernel.symbol)
    }

    /// The symbols whose code is fingerprinted in experiments.
    pub(crate) fn to_hot_symbols(&self) -> HotSymbols {
        let quantity = self.context.quantity();
        match quantity.scope_kind {
            ScopeKind::Device => HotSymbols::Device,
            ScopeKind::Kernel => HotSymbols::Kernel(quantity.scope.clone()),
            ScopeKind::Program | ScopeKind::Benchmark => {
                HotSymbols::CallTrees(self.functions.clone())
            }
        }
    }

    /// The family of the compiler that generated the slow code of `endpoint`.
    pub(crate) fn get_family(&self, endpoint: Endpoint) -> Family {
        let artifact = &self.context.artifacts()[endpoint];
        match self.iter_compiles(artifact).next() {
            Some(compile) => compile.family,
            None => get_compiler_family(artifact, self.context.get_code_target()),
        }
    }

    pub(crate) fn has_same_family(&self) -> bool {
        self.get_family(Endpoint::Good) == self.get_family(Endpoint::Bad)
    }

    /// The variant of `endpoint`, with `flags` appended for the compiler of its slow code.
    pub(crate) fn create_flag_variant(&self, endpoint: Endpoint, flags: &[String]) -> Variant {
        with_flags(
            &self.context.artifacts()[endpoint].variant,
            self.get_family(endpoint),
            flags,
        )
    }

    /// The compiles in `artifact` whose only source is a culprit file, and which can therefore be
    /// repeated alone.
    pub(crate) fn iter_compiles<'c>(
        &'c self,
        artifact: &'c Artifact,
    ) -> impl Iterator<Item = &'c CompileRecord> {
        let is_culprit = |compile: &&CompileRecord| {
            compile.sources.len() == 1 && self.contains_file(&compile.sources[0])
        };
        artifact.compiles.iter().filter(is_culprit)
    }

    /// Applies the recipe of `variant` to only the culprit files of `base`, if that saves compiling
    /// other files.
    pub(crate) fn restrict_variant(&self, base: &Artifact, variant: &Variant) -> Variant {
        if !self.has_files()
            || !self.context.can_compile()
            || collect_sources(base).is_subset(&self.files)
        {
            return variant.clone();
        }
        let overrides = self
            .files
            .iter()
            .map(|file| (file.clone(), variant.recipe.clone()));
        Variant {
            label: variant.label.clone(),
            overrides: overrides.collect(),
            ..base.variant.clone()
        }
    }

    /// The symbols of the slow functions or kernels in `artifact`.
    pub(crate) fn list_symbols(&self, artifact: &Artifact) -> Result<Vec<String>> {
        if self.context.is_on_device() {
            let kernels = artifact
                .kernels()
                .filter(|kernel| self.contains_kernel(kernel));
            return Ok(kernels.map(|kernel| kernel.symbol.clone()).collect());
        }
        Ok(read_binaries(artifact)?
            .iter()
            .flat_map(|file| {
                binary::read_matching_functions(file, |name| self.contains_function(name))
            })
            .map(|function| function.symbol)
            .collect())
    }

    /// The number of instructions to add and remove, by operation, to turn the slow code of `first`
    /// into that of `second`. 0 for kernels.
    pub(crate) fn get_code_distance(&self, first: &Artifact, second: &Artifact) -> Result<usize> {
        let mut differences: HashMap<String, isize> = HashMap::new();
        for (artifact, sign) in [(first, 1), (second, -1)] {
            for name in &self.functions {
                let listing = disassemble_function(artifact, name)?.unwrap_or_default();
                let lines = binary::normalise_listing(Syntax::X86, &listing);
                for (operation, count) in binary::count_operations(Syntax::X86, &lines) {
                    *differences.entry(operation).or_default() += sign * count as isize;
                }
            }
        }
        Ok(differences
            .values()
            .map(|difference| difference.unsigned_abs())
            .sum())
    }
}

pub(super) fn collect_sources(artifact: &Artifact) -> BTreeSet<PathBuf> {
    artifact
        .compiles
        .iter()
        .flat_map(|compile| compile.sources.iter().cloned())
        .collect()
}

pub(super) fn read_binaries(artifact: &Artifact) -> Result<Vec<Vec<u8>>> {
    let paths = artifact
        .binaries
        .iter()
        .map(|binary| artifact.root.join(&binary.path));
    Ok(paths.map(fs_err::read).try_collect()?)
}

/// Disassembles the source function `name` and its clones, from the first binary that defines it.
pub(super) fn disassemble_function(artifact: &Artifact, name: &str) -> Result<Option<String>> {
    for file in read_binaries(artifact)? {
        let functions = binary::read_matching_functions(&file, |other| other == name);
        if !functions.is_empty() {
            let symbols = functions.iter().map(|function| &function.symbol).sorted();
            let listings = symbols
                .map(|symbol| binary::format_listing(&binary::disassemble_symbol(&file, symbol)));
            return Ok(Some(listings.collect()));
        }
    }
    Ok(None)
}
