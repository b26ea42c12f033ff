//! Reads a JSON request body as people type it.
//!
//! What is plainly the same request is accepted. Whatever could mean something else is refused.

use std::{collections::HashMap, fmt, str::FromStr};

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::{Value, value::RawValue};

use crate::{Invalid, text};

/// Fields that anyone used to Kubernetes adds, and that say nothing the path does not.
const TYPE_FIELDS: [&str; 2] = ["apiVersion", "kind"];

/// The fields that have a value, under their proper names.
pub(crate) struct Body {
    values: HashMap<&'static str, Value>,
    /// As each was typed.
    sources: HashMap<&'static str, Box<RawValue>>,
}

impl Body {
    /// Parses a body that may hold only the `known` fields.
    pub(crate) fn parse(bytes: &[u8], known: &[&'static str]) -> Result<Self, Invalid> {
        let text = text::decode(bytes)
            .map_err(|encoding| Invalid::new(format!("the body is not valid {encoding}")))?;
        let mut body = Self { values: HashMap::new(), sources: HashMap::new() };
        if text.trim().is_empty() {
            return Ok(body);
        }
        let Entries(entries) = serde_json::from_str(&text).map_err(|error| {
            // serde's message for a wrong type repeats the value, which may be a key.
            let cause =
                if error.is_data() { "it is a JSON value of another type".into() } else { error.to_string() };
            Invalid::new(format!("the body is not a JSON object: {cause}"))
        })?;
        for (typed, source) in entries {
            let same = |name: &&str| name.eq_ignore_ascii_case(typed.trim());
            if TYPE_FIELDS.iter().any(same) {
                continue;
            }
            let name = known.iter().copied().find(same).ok_or_else(|| unknown_field(&typed, known))?;
            let value = serde_json::from_str(source.get())
                .map_err(|error| Invalid::new(error.to_string()).at(name))?;
            let value = match value {
                Value::String(text) if !text.trim().is_empty() => text.trim().into(),
                Value::String(_) | Value::Null => continue,
                other => other,
            };
            body.sources.insert(name, source);
            if body.values.insert(name, value.clone()).is_some_and(|earlier| earlier != value) {
                return Err(Invalid::new("is given twice, with different values").at(name));
            }
        }
        Ok(body)
    }

    /// A field that holds a list which `read` takes as JSON. Absent is empty.
    pub(crate) fn nested<T>(
        &self,
        name: &str,
        read: fn(&str) -> Result<Vec<T>, Invalid>,
    ) -> Result<Vec<T>, Invalid> {
        self.sources.get(name).map_or(Ok(Vec::new()), |source| read(source.get()))
    }

    /// A field that holds a string.
    pub(crate) fn text<T: FromStr<Err: fmt::Display>>(&self, name: &str) -> Result<Option<T>, Invalid> {
        let parse = |value: &Value| match value {
            Value::String(text) => text.parse().map_err(|error: T::Err| Invalid::new(error.to_string())),
            _ => Err(Invalid::new("must be a string; put it in double quotes")),
        };
        self.values.get(name).map(|value| parse(value).map_err(|error| error.at(name))).transpose()
    }

    /// A field that holds a string, and cannot be left out.
    pub(crate) fn required(&self, name: &str, hint: &str) -> Result<String, Invalid> {
        self.text(name)?.ok_or_else(|| Invalid::new(format!("is missing; {hint}")).at(name))
    }

    /// A field that holds a list of strings.
    pub(crate) fn list(&self, name: &str) -> Result<Vec<String>, Invalid> {
        let parse =
            |value| Vec::deserialize(value).map_err(|_| Invalid::new("must be a list of strings").at(name));
        self.values.get(name).map_or(Ok(Vec::new()), parse)
    }

    /// A field that holds a whole number of at least `least`, with or without quotes.
    ///
    /// Without a `most`, the bound is the server's to check and to name, so no number is too large here.
    pub(crate) fn number(&self, name: &str, least: u32, most: Option<u32>) -> Result<Option<u32>, Invalid> {
        let Some(value) = self.values.get(name) else { return Ok(None) };
        let bounds = f64::from(least)..=most.map_or(f64::MAX, f64::from);
        let number = value.as_f64().or_else(|| value.as_str()?.parse().ok());
        match (number.filter(|n| n.fract() == 0.0 && bounds.contains(n)), most) {
            (Some(number), _) => Ok(Some(number as u32)),
            (None, Some(most)) => {
                Err(Invalid::new(format!("must be a whole number from {least} to {most}")).at(name))
            }
            (None, None) => Err(Invalid::new(format!("must be a whole number, at least {least}")).at(name)),
        }
    }

    /// A field that holds `true` or `false`, with or without quotes. Absent is false.
    pub(crate) fn flag(&self, name: &str) -> Result<bool, Invalid> {
        let Some(value) = self.values.get(name) else { return Ok(false) };
        let flag = value.as_bool().or_else(|| value.as_str()?.to_ascii_lowercase().parse().ok());
        flag.ok_or_else(|| Invalid::new("must be true or false").at(name))
    }
}

fn unknown_field(typed: &str, known: &[&str]) -> Invalid {
    let nearest = text::nearest(typed, known.iter().copied());
    Invalid::new(format!("unknown field {}; the nearest known one is {nearest:?}", Invalid::quote(typed)))
}

/// An object's members in order. A map would silently keep the last of two with one name.
struct Entries(Vec<(String, Box<RawValue>)>);

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
