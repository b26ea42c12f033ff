//! Lengths of time.

use std::{fmt, str::FromStr, time::Duration};

use jiff::{SignedDuration, Span, SpanRelativeTo};

use crate::Invalid;

/// A length of time, written as Go and people write it: `90s`, `1h30m`, `2d`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimeSpan(pub Duration);

crate::serde_as_text!(TimeSpan);

impl FromStr for TimeSpan {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parse = |text: &str| {
            let span: Span = text.parse().ok()?;
            span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
        };
        match text.trim() {
            "0" => Some(Duration::ZERO),
            text => parse(text),
        }
        .map(Self)
        .ok_or_else(|| Invalid::new("use a length of time with its unit, such as 90s, 5m or 1h30m"))
    }
}

impl fmt::Display for TimeSpan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let signed = SignedDuration::try_from(self.0).unwrap_or(SignedDuration::MAX);
        f.write_str(&format!("{signed:#}").replace(' ', ""))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_of_time_are_read_as_go_and_people_write_them_and_read_back() {
        for (text, seconds) in
            [("0", 0), ("0s", 0), (" 90s\n", 90), ("1h0m0s", 3600), ("1.5h", 5400), ("2d", 172_800)]
        {
            let span = TimeSpan(Duration::from_secs(seconds));
            assert_eq!((text.parse(), span.to_string().parse()), (Ok(span), Ok(span)), "{text}");
        }
        for text in ["", "30", "-1s", "soon", "1 month"] {
            assert!(text.parse::<TimeSpan>().is_err(), "{text}");
        }
    }
}
