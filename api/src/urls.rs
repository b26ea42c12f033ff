//! URLs as text. A parser would respell what people wrote.

use std::{net::SocketAddr, ops::Range};

/// The URL of an HTTPS server at an IP address or a DNS name.
pub fn server_url(host: &str, port: u16) -> String {
    match host.parse() {
        Ok(ip) => format!("https://{}", SocketAddr::new(ip, port)),
        Err(_) => format!("https://{host}:{port}"),
    }
}

/// The same text with `***` for its password, if it has one.
pub fn hide_password(url: &str) -> String {
    password_of(url).map_or(url.into(), |place| format!("{}***{}", &url[..place.start], &url[place.end..]))
}

/// Where in the text its password is, if it has one.
pub fn password_of(url: &str) -> Option<Range<usize>> {
    let start = scheme_of(url).map_or(0, |scheme| scheme.len() + "://".len());
    let (login, _) = url[start..].split(['/', '?', '#']).next()?.rsplit_once('@')?;
    Some(start + login.find(':')? + 1..start + login.len())
}

/// What comes before `://`, if the text begins with a scheme.
pub fn scheme_of(url: &str) -> Option<&str> {
    let is_scheme = |text: &&str| text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    url.split_once("://").map(|(scheme, _)| scheme).filter(is_scheme)
}

/// The same text with its scheme in lower case.
pub fn with_plain_scheme(url: &str) -> String {
    let (scheme, rest) = url.split_at(scheme_of(url).map_or(0, str::len));
    scheme.to_ascii_lowercase() + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ipv6_address_gets_brackets() {
        assert_eq!(server_url("fd00::1", 1), "https://[fd00::1]:1");
        assert_eq!(server_url("node.example", 1), "https://node.example:1");
    }

    #[test]
    fn only_a_password_is_hidden() {
        for (url, shown) in [
            ("HTTP://me:p@ss:é@Host:80/a:b@c", "HTTP://me:***@Host:80/a:b@c"),
            ("https://:token@host", "https://:***@host"),
            ("me:secret@host/a.iso?from=http://b", "me:***@host/a.iso?from=http://b"),
            ("http://me@host:80/a:b@c", "http://me@host:80/a:b@c"),
            ("", ""),
        ] {
            assert_eq!(hide_password(url), shown);
        }
    }

    #[test]
    fn only_a_scheme_changes_its_case() {
        assert_eq!(
            ["HTTPS://Host/A", "Host/A?B://"].map(with_plain_scheme),
            ["https://Host/A", "Host/A?B://"]
        );
    }
}
