//! The launch settings of a stored cell. Cells that differ only in these share an artifact, whose
//! record has the settings of just one.

use std::path::PathBuf;
use std::sync::Arc;

use perfbisect_core::model::{Artifact, ArtifactId, CellResult, Digest, Env, Variant, Workload};
use perfbisect_system::layout::StoreDirectory;
use perfbisect_system::{Result, files, secrets};
use serde::{Deserialize, Serialize};

use crate::{Engine, build};

#[derive(Serialize, Deserialize)]
pub(super) struct LaunchSettings {
    pub workload: Arc<Workload>,
    args: Vec<String>,
    env: Env,
}

impl LaunchSettings {
    pub(crate) fn from_variant(variant: &Variant) -> LaunchSettings {
        LaunchSettings {
            workload: variant.workload.clone(),
            args: variant.args.clone(),
            env: variant.env.clone(),
        }
    }

    /// Changes with the run command, the arguments or the environment.
    pub(crate) fn command_digest(&self) -> Digest {
        Digest::from_json(&(
            &self.workload.run,
            &self.workload.env,
            &self.args,
            &self.env,
        ))
    }

    /// Loads `artifact` with these settings and `label`. `None` if it is no longer in the store.
    pub(crate) fn load_artifact(
        &self,
        engine: &Engine,
        artifact: &ArtifactId,
        label: String,
    ) -> Result<Option<Arc<Artifact>>> {
        let Some(stored) = build::load_artifact(engine, artifact)? else {
            return Ok(None);
        };
        let variant = Variant {
            label,
            workload: self.workload.clone(),
            args: self.args.clone(),
            env: self.env.clone(),
            ..stored.variant
        };
        Ok(Some(Arc::new(Artifact { variant, ..stored })))
    }

    /// Writes to the artifact's directory, so `gc` removes both together. The settings are not part
    /// of the run, because `env` may contain secrets.
    pub(crate) fn save_for_cell(&self, engine: &Engine, cell: &CellResult) -> Result<()> {
        let Some(path) = get_settings_path(engine, cell)
            .filter(|path| path.parent().is_some_and(|directory| directory.is_dir()))
        else {
            return Ok(());
        };
        files::write_atomic(&path, secrets::to_json(self)?.as_bytes())
    }

    pub(crate) fn load_for_cell(engine: &Engine, cell: &CellResult) -> Option<LaunchSettings> {
        files::read_cached(&get_settings_path(engine, cell)?)
    }
}

fn get_settings_path(engine: &Engine, cell: &CellResult) -> Option<PathBuf> {
    // An imported run may contain an arbitrary id, which must not become a path.
    let id = cell
        .artifact
        .as_ref()
        .filter(|id| id.as_str().chars().all(|c| c.is_ascii_alphanumeric()))?;
    let name = Digest::from_json(&(
        &cell.workload,
        &cell.axes,
        &cell.run_command,
        cell.fingerprint,
    ))
    .to_short_hex();
    Some(
        engine
            .store_directory()
            .join(StoreDirectory::Artifacts.as_str())
            .join(id)
            .join(format!("launch-{name}.json")),
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn stored_json_is_stable() {
        crate::golden::assert_round_trip::<super::LaunchSettings>("launch");
    }
}
