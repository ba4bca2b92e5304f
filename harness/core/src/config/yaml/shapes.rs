//! Values that have several YAML forms.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

pub(in crate::config) fn parse_bool(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// A value in its short form, a string, or its long form `T`. `T` must deny unknown fields itself.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum TextOr<T> {
    Text(String),
    Full(T),
}

impl<T> TextOr<T> {
    /// Returns the boolean that the short form spells, if any.
    pub(crate) fn as_bool(&self) -> Option<bool> {
        if let TextOr::Text(text) = self {
            parse_bool(text)
        } else {
            None
        }
    }
}

/// The entries of an axis: named if written as a map, and unnamed if written as a list or a single
/// string.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Entries<T> {
    Named(IndexMap<String, T>),
    Listed(Vec<T>),
}

/// Deserializes whichever form the file uses. `#[serde(untagged)]` would lose the cause and
/// location of an error.
struct ShapeVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ShapeVisitor<TextOr<T>> {
    type Value = TextOr<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text or a map")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
        self.visit_str("")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(TextOr::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        // A list of strings is equivalent to the same strings joined by spaces.
        let args = Vec::<String>::deserialize(SeqAccessDeserializer::new(items))?;
        Ok(TextOr::Text(args.join(" ")))
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(entries)).map(TextOr::Full)
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for ShapeVisitor<Entries<T>> {
    type Value = Entries<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list, or a map of names")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Entries::Listed(vec![T::deserialize(
            text.into_deserializer(),
        )?]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items)).map(Entries::Listed)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Self::Value, A::Error> {
        IndexMap::deserialize(MapAccessDeserializer::new(entries)).map(Entries::Named)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for TextOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ShapeVisitor::<Self>(PhantomData))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Entries<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ShapeVisitor::<Self>(PhantomData))
    }
}

/// A string that is split into arguments by shell rules.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(try_from = "TextOr<String>")]
pub(crate) struct Words(pub Vec<String>);

impl Words {
    pub(crate) fn split(text: &str) -> Result<Vec<String>, String> {
        shlex::split(text).ok_or_else(|| format!("a quote is not closed in `{text}`"))
    }
}

impl TryFrom<TextOr<String>> for Words {
    type Error = String;

    fn try_from(
        (TextOr::Text(text) | TextOr::Full(text)): TextOr<String>,
    ) -> Result<Words, String> {
        Words::split(&text).map(Words)
    }
}

/// A duration such as `90s` or `1h 30m`. A bare number is in seconds.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Seconds(pub f64);

impl Seconds {
    /// Parses `90`, `90s` or `5m`. The value must be between `min_seconds` and about a century.
    pub fn parse_with_minimum(min_seconds: f64, text: &str) -> Result<Seconds, String> {
        let parse_with_unit = || {
            humantime::parse_duration(&text.to_lowercase())
                .ok()
                .map(|time| time.as_secs_f64())
        };
        let seconds = text
            .parse()
            .ok()
            .or_else(parse_with_unit)
            .filter(|seconds| (min_seconds..=3.2e9).contains(seconds));
        seconds
            .map(Seconds)
            .ok_or_else(|| format!("`{text}` is not a valid duration; write it like `90s` or `5m`"))
    }
}

impl TryFrom<String> for Seconds {
    type Error = String;

    fn try_from(text: String) -> Result<Seconds, String> {
        Seconds::parse_with_minimum(f64::MIN_POSITIVE, &text)
    }
}

macro_rules! schema {
    ($name:ident $(<$inner:ident>)?, |$generator:pat_param| $body:tt) => {
        impl$(<$inner: JsonSchema>)? JsonSchema for $name$(<$inner>)? {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                json_schema!($body)
            }
        }
    };
}

schema!(Seconds, |_| { "type": ["string", "number"] });
schema!(Words, |_| { "type": ["string", "number", "array", "null"] });
schema!(TextOr<T>, |generator| {
    "anyOf": [{ "type": ["string", "number", "boolean", "array", "null"] }, generator.subschema_for::<T>()]
});
schema!(Entries<T>, |generator| {
    "anyOf": [
        { "type": ["string", "number"] },
        generator.subschema_for::<Vec<T>>(),
        generator.subschema_for::<IndexMap<String, T>>()
    ]
});
