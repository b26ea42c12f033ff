//! Follows the borders of a client's HTTP/2 frames. hyper does not say when a head is half there, and
//! bytes alone do not show it, as idle clients send pings.

const PREFACE_BYTES: usize = 24;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 4;

pub(super) struct Frames {
    /// The next frame's header, of which `filled` bytes have arrived.
    header: [u8; 9],
    filled: usize,
    /// The bytes to come before that header.
    skip: usize,
    /// The flags of the last frame, if it is a part of a head.
    head_flags: Option<u8>,
}

impl Frames {
    pub fn new() -> Self {
        Self { header: [0; 9], filled: 0, skip: PREFACE_BYTES, head_flags: None }
    }

    pub fn feed(&mut self, mut bytes: &[u8]) {
        loop {
            let skipped = self.skip.min(bytes.len());
            self.skip -= skipped;
            let Some((byte, rest)) = bytes[skipped..].split_first() else { return };
            bytes = rest;
            self.header[self.filled] = *byte;
            self.filled = (self.filled + 1) % self.header.len();
            if self.filled == 0 {
                let [high, middle, low, kind, flags, ..] = self.header;
                self.skip = u32::from_be_bytes([0, high, middle, low]) as usize;
                self.head_flags = matches!(kind, HEADERS | CONTINUATION).then_some(flags);
            }
        }
    }

    /// Whether the bytes so far end within a head, or within what may turn out to be one.
    pub fn is_within_head(&self) -> bool {
        self.filled > 0 || self.head_flags.is_some_and(|flags| self.skip > 0 || flags & END_HEADERS == 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_lasts_until_its_last_frame_is_whole() {
        let mut frames = Frames::new();
        for (bytes, within) in [
            (&[0; PREFACE_BYTES][..], false),
            (&[0, 0, 2], true),
            (&[HEADERS, 0, 0, 0, 0, 1, 7, 7], true),
            (&[0, 0, 2, CONTINUATION, END_HEADERS, 0, 0, 0, 1, 7], true),
            (&[7], false),
            (&[0, 0, 2, 0, 0, 0, 0, 0, 1, 7], false),
        ] {
            frames.feed(bytes);
            assert_eq!(frames.is_within_head(), within, "{bytes:?}");
        }
    }
}
