//! Sizes of memory and disks.

use std::{fmt, str::FromStr};

use crate::Invalid;

/// Kubernetes's suffixes, the largest first.
const UNITS: [(&str, u64); 9] = [
    ("Ti", 1 << 40),
    ("T", 1_000_000_000_000),
    ("Gi", 1 << 30),
    ("G", 1_000_000_000),
    ("Mi", 1 << 20),
    ("M", 1_000_000),
    ("Ki", 1 << 10),
    ("k", 1_000),
    ("", 1),
];

/// A number of bytes, written as a Kubernetes quantity such as `512Mi` or `1.5Gi`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSize(pub u64);

impl ByteSize {
    /// That many MiB.
    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }

    /// The size in whole MiB, rounded up.
    pub const fn to_mib(self) -> u64 {
        self.0.div_ceil(1 << 20)
    }
}

impl std::iter::Sum for ByteSize {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        Self(sizes.fold(0, |sum, size| sum.saturating_add(size.0)))
    }
}

impl FromStr for ByteSize {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let size = || {
            let text = text.trim();
            let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
            // To Kubernetes that is a thousandth.
            let suffix = Some(suffix).filter(|suffix| *suffix != "m")?;
            let suffix = suffix.strip_suffix(['B', 'b']).unwrap_or(suffix);
            let (_, unit) = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(suffix))?;
            let (whole, fraction) = number.trim().split_once('.').unwrap_or((number.trim(), ""));
            let scaled = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul((*unit).into())?;
            u64::try_from(scaled.div_ceil(10u128.checked_pow(fraction.len().try_into().ok()?)?)).ok()
        };
        size().map(Self).ok_or_else(|| {
            Invalid::new(format!("{} is not a size such as 512Mi or 4Gi", Invalid::quote(text)))
        })
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = UNITS.into_iter().find(|(_, unit)| self.0 >= *unit && self.0.is_multiple_of(*unit));
        let (suffix, unit) = exact.unwrap_or(("", 1));
        write!(f, "{}{suffix}", self.0 / unit)
    }
}

crate::serde_as_text!(ByteSize);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_kubernetes_reads_them_and_written_exactly() {
        for (text, written) in [
            ("4Gi", "4Gi"),
            ("1.5Gi", "1536Mi"),
            ("512 MiB", "512Mi"),
            ("3M", "3M"),
            ("7", "7"),
            ("0", "0"),
            ("8gb", "8G"),
            ("4gi", "4Gi"),
            ("512mb", "512M"),
        ] {
            assert_eq!(text.parse::<ByteSize>().unwrap().to_string(), written);
        }
        for text in ["", "Gi", "-1Gi", "4gx", "512m", "1.2.3Gi", "99999999999Ti"] {
            assert!(text.parse::<ByteSize>().is_err(), "{text}");
        }
    }
}
