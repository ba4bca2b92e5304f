//! The real compiler's environment, and the variables in it that can affect the output.

use std::path::PathBuf;

use itertools::Itertools;
use perfbisect_core::model::{Env, Family, Toolchain};

use super::ShimPlan;

/// The variables that compilers in general, binutils, the dynamic loader and the compiler wrappers
/// of Cray, Nix and Spack read. A trailing `*` matches any suffix. With those of each family, they
/// are part of the cache key. [`super::variables`] checks all others against the cache entry.
#[rustfmt::skip]
const COMMON_KEYED_VARIABLES: &[&str] = &[
    "PATH", "LANG", "LANGUAGE", "TZ", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH",
    "OBJC_INCLUDE_PATH", "LIBRARY_PATH", "LPATH", "COMPILER_PATH", "SOURCE_DATE_EPOCH",
    "DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES", "GNUTARGET", "LDEMULATION", "AS_FLAGS", "SDKROOT",
    "CONDA_BUILD_SYSROOT", "LC_*", "LD_*", "MOLD_*", "CRAY*", "PE_*", "NIX_*", "SPACK_*",
];

/// `build_env` adapted for `toolchain`. The shim is removed from it, since nvcc invokes gcc and gcc
/// invokes `ar`.
pub(super) fn create_compiler_env(build_env: &Env, plan: &ShimPlan, toolchain: &Toolchain) -> Env {
    let primary = plan.get_toolchain();
    let shim = plan.get_visible_shim().display().to_string();
    let mut env = build_env.clone();
    if toolchain != primary {
        env.retain(|name, _| name == "PATH" || !primary.env.contains_key(name));
        env.extend(toolchain.env.clone());
    }
    let directories =
        std::env::split_paths(env.get("PATH").map_or("/usr/bin:/bin", String::as_str));
    let directories = directories.filter(|directory| {
        !directory.starts_with(&shim) && !primary.tool_dirs.contains(directory)
    });
    let path = toolchain
        .tool_dirs
        .iter()
        .cloned()
        .chain(directories)
        .map(|directory| directory.display().to_string())
        .join(":");
    env.retain(|_, value| !value.contains(&shim));
    env.insert("PATH".into(), path);
    env
}

/// The part of `env` that belongs in a cache key.
pub(super) fn select_keyed_variables<'a>(
    env: &'a Env,
    plan: &ShimPlan,
    toolchain: &Toolchain,
) -> Vec<(&'a String, &'a String)> {
    let is_keyed = |name: &String| {
        is_compiler_variable(name)
            || toolchain.env.contains_key(name)
            || plan.variables.contains(name)
    };
    env.iter().filter(|(name, _)| is_keyed(name)).collect()
}

fn is_compiler_variable(name: &str) -> bool {
    Family::iter_all()
        .flat_map(|family| family.get_info().environment_variables)
        .chain(COMMON_KEYED_VARIABLES)
        .any(|pattern| match pattern.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix),
            None => name == *pattern,
        })
}

/// The toolchain's `ar`, `ranlib` or `nm`, which can index its LTO objects.
pub(super) fn find_archiver(toolchain: &Toolchain, tool: &str) -> Option<PathBuf> {
    let compiler = toolchain.get_host_compiler()?;
    let prefix = compiler.family.get_info().archiver_prefix;
    let name = format!("{prefix}-{tool}");
    let compiler_path = compiler.path.canonicalize().ok()?;
    // The archiver of `x86_64-linux-gnu-gcc-12` is `x86_64-linux-gnu-gcc-ar-12`.
    let sibling_name = match compiler_path.file_name()?.to_str()?.rsplit_once(prefix) {
        Some((triple, version)) => format!("{triple}{name}{version}"),
        None => name.clone(),
    };
    std::iter::once(compiler_path.with_file_name(sibling_name))
        .chain(
            toolchain
                .tool_dirs
                .iter()
                .map(|directory| directory.join(&name)),
        )
        .find(|path| path.is_file())
}
