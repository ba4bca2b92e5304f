//! The cache of compiles and links.
//!
//! `cache/compiles/KEY/` has one entry for each state of the files that the command read. An entry
//! is one file: a JSON header line, whose digest is the file's name, followed by the outputs, whose
//! digests are in the header.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use perfbisect_core::model::{Digest, Env};
use perfbisect_system::files::Dependencies;
use perfbisect_system::layout::COMPILE_CACHE;
use perfbisect_system::{Result, files, secrets};
use serde::{Deserialize, Serialize};

use super::variables::EnvSnapshot;
use super::{InvocationRecord, ShimPlan};

/// Several entries are kept because a bisection revisits earlier states.
const MAX_ENTRIES_PER_KEY: usize = 64;

/// Replaces the artifact's ID in a stored entry. CMake embeds absolute paths even in the names of
/// objects.
const ID_PLACEHOLDER: &str = "%perfbisect-id%";

#[derive(Serialize, Deserialize)]
pub(super) struct CachedCompile {
    pub record: InvocationRecord,
    pub dependencies: Dependencies,
    pub variables: EnvSnapshot,
    pub outputs: Vec<CachedOutput>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct CachedOutput {
    /// Relative to the tree, if it is inside the tree.
    path: PathBuf,
    mode: u32,
    size: u64,
    digest: Digest,
    /// Whether it is a make dependency file, whose paths are relocated with the tree.
    depfile: bool,
    #[serde(skip)]
    content: Vec<u8>,
}

impl CachedOutput {
    pub(super) fn new(
        path: &Path,
        content: Vec<u8>,
        depfile: bool,
        plan: &ShimPlan,
    ) -> Result<CachedOutput> {
        let mode = fs_err::metadata(path)?.permissions().mode() & 0o777;
        let path = path.strip_prefix(plan.get_tree()).unwrap_or(path).into();
        let content = if depfile {
            String::from_utf8(content)?
                .replace(&plan.id, ID_PLACEHOLDER)
                .into_bytes()
        } else {
            content
        };
        Ok(CachedOutput {
            path,
            mode,
            size: content.len() as u64,
            digest: Digest::from_bytes(&content),
            depfile,
            content,
        })
    }
}

pub(super) struct CacheBucket<'a> {
    plan: &'a ShimPlan,
    directory: PathBuf,
}

impl<'a> CacheBucket<'a> {
    pub(super) fn new(plan: &'a ShimPlan, key: Digest) -> CacheBucket<'a> {
        CacheBucket {
            plan,
            directory: plan.cache.join(COMPILE_CACHE).join(&key.to_string()[..32]),
        }
    }

    /// Writes the outputs of the first entry that is still valid, and returns its record.
    pub(crate) fn restore_outputs(&self, env: &Env) -> Option<InvocationRecord> {
        self.list_entries()
            .into_iter()
            .find_map(|path| self.restore_from(&path, env))
    }

    /// Acquires the exclusive lock of this key, waiting for a concurrent compile. Closing the file
    /// releases it.
    pub(crate) fn acquire_lock(&self) -> Option<File> {
        std::fs::create_dir_all(&self.directory).ok()?;
        File::open(&self.directory)
            .ok()
            .filter(|directory| directory.lock().is_ok())
    }

    /// Most recently used first.
    fn list_entries(&self) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(&self.directory)
            .into_iter()
            .flatten()
            .flatten();
        let mut entries: Vec<_> = entries.map(|entry| entry.path()).collect();
        if entries.len() > 1 {
            entries.sort_by_cached_key(|path| {
                std::cmp::Reverse(path.metadata().and_then(|file| file.modified()).ok())
            });
        }
        entries
    }

    fn restore_from(&self, path: &Path, env: &Env) -> Option<InvocationRecord> {
        let mut file = BufReader::with_capacity(64 << 10, File::open(path).ok()?);
        let mut header = String::new();
        file.read_line(&mut header)
            .ok()
            .filter(|_| path.ends_with(Digest::from_bytes(header.as_bytes()).to_short_hex()))?;
        let entry: CachedCompile =
            secrets::from_json(header.replace(ID_PLACEHOLDER, &self.plan.id).as_bytes())?;
        let tree = self.plan.get_tree();
        (entry.dependencies.is_unchanged(&tree) && entry.variables.is_valid_for(self.plan, env))
            .then_some(())?;
        for output in &entry.outputs {
            let mut bytes = Vec::with_capacity(output.size as usize);
            file.by_ref()
                .take(output.size)
                .read_to_end(&mut bytes)
                .ok()?;
            (Digest::from_bytes(&bytes) == output.digest).then_some(())?;
            if output.depfile {
                bytes = String::from_utf8(bytes)
                    .ok()?
                    .replace(ID_PLACEHOLDER, &self.plan.id)
                    .into_bytes();
            }
            let path = tree.join(&output.path);
            std::fs::remove_file(&path).ok();
            File::options()
                .write(true)
                .create_new(true)
                .mode(output.mode)
                .open(path)
                .ok()?
                .write_all(&bytes)
                .ok()?;
        }
        // `gc` evicts by modification time.
        file.get_ref().set_modified(SystemTime::now()).ok();
        Some(entry.record)
    }

    pub(crate) fn store_entry(&self, entry: &CachedCompile) -> Result<()> {
        let mut bytes =
            (secrets::to_json(entry)?.replace(&self.plan.id, ID_PLACEHOLDER) + "\n").into_bytes();
        let path = self
            .directory
            .join(Digest::from_bytes(&bytes).to_short_hex());
        entry
            .outputs
            .iter()
            .for_each(|output| bytes.extend_from_slice(&output.content));
        files::write_atomic(&path, &bytes)?;
        Ok(self
            .list_entries()
            .iter()
            .skip(MAX_ENTRIES_PER_KEY)
            .try_for_each(std::fs::remove_file)?)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn stored_json_is_stable() {
        crate::golden::assert_round_trip::<super::CachedCompile>("compile_cache_entry");
    }
}
