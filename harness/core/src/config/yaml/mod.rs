//! Deserializes perfbisect's YAML files into serde types.
//!
//! Unlike plain `serde_yaml`, scalars keep their spelling (`12.10`), keys are case-insensitive, a
//! single value is accepted as a one-element list, unknown keys are rejected, and every error has a
//! line number.

mod deserializer;
mod shapes;
mod tree;

use std::fmt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
pub use shapes::Seconds;
pub(crate) use shapes::TextOr;
pub(super) use shapes::{Entries, Words};
pub use tree::MAX_BYTES;

/// A file's path and text, retained so that errors found after deserialization can be given a line
/// number.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct YamlDocument {
    path: PathBuf,
    text: String,
}

impl YamlDocument {
    pub fn new(text: &str, path: &Path) -> YamlDocument {
        YamlDocument {
            path: path.to_owned(),
            text: text.trim_start_matches('\u{feff}').to_owned(),
        }
    }

    pub(crate) fn deserialize<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        let root = tree::parse_tree(&self.text)
            .map_err(|error| self.make_error(error.line, error.message))?;
        T::deserialize(&root).map_err(|error| self.locate_error(error))
    }

    pub fn locate_error(&self, error: KeyError) -> ConfigError {
        self.make_error(
            tree::find_line(&self.text, &error.key_path.0),
            error.message,
        )
    }

    fn make_error(&self, line: Option<usize>, message: String) -> ConfigError {
        let excerpt = line.and_then(|line| self.text.lines().nth(line - 1));
        let excerpt = excerpt.map(|text| {
            text.trim()
                .chars()
                .filter(|c| !c.is_control())
                .take(100)
                .collect()
        });
        ConfigError {
            path: self.path.clone(),
            line,
            excerpt,
            message,
        }
    }
}

/// An error in a configuration file, with its location and, in `message`, the likely fix.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConfigError {
    pub path: PathBuf,
    pub line: Option<usize>,
    excerpt: Option<String>,
    pub message: String,
}

impl ConfigError {
    /// Creates an error without a location, such as one in a command-line option.
    pub fn new(message: impl ToString) -> ConfigError {
        YamlDocument::default().make_error(None, message.to_string())
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: ", self.path.display())?,
            None if self.path.as_os_str().is_empty() => {}
            None => write!(f, "{}: ", self.path.display())?,
        }
        f.write_str(&self.message)?;
        match (self.line, &self.excerpt) {
            (Some(line), Some(excerpt)) => write!(f, "\n{line:>5} | {excerpt}"),
            _ => Ok(()),
        }
    }
}

impl std::error::Error for ConfigError {}

/// The path from a document's root to one value, as map keys and list indices.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct KeyPath(Vec<String>);

impl KeyPath {
    pub fn root() -> KeyPath {
        KeyPath::default()
    }

    pub fn join(&self, key: impl ToString) -> KeyPath {
        KeyPath(self.0.iter().cloned().chain([key.to_string()]).collect())
    }

    pub fn make_error(&self, message: impl ToString) -> KeyError {
        KeyError {
            key_path: self.clone(),
            message: message.to_string(),
        }
    }
}

/// An error at a `KeyPath` that has not been resolved to a line number yet.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct KeyError {
    key_path: KeyPath,
    message: String,
}

/// Formats an error for an unknown `input` of the given `kind`, with the closest of `valid_names`
/// or a list of them.
pub fn format_unknown_name<S: AsRef<str>>(
    kind: &str,
    input: &str,
    valid_names: impl IntoIterator<Item = S>,
) -> String {
    let valid_names: Vec<String> = valid_names
        .into_iter()
        .map(|name| name.as_ref().to_owned())
        .collect();
    match find_closest_name(input, &valid_names) {
        Some(suggestion) => format!("unknown {kind} `{input}`; did you mean `{suggestion}`?"),
        None if valid_names.is_empty() => format!("unknown {kind} `{input}`"),
        None => format!(
            "unknown {kind} `{input}`; available: {}",
            valid_names[..valid_names.len().min(30)].join(", ")
        ),
    }
}

/// Returns the entry of `valid_names` with the smallest edit distance to `input`, if that is at
/// most a third of its length.
pub(crate) fn find_closest_name<'a, S: AsRef<str>>(
    input: &str,
    valid_names: &'a [S],
) -> Option<&'a str> {
    let input: String = normalize_key(input).chars().take(100).collect();
    let distances = valid_names.iter().map(|name| {
        (
            strsim::osa_distance(&input, &normalize_key(name.as_ref())),
            name.as_ref(),
        )
    });
    distances
        .min_by_key(|(distance, _)| *distance)
        .filter(|(distance, _)| *distance <= input.len().div_ceil(3))
        .map(|(_, name)| name)
}

/// Lowercases `key` and replaces `-` with `_`, since neither difference is significant.
pub(super) fn normalize_key(key: &str) -> String {
    key.to_lowercase().replace('-', "_")
}
