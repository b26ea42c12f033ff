//! Text that people type, and text that is shown to them.

use std::borrow::Cow;

use crate::Invalid;

/// At most `max_chars` of `text`, with a space for each control character, so that it can forge no line of a log
/// and send nothing to a terminal.
pub fn one_line(text: &str, max_chars: usize) -> String {
    text.chars().take(max_chars).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// The one of `known` that `typed` is most likely a slip for.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> &'a str {
    let typed: String = typed.chars().take(64).collect::<String>().to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        // A part of a name, such as `key` or `arch`, is closer than its edit distance says.
        let part = if name.contains(&typed) { 1.0 } else { 0.0 };
        part + strsim::jaro_winkler(&name, &typed)
    };
    known.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default()
}

/// What `typed` names, in any case. The error has the nearest name, and all of them.
pub fn choose<T: Copy>(typed: &str, choices: &[(&str, T)]) -> Result<T, Invalid> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(typed.trim()));
    found.map(|(_, choice)| *choice).ok_or_else(|| {
        let mut names = Vec::from_iter(choices.iter().map(|(name, _)| *name));
        names.dedup();
        let nearest = nearest(typed, names.iter().copied());
        Invalid::new(format!(
            "{} is unknown; the nearest of {} is {nearest:?}",
            Invalid::quote(typed),
            names.join(", ")
        ))
    })
}

/// UTF-8, or whatever a byte-order mark says: Windows PowerShell writes UTF-16. The error is the encoding's name.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, &'static str> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        (_, encoding, true) => Err(encoding.name()),
    }
}

/// Gives a YAML file's text to `read`.
pub(crate) fn read_yaml<T>(bytes: &[u8], read: fn(&str) -> Result<T, Invalid>) -> Result<T, Invalid> {
    let text = decode(bytes).map_err(|encoding| Invalid::new(format!("it is not valid {encoding}")))?;
    // Text from a web page has these, and no editor shows them.
    let is_suspect = |line: &str| line.split('#').next().is_some_and(|code| code.contains('\u{a0}'));
    read(&text).map_err(|error| match text.lines().position(is_suspect) {
        Some(index) => Invalid::new(format!(
            "{error}; line {} has a no-break space, which is no space to YAML",
            index + 1
        )),
        None => error,
    })
}
