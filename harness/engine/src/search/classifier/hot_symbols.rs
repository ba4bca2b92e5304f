//! Selects the machine code that holds a slowdown, and computes its fingerprint.

use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use perfbisect_core::model::{Artifact, CompileRecord, Digest, Variant};
use perfbisect_core::{binary, cuda};
use perfbisect_system::Result;
use rayon::prelude::*;

use crate::Engine;
use crate::executor::RecompileTask;

/// Variants are recompiled in batches, since all objects of a batch are in memory at once.
const MIN_RECOMPILE_BATCH_SIZE: usize = 64;

#[derive(Debug, Clone)]
pub(crate) enum HotSymbols {
    /// The functions with these source names.
    Functions(Vec<String>),
    /// These functions and their callees, or all functions if none of them is present.
    CallTrees(Vec<String>),
    /// The kernel of this scope, or all kernels if it is absent.
    Kernel(String),
    /// All kernels, and all host code, which determines the copies and streams.
    Device,
}

impl HotSymbols {
    pub(crate) fn includes_kernel(&self, symbol: &str) -> bool {
        match self {
            HotSymbols::Functions(_) | HotSymbols::CallTrees(_) => false,
            // Symbols differ between toolkits, so kernels are matched by source name. A scope adds
            // a suffix to distinguish kernels with the same name.
            HotSymbols::Kernel(scope) => scope
                .strip_prefix(cuda::get_source_name(symbol).as_str())
                .is_some_and(|suffix| suffix.is_empty() || suffix.starts_with(['<', '(', ' '])),
            HotSymbols::Device => true,
        }
    }

    /// The fingerprint of the selected code in `files`, which are objects or linked binaries.
    pub(crate) fn fingerprint_files(&self, files: &[Vec<u8>]) -> Digest {
        let mut digests = match self {
            HotSymbols::CallTrees(names) => {
                let functions = files
                    .iter()
                    .flat_map(|file| binary::read_functions(file))
                    .collect_vec();
                if let Some(fingerprint) = binary::fingerprint_with_callees(&functions, names) {
                    return fingerprint;
                }
                functions
                    .iter()
                    .map(|function| function.digest)
                    .collect_vec()
            }
            _ => files
                .iter()
                .flat_map(|file| self.read_digests(file))
                .collect_vec(),
        };
        if digests.is_empty() && matches!(self, HotSymbols::Kernel(_)) {
            let kernels = files.iter().flat_map(|file| cuda::extract_kernels(file));
            digests.extend(kernels.map(|kernel| kernel.digest));
        }
        digests.sort();
        Digest::from_json(&digests)
    }

    /// The fingerprint of each of `variants`; `None` where it does not compile. Only `compiles`,
    /// which `base` recorded, are repeated. If there are none, the variants are built in full.
    pub(crate) fn fingerprint_variants(
        &self,
        engine: &Engine,
        base: &Arc<Artifact>,
        compiles: &[CompileRecord],
        variants: &[Variant],
    ) -> Result<Vec<Option<Digest>>> {
        if compiles.is_empty() {
            let builds = engine.build_all(variants)?;
            let fingerprint =
                |artifact: &Artifact| self.fingerprint_files(&read_binaries(artifact));
            return Ok(builds
                .iter()
                .map(|build| build.as_deref().ok().map(fingerprint))
                .collect());
        }
        let mut fingerprints = Vec::new();
        let batch_size = MIN_RECOMPILE_BATCH_SIZE.max(4 * engine.get_machine().cores);
        for batch in variants.chunks(batch_size) {
            let tasks = batch
                .iter()
                .cartesian_product(compiles)
                .map(|(variant, compile)| RecompileTask {
                    variant: variant.clone(),
                    artifact: base.clone(),
                    compile: compile.clone(),
                    extra_flags: Vec::new(),
                });
            let results = engine.recompile_all(&tasks.collect_vec())?;
            let objects = results
                .into_iter()
                .map(|result| result.ok().map(|output| output.object));
            let objects_by_variant = objects
                .chunks(compiles.len())
                .into_iter()
                .map(Vec::from_iter)
                .collect_vec();
            let fingerprint = |objects: Vec<Option<Vec<u8>>>| {
                let objects: Vec<_> = objects.into_iter().collect::<Option<_>>()?;
                Some(self.fingerprint_files(&objects))
            };
            fingerprints.par_extend(objects_by_variant.into_par_iter().map(fingerprint));
        }
        Ok(fingerprints)
    }

    /// The fingerprint of the linked binaries. It never equals a fingerprint of objects.
    pub(super) fn fingerprint_binaries(&self, artifact: &Artifact) -> Digest {
        Digest::from_json(&("linked", self.fingerprint_files(&read_binaries(artifact))))
    }

    /// The sorted digests of the named symbols in one object or binary, without callees.
    pub(super) fn read_digests(&self, bytes: &[u8]) -> Vec<Digest> {
        let functions = match self {
            HotSymbols::Functions(names) | HotSymbols::CallTrees(names) => {
                binary::read_matching_functions(bytes, |name| names.iter().any(|hot| hot == name))
            }
            HotSymbols::Kernel(_) => Vec::new(),
            HotSymbols::Device => binary::read_functions(bytes),
        };
        let mut digests = functions
            .iter()
            .map(|function| function.digest)
            .collect_vec();
        if matches!(self, HotSymbols::Kernel(_) | HotSymbols::Device) {
            let kernels = cuda::extract_kernels(bytes).into_iter();
            let kernels = kernels.filter(|kernel| self.includes_kernel(&kernel.symbol));
            digests.extend(kernels.map(|kernel| kernel.digest));
        }
        digests.sort();
        digests
    }

    pub(super) fn get_names(&self) -> &[String] {
        match self {
            HotSymbols::Functions(names) | HotSymbols::CallTrees(names) => names,
            HotSymbols::Kernel(scope) => std::slice::from_ref(scope),
            HotSymbols::Device => &[],
        }
    }

    /// Whether the source `line` contains one of the names, possibly without its namespaces or
    /// template arguments.
    pub(super) fn is_named_in(&self, line: &str) -> bool {
        let names = self.get_names().iter();
        let mut short_names =
            names.filter_map(|name| name.split(['<', '(', ' ']).next()?.rsplit("::").next());
        short_names.any(|name| {
            line.split(|c: char| !c.is_alphanumeric() && c != '_')
                .contains(&name)
        })
    }
}

fn read_binaries(artifact: &Artifact) -> Vec<Vec<u8>> {
    read_outputs(
        artifact,
        artifact.binaries.iter().map(|binary| &binary.path),
    )
}

/// The contents of those `paths` that still exist: a build may remove its intermediate files.
pub(super) fn read_outputs(
    artifact: &Artifact,
    paths: impl IntoIterator<Item = impl AsRef<Path>>,
) -> Vec<Vec<u8>> {
    paths
        .into_iter()
        .filter_map(|path| std::fs::read(artifact.root.join(path)).ok())
        .collect()
}
