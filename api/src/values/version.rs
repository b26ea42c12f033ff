//! Versions of Kubernetes.

use std::{fmt, str::FromStr};

use crate::{Invalid, serde_as_text};

/// One release of Kubernetes. It is read with or without its `v`, and written with it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KubernetesVersion {
    major: u16,
    minor: u16,
    patch: u16,
}

serde_as_text!(KubernetesVersion);

/// The numbers of `1.34`, `v1.34.3` and the like.
fn numbers(text: &str) -> Option<Vec<u16>> {
    let text = text.trim();
    let number = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit()).then(|| part.parse().ok())?;
    text.strip_prefix(['v', 'V']).unwrap_or(text).split('.').map(number).collect()
}

impl KubernetesVersion {
    /// Whether it is this minor release, or a later one.
    pub fn is_at_least(self, major: u16, minor: u16) -> bool {
        (self.major, self.minor) >= (major, minor)
    }

    /// Whether a request for `wanted` may get this release: `1.34` stands for any of its patches.
    pub fn satisfies(self, wanted: &str) -> bool {
        numbers(wanted).is_some_and(|wanted| {
            wanted.len() >= 2 && [self.major, self.minor, self.patch].starts_with(&wanted)
        })
    }
}

impl FromStr for KubernetesVersion {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match numbers(text).as_deref() {
            Some(&[major, minor, patch]) => Ok(Self { major, minor, patch }),
            _ => Err(Invalid::new(format!("{} is not a full version, such as 1.34.3", Invalid::quote(text)))),
        }
    }
}

impl fmt::Display for KubernetesVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}.{}.{}", self.major, self.minor, self.patch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(text: &str) -> KubernetesVersion {
        text.parse().unwrap()
    }

    #[test]
    fn versions_are_ordered_by_number_and_written_as_kubernetes_does() {
        assert!(version("1.9.10") < version("1.10.2") && version("1.10.2") < version("1.10.10"));
        assert_eq!(version(" V1.34.3\n").to_string(), "v1.34.3");
        for text in ["", "1.34", "1.34.3.1", "1.34.x", "1.34.3-rc.1", "1.+34.3", "vv1.34.3", "1.34.99999"] {
            assert!(text.parse::<KubernetesVersion>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_minor_version_stands_for_its_patches_and_no_others() {
        assert!(["1.34", "v1.34", " 1.34.3 "].into_iter().all(|text| version("1.34.3").satisfies(text)));
        let others = ["", "1", "1.3", "1.34.", "1.34.30", "1.34.3.0", "latest"];
        assert!(!others.into_iter().any(|text| version("1.34.3").satisfies(text)));
    }
}
