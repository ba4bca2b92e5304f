//! Finds NVIDIA's libraries and tools on the machine that measures.

use std::env::{split_paths, var_os};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use perfbisect_system::process::Command;

/// The entries of `directory` whose names start with `prefix`, in reverse name order.
fn list_entries(directory: impl AsRef<Path>, prefix: &str) -> impl Iterator<Item = PathBuf> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let named = entries.filter(|entry| {
        entry
            .file_name()
            .as_encoded_bytes()
            .starts_with(prefix.as_bytes())
    });
    named.map(|entry| entry.path()).sorted().rev()
}

/// The roots of the CUDA toolkits, the user's choice first.
fn list_toolkits() -> Vec<PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(var_os)
        .map(PathBuf::from);
    let nvcc = which::which("nvcc")
        .ok()
        .and_then(|nvcc| Some(nvcc.canonicalize().ok()?.parent()?.parent()?.into()));
    named
        .chain(nvcc)
        .chain(list_entries("/usr/local", "cuda"))
        .chain(list_entries("/opt", "cuda"))
        .collect()
}

/// Every copy of a toolkit's program, the one on `PATH` first.
pub(crate) fn find_tools(name: &str) -> impl Iterator<Item = PathBuf> {
    let directories = list_toolkits()
        .into_iter()
        .map(|root| root.join("bin"))
        .chain(list_entries("/opt/nvidia/nsight-compute", ""));
    which::which(name)
        .into_iter()
        .chain(directories.map(move |directory| directory.join(name)))
        .filter(|tool| tool.is_file())
}

/// CUPTI of one major release of CUDA, from a toolkit, the loader's path or pip.
pub(super) fn find_cupti(major: u32) -> Option<PathBuf> {
    let loader = split_paths(&var_os("LD_LIBRARY_PATH").unwrap_or_default()).collect_vec();
    let system = [
        format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH).into(),
        "/usr/lib64".into(),
    ];
    let pip = std::iter::once_with(list_python_paths)
        .flatten()
        .flat_map(|directory| list_entries(directory.join("nvidia"), "cu"));
    list_toolkits()
        .into_iter()
        .chain(loader)
        .chain(system)
        .chain(pip)
        .find_map(|root| find_cupti_under(&root, major))
}

pub(super) fn find_cupti_under(root: &Path, major: u32) -> Option<PathBuf> {
    let directories =
        ["", "lib", "lib64", "extras/CUPTI/lib64"].map(|directory| root.join(directory));
    let directories = directories
        .into_iter()
        .chain(list_entries(root.join("targets"), "").map(|target| target.join("lib")));
    directories
        .map(|directory| directory.join(format!("libcupti.so.{major}")))
        .find(|file| file.is_absolute() && file.is_file())
}

fn list_python_paths() -> Vec<PathBuf> {
    let listing = Command::new("python3")
        .args(["-c", "import sys; print(*sys.path, sep='\\n')"])
        .read_stdout();
    listing
        .unwrap_or_default()
        .lines()
        .map(PathBuf::from)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cupti_of_the_requested_release_is_found_in_each_layout() {
        for directory in ["targets/x86_64-linux/lib", "extras/CUPTI/lib64", "lib"] {
            let root = tempfile::tempdir().unwrap();
            let library = root.path().join(directory).join("libcupti.so.12");
            std::fs::create_dir_all(library.parent().unwrap()).unwrap();
            std::fs::write(&library, "").unwrap();
            assert_eq!(
                [12, 13].map(|major| find_cupti_under(root.path(), major)),
                [Some(library), None]
            );
        }
    }
}
