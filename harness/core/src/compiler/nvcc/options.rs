//! nvcc's options, their two names and their values.

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ValueKind {
    None,
    /// Written `-name=value`.
    Single,
    /// A comma-separated list. Each item becomes a separate flag.
    List,
    /// Like `List`, but the items are options of another program.
    Forwarded,
}

/// nvcc's options: the short (canonical) name, the long name, and the kind of value.
#[rustfmt::skip]
const OPTIONS: &[(&str, &str, ValueKind)] = &[
    ("-o", "--output-file", ValueKind::Single),
    ("-x", "--x", ValueKind::Single),
    ("-std", "--std", ValueKind::Single),
    ("-O", "--optimize", ValueKind::Single),
    ("-MF", "--dependency-output", ValueKind::Single),
    ("-MT", "--dependency-target-name", ValueKind::Single),
    ("-odir", "--output-directory", ValueKind::Single),
    ("-D", "--define-macro", ValueKind::Single),
    ("-U", "--undefine-macro", ValueKind::Single),
    ("-I", "--include-path", ValueKind::List),
    ("-L", "--library-path", ValueKind::List),
    ("-l", "--library", ValueKind::List),
    ("-include", "--pre-include", ValueKind::List),
    ("-isystem", "--system-include", ValueKind::List),
    ("-Xcompiler", "--compiler-options", ValueKind::Forwarded),
    ("-Xlinker", "--linker-options", ValueKind::Forwarded),
    ("-Xptxas", "--ptxas-options", ValueKind::Forwarded),
    ("-Xnvlink", "--nvlink-options", ValueKind::Forwarded),
    ("-Xarchive", "--archive-options", ValueKind::Forwarded),
    ("-Xcicc", "--cicc-options", ValueKind::Forwarded),
    ("-Xcudafe", "--cudafe-options", ValueKind::Forwarded),
    ("-Xfatbin", "--fatbin-options", ValueKind::Forwarded),
    ("-arch", "--gpu-architecture", ValueKind::Single),
    ("-code", "--gpu-code", ValueKind::Single),
    ("-gencode", "--generate-code", ValueKind::Single),
    ("-ccbin", "--compiler-bindir", ValueKind::Single),
    ("-arbin", "--archiver-binary", ValueKind::Single),
    ("-cudart", "--cudart", ValueKind::Single),
    ("-cudadevrt", "--cudadevrt", ValueKind::Single),
    ("-ldir", "--libdevice-directory", ValueKind::Single),
    ("-target-dir", "--target-directory", ValueKind::Single),
    ("-rdc", "--relocatable-device-code", ValueKind::Single),
    ("-maxrregcount", "--maxrregcount", ValueKind::Single),
    ("-ftz", "--ftz", ValueKind::Single),
    ("-prec-div", "--prec-div", ValueKind::Single),
    ("-prec-sqrt", "--prec-sqrt", ValueKind::Single),
    ("-fmad", "--fmad", ValueKind::Single),
    ("-dopt", "--dopt", ValueKind::Single),
    ("-e", "--entries", ValueKind::Single),
    ("-t", "--threads", ValueKind::Single),
    ("-m", "--machine", ValueKind::Single),
    ("-time", "--time", ValueKind::Single),
    ("-split-compile", "--split-compile", ValueKind::Single),
    ("-Ofc", "--Ofast-compile", ValueKind::Single),
    ("-split-compile-extended", "--split-compile-extended", ValueKind::Single),
    ("-optf", "--options-file", ValueKind::Single),
    ("-default-stream", "--default-stream", ValueKind::Single),
    ("-keep-dir", "--keep-dir", ValueKind::Single),
    ("-Werror", "--Werror", ValueKind::Single),
    ("-diag-suppress", "--diag-suppress", ValueKind::Single),
    ("-diag-error", "--diag-error", ValueKind::Single),
    ("-diag-warn", "--diag-warn", ValueKind::Single),
    ("-opt-info", "--optimization-info", ValueKind::Single),
    ("-jtd", "--jump-table-density", ValueKind::Single),
    ("-compress-mode", "--compress-mode", ValueKind::Single),
    ("-run-args", "--run-args", ValueKind::Single),
    ("-ftemplate-depth", "--ftemplate-depth", ValueKind::Single),
    ("-frandom-seed", "--frandom-seed", ValueKind::Single),
    ("-ftemplate-backtrace-limit", "--ftemplate-backtrace-limit", ValueKind::Single),
    ("-fdevice-time-trace", "--fdevice-time-trace", ValueKind::Single),
    ("-hls", "--host-linker-script", ValueKind::Single),
    ("-static-global-template-stub", "--static-global-template-stub", ValueKind::Single),
    ("-device-entity-has-hidden-visibility", "--device-entity-has-hidden-visibility", ValueKind::Single),
    ("-c", "--compile", ValueKind::None),
    ("-E", "--preprocess", ValueKind::None),
    ("-dc", "--device-c", ValueKind::None),
    ("-dw", "--device-w", ValueKind::None),
    ("-dlink", "--device-link", ValueKind::None),
    ("-link", "--link", ValueKind::None),
    ("-lib", "--lib", ValueKind::None),
    ("-run", "--run", ValueKind::None),
    ("-cuda", "--cuda", ValueKind::None),
    ("-ptx", "--ptx", ValueKind::None),
    ("-cubin", "--cubin", ValueKind::None),
    ("-fatbin", "--fatbin", ValueKind::None),
    ("-optix-ir", "--optix-ir", ValueKind::None),
    ("-ltoir", "--ltoir", ValueKind::None),
    ("-lto", "--lto", ValueKind::None),
    ("-M", "--generate-dependencies", ValueKind::None),
    ("-MM", "--generate-nonsystem-dependencies", ValueKind::None),
    ("-MD", "--generate-dependencies-with-compile", ValueKind::None),
    ("-MP", "--generate-dependency-targets", ValueKind::None),
    ("-MMD", "--generate-nonsystem-dependencies-with-compile", ValueKind::None),
    ("-g", "--debug", ValueKind::None),
    ("-G", "--device-debug", ValueKind::None),
    ("-lineinfo", "--generate-line-info", ValueKind::None),
    ("-pg", "--profile", ValueKind::None),
    ("-shared", "--shared", ValueKind::None),
    ("-v", "--verbose", ValueKind::None),
    ("-w", "--disable-warnings", ValueKind::None),
    ("-V", "--version", ValueKind::None),
    ("-h", "--help", ValueKind::None),
    ("-dryrun", "--dryrun", ValueKind::None),
    ("-keep", "--keep", ValueKind::None),
    ("-dlto", "--dlink-time-opt", ValueKind::None),
    ("-use_fast_math", "--use_fast_math", ValueKind::None),
    ("-restrict", "--restrict", ValueKind::None),
    ("-res-usage", "--resource-usage", ValueKind::None),
    ("-src-in-ptx", "--source-in-ptx", ValueKind::None),
    ("-ewp", "--extensible-whole-program", ValueKind::None),
    ("-no-compress", "--no-compress", ValueKind::None),
    ("-nodlink", "--no-device-link", ValueKind::None),
    ("-noeh", "--no-exceptions", ValueKind::None),
    ("-expt-relaxed-constexpr", "--expt-relaxed-constexpr", ValueKind::None),
    ("-expt-extended-lambda", "--expt-extended-lambda", ValueKind::None),
    ("-extended-lambda", "--extended-lambda", ValueKind::None),
    ("-extra-device-vectorization", "--extra-device-vectorization", ValueKind::None),
    ("-allow-unsupported-compiler", "--allow-unsupported-compiler", ValueKind::None),
    ("-Wno-deprecated-gpu-targets", "--Wno-deprecated-gpu-targets", ValueKind::None),
    ("-Wext-lambda-captures-this", "--Wext-lambda-captures-this", ValueKind::None),
    ("-err-no", "--display-error-number", ValueKind::None),
    ("-forward-unknown-opts", "--forward-unknown-opts", ValueKind::None),
    ("-forward-unknown-to-host-compiler", "--forward-unknown-to-host-compiler", ValueKind::None),
    ("-forward-unknown-to-host-linker", "--forward-unknown-to-host-linker", ValueKind::None),
];

/// The short names of the nvcc options that have the same meaning in gcc and clang.
#[rustfmt::skip]
const GNU_COMPATIBLE_OPTIONS: &[&str] = &[
    "-o", "-x", "-std", "-O", "-MF", "-MT", "-D", "-U", "-I", "-L", "-l", "-include", "-isystem",
    "-Xlinker", "-c", "-E", "-M", "-MM", "-MD", "-MMD", "-MP", "-g", "-pg", "-shared", "-v", "-w",
    "-ftemplate-depth", "-frandom-seed",
];

/// The values of nvcc's `-Werror`. With any other value, it is the host compiler's option.
#[rustfmt::skip]
const WARNING_KINDS: &[&str] = &[
    "all-warnings", "cross-execution-space-call", "reorder", "default-stream-launch",
    "missing-launch-bounds", "ext-lambda-captures-this", "deprecated-declarations",
];

/// The short name and the kind of value of the option with the short or long `name`.
pub(crate) fn find_option(name: &str) -> Option<(&'static str, ValueKind)> {
    let option = OPTIONS
        .iter()
        .find(|(short, long, _)| name == *short || name == *long);
    option.map(|&(short, _, kind)| (short, kind))
}

pub(crate) fn is_shared_with_gnu(short_name: &str) -> bool {
    GNU_COMPATIBLE_OPTIONS.contains(&short_name)
}

/// Whether `list` is a valid value of nvcc's `-Werror`.
pub(crate) fn is_warning_list(list: &str) -> bool {
    list.split(',').all(|kind| WARNING_KINDS.contains(&kind))
}
