//! Finds the paths that a workload's sources and scripts reference, so that its copy can include
//! only part of its directory, or paths outside it.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use perfbisect_core::compiler::FileType;
use perfbisect_core::model::{BuildSteps, Variant, Verify};
use perfbisect_system::Runtime;
use perfbisect_system::paths::{make_relative, normalize_path};
use regex::Regex;

use super::copy;

/// Larger files are treated as data and are not scanned.
const MAX_TEXT_BYTES: u64 = 4 << 20;

pub(super) fn is_code(path: &Path) -> bool {
    FileType::from_path(path).is_some_and(FileType::is_code)
}

fn read_text(path: &Path) -> Option<String> {
    path.metadata()
        .ok()
        .filter(|file| file.is_file() && file.len() <= MAX_TEXT_BYTES)?;
    Some(String::from_utf8_lossy_owned(std::fs::read(path).ok()?))
}

/// The commands, flags, arguments and variables of variants that share a build.
pub(super) fn list_settings(variants: &[&Variant]) -> Vec<String> {
    let mut texts = Vec::new();
    for variant in variants {
        let workload = &variant.workload;
        texts.extend(
            [&workload.run]
                .into_iter()
                .chain(&workload.train)
                .chain(&variant.args)
                .cloned(),
        );
        texts.extend(workload.env.values().chain(variant.env.values()).cloned());
        if let Verify::Command(command) = &workload.verify {
            texts.push(command.clone());
        }
        if let BuildSteps::Command(command) = &workload.build {
            texts.push(command.clone());
        }
        for recipe in variant.overrides.values().chain([&variant.recipe]) {
            let flags = recipe
                .flags
                .add
                .iter()
                .chain(recipe.flags.by_family.values().flatten());
            texts.extend(flags.chain(&recipe.toolchain.flags).cloned());
        }
    }
    texts
}

/// The tokens of a command or script that could be paths.
fn extract_path_tokens(text: &str) -> Vec<String> {
    let pieces = text
        .split(|c: char| c.is_whitespace() || "=,:;<>|&()\"'`@".contains(c))
        .map(String::from);
    let tokens = pieces
        .chain(shlex::split(text).into_iter().flatten())
        .chain([text.to_owned()]);
    tokens
        .map(|token| {
            ["-I", "-L"]
                .iter()
                .find_map(|option| token.strip_prefix(option))
                .unwrap_or(&token)
                .into()
        })
        .collect()
}

/// The transitive closure of `sources` and the paths that they, their headers, their scripts or the
/// variants' settings reference.
pub(super) fn collect_referenced_paths(
    directory: &Path,
    sources: &[PathBuf],
    variants: &[&Variant],
) -> BTreeSet<PathBuf> {
    let mut names: Vec<String> = list_settings(variants)
        .iter()
        .flat_map(|text| extract_path_tokens(text))
        .collect();
    let search_directories = names
        .iter()
        .filter(|name| !name.is_empty())
        .map(|name| normalize_path(&directory.join(name)));
    let search_directories: BTreeSet<_> = search_directories
        .filter(|path| path.is_dir() && path.parent().is_some())
        .collect();
    // The program that the build produces is not an input, even if a file of that name exists.
    names.retain(|name| name.trim_start_matches("./") != variants[0].workload.name);
    let mut pending_paths: Vec<_> = names
        .iter()
        .flat_map(|name| expand_path_pattern(directory, directory, name))
        .collect();
    pending_paths.extend(
        sources
            .iter()
            .map(|source| normalize_path(&directory.join(source))),
    );
    let mut referenced_paths = BTreeSet::new();
    while let Some(path) = pending_paths.pop() {
        if !referenced_paths.insert(path.clone()) {
            continue;
        }
        let text = match variants[0]
            .source
            .edits
            .get(&make_relative(directory, &path))
        {
            Some(Some(edited)) => String::from_utf8_lossy(edited).into_owned(),
            Some(None) | None => read_text(&path).unwrap_or_default(),
        };
        let has_script_extension = path
            .extension()
            .is_some_and(|extension| ["sh", "py", "rsp"].iter().any(|name| extension == *name));
        if has_script_extension || text.starts_with("#!") {
            for name in text.lines().flat_map(extract_path_tokens) {
                pending_paths.extend(expand_path_pattern(directory, directory, &name));
            }
        } else if is_code(&path) || text.contains("#include") {
            let parent = path.parent().unwrap_or(directory);
            pending_paths.extend(list_code_references(
                &text,
                parent,
                directory,
                &search_directories,
            ));
        }
    }
    referenced_paths
}

/// The paths that the includes and string literals in `text` name. `parent` is the directory of its
/// file, and `directory` is the workload's.
fn list_code_references(
    text: &str,
    parent: &Path,
    directory: &Path,
    search_directories: &BTreeSet<PathBuf>,
) -> Vec<PathBuf> {
    // Character literals are matched so that `'"'` does not start a string.
    static INCLUDE_OR_LITERAL: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = concat!(
            r"(?m)^[ \t]*#[ \t]*include\w*[ \t]*<(?<header>[^>\n]+)>",
            r"|'(?:\\.|[^'\n])'",
            r#"|"(?<string>(?:\\.|[^"\\\n])*)""#,
        );
        Regex::new(pattern).expect("the pattern is valid")
    });
    let header_bases: BTreeSet<_> = search_directories.iter().map(PathBuf::as_path).collect();
    let mut string_bases = header_bases.clone();
    string_bases.extend([parent, directory]);
    let mut paths = Vec::new();
    for captures in INCLUDE_OR_LITERAL.captures_iter(text) {
        let (name, bases) = match (captures.name("header"), captures.name("string")) {
            (Some(header), _) => (header.as_str(), &header_bases),
            (None, Some(string)) => (string.as_str(), &string_bases),
            (None, None) => continue,
        };
        for base in bases {
            paths.extend(expand_path_pattern(directory, base, name));
        }
    }
    paths
}

/// Resolves the relative `name` from `base`. Patterns such as `in%d.txt` and `*.txt` expand to all
/// matching paths.
fn expand_path_pattern(directory: &Path, base: &Path, name: &str) -> Vec<PathBuf> {
    static PLACEHOLDER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"%[-0-9.lzh]*[dius]|\*|\$\{?\w+\}?").expect("valid"));
    let is_system_path = ["/usr", "/opt", "/etc", "/dev", "/proc", "/sys"]
        .iter()
        .any(|root| base.starts_with(root));
    if name.is_empty()
        || name.starts_with('/')
        || name.len() > 1024
        || (is_system_path && !base.starts_with(directory))
    {
        return Vec::new();
    }
    let exists = |path: &PathBuf| path.symlink_metadata().is_ok() && !directory.starts_with(path);
    if !name.contains(['%', '*', '$']) {
        return Some(normalize_path(&base.join(name)))
            .filter(exists)
            .into_iter()
            .collect();
    }
    let pieces: Vec<_> = PLACEHOLDER.split(name).collect();
    let (parent, prefix) = pieces[0].rsplit_once('/').unwrap_or(("", pieces[0]));
    let suffix = pieces[pieces.len() - 1];
    let parent = normalize_path(&base.join(parent));
    if exists(&parent) {
        return vec![parent];
    }
    // A format string such as "%d" must not match every file.
    let is_specific = pieces.len() > 1
        && (prefix.len() >= 3
            || (suffix.starts_with('.') && (!prefix.is_empty() || name.contains('*'))));
    if !is_specific {
        return Vec::new();
    }
    let entries = std::fs::read_dir(parent).into_iter().flatten().flatten();
    let is_match = |name: &str| name.starts_with(prefix) && name.ends_with(suffix);
    entries
        .filter(|entry| is_match(&entry.file_name().to_string_lossy()))
        .map(|entry| entry.path())
        .collect()
}

fn is_build_script(path: &Path) -> bool {
    let name = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let prefixes = [
        "makefile",
        "cmakelists.txt",
        "meson.build",
        "configure",
        "sconstruct",
        "make.",
    ];
    prefixes.iter().any(|prefix| name.starts_with(prefix))
        || [".mk", ".mak", "makefile", ".cmake", ".sh", ".py"]
            .iter()
            .any(|suffix| name.ends_with(suffix))
}

/// The names of the files that a build in `directory` may use if they exist: all that its command
/// and scripts name, and what its sources test with `__has_include`.
pub(super) fn list_optional_names(
    runtime: &Runtime,
    directory: &Path,
    variant: &Variant,
) -> HashSet<OsString> {
    let mut lines = Vec::new();
    if let BuildSteps::Command(command) = &variant.workload.build {
        lines.push(command.clone());
    }
    for entry in copy::walk_directory(runtime, directory) {
        let is_script = is_build_script(entry.path());
        if !is_script && !is_code(entry.path()) {
            continue;
        }
        let text = read_text(entry.path()).unwrap_or_default();
        lines.extend(
            text.lines()
                .filter(|line| is_script || line.contains("__has_include"))
                .map(String::from),
        );
    }
    lines
        .iter()
        .flat_map(|line| extract_path_tokens(line))
        .filter_map(|token| Some(Path::new(&token).file_name()?.into()))
        .collect()
}

/// A relative path that leads out of the project's directory.
pub(super) struct ParentReference {
    /// The number of levels above the project's directory.
    pub levels: usize,
    /// The component that follows the last `../`.
    pub name: Option<String>,
    /// False for a script in a subdirectory, whose working directory is unknown.
    pub is_certain: bool,
}

/// The references to paths above `directory` in the project's build files, includes, links and
/// commands.
pub(super) fn find_parent_references(
    runtime: &Runtime,
    directory: &Path,
    variants: &[&Variant],
) -> Vec<ParentReference> {
    let mut references = Vec::new();
    let mut texts = list_settings(variants);
    if let BuildSteps::Sources(sources) = &variants[0].workload.build {
        texts.extend(sources.iter().map(|source| source.display().to_string()));
    }
    let mut add_references = |text: &str, depth: usize, is_certain: bool| {
        for (levels, name) in parse_parent_paths(text, depth) {
            references.push(ParentReference {
                levels,
                name,
                is_certain,
            });
        }
    };
    for text in &texts {
        add_references(text, 0, true);
    }
    for entry in copy::walk_directory(runtime, directory) {
        let path = entry.path();
        let depth = entry.depth() - 1;
        if entry.path_is_symlink() {
            let target = std::fs::read_link(path).unwrap_or_default();
            add_references(&target.to_string_lossy(), depth, false);
        } else if is_build_script(path) {
            add_references(&read_text(path).unwrap_or_default(), depth, depth == 0);
        } else if is_code(path) {
            let text = read_text(path).unwrap_or_default();
            for literal in text.split('"').filter(|piece| piece.starts_with("../")) {
                add_references(literal, depth, path.with_file_name(literal).exists());
            }
        }
    }
    references
}

/// The `levels` and `name` of each [`ParentReference`] in `text`, whose file is `depth` directories
/// below the project's.
fn parse_parent_paths(text: &str, depth: usize) -> Vec<(usize, Option<String>)> {
    static PARENT_PATH: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?:^|[^.])(\.\.(?:/\.\.)*)(?:/([\w.+-]+)|[^.\w]|$)").expect("valid")
    });
    let mut paths = Vec::new();
    for line in text.lines() {
        if !line.contains("..") || line.trim_start().starts_with("# ") {
            continue;
        }
        // As in `cd build && cmake ..`.
        let enters_subdirectory = line.contains("cd ") && !line.contains("cd ..");
        let depth = if enters_subdirectory {
            depth + 1
        } else {
            depth
        };
        for captures in PARENT_PATH.captures_iter(line) {
            let levels = captures[1].matches("..").count().saturating_sub(depth);
            if levels > 0 {
                paths.push((levels, captures.get(2).map(|name| name.as_str().into())));
            }
        }
    }
    paths
}
