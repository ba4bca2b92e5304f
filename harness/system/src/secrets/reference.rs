//! The reversible form of a secret, `%secret:NAME:TAG%`, for data that is replayed later.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::{Captures, Regex};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::registry::{Occurrence, Secret, SecretMatcher};
use super::{classify, for_each_string, replace_in_field};

const PREFIX: &str = "%secret:";

static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| classify::compile_regex("%secret:([A-Za-z0-9_]+):([0-9a-f]{3})%"));

/// A deserialized value, in which the references to `missing_variables` are still unresolved.
pub struct RestoredValue<T> {
    pub value: T,
    pub missing_variables: BTreeSet<String>,
}

fn format_reference(secret: &Secret) -> String {
    format!("{PREFIX}{}:{}%", secret.name, secret.tag)
}

pub fn contains_reference(text: &str) -> bool {
    text.contains(PREFIX) && REFERENCE.is_match(text)
}

/// The names of the variables that the references in `text` stand for.
pub fn list_referenced_variables(text: &str) -> BTreeSet<String> {
    REFERENCE
        .captures_iter(text)
        .map(|captures| captures[1].to_owned())
        .collect()
}

/// `value` as JSON, with a reference in place of each registered secret.
pub fn to_json(value: &impl Serialize) -> serde_json::Result<String> {
    let matcher = SecretMatcher::get_registered();
    let mut json = serde_json::to_value(value)?;
    for_each_string(&mut json, None, &mut |field, text| {
        replace_in_field(&matcher, field, text, format_reference);
    });
    Ok(json.to_string())
}

/// Reads a cache entry that [`to_json`] wrote. `None` if it is corrupt or refers to an unregistered
/// secret.
pub fn from_json<T: DeserializeOwned>(json: &[u8]) -> Option<T> {
    let restored = restore_json(json).ok()?;
    restored
        .missing_variables
        .is_empty()
        .then_some(restored.value)
}

/// Like `serde_json::from_value`, but through bytes. Otherwise every stored type would get a second
/// deserializer, which is a large part of the build time.
pub(super) fn deserialize_value<T: DeserializeOwned>(
    json: &serde_json::Value,
) -> serde_json::Result<T> {
    serde_json::from_slice(&serde_json::to_vec(json)?)
}

/// Reads what [`to_json`] wrote, and resolves the references that it can.
pub fn restore_json<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<RestoredValue<T>> {
    if memchr::memmem::find(json, PREFIX.as_bytes()).is_none() {
        return Ok(RestoredValue {
            value: serde_json::from_slice(json)?,
            missing_variables: BTreeSet::new(),
        });
    }
    let mut resolver = ReferenceResolver::new(&String::from_utf8_lossy(json));
    let mut json = serde_json::from_slice(json)?;
    for_each_string(&mut json, None, &mut |_, text| {
        *text = resolver.resolve_text(text);
    });
    Ok(RestoredValue {
        value: deserialize_value(&json)?,
        missing_variables: resolver.missing_variables,
    })
}

/// The position of each secret in a file's content, with its reference. A secret that could be an
/// ordinary word counts only on a line that names its variable, or as a string literal or an
/// assigned value that is too long to be a common symbol.
pub fn find_references(content: &[u8]) -> Vec<(Range<usize>, String)> {
    const MIN_LITERAL_LENGTH: usize = 8;
    let mut occurrences = SecretMatcher::get_registered().find_all(content);
    occurrences.retain(|Occurrence { range, secret }| {
        let line = content[..range.start]
            .rsplit(|byte| b"\n\0".contains(byte))
            .next()
            .unwrap_or_default();
        let delimiters = (line.last(), content.get(range.end));
        let is_literal = matches!(
            delimiters,
            (Some(b'"'), Some(b'"')) | (Some(b'='), _) | (None, Some(0))
        );
        secret.is_distinctive
            || (is_literal && range.len() >= MIN_LITERAL_LENGTH)
            || memchr::memmem::find(line, secret.name.as_bytes()).is_some()
    });
    occurrences
        .into_iter()
        .map(|occurrence| (occurrence.range, format_reference(&occurrence.secret)))
        .collect()
}

/// Resolves the references of one document.
struct ReferenceResolver {
    matcher: SecretMatcher,
    tag_counts: HashMap<String, usize>,
    missing_variables: BTreeSet<String>,
}

impl ReferenceResolver {
    fn new(document: &str) -> ReferenceResolver {
        let references = REFERENCE
            .captures_iter(document)
            .unique_by(|captures| captures[0].to_owned());
        let tag_counts = references.map(|captures| captures[1].to_owned()).counts();
        ReferenceResolver {
            matcher: SecretMatcher::get_registered(),
            tag_counts,
            missing_variables: BTreeSet::new(),
        }
    }

    fn resolve_text(&mut self, text: &str) -> String {
        let resolve_reference = |captures: &Captures| {
            let name = &captures[1];
            let same_value = self
                .matcher
                .get_secret(name, &captures[2])
                .map(|secret| secret.text.clone());
            // After a rotation, the variable's new value applies, unless that would make two
            // different values equal.
            let is_unambiguous = self.tag_counts.get(name) == Some(&1);
            same_value
                .or_else(|| std::env::var(name).ok().filter(|_| is_unambiguous))
                .unwrap_or_else(|| {
                    self.missing_variables.insert(name.into());
                    captures[0].to_owned()
                })
        };
        REFERENCE.replace_all(text, resolve_reference).into_owned()
    }
}
