//! Parses YAML into a tree of bounded size whose scalars keep their spelling.

use std::cell::Cell;
use std::fmt;

use indexmap::IndexMap;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::normalize_key;

pub const MAX_BYTES: usize = 2 << 20;
const MAX_DEPTH: usize = 32;
/// Like `MAX_EXPANDED_BYTES`, this limit applies after aliases are expanded.
const MAX_VALUES: usize = 250_000;
const MAX_EXPANDED_BYTES: usize = 16 << 20;
/// Checked before parsing: the parser takes quadratic time in the bracket depth before it yields
/// any value.
const MAX_OPEN_BRACKETS: usize = 1000;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Node {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

pub(super) struct SyntaxError {
    pub line: Option<usize>,
    pub message: String,
}

/// Parses `text`, expands its aliases and applies its `<<` merges.
pub(super) fn parse_tree(text: &str) -> Result<Node, SyntaxError> {
    check_source_limits(text)?;
    run_passes(text).map_err(|error| {
        let message = error.to_string();
        SyntaxError {
            line: error.location().map(|location| location.line()),
            message: format!("{message}{}", suggest_fix(&message, text)),
        }
    })
}

/// Two passes are needed, because serde_yaml exposes a scalar's spelling only to a visitor that
/// already expects a scalar.
fn run_passes(text: &str) -> Result<Node, serde_yaml::Error> {
    let structure_pass = StructurePass {
        depth: 0,
        totals: &Cell::default(),
    };
    let structure = structure_pass.deserialize(serde_yaml::Deserializer::from_str(text))?;
    ScalarPass(&structure).deserialize(serde_yaml::Deserializer::from_str(text))
}

fn check_source_limits(text: &str) -> Result<(), SyntaxError> {
    if text.len() > MAX_BYTES {
        let message = format!(
            "the file is larger than the limit of {} MiB",
            MAX_BYTES >> 20
        );
        return Err(SyntaxError {
            line: None,
            message,
        });
    }
    let mut line = 1;
    let mut open_bracket_count = 0_usize;
    for byte in text.bytes() {
        match byte {
            b'\n' => line += 1,
            b'[' | b'{' => open_bracket_count += 1,
            b']' | b'}' => open_bracket_count = open_bracket_count.saturating_sub(1),
            _ => {}
        }
        if open_bracket_count > MAX_OPEN_BRACKETS {
            return Err(SyntaxError {
                line: Some(line),
                message: format_depth_error(),
            });
        }
    }
    Ok(())
}

/// The suffix for the parser's error `message` about `text`. It is empty if no fix is known.
fn suggest_fix(message: &str, text: &str) -> &'static str {
    if message.contains("repetition limit") {
        "; aliases repeat too much of the file"
    } else if message.contains("tab character") || text.contains("\n\t") {
        "; indent with spaces, not tabs"
    } else if message.contains("while parsing a flow") {
        "; quote text that contains `{`, `}`, `[`, `]` or `,`"
    } else if message.contains("mapping values are not") {
        "; check the indentation, and quote text with `: `"
    } else if message.contains("escape character") {
        "; put text with backslashes in single quotes"
    } else {
        ""
    }
}

fn format_depth_error() -> String {
    format!("values are nested deeper than the limit of {MAX_DEPTH} levels")
}

/// The first pass, which builds the tree with empty scalars and enforces the size limits.
#[derive(Clone, Copy)]
struct StructurePass<'a> {
    depth: usize,
    totals: &'a Cell<ExpandedSize>,
}

/// The size of the values read so far, with aliases expanded.
#[derive(Clone, Copy, Default)]
struct ExpandedSize {
    value_count: usize,
    byte_count: usize,
}

impl StructurePass<'_> {
    fn count_node<E: de::Error>(self, node: Node, byte_count: usize) -> Result<Node, E> {
        let mut totals = self.totals.get();
        totals.value_count += 1;
        totals.byte_count += byte_count;
        self.totals.set(totals);
        if totals.value_count <= MAX_VALUES && totals.byte_count <= MAX_EXPANDED_BYTES {
            Ok(node)
        } else {
            Err(E::custom(format!(
                "with its aliases expanded, the file is over the limit of {MAX_VALUES} \
                 values or {} MiB",
                MAX_EXPANDED_BYTES >> 20
            )))
        }
    }
}

impl<'de> DeserializeSeed<'de> for StructurePass<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        if self.depth > MAX_DEPTH {
            return Err(de::Error::custom(format_depth_error()));
        }
        deserializer.deserialize_any(StructurePass {
            depth: self.depth + 1,
            ..self
        })
    }
}

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: de::Error>(self, _: $type) -> Result<Node, E> {
            self.count_node(Node::Text(String::new()), 0)
        }
    )*};
}

impl<'de> Visitor<'de> for StructurePass<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value without a tag; quote text that starts with `!`")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64);

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Node, E> {
        self.count_node(Node::Text(String::new()), text.len())
    }

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        self.count_node(Node::Null, 0)
    }

    fn visit_none<E: de::Error>(self) -> Result<Node, E> {
        self.visit_unit()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        let items = std::iter::from_fn(|| items.next_element_seed(self).transpose());
        self.count_node(Node::List(items.collect::<Result<_, _>>()?), 0)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        let entries = std::iter::from_fn(|| entries.next_entry_seed(self, self).transpose());
        let entries = entries.map(|entry| entry.map(|(_, value)| (String::new(), value)));
        self.count_node(Node::Map(entries.collect::<Result<_, _>>()?), 0)
    }
}

/// The second pass, which fills in the scalars of the first pass's tree and applies `<<` merges.
struct ScalarPass<'a>(&'a Node);

impl<'de> DeserializeSeed<'de> for ScalarPass<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        match self.0 {
            Node::Null => deserializer
                .deserialize_ignored_any(IgnoredAny)
                .map(|_| Node::Null),
            Node::Text(_) => serde::Deserialize::deserialize(deserializer).map(Node::Text),
            Node::List(_) | Node::Map(_) => deserializer.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for ScalarPass<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list or a map")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        let Node::List(shapes) = self.0 else {
            unreachable!("both passes read the same text")
        };
        let items = shapes
            .iter()
            .filter_map(|shape| items.next_element_seed(ScalarPass(shape)).transpose());
        items.collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let Node::Map(shapes) = self.0 else {
            unreachable!("both passes read the same text")
        };
        let mut entries = IndexMap::new();
        let mut merged = Vec::new();
        for (_, shape) in shapes {
            let key = access
                .next_key_seed(CheckedKey(|key: &str| entries.contains_key(key)))?
                .unwrap_or_default();
            match (key.as_str(), access.next_value_seed(ScalarPass(shape))?) {
                ("<<", Node::List(maps)) => merged.extend(maps),
                ("<<", map) => merged.push(map),
                (_, value) => {
                    entries.insert(key, value);
                }
            }
        }
        for map in merged {
            let Node::Map(defaults) = map else {
                return Err(de::Error::custom("`<<` takes a map or a list of maps"));
            };
            for (key, value) in defaults {
                entries.entry(key).or_insert(value);
            }
        }
        Ok(Node::Map(entries.into_iter().collect()))
    }
}

/// Deserializes a map key, and fails at that key's line if the predicate is true for it.
struct CheckedKey<F>(F);

impl<'de, F: Fn(&str) -> bool> DeserializeSeed<'de> for CheckedKey<F> {
    type Value = String;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<String, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl<F: Fn(&str) -> bool> Visitor<'_> for CheckedKey<F> {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a name as the key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<String, E> {
        if self.0(key) {
            Err(E::custom(format!("`{key}` is given twice; keep one")))
        } else {
            Ok(key.to_owned())
        }
    }
}

/// Returns the line of the value at `keys`. serde_yaml reports positions only in errors, so this
/// raises an error at that value.
pub(super) fn find_line(text: &str, keys: &[String]) -> Option<usize> {
    let error = LineFinder(keys)
        .deserialize(serde_yaml::Deserializer::from_str(text))
        .err()?;
    error.location().map(|location| location.line())
}

/// The message of the error that `LineFinder` raises. Only its position is used.
const POSITION_MARKER: &str = "position marker";

struct LineFinder<'a>(&'a [String]);

impl<'de> DeserializeSeed<'de> for LineFinder<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for LineFinder<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list or a map")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let Some((Ok(index), remaining_keys)) = self
            .0
            .split_first()
            .map(|(key, remaining_keys)| (key.parse::<usize>(), remaining_keys))
        else {
            return Err(de::Error::custom(POSITION_MARKER));
        };
        for _ in 0..index {
            items.next_element::<IgnoredAny>()?;
        }
        items.next_element_seed(LineFinder(remaining_keys))?;
        Err(de::Error::custom(POSITION_MARKER))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        if let Some((target_key, remaining_keys)) = self.0.split_first() {
            let matches = |key: &str| normalize_key(key) == normalize_key(target_key);
            while let Some(key) = entries.next_key_seed(CheckedKey(|key: &str| {
                remaining_keys.is_empty() && matches(key)
            }))? {
                if matches(&key) {
                    entries.next_value_seed(LineFinder(remaining_keys))?;
                } else {
                    entries.next_value::<IgnoredAny>()?;
                }
            }
        }
        Err(de::Error::custom(POSITION_MARKER))
    }
}
