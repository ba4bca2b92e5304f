//! The YAML syntax of an entry of the `flags` axis.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::yaml::{ConfigError, TextOr, Words, normalize_key};
use crate::model::{Family, Flags};
use crate::text::join_shell_args;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct FlagsSection {
    add: Words,
    /// Flags to remove from the project's own.
    remove: Words,
    /// Added only for gcc.
    gcc: Words,
    /// Added only for clang.
    clang: Words,
    /// Added only for nvcc.
    nvcc: Words,
}

impl FlagsSection {
    /// Returns the field for the YAML key `key`. Each compiler family's key is its name.
    fn get_field_mut(&mut self, key: &str) -> Option<&mut Words> {
        match key {
            "add" => Some(&mut self.add),
            "remove" => Some(&mut self.remove),
            "gcc" => Some(&mut self.gcc),
            "clang" => Some(&mut self.clang),
            "nvcc" => Some(&mut self.nvcc),
            _ => None,
        }
    }

    /// Reads `entries` as the fields of one section, if they all are: `{add: -O3, remove: -g}` is
    /// one entry, not two named `add` and `remove`.
    pub(crate) fn from_named_entries(
        entries: &IndexMap<String, TextOr<FlagsSection>>,
    ) -> Option<FlagsSection> {
        let mut section = FlagsSection::default();
        for (key, value) in entries {
            let TextOr::Text(text) = value else {
                return None;
            };
            *section.get_field_mut(&normalize_key(key))? = Words(Words::split(text).ok()?);
        }
        Some(section)
    }

    pub(crate) fn into_flags(mut self) -> Flags {
        let mut by_family = BTreeMap::new();
        for family in Family::iter_all() {
            if let Some(Words(args)) = self.get_field_mut(family.get_info().name)
                && !args.is_empty()
            {
                by_family.insert(family, std::mem::take(args));
            }
        }
        Flags {
            add: self.add.0,
            remove: self.remove.0,
            by_family,
        }
    }
}

/// Parses `text` by shell rules into flags to add.
pub(super) fn parse_flags(text: &str) -> Result<Flags, ConfigError> {
    Words::split(text)
        .map(Flags::from_added)
        .map_err(ConfigError::new)
}

/// Returns the name of an unnamed entry with `flags`, such as `-O3, without -g`.
pub(super) fn describe_flags(flags: &Flags) -> String {
    let mut parts = Vec::new();
    if !flags.add.is_empty() {
        parts.push(join_shell_args(&flags.add));
    }
    for (family, args) in &flags.by_family {
        parts.push(format!("{family}: {}", join_shell_args(args)));
    }
    if !flags.remove.is_empty() {
        parts.push(format!("without {}", join_shell_args(&flags.remove)));
    }
    parts.join(", ")
}
