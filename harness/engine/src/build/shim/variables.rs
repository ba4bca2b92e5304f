//! Decides whether an environment variable that changed since a cached compile can affect it.
//!
//! Every variable is significant unless its name occurs in none of the programs that ran.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use perfbisect_core::compiler::command_line::CompilerCommand;
use perfbisect_core::model::{Digest, Env};
use perfbisect_system::files;
use perfbisect_system::files::FileStamp;
use perfbisect_system::process::FileAccesses;
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use super::ShimPlan;

/// Set by the shim, or by every shell and `make`. They identify the working directory and the job
/// server.
const PROCESS_VARIABLES: [&str; 6] = ["PWD", "OLDPWD", "SHLVL", "TMPDIR", "MAKEFLAGS", "_"];

/// The environment of a cached compile, and the programs that could read it.
#[derive(Serialize, Deserialize)]
pub(super) struct EnvSnapshot {
    /// Only digests are stored, since a value may be a secret.
    digests: BTreeMap<String, String>,
    readers: Vec<PathBuf>,
}

impl EnvSnapshot {
    pub(crate) fn capture(
        plan: &ShimPlan,
        env: &Env,
        command: &CompilerCommand,
        accesses: &FileAccesses,
    ) -> EnvSnapshot {
        // A script may source any file, and a spec file may call `getenv`.
        let has_script = accesses
            .executed
            .iter()
            .any(|path| files::is_elf_file(path).is_ok_and(|elf| !elf));
        let has_specs = command
            .iter_flags()
            .any(|flag| flag[0].starts_with("-specs"));
        let is_library = |path: &Path| {
            path.file_name()
                .is_some_and(|name| name.to_string_lossy().contains(".so"))
        };
        let inputs = accesses.read.difference(&accesses.written);
        let readers = inputs
            .filter(|path| has_script || has_specs || is_library(path))
            .chain(&accesses.executed);
        let readers = readers
            .filter(|path| path.is_file())
            .unique()
            .cloned()
            .collect();
        EnvSnapshot {
            digests: digest_values(plan, env),
            readers,
        }
    }

    /// Whether the compile would have the same result in `env`. The files in `readers` must be
    /// unchanged.
    pub(crate) fn is_valid_for(&self, plan: &ShimPlan, env: &Env) -> bool {
        let current = digest_values(plan, env);
        let names = current.keys().chain(self.digests.keys()).unique();
        let changed = names
            .filter(|name| current.get(*name) != self.digests.get(*name))
            .collect_vec();
        changed.is_empty()
            || self
                .readers
                .iter()
                .all(|path| contains_any_name(plan, path, &changed) == Some(false))
    }
}

fn digest_values(plan: &ShimPlan, env: &Env) -> BTreeMap<String, String> {
    let variables = env
        .iter()
        .filter(|(name, _)| !PROCESS_VARIABLES.contains(&name.as_str()));
    let digest = |value: &str| {
        Digest::from_json(&(plan.cache.to_string_lossy(), value.replace(&plan.id, "")))
            .to_short_hex()
    };
    variables
        .map(|(name, value)| (name.clone(), digest(value)))
        .collect()
}

/// `None` if `path` cannot be read. The result is cached for large files, such as compilers.
fn contains_any_name(plan: &ShimPlan, path: &Path, names: &[&String]) -> Option<bool> {
    const MIN_CACHED_BYTES: u64 = 1 << 20;
    let metadata = path.metadata().ok()?;
    let key = Digest::from_json(&(path, FileStamp::from_metadata(&metadata), names));
    let cache_path = plan
        .cache
        .join(format!("variable-names-{}", key.to_short_hex()));
    let is_cached = metadata.len() >= MIN_CACHED_BYTES;
    if is_cached && let Some(contains_name) = files::read_cached(&cache_path) {
        return Some(contains_name);
    }
    let bytes = std::fs::read(path).ok()?;
    let longest_first = names
        .iter()
        .sorted_by_key(|name| std::cmp::Reverse(name.len()));
    let pattern = Regex::new(&longest_first.map(|name| regex::escape(name)).join("|")).ok()?;
    let is_word =
        |byte: Option<&u8>| byte.is_some_and(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
    let is_binary = perfbisect_core::binary::is_elf(&bytes);
    let contains_name = pattern.find_iter(&bytes).any(|occurrence| {
        let next_byte = bytes.get(occurrence.end());
        // In a binary, the argument of `getenv` is a C string.
        let ends_name = if is_binary {
            next_byte == Some(&0)
        } else {
            !is_word(next_byte)
        };
        ends_name && !is_word(bytes[..occurrence.start()].last())
    });
    if is_cached {
        files::write_atomic(&cache_path, contains_name.to_string().as_bytes()).ok();
    }
    Some(contains_name)
}
