//! Reads the values of flags.

use std::{
    convert::Infallible,
    env,
    net::{Ipv6Addr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result};
use clap::builder::{IntoResettable, OsStr, Resettable};
use playpen_api::{Invalid, TimeSpan};
use playpen_client::ControlPlaneVersion;

/// The variable that may stand in for a flag. An empty one counts as unset, as CI templates leave them.
pub fn variable(name: &'static str) -> Resettable<OsStr> {
    let empty = env::var_os(name).is_some_and(|value| value.is_empty());
    (!empty).then_some(name).into_resettable()
}

pub fn duration(text: &str) -> Result<Duration, Invalid> {
    text.parse().map(|TimeSpan(duration)| duration)
}

/// A length of time in whole seconds, rounded up.
pub fn seconds(text: &str) -> Result<u32, Invalid> {
    duration(text)?.as_millis().div_ceil(1000).try_into().map_err(|_| Invalid::new("use at most 49710d"))
}

pub fn lifetime(text: &str) -> Result<u32, Invalid> {
    Some(seconds(text)?).filter(|seconds| *seconds > 0).ok_or_else(|| Invalid::new("use at least 1s"))
}

/// The server knows which versions there are, and says so.
pub fn version(text: &str) -> Result<ControlPlaneVersion, Infallible> {
    Ok(match text.trim() {
        "" => ControlPlaneVersion::Newest,
        version => ControlPlaneVersion::Of(version.to_owned()),
    })
}

/// The sign is required, since 0.5 could mean half or half a percent.
pub fn percent(text: &str) -> Result<f64, &'static str> {
    let number = match text.trim() {
        "0" => Some(0.0),
        text => text.strip_suffix('%').and_then(|number| number.trim().parse().ok()),
    };
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("use from 0% to 100%, with the sign")
}

/// `HOST:PORT`, or `:PORT` for every address.
pub fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim();
    match text.strip_prefix(':').map(str::parse) {
        Some(Ok(port)) => Some((Ipv6Addr::UNSPECIFIED, port).into()),
        _ => text.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6)),
    }
    .ok_or("use an address and a port, such as 127.0.0.1:8443, or :8443 for every address")
}

/// One item of a list, or a value with stray space around it.
pub fn trimmed<T: std::str::FromStr>(text: &str) -> Result<T, T::Err> {
    text.trim().parse()
}

/// A whole number in this range. The error gives these bounds, and not those of the type.
pub fn within<T>(range: std::ops::RangeInclusive<T>) -> impl Fn(&str) -> Result<T, String> + Clone
where
    T: std::str::FromStr + std::fmt::Display + PartialOrd + Clone,
{
    move |text| {
        let number = text.trim().parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("use a whole number from {} to {}", range.start(), range.end()))
    }
}

/// One term of a label selector.
pub fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text
        .split_once("==")
        .or(text.split_once('='))
        .filter(|(key, _)| !key.ends_with('!'))
        .ok_or("use key=value terms only, since each is also stamped on the pods")?;
    Ok((key.trim().into(), value.trim().into()))
}

/// Playpen's folder under `$XDG_STATE_HOME`.
pub fn state_home() -> Result<PathBuf> {
    let named = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let home = named.or_else(|| Some(env::home_dir()?.join(".local/state")));
    Ok(home.context("there is no folder for state: set HOME or XDG_STATE_HOME")?.join("playpen"))
}

/// Text to be typed. The end of a line becomes Enter, and `\n`, `\r`, `\t`, `\e`, `\xHH` up to 7F and `\\` what they stand
/// for. Any other backslash stays, as in a path for UEFI's shell.
pub fn keys(text: &str) -> String {
    let mut keys = String::new();
    let mut rest = text;
    while let Some((plain, escaped)) = rest.split_once('\\') {
        let digits = escaped.get(1..3).filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
        let code = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()).filter(u8::is_ascii);
        let (key, length) = match (escaped.chars().next(), code) {
            (Some('n'), _) => ('\n', 1),
            (Some('r'), _) => ('\r', 1),
            (Some('t'), _) => ('\t', 1),
            (Some('e'), _) => ('\x1b', 1),
            (Some('x'), Some(code)) => (code.into(), 3),
            (Some('\\'), _) => ('\\', 1),
            _ => ('\\', 0),
        };
        keys.extend(plain.chars().chain([key]));
        rest = &escaped[length..];
    }
    (keys + rest).replace("\r\n", "\r").replace('\n', "\r")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_in_typed_text_are_keys_and_other_backslashes_stay() {
        assert_eq!(keys("a\\n\\r\\nb\r\n\\x03\\e\\t"), "a\r\rb\r\x03\x1b\t");
        assert_eq!(keys(r"\EFI\\new\xé\xff\"), r"\EFI\new\xé\xff\");
    }

    #[test]
    fn a_part_of_a_second_counts_as_a_whole_one() {
        assert_eq!(seconds("1100ms"), Ok(2));
    }

    #[test]
    fn a_share_is_a_percentage_that_says_so() {
        assert_eq!(["0", "0.5%", " 100 % "].map(percent), [Ok(0.0), Ok(0.5), Ok(100.0)]);
        assert!(["0.5", "5", "101%", "-1%", "NaN%"].into_iter().all(|text| percent(text).is_err()));
    }

    #[test]
    fn a_bare_port_listens_everywhere() {
        assert_eq!(listen_address(":8443").unwrap().to_string(), "[::]:8443");
        assert_eq!(listen_address("localhost:1").unwrap().to_string(), "127.0.0.1:1");
        assert!(listen_address("8443").is_err());
    }

    #[test]
    fn only_terms_that_can_be_stamped_are_labels() {
        assert_eq!(label(" a == b"), Ok(("a".into(), "b".into())));
        assert!(label("a!=b").is_err() && label("a").is_err());
    }
}
