//! Locates the function or kernel whose code causes the difference between two endpoints.

use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use perfbisect_core::model::{Artifact, Digest, Endpoint, ScopeKind, SourceState, Variant};
use perfbisect_system::{ErrorKind, Result};

use super::hot_files::HotFiles;
use super::hot_symbols::HotSymbols;
use crate::Engine;
use crate::executor::{HotFunctionsTask, ProfilePairTask};
use crate::search::comparison::BuildComparison;
use crate::search::session::SearchSession;

/// The number of hot functions whose code is compared between the endpoints.
const MAX_SUSPECTS: usize = 16;

/// Code that differs between the endpoints, and is slower at one of them.
pub(in crate::search) struct HotCode {
    symbols: HotSymbols,
    /// `None` if the code exists only in the linked program, as with LTO.
    files: Option<HotFiles>,
}

impl HotCode {
    /// `None` if the cause appears to be elsewhere: in a caller, data, a launch size or the code
    /// layout. `hot_functions`, if given, replaces the profile.
    pub(crate) fn locate_slowdown(
        session: &SearchSession,
        endpoints: &BuildComparison,
        hot_functions: Option<&[String]>,
    ) -> Result<Option<HotCode>> {
        let engine = session.engine();
        let quantity = &endpoints.comparison.quantity;
        let symbols = match (quantity.scope_kind, hot_functions) {
            // Copies and streams belong to no kernel's code, and a CPU profile would show the
            // waiting thread.
            (ScopeKind::Device, _) => return Ok(None),
            (ScopeKind::Kernel, _) => HotSymbols::Kernel(quantity.scope.clone()),
            (_, Some(functions)) => HotSymbols::Functions(functions.to_vec()),
            (_, None) if !session.comparator().is_speed_metric(endpoints) => return Ok(None),
            (_, None) => match find_slowed_function(engine, endpoints) {
                Ok(Some(function)) => HotSymbols::Functions(vec![function]),
                Ok(None) => return Ok(None),
                Err(error) if error.kind == ErrorKind::Cancelled => return Err(error),
                Err(error) => {
                    engine.emit_note(format_args!(
                        "Searching by time alone: {}",
                        error.format_with_hint()
                    ));
                    return Ok(None);
                }
            },
        };
        let mut hot_code = HotCode {
            symbols,
            files: None,
        };
        if !hot_code.differs_between(&endpoints.artifacts) {
            return Ok(None);
        }
        hot_code.files = HotFiles::from_endpoints(engine, &hot_code.symbols, &endpoints.artifacts)?;
        engine.emit_note(format_args!("Following the code of {hot_code}"));
        Ok(Some(hot_code))
    }

    pub(crate) fn differs_between(&self, [first, second]: &[Arc<Artifact>; 2]) -> bool {
        self.fingerprint_binaries(first) != self.fingerprint_binaries(second)
    }

    /// Whether a candidate's fingerprint can be computed without a full build.
    pub(crate) fn has_files(&self) -> bool {
        self.files.is_some()
    }

    /// The relative probability that the change between two `sources` changes this code.
    pub(crate) fn get_change_weight(&self, sources: [&SourceState; 2]) -> f64 {
        self.files
            .as_ref()
            .map_or(1.0, |files| files.get_change_weight(sources, &self.symbols))
    }

    pub(super) fn is_kernel(&self) -> bool {
        matches!(self.symbols, HotSymbols::Kernel(_))
    }

    pub(super) fn fingerprint_binaries(&self, artifact: &Artifact) -> Digest {
        self.symbols.fingerprint_binaries(artifact)
    }

    pub(super) fn get_object_fingerprint(&self, endpoint: Endpoint) -> Option<Digest> {
        Some(self.files.as_ref()?.get_endpoint_fingerprint(endpoint))
    }

    /// The fingerprint of each variant's hot objects; `None` if they fail to compile or are
    /// unknown.
    pub(super) fn fingerprint_objects(
        &mut self,
        engine: &Engine,
        variants: &[Variant],
    ) -> Result<Vec<Option<Digest>>> {
        match &mut self.files {
            Some(files) => files.fingerprint_variants(engine, &self.symbols, variants),
            None => Ok(vec![None; variants.len()]),
        }
    }

    pub(super) fn create_hybrid_variant(
        &self,
        good: &Artifact,
        candidate: &Variant,
    ) -> Option<Variant> {
        self.files.as_ref()?.create_hybrid_variant(good, candidate)
    }
}

impl fmt::Display for HotCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.symbols.get_names().join("`, `"))?;
        if let Some(files) = &self.files {
            write!(
                f,
                " in {}",
                files.list_sources().map(|path| path.display()).join(", ")
            )?;
        }
        Ok(())
    }
}

/// The function that causes the slowdown. Usually only one is hot enough and differs in code, and
/// then no statistical test is needed.
fn find_slowed_function(engine: &Engine, endpoints: &BuildComparison) -> Result<Option<String>> {
    let ratio = endpoints.comparison.slowdown_ratio();
    let [good, bad] = &endpoints.artifacts;
    let [fast, slow] = if ratio > 1.0 {
        [good, bad]
    } else {
        [bad, good]
    };
    // The fraction of the slow endpoint's time that the fast one saves.
    let saved_fraction = 1.0 - ratio.min(ratio.recip());
    engine.emit_progress("Locating the slow code", None);
    let has_changed_code = |name: &String| {
        let symbols = HotSymbols::Functions(vec![name.clone()]);
        symbols.fingerprint_binaries(fast) != symbols.fingerprint_binaries(slow)
    };
    let hot_functions = engine.run_task(HotFunctionsTask {
        artifact: slow.clone(),
    })??;
    let mut suspects = hot_functions
        .into_iter()
        .filter(|function| function.share > saved_fraction / 4.0 && function.is_in_artifact)
        .map(|function| function.name)
        .unique()
        .take(MAX_SUSPECTS)
        .filter(has_changed_code)
        .collect_vec();
    if suspects.len() < 2 {
        return Ok(suspects.pop());
    }
    let profiles = engine.run_task(ProfilePairTask {
        artifacts: [fast.clone(), slow.clone()],
    })??;
    let mut slowed = profiles
        .find_slowed()
        .into_iter()
        .map(|function| function.name);
    Ok(slowed.find(|name| suspects.contains(name)))
}
