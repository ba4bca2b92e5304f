//! Runs an instrumented build, and caches its profile until the programs or their inputs change.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use perfbisect_core::model::{Digest, DigestBuilder, Env};
use perfbisect_core::text;
use perfbisect_system::files::Dependencies;
use perfbisect_system::layout::StoreDirectory;
use perfbisect_system::paths::normalize_path;
use perfbisect_system::process::Termination;
use perfbisect_system::{Error, Result, Runtime, files};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::PendingArtifact;
use crate::measure::{Runner, WorkloadCommand};

/// Multiplies the workload's timeout, since instrumented programs are slower.
const TIMEOUT_FACTOR: u32 = 10;

/// Produces one kind of profile.
pub(super) trait Trainer {
    /// Distinguishes this trainer's profiles from other profiles of the same programs.
    fn get_identity(&self) -> Digest;

    /// Makes the programs write their counts into `raw_directory`. Returns the environment
    /// variables for the training run.
    fn prepare_run(&self, pending: &PendingArtifact, raw_directory: &Path) -> Result<Env>;

    /// Converts the counts in `raw_directory` into the files of `profile`.
    fn merge_counts(&self, raw_directory: &Path, profile: &Path) -> Result<()>;
}

#[derive(Serialize, Deserialize)]
struct TrainingRecord {
    inputs: Dependencies,
    profile: Digest,
}

/// Returns the profile's directory. Its name is a content digest, so flags that reference it change
/// with the content.
pub(super) fn get_or_train_profile(
    runtime: &Runtime,
    pending: &PendingArtifact,
    trainer: &dyn Trainer,
) -> Result<PathBuf> {
    let artifact = &pending.artifact;
    let tree = &pending.workspace.tree;
    let workload = &artifact.variant.workload;
    let command = workload.train.as_ref().map_or_else(
        || WorkloadCommand::new(artifact),
        |line| WorkloadCommand::from_line(artifact, line),
    );
    let programs: Vec<_> = artifact
        .binaries
        .iter()
        .map(|binary| (&binary.path, binary.digest))
        .collect();
    let key = Digest::from_json(&(
        trainer.get_identity(),
        programs,
        &command.line,
        command.get_env(),
    ));
    let profiles = runtime.ensure_directory(StoreDirectory::Profiles)?;
    let record_path = profiles.join(key.to_short_hex()).with_extension("json");
    if let Some(record) = files::read_cached::<TrainingRecord>(&record_path)
        .filter(|record| record.inputs.is_unchanged(tree))
    {
        let directory = profiles.join(record.profile.to_short_hex());
        if digest_directory(&directory).is_ok_and(|digest| digest == record.profile) {
            touch_file(&record_path);
            return Ok(directory);
        }
    }

    runtime.emit_progress(
        format!("Training {} for {}", workload.name, artifact.variant.label),
        None,
    );
    let scratch = pending.workspace.directory.join("training");
    let raw_directory = scratch.join("raw");
    let new_profile = scratch.join("profile");
    [&raw_directory, &new_profile]
        .into_iter()
        .try_for_each(fs_err::create_dir_all)?;
    let command = command
        .with_env(trainer.prepare_run(pending, &raw_directory)?)
        .with_tracing()
        .with_timeout_factor(TIMEOUT_FACTOR);
    let finished = Runner::acquire_shared(runtime)?.run_workload(&command)?;
    if !matches!(finished.termination, Termination::Exited(code) if workload.exit_codes.contains(&code))
    {
        let stderr_tail = text::last_lines(&finished.stderr, 20);
        return Err(Error::unfinished(format!(
            "the training run `{}` {}\n{stderr_tail}",
            command.line, finished.termination
        )));
    }
    if !WalkDir::new(&raw_directory)
        .into_iter()
        .flatten()
        .any(|entry| {
            entry
                .metadata()
                .is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0)
        })
    {
        return Err(Error::unfinished(format!(
            "the training run `{}` left no profile",
            command.line
        ))
        .hint(
            "it must run a program of this build, and that must end by `exit` or by \
                 returning from `main`",
        ));
    }
    trainer.merge_counts(&raw_directory, &new_profile)?;
    let profile = digest_directory(&new_profile)?;
    let directory = profiles.join(profile.to_short_hex());
    if digest_directory(&directory).ok() != Some(profile) {
        std::fs::remove_dir_all(&directory).ok();
        // The rename fails only if another build has just stored the same profile.
        fs_err::rename(&new_profile, &directory).or_else(|error| {
            if directory.is_dir() {
                Ok(())
            } else {
                Err(error)
            }
        })?;
    }

    // The programs are already part of the key. Their bytes may differ in embedded library paths.
    let binary_paths: Vec<_> = artifact
        .binaries
        .iter()
        .map(|binary| normalize_path(&artifact.root.join(&binary.path)))
        .collect();
    let inputs = finished.accesses.and_then(|mut accesses| {
        accesses.read.retain(|path| {
            !path
                .canonicalize()
                .is_ok_and(|path| binary_paths.contains(&path))
        });
        Dependencies::from_accesses(
            &crate::build::shim::exclude_artifact_directory(accesses, &pending.workspace.directory),
            tree,
        )
        .ok()
    });
    if let Some(inputs) = inputs {
        files::write_atomic(
            &record_path,
            &serde_json::to_vec(&TrainingRecord { inputs, profile })?,
        )?;
    }
    Ok(directory)
}

/// Also updates the modification times of the files, which `gc` reads as their last use.
fn digest_directory(directory: &Path) -> Result<Digest> {
    let mut digest = DigestBuilder::new();
    for entry in WalkDir::new(directory).sort_by_file_name() {
        let entry = entry?;
        if entry.file_type().is_file() {
            digest
                .add_text(&entry.path().strip_prefix(directory)?.to_string_lossy())
                .add_digest(files::compute_digest(entry.path())?);
            touch_file(entry.path());
        }
    }
    Ok(digest.finish())
}

fn touch_file(path: &Path) {
    let is_old = |modified: SystemTime| modified.elapsed().is_ok_and(|age| age.as_secs() > 3600);
    // Updated at most hourly, since a compile is not cached if an input changes while it runs.
    if path
        .metadata()
        .and_then(|file| file.modified())
        .is_ok_and(is_old)
    {
        std::fs::File::open(path)
            .and_then(|file| file.set_modified(SystemTime::now()))
            .ok();
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn stored_json_is_stable() {
        crate::golden::assert_round_trip::<super::TrainingRecord>("training");
    }
}
