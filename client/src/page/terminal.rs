//! A serial console as a terminal would show it. Escape codes end here: a page gets only text and colours.

use std::num::NonZeroU16;

use encoding_rs::{Decoder, UTF_8};
use serde::Serialize;
use vt100::{Cell, Color, Parser};

/// The size of UEFI's menus.
const ROWS: NonZeroU16 = NonZeroU16::new(31).unwrap();
const COLUMNS: NonZeroU16 = NonZeroU16::new(100).unwrap();

/// Bounds the lines that are kept once they have left the top.
const HISTORY_LINES: usize = 1000;

const PALETTE: [u32; 16] = [
    0x0b0e14, 0xe5534b, 0x46b35a, 0xd4a72c, 0x3b6fd9, 0xb968d9, 0x2fb3bf, 0xc9d1d9, //
    0x6e7781, 0xff8a80, 0x7ee787, 0xf2cc60, 0x79b8ff, 0xe2b5ff, 0x76e3ea, 0xffffff,
];
const INK: u32 = PALETTE[7];
const PAPER: u32 = PALETTE[0];

pub(super) struct Terminal {
    decoder: Decoder,
    parser: Parser,
}

impl Default for Terminal {
    fn default() -> Self {
        Self {
            decoder: UTF_8.new_decoder_without_bom_handling(),
            parser: Parser::new(ROWS, COLUMNS, HISTORY_LINES),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Picture {
    /// The lines above the top, without their colours.
    history: String,
    rows: Vec<Vec<Run>>,
    /// Whether arrow keys are to be sent in their other form.
    has_application_cursor: bool,
}

/// Text of one look.
#[derive(Serialize)]
struct Run {
    text: String,
    #[serde(flatten)]
    look: Look,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Look {
    /// Each is `0xRRGGBB`.
    ink: u32,
    paper: u32,
    is_bold: bool,
    is_underlined: bool,
}

impl Terminal {
    pub fn print(&mut self, output: &[u8]) {
        let mut text =
            String::with_capacity(self.decoder.max_utf8_buffer_length(output.len()).unwrap_or_default());
        let _ = self.decoder.decode_to_string(output, &mut text, false);
        // Firmware draws its frames in a PC's own characters. Each must take its place, or the menu is skewed.
        self.parser.process(text.replace(char::REPLACEMENT_CHARACTER, " ").as_bytes());
    }

    pub fn picture(&mut self) -> Picture {
        let screen = self.parser.screen_mut();
        let mut history = String::new();
        for above in (1..=screen.scrollback_len()).rev().step_by(ROWS.get().into()) {
            screen.set_scrollback(above);
            history.extend(screen.rows(0, COLUMNS.get()).take(above).map(|line| line + "\n"));
        }
        screen.set_scrollback(0);

        let cursor = (!screen.hide_cursor()).then(|| screen.cursor_position());
        let draw = |row| {
            let mut runs: Vec<Run> = Vec::new();
            let cells = (0..COLUMNS.get()).filter_map(|column| Some((column, screen.cell(row, column)?)));
            for (column, cell) in cells.filter(|(_, cell)| !cell.is_wide_continuation()) {
                let look = look(cell, cursor == Some((row, column)));
                let text = if cell.has_contents() { cell.contents() } else { " " };
                match runs.last_mut() {
                    Some(run) if run.look == look => run.text.push_str(text),
                    _ => runs.push(Run { text: text.into(), look }),
                }
            }
            while let Some(last) = runs.last_mut().filter(|last| last.look.paper == PAPER) {
                last.text.truncate(last.text.trim_end().len());
                if runs.pop_if(|last| last.text.is_empty()).is_none() {
                    break;
                }
            }
            runs
        };
        Picture {
            history,
            rows: (0..ROWS.get()).map(draw).collect(),
            has_application_cursor: screen.application_cursor(),
        }
    }
}

fn look(cell: &Cell, has_cursor: bool) -> Look {
    let ink = match cell.fgcolor() {
        Color::Idx(index @ ..8) if cell.bold() => PALETTE[usize::from(index) + 8],
        colour => rgb(colour, INK),
    };
    let paper = rgb(cell.bgcolor(), PAPER);
    let (ink, paper) = if cell.inverse() == has_cursor { (ink, paper) } else { (paper, ink) };
    Look { ink, paper, is_bold: cell.bold(), is_underlined: cell.underline() }
}

/// After the first 16, xterm's colours are a cube and then a ramp of greys.
fn rgb(colour: Color, default: u32) -> u32 {
    let join = |[red, green, blue]: [u8; 3]| u32::from_be_bytes([0, red, green, blue]);
    match colour {
        Color::Default => default,
        Color::Rgb(red, green, blue) => join([red, green, blue]),
        Color::Idx(index @ ..16) => PALETTE[usize::from(index)],
        Color::Idx(index @ 232..) => join([8 + (index - 232) * 10; 3]),
        Color::Idx(index) => {
            join([36, 6, 1].map(|step| [0, 95, 135, 175, 215, 255][usize::from((index - 16) / step % 6)]))
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};

    use super::*;

    #[test]
    fn lines_that_leave_the_top_are_kept_in_order() {
        let mut terminal = Terminal::default();
        (0..100).for_each(|line| terminal.print(format!("\x1b[31m{line}\r\n").as_bytes()));
        let Picture { history, rows, .. } = terminal.picture();
        assert_eq!(history, String::from_iter((0..70).map(|line| format!("{line}\n"))));
        assert_eq!((&*rows[0][0].text, rows[0][0].look.ink), ("70", PALETTE[1]));
    }

    #[test]
    fn no_output_makes_it_fail_or_gets_a_control_character_through() {
        let words = [
            "\x1b[", "\x1b[", "\x1b[?", "\x1b]", "\x1b", "38;5;", "99", "1", ";", "界", "\u{301}", "\u{9b}",
            "\r\n", "\t", "\x08",
        ];
        let mut random = StdRng::seed_from_u64(1);
        let mut terminal = Terminal::default();
        for _ in 0..100 {
            for _ in 0..1000 {
                terminal.print(words.choose(&mut random).unwrap().as_bytes());
                let byte = if random.random() { random.random_range(b'@'..=b'~') } else { random.random() };
                terminal.print(&[byte][..random.random_range(0..=1)]);
            }
            let rows = terminal.picture().rows;
            assert!(!rows.iter().flatten().any(|run| run.text.contains(char::is_control)));
        }
    }
}
