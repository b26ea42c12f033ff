//! The versions of the BIOS and of the BMC.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// What has firmware of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Component {
    Bios,
    Bmc,
}

impl Component {
    pub const ALL: [Self; 2] = [Self::Bios, Self::Bmc];
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Bios { "BIOS" } else { "BMC" })
    }
}

/// One that every protocol can report. IPMI has seven bits for the major number, and two digits for the minor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Version {
    pub major: u8,
    pub minor: u8,
    pub patch: u8,
}

impl Version {
    /// That of a new machine, which is Playpen's own.
    pub fn factory() -> Self {
        let number = |digits: &str| digits.parse().unwrap_or_default();
        Self {
            major: number(env!("CARGO_PKG_VERSION_MAJOR")),
            minor: number(env!("CARGO_PKG_VERSION_MINOR")),
            patch: number(env!("CARGO_PKG_VERSION_PATCH")),
        }
    }

    pub(in crate::machine) fn next(self) -> Self {
        match self.minor {
            99.. => Self { major: (self.major + 1) % 128, minor: 0, patch: 0 },
            minor => Self { major: self.major, minor: minor + 1, patch: 0 },
        }
    }
}

impl FromStr for Version {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split('.').map(str::parse).collect::<Result<Vec<u8>, _>>().as_deref() {
            Ok(&[major @ ..=127, minor @ ..=99, ref patch @ ..]) if patch.len() <= 1 => {
                Ok(Self { major, minor, patch: patch.first().copied().unwrap_or(0) })
            }
            _ => Err("its version must be like 2.1 or 2.1.3, and at most 127.99.255"),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
}

impl TryFrom<String> for Version {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}
