//! Reads a request's body. Whatever a handler does not take from it is refused, so nothing is ignored.

use std::ops::RangeInclusive;

use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use http::StatusCode;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::error::{Field, RedfishError};

/// A JSON object, whatever the request's `Content-Type`. No body at all counts as an empty one.
#[derive(Debug, Clone)]
pub(crate) struct Body {
    members: Map<String, Value>,
    /// The names of the objects around this one, each with its slash.
    within: String,
    action: Option<&'static str>,
    is_used: bool,
}

impl<S: Send + Sync> FromRequest<S> for Body {
    type Rejection = RedfishError;

    async fn from_request(request: Request, state: &S) -> Result<Self, RedfishError> {
        let bytes =
            Bytes::from_request(request, state).await.map_err(|rejection| match rejection.status() {
                StatusCode::PAYLOAD_TOO_LARGE => RedfishError::TooLarge,
                _ => RedfishError::MalformedJson(rejection.body_text()),
            })?;
        Self::parse(&bytes)
    }
}

impl Body {
    pub fn parse(bytes: &[u8]) -> Result<Self, RedfishError> {
        match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii() {
            // Go's clients send `null` for an action without parameters.
            b"" | b"null" => Ok(Self::new(Map::new())),
            json => match serde_json::from_slice(json) {
                Ok(Value::Object(members)) => Ok(Self::new(members)),
                Ok(_) => Err(RedfishError::MalformedJson("it is another kind of value".into())),
                Err(error) => Err(RedfishError::MalformedJson(error.to_string())),
            },
        }
    }

    pub fn new(members: Map<String, Value>) -> Self {
        Self { members, within: String::new(), action: None, is_used: false }
    }

    /// Makes its members the parameters of an action.
    pub fn of_action(self, action: &'static str) -> Self {
        Self { action: Some(action), ..self }
    }

    pub fn field(&self, name: &str) -> Field {
        Field { name: format!("{}{name}", self.within), action: self.action }
    }

    pub fn has(&self, name: &str) -> bool {
        self.members.contains_key(name)
    }

    /// Has the member at `path`, such as `/Boot/BootNext`, read as `meant` if it is `sent`.
    pub fn respell(&mut self, path: &str, sent: &str, meant: &str) {
        let mut names = path.split('/').skip(1);
        let first = names.next().and_then(|name| self.members.get_mut(name));
        if let Some(value) =
            names.fold(first, |value, name| value?.get_mut(name)).filter(|value| *value == sent)
        {
            *value = meant.into();
        }
    }

    /// Reads a member, if it is there. To an action, `null` means that it is not.
    pub fn take<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(Member) -> Result<T, RedfishError>,
    ) -> Result<Option<T>, RedfishError> {
        let value = self.members.remove(name).filter(|value| self.action.is_none() || !value.is_null());
        self.is_used |= value.is_some();
        value.map(|value| read(Member { field: self.field(name), value })).transpose()
    }

    pub fn require<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(Member) -> Result<T, RedfishError>,
    ) -> Result<T, RedfishError> {
        self.take(name, read)?.ok_or_else(|| RedfishError::Missing(self.field(name)))
    }

    /// Like [`take`](Self::take), and replaces `setting` with the value.
    pub fn set<T>(
        &mut self,
        name: &str,
        setting: &mut T,
        read: impl FnOnce(Member) -> Result<T, RedfishError>,
    ) -> Result<(), RedfishError> {
        self.take(name, read).map(|value| value.into_iter().for_each(|value| *setting = value))
    }

    /// Refuses whatever has not been taken.
    pub fn finish(self) -> Result<(), RedfishError> {
        self.finish_over(&Value::Null)
    }

    /// As [`finish`](Self::finish), for an object that now reads as `current`. Clients echo what they read,
    /// which asks for nothing.
    pub fn finish_over(&self, current: &Value) -> Result<(), RedfishError> {
        // An object's own `@Redfish.` annotations do ask, such as for a delay.
        let asks = |name: &str| !name.contains('@') || name.starts_with("@Redfish.");
        let mut rest =
            self.members.iter().filter(|(name, value)| asks(name) && current.get(name) != Some(value));
        match rest.next() {
            Some((name, _)) if current.get(name).is_some() => Err(RedfishError::ReadOnly(self.field(name))),
            Some((name, _)) => Err(RedfishError::Unknown(self.field(name))),
            None => Ok(()),
        }
    }

    /// As [`finish_over`](Self::finish_over), for a whole PATCH, which must name something writable.
    pub fn finish_patch(self, current: &Value) -> Result<(), RedfishError> {
        self.finish_over(current)?;
        if self.is_used { Ok(()) } else { Err(RedfishError::EmptyPatch) }
    }
}

/// A value from a [`Body`].
pub(crate) struct Member {
    field: Field,
    value: Value,
}

impl Member {
    /// Reads an enumeration from the same list that is advertised as its `AllowableValues`.
    pub fn one_of<T: Serialize + Copy>(self, allowed: &[T]) -> Result<T, RedfishError> {
        allowed.iter().copied().find(|choice| json!(choice) == self.value).ok_or_else(|| {
            RedfishError::NotInList {
                value: text(&self.value),
                allowed: allowed.iter().map(|choice| text(&json!(choice))).collect::<Vec<_>>().join(", "),
                field: self.field,
            }
        })
    }

    pub fn boolean(self) -> Result<bool, RedfishError> {
        self.value.as_bool().ok_or_else(|| self.wrong_type("true or false"))
    }

    pub fn text(self) -> Result<String, RedfishError> {
        self.parse(|text| Ok(text.into()))
    }

    /// Reads a string with a parser whose error says what the string must be.
    pub fn parse<T>(self, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T, RedfishError> {
        let text = self.value.as_str().ok_or_else(|| self.wrong_type("a string"))?;
        parse(text).map_err(|must| self.invalid(must))
    }

    /// `null` and `""` are `None`.
    pub fn or_none<T>(
        self,
        read: impl FnOnce(Self) -> Result<T, RedfishError>,
    ) -> Result<Option<T>, RedfishError> {
        (!self.value.is_null() && self.value != "").then(|| read(self)).transpose()
    }

    /// Only `null` is `None`.
    pub fn or_null<T>(
        self,
        read: impl FnOnce(Self) -> Result<T, RedfishError>,
    ) -> Result<Option<T>, RedfishError> {
        (!self.value.is_null()).then(|| read(self)).transpose()
    }

    pub fn number(self, range: RangeInclusive<f64>) -> Result<f64, RedfishError> {
        let number = self.value.as_f64().filter(|number| range.contains(number));
        number.ok_or_else(|| self.invalid(format!("a number from {} to {}", range.start(), range.end())))
    }

    /// Ironic has all BIOS settings as strings, so the digits may come as one.
    pub fn integer<T: TryFrom<u64> + PartialOrd + std::fmt::Display>(
        self,
        range: RangeInclusive<T>,
    ) -> Result<T, RedfishError> {
        let number = self.value.as_u64().or_else(|| self.value.as_str()?.parse().ok());
        let number =
            number.and_then(|number| T::try_from(number).ok()).filter(|number| range.contains(number));
        number
            .ok_or_else(|| self.invalid(format!("a whole number from {} to {}", range.start(), range.end())))
    }

    pub fn object(self) -> Result<Body, RedfishError> {
        let members = self.value.as_object().cloned().ok_or_else(|| self.wrong_type("an object"))?;
        Ok(Body {
            members,
            within: format!("{}/", self.field.name),
            action: self.field.action,
            is_used: false,
        })
    }

    /// Reads a link to a resource with a parser whose error says what that must be. Some clients send only the path.
    pub fn link<T>(mut self, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T, RedfishError> {
        if let Some(path) = self.value.get_mut("@odata.id") {
            self.value = path.take();
        }
        self.parse(|path| parse(path.trim_end_matches('/')))
    }

    /// Reads an object whose every member is a string, or a list of such objects.
    pub fn pairs(self) -> Result<Vec<(String, String)>, RedfishError> {
        let read = |object: &Value| -> Option<Vec<_>> {
            object
                .as_object()?
                .iter()
                .map(|(name, value)| Some((name.clone(), value.as_str()?.into())))
                .collect()
        };
        let objects = self.value.as_array().map_or(std::slice::from_ref(&self.value), Vec::as_slice);
        let pairs = objects.iter().map(read).collect::<Option<Vec<_>>>().map(|pairs| pairs.concat());
        // Without the value, which may hold a password.
        pairs.ok_or_else(|| self.invalid("made of objects whose members are strings".into()))
    }

    /// Reads a list of at most `most` items.
    pub fn list<T>(
        self,
        most: usize,
        read: impl Fn(Self) -> Result<T, RedfishError>,
    ) -> Result<Vec<T>, RedfishError> {
        let items = self.value.as_array().ok_or_else(|| self.wrong_type("an array"))?;
        if items.len() > most {
            return Err(self.invalid(format!("an array of at most {most}")));
        }
        items.iter().map(|value| read(Self { field: self.field.clone(), value: value.clone() })).collect()
    }

    /// Reads a number or a boolean, or its text, as Ironic sends every BIOS setting.
    pub fn or_its_text<T: std::str::FromStr>(self, must: &'static str) -> Result<T, RedfishError> {
        text(&self.value).to_ascii_lowercase().parse().map_err(|_| self.wrong_type(must))
    }

    /// For a setting that has only one possible value. `must` says which, and why.
    pub fn exactly(self, only: &Value, must: &str) -> Result<(), RedfishError> {
        if self.value == *only { Ok(()) } else { Err(self.invalid(must.into())) }
    }

    fn invalid(&self, must: String) -> RedfishError {
        RedfishError::Invalid { field: self.field.clone(), must }
    }

    fn wrong_type(&self, must: &'static str) -> RedfishError {
        RedfishError::WrongType { field: self.field.clone(), value: text(&self.value), must }
    }
}

/// A value as a message's argument.
fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
