//! The source of every choice in a history.

use std::{ops::RangeInclusive, time::Duration};

use rand::{RngCore, SeedableRng, rngs::SmallRng};

/// Delays on both sides of the operator's own: the spacing of plans, the deadline of a call, and the life
/// of a Pending claim. Short ones come up most.
const DELAYS_MS: [u64; 12] = [25, 25, 25, 50, 50, 100, 100, 500, 1_000, 2_000, 6_000, 22_000];

pub struct Dice(SmallRng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(SmallRng::seed_from_u64(seed))
    }

    pub fn seed(&mut self) -> u64 {
        self.0.next_u64()
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0.next_u32() as usize % limit
    }

    pub fn within(&mut self, range: RangeInclusive<usize>) -> usize {
        range.start() + self.below(range.end() - range.start() + 1)
    }

    pub fn percent(&mut self, odds: usize) -> bool {
        self.below(100) < odds
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn delay(&mut self) -> Duration {
        Duration::from_millis(self.pick(&DELAYS_MS))
    }

    /// A gap between two events. It is often none, so that they race.
    pub fn gap(&mut self) -> Duration {
        Duration::from_millis(self.pick(&[0, 0, 0, 25, 50, 100, 500, 2_000]))
    }
}
