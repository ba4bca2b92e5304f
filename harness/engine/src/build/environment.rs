//! The environment variables that direct a project's build to the shim.

use std::path::PathBuf;

use itertools::Itertools;
use perfbisect_core::compiler;
use perfbisect_core::model::{Compiler, Env, Variant};
use perfbisect_system::process;

use crate::build::shim::ShimPlan;

/// These variables would replace the shim with another program or toolchain.
#[rustfmt::skip]
const REMOVED_VARIABLES: &[&str] = &[
    "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GNUMAKEFLAGS", "CMAKE_TOOLCHAIN_FILE", "AR",
    "RANLIB", "NM", "CMAKE_C_COMPILER_LAUNCHER", "CMAKE_CXX_COMPILER_LAUNCHER",
    "CMAKE_CUDA_COMPILER_LAUNCHER", "NVCC", "NVCC_CCBIN", "CUDAHOSTCXX", "CUDAARCHS",
];

const CC_VARIABLES: &[&str] = &["CC", "OMPI_CC", "MPICH_CC", "I_MPI_CC"];
const CXX_VARIABLES: &[&str] = &["CXX", "OMPI_CXX", "MPICH_CXX", "I_MPI_CXX"];
const TOOLKIT_ROOT_VARIABLES: &[&str] = &[
    "CUDA_HOME",
    "CUDA_PATH",
    "CUDA_ROOT",
    "CUDA_BIN_PATH",
    "CUDAToolkit_ROOT",
];

/// Whether `make` may run jobs concurrently.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Parallelism {
    Serial,
    Parallel,
}

pub(super) fn create_build_env(
    variant: &Variant,
    plan: &ShimPlan,
    parallelism: Parallelism,
) -> Env {
    let toolchain = plan.get_toolchain();
    let mut env = process::get_inherited_env();
    env.retain(|name, _| !REMOVED_VARIABLES.contains(&name.as_str()));
    if parallelism == Parallelism::Parallel {
        set_variables(&mut env, &["MAKEFLAGS"], format!("-j{}", plan.core_count));
    }
    env.extend(toolchain.env.clone());
    env.extend(variant.workload.env.clone());

    prepend_directories(&mut env, "PATH", &toolchain.tool_dirs);
    prepend_directories(&mut env, "PATH", &[plan.get_bin_directory()]);
    prepend_directories(&mut env, "CMAKE_PREFIX_PATH", &toolchain.prefixes);
    let pkg_config_directories = toolchain
        .prefixes
        .iter()
        .flat_map(|prefix| [prefix.join("lib/pkgconfig"), prefix.join("share/pkgconfig")])
        .collect_vec();
    prepend_directories(&mut env, "PKG_CONFIG_PATH", &pkg_config_directories);

    set_compiler_variables(&mut env, variant, plan);
    set_variables(&mut env, &["CCACHE_DISABLE"], "1");
    set_variables(
        &mut env,
        &["GIT_CEILING_DIRECTORIES"],
        plan.get_visible_directory().display(),
    );
    if plan.uses_profile {
        // Programs that the build itself runs are also instrumented. Their counts must not enter
        // the training profile.
        env.extend(compiler::list_profile_output_variables(
            &plan.get_shim_directory(),
        ));
    }
    env
}

fn set_compiler_variables(env: &mut Env, variant: &Variant, plan: &ShimPlan) {
    let toolchain = plan.get_toolchain();
    let get_info = |compiler: &Option<Compiler>| {
        compiler
            .as_ref()
            .map_or(toolchain.family, |compiler| compiler.family)
            .get_info()
    };
    // Makefiles choose flags by the compiler's name. A name without a path also keeps this build's
    // path out of its programs.
    let cxx_program = get_info(&toolchain.cxx).programs.cxx;
    set_variables(env, CC_VARIABLES, get_info(&toolchain.cc).programs.c);
    set_variables(env, CXX_VARIABLES, cxx_program);
    set_variables(env, &["CUDACXX"], get_info(&toolchain.cuda).cuda_program);
    if toolchain.toolkit.is_none() {
        return;
    }
    set_variables(
        env,
        TOOLKIT_ROOT_VARIABLES,
        plan.get_visible_shim().display(),
    );
    if get_info(&toolchain.cuda).needs_host_compiler {
        // Recent CMake versions link CUDA programs with this compiler.
        set_variables(
            env,
            &["CUDAHOSTCXX"],
            plan.get_bin_directory().join(cxx_program).display(),
        );
    }
    if let Some(arch) = &variant.arch {
        set_variables(env, &["CUDAARCHS"], arch.trim_start_matches("sm_"));
    }
}

fn set_variables(env: &mut Env, names: &[&str], value: impl ToString) {
    for &name in names {
        env.insert(name.into(), value.to_string());
    }
}

/// Inserts `directories` at the start of the search path in the variable `name`.
fn prepend_directories(env: &mut Env, name: &str, directories: &[PathBuf]) {
    if directories.is_empty() {
        return;
    }
    let new_entries = directories
        .iter()
        .map(|directory| directory.display().to_string());
    let search_path = new_entries.chain(env.remove(name)).join(":");
    env.insert(name.into(), search_path);
}
