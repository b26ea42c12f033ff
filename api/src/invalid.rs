//! The error of every parser in this crate.

/// A value that cannot be used. The message says why, and what would do instead.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

impl Invalid {
    /// An error with this message.
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    /// Names the field or setting that held the value.
    #[must_use]
    pub fn at(self, name: &str) -> Self {
        Self(format!("{name}: {}", self.0))
    }

    /// Fails with `remedy`, naming the field or setting, unless `holds`.
    pub fn unless(holds: bool, name: &str, remedy: &str) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(Self::new(remedy).at(name)) }
    }

    /// Quotes a caller's text for a message: escaped, so that it stays one line, and cut short.
    pub fn quote(text: &str) -> String {
        const SHOWN_CHARS: usize = 64;
        match text.char_indices().nth(SHOWN_CHARS) {
            Some((end, _)) => format!("{:?}…", &text[..end]),
            None => format!("{text:?}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_is_one_short_line() {
        assert_eq!(Invalid::quote("a\nb\x1b"), r#""a\nb\u{1b}""#);
        assert_eq!(Invalid::quote(&"é".repeat(500)).chars().count(), 64 + 3);
    }
}
