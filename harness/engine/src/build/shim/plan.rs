//! The configuration that one build passes to its shims, and the directory that contains it.
//!
//! ```text
//! artifacts/ID/tree          the private copy
//! artifacts/ID/shim/bin/gcc  a link to this binary, beside plan.json
//! artifacts/ID/shim/journal  one line for each command
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use perfbisect_core::model::{Digest, Origin, PipelineStage, Recipe, Toolchain, Variant};
use perfbisect_system::layout::{ARTIFACT_TREE, PATH_MAPPING_PREFIX, StoreDirectory};
use perfbisect_system::process::Command;
use perfbisect_system::{Error, Result, Runtime, files, paths};
use serde::{Deserialize, Serialize};
use tempfile::TempPath;

pub(super) const PLAN_FILE: &str = "plan.json";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ShimPlan {
    /// The artifact's ID. It is the only difference between the paths of two builds.
    pub id: String,
    pub directory: PathBuf,
    /// The workload's directory in the tree.
    pub root: PathBuf,
    /// The user's source directory, to which no compiler may write.
    pub origin: Option<PathBuf>,
    pub cache: PathBuf,
    pub use_cache: bool,
    pub core_count: usize,
    /// Identifies the processor that `-march=native` selects.
    pub cpu_digest: Digest,
    /// The first is the variant's primary recipe.
    pub recipes: Vec<Recipe>,
    /// The index in `recipes` for each overridden source, by path relative to `root`.
    pub overrides: BTreeMap<PathBuf, usize>,
    pub arch: Option<String>,
    /// Whether a profile is generated or used. Profiles identify functions by source path, so that
    /// path must not vary.
    pub uses_profile: bool,
    /// The names of the environment variables that the suite sets.
    pub variables: Vec<String>,
    /// The identities of the toolchains that support `-ffile-prefix-map`.
    pub prefix_map_toolchains: BTreeSet<Digest>,
    /// The roots of the toolkits that the project may reference instead of the cell's.
    pub other_toolkits: Vec<String>,
    /// A link to `directory`, if that path contains characters that are invalid in `PATH` or a
    /// makefile.
    pub alias: Option<PathBuf>,
    /// Removes `alias` when the build ends.
    #[serde(skip)]
    pub alias_guard: OnceLock<TempPath>,
}

impl ShimPlan {
    /// Creates the plan of a build in `directory`, which is `artifacts/ID`.
    pub(crate) fn new(
        runtime: &Runtime,
        variant: &Variant,
        directory: &Path,
        root: &Path,
    ) -> Result<ShimPlan> {
        paths::check_utf8(directory)?;
        let mut recipes = vec![variant.recipe.clone()];
        let mut overrides = BTreeMap::new();
        for (path, recipe) in &variant.overrides {
            let index = recipes
                .iter()
                .position(|existing| existing == recipe)
                .unwrap_or(recipes.len());
            if index == recipes.len() {
                recipes.push(recipe.clone());
            }
            overrides.insert(path.clone(), index);
        }
        let cache = runtime.ensure_directory(StoreDirectory::Cache)?;
        let toolchains = recipes.iter().map(|recipe| &recipe.toolchain);
        let prefix_map_toolchains = toolchains
            .filter(|toolchain| supports_prefix_map(runtime, toolchain, &cache))
            .map(|toolchain| toolchain.identity)
            .collect();
        let id = directory
            .file_name()
            .unwrap_or_default()
            .display()
            .to_string();
        let needs_alias = !is_shell_safe(directory) && variant.recipe.toolchain.image.is_none();
        let alias = needs_alias.then(|| get_alias_path(&id));
        Ok(ShimPlan {
            id,
            directory: directory.into(),
            root: root.into(),
            origin: match &variant.workload.origin {
                Origin::Directory(directory) => directory.canonicalize().ok(),
                Origin::Loose(_) | Origin::Git { .. } => None,
            },
            cache,
            use_cache: true,
            core_count: std::thread::available_parallelism().map_or(1, usize::from),
            cpu_digest: digest_cpu(),
            recipes,
            overrides,
            arch: variant.arch.clone(),
            uses_profile: variant
                .pipeline
                .iter()
                .any(|stage| matches!(stage, PipelineStage::Pgo | PipelineStage::Propeller)),
            variables: variant.workload.env.keys().cloned().collect(),
            prefix_map_toolchains,
            other_toolkits: list_other_toolkits(directory, alias.as_deref()),
            alias,
            alias_guard: OnceLock::new(),
        })
    }

    pub(crate) fn get_tree(&self) -> PathBuf {
        self.directory.join(ARTIFACT_TREE)
    }

    /// This directory has the layout of a CUDA toolkit, so that `$(CUDA_HOME)/bin/nvcc` is also the
    /// shim.
    pub(crate) fn get_shim_directory(&self) -> PathBuf {
        self.directory.join("shim")
    }

    /// [`ShimPlan::get_shim_directory`] as it appears in the build's environment.
    pub(crate) fn get_visible_shim(&self) -> PathBuf {
        self.get_visible_directory().join("shim")
    }

    pub(crate) fn get_visible_directory(&self) -> &Path {
        self.alias.as_deref().unwrap_or(&self.directory)
    }

    pub(crate) fn get_bin_directory(&self) -> PathBuf {
        self.get_visible_shim().join("bin")
    }

    pub(crate) fn get_toolchain(&self) -> &Toolchain {
        &self.recipes[0].toolchain
    }

    /// Loads the plan beside the invoked link `program`. No environment variable locates it, since
    /// some builds clear the environment.
    pub(super) fn find_for_program(program: &Path) -> Result<ShimPlan> {
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        let parent = program
            .parent()
            .filter(|directory| !directory.as_os_str().is_empty())
            .map(Path::to_owned);
        let mut directories = parent
            .into_iter()
            .chain(std::env::split_paths(&search_path));
        let plan = directories.find_map(|directory| files::read_cached(&directory.join(PLAN_FILE)));
        plan.ok_or_else(|| {
            Error::input("it acts as a compiler only inside a build that it started")
        })
    }

    /// Makes a `path` in the tree relative to `root`. Other paths stay absolute.
    pub(crate) fn make_root_relative(&self, path: &Path) -> PathBuf {
        let path = paths::normalize_path(path);
        if path.starts_with(self.get_tree()) {
            paths::make_relative(&self.root, &path)
        } else {
            path
        }
    }
}

fn get_alias_path(id: &str) -> PathBuf {
    let mut parent = std::env::temp_dir();
    if !is_shell_safe(&parent) {
        parent = "/tmp".into();
    }
    parent.join(format!("perfbisect-{id}"))
}

/// The shim directory under each of its paths, and the toolkits in the user's environment.
fn list_other_toolkits(directory: &Path, alias: Option<&Path>) -> Vec<String> {
    let shim_roots = alias
        .into_iter()
        .chain([directory])
        .map(|path| path.join("shim").display().to_string());
    let user_roots = ["CUDA_HOME", "CUDA_PATH"]
        .iter()
        .filter_map(|name| std::env::var(name).ok())
        .filter(|root| root.contains("cuda"))
        .map(|root| root.trim_end_matches('/').to_owned());
    shim_roots.chain(user_roots).collect()
}

/// Runs the compiler once, and caches the result in `cache`.
fn supports_prefix_map(runtime: &Runtime, toolchain: &Toolchain, cache: &Path) -> bool {
    let cache_path = cache.join(format!(
        "{PATH_MAPPING_PREFIX}{}",
        toolchain.identity.to_short_hex()
    ));
    if let Some(is_supported) = files::read_cached(&cache_path) {
        return is_supported;
    }
    let Some(compiler) = toolchain.get_host_compiler() else {
        return false;
    };
    let args = ["-ffile-prefix-map=/a=.", "-E", "-x", "c", "/dev/null"];
    let mut command = Command::new(&compiler.path).args(args).envs(&toolchain.env);
    command.image = toolchain.image.clone();
    let Ok(output) = runtime.run_supervised(&command) else {
        return false;
    };
    files::write_atomic(&cache_path, output.is_success().to_string().as_bytes()).ok();
    output.is_success()
}

fn is_shell_safe(path: &Path) -> bool {
    path.to_string_lossy()
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "/._-+".contains(c))
}

/// A digest of the lines of `/proc/cpuinfo` that identify the first processor.
fn digest_cpu() -> Digest {
    #[rustfmt::skip]
    const KEYS: &[&str] = &[
        "vendor_id", "cpu family", "model", "flags", "cache size", "Features", "CPU ",
    ];
    let lines: Vec<_> = std::fs::File::open("/proc/cpuinfo")
        .into_iter()
        .flat_map(|file| BufReader::new(file).lines())
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .filter(|line| KEYS.iter().any(|key| line.starts_with(key)))
        .collect();
    Digest::from_json(&lines)
}
