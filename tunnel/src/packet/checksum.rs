//! The Internet checksum (RFC 1071).

/// A running one's-complement sum.
///
/// The sum does not care about byte order, so words are added as they lie in memory and swapped once at the
/// end. Adding 32-bit words into 64 bits needs no carry handling, which lets the compiler vectorise the loop.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sum(u64);

impl Sum {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self::default().and(bytes)
    }

    /// Adds `bytes`. Only the last part added may have an odd length.
    pub(crate) fn and(self, bytes: &[u8]) -> Self {
        let (words, rest) = bytes.as_chunks::<4>();
        let mut last = [0; 4];
        last[..rest.len()].copy_from_slice(rest);
        // Wrapping would take 16 GiB; saying so keeps overflow checks out of the loop.
        let add = |sum: u64, word: &[u8; 4]| sum.wrapping_add(u32::from_ne_bytes(*word).into());
        Self(words.iter().fold(add(self.0, &last), add))
    }

    pub(crate) fn and_u16(self, value: u16) -> Self {
        Self(self.0 + u64::from(value.to_be()))
    }

    /// The sum in 16 bits, which is what a checksum field holds while the rest is left to offload.
    pub(crate) fn partial(self) -> u16 {
        let mut sum = self.0;
        while sum > 0xffff {
            sum = (sum & 0xffff) + (sum >> 16);
        }
        u16::from_be(sum as u16)
    }

    /// The value for a checksum field that was zero while it was summed.
    pub(crate) fn checksum(self) -> u16 {
        !self.partial()
    }

    /// Whether bytes that include their checksum are intact.
    pub(crate) fn is_valid(self) -> bool {
        self.partial() == 0xffff
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::packet::samples::{bytes, reference_sum, seeded};

    #[test]
    fn the_example_in_the_rfc_sums_as_printed() {
        assert_eq!(Sum::of(&[0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7]).partial(), 0xddf2);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn summing_in_parts_agrees_with_the_plain_definition(
            head in bytes(0..40),
            word: u16,
            tail in bytes(0..2000),
        ) {
            let head = &head[..head.len() & !1];
            let whole = [head, &word.to_be_bytes(), &tail].concat();
            prop_assert_eq!(Sum::of(head).and_u16(word).and(&tail).partial(), reference_sum(&whole));
        }
    }
}
