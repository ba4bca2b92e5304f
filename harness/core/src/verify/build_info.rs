//! Strings that a program can print about its own build, such as `__VERSION__` or its flags.

use std::collections::{BTreeSet, HashSet};

use itertools::Itertools;
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::model::Artifact;

/// Starts a line from which the build's own strings were removed.
pub(super) const BANNER_MARKER: &str = "PERFBISECT_BANNER";

/// The values of `__STDC_VERSION__`, `__cplusplus` and `_OPENMP`, whose defaults depend on the
/// compiler.
const STANDARD_VERSIONS: [&str; 20] = [
    "199711", "199901", "200805", "201103", "201107", "201112", "201307", "201402", "201511",
    "201703", "201710", "201811", "202000", "202002", "202011", "202100", "202111", "202302",
    "202311", "202411",
];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct BuildInfo {
    /// Of the compilers and the CUDA toolkit, such as `12.2.0`.
    pub versions: BTreeSet<String>,
    /// The compilers' `--version` lines.
    pub description: String,
    /// The compilers' names, the flags and the abbreviated commit.
    pub identifiers: BTreeSet<String>,
}

impl BuildInfo {
    pub fn from_artifact(artifact: &Artifact) -> BuildInfo {
        let recipe = &artifact.variant.recipe;
        let toolchain = &recipe.toolchain;
        let mut info = BuildInfo {
            description: toolchain.description.clone(),
            ..BuildInfo::default()
        };
        let description_parts = toolchain
            .description
            .split(|character: char| !character.is_ascii_digit() && character != '.');
        info.versions.extend(
            description_parts
                .filter(|word| word.split('.').count() == 3)
                .map(String::from),
        );
        info.versions.insert(toolchain.version.clone());
        info.versions.extend(
            toolchain
                .toolkit
                .as_ref()
                .map(|toolkit| toolkit.version.clone()),
        );
        for family in [toolchain.family, toolchain.get_host_family()] {
            let family_info = family.get_info();
            info.identifiers
                .extend(family_info.self_identifiers.iter().map(|&name| name.into()));
            info.versions
                .extend(family_info.emulated_version.map(String::from));
            info.identifiers.extend(
                recipe
                    .flags
                    .get_added_args(family)
                    .into_iter()
                    .filter(|flag| is_option(flag)),
            );
        }
        let used_flags = artifact
            .compiles
            .iter()
            .flat_map(|compile| compile.flags.iter().flatten());
        info.identifiers.extend(
            used_flags
                .chain(&toolchain.flags)
                .filter(|flag| is_option(flag))
                .cloned(),
        );
        info.identifiers.extend(
            artifact
                .commit
                .as_ref()
                .and_then(|commit| commit.get(..7))
                .map(String::from),
        );
        info
    }

    /// The forms in which programs print its versions: `12`, `12.4`, `12040` and `120400`.
    fn list_version_numbers(&self) -> HashSet<String> {
        let mut numbers = HashSet::new();
        for version in &self.versions {
            let parts = version
                .split('.')
                .map_while(|part| part.parse::<u32>().ok())
                .map(u64::from);
            let Some([major, minor, patch]) = parts.pad_using(3, |_| 0).next_array() else {
                continue;
            };
            let encodings = [
                major,
                major * 1000 + minor * 10,
                major * 10_000 + minor * 100 + patch,
            ];
            numbers.extend(encodings.map(|number| number.to_string()));
            numbers.insert(format!("{major}.{minor}"));
        }
        numbers
    }
}

fn is_option(flag: &str) -> bool {
    flag.starts_with('-')
        && flag
            .trim_start_matches('-')
            .starts_with(char::is_alphabetic)
}

/// Recognises the strings of the two builds that are compared.
pub(super) struct Banners {
    /// Matches the strings that identify a build. `None` if none is known.
    identifier: Option<Regex>,
    description_tokens: HashSet<String>,
    version_numbers: [HashSet<String>; 2],
}

impl Banners {
    pub(super) fn new(builds: [&BuildInfo; 2]) -> Banners {
        let versions = builds
            .iter()
            .flat_map(|build| &build.versions)
            .filter(|text| text.split('.').count() > 2);
        let versions =
            versions.map(|version| format!(r"(^|[^0-9.]){}($|[^0-9])", regex::escape(version)));
        let identifiers = builds
            .iter()
            .flat_map(|build| &build.identifiers)
            .unique()
            .map(|identifier| {
                let escaped = regex::escape(identifier);
                if is_option(identifier) {
                    format!(r#"(^|[ \t"'(\[=:,]){escaped}($|[ \t"')\],;])"#)
                } else if identifier.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                    format!("(^|[^0-9a-f]){escaped}")
                } else {
                    format!("(^|[^a-zA-Z])(?i-u:{escaped})")
                }
            });
        let pattern = versions.chain(identifiers).join("|");
        let tokens = builds
            .iter()
            .flat_map(|build| build.description.split_whitespace());
        Banners {
            identifier: Regex::new(&pattern).ok().filter(|_| !pattern.is_empty()),
            description_tokens: tokens
                .map(|word| trim_punctuation(word).to_lowercase())
                .collect(),
            version_numbers: builds.map(BuildInfo::list_version_numbers),
        }
    }

    /// If `line` names a build: the marker, the numbers before the build's strings, and all text
    /// after them.
    pub(crate) fn reduce_line(&self, line: &str) -> Option<String> {
        let identifier = self
            .identifier
            .as_ref()
            .filter(|identifier| identifier.is_match(line))?;
        let is_build_string = |word: &str| {
            let trimmed = trim_punctuation(word).to_lowercase();
            identifier.is_match(word)
                || self.description_tokens.contains(&trimmed)
                || self
                    .version_numbers
                    .iter()
                    .any(|numbers| numbers.contains(&trimmed))
        };
        let tokens = line.split_whitespace().collect_vec();
        let last_index = tokens.iter().rposition(|word| is_build_string(word))?;
        let has_digit = |word: &str| word.contains(|character: char| character.is_ascii_digit());
        let numbers = tokens[..last_index]
            .iter()
            .filter(|word| has_digit(word) && !is_build_string(word));
        Some(
            [&BANNER_MARKER]
                .into_iter()
                .chain(numbers)
                .chain(&tokens[last_index + 1..])
                .join(" "),
        )
    }

    /// Whether each side printed a version number of its own toolchain.
    pub(crate) fn are_versions(&self, expected: &str, actual: &str) -> bool {
        let [baseline, candidate] = &self.version_numbers;
        (baseline.contains(expected) && candidate.contains(actual) && !baseline.contains(actual))
            || (STANDARD_VERSIONS.contains(&expected) && STANDARD_VERSIONS.contains(&actual))
    }
}

fn trim_punctuation(word: &str) -> &str {
    word.trim_matches(|character: char| !character.is_alphanumeric())
}
