//! The digest of all that a traced run depends on.

use std::path::{Path, PathBuf};

use perfbisect_core::binary::image::LoadedImage;
use perfbisect_core::model::{Artifact, Digest, Env};
use perfbisect_system::files::Dependencies;
use perfbisect_system::layout::StoreDirectory;
use perfbisect_system::process::FileAccesses;
use perfbisect_system::{Result, Runtime};

use super::WorkloadCommand;

/// Changes with what a fingerprint covers, so that nothing stored under a weaker one is reused.
pub(super) const FINGERPRINT_VERSION: u32 = 2;

/// Removes the paths that are known, by their exact location, to be no inputs: perfbisect's scratch
/// directory, and the GPU drivers' shared memory and caches of compiled code. Nothing in the
/// artifact's tree is removed.
pub(super) fn remove_scratch_paths(
    runtime: &Runtime,
    artifact: &Artifact,
    env: &Env,
    accesses: &mut FileAccesses,
) -> Result<()> {
    let get_path = |name: &str| env.get(name).map(PathBuf::from);
    let home = get_path("HOME").or_else(dirs::home_dir).unwrap_or_default();
    let user_cache = get_path("XDG_CACHE_HOME").unwrap_or_else(|| home.join(".cache"));
    let scratch_directories = [
        runtime.ensure_directory(StoreDirectory::Temporary)?,
        get_path("CUDA_CACHE_PATH").unwrap_or_else(|| home.join(".nv/ComputeCache")),
        get_path("POCL_CACHE_DIR").unwrap_or_else(|| user_cache.join("pocl")),
    ];
    let is_scratch = |path: &Path| {
        scratch_directories
            .iter()
            .any(|directory| directory.is_absolute() && path.starts_with(directory))
            || path == home.join(".nv")
            || (path.parent() == Some(Path::new("/dev/shm"))
                && path.to_string_lossy().starts_with("/dev/shm/cuda"))
    };
    accesses.retain_paths(|path| path.starts_with(artifact.get_source_tree()) || !is_scratch(path));
    Ok(())
}

/// Whether the run created a file that it had failed to find. The next run then behaves
/// differently.
pub(super) fn creates_state(accesses: &FileAccesses) -> bool {
    accesses
        .missing
        .intersection(&accesses.written)
        .any(|path| path.is_file())
}

/// Why the run is not a function of unchanging files.
pub(super) fn describe_kept_state(accesses: &FileAccesses) -> Option<String> {
    let path = accesses.read.intersection(&accesses.written).next()?;
    Some(format!(
        "reads and changes {}",
        path.file_name().unwrap_or_default().display()
    ))
}

pub(super) fn compute_fingerprint(
    dependencies: &Dependencies,
    artifact: &Artifact,
    workload: &WorkloadCommand,
) -> Result<Digest> {
    let tree = artifact.get_source_tree();
    let digest_image = |path: &Path| {
        Some(
            LoadedImage::read(
                &std::fs::read(tree.join(path)).ok()?,
                &tree.to_string_lossy(),
            )?
            .digest,
        )
    };
    let files = dependencies.files.iter().map(|file| {
        let image = (file.only_loaded && file.path.is_relative())
            .then(|| digest_image(&file.path))
            .flatten();
        let content = image.or(file.content);
        (
            &file.path,
            content,
            file.stamp.filter(|_| content.is_none()),
        )
    });
    let Dependencies {
        files: _,
        missing,
        attributes,
        listed,
    } = dependencies;
    let launch = (
        &workload.line,
        &workload.command.env,
        &workload.command.image,
    );
    let description = serde_json::to_string(&(
        FINGERPRINT_VERSION,
        launch,
        Vec::from_iter(files),
        missing,
        attributes,
        listed,
    ))?;
    // Paths into the artifact's own directory are the same for every artifact.
    Ok(Digest::from_bytes(
        description.replace(artifact.id.as_str(), "").as_bytes(),
    ))
}
