//! NVIDIA's CUDA compiler driver.

pub(super) mod options;

use super::command_line::flag::{self, make_flag};
use super::command_line::{CompilerCommand, Flag, ToolRole};
use super::{
    CodeTarget, CommandSyntax, CompilerDriver, CompilerIdentity, CompilerSwitch, CondaTarget,
    Dialect, Discovery, FamilyInfo, LinkFeature, LtoKind, OptimizerControl, PipelineSupport,
    ProgramPair, ReleasePackages, StageSplit, ToggleFlags,
};
use crate::model::{Compiler, Env, Family};

const PREPEND_VARIABLE: &str = "NVCC_PREPEND_FLAGS";
const APPEND_VARIABLE: &str = "NVCC_APPEND_FLAGS";
const PTXAS_VARIABLE: &str = "PTXAS_FLAGS";

pub(super) struct Nvcc;

impl CompilerDriver for Nvcc {
    fn get_info(&self) -> &'static FamilyInfo {
        const INFO: FamilyInfo = FamilyInfo {
            family: Family::Nvcc,
            name: "nvcc",
            aliases: &["cuda"],
            // Those of its default host compiler.
            programs: ProgramPair::new("gcc", "g++"),
            cuda_program: "nvcc",
            derivative_programs: &[],
            archiver_prefix: "gcc",
            has_versioned_programs: false,
            release_component_count: 2,
            needs_host_compiler: true,
            environment_variables: &[
                "NVCC_*",
                "NVVM*",
                "PTXAS_*",
                "NVLINK_*",
                "INCLUDES",
                "SYSTEM_INCLUDES",
                "LIBRARIES",
                "CUDAFE_FLAGS",
                "CICC_PATH",
            ],
            self_identifiers: &["nvcc"],
            emulated_version: None,
        };
        &INFO
    }
}

impl Discovery for Nvcc {
    /// Parses `Cuda compilation tools, release 12.4, V12.4.131`.
    fn parse_version_output(&self, output: &str) -> Option<CompilerIdentity> {
        let line = output
            .lines()
            .find(|line| line.starts_with("Cuda compilation tools"))?;
        let version = line.rsplit('V').next().unwrap_or_default().trim();
        Some(CompilerIdentity {
            family: Family::Nvcc,
            version: version.into(),
            banner: format!("nvcc {version}"),
            is_derivative: false,
        })
    }

    fn get_stage_files(&self) -> &'static [&'static str] {
        &[
            "nvcc.profile",
            "ptxas",
            "nvlink",
            "cudafe++",
            "cicc",
            "../nvvm/bin/cicc",
        ]
    }

    fn get_main_package(&self, _target: CondaTarget) -> String {
        "cuda-nvcc-impl".into()
    }

    fn list_release_packages(&self, _major_version: u64, _target: CondaTarget) -> ReleasePackages {
        let optional = [
            "cuda-cccl",
            "cuda-cuobjdump",
            "cuda-nvdisasm",
            "cuda-driver-dev",
            "cuda-profiler-api",
            "cuda-nvml-dev",
        ];
        ReleasePackages {
            required: ["cuda-cudart-dev", "cuda-cudart-static"]
                .map(String::from)
                .into(),
            optional: optional.map(String::from).into(),
        }
    }

    fn get_host_compiler_args(&self, host: &Compiler) -> Vec<String> {
        let mut args = vec!["-ccbin".into(), host.path.display().to_string()];
        let sysroots = host.args.iter().filter(|arg| arg.starts_with("--sysroot="));
        args.extend(sysroots.map(|arg| format!("-Xcompiler={arg}")));
        args
    }
}

impl CommandSyntax for Nvcc {
    fn get_dialect(&self) -> Dialect {
        Dialect::Nvcc
    }

    fn translate_flag(&self, flag: &[String], _has_device_code: bool) -> Option<Vec<Flag>> {
        Some(translate_gnu_option(flag))
    }

    fn get_flag_variables(&self) -> &'static [&'static str] {
        &[PREPEND_VARIABLE, APPEND_VARIABLE, PTXAS_VARIABLE]
    }

    fn apply_flag_variables(
        &self,
        command: &CompilerCommand,
        env: &Env,
    ) -> Option<CompilerCommand> {
        let split_variable = |name: &str| match env.get(name) {
            Some(value) => shlex::split(value).unwrap_or_else(|| vec![value.clone()]),
            None => Vec::new(),
        };
        let original_args = command.to_args();
        let mut args = split_variable(PREPEND_VARIABLE);
        args.extend_from_slice(&original_args);
        args.extend(split_variable(APPEND_VARIABLE));
        for arg in split_variable(PTXAS_VARIABLE) {
            args.extend(["-Xptxas".into(), arg]);
        }
        // If the project calls clang for CUDA, its options are translated later. Parsing as nvcc
        // keeps each nvcc option together with its value.
        (args != original_args).then(|| CompilerCommand {
            role: command.role,
            ..CompilerCommand::parse(ToolRole::Nvcc, &args)
        })
    }

    fn get_response_file_prefix(&self) -> &'static str {
        "-optf="
    }

    fn get_spill_report_flags(&self) -> &'static [&'static str] {
        &["-Xptxas", "-v"]
    }

    fn get_line_info_flag(&self) -> &'static str {
        "-lineinfo"
    }

    fn get_dry_run_flag(&self) -> &'static str {
        "-dryrun"
    }

    fn get_stage_split(&self) -> StageSplit {
        StageSplit::Ptx
    }

    fn get_toggle_flags(&self, feature: LinkFeature) -> ToggleFlags {
        match feature {
            // The parser normalizes `-dc` and the long options to `-rdc=true`.
            LinkFeature::RelocatableDeviceCode => ToggleFlags {
                enabling: &["-rdc=true"],
                disabling: &["-rdc=false"],
            },
            LinkFeature::DeviceLto => ToggleFlags {
                enabling: &["-dlto", "-lto"],
                disabling: &[],
            },
            LinkFeature::HostLto => ToggleFlags::default(),
        }
    }
}

/// Translates a gcc or clang `option`. An unknown option is passed unchanged, so that nvcc reports
/// a misspelling itself.
fn translate_gnu_option(option: &[String]) -> Vec<Flag> {
    #[rustfmt::skip]
    const HOST_PREFIXES: &[&str] = &[
        "-f", "-m", "-W", "-O", "-g", "-std=", "-pthread", "--param", "-static", "-rdynamic",
        "-pedantic",
    ];
    const CLANG_CUDA_PREFIXES: &[&str] = &["--cuda-", "--no-cuda-", "--offload-", "--ptxas-path"];
    let name = option[0].as_str();
    let has_prefix = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let is_native = ["-O0", "-O1", "-O2", "-O3", "-g", "-m64"].contains(&name)
        || name.starts_with("-std=c++")
        || flag::is_nvcc_only(option);
    match name {
        "-fgpu-rdc" => vec![make_flag(["-rdc=true"])],
        "-Xcuda-ptxas" => vec![make_flag(["-Xptxas", flag::get_value(option)])],
        _ if has_prefix(CLANG_CUDA_PREFIXES) => Vec::new(),
        _ if is_native => vec![option.to_vec()],
        _ if let Some(list) = name.strip_prefix("-Wl,") => list
            .split(',')
            .map(|item| make_flag(["-Xlinker", item]))
            .collect(),
        _ if has_prefix(HOST_PREFIXES) => option
            .iter()
            .map(|arg| make_flag(["-Xcompiler", &arg.replace(',', r"\,")]))
            .collect(),
        _ => vec![option.to_vec()],
    }
}

impl PipelineSupport for Nvcc {
    fn get_lto_flags(&self, kind: LtoKind) -> Option<&'static [&'static str]> {
        match kind {
            // Only device code: the host part of each `.cu` file contains assembly that defines the
            // same symbols.
            LtoKind::Full => Some(&["-rdc=true", "-dlto"]),
            LtoKind::Thin => None,
        }
    }
}

/// nvcc and ptxas document no way to list or disable their passes.
impl OptimizerControl for Nvcc {
    fn list_tuning_switches(&self, target: CodeTarget) -> Vec<CompilerSwitch> {
        match target {
            CodeTarget::Host => [
                "-O3",
                "-Xcompiler -funroll-loops",
                "-Xcompiler -fno-tree-vectorize",
            ]
            .map(CompilerSwitch::from_tuning)
            .into(),
            CodeTarget::Device => {
                let mut switches = list_ptxas_switches("-Xptxas", "-maxrregcount");
                let tunings = [
                    "--extra-device-vectorization",
                    "--fmad=false",
                    "-Xcicc -O2",
                    "-Xcicc -O1",
                ];
                switches.extend(tunings.map(CompilerSwitch::from_tuning));
                switches
            }
        }
    }

    fn get_device_lto_switch(&self) -> Option<CompilerSwitch> {
        Some(CompilerSwitch::from_tuning("-dlto"))
    }

    fn can_align_functions(&self) -> bool {
        false
    }
}

/// The tuning switches of ptxas, for a driver that forwards options with `forwarding_option` and
/// limits registers with `register_option`.
pub(super) fn list_ptxas_switches(
    forwarding_option: &str,
    register_option: &str,
) -> Vec<CompilerSwitch> {
    let options = [
        "-O2",
        "-O1",
        "--allow-expensive-optimizations=false",
        "--register-usage-level=0",
        "--register-usage-level=10",
    ];
    let forwarded = options.map(|option| format!("{forwarding_option} {option}"));
    let register_limits = [32, 64, 128, 255].map(|count| format!("{register_option}={count}"));
    forwarded
        .into_iter()
        .chain(register_limits)
        .map(CompilerSwitch::from_tuning)
        .collect()
}
