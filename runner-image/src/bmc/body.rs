//! Reads a request's body. Whatever a handler does not take from it is refused, so nothing is ignored.

use std::ops::RangeInclusive;

use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use http::StatusCode;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::error::{Place, Refusal};

/// A JSON object, whatever the request's `Content-Type`. No body at all counts as an empty one.
#[derive(Debug, Clone)]
pub(super) struct Body {
    members: Map<String, Value>,
    /// The names of the objects around this one, each with its slash.
    within: String,
    action: Option<&'static str>,
    is_used: bool,
}

impl<S: Send + Sync> FromRequest<S> for Body {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let bytes =
            Bytes::from_request(request, state).await.map_err(|rejection| match rejection.status() {
                StatusCode::PAYLOAD_TOO_LARGE => Refusal::TooLarge,
                _ => Refusal::MalformedJson(rejection.body_text()),
            })?;
        match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii() {
            // Go's clients send `null` for an action without parameters.
            b"" | b"null" => Ok(Self::new(Map::new())),
            json => match serde_json::from_slice(json) {
                Ok(Value::Object(members)) => Ok(Self::new(members)),
                Ok(_) => Err(Refusal::MalformedJson("it is another kind of value".into())),
                Err(error) => Err(Refusal::MalformedJson(error.to_string())),
            },
        }
    }
}

impl Body {
    pub fn new(members: Map<String, Value>) -> Self {
        Self { members, within: String::new(), action: None, is_used: false }
    }

    /// Makes its members the parameters of an action.
    pub fn of_action(self, action: &'static str) -> Self {
        Self { action: Some(action), ..self }
    }

    pub fn place(&self, name: &str) -> Place {
        Place { name: format!("{}{name}", self.within), action: self.action }
    }

    pub fn has(&self, name: &str) -> bool {
        self.members.contains_key(name)
    }

    /// Reads a member, if it is there. To an action, `null` means that it is not.
    pub fn take<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(Member) -> Result<T, Refusal>,
    ) -> Result<Option<T>, Refusal> {
        let value = self.members.remove(name).filter(|value| self.action.is_none() || !value.is_null());
        self.is_used |= value.is_some();
        value.map(|value| read(Member { place: self.place(name), value })).transpose()
    }

    pub fn require<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(Member) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        self.take(name, read)?.ok_or_else(|| Refusal::Missing(self.place(name)))
    }

    /// Like [`take`](Self::take), and replaces `setting` with the value.
    pub fn set<T>(
        &mut self,
        name: &str,
        setting: &mut T,
        read: impl FnOnce(Member) -> Result<T, Refusal>,
    ) -> Result<(), Refusal> {
        self.take(name, read).map(|value| value.into_iter().for_each(|value| *setting = value))
    }

    /// Refuses whatever has not been taken.
    pub fn finish(self) -> Result<(), Refusal> {
        self.finish_over(&Value::Null)
    }

    /// As [`finish`](Self::finish), for an object that now reads as `current`. Clients echo what they read,
    /// which asks for nothing.
    pub fn finish_over(&self, current: &Value) -> Result<(), Refusal> {
        // An object's own `@Redfish.` annotations do ask, such as for a delay.
        let asks = |name: &str| !name.contains('@') || name.starts_with("@Redfish.");
        let mut rest =
            self.members.iter().filter(|(name, value)| asks(name) && current.get(name) != Some(value));
        match rest.next() {
            Some((name, _)) if current.get(name).is_some() => Err(Refusal::ReadOnly(self.place(name))),
            Some((name, _)) => Err(Refusal::Unknown(self.place(name))),
            None => Ok(()),
        }
    }

    /// As [`finish_over`](Self::finish_over), for a whole PATCH, which must name something writable.
    pub fn finish_patch(self, current: &Value) -> Result<(), Refusal> {
        self.finish_over(current)?;
        if self.is_used { Ok(()) } else { Err(Refusal::EmptyPatch) }
    }
}

/// A value from a [`Body`].
pub(super) struct Member {
    place: Place,
    value: Value,
}

impl Member {
    /// Reads an enumeration from the same list that is advertised as its `AllowableValues`.
    pub fn one_of<T: Serialize + Copy>(self, allowed: &[T]) -> Result<T, Refusal> {
        allowed.iter().copied().find(|choice| json!(choice) == self.value).ok_or_else(|| Refusal::NotInList {
            value: text(&self.value),
            allowed: allowed.iter().map(|choice| text(&json!(choice))).collect::<Vec<_>>().join(", "),
            place: self.place,
        })
    }

    pub fn boolean(self) -> Result<bool, Refusal> {
        self.value.as_bool().ok_or_else(|| self.wrong_type("true or false"))
    }

    pub fn text(self) -> Result<String, Refusal> {
        self.parse(|text| Ok(text.into()))
    }

    /// Reads a string with a parser whose error says what the string must be.
    pub fn parse<T>(self, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T, Refusal> {
        let text = self.value.as_str().ok_or_else(|| self.wrong_type("a string"))?;
        parse(text).map_err(|must| self.invalid(must))
    }

    /// `null` and `""` are `None`.
    pub fn or_none<T>(self, read: impl FnOnce(Self) -> Result<T, Refusal>) -> Result<Option<T>, Refusal> {
        (!self.value.is_null() && self.value != "").then(|| read(self)).transpose()
    }

    /// Only `null` is `None`.
    pub fn or_null<T>(self, read: impl FnOnce(Self) -> Result<T, Refusal>) -> Result<Option<T>, Refusal> {
        (!self.value.is_null()).then(|| read(self)).transpose()
    }

    pub fn number(self, range: RangeInclusive<f64>) -> Result<f64, Refusal> {
        let number = self.value.as_f64().filter(|number| range.contains(number));
        number.ok_or_else(|| self.invalid(format!("a number from {} to {}", range.start(), range.end())))
    }

    /// Ironic has all BIOS settings as strings, so the digits may come as one.
    pub fn integer<T: TryFrom<u64> + PartialOrd + std::fmt::Display>(
        self,
        range: RangeInclusive<T>,
    ) -> Result<T, Refusal> {
        let number = self.value.as_u64().or_else(|| self.value.as_str()?.parse().ok());
        let number =
            number.and_then(|number| T::try_from(number).ok()).filter(|number| range.contains(number));
        number
            .ok_or_else(|| self.invalid(format!("a whole number from {} to {}", range.start(), range.end())))
    }

    pub fn object(self) -> Result<Body, Refusal> {
        let members = self.value.as_object().cloned().ok_or_else(|| self.wrong_type("an object"))?;
        Ok(Body {
            members,
            within: format!("{}/", self.place.name),
            action: self.place.action,
            is_used: false,
        })
    }

    /// For a setting that has only one possible value. `must` says which, and why.
    pub fn exactly(self, only: &Value, must: &str) -> Result<(), Refusal> {
        if self.value == *only { Ok(()) } else { Err(self.invalid(must.into())) }
    }

    fn invalid(&self, must: String) -> Refusal {
        Refusal::Invalid { place: self.place.clone(), must }
    }

    fn wrong_type(&self, must: &'static str) -> Refusal {
        Refusal::WrongType { place: self.place.clone(), value: text(&self.value), must }
    }
}

/// A value as a message's argument.
fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
