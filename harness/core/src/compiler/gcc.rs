//! gcc, and any compiler with a gcc-like command line that is not based on clang.

pub(super) mod long_options;
mod optimizer;

use super::command_line::RewrittenCommand;
use super::{
    CommandSyntax, CompilerDriver, CompilerIdentity, CondaTarget, Discovery, FamilyInfo,
    LinkFeature, LtoKind, PgoSupport, PipelineSupport, PredefinedMacros, ProfileFormat,
    ProgramPair, ReleasePackages, ToggleFlags, VersionRequirement,
};
use crate::model::Family;

/// The gcc release that provides every clang's C++ library and hosts every nvcc, so that their
/// releases differ in nothing else.
pub const COMMON_GCC_MAJOR: u64 = 12;

pub(super) struct Gcc;

impl CompilerDriver for Gcc {
    fn get_info(&self) -> &'static FamilyInfo {
        const INFO: FamilyInfo = FamilyInfo {
            family: Family::Gcc,
            name: "gcc",
            aliases: &["g++"],
            programs: ProgramPair::new("gcc", "g++"),
            cuda_program: "nvcc",
            derivative_programs: &[ProgramPair::new("icc", "icpc")],
            archiver_prefix: "gcc",
            has_versioned_programs: true,
            release_component_count: 1,
            needs_host_compiler: false,
            environment_variables: &["GCC_*", "COLLECT_*", "INTEL_*"],
            self_identifiers: &["gcc", "g++", "gnu"],
            emulated_version: None,
        };
        &INFO
    }
}

/// The conda package of g++ and libstdc++.
pub(super) fn get_cxx_package(target: CondaTarget) -> String {
    format!("gxx_impl_{}", target.platform)
}

impl Discovery for Gcc {
    fn parse_macros(&self, macros: &PredefinedMacros) -> Option<CompilerIdentity> {
        let version_macros = ["__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__"];
        Some(macros.create_identity(Family::Gcc, version_macros))
    }

    fn get_main_package(&self, target: CondaTarget) -> String {
        format!("gcc_impl_{}", target.platform)
    }

    fn list_release_packages(&self, _major_version: u64, target: CondaTarget) -> ReleasePackages {
        ReleasePackages {
            required: vec![get_cxx_package(target)],
            optional: Vec::new(),
        }
    }
}

impl CommandSyntax for Gcc {
    #[rustfmt::skip]
    fn get_separate_value_options(&self) -> &'static [&'static str] {
        &[
            "-o", "-x", "-D", "-U", "-I", "-L", "-l", "-B", "-T", "-u", "-z", "-e", "-A", "-F",
            "-J", "-R", "-MF", "-MT", "-MQ", "-include", "-imacros", "-isystem", "-iquote",
            "-idirafter", "-iprefix", "-iwithprefix", "-iwithprefixbefore", "-isysroot",
            "-imultilib", "-imultiarch", "--sysroot", "--param", "-specs", "-wrapper", "-aux-info",
            "-dumpbase", "-dumpbase-ext", "-dumpdir", "-Tbss", "-Tdata", "-Ttext",
            "-fintrinsic-modules-path",
        ]
    }

    fn get_toggle_flags(&self, feature: LinkFeature) -> ToggleFlags {
        match feature {
            LinkFeature::HostLto => ToggleFlags {
                enabling: &["-flto"],
                disabling: &["-fno-lto"],
            },
            LinkFeature::RelocatableDeviceCode | LinkFeature::DeviceLto => ToggleFlags::default(),
        }
    }
}

impl PipelineSupport for Gcc {
    fn get_lto_flags(&self, kind: LtoKind) -> Option<&'static [&'static str]> {
        match kind {
            LtoKind::Full => Some(&["-flto"]),
            LtoKind::Thin => None,
        }
    }

    fn get_pgo_support(&self) -> Option<&'static PgoSupport> {
        Some(&PgoSupport {
            min_version: Some(VersionRequirement {
                major_version: 11,
                reason: "before version 11, gcc ties a profile to the directory in which it was \
                     built",
            }),
            // gcc embeds `/counts` in the program. `GCOV_PREFIX` relocates it at run time, so
            // cached objects are valid in every build. Without atomic counters, threads lose
            // counts.
            instrumentation_flags: &[
                "-fprofile-generate=/counts",
                "-fprofile-update=prefer-atomic",
            ],
            output_variable: "GCOV_PREFIX",
            output_pattern: None,
            format: ProfileFormat::Raw {
                subdirectory: "counts",
            },
            missing_profile_flag: "-Wno-missing-profile",
        })
    }

    fn add_profile_path_args(
        &self,
        rewritten: &mut RewrittenCommand,
        tree: &str,
        artifact_id: &str,
    ) {
        rewritten.add_host_option(format!("-fprofile-prefix-path={tree}"));
        // gcc names a profile after the object, whose name CMake may derive from the source's
        // absolute path.
        if let Some(object) = &rewritten.command.output
            && object.contains(artifact_id)
        {
            rewritten
                .leading_args
                .extend(["-dumpbase".into(), object.replace(artifact_id, "")]);
        }
    }

    fn get_bolt_flags(&self) -> &'static [&'static str] {
        // BOLT cannot process a function that gcc has already split.
        &["-fno-reorder-blocks-and-partition"]
    }
}
