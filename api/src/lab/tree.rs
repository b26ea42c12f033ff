//! YAML or JSON as a tree that keeps each value's line, and its text as it was typed.
//!
//! YAML takes `1.30` and `0x5000c50015ea71ac` for numbers, and would give them back as `1.3` and in decimal.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, Spanned};

use crate::{Invalid, text::one_line};

/// Bounds a message of the parser.
const MAX_CAUSE_CHARS: usize = 200;

#[derive(Debug, Default)]
pub(super) struct Node {
    /// From 1. For the value of a key, it is the key's.
    pub line: u64,
    pub value: Value,
}

#[derive(Debug, Default)]
pub(super) enum Value {
    /// A key with nothing after it, or with only a comment, a tag or an anchor.
    #[default]
    Blank,
    /// The word `null`.
    Null,
    Text(String),
    /// What YAML took for a number or a boolean.
    Literal(String),
    List(Vec<Node>),
    /// In order, and with any key that is given twice.
    Map(Vec<(String, Node)>),
}

impl Value {
    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Blank | Self::Null)
    }
}

impl Node {
    /// An error has its line, if that is known. It repeats nothing of `source`, which may hold a password.
    pub fn parse(source: &str) -> Result<Self, (Option<u64>, Invalid)> {
        let options = serde_saphyr::options! {
            duplicate_keys: DuplicateKeyPolicy::PassThrough,
            non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
            with_snippet: false,
            budget: serde_saphyr::budget! { max_depth: 16, max_nodes: 50_000, max_total_scalar_bytes: 4 << 20 },
        };
        let documents: Vec<Spanned<Raw>> = serde_saphyr::from_multiple_with_options(source, options)
            .map_err(|error| {
                let cause = one_line(&without_quotations(&error.to_string()), MAX_CAUSE_CHARS);
                (
                    error.location().map(|at| at.line()),
                    Invalid::new(format!("it is not YAML or JSON: {cause}")),
                )
            })?;
        let mut documents = documents.into_iter().map(|document| Self::of(document, source));
        let first = documents.next().unwrap_or_default();
        match documents.next() {
            Some(second) => {
                Err((Some(second.line), Invalid::new("a second document begins; a file holds one lab")))
            }
            None => Ok(first),
        }
    }

    fn of(Spanned { value, referenced, defined }: Spanned<Raw>, source: &str) -> Self {
        let span = defined.span();
        let typed = span.byte_offset().zip(span.byte_len()).and_then(|(start, length)| {
            source.get(usize::try_from(start).ok()?..usize::try_from(start + length).ok()?)
        });
        let value = match value {
            Raw::Null if typed == Some("null") => Value::Null,
            Raw::Null => Value::Blank,
            Raw::Text(text) => Value::Text(text),
            Raw::Literal(printed) => Value::Literal(typed.map_or(printed, str::to_owned)),
            Raw::List(items) => Value::List(items.into_iter().map(|item| Self::of(item, source)).collect()),
            Raw::Map(entries) => {
                let entry = |(key, value): (Spanned<String>, _)| {
                    (key.value, Self { line: key.referenced.line(), ..Self::of(value, source) })
                };
                Value::Map(entries.into_iter().map(entry).collect())
            }
        };
        Self { line: referenced.line(), value }
    }

    /// The line of a path such as `machines[0].cpus`, or of as much of it as was typed.
    pub fn line_of(&self, path: &str) -> u64 {
        let mut node = self;
        for step in path.split(['.', '[', ']']).filter(|step| !step.is_empty()) {
            let next = match &node.value {
                Value::List(items) => step.parse().ok().and_then(|index: usize| items.get(index)),
                Value::Map(entries) => entries
                    .iter()
                    .rfind(|(key, _)| key.trim().eq_ignore_ascii_case(step))
                    .map(|(_, node)| node),
                _ => None,
            };
            let Some(next) = next else { break };
            node = next;
        }
        node.line
    }
}

/// The parser puts what it repeats of its input between backticks.
fn without_quotations(message: &str) -> String {
    Vec::from_iter(message.split('`').step_by(2)).join("…")
}

/// What the parser gives.
enum Raw {
    Null,
    Text(String),
    Literal(String),
    List(Vec<Spanned<Raw>>),
    Map(Vec<(Spanned<String>, Spanned<Raw>)>),
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RawVisitor)
    }
}

struct RawVisitor;

macro_rules! visit_literals {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Raw, E> {
            Ok(Raw::Literal(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for RawVisitor {
    type Value = Raw;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number, a list or a map")
    }

    visit_literals!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64);

    fn visit_unit<E>(self) -> Result<Raw, E> {
        Ok(Raw::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Raw, E> {
        Ok(Raw::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(Raw::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Raw::Map)
    }
}
