//! Keeps secrets and credential files out of a report that is meant to be published.

use std::path::Path;

use itertools::Itertools;
use perfbisect_core::text::join_shell_args;
use perfbisect_system::secrets;

/// Valid in an identifier and in a string literal, so that preprocessed source still compiles.
const REPLACEMENT: &str = "REDACTED";

pub(crate) fn contains_secret(content: &[u8]) -> bool {
    !secrets::find_references(content).is_empty()
}

pub(crate) fn replace_secrets(content: &[u8]) -> Vec<u8> {
    let mut replaced = content.to_vec();
    for (range, _) in secrets::find_references(content).into_iter().rev() {
        replaced.splice(range, REPLACEMENT.bytes());
    }
    replaced
}

/// A shell command that exports a variable. A secret value comes from the reader's environment.
pub(crate) fn format_export(name: &str, value: &str) -> String {
    let assignment = format!("{name}={value}");
    if contains_secret(assignment.as_bytes()) {
        format_export_from_environment(name)
    } else {
        format!("export {}", join_shell_args(&[assignment]))
    }
}

fn format_export_from_environment(name: &str) -> String {
    format!("export {name}=\"${{{name}:-{REPLACEMENT}}}\"")
}

/// An input of the run that a report must not hold.
pub(super) struct CredentialFile {
    pub reason: &'static str,
    /// For a file of variable assignments: the same without secret values, which `reproduce.sh`
    /// writes in its place.
    pub substitute: Option<String>,
}

/// `None` if the file at `path` is an ordinary input.
pub(crate) fn classify_input(path: &Path) -> Option<CredentialFile> {
    secrets::register_file(path);
    let is_private = path
        .metadata()
        .is_ok_and(|metadata| secrets::is_private(&metadata));
    let substitute = || format_substitute(&std::fs::read_to_string(path).ok()?, is_private);
    if secrets::is_private_key_file(path) {
        Some(CredentialFile {
            reason: "holds a private key",
            substitute: None,
        })
    } else if secrets::file_contains_secret(path) && (is_private || substitute().is_some()) {
        Some(CredentialFile {
            reason: "holds credentials",
            substitute: substitute(),
        })
    } else {
        is_private.then(|| CredentialFile {
            reason: "only its owner can read",
            substitute: substitute(),
        })
    }
}

/// `None` unless `text` consists of assignments and comments. Of a private file, only numbers are
/// kept.
fn format_substitute(text: &str, is_private: bool) -> Option<String> {
    let format_line = |line: &str| {
        let (name, value) = secrets::parse_shell_assignment(line)?;
        let is_secret =
            contains_secret(line.as_bytes()) || (is_private && value.parse::<f64>().is_err());
        Some(if is_secret {
            format_export_from_environment(name)
        } else {
            line.to_owned()
        })
    };
    let lines = text
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    let lines: Vec<_> = lines.map(format_line).collect::<Option<_>>()?;
    Some(lines.iter().join("\n"))
}
