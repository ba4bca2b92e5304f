//! Detects how the project in a directory is built.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use perfbisect_core::compiler::{FileType, Language};
use perfbisect_core::model::Toolchain;
use perfbisect_core::text::{decode_bytes, join_shell_args};
use perfbisect_system::process::Command;
use regex::Regex;

/// In order of preference, for a directory that has several.
pub const BUILD_SYSTEMS: [&str; 4] = ["configure", "make", "cmake", "meson"];

/// A build in a directory whose path contains one of these is probably not the project's main one.
#[rustfmt::skip]
const SECONDARY_KEYWORDS: &[&str] = &[
    "doc", "test", "example", "contrib", "third", "extern", "vendor", "hip", "sycl", "opencl",
    "openacc", "offload",
];

/// The build directory of the suggested CMake and Meson commands.
const OUTPUT_DIRECTORY: &str = "_build";

pub struct DetectedBuild {
    /// One of [`BUILD_SYSTEMS`].
    pub system: &'static str,
    pub command: String,
    /// The programs that the build appears to produce, as commands relative to the project's
    /// directory.
    pub programs: Vec<String>,
    pub cuda: bool,
}

/// A source file that defines `main`, together with the sources that do not.
pub struct DetectedProgram {
    pub name: String,
    pub sources: Vec<String>,
}

impl DetectedProgram {
    pub fn is_cuda(&self) -> bool {
        self.sources
            .iter()
            .filter_map(FileType::from_path)
            .any(FileType::is_cuda_source)
    }
}

/// The files in the top three levels, relative to `directory`, excluding hidden and ignored files.
fn list_project_files(directory: &Path) -> Vec<PathBuf> {
    let is_included = |entry: &ignore::DirEntry| entry.file_name() != "CMakeFiles";
    let walk = ignore::WalkBuilder::new(directory)
        .max_depth(Some(3))
        .parents(false)
        .filter_entry(is_included)
        .build();
    let files = walk
        .take(100_000)
        .flatten()
        .filter(|entry| entry.path().is_file());
    files
        .filter_map(|entry| Some(entry.path().strip_prefix(directory).ok()?.to_owned()))
        .sorted()
        .collect()
}

fn read_text(path: &Path) -> String {
    decode_bytes(&std::fs::read(path).unwrap_or_default())
}

fn find_captures(pattern: &str, text: &str) -> Vec<String> {
    let pattern = Regex::new(pattern).expect("the patterns here are valid");
    pattern
        .captures_iter(text)
        .map(|captures| captures[1].to_owned())
        .unique()
        .collect()
}

fn has_match(pattern: &str, text: &str) -> bool {
    !find_captures(pattern, text).is_empty()
}

/// The builds in `directory`, most likely first.
pub fn detect_builds(directory: &Path) -> Vec<DetectedBuild> {
    let mut detected: Vec<(&Path, DetectedBuild)> = Vec::new();
    let files = list_project_files(directory);
    for file in files.iter().sorted_by_key(|file| file.iter().count()) {
        let build_directory = file.parent().unwrap_or(Path::new(""));
        let Some(build) = detect_build(directory, file, build_directory) else {
            continue;
        };
        // A build file below another of the same build system belongs to that build.
        if !detected.iter().any(|(ancestor, existing)| {
            existing.system == build.system && build_directory.starts_with(ancestor)
        }) {
            detected.push((build_directory, build));
        }
    }
    detected.sort_by_key(|(build_directory, build)| {
        let directory_text = build_directory.to_string_lossy().to_lowercase();
        let is_secondary = SECONDARY_KEYWORDS
            .iter()
            .any(|keyword| directory_text.contains(keyword));
        (
            is_secondary,
            build_directory.iter().count(),
            directory_text != "src",
            build.cuda && directory_text.contains("cuda"),
            BUILD_SYSTEMS
                .iter()
                .position(|system| *system == build.system),
        )
    });
    detected.into_iter().map(|(_, build)| build).collect()
}

/// The build that `file` defines. `file` and its parent `build_directory` are relative to
/// `directory`.
fn detect_build(directory: &Path, file: &Path, build_directory: &Path) -> Option<DetectedBuild> {
    let is_root = build_directory.as_os_str().is_empty();
    let mut source = ".".to_owned();
    let mut cd_prefix = String::new();
    let mut make = "make".to_owned();
    if !is_root {
        source = join_shell_args(&[build_directory.to_string_lossy()]);
        cd_prefix = format!("cd {source} && ");
        make = format!("make -C {source}");
    }
    let has_sibling = |name: &str| directory.join(build_directory).join(name).exists();
    let text = LazyCell::new(|| read_text(&directory.join(file)));
    let create_build = |system, command, programs| {
        let cuda_pattern = r"(?im)^[^#\n]*(\bnvcc\b|(?:project|enable_language)\s*\([^)]*\bcuda\b)";
        DetectedBuild {
            system,
            command,
            programs,
            cuda: has_match(cuda_pattern, &text),
        }
    };
    let output_directory = Path::new(OUTPUT_DIRECTORY);
    Some(match file.file_name()?.to_str()? {
        "configure" => create_build(
            "configure",
            format!("{cd_prefix}./configure && make"),
            Vec::new(),
        ),
        "configure.ac" if !has_sibling("configure") => {
            let command = format!("{cd_prefix}autoreconf -i && ./configure && make");
            create_build("configure", command, Vec::new())
        }
        "Makefile" | "makefile" | "GNUmakefile"
            if !has_sibling("CMakeCache.txt") && !has_sibling("Makefile.in") =>
        {
            let names = list_link_outputs(&text);
            create_build("make", make, format_commands(build_directory, &names))
        }
        "CMakeLists.txt" if is_root || has_match(r"(?i)\b(project)\s*\(", &text) => {
            let command = format!(
                "cmake -S {source} -B {OUTPUT_DIRECTORY} -DCMAKE_BUILD_TYPE=Release && \
                 cmake --build {OUTPUT_DIRECTORY}"
            );
            let names = find_captures(r"(?i)add_executable\s*\(\s*([\w.-]+)\s", &text);
            create_build("cmake", command, format_commands(output_directory, &names))
        }
        "meson.build" if text.contains("project(") => {
            let command = format!(
                "meson setup {OUTPUT_DIRECTORY} {source} --buildtype=release && \
                 meson compile -C {OUTPUT_DIRECTORY}"
            );
            let names = find_captures(r"executable\s*\(\s*'([\w.-]+)'", &text);
            create_build("meson", command, format_commands(output_directory, &names))
        }
        _ => return None,
    })
}

/// The shell commands that run the programs `names` in the relative `directory`.
fn format_commands(directory: &Path, names: &[String]) -> Vec<String> {
    let directory = Path::new(".").join(directory);
    names
        .iter()
        .map(|name| join_shell_args(&[directory.join(name).to_string_lossy()]))
        .collect()
}

/// The outputs of a makefile's link commands, if they are literals or simple variables.
fn list_link_outputs(makefile: &str) -> Vec<String> {
    let mut target = "";
    let mut outputs = Vec::new();
    for line in makefile.lines() {
        if !line.starts_with('\t') {
            if let Some((name, rest)) = line.split_once(':')
                && !rest.starts_with('=')
            {
                target = name.trim();
            }
            continue;
        }
        let tokens = line.split_whitespace().collect_vec();
        if tokens.contains(&"-c") {
            continue;
        }
        match tokens.iter().skip_while(|token| **token != "-o").nth(1) {
            Some(&"$@") => outputs.push(target),
            Some(output) => outputs.push(output),
            None => {}
        }
    }
    outputs
        .into_iter()
        .filter_map(|output| expand_make_variable(output, makefile))
        .filter(|name| !name.contains(['$', '%', '.', ' ']))
        .unique()
        .collect()
}

/// The value that `makefile` assigns, if `text` is `$(NAME)`. Other text is returned unchanged.
fn expand_make_variable(text: &str, makefile: &str) -> Option<String> {
    let Some(name) = text
        .strip_prefix("$(")
        .and_then(|rest| rest.strip_suffix(')'))
    else {
        return Some(text.to_owned());
    };
    let assignment = format!(r"(?m)^{}\s*[:?]?=\s*(\S+)\s*$", regex::escape(name));
    find_captures(&assignment, makefile).pop()
}

/// Whether the project uses OpenMP, and whether it needs a C++ compiler.
#[derive(Clone, Copy)]
pub struct CompilerRequirements {
    openmp: bool,
    cxx: bool,
}

impl CompilerRequirements {
    pub fn detect(directory: &Path, build: Option<&DetectedBuild>) -> CompilerRequirements {
        let files = list_project_files(directory);
        let is_cxx = |file: &PathBuf| {
            FileType::from_path(file)
                .is_some_and(|file| file.is_source() && file.language == Language::Cxx)
        };
        let mut code = files
            .iter()
            .filter(|file| super::references::is_code(file))
            .take(2_000);
        CompilerRequirements {
            openmp: code.any(|file| read_text(&directory.join(file)).contains("<omp.h>")),
            cxx: files.iter().any(is_cxx) || build.is_some_and(|build| build.system == "cmake"),
        }
    }

    /// Compiles a test program, since distributions package a compiler's OpenMP and C++ support
    /// separately.
    pub fn is_met_by(self, toolchain: &Toolchain) -> bool {
        let (compiler, language) = if self.cxx {
            (&toolchain.cxx, "c++")
        } else {
            (&toolchain.cc, "c")
        };
        let Some(compiler) = compiler else {
            return false;
        };
        let openmp_args: &[&str] = if self.openmp {
            &["-fopenmp", "-include", "omp.h"]
        } else {
            &[]
        };
        Command::new(&compiler.path)
            .args(&compiler.args)
            .args(["-x", language, "-", "-o", "/dev/null"])
            .args(openmp_args)
            .args(&compiler.link_args)
            .input("int main(void) { return 0; }")
            .run()
            .is_ok_and(|finished| finished.is_success())
    }
}

pub fn detect_programs(directory: &Path) -> Vec<DetectedProgram> {
    let is_source = |file: &PathBuf| FileType::from_path(file).is_some_and(FileType::is_source);
    let has_main = |file: &PathBuf| {
        has_match(
            r"\b(?:int|void|auto)\s+(main)\s*\(",
            &read_text(&directory.join(file)),
        )
    };
    let (mains, support_sources): (Vec<_>, Vec<_>) = list_project_files(directory)
        .into_iter()
        .filter(is_source)
        .partition(has_main);
    let stem_counts = mains.iter().counts_by(|main| main.file_stem());
    let create_program = |main: &PathBuf| {
        let name = if stem_counts[&main.file_stem()] == 1 {
            main.file_stem().unwrap_or_default().display().to_string()
        } else {
            main.to_string_lossy().replace(['/', '.'], "-")
        };
        let sources = std::iter::once(main).chain(&support_sources);
        DetectedProgram {
            name,
            sources: sources.map(|file| file.display().to_string()).collect(),
        }
    };
    mains.iter().map(create_program).collect()
}
