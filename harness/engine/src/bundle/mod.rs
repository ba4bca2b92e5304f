//! Bundles: artifacts built on one machine, to be measured on another that has no compilers.
//!
//! A bundle is a zstd-compressed tar file. Its first entry is `bundle.json`; each artifact follows
//! under `ID/tree`, with the shared libraries that it needs under `ID/lib`.

mod archive;
mod names;
mod pack;
mod patches;
mod selection;
mod unpack;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
pub(crate) use names::list_compiler_inputs;
pub(crate) use pack::{BundleInput, write_bundle};
use perfbisect_core::config::Suite;
use perfbisect_core::model::{Artifact, BuildFailure, BuildResult, Digest, Toolchain, Variant};
use perfbisect_system::{Context, Error, Result, files};
pub(crate) use selection::Omission;
use serde::{Deserialize, Serialize};
pub(crate) use unpack::unpack_bundle;

/// Format 2 has references in place of secrets.
const FORMAT_VERSION: u32 = 2;
const MANIFEST_NAME: &str = "bundle.json";
/// Log2 of zstd's window size. It is large, so that the builds of one program are deduplicated.
const WINDOW_LOG: u32 = 27;

#[derive(Serialize, Deserialize)]
struct BundleManifest {
    format: u32,
    suite: Suite,
    /// The packing machine's GPU, for a suite that names no architecture.
    arch: Option<String>,
    toolchains: Vec<PackedToolchain>,
    artifacts: Vec<Artifact>,
    failures: Vec<(Variant, BuildFailure)>,
    #[serde(default)]
    patches: Vec<patches::SecretPatch>,
}

impl BundleManifest {
    /// The settings that a running workload receives, unlike a repository's URL or a compiler's
    /// command line.
    fn get_run_settings(&self) -> Result<serde_json::Value> {
        let cells = self.suite.expand_cells().bad_input()?;
        let settings = cells.iter().map(|cell| {
            (
                &cell.workload.run,
                &cell.workload.env,
                &cell.args,
                &cell.env,
            )
        });
        let patch_values = self.patches.iter().map(|patch| &patch.value);
        Ok(serde_json::to_value((
            settings.collect_vec(),
            patch_values.collect_vec(),
        ))?)
    }
}

/// A toolchain as it was resolved for one workload.
#[derive(Serialize, Deserialize)]
pub(crate) struct PackedToolchain {
    pub name: String,
    pub workload: String,
    pub toolchain: Arc<Toolchain>,
}

/// The suite, builds and toolchains of an unpacked bundle.
pub(crate) struct BundleContents {
    pub suite: Suite,
    /// The packing machine's GPU architecture.
    pub arch: Option<String>,
    toolchains: Vec<PackedToolchain>,
    builds: HashMap<Digest, BuildResult>,
}

pub(crate) fn is_bundle(path: &Path) -> std::io::Result<bool> {
    files::read_magic(path)
        .map(|magic| magic.starts_with(&zstd::zstd_safe::MAGICNUMBER.to_le_bytes()))
}

impl BundleContents {
    pub(crate) fn find_build(&self, variant: &Variant) -> BuildResult {
        let create_missing_failure = || {
            BuildFailure::new(
                format!("the bundle holds no build of {}", variant.label),
                "Pack it again with that toolchain and those flags.".into(),
            )
        };
        let artifact = self
            .builds
            .get(&variant.build_key())
            .ok_or_else(create_missing_failure)?
            .clone()?;
        Ok(artifact.with_variant(variant))
    }

    /// A workload's toolchains, by the names under which they were packed.
    pub(crate) fn list_toolchains(
        &self,
        workload: &str,
    ) -> impl Iterator<Item = (&str, &Arc<Toolchain>)> {
        self.toolchains
            .iter()
            .filter(move |packed| packed.workload == workload)
            .map(|packed| (packed.name.as_str(), &packed.toolchain))
    }

    pub(crate) fn find_toolchain(&self, name: &str, workload: &str) -> Result<Arc<Toolchain>> {
        let entry = self
            .list_toolchains(workload)
            .find(|(packed, toolchain)| *packed == name || toolchain.name == name);
        entry
            .map(|(_, toolchain)| toolchain.clone())
            .ok_or_else(|| {
                Error::input(format!("the bundle was not built with {name}")).hint(format!(
                    "it holds {}",
                    self.list_toolchains(workload)
                        .map(|(name, _)| name)
                        .join(", ")
                ))
            })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn stored_json_is_stable() {
        crate::golden::assert_round_trip::<super::BundleManifest>("manifest");
    }
}
