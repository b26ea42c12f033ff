//! The beginning and the end of something that may be too long to keep.

use std::collections::VecDeque;

/// It keeps the first `HALF` items, and the last.
#[derive(Debug)]
pub(super) struct Bounded<T, const HALF: usize> {
    head: Vec<T>,
    tail: VecDeque<T>,
    cut: u64,
}

impl<T, const HALF: usize> Default for Bounded<T, HALF> {
    fn default() -> Self {
        Self { head: Vec::new(), tail: VecDeque::new(), cut: 0 }
    }
}

impl<T: Clone, const HALF: usize> Bounded<T, HALF> {
    pub fn extend(&mut self, items: &[T]) {
        let (first, rest) = items.split_at(items.len().min(HALF - self.head.len()));
        self.head.extend_from_slice(first);
        for piece in rest.chunks(HALF) {
            // Room is made first, or the buffer would grow to twice the bound.
            let excess = (self.tail.len() + piece.len()).saturating_sub(HALF);
            self.tail.drain(..excess);
            self.cut += excess as u64;
            self.tail.extend(piece.iter().cloned());
        }
    }

    /// `mark` makes what stands in for a cut, from how many are missing and the first that follows them.
    pub fn into_vec(mut self, mark: impl FnOnce(u64, &T) -> Vec<T>) -> Vec<T> {
        if let Some(next) = self.tail.front().filter(|_| self.cut > 0) {
            self.head.extend(mark(self.cut, next));
        }
        self.head.extend(self.tail);
        self.head
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_middle_is_cut_and_the_cut_is_marked() {
        for size in 1..12 {
            let kept = |text: &[u8]| {
                let mut bounded = Bounded::<u8, 3>::default();
                text.chunks(size).for_each(|piece| bounded.extend(piece));
                bounded.into_vec(|cut, _| format!("[{cut}]").into())
            };
            assert_eq!(kept(b"abcdef"), b"abcdef");
            assert_eq!(kept(b"abcdefghijk"), b"abc[5]ijk");
        }
    }
}
