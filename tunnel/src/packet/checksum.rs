//! The Internet checksum (RFC 1071).

/// A running one's-complement sum.
///
/// The sum does not care about byte order, so words are added as they lie in memory and swapped once at the
/// end. Adding 32-bit words into 64 bits needs no carry handling, which lets the compiler vectorise the loop.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sum(u64);

impl Sum {
    #[inline]
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self::default().and(bytes)
    }

    /// Adds `bytes`. Only the last part added may have an odd length.
    #[inline]
    pub(crate) fn and(self, bytes: &[u8]) -> Self {
        let (pairs, rest) = bytes.as_chunks::<8>();
        // Splitting each pair of words would double the work. The sum of the low words is instead what is
        // left of the pairs' sum, wrapped or not, once the high words are taken out.
        let mut both = 0u64;
        let mut high = 0u64;
        for pair in pairs.iter().copied().map(u64::from_ne_bytes) {
            both = both.wrapping_add(pair);
            high = high.wrapping_add(pair >> 32);
        }
        let (words, odd) = rest.as_chunks::<2>();
        let rest = words.iter().copied().chain(odd.first().map(|&byte| [byte, 0]));
        let rest: u64 = rest.map(|word| u64::from(u16::from_ne_bytes(word))).sum();
        Self(self.0 + both.wrapping_sub(high << 32) + high + rest)
    }

    pub(crate) fn and_u16(self, value: u16) -> Self {
        Self(self.0 + u64::from(value.to_be()))
    }

    /// The sum in 16 bits, which is what a checksum field holds while the rest is left to offload.
    pub(crate) fn partial(self) -> u16 {
        // Adding a number to itself rotated by half leaves the sum of its halves, with the carry, on top.
        let half = (self.0.wrapping_add(self.0.rotate_left(32)) >> 32) as u32;
        u16::from_be((half.wrapping_add(half.rotate_left(16)) >> 16) as u16)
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

    #[test]
    fn no_carry_is_lost_from_the_largest_sum() {
        let ones = vec![0xff; 70_001];
        assert_eq!(Sum::of(&ones).partial(), reference_sum(&ones));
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
