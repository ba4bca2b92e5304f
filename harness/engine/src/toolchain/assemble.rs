//! Combines compilers, a CUDA toolkit and packages into a `Toolchain`.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use perfbisect_conda::CondaPrefix;
use perfbisect_core::config::ToolchainEntry;
use perfbisect_core::model::{Digest, Toolchain};
use perfbisect_system::{Result, Runtime};

use super::search_paths::SearchPaths;
use super::selection::{CompilerSelector, CompilerSet};
use super::{ToolchainRequirements, cuda};

pub(super) fn assemble_toolchain(
    runtime: &Runtime,
    name: &str,
    entry: &ToolchainEntry,
    requirements: &ToolchainRequirements,
) -> Result<Toolchain> {
    let selector = CompilerSelector::new(runtime, name, entry)?;
    let locator = &selector.locator;
    let compilers = selector.select_compilers(entry, requirements)?;
    let toolkit_nvcc = compilers.get_toolkit_nvcc();
    let toolkit = toolkit_nvcc.map(|nvcc| cuda::locate_toolkit(locator, &nvcc.info));
    let workload_prefix =
        selector.install_workload_packages(requirements, toolkit_nvcc, toolkit.as_ref())?;

    let library_prefixes = workload_prefix
        .iter()
        .chain(&selector.entry_prefix)
        .collect_vec();
    let host = compilers.get_host();
    let all_prefixes = std::iter::once(host)
        .chain(compilers.iter_all())
        .filter_map(|compiler| compiler.prefix.as_ref())
        .chain(library_prefixes.iter().copied())
        .unique_by(|prefix| &prefix.root)
        .collect_vec();
    let search_paths =
        SearchPaths::new(locator, &all_prefixes, &library_prefixes, toolkit.as_ref());
    let cxx = search_paths.configure_cxx(host);
    let cuda = match (&compilers.nvcc, &toolkit) {
        (Some(nvcc), _) => Some(search_paths.configure_cuda_driver(nvcc, &cxx)),
        (None, Some(toolkit)) => Some(cuda::configure_host_for_cuda(
            locator,
            host,
            cxx.clone(),
            toolkit,
        )),
        (None, None) => None,
    };

    let primary = &compilers.get_primary().info;
    Ok(Toolchain {
        name: name.into(),
        family: primary.family,
        version: primary.version.clone(),
        identity: compute_identity(&compilers, &all_prefixes, entry),
        description: format_description(&compilers, requirements),
        cc: compilers
            .cc
            .as_ref()
            .map(|cc| search_paths.configure_compiler(cc)),
        cxx: Some(cxx),
        cuda,
        flags: entry.flags.clone(),
        env: entry.env.clone(),
        tool_dirs: list_tool_directories(&compilers, &library_prefixes),
        prefixes: library_prefixes
            .iter()
            .map(|prefix| prefix.root.clone())
            .collect(),
        library_dirs: search_paths.run_time,
        toolkit,
        image: entry.image.clone(),
    })
}

fn compute_identity(
    compilers: &CompilerSet,
    prefixes: &[&CondaPrefix],
    entry: &ToolchainEntry,
) -> Digest {
    let digests = compilers
        .iter_all()
        .map(|compiler| compiler.info.digest)
        .collect_vec();
    let packages = prefixes.iter().map(|prefix| &prefix.packages).collect_vec();
    Digest::from_json(&(digests, packages, &entry.env, &entry.flags))
}

fn format_description(compilers: &CompilerSet, requirements: &ToolchainRequirements) -> String {
    let host = compilers.cc.as_ref().or(compilers.cxx.as_ref());
    [
        compilers.nvcc.as_ref(),
        host,
        compilers.host_toolkit_nvcc.as_ref(),
    ]
    .into_iter()
    .flatten()
    .map(|compiler| &compiler.info.banner)
    .chain(&requirements.packages)
    .join("; ")
}

fn list_tool_directories(
    compilers: &CompilerSet,
    library_prefixes: &[&CondaPrefix],
) -> Vec<PathBuf> {
    compilers
        .iter_all()
        .map(|compiler| compiler.info.install_directory.clone())
        .chain(
            library_prefixes
                .iter()
                .map(|prefix| prefix.root.join("bin")),
        )
        .filter(|directory| directory != Path::new("/usr/bin"))
        .unique()
        .collect()
}
