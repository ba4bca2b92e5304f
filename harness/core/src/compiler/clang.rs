//! clang, and the compilers that are based on it.

mod optimizer;
mod syntax;

use std::path::Path;

use super::{
    COMMON_GCC_MAJOR, CompilerDriver, CompilerIdentity, CondaTarget, Discovery, FamilyInfo,
    Installation, LtoKind, PgoSupport, PipelineSupport, PredefinedMacros, ProfileFormat,
    ProgramPair, PropellerProfile, ReleasePackages, ToolkitRequirements, gcc,
};
use crate::model::{Compiler, Family, Toolkit};

pub(super) struct Clang;

impl CompilerDriver for Clang {
    fn get_info(&self) -> &'static FamilyInfo {
        const INFO: FamilyInfo = FamilyInfo {
            family: Family::Clang,
            name: "clang",
            aliases: &["clang++", "llvm"],
            programs: ProgramPair::new("clang", "clang++"),
            cuda_program: "clang++",
            derivative_programs: &[ProgramPair::new("icx", "icpx")],
            archiver_prefix: "llvm",
            has_versioned_programs: true,
            release_component_count: 1,
            needs_host_compiler: false,
            environment_variables: &["CLANG_*", "CCC_*", "LLVM_*", "LLD_*", "ICX*", "ICPX*"],
            self_identifiers: &["clang", "clang++", "llvm"],
            emulated_version: Some("4.2.1"),
        };
        &INFO
    }
}

impl Discovery for Clang {
    fn parse_macros(&self, macros: &PredefinedMacros) -> Option<CompilerIdentity> {
        macros.get_value("__clang__")?;
        let version_macros = ["__clang_major__", "__clang_minor__", "__clang_patchlevel__"];
        Some(macros.create_identity(Family::Clang, version_macros))
    }

    fn get_main_package(&self, _target: CondaTarget) -> String {
        "clang".into()
    }

    fn list_release_packages(&self, major_version: u64, target: CondaTarget) -> ReleasePackages {
        // Older releases cannot parse the headers of the common gcc.
        let gcc_major = if major_version < 11 {
            9
        } else {
            COMMON_GCC_MAJOR
        };
        let tools = ["llvm-openmp", "lld", "llvm-tools", "compiler-rt"];
        ReleasePackages {
            required: vec![format!("{} {gcc_major}.*", gcc::get_cxx_package(target))],
            optional: tools.map(|name| format!("{name} {major_version}.*")).into(),
        }
    }

    fn configure_conda_prefix(
        &self,
        compiler: &mut Compiler,
        installation: &Installation,
        prefix: &Path,
        target: CondaTarget,
    ) {
        let sysroot = prefix.join(target.triple).join("sysroot");
        if (installation.path_exists)(&sysroot) {
            compiler
                .args
                .push(format!("--sysroot={}", sysroot.display()));
        }
        // conda-forge's older releases were built for another triple, so they do not find the gcc
        // in their prefix.
        if installation.major_version < 10 {
            compiler.args.push(format!("--target={}", target.triple));
            compiler
                .args
                .push(format!("--gcc-toolchain={}", prefix.display()));
        }
        compiler
            .link_args
            .push(format!("-L{}", prefix.join("lib").display()));
        if (installation.path_exists)(&prefix.join("bin/ld.lld")) {
            compiler.link_args.push("-fuse-ld=lld".into());
        }
    }

    fn configure_as_cxx(&self, compiler: &mut Compiler) {
        compiler.args.insert(0, "--driver-mode=g++".into());
    }

    fn get_toolkit_requirements(&self, major_version: u64) -> Option<ToolkitRequirements> {
        // Older releases include headers that CUDA 12 no longer has.
        let supports_cuda_12 = major_version >= 16;
        Some(ToolkitRequirements {
            max_major_version: if supports_cuda_12 { 12 } else { 11 },
            // All releases get the same toolkit, so that they differ in nothing else.
            default_release: supports_cuda_12.then_some("nvcc@12.4"),
            // clang's CUDA headers include cuRAND's.
            header: "curand_mtgp32_kernel.h",
            package: "libcurand-dev",
        })
    }

    fn configure_toolkit(
        &self,
        compiler: &mut Compiler,
        installation: &Installation,
        toolkit: &Toolkit,
    ) {
        // From version 20, clang links CUDA through a tool that distributions package separately.
        let linker_wrapper = installation.directory.join("clang-linker-wrapper");
        if installation.major_version >= 20 && !(installation.path_exists)(&linker_wrapper) {
            compiler.args.push("--no-offload-new-driver".into());
        }
        compiler
            .args
            .push(format!("--cuda-path={}", toolkit.root.display()));
        compiler.args.push("-Wno-unknown-cuda-version".into());
        let runtime_libraries = ["-lcudart_static", "-ldl", "-lrt", "-pthread"];
        compiler
            .link_args
            .extend(runtime_libraries.map(String::from));
    }
}

impl PipelineSupport for Clang {
    fn get_lto_flags(&self, kind: LtoKind) -> Option<&'static [&'static str]> {
        match kind {
            LtoKind::Full => Some(&["-flto=full"]),
            LtoKind::Thin => Some(&["-flto=thin"]),
        }
    }

    fn get_pgo_support(&self) -> Option<&'static PgoSupport> {
        Some(&PgoSupport {
            min_version: None,
            instrumentation_flags: &["-fprofile-generate"],
            output_variable: "LLVM_PROFILE_FILE",
            output_pattern: Some("%m.profraw"),
            format: ProfileFormat::Merged {
                program: "llvm-profdata",
                file_name: "merged.profdata",
                format_install_hint: format_profdata_hint,
            },
            missing_profile_flag: "-Wno-backend-plugin",
        })
    }

    fn supports_propeller(&self, major_version: u64) -> bool {
        major_version >= 12
    }

    fn get_propeller_flags(&self, profile: &PropellerProfile, lto: Option<LtoKind>) -> Vec<String> {
        let clusters = profile.clusters.display();
        let mut flags = vec![
            "-ffunction-sections".into(),
            "-fuse-ld=lld".into(),
            "-Wl,--no-warn-symbol-ordering".into(),
            format!("-fbasic-block-sections=list={clusters}"),
            format!(
                "-Wl,--symbol-ordering-file={}",
                profile.symbol_order.display()
            ),
        ];
        if lto.is_some() {
            flags.push(format!("-Wl,--lto-basic-block-sections={clusters}"));
        }
        flags
    }
}

fn format_profdata_hint(major: u64) -> String {
    format!("use `clang@{major}`, or install llvm-{major} and libclang-rt-{major}-dev")
}
