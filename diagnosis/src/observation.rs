//! What a watcher has seen.

use crate::fact::Fact;

/// Bounds each piece of text that is taken from a guest or a server.
const MAX_TEXT_BYTES: usize = 200;

/// Where something was seen.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    /// On the console.
    Firmware,
    /// In DHCP or DHCPv6.
    Dhcp,
    /// In TFTP.
    Tftp,
    /// In plain HTTP.
    Http,
}

/// Something for the timeline, for the diagnosis, or for both.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Observation {
    /// Where it was seen.
    pub topic: Topic,
    /// It is empty if the timeline has no use for it.
    pub message: String,
    /// Whether something was refused, or has failed.
    pub is_trouble: bool,
    /// What a diagnosis may make of it.
    pub fact: Option<Fact>,
}

impl Observation {
    pub(crate) fn new(topic: Topic, message: impl Into<String>, fact: impl Into<Option<Fact>>) -> Self {
        Self { topic, message: message.into(), is_trouble: false, fact: fact.into() }
    }

    pub(crate) fn trouble(self) -> Self {
        Self { is_trouble: true, ..self }
    }
}

/// Bytes from outside as one short line.
pub(crate) fn line(bytes: &[u8]) -> String {
    let text =
        String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_TEXT_BYTES)]).replace(char::is_control, " ");
    text.trim().to_owned() + if bytes.len() > MAX_TEXT_BYTES { "…" } else { "" }
}

/// The name of a file or a URL, without a login or a query. Either may be a secret.
pub(crate) fn location(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    let text = text.split('?').next().unwrap_or_default();
    let Some((scheme, rest)) = text.split_once("://") else { return line(text.as_bytes()) };
    let login_end = rest.split('/').next().and_then(|authority| authority.rfind('@'));
    line(format!("{scheme}://{}", &rest[login_end.map_or(0, |at| at + 1)..]).as_bytes())
}
