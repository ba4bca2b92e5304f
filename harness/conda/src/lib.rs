//! Installations of conda-forge packages in the user's cache.
//!
//! Packages embed their prefix, so they are installed at the final path. The manifest is written
//! last: a directory without one is never used, and the next command reinstalls it.
//!
//! This is a separate crate so that rattler's large generic code is compiled with less
//! optimization.

mod channel;
mod layout;
mod progress;

use std::path::{Path, PathBuf};

pub use channel::{check_channel, list_versions};
use itertools::Itertools;
use perfbisect_core::compiler::CondaTarget;
use perfbisect_core::model::Digest;
use perfbisect_system::files::list_file_names;
use perfbisect_system::layout::CacheEntry;
use perfbisect_system::{Context, Error, Result, Runtime, files, lock};
use rattler_conda_types::prefix_record::{PathsEntry, PrefixRecord};
use serde::{Deserialize, Serialize};

const IS_ARM: bool = cfg!(target_arch = "aarch64");
pub const TARGET: CondaTarget = CondaTarget {
    platform: PLATFORM,
    triple: TRIPLE,
};
const PLATFORM: &str = if IS_ARM { "linux-aarch64" } else { "linux-64" };
const TRIPLE: &str = if IS_ARM {
    "aarch64-conda-linux-gnu"
} else {
    "x86_64-conda-linux-gnu"
};
pub const CUDA_TARGET: &str = if IS_ARM {
    "targets/sbsa-linux"
} else {
    "targets/x86_64-linux"
};

const MANIFEST: &str = "perfbisect.json";

/// What to install, as conda match specs.
#[derive(Debug, Clone, Serialize)]
pub struct InstallRequest {
    /// Shown in progress and error messages.
    #[serde(skip)]
    pub title: String,
    pub required: Vec<String>,
    /// Omitted if the channel has no compatible version.
    #[serde(rename = "wanted")]
    pub optional: Vec<String>,
    /// Version constraints on packages that get installed.
    #[serde(rename = "limits")]
    pub constraints: Vec<String>,
}

impl InstallRequest {
    pub fn new(title: String, required: Vec<String>) -> InstallRequest {
        // Linked against an older C library, programs call slower wrappers of `exp`, `log` and
        // `pow` than with the system's compilers, which would appear as a regression. A newer one
        // only restricts where they can run.
        let glibc = std::env::var("PERFBISECT_GLIBC").unwrap_or_else(|_| "2.34".into());
        let chooses_sysroot = required.iter().any(|spec| spec.starts_with("sysroot_"));
        let mut constraints = Vec::new();
        if !chooses_sysroot {
            constraints.push(format!("sysroot_{PLATFORM} <={glibc}"));
        }
        InstallRequest {
            title,
            required,
            optional: Vec::new(),
            constraints,
        }
    }

    /// A request for `packages` together with the exact CUDA packages of `toolkit`.
    pub fn with_packages(self, toolkit: &CondaPrefix, packages: &[String]) -> InstallRequest {
        let cuda_packages = toolkit
            .packages
            .iter()
            .filter(|package| package.starts_with("cuda-"));
        let required = packages.iter().chain(cuda_packages).cloned().collect();
        InstallRequest {
            title: format!("{} with {}", self.title, packages.join(", ")),
            required,
            optional: Vec::new(),
            ..self
        }
    }

    fn get_prefix_path(&self) -> Result<PathBuf> {
        // Only characters that compilers, linkers and makefiles all accept in a path.
        let name: String = self
            .title
            .chars()
            .take(40)
            .map(|c| {
                if c.is_ascii_alphanumeric() || c == '.' {
                    c
                } else {
                    '-'
                }
            })
            .collect();
        Ok(CacheEntry::Toolchains.get_path()?.join(format!(
            "{name}-{}",
            &Digest::from_json(self).to_short_hex()[..8]
        )))
    }
}

/// A complete installation.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CondaPrefix {
    pub root: PathBuf,
    title: String,
    /// Each as `name=version=build`.
    pub packages: Vec<String>,
    /// The programs in `bin`, to detect that part of the cache was deleted.
    programs: Vec<String>,
}

impl CondaPrefix {
    pub fn find_installed(request: &InstallRequest) -> Option<CondaPrefix> {
        let root = request.get_prefix_path().ok()?;
        let is_complete = |prefix: &CondaPrefix| {
            prefix
                .programs
                .iter()
                .all(|name| root.join("bin").join(name).exists())
        };
        files::read_cached(&root.join(MANIFEST))
            .filter(|prefix: &CondaPrefix| prefix.root == root && is_complete(prefix))
    }

    pub fn ensure_installed(runtime: &Runtime, request: &InstallRequest) -> Result<CondaPrefix> {
        match CondaPrefix::find_installed(request) {
            Some(prefix) => Ok(prefix),
            None => CondaPrefix::install_packages(runtime, request)
                .context(format_args!("cannot install {}", request.title)),
        }
    }

    fn install_packages(runtime: &Runtime, request: &InstallRequest) -> Result<CondaPrefix> {
        let root = request.get_prefix_path()?;
        if root.to_str().is_none_or(|path| path.contains(':')) {
            let error = Error::input(format!("a toolchain cannot work in {}", root.display()));
            return Err(error
                .hint("set PERFBISECT_CACHE to a directory whose path is UTF-8 and has no `:`"));
        }
        fs_err::create_dir_all(CacheEntry::Toolchains.get_path()?)?;
        // Unpacking disturbs measurements. The machine lock is acquired first, since a measurement
        // batch that holds it may install CUPTI.
        let _compile_lock = lock::acquire_compile_lock(runtime)?;
        let _prefix_lock = lock::acquire_exclusive_lock(
            runtime,
            &root.with_added_extension("lock"),
            "Waiting for another installation",
        )?;
        if let Some(prefix) = CondaPrefix::find_installed(request) {
            return Ok(prefix);
        }
        runtime.emit_progress(format!("Choosing the packages of {}", request.title), None);
        let (records, unavailable) = channel::solve_request(runtime, request)?;
        let packages = records.iter().map(|record| &record.package_record);
        let packages = packages.map(|record| {
            format!(
                "{}={}={}",
                record.name.as_normalized(),
                record.version,
                record.build
            )
        });
        let packages = packages.sorted().collect();
        if root.exists() {
            fs_err::remove_file(root.join(MANIFEST)).ok();
            fs_err::remove_dir_all(&root)?;
        }
        channel::install_records(runtime, &request.title, records, &root)?;
        layout::add_standard_links(&root)?;
        let programs = list_file_names(&root.join("bin"))
            .into_iter()
            .filter(|name| root.join("bin").join(name).exists());
        let prefix = CondaPrefix {
            programs: programs.collect(),
            root,
            title: request.title.clone(),
            packages,
        };
        files::write_atomic(
            &prefix.root.join(MANIFEST),
            &serde_json::to_vec_pretty(&prefix)?,
        )?;
        runtime.emit_note(format!(
            "Installed {} in {}",
            request.title,
            prefix.root.display()
        ));
        if !unavailable.is_empty() {
            runtime.emit_warning(format!(
                "{} lacks {}: the channel has no compatible version",
                request.title,
                unavailable.join(", ")
            ));
        }
        Ok(prefix)
    }
}

/// Invalidates the installation at `root` if a package file is missing or has the wrong size.
/// Returns whether it did.
pub fn discard_if_damaged(root: &Path) -> bool {
    let is_intact = |file: &PathsEntry| {
        let has_size = |size| {
            file.size_in_bytes
                .is_none_or(|expected_size| expected_size == size)
        };
        root.join(&file.relative_path)
            .symlink_metadata()
            .is_ok_and(|metadata| !metadata.is_file() || has_size(metadata.len()))
    };
    let are_all_intact = |packages: Vec<PrefixRecord>| {
        packages
            .iter()
            .flat_map(|record| &record.paths_data.paths)
            .all(is_intact)
    };
    root.join(MANIFEST).exists()
        && !PrefixRecord::collect_from_prefix(root).is_ok_and(are_all_intact)
        && std::fs::remove_file(root.join(MANIFEST)).is_ok()
}

/// The titles of all complete installations.
pub fn list_installed_titles() -> Vec<String> {
    let Ok(directory) = CacheEntry::Toolchains.get_path() else {
        return Vec::new();
    };
    let manifests = list_file_names(&directory)
        .into_iter()
        .map(|name| directory.join(name).join(MANIFEST));
    manifests
        .filter_map(|path| files::read_cached(&path))
        .map(|prefix: CondaPrefix| prefix.title)
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn stored_json_is_stable() {
        let json = r#"{"root":"/cache/gcc","title":"gcc 13","packages":["gcc=13.2.0"],"programs":["gcc"]}"#;
        let prefix: super::CondaPrefix = serde_json::from_str(json).unwrap();
        assert_eq!(serde_json::to_string(&prefix).unwrap(), json);
    }
}
