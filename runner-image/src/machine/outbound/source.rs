//! Where an image comes from.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use playpen_api::{Secret, urls};
use serde::{Deserialize, Serialize};
use url::Url;

/// Bounds a URL, which is kept and shown.
const MAX_URL_BYTES: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Protocol {
    Http,
    Https,
}

impl Protocol {
    pub const ALL: [Self; 2] = [Self::Http, Self::Https];

    fn scheme(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Login {
    pub username: String,
    pub password: Secret,
}

/// It displays without its query, which may be a signature.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Spelling", try_from = "Spelling")]
pub(crate) struct Source {
    /// Without a user or a password.
    pub(super) url: Url,
    /// As its holder spelled it, with any password. Provisioners compare this with what they sent.
    pub image: Secret,
    pub protocol: Protocol,
    pub login: Option<Login>,
}

/// What a snapshot keeps of one.
type Spelling = (Secret, Protocol, Option<Login>);

impl From<Source> for Spelling {
    fn from(source: Source) -> Self {
        (source.image, source.protocol, source.login)
    }
}

impl TryFrom<Spelling> for Source {
    type Error = String;

    fn try_from((image, protocol, login): Spelling) -> Result<Self, String> {
        Self::parse(image.expose(), Some(protocol), login)
    }
}

impl Source {
    /// An error says what the text must be.
    pub fn parse(text: &str, protocol: Option<Protocol>, login: Option<Login>) -> Result<Self, String> {
        let text = text.trim();
        let whole = match protocol {
            Some(protocol) if urls::scheme_of(text).is_none() => {
                format!("{}://{}", protocol.scheme(), text.trim_start_matches('/'))
            }
            _ => text.to_owned(),
        };
        let url = Url::parse(&whole).map_err(|error| format!("an http:// or https:// URL ({error})"))?;
        let source = Self::new(url, login)?;
        match protocol {
            Some(protocol) if protocol != source.protocol => {
                Err(format!("an {}:// URL, as TransferProtocolType says", protocol.scheme()))
            }
            _ => Ok(Self { image: text.to_owned().into(), ..source }),
        }
    }

    fn new(mut url: Url, login: Option<Login>) -> Result<Self, String> {
        let protocol = Protocol::ALL.into_iter().find(|protocol| protocol.scheme() == url.scheme());
        let protocol = protocol.ok_or("an http:// or https:// URL")?;
        if url.as_str().len() > MAX_URL_BYTES {
            return Err(format!("a URL of at most {MAX_URL_BYTES} bytes"));
        }
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let username = decode(url.username());
        let password = decode(url.password().unwrap_or_default());
        let has_login = !username.is_empty() || !password.is_empty();
        let login = login.or(has_login.then(|| Login { username, password: password.into() }));
        // These fail only for a URL without a host.
        let _ = url.set_username("");
        let _ = url.set_password(None);
        Ok(Self { image: url.to_string().into(), url, protocol, login })
    }

    /// The password follows only to the server that it was meant for.
    pub(super) fn redirect(&self, location: &str) -> Result<Self, String> {
        let url = self.url.join(location).map_err(|error| format!("a URL ({error})"))?;
        let login = self.login.clone().filter(|_| url.origin() == self.url.origin());
        Self::new(url, login)
    }

    pub(super) fn authorization(&self) -> Option<String> {
        let Login { username, password } = self.login.as_ref()?;
        Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{username}:{}", password.expose()))))
    }

    pub fn file_name(&self) -> String {
        let last = self.url.path().rsplit('/').next().unwrap_or_default();
        percent_decode_str(last).decode_utf8_lossy().into()
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url[..url::Position::AfterPath])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_reads_back_as_it_was_spelled_and_shows_without_its_password() {
        let source = Source::parse(" HTTP://Host:80/a b.iso\n", None, None).unwrap();
        assert_eq!(source.image.expose(), "HTTP://Host:80/a b.iso");
        let spelled = "https://me:p%40ss@host/a%20b.iso?signature=1";
        let source = Source::parse(spelled, None, None).unwrap();
        assert_eq!(source.image.expose(), spelled);
        assert!(!format!("{source:?}").contains("ss@"));
        assert_eq!(
            (source.to_string(), source.file_name()),
            ("https://host/a%20b.iso".into(), "a b.iso".into())
        );
        assert_eq!(source.authorization().unwrap(), format!("Basic {}", BASE64_STANDARD.encode("me:p@ss")));
    }

    #[test]
    fn the_protocol_completes_a_url_but_cannot_contradict_it() {
        let parse = |text| Source::parse(text, Some(Protocol::Https), None).map(|source| source.to_string());
        assert_eq!(parse("host:8443/a.iso").unwrap(), "https://host:8443/a.iso");
        assert_eq!(parse("host/get?from=http://other").unwrap(), "https://host/get");
        assert!(parse("http://host/a.iso").unwrap_err().contains("TransferProtocolType"));
    }

    #[test]
    fn only_http_and_https_are_fetched_or_followed() {
        let source = Source::parse("http://host/a.iso", None, None).unwrap();
        for text in ["file:///etc/passwd", "nfs://host/a.iso", "http://"] {
            assert!(Source::parse(text, None, None).is_err() && source.redirect(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_password_does_not_follow_a_redirect_to_another_server() {
        let source = Source::parse("https://me:secret@host/a.iso", None, None).unwrap();
        let keeps_login = |location| source.redirect(location).unwrap().login.is_some();
        assert_eq!(
            ["/b.iso", "http://host/b.iso", "https://other/b.iso"].map(keeps_login),
            [true, false, false]
        );
    }
}
