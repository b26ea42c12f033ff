//! Reads the values of a lab file, each of which knows where it is.

use std::{collections::BTreeMap, fmt::Display, str::FromStr};

use super::{
    mistake::Mistake,
    tree::{Node, Value},
};
use crate::{
    Invalid,
    text::{self},
};

pub(super) type Read<T> = Result<T, Mistake>;

/// A value, and where it is.
#[derive(Clone)]
pub(super) struct Field<'a> {
    pub node: &'a Node,
    pub path: String,
}

/// The values of a map, under their proper names.
pub(super) struct Keys<'a>(Vec<(&'static str, Field<'a>)>);

impl<'a> Keys<'a> {
    /// As in a pool file, a key with no value is absent.
    pub fn get<T>(&self, name: &str, read: impl FnOnce(Field<'a>) -> Read<T>) -> Read<Option<T>> {
        self.0.iter().find(|(key, _)| *key == name).map(|(_, field)| read(field.clone())).transpose()
    }
}

impl<'a> Field<'a> {
    pub fn mistake(&self, message: impl Display) -> Mistake {
        Mistake::new(&self.path, message)
    }

    /// Those that have a value.
    pub fn entries(&self) -> Read<Vec<(&'a str, Self)>> {
        let mut entries = self.all_entries()?;
        entries.retain(|(_, field)| !field.node.value.is_absent());
        Ok(entries)
    }

    pub fn all_entries(&self) -> Read<Vec<(&'a str, Self)>> {
        let entries = match &self.node.value {
            Value::Map(entries) => &entries[..],
            Value::Blank | Value::Null => &[],
            _ if self.path.is_empty() => {
                return Err(self.mistake("a lab must be a map, with networks and machines"));
            }
            _ => return Err(self.mistake("must be a map of keys and values")),
        };
        let mut fields = BTreeMap::new();
        for (key, node) in entries {
            // In `password:a`, YAML takes the value for a part of the key.
            let shown = text::one_line(key.trim().split([':', '=']).next().unwrap_or_default(), 64);
            let path = if self.path.is_empty() { shown } else { format!("{}.{shown}", self.path) };
            if let Some((_, earlier)) =
                fields.insert(key.trim().to_lowercase(), (key.trim(), Self { node, path }))
            {
                return Err(earlier.mistake("is given twice"));
            }
        }
        let mut fields = Vec::from_iter(fields.into_values());
        fields.sort_by_key(|(_, field)| field.node.line);
        Ok(fields)
    }

    pub fn map(&self, known: &[&'static str]) -> Read<Keys<'a>> {
        let mut keys = Vec::new();
        for (typed, field) in self.all_entries()? {
            let Some(name) = known.iter().find(|name| name.eq_ignore_ascii_case(typed)) else {
                let nearest = text::nearest(typed, known.iter().copied());
                return Err(field.mistake(format!("is an unknown key; the nearest known one is {nearest:?}")));
            };
            let is_empty = matches!(&field.node.value, Value::Text(text) if text.trim().is_empty());
            if !field.node.value.is_absent() && !is_empty {
                keys.push((*name, field));
            }
        }
        Ok(Keys(keys))
    }

    pub fn list<T>(self, item: impl Fn(Field<'a>) -> Read<T>) -> Read<Vec<T>> {
        let Value::List(items) = &self.node.value else {
            return Err(self.mistake("must be a list: begin each entry with `- `, or put them in [ ]"));
        };
        let read = |(index, node)| item(Self { node, path: format!("{}[{index}]", self.path) });
        items.iter().enumerate().map(read).collect()
    }

    pub fn text(self) -> Read<String> {
        match &self.node.value {
            Value::Text(text) | Value::Literal(text) => Ok(text.trim().into()),
            _ => Err(self.mistake("must be a single value")),
        }
    }

    pub fn parse_with<T, E: Display>(self, parse: impl FnOnce(&str) -> Result<T, E>) -> Read<T> {
        parse(&self.clone().text()?).map_err(|error| self.mistake(error))
    }

    pub fn parse<T: FromStr<Err: Display>>(self) -> Read<T> {
        self.parse_with(str::parse)
    }

    /// A number that is out of range is brought to the nearest end of it, so that validation names the real bounds.
    pub fn count(self) -> Read<u16> {
        self.parse_with(|text| match text.parse::<f64>() {
            Ok(number) if number.fract() == 0.0 => Ok(number as u16),
            _ => Err(format!("{} is not a whole number", Invalid::quote(text))),
        })
    }

    pub fn flag(self) -> Read<bool> {
        self.parse_with(|text| match &*text.to_ascii_lowercase() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err(format!("{} is neither true nor false", Invalid::quote(text))),
        })
    }
}
