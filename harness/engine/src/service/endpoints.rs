//! Resolves the builds of a comparison, and checks that a search can rebuild them.

use std::cell::RefCell;
use std::collections::HashMap;

use perfbisect_core::model::{Artifact, ArtifactId, Comparison, Verdict};
use perfbisect_core::nightly::BuildEndpoint;

use crate::{Engine, build};

/// Reads each artifact's record once.
pub(super) struct EndpointCache<'a> {
    engine: &'a Engine,
    endpoints: RefCell<HashMap<ArtifactId, BuildEndpoint>>,
}

impl<'a> EndpointCache<'a> {
    pub(super) fn new(engine: &'a Engine) -> Self {
        EndpointCache {
            engine,
            endpoints: RefCell::default(),
        }
    }

    /// The default if the artifact is no longer in the store.
    pub(crate) fn get_endpoint(&self, artifact_id: &ArtifactId) -> BuildEndpoint {
        let load_endpoint = || {
            let Artifact {
                id,
                variant,
                commit,
                ..
            } = build::load_artifact(self.engine, artifact_id).ok()??;
            let toolchain = &variant.recipe.toolchain;
            Some(BuildEndpoint {
                artifact: Some(id),
                toolchain: toolchain.name.clone(),
                identity: Some(toolchain.identity),
                commit,
            })
        };
        self.endpoints
            .borrow_mut()
            .entry(artifact_id.clone())
            .or_insert_with(|| load_endpoint().unwrap_or_default())
            .clone()
    }

    pub(crate) fn get_endpoint_pair(&self, comparison: &Comparison) -> [BuildEndpoint; 2] {
        BuildEndpoint::from_comparison(comparison, |id| self.get_endpoint(id))
    }
}

/// The reason that no search can start from `comparison`. Only artifacts built in this store can be
/// searched, because an imported run may contain arbitrary paths and flags.
pub(super) fn find_search_blocker(
    engine: &Engine,
    comparison: &Comparison,
) -> Option<&'static str> {
    if comparison.timing != Verdict::Regressed && comparison.verdict != Verdict::WrongOutput {
        return Some("it shows no slowdown");
    }
    let load = |id: &ArtifactId| build::load_artifact(engine, id).ok().flatten();
    match comparison
        .artifacts
        .as_ref()
        .and_then(|[good, bad]| load(good).zip(load(bad)))
    {
        None => Some("its builds are not in this store, since it was imported or gc removed them"),
        Some((good, bad))
            if good.id != bad.id
                && good.to_pinned_variant().build_key() == bad.to_pinned_variant().build_key() =>
        {
            Some(
                "no commit records what changed, so the good build cannot be rebuilt; see \
                 `watch` and `git`",
            )
        }
        Some(_) => None,
    }
}
