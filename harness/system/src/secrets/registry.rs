//! The secret values that this process knows, and the search for them.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, LazyLock, PoisonError, RwLock};

use itertools::Itertools;
use perfbisect_core::model::Digest;

use super::classify::{self, SecretCandidate};

/// One encoding of one secret value.
#[derive(Debug)]
pub(super) struct Secret {
    /// The variable that supplies it.
    pub name: String,
    pub text: String,
    /// If false, it may be an ordinary word or number, and matches only as a whole word.
    pub is_distinctive: bool,
    /// Distinguishes the values of one `name`. It is too short to reveal a value.
    pub tag: String,
}

#[derive(Debug)]
pub(super) struct Occurrence {
    pub range: Range<usize>,
    pub secret: Arc<Secret>,
}

/// A set of secrets to search for.
#[derive(Clone, Default)]
pub(super) struct SecretMatcher {
    secrets: Arc<Vec<Arc<Secret>>>,
}

#[derive(Default)]
struct Registry {
    matcher: SecretMatcher,
    /// Every command repeats the environment, so each variable is classified once.
    classified_variables: HashSet<(String, String)>,
}

static REGISTRY: LazyLock<RwLock<Registry>> = LazyLock::new(|| {
    let mut registry = Registry::default();
    for (name, value) in std::env::vars_os() {
        let name = name.to_string_lossy();
        let value = value.to_string_lossy();
        registry.add_variable(&name, &value);
        if classify::is_hexadecimal_key(&value) {
            registry
                .matcher
                .add_candidates(vec![SecretCandidate::new(&name, &value)]);
        }
    }
    RwLock::new(registry)
});

impl Registry {
    fn add_variable(&mut self, name: &str, value: &str) {
        if self
            .classified_variables
            .insert((name.into(), value.into()))
        {
            self.matcher
                .add_candidates(classify::find_in_variable(name, value));
        }
    }
}

/// Registers the secrets among these variables. The process's own environment is always registered.
pub fn register_variables(variables: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) {
    /// Builds add variables that hold their own paths, so a service would grow the set without
    /// bound.
    const MAX_CLASSIFIED_VARIABLES: usize = 10_000;
    let mut registry = REGISTRY.write().unwrap_or_else(PoisonError::into_inner);
    if registry.classified_variables.len() > MAX_CLASSIFIED_VARIABLES {
        registry.classified_variables.clear();
    }
    for (name, value) in variables {
        registry.add_variable(name.as_ref(), value.as_ref());
    }
}

/// Registers the credentials in the URLs and assignments of a command line or a configuration file.
pub fn register_text(text: &str) {
    register_candidates(classify::find_in_text(text));
}

pub(super) fn register_candidates(candidates: Vec<SecretCandidate>) {
    if !candidates.is_empty() {
        REGISTRY
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .matcher
            .add_candidates(candidates);
    }
}

impl SecretMatcher {
    pub(crate) fn get_registered() -> SecretMatcher {
        REGISTRY
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .matcher
            .clone()
    }

    /// The registered secrets, and those that `text` identifies.
    pub(crate) fn for_text(text: &str) -> SecretMatcher {
        let mut matcher = SecretMatcher::get_registered();
        matcher.add_candidates(classify::find_in_text(text));
        matcher
    }

    pub(crate) fn get_secret(&self, name: &str, tag: &str) -> Option<&Secret> {
        self.secrets
            .iter()
            .find(|secret| secret.name == name && secret.tag == tag)
            .map(Arc::as_ref)
    }

    fn add_candidates(&mut self, candidates: Vec<SecretCandidate>) {
        for SecretCandidate { name, value } in candidates {
            for text in list_encodings(&value) {
                if !self
                    .secrets
                    .iter()
                    .any(|secret| secret.name == name && secret.text == text)
                {
                    let tag = Digest::from_bytes(text.as_bytes()).to_short_hex()[..3].to_owned();
                    let secret = Secret {
                        name: name.clone(),
                        is_distinctive: classify::is_distinctive(&text),
                        text,
                        tag,
                    };
                    Arc::make_mut(&mut self.secrets).push(Arc::new(secret));
                }
            }
        }
    }

    /// The occurrences in order of position. Of two that overlap, the earlier and then the longer
    /// one is kept.
    pub(crate) fn find_all(&self, bytes: &[u8]) -> Vec<Occurrence> {
        let mut occurrences = Vec::new();
        for secret in self.secrets.iter() {
            let ranges = memchr::memmem::find_iter(bytes, &secret.text)
                .map(|start| start..start + secret.text.len());
            let ranges =
                ranges.filter(|range| secret.is_distinctive || is_whole_word(bytes, range));
            occurrences.extend(ranges.map(|range| Occurrence {
                range,
                secret: secret.clone(),
            }));
        }
        occurrences.sort_by_key(|occurrence| {
            (
                occurrence.range.start,
                std::cmp::Reverse(occurrence.range.end),
            )
        });
        occurrences.dedup_by(|next, previous| next.range.start < previous.range.end);
        occurrences
    }
}

/// False inside a longer word, number, path, option or file name.
fn is_whole_word(bytes: &[u8], range: &Range<usize>) -> bool {
    let continues_word = |adjacent: Option<&u8>, next: Option<&u8>| match adjacent {
        Some(b'.') => next.is_some_and(u8::is_ascii_alphanumeric),
        Some(byte) => byte.is_ascii_alphanumeric() || b"_/-".contains(byte),
        None => false,
    };
    let mut before = bytes[..range.start].iter().rev();
    let mut after = bytes[range.end..].iter();
    !continues_word(before.next(), before.next()) && !continues_word(after.next(), after.next())
}

/// `value` as written, and as JSON, C, a shell, a URL and XML escape it.
fn list_encodings(value: &str) -> Vec<String> {
    let escape_json = |text: &str| {
        let quoted = serde_json::Value::from(text).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    };
    let percent_encode = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    let encodings = [
        value.to_owned(),
        escape_json(value),
        escape_json(&escape_json(value)),
        value.replace('\'', r"'\''"),
        value.bytes().map(percent_encode).collect(),
        value
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;")
            .replace('"', "&quot;"),
    ];
    encodings.into_iter().unique().collect()
}
