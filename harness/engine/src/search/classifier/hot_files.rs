//! The compile commands that produce the hot code, and the files that they read.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use git2::{DiffOptions, ObjectType, Oid, Patch, Repository, Tree};
use itertools::Itertools;
use perfbisect_core::model::{Artifact, CompileRecord, Digest, Endpoint, SourceState, Variant};
use perfbisect_system::paths::normalize_path;
use perfbisect_system::{Result, git};

use super::hot_symbols::{HotSymbols, read_outputs};
use crate::Engine;

/// An inline function is in every object that uses it. Above this many compiles, a full build costs
/// no more.
const MAX_COMPILES: usize = 4;
/// How much likelier an edit inside a function is to change its code than an edit elsewhere in its
/// input files.
const HOT_FUNCTION_EDIT_WEIGHT: f64 = 64.0;

pub(super) struct HotFiles {
    /// The bad endpoint, which recorded `compiles`.
    bad_artifact: Arc<Artifact>,
    compiles: Vec<CompileRecord>,
    /// The files that `compiles` read at either endpoint.
    input_paths: BTreeSet<PathBuf>,
    repo: Option<git::WorkloadRepository>,
    endpoint_fingerprints: [Digest; 2],
    /// By [`HotFiles::get_input_key`]. `None` if a compile fails.
    fingerprints: HashMap<Digest, Option<Digest>>,
}

impl HotFiles {
    /// `None` unless repeating a few compiles reproduces every change to `symbols` between the
    /// endpoints.
    pub(crate) fn from_endpoints(
        engine: &Engine,
        symbols: &HotSymbols,
        [good, bad]: &[Arc<Artifact>; 2],
    ) -> Result<Option<HotFiles>> {
        if !engine.executor().can_compile() || !bad.variant.pipeline.is_empty() {
            return Ok(None);
        }
        let read_digests = |objects: &[Vec<u8>]| {
            objects
                .iter()
                .flat_map(|object| symbols.read_digests(object))
                .collect_vec()
        };
        let mut compiles = Vec::new();
        let mut input_paths = BTreeSet::new();
        let mut good_objects = Vec::new();
        let mut bad_objects = Vec::new();
        for compile in bad
            .compiles
            .iter()
            .filter(|compile| !compile.links && compile.sources.len() == 1)
        {
            let new_objects = read_outputs(bad, &compile.outputs);
            let new_digests = read_digests(&new_objects);
            if new_digests.is_empty() {
                continue;
            }
            let Some(old_compile) = good
                .compiles
                .iter()
                .find(|old| has_same_arguments(old, compile))
            else {
                return Ok(None);
            };
            let (Some(old_reads), Some(new_reads)) = (&old_compile.reads, &compile.reads) else {
                return Ok(None);
            };
            let old_objects = read_outputs(good, &compile.outputs);
            if read_digests(&old_objects) != new_digests && compiles.len() < MAX_COMPILES {
                compiles.push(compile.clone());
                input_paths.extend(
                    old_reads
                        .iter()
                        .chain(new_reads)
                        .chain(&compile.sources)
                        .cloned(),
                );
                good_objects.extend(old_objects);
                bad_objects.extend(new_objects);
            }
        }
        if compiles.is_empty() {
            return Ok(None);
        }
        let repo = match good.variant.source.revision {
            Some(_) => Some(git::open(engine, &good.variant.workload.origin)?),
            None => None,
        };
        let mut files = HotFiles {
            bad_artifact: bad.clone(),
            compiles,
            input_paths,
            repo,
            endpoint_fingerprints: [good_objects, bad_objects]
                .map(|objects| symbols.fingerprint_files(&objects)),
            fingerprints: HashMap::new(),
        };
        let keys = [good, bad].map(|artifact| files.get_input_key(&artifact.variant));
        // If the inputs are equal at both endpoints, the code comes from generated files.
        if keys[0] == keys[1] {
            return Ok(None);
        }
        files
            .fingerprints
            .extend(keys.into_iter().zip(files.endpoint_fingerprints.map(Some)));
        Ok(Some(files))
    }

    pub(crate) fn list_sources(&self) -> impl Iterator<Item = &PathBuf> {
        self.compiles.iter().flat_map(|compile| &compile.sources)
    }

    pub(crate) fn get_endpoint_fingerprint(&self, endpoint: Endpoint) -> Digest {
        self.endpoint_fingerprints[endpoint]
    }

    /// The fingerprint of each variant's objects. Only variants with new inputs are compiled.
    pub(crate) fn fingerprint_variants(
        &mut self,
        engine: &Engine,
        symbols: &HotSymbols,
        variants: &[Variant],
    ) -> Result<Vec<Option<Digest>>> {
        let keys = variants
            .iter()
            .map(|variant| self.get_input_key(variant))
            .collect_vec();
        let mut new_keys = Vec::new();
        let mut new_variants = Vec::new();
        for (key, variant) in keys.iter().zip(variants) {
            if !self.fingerprints.contains_key(key) && !new_keys.contains(key) {
                new_keys.push(*key);
                new_variants.push(variant.clone());
            }
        }
        let fingerprints = symbols.fingerprint_variants(
            engine,
            &self.bad_artifact,
            &self.compiles,
            &new_variants,
        )?;
        self.fingerprints
            .extend(new_keys.into_iter().zip(fingerprints));
        Ok(keys.iter().map(|key| self.fingerprints[key]).collect())
    }

    /// 0 if the compiles read identical files in `before` and `after`, [`HOT_FUNCTION_EDIT_WEIGHT`]
    /// if an edit is inside one of `symbols`, and otherwise 1.
    pub(crate) fn get_change_weight(
        &self,
        [before, after]: [&SourceState; 2],
        symbols: &HotSymbols,
    ) -> f64 {
        let mut weight = 0.0;
        for (old, new) in self
            .list_blob_ids(before)
            .into_iter()
            .zip(self.list_blob_ids(after))
        {
            if old == new {
                continue;
            }
            if let (Some(git), Some(old), Some(new)) = (&self.repo, old, new)
                && has_hunk_in_symbols(&git.repo, [old, new], symbols) == Ok(true)
            {
                return HOT_FUNCTION_EDIT_WEIGHT;
            }
            weight = 1.0;
        }
        weight
    }

    /// `good` with only these compiles taken from `candidate`, so that all other objects come from
    /// the cache. `None` if that saves nothing or cannot be expressed.
    pub(crate) fn create_hybrid_variant(
        &self,
        good: &Artifact,
        candidate: &Variant,
    ) -> Option<Variant> {
        let source_count = good
            .compiles
            .iter()
            .flat_map(|compile| &compile.sources)
            .unique()
            .count();
        if source_count <= self.compiles.len() || candidate.overrides != good.variant.overrides {
            return None;
        }
        let mut hybrid = Variant {
            label: candidate.label.clone(),
            ..good.variant.clone()
        };
        if candidate.recipe != hybrid.recipe {
            for source in self.list_sources() {
                hybrid
                    .overrides
                    .insert(source.clone(), candidate.recipe.clone());
            }
        }
        let old_ids = self.list_blob_ids(&hybrid.source);
        let new_ids = self.list_blob_ids(&candidate.source);
        for (path, old_id, new_id) in itertools::izip!(&self.input_paths, old_ids, new_ids) {
            if old_id == new_id {
                continue;
            }
            let bytes = match candidate.source.edits.get(path) {
                Some(edited) => edited.clone()?,
                None => self
                    .repo
                    .as_ref()?
                    .repo
                    .find_blob(new_id?)
                    .ok()?
                    .content()
                    .to_vec(),
            };
            hybrid.source.edits.insert(path.clone(), Some(bytes));
        }
        Some(hybrid)
    }

    /// Equal for two variants that give the compiles the same inputs and options. Needs no
    /// checkout.
    fn get_input_key(&self, variant: &Variant) -> Digest {
        let ids = self.list_blob_ids(&variant.source);
        let ids = ids
            .into_iter()
            .map(|id| id.map(|id| id.to_string()))
            .collect_vec();
        Digest::from_json(&(ids, &variant.recipe, &variant.overrides, &variant.arch))
    }

    /// The git blob id of each of `input_paths` in `source`.
    fn list_blob_ids(&self, source: &SourceState) -> Vec<Option<Oid>> {
        let tree = self.find_tree(source);
        let get_blob_id = |path: &PathBuf| match source.edits.get(path) {
            Some(edited) => Oid::hash_object(ObjectType::Blob, edited.as_ref()?).ok(),
            None => find_blob_id(tree.as_ref()?, &self.repo.as_ref()?.prefix.join(path)),
        };
        self.input_paths.iter().map(get_blob_id).collect()
    }

    fn find_tree(&self, source: &SourceState) -> Option<Tree<'_>> {
        let commit = self
            .repo
            .as_ref()?
            .repo
            .revparse_single(source.revision.as_ref()?)
            .ok()?;
        commit.peel_to_tree().ok()
    }
}

/// Whether two compiles differ at most in their compiler.
fn has_same_arguments(first: &CompileRecord, second: &CompileRecord) -> bool {
    first.cwd == second.cwd && first.requested_command[1..] == second.requested_command[1..]
}

/// For a file in a submodule, the id is that of the submodule's commit.
fn find_blob_id(tree: &Tree, path: &Path) -> Option<Oid> {
    let entry = normalize_path(path)
        .ancestors()
        .find_map(|ancestor| tree.get_path(ancestor).ok())?;
    (entry.kind() != Some(ObjectType::Tree)).then(|| entry.id())
}

/// Whether the header of any hunk between the blobs `old` and `new` names one of `symbols`.
fn has_hunk_in_symbols(
    repo: &Repository,
    [old, new]: [Oid; 2],
    symbols: &HotSymbols,
) -> Result<bool, git2::Error> {
    let old = repo.find_blob(old)?;
    let new = repo.find_blob(new)?;
    let patch = Patch::from_blobs(
        &old,
        None,
        &new,
        None,
        Some(DiffOptions::new().context_lines(0)),
    )?;
    let mut hunks = (0..patch.num_hunks()).flat_map(|index| patch.hunk(index));
    Ok(hunks.any(|(hunk, _)| symbols.is_named_in(&String::from_utf8_lossy(hunk.header()))))
}
