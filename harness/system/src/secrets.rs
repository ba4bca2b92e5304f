//! Removes secrets from data at the point where it is stored or leaves the process. Parsers see the
//! original text.
//!
//! The process keeps one registry of secret values. [`redact_text`] and [`to_redacted_json`]
//! irreversibly replace them with `***`. [`to_json`] replaces them with references to their
//! variables, which [`from_json`] resolves again.

mod classify;
mod files;
mod reference;
mod registry;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::path::Path;

pub(crate) use files::register_inputs;
pub use files::{
    file_contains_secret, is_private, is_private_key_file, parse_shell_assignment, register_file,
    register_variant,
};
pub use reference::{
    contains_reference, find_references, from_json, list_referenced_variables, restore_json,
    to_json,
};
use registry::{Occurrence, Secret, SecretMatcher};
pub use registry::{register_text, register_variables};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Result;

const MASK: &str = "***";

/// JSON fields that hold another program's output, which may consist of nothing but a password.
const OUTPUT_FIELDS: [&str; 5] = ["log", "reason", "stdout", "stderr", "error"];

/// Masks the registered secrets in `text`, and those that `text` itself identifies, such as a URL's
/// password.
pub fn redact_text(text: &str) -> Cow<'_, str> {
    let occurrences = SecretMatcher::for_text(text).find_all(text.as_bytes());
    replace_in_text(text, occurrences, |_| MASK.into())
}

/// `value` as JSON, with the secrets in its strings masked. Numbers, field names and identifiers
/// are unchanged.
pub fn to_redacted_json(value: &impl Serialize) -> serde_json::Result<Value> {
    let mut json = serde_json::to_value(value)?;
    for_each_string(&mut json, None, &mut |field, text| {
        let matcher = SecretMatcher::for_text(text);
        replace_in_field(&matcher, field, text, |_| MASK.into());
    });
    Ok(json)
}

/// A copy of `value` to render reports from, so that escaping cannot hide a secret and no number is
/// masked.
pub fn to_redacted<T: Serialize + DeserializeOwned + Clone>(value: &T) -> Result<T> {
    let original = serde_json::to_value(value)?;
    let redacted = to_redacted_json(&original)?;
    if redacted == original {
        return Ok(value.clone());
    }
    Ok(reference::deserialize_value(&redacted)?)
}

/// Registers the secrets in a serialized value: its `env` maps, and the URLs and assignments in its
/// strings.
pub fn register_value(value: &impl Serialize) -> Result<()> {
    fn register_json(json: &Value) {
        match json {
            Value::String(text) => register_text(text),
            Value::Array(items) => items.iter().for_each(register_json),
            Value::Object(fields) => {
                let variables = fields
                    .get("env")
                    .and_then(Value::as_object)
                    .into_iter()
                    .flatten();
                register_variables(
                    variables.filter_map(|(name, value)| Some((name, value.as_str()?))),
                );
                fields.values().for_each(register_json);
            }
            _ => {}
        }
    }
    register_json(&serde_json::to_value(value)?);
    Ok(())
}

/// Calls `visitor` with every string value, and with its field name unless it is an array element.
fn for_each_string(
    json: &mut Value,
    field: Option<&str>,
    callback: &mut impl FnMut(Option<&str>, &mut String),
) {
    match json {
        Value::String(text) => callback(field, text),
        Value::Array(items) => {
            for item in items {
                for_each_string(item, None, callback);
            }
        }
        Value::Object(fields) => {
            for (name, item) in fields {
                for_each_string(item, Some(name), callback);
            }
        }
        _ => {}
    }
}

/// Replaces the secrets in one JSON string, except where a match is part of an identifier, a digest
/// or a path.
fn replace_in_field(
    matcher: &SecretMatcher,
    field: Option<&str>,
    text: &mut String,
    format: impl Fn(&Secret) -> String,
) {
    let is_structural = |occurrence: &Occurrence| {
        if occurrence.range.len() == text.len() {
            let is_identifier =
                |field| field != occurrence.secret.name && !OUTPUT_FIELDS.contains(&field);
            return !occurrence.secret.is_distinctive && field.is_some_and(is_identifier);
        }
        let is_digest = text.len() >= 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_digest || is_in_existing_path(text, occurrence.range.end)
    };
    let mut occurrences = matcher.find_all(text.as_bytes());
    occurrences.retain(|occurrence| !is_structural(occurrence));
    if let Cow::Owned(replaced) = replace_in_text(text, occurrences, format) {
        *text = replaced;
    }
}

/// Whether `text` is an absolute path that exists up to the end of the component at `offset`.
fn is_in_existing_path(text: &str, offset: usize) -> bool {
    let end = text[offset..]
        .find('/')
        .map_or(text.len(), |length| offset + length);
    text.starts_with('/') && Path::new(&text[..end]).exists()
}

fn replace_in_text(
    text: &str,
    occurrences: Vec<Occurrence>,
    format: impl Fn(&Secret) -> String,
) -> Cow<'_, str> {
    let mut replaced = Cow::Borrowed(text);
    for occurrence in occurrences.into_iter().rev() {
        replaced
            .to_mut()
            .replace_range(occurrence.range, &format(&occurrence.secret));
    }
    replaced
}
