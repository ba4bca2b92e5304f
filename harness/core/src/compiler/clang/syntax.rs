//! clang's command line, and its equivalents of nvcc's options.

use regex::Regex;

use super::Clang;
use crate::compiler::command_line::flag::{self, make_flag};
use crate::compiler::command_line::{
    self, CompilerCommand, DriverMode, Flag, RewriteOptions, RewrittenCommand, ToolRole,
};
use crate::compiler::{CommandSyntax, Language, LinkFeature, StageSplit, ToggleFlags};
use crate::model::Env;

const OVERRIDE_VARIABLE: &str = "CCC_OVERRIDE_OPTIONS";

impl CommandSyntax for Clang {
    #[rustfmt::skip]
    fn get_separate_value_options(&self) -> &'static [&'static str] {
        &[
            "-MJ", "-include-pch", "-isystem-after", "-cxx-isystem", "-ivfsoverlay", "-target",
            "-rpath", "-resource-dir", "-gcc-toolchain", "--config", "--serialize-diagnostics",
            "-working-directory", "-mllvm", "-iframework", "-iframeworkwithsysroot",
            "-iwithsysroot", "-iapinotes-modules", "-stdlib++-isystem", "-vfsoverlay",
            "--vfsoverlay", "-serialize-diagnostics", "-undefined", "--system-header-prefix",
            "--no-system-header-prefix", "--analyzer-output", "--dyld-prefix", "-dependency-file",
            "-dependency-dot", "-module-dependency-dir", "-gen-cdb-fragment-path",
            "-object-file-name", "-ccc-gcc-name", "-ccc-install-dir", "-fdebug-compilation-dir",
            "-fmodules-user-build-path", "-fmodule-implementation-of", "-fnew-alignment",
            "-ftrapv-handler", "-mthread-model", "-meabi", "-mmlir", "-framework",
        ]
    }

    fn translate_flag(&self, flag: &[String], has_device_code: bool) -> Option<Vec<Flag>> {
        if has_device_code && command_line::is_device_option(flag) {
            translate_device_option(flag)
        } else {
            command_line::translate_for_host(flag)
        }
    }

    fn add_implicit_args(
        &self,
        rewritten: &mut RewrittenCommand,
        original: &CompilerCommand,
        options: &RewriteOptions,
    ) {
        if options.flags.is_some() {
            rewritten.leading_args.push("-Qunused-arguments".into());
        }
        if original.role != ToolRole::Nvcc {
            return;
        }
        // nvcc always optimizes and links device code; clang does so only on request.
        let command = &rewritten.command;
        let has_level = command.iter_flags().any(|flag| flag[0].starts_with("-O"));
        if command.compiles_language(Language::Cuda) && !original.has_option("-G") && !has_level {
            rewritten
                .leading_args
                .extend(make_flag(["-Xarch_device", "-O3"]));
        }
        if command.get_mode() == DriverMode::Link && command.has_option("-fgpu-rdc") {
            rewritten.trailing_args.push("--offload-link".into());
        }
    }

    fn get_flag_variables(&self) -> &'static [&'static str] {
        &[OVERRIDE_VARIABLE]
    }

    fn apply_flag_variables(
        &self,
        command: &CompilerCommand,
        env: &Env,
    ) -> Option<CompilerCommand> {
        let edits = env.get(OVERRIDE_VARIABLE)?.trim_start_matches('#');
        let mut args = command.to_args();
        for edit in edits.split_whitespace() {
            apply_override(&mut args, edit);
        }
        (args != command.to_args()).then(|| CompilerCommand::parse(command.role, &args))
    }

    fn get_spill_report_flags(&self) -> &'static [&'static str] {
        &["-Xcuda-ptxas", "-v"]
    }

    fn get_device_preprocess_flags(&self) -> &'static [&'static str] {
        &["-E", "--cuda-device-only"]
    }

    fn get_line_info_flag(&self) -> &'static str {
        "-gline-tables-only"
    }

    fn get_stage_split(&self) -> StageSplit {
        StageSplit::PtxAndIr
    }

    fn get_toggle_flags(&self, feature: LinkFeature) -> ToggleFlags {
        match feature {
            LinkFeature::RelocatableDeviceCode => ToggleFlags {
                enabling: &["-fgpu-rdc", "-fcuda-rdc"],
                disabling: &["-fno-gpu-rdc", "-fno-cuda-rdc"],
            },
            LinkFeature::HostLto => ToggleFlags {
                enabling: &["-flto"],
                disabling: &["-fno-lto"],
            },
            LinkFeature::DeviceLto => ToggleFlags {
                enabling: &["-foffload-lto", "-fopenmp-target-jit"],
                disabling: &["-fno-offload-lto"],
            },
        }
    }
}

/// Translates an nvcc `option` for device code. `None` if it affects the code and clang has no
/// equivalent.
fn translate_device_option(option: &[String]) -> Option<Vec<Flag>> {
    let name = flag::get_name(option);
    let value = flag::get_value(option);
    let make_flags = |args: &[&str]| args.iter().map(|arg| make_flag([arg])).collect();
    Some(match (name, value) {
        ("-Xptxas", _) => vec![make_flag(["-Xcuda-ptxas", value])],
        ("-maxrregcount", _) => vec![make_flag(["-Xcuda-ptxas", &option[0]])],
        // Not `-ffast-math`, which also assumes that no value is NaN. nvcc never assumes that.
        ("-use_fast_math", _) => vec![
            make_flag(["-fcuda-approx-transcendentals"]),
            make_flag(["-fcuda-flush-denormals-to-zero"]),
            make_flag(["-Xarch_device", "-fapprox-func"]),
        ],
        ("-ftz", "true") => make_flags(&["-fcuda-flush-denormals-to-zero"]),
        ("-ftz", _) => make_flags(&["-fno-cuda-flush-denormals-to-zero"]),
        ("-fmad", "false") => vec![
            make_flag(["-Xarch_device", "-ffp-contract=off"]),
            make_flag(["-Xcuda-ptxas", "-fmad=false"]),
        ],
        ("-rdc", "true") => make_flags(&["-fgpu-rdc", "--offload-new-driver"]),
        ("-dlto", _) => make_flags(&["-foffload-lto"]),
        ("-G", _) => make_flags(&["-g", "--cuda-noopt-device-debug"]),
        ("-lineinfo", _) => make_flags(&["-gline-tables-only"]),
        ("-default-stream", "per-thread") => make_flags(&["-fgpu-default-stream=per-thread"]),
        ("-ptx", _) => make_flags(&["--cuda-device-only", "-S"]),
        ("-cubin", _) => make_flags(&["--cuda-device-only", "-c"]),
        ("-arch", _) => {
            vec![vec![format!(
                "--cuda-gpu-arch={}",
                value.replace("compute_", "sm_")
            )]]
        }
        ("-prec-div" | "-prec-sqrt", "true") | ("-fmad" | "-rdc" | "-default-stream", _) => {
            Vec::new()
        }
        _ if is_code_neutral(name) || flag::is_warning(option) => Vec::new(),
        _ => return None,
    })
}

/// Whether the nvcc option `name` has no effect on the generated code.
fn is_code_neutral(name: &str) -> bool {
    #[rustfmt::skip]
    const NAMES: &[&str] = &[
        "-t", "-time", "-keep", "-keep-dir", "-link", "-cudart", "-cudadevrt", "-Xcudafe",
        "-Xfatbin", "-res-usage", "-src-in-ptx", "-no-compress", "-compress-mode", "-err-no",
        "-allow-unsupported-compiler", "-extended-lambda", "-ftemplate-backtrace-limit", "-ccbin",
    ];
    NAMES.contains(&name) || name.starts_with("-expt-") || name.starts_with("-forward-unknown-")
}

/// Applies one `edit` like `applyOneOverrideOption` in clang's driver, which also ignores unknown
/// edits.
fn apply_override(args: &mut Vec<String>, edit: &str) {
    match edit.split_at_checked(1).unwrap_or_default() {
        ("^", arg) => args.insert(0, arg.into()),
        ("+", arg) => args.push(arg.into()),
        ("x", option) => args.retain(|arg| arg != option),
        ("X", option) => {
            while let Some(index) = args.iter().position(|arg| arg == option) {
                args.drain(index..args.len().min(index + 2));
            }
        }
        ("O", _) => {
            args.retain(|arg| !is_optimization_level(arg));
            args.push(format!("-{edit}"));
        }
        ("s", substitution) => {
            if let Some((pattern, template)) = parse_substitution(substitution) {
                for arg in args {
                    *arg = pattern.replace(arg, &template).into_owned();
                }
            }
        }
        _ => {}
    }
}

fn is_optimization_level(arg: &str) -> bool {
    matches!(
        arg.as_bytes(),
        [b'-', b'O'] | [b'-', b'O', b's' | b'z' | b'0'..=b'9']
    )
}

/// Parses `/PATTERN/REPLACEMENT/`, and converts the replacement to the template syntax of `regex`.
fn parse_substitution(text: &str) -> Option<(Regex, String)> {
    let (pattern, replacement) = text.strip_prefix('/')?.strip_suffix('/')?.split_once('/')?;
    let mut template = replacement.replace('$', "$$");
    for group in 0..10 {
        template = template.replace(&format!(r"\{group}"), &format!("${{{group}}}"));
    }
    Some((Regex::new(pattern).ok()?, template))
}
