//! The axes of a matrix, and their replacement from the command line.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::flags::parse_flags;
use super::yaml::{ConfigError, format_unknown_name};
use crate::model::{Env, Flags, PipelineStage};

/// Each axis maps entry names to values, with the baseline first. An empty axis has one implicit
/// default entry.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Matrix {
    /// Maps the name used in labels to the name to resolve. The two differ for a path relative to
    /// the suite file.
    pub toolchains: IndexMap<String, String>,
    pub flags: IndexMap<String, Flags>,
    pub pipelines: IndexMap<String, Vec<PipelineStage>>,
    pub args: IndexMap<String, Vec<String>>,
    pub env: IndexMap<String, Env>,
    /// The values of each `{name}` placeholder in flags, args and env, with their spelling in the
    /// file.
    pub sweeps: IndexMap<String, Vec<String>>,
    /// A cell is excluded if, for some rule, it has one of the listed entries on every axis that
    /// the rule names.
    pub exclude: Vec<IndexMap<String, Vec<String>>>,
    pub arch: Option<String>,
}

/// Command-line replacements for the matrix's axes. An empty field leaves its axis unchanged.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overrides {
    pub toolchains: Vec<String>,
    /// Each is the name of one of the matrix's entries, or flags to split as a shell would.
    pub flags: Vec<String>,
    pub arch: Option<String>,
}

/// The name of the entry that adds no flags, arguments or variables.
pub(super) const DEFAULT_ENTRY_NAME: &str = "default";

/// The name of the pipeline without stages.
pub(super) const PLAIN_PIPELINE_NAME: &str = "plain";

impl Matrix {
    pub(super) fn apply_overrides(&mut self, overrides: &Overrides) -> Result<(), ConfigError> {
        if !overrides.toolchains.is_empty() {
            let resolve_name = |name: &String| self.toolchains.get(name).unwrap_or(name).clone();
            self.toolchains = overrides
                .toolchains
                .iter()
                .map(|name| (name.clone(), resolve_name(name)))
                .collect();
        }
        if !overrides.flags.is_empty() {
            let mut entries = IndexMap::new();
            for text in &overrides.flags {
                entries.insert(normalize_entry_name(text), self.resolve_flags(text)?);
            }
            self.flags = entries;
        }
        if let Some(arch) = &overrides.arch {
            self.arch = Some(parse_arch(arch)?);
        }
        Ok(())
    }

    /// Returns the entry named `text`, or else `text` split into flags by shell rules.
    pub fn resolve_flags(&self, text: &str) -> Result<Flags, ConfigError> {
        match self.flags.get(text) {
            Some(flags) => Ok(flags.clone()),
            None if text == DEFAULT_ENTRY_NAME => Ok(Flags::default()),
            None if !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || c == '_') => {
                let message = format_unknown_name("set of flags", text, self.flags.keys());
                Err(ConfigError::new(format!(
                    "{message} (a flag starts with `-`)"
                )))
            }
            None => parse_flags(text),
        }
    }
}

/// Trims `name`, and replaces an empty one with `DEFAULT_ENTRY_NAME`.
pub(super) fn normalize_entry_name(name: &str) -> String {
    match name.trim() {
        "" => DEFAULT_ENTRY_NAME.into(),
        name => name.into(),
    }
}

/// Normalizes a GPU architecture written as `sm_90`, `90` or `9.0` to the form `sm_90`.
pub(super) fn parse_arch(text: &str) -> Result<String, ConfigError> {
    let lowercase = text.trim().to_lowercase().replace('.', "");
    let number = lowercase
        .trim_start_matches("sm")
        .trim_start_matches(['_', '-']);
    match number
        .strip_suffix(['a', 'f'])
        .unwrap_or(number)
        .parse::<u16>()
    {
        Ok(20..=999) => Ok(format!("sm_{number}")),
        _ => Err(ConfigError::new(format!(
            "`{text}` is not a GPU architecture; write it like `sm_90`"
        ))),
    }
}
