//! Finds the secrets in files that a build or a run reads, such as a `.env` that a command sources.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use itertools::Itertools;
use perfbisect_core::model::{BuildSteps, Variant};
use regex::Regex;

use super::classify::{self, SecretCandidate};
use super::registry::register_candidates;

/// A larger file is data.
const MAX_CREDENTIAL_FILE_BYTES: u64 = 64 << 10;

/// Whether only the owner can read a file, and not merely because the umask makes every new file
/// so.
pub fn is_private(metadata: &Metadata) -> bool {
    static UMASK_PERMITS_READING: LazyLock<bool> = LazyLock::new(|| {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let umask = status
            .lines()
            .find_map(|line| u32::from_str_radix(line.strip_prefix("Umask:")?.trim(), 8).ok());
        umask.is_none_or(|umask| umask & 0o044 != 0o044)
    });
    metadata.mode() & 0o044 == 0 && *UMASK_PERMITS_READING
}

/// Whether `content` is text with a PEM, OpenSSH or PGP private key. A program that parses keys has
/// only the header.
fn contains_private_key(content: &[u8]) -> bool {
    static PRIVATE_KEY: LazyLock<Regex> = LazyLock::new(|| {
        classify::compile_regex(
            r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----(?:\s|\\n)+[A-Za-z0-9+/]",
        )
    });
    memchr::memmem::find(content, b"PRIVATE KEY").is_some()
        && str::from_utf8(content).is_ok_and(|text| PRIVATE_KEY.is_match(text))
}

/// The content of `path`, if it is a text file that is small enough to hold credentials.
fn read_small_text(path: &Path) -> Option<String> {
    path.metadata()
        .ok()
        .filter(|metadata| metadata.is_file() && metadata.len() <= MAX_CREDENTIAL_FILE_BYTES)?;
    std::fs::read_to_string(path)
        .ok()
        .filter(|text| !text.contains('\0'))
}

pub fn is_private_key_file(path: &Path) -> bool {
    read_small_text(path).is_some_and(|text| contains_private_key(text.as_bytes()))
}

fn find_in_path(path: &Path) -> Vec<SecretCandidate> {
    let is_c_source = |text: &str| {
        ["#include", "#define ", "#if", "#pragma "]
            .iter()
            .any(|word| text.contains(word))
    };
    let Some(text) = read_small_text(path).filter(|text| !is_c_source(text)) else {
        return Vec::new();
    };
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    find_in_file(
        &name,
        &text,
        path.metadata().is_ok_and(|metadata| is_private(&metadata)),
    )
}

/// Whether `path` is a small text file that defines a secret or holds a registered one.
pub fn file_contains_secret(path: &Path) -> bool {
    !find_in_path(path).is_empty()
        || read_small_text(path)
            .is_some_and(|text| !super::find_references(text.as_bytes()).is_empty())
}

/// Registers the secrets in the file at `path`, if it is a small text file.
pub fn register_file(path: &Path) {
    register_candidates(find_in_path(path));
}

/// Registers the secrets in the files that a traced command read.
pub(crate) fn register_inputs<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) {
    let toolchain_cache = crate::layout::get_cache_directory().ok();
    let is_installed = |path: &Path| {
        ["/usr", "/lib", "/lib64"]
            .iter()
            .any(|prefix| path.starts_with(prefix))
            || toolchain_cache
                .as_ref()
                .is_some_and(|cache| path.starts_with(cache))
    };
    for path in paths {
        if !is_installed(path) {
            register_file(path);
        }
    }
}

/// In a private file, every value that is not a plain word or number is a secret, whatever its
/// name.
pub(super) fn find_in_file(file_name: &str, text: &str, is_private: bool) -> Vec<SecretCandidate> {
    let mut candidates = classify::find_in_text(text);
    let is_private_value =
        |value: &str| is_private && classify::is_distinctive(value) && !classify::is_setting(value);
    for (name, value) in text.lines().filter_map(parse_shell_assignment) {
        candidates.extend(classify::find_in_variable(name, &value));
        if is_private_value(&value) {
            candidates.push(SecretCandidate::new(name, &value));
        }
    }
    let variable = file_name.trim_start_matches('.').to_ascii_uppercase();
    let words = text.split_whitespace().collect_vec();
    match words[..] {
        [value] if !value.trim_end_matches('=').contains('=') => {
            // A random string alone may be a seed or an expected checksum, so only the file's name
            // or mode counts.
            let is_secret =
                is_private_value(value) || classify::is_secret_by_name(&variable, value);
            if is_secret {
                candidates.push(SecretCandidate::new(&variable, value));
            }
        }
        // The syntax of `.netrc`.
        ["machine" | "default", ..] => {
            let passwords = words
                .iter()
                .tuple_windows()
                .filter(|(keyword, _)| **keyword == "password");
            candidates
                .extend(passwords.map(|(_, password)| SecretCandidate::new(&variable, password)));
        }
        _ if contains_private_key(text.as_bytes()) => {
            let key_lines = words.iter().filter(|word| word.len() >= 32);
            candidates.extend(key_lines.map(|line| SecretCandidate::new(&variable, line)));
        }
        _ => {}
    }
    candidates
}

/// Parses `NAME=value` or `export NAME="value"`, if the value is a literal.
pub fn parse_shell_assignment(line: &str) -> Option<(&str, String)> {
    let line = line.trim();
    let (name, value) = line
        .strip_prefix("export ")
        .unwrap_or(line)
        .split_once('=')?;
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return None;
    }
    let value = shlex::split(value)?.into_iter().exactly_one().ok()?;
    classify::is_literal(&value).then_some((name, value))
}

/// Registers the secrets in the hidden and private files directly in `directory`, and in the files
/// that the variant's commands name. A traced run registers the other files that it reads.
pub fn register_variant(variant: &Variant, directory: &Path) {
    for entry in std::fs::read_dir(directory).into_iter().flatten().flatten() {
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        if is_hidden || entry.metadata().is_ok_and(|metadata| is_private(&metadata)) {
            register_file(&entry.path());
        }
    }
    let mut commands = vec![&variant.workload.run];
    if let BuildSteps::Command(command) = &variant.workload.build {
        commands.push(command);
    }
    let is_separator = |c: char| c.is_whitespace() || "\"';&|<>()=`".contains(c);
    for word in commands
        .into_iter()
        .flat_map(|command| command.split(is_separator))
        .unique()
    {
        register_file(&directory.join(expand_home(word)));
    }
}

fn expand_home(word: &str) -> PathBuf {
    let relative_path = ["~/", "$HOME/", "${HOME}/"]
        .iter()
        .find_map(|prefix| word.strip_prefix(prefix));
    relative_path
        .zip(dirs::home_dir())
        .map_or_else(|| word.into(), |(path, home)| home.join(path))
}
