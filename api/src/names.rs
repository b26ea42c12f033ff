//! The forms of name that Kubernetes and DNS accept, and that need no escaping.

use std::net::IpAddr;

use crate::Invalid;

/// The longest name of a pool or a token. It leaves room for what is added to name a pod or an account.
const MAX_SHORT_NAME: usize = 40;

/// Whether `name` is an RFC 1123 label.
pub fn is_dns_label(name: &str) -> bool {
    let inner = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    (1..=63).contains(&name.len()) && name.chars().all(inner) && name.trim_matches('-') == name
}

/// Whether `name` is an RFC 1123 subdomain.
pub fn is_dns_name(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_dns_label)
}

/// Whether the host of a URL is this one.
pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
}

/// Whether `text` is an IP address or a DNS name.
pub fn is_host(text: &str) -> bool {
    text.parse::<IpAddr>().map_or_else(|_| is_dns_name(&text.to_ascii_lowercase()), |ip| !ip.is_unspecified())
}

/// Whether an object can have this label.
pub fn is_label(key: &str, value: &str) -> bool {
    let is_part = |text: &str| {
        let edge = |c: char| c.is_ascii_alphanumeric();
        text.len() <= 63 && text.starts_with(edge) && text.ends_with(edge) && is_plain(text)
    };
    let (prefix, name) = key.split_once('/').unwrap_or(("none", key));
    is_dns_name(prefix) && is_part(name) && (value.is_empty() || is_part(value))
}

/// Whether `text` is a word that means nothing special to a shell, a program's options, a URL or a header.
pub fn is_plain(text: &str) -> bool {
    text.starts_with(|first: char| first != '-')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// Checks the name of a pool or a token.
pub fn check_short(name: &str) -> Result<(), Invalid> {
    if is_dns_label(name) && name.len() <= MAX_SHORT_NAME {
        return Ok(());
    }
    Err(Invalid::new(format!(
        "{} is not a name of at most {MAX_SHORT_NAME} lower-case letters, digits and '-'",
        Invalid::quote(name)
    )))
}
