//! Looks for text in output that comes in pieces, as a person sees it.

use std::ops::Range;

use anstream::adapter::StripBytes;
use playpen_api::console::Marks;

use super::stream::Piece;

#[derive(Default)]
pub(super) struct Text {
    escapes: StripBytes,
    /// The end of the plain text so far, in which a match may have begun.
    tail: Vec<u8>,
    /// The position of each byte of that.
    positions: Vec<u64>,
}

impl Text {
    /// Adds `piece` to `plain`, up to the end of the first `wanted` that `marks` admit. Returns where that is.
    pub fn scan(
        &mut self,
        piece: &Piece,
        wanted: &[u8],
        marks: &Marks,
        plain: &mut Vec<u8>,
    ) -> Option<Range<u64>> {
        self.keep_last(wanted.len());
        for (byte, position) in piece.bytes.chunks(1).zip(piece.position..) {
            let before = self.tail.len();
            self.tail.extend(self.escapes.strip_next(byte).flatten());
            self.positions.resize(self.tail.len(), position);
            plain.extend(&self.tail[before..]);
            if self.tail.len() > before && self.tail.ends_with(wanted) {
                let found = self.positions[self.tail.len() - wanted.len()]..position + 1;
                if marks.admits(&found) {
                    self.keep_last(0);
                    return Some(found);
                }
            }
        }
        None
    }

    fn keep_last(&mut self, bytes: usize) {
        let excess = self.tail.len().saturating_sub(bytes);
        self.tail.drain(..excess);
        self.positions.drain(..excess);
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    #[test]
    fn text_is_found_through_colours_however_the_output_is_cut() {
        let output = "\x1b[2J[ \x1b[0;32mOK\x1b[0m ] né\r\nlogin: ";
        for size in 1..=output.len() {
            let mut text = Text::default();
            let mut plain = Vec::new();
            let found =
                output.as_bytes().chunks(size).zip((0..).step_by(size)).find_map(|(bytes, position)| {
                    let piece = Piece { position, bytes: Bytes::copy_from_slice(bytes) };
                    text.scan(&piece, "[ OK ] né".as_bytes(), &Marks::default(), &mut plain)
                });
            assert_eq!(found, Some(4..output.find('\r').unwrap() as u64), "{size}");
            assert_eq!(plain, "[ OK ] né".as_bytes());
        }
    }

    #[test]
    fn a_long_wait_keeps_little() {
        let mut text = Text::default();
        for position in (0..5000).step_by(5) {
            let piece = Piece { position, bytes: "noise".into() };
            assert_eq!(text.scan(&piece, b"login:", &Marks::default(), &mut Vec::new()), None);
        }
        assert!(text.tail.len() <= 11 && text.positions.len() <= 11);
    }
}
