//! Text from elsewhere, made safe to show.

/// At most `max_chars` of `text`, with a space for each control character, so that it can forge no line of a log
/// and send nothing to a terminal.
pub fn one_line(text: &str, max_chars: usize) -> String {
    text.chars().take(max_chars).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
