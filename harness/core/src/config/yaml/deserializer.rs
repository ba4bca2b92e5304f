//! A serde `Deserializer` for the `Node` tree.

use std::fmt::Display;

use serde::de::{
    self, DeserializeSeed, Deserializer, Error as _, Expected, IntoDeserializer, Unexpected,
    Visitor,
};

use super::tree::Node;
use super::{KeyError, KeyPath, format_unknown_name, normalize_key};

impl de::Error for KeyError {
    fn custom<T: Display>(message: T) -> KeyError {
        KeyPath::root().make_error(message)
    }

    fn invalid_type(actual: Unexpected, expected: &dyn Expected) -> KeyError {
        let actual = match actual {
            Unexpected::Str(text) => format!("`{}`", text.chars().take(60).collect::<String>()),
            Unexpected::Seq => "a list".into(),
            Unexpected::Map => {
                "a map (text that contains `: ` or starts with `{` needs quotes)".into()
            }
            _ => "nothing".into(),
        };
        let expected = expected.to_string();
        let expected = if expected.starts_with("struct ") {
            "a map of `key: value`"
        } else {
            &expected
        };
        KeyError::custom(format!("expected {expected}, but found {actual}"))
    }

    fn unknown_field(key: &str, valid_names: &'static [&'static str]) -> KeyError {
        KeyError::custom(format_unknown_name("key", key, valid_names))
    }

    fn unknown_variant(value: &str, valid_names: &'static [&'static str]) -> KeyError {
        KeyError::custom(format_unknown_name("value", value, valid_names))
    }

    fn missing_field(key: &'static str) -> KeyError {
        KeyError::custom(format!("`{key}` is missing"))
    }

    fn duplicate_field(key: &'static str) -> KeyError {
        KeyError::custom(format!("`{key}` is given twice; keep one"))
    }
}

fn prepend_key(key: impl ToString) -> impl FnOnce(KeyError) -> KeyError {
    move |mut error| {
        error.key_path.0.insert(0, key.to_string());
        error
    }
}

fn find_matching_name(input: &str, valid_names: &[&'static str]) -> Option<&'static str> {
    valid_names
        .iter()
        .copied()
        .find(|name| normalize_key(name) == normalize_key(input))
}

impl Node {
    fn make_type_error(&self, expected: &dyn Expected) -> KeyError {
        let actual = match self {
            Node::Null => Unexpected::Unit,
            Node::Text(text) => Unexpected::Str(text),
            Node::List(_) => Unexpected::Seq,
            Node::Map(_) => Unexpected::Map,
        };
        KeyError::invalid_type(actual, expected)
    }

    fn parse_scalar<T>(
        &self,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<T, KeyError> {
        let Node::Text(text) = self else {
            return Err(self.make_type_error(&expected));
        };
        parse(text).ok_or_else(|| self.make_type_error(&expected))
    }

    fn deserialize_entries<'de, V: Visitor<'de>>(
        &self,
        fields: FieldNames,
        visitor: V,
    ) -> Result<V::Value, KeyError> {
        match self {
            Node::Null => visitor.visit_map(EntryAccess {
                remaining: &[],
                fields,
            }),
            Node::Map(entries) => visitor.visit_map(EntryAccess {
                remaining: entries,
                fields,
            }),
            _ => Err(self.make_type_error(&visitor)),
        }
    }
}

macro_rules! numbers {
    ($expected:literal, $visit:ident: $($method:ident),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, KeyError> {
            visitor.$visit(self.parse_scalar($expected, |text| text.parse().ok())?)
        }
    )*};
}

impl<'de> Deserializer<'de> for &Node {
    type Error = KeyError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, KeyError> {
        match self {
            Node::Null => visitor.visit_unit(),
            Node::Text(text) => visitor.visit_str(text),
            Node::List(_) => self.deserialize_seq(visitor),
            Node::Map(_) => self.deserialize_map(visitor),
        }
    }

    numbers!("a whole number", visit_i64: deserialize_i8, deserialize_i16, deserialize_i32, deserialize_i64);
    numbers!("a count", visit_u64: deserialize_u8, deserialize_u16, deserialize_u32, deserialize_u64);
    numbers!("a number", visit_f64: deserialize_f32, deserialize_f64);

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, KeyError> {
        visitor.visit_bool(self.parse_scalar("true or false", super::shapes::parse_bool)?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, KeyError> {
        if *self == Node::Null {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, KeyError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, KeyError> {
        match self {
            Node::Null => visitor.visit_seq(ListAccess([].iter().enumerate())),
            Node::List(items) => visitor.visit_seq(ListAccess(items.iter().enumerate())),
            _ => visitor.visit_seq(ListAccess(std::slice::from_ref(self).iter().enumerate())),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, KeyError> {
        self.deserialize_entries(None, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: NameList,
        visitor: V,
    ) -> Result<V::Value, KeyError> {
        self.deserialize_entries(Some(fields), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: NameList,
        visitor: V,
    ) -> Result<V::Value, KeyError> {
        match self {
            Node::Text(text) => visitor.visit_enum(
                find_matching_name(text, variants)
                    .unwrap_or(text)
                    .into_deserializer(),
            ),
            Node::Map(entries) if entries.len() == 1 => {
                visitor.visit_enum(de::value::MapAccessDeserializer::new(EntryAccess {
                    remaining: entries,
                    fields: Some(variants),
                }))
            }
            _ => Err(self.make_type_error(&format!("one of {}", variants.join(", ")).as_str())),
        }
    }

    serde::forward_to_deserialize_any! {
        char str string bytes byte_buf unit unit_struct tuple tuple_struct identifier ignored_any
    }
}

type NameList = &'static [&'static str];
/// The field names of a struct, or `None` for a map that accepts any key.
type FieldNames = Option<NameList>;

struct ListAccess<'a>(std::iter::Enumerate<std::slice::Iter<'a, Node>>);

impl<'de> de::SeqAccess<'de> for ListAccess<'_> {
    type Error = KeyError;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, KeyError> {
        self.0
            .next()
            .map(|(index, item)| seed.deserialize(item).map_err(prepend_key(index)))
            .transpose()
    }
}

struct EntryAccess<'a> {
    remaining: &'a [(String, Node)],
    fields: FieldNames,
}

impl<'de> de::MapAccess<'de> for EntryAccess<'_> {
    type Error = KeyError;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, KeyError> {
        let Some((key, _)) = self.remaining.first() else {
            return Ok(None);
        };
        let result = match self.fields {
            None => seed.deserialize(KeyDeserializer(key)),
            Some(fields) => match find_matching_name(key, fields) {
                Some(field) => seed.deserialize(field.into_deserializer()),
                None => Err(KeyError::unknown_field(key, fields)),
            },
        };
        result.map(Some).map_err(prepend_key(key))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, KeyError> {
        let (key, value) = self
            .remaining
            .split_off_first()
            .expect("serde asks for a key first");
        seed.deserialize(value).map_err(prepend_key(key))
    }
}

/// Deserializes a key with its original spelling, or normalized if it identifies a struct field.
struct KeyDeserializer<'a>(&'a str);

impl<'de> Deserializer<'de> for KeyDeserializer<'_> {
    type Error = KeyError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, KeyError> {
        visitor.visit_str(self.0)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, KeyError> {
        visitor.visit_str(&normalize_key(self.0))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map struct enum ignored_any
    }
}
