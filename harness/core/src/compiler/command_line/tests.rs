//! Rewriting of command lines from real projects.

use proptest::prelude::*;

use super::steps::{self, DriverStage, DriverStep};
use super::*;
use crate::model::{Compiler, Digest, Env, Family, Flags, Toolchain, Toolkit};

fn split_args(line: &str) -> Vec<String> {
    shlex::split(line).unwrap()
}

/// gcc alone, nvcc with a gcc host compiler, or clang with a CUDA toolkit.
fn create_toolchain(family: Family) -> Toolchain {
    let compiler = |family, path: &str| {
        Some(Compiler {
            family,
            path: path.into(),
            args: vec![],
            link_args: vec![],
        })
    };
    let (cc, cxx, cuda) = match family {
        Family::Gcc => (compiler(family, "CC"), compiler(family, "CXX"), None),
        Family::Nvcc => (
            compiler(Family::Gcc, "CC"),
            compiler(Family::Gcc, "CXX"),
            compiler(family, "NVCC"),
        ),
        Family::Clang => (
            compiler(family, "CC"),
            compiler(family, "CXX"),
            compiler(family, "CLANG"),
        ),
    };
    let path = |part: &str| format!("/kit{part}").into();
    let toolkit = Toolkit {
        version: "13.0".into(),
        bin: path("/bin"),
        include: path("/inc"),
        lib: path("/lib"),
        root: path(""),
    };
    Toolchain {
        name: family.to_string(),
        family,
        version: "1".into(),
        identity: Digest::from_bytes(b""),
        description: String::new(),
        toolkit: cuda.is_some().then_some(toolkit),
        cc,
        cxx,
        cuda,
        flags: vec![],
        env: Default::default(),
        tool_dirs: vec![],
        prefixes: vec![],
        library_dirs: vec![],
        image: None,
    }
}

fn parse_command(line: &str) -> CompilerCommand {
    let args = split_args(line);
    CompilerCommand::parse(ToolRole::from_program_name(&args[0]).unwrap(), &args[1..])
}

fn rewrite_line(
    family: Family,
    line: &str,
    add: &str,
    remove: &str,
) -> Result<RewrittenCommand, RewriteError> {
    let flags = Flags {
        add: split_args(add),
        remove: split_args(remove),
        ..Flags::default()
    };
    let toolchain = create_toolchain(family);
    let options = RewriteOptions {
        toolchain: &toolchain,
        flags: Some(&flags),
        extra_flags: &[],
        arch: Some("sm_90"),
        other_toolkits: &[],
        env: &Env::new(),
    };
    rewrite_command(&parse_command(line), &options)
}

#[track_caller]
fn assert_rewrites_to(family: Family, line: &str, add: &str, remove: &str, expected: &str) {
    let rewritten = rewrite_line(family, line, add, remove).unwrap();
    let args = rewritten
        .to_args()
        .into_iter()
        .filter(|arg| arg != "-Qunused-arguments");
    assert_eq!(
        [rewritten.program.display().to_string()]
            .into_iter()
            .chain(args)
            .collect_vec(),
        split_args(expected)
    );
}

#[test]
fn cell_flags_override_project_flags() {
    let assert_gcc = |line, add, expected| assert_rewrites_to(Family::Gcc, line, add, "", expected);
    assert_gcc(
        "gcc -Ofast -DN=1 -D M -c a.c",
        "-O1 -DN=2 -UM",
        "CC -c a.c -O1 -DN=2 -UM",
    );
    assert_gcc(
        "cc -Iown -fno-inline -march=x86-64 -c a.c",
        "-Inew -finline -march=native",
        "CC -Inew -Iown -c a.c -finline -march=native",
    );
    assert_gcc(
        "cc -fsanitize=address -c a.c",
        "-fsanitize=undefined",
        "CC -fsanitize=address -c a.c -fsanitize=undefined",
    );
    assert_gcc(
        "cc -mllvm -inline-threshold=5 -c a.c",
        "-mllvm --inline-threshold=9",
        "CC -c a.c -mllvm --inline-threshold=9",
    );
    assert_gcc(
        "cc -c a.c",
        "-mllvm -opt-disable=a -mllvm -opt-disable=b",
        "CC -c a.c -mllvm -opt-disable=a -mllvm -opt-disable=b",
    );
}

#[test]
fn inapplicable_flags_are_omitted() {
    let add = "-std=c++20 -std=c11 -lm -Wl,-q extra.a";
    assert_rewrites_to(
        Family::Gcc,
        "cc -std=c99 -c a.c",
        add,
        "",
        "CC -c a.c -std=c11",
    );
    assert_rewrites_to(Family::Gcc, "c++ -c a.c", add, "", "CXX -c a.c -std=c++20");
    assert_rewrites_to(
        Family::Gcc,
        "cc a.o -oapp",
        add,
        "",
        "CC a.o -lm -Wl,-q extra.a -o app",
    );
    let add = "--use_fast_math -Xcompiler -fopenmp,-g1 -maxrregcount 32 -march=native -Werror";
    assert_rewrites_to(
        Family::Nvcc,
        "gcc -c a.c",
        add,
        "",
        "CC -c a.c -fopenmp -g1 -march=native -Werror",
    );
    let host_flags = "-Xcompiler -fopenmp -Xcompiler -g1 -maxrregcount=32 -Xcompiler -march=native \
         -Xcompiler -Werror";
    assert_rewrites_to(
        Family::Nvcc,
        "nvcc -c a.cu",
        add,
        "",
        &format!("NVCC -c a.cu -arch=sm_90 -use_fast_math {host_flags}"),
    );
}

#[test]
fn remove_matches_every_spelling() {
    let line =
        "nvcc -use_fast_math --maxrregcount 32 -Xcompiler '-fopenmp -Wall' -DA=1 -DAB -O3 -c a.cu";
    let remove = "--use_fast_math -maxrregcount -fopenmp -D A '-O*'";
    assert_rewrites_to(
        Family::Nvcc,
        line,
        "",
        remove,
        "NVCC -Xcompiler -Wall -DAB -c a.cu -arch=sm_90",
    );
}

#[test]
fn cell_architecture_and_toolkit_override_project() {
    let assert_nvcc =
        |line, add, expected| assert_rewrites_to(Family::Nvcc, line, add, "", expected);
    assert_nvcc(
        "nvcc -gencode arch=compute_50,code=sm_50 -arch native -ccbin g++-9 -c a.cu",
        "",
        "NVCC -c a.cu -arch=sm_90",
    );
    assert_nvcc(
        "nvcc --generate-code=arch=compute_90a,code=[sm_90a] -dc a.cu",
        "",
        "NVCC -rdc=true -c a.cu -arch=sm_90a",
    );
    assert_nvcc(
        "nvcc -gencode=arch=compute_80,code=lto_80 -c a.cu",
        "",
        "NVCC -c a.cu -arch=sm_90 -dlto",
    );
    assert_nvcc(
        "nvcc -arch=sm_50 -c a.cu",
        "-arch=sm_80",
        "NVCC -c a.cu -arch=sm_80",
    );
    assert_nvcc(
        "g++ a.o -I/usr/local/cuda-11.8/include/cub -L /usr/local/cuda/lib \
         -Wl,-rpath,/opt/cuda/lib64 -L/usr/local/cudax -lcudart_static",
        "",
        "CXX -L/kit/lib a.o -I/kit/inc/cub -L/kit/lib -Wl,-rpath,/kit/lib \
         -L/usr/local/cudax -lcudart_static",
    );
    assert_nvcc(
        "g++ /usr/local/cuda/targets/x86_64-linux/lib/libcudart.so",
        "",
        "CXX -L/kit/lib /kit/lib/libcudart.so",
    );
}

#[test]
fn cuda_flags_translate_between_nvcc_and_clang() {
    let line = "nvcc -x cu -O2 --expt-relaxed-constexpr -Xcompiler=-Wall -Xptxas -O1 --ftz=true \
         -arch=sm_52 -c a.cpp";
    let clang = "CLANG -O2 -Wall -Xcuda-ptxas -O1 -fcuda-flush-denormals-to-zero -c -x cuda a.cpp \
         --cuda-gpu-arch=sm_90";
    assert_rewrites_to(Family::Clang, line, "", "", clang);
    assert_rewrites_to(
        Family::Clang,
        "nvcc -c a.cu",
        "",
        "",
        "CLANG -Xarch_device -O3 -c a.cu --cuda-gpu-arch=sm_90",
    );
    assert_rewrites_to(Family::Clang, "nvcc -lineinfo -c a.c", "", "", "CC -c a.c");
    let line = "clang++ --cuda-gpu-arch=sm_70 -fPIC -O2 -c -x cuda a.cpp";
    assert_rewrites_to(
        Family::Nvcc,
        line,
        "",
        "",
        "NVCC -Xcompiler -fPIC -O2 -c -x cu a.cpp -arch=sm_90",
    );
}

#[test]
fn unsupported_commands_yield_error_or_note() {
    let format_error =
        |family, line, add| rewrite_line(family, line, add, "").unwrap_err().to_string();
    assert_eq!(
        format_error(Family::Gcc, "nvcc -c a.c", ""),
        "the toolchain gcc has no CUDA compiler"
    );
    assert_eq!(
        format_error(Family::Gcc, "clang++ -c a.cu", ""),
        "the toolchain gcc has no CUDA compiler"
    );
    assert_eq!(
        format_error(Family::Clang, "nvcc -c a.cu", "-restrict"),
        "clang has no counterpart of nvcc's `-restrict`"
    );
    let notes = rewrite_line(Family::Clang, "nvcc -restrict -c a.cu", "", "")
        .unwrap()
        .notes;
    assert_eq!(
        notes,
        ["clang has no counterpart of nvcc's `-restrict`; it was left out"]
    );
    let toolchain = create_toolchain(Family::Nvcc);
    let options = RewriteOptions {
        toolchain: &toolchain,
        flags: None,
        extra_flags: &[],
        arch: None,
        other_toolkits: &[],
        env: &Env::new(),
    };
    assert_eq!(
        rewrite_command(&parse_command("nvcc -arch=sm_80 -c a.cu"), &options),
        Err(RewriteError::NoArchitecture)
    );
}

#[test]
fn only_standards_before_cxx17_are_upgraded() {
    let upgrade = |line| {
        rewrite_line(Family::Nvcc, line, "", "")
            .unwrap()
            .upgrade_to_cxx17()
            .map(|rewritten| rewritten.list_flags().concat())
    };
    assert_eq!(
        upgrade("nvcc --std c++14 -c a.cu"),
        Some(split_args("-arch=sm_90 -std=c++17"))
    );
    assert_eq!(upgrade("nvcc -std=c++20 -c a.cu"), None);
}

#[test]
fn mode_and_output_path_follow_stop_options() {
    for (line, mode, target) in [
        ("cc -v", DriverMode::Query, None),
        ("cc -print-file-name=libm.a a.c", DriverMode::Query, None),
        ("nvcc --list-gpu-code", DriverMode::Query, None),
        ("cc -dM -E -", DriverMode::Preprocess, None),
        (
            "cc -MMD -MF a.c.d -c src/a.c",
            DriverMode::Compile,
            Some("a.o"),
        ),
        ("cc -c -S a.c", DriverMode::Compile, Some("a.s")),
        ("c++ all.hpp", DriverMode::Compile, Some("all.hpp.gch")),
        ("nvcc --ptx a.cu", DriverMode::Compile, Some("a.ptx")),
        ("cc a.c -include b.c", DriverMode::Link, Some("a.out")),
    ] {
        assert_eq!(
            (
                parse_command(line).get_mode(),
                parse_command(line).get_output_path().as_deref()
            ),
            (mode, target),
            "{line}"
        );
    }
}

#[test]
fn sources_are_split_from_their_link() {
    let SplitCommand { compiles, link } =
        parse_command("cc -O2 a.c -x c++ b.inc -x none -lm c.o -o app")
            .split_by_source(|index, _| format!("{index}.o"))
            .unwrap();
    let lines = compiles
        .iter()
        .chain(&link)
        .map(|command| command.to_args().join(" "))
        .collect_vec();
    assert_eq!(
        lines,
        [
            "-O2 a.c -c -o 0.o",
            "-O2 -x c++ b.inc -c -o 1.o",
            "-O2 0.o 1.o -lm c.o -o app"
        ]
    );
    assert_eq!(
        parse_command("cc -c a.c").split_by_source(|_, _| unreachable!()),
        None
    );
}

#[test]
fn program_names_probe_paths_and_flag_groups_are_recognized() {
    let native = format!("{}-linux-gnu-g++-12", std::env::consts::ARCH);
    assert_eq!(
        [&native, "clang-3.9", "gcc-ar-12"].map(ToolRole::from_program_name),
        [ToolRole::Cxx, ToolRole::C, ToolRole::Archiver("ar")].map(Some)
    );
    assert_eq!(
        ["arm-none-eabi-gcc", "clang-format-15", "perfbisect", "tar"]
            .map(ToolRole::from_program_name),
        [None; 4]
    );
    let probes = [
        "conftest.c",
        "b/CMakeFiles/CMakeScratch/T/x.c",
        "CMakeFiles/3.25.1/CompilerIdC/a.out",
    ];
    assert!(probes.iter().all(|path| is_probe_path(path.as_ref())));
    assert!(!is_probe_path("b/CMakeFiles/app.dir/src/main.c.o".as_ref()));
    let grouped = group_flags(split_args(
        "-O2 -mllvm -x=1 -Xptxas -O1 --maxrregcount 32 -Werror -O -D A",
    ));
    assert_eq!(
        grouped.iter().map(|flag| flag.join(" ")).join("|"),
        "-O2|-mllvm -x=1|-Xptxas -O1|--maxrregcount 32|-Werror|-O|-D A"
    );
}

#[test]
fn driver_stages_are_parsed_and_rewritten() {
    let listing = "#$ _SPACE_= \n#$ ptxas -arch=sm_90 -m64  \"/t/a.ptx\"  -o \"/t/a.cubin\" \n#$ rm /t/x\n\
         noise\n \"/c/clang\" \"-cc1\" \"-emit-obj\" \"-dependency-file\" \"a.d\" \"-o\" \"a.o\" \
         \"-x\" \"c\" \"a.c\"\n";
    let steps = steps::parse_listing(listing);
    assert_eq!(
        (&steps[0], &steps[2]),
        (
            &DriverStep::SetVariable("_SPACE_".into(), " ".into()),
            &DriverStep::RunCommand("rm -f /t/x".into())
        )
    );
    assert_eq!(
        DriverStage::from_ptxas_step(&steps[1])
            .unwrap()
            .with_paths("i", "o")
            .with_program("/p")
            .format_command(),
        "/p -arch=sm_90 -m64 i -o o"
    );
    let clang = DriverStage::from_clang_step(&steps[3]).unwrap();
    assert_eq!(
        clang
            .clone()
            .format_front_end("m", steps::IrFormat::Bitcode),
        "/c/clang -cc1 -emit-llvm-bc -dependency-file a.d -o m -x c a.c"
    );
    assert_eq!(
        clang.format_back_end("m", "b.o"),
        "/c/clang -cc1 -emit-obj -o b.o -x ir m -disable-llvm-passes"
    );
    let linked = steps::replace_host_compiler(
        "#$ X=\"/c\"/gcc -a\n#$ \"/c/bin\"/g++ -m64 a.o\n#$ gcc -E a\n",
        "/s".as_ref(),
    );
    assert_eq!(
        linked,
        "#$ X=\"/c\"/gcc -a\n#$ \"/s\"/g++ -m64 a.o\n#$ \"/s\"/g++ -E a\n"
    );
    let stderr =
        "ptxas a.ptx, line 9; fatal   : Unsupported .version 8.8; current version is '8.4'";
    assert_eq!(
        steps::lower_ptx_version(".version 8.8\n.target", stderr).unwrap(),
        ".version 8.4\n.target"
    );
}

fn generate_args() -> impl Strategy<Value = Vec<String>> {
    let known_option = "-(c|o|x|D|I|O|l|E|-std|Xcompiler|Xptxas|arch|gencode|mllvm|Wl,|f|m|MF|Werror|std=c\\+\\+14)";
    let option_with_value =
        (known_option, "=?[a-c0-2,é ]{0,4}").prop_map(|(option, value)| option + &value);
    let arg = prop_oneof![
        known_option,
        option_with_value,
        "[ab]\\.(c|cu|o|h)",
        "\\PC{0,4}"
    ];
    proptest::collection::vec(arg, 0..8)
}

proptest! {
    #![proptest_config(crate::create_proptest_config())]

    #[test]
    fn grouping_loses_no_argument(args in generate_args()) {
        prop_assert_eq!(group_flags(&args).concat(), args);
    }

    #[test]
    fn rewriting_keeps_every_input_and_the_output(
        args in generate_args(),
        add in generate_args(),
        role in prop_oneof![Just(ToolRole::C), Just(ToolRole::Nvcc)],
        family in proptest::sample::select(Family::iter_all().collect_vec())
    ) {
        let original = CompilerCommand::parse(role, &args);
        let remove = add.iter().rev().cloned().collect();
        let options = RewriteOptions {
            toolchain: &create_toolchain(family),
            flags: Some(&Flags {
                remove,
                add,
                ..Flags::default()
            }),
            extra_flags: &[],
            arch: Some("sm_90"),
            other_toolkits: &[],
            env: &Env::new(),
        };
        if let Ok(rewritten) = rewrite_command(&original, &options) {
            let list_paths = |command: &CompilerCommand| {
                command
                    .iter_inputs()
                    .map(|input| input.path.clone())
                    .collect_vec()
            };
            prop_assert_eq!(list_paths(&rewritten.command), list_paths(&original));
            prop_assert_eq!(&rewritten.command.output, &original.output);
            if let Some(upgraded) = rewritten.upgrade_to_cxx17() {
                prop_assert_eq!(upgraded.upgrade_to_cxx17(), None);
            }
        }
    }
}

#[test]
fn long_options_parse_to_short_spellings() {
    for (long, short) in [
        (
            "--std gnu11 --define-macro N=1 --include-directory=inc a.c",
            "-std=gnu11 -DN=1 -Iinc a.c",
        ),
        (
            "--def N --imac m.h --library-dir lib --lang c a.x",
            "-DN -imacros m.h -Llib -x c a.x",
        ),
        (
            "--compile --optimize=2 --machine avx2 a.c --output a.o",
            "-c -O2 -mavx2 a.c -o a.o",
        ),
        (
            "--for-linker --gc-sections --force-link f --stdlib libc++ a.o",
            "-Xlinker --gc-sections -u f -stdlib=libc++ a.o",
        ),
    ] {
        assert_eq!(
            parse_command(&format!("cc {long}")).to_args(),
            split_args(short)
        );
    }
    assert_eq!(
        parse_command("cc -Xarch_x86_64 -O2 -imultiarch x -xhost -xSKYLAKE --target=x --lto a.c")
            .iter_inputs()
            .count(),
        1
    );
}

#[test]
fn nvccs_host_optimization_level_is_one_setting() {
    let assert_rewritten =
        |line, add, expected| assert_rewrites_to(Family::Nvcc, line, add, "", expected);
    assert_rewritten(
        "nvcc -O3 -c a.cu",
        "-Os",
        "NVCC -c a.cu -arch=sm_90 -Xcompiler -Os",
    );
    assert_rewritten(
        "nvcc -Xcompiler -Ofast -c a.cu",
        "-O0",
        "NVCC -c a.cu -arch=sm_90 -O0",
    );
    assert_rewritten(
        r#"nvcc -Xcompiler ',"-g","-O3"' -c a.cu"#,
        "-O0",
        "NVCC -Xcompiler -g -c a.cu -arch=sm_90 -O0",
    );
}

#[test]
fn cell_macro_overrides_forwarded_macro() {
    assert_rewrites_to(
        Family::Gcc,
        "cc -Wp,-DN=1 -c a.c",
        "-DN=2",
        "",
        "CC -c a.c -DN=2",
    );
}

#[test]
fn flag_variables_apply_only_to_their_compiler() {
    let variables = [
        ("NVCC_PREPEND_FLAGS", "-DA"),
        ("NVCC_APPEND_FLAGS", "-DB"),
        ("PTXAS_FLAGS", "-O1"),
        (
            "CCC_OVERRIDE_OPTIONS",
            r"#^-DC +-DD x-g X-include Os s/-DN=(.)/-DM=\1/",
        ),
    ];
    let env = variables
        .into_iter()
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    let apply = |family, line| {
        let options = RewriteOptions {
            toolchain: &create_toolchain(family),
            flags: None,
            extra_flags: &[],
            arch: Some("sm_90"),
            other_toolkits: &[],
            env: &env,
        };
        rewrite_command(&parse_command(line), &options)
            .unwrap()
            .command
            .to_args()
    };
    assert_eq!(
        apply(Family::Nvcc, "nvcc -c a.cu"),
        split_args("-DA -c a.cu -DB -Xptxas -O1 -arch=sm_90")
    );
    assert_eq!(apply(Family::Nvcc, "cc -g -c a.c"), split_args("-g -c a.c"));
    assert_eq!(
        apply(Family::Clang, "cc -g -O2 -include h -DN=7 -c a.c"),
        split_args("-DC -DM=7 -c a.c -DD -Os")
    );
}
