//! Finds the largest packet that reaches the peer in one datagram.
//!
//! An end knows only its own link. The peer's may be narrower, or a hop between them, and many networks drop
//! both the fragments and the ICMP errors that would make up for that. So each end pings the other inside the
//! tunnel in several sizes at once, largest first, and goes by the longest answer. Further rounds close in on
//! the limit. A peer whose interface has a smaller MTU answers in fragments of that size, so its setting is
//! found too. A peer that answers no pings leaves the MTU as it was.

use std::time::{Duration, Instant};

use crate::config::MIN_MTU;
use crate::outbox::Path;

const SMALLEST: usize = MIN_MTU as usize;
/// Each round divides the range in doubt into this many parts.
const PARTS: usize = 8;
/// Bounds a search. It is enough to find any MTU to the byte.
const ROUNDS: u8 = 5;
/// The wait for a round's answers. Later ones still count.
const ROUND_TIME: Duration = Duration::from_millis(200);
/// Bounds how long a change of the path goes unnoticed while large packets are sent. An idle link is left
/// alone.
const RECHECK_AFTER: Duration = Duration::from_secs(10);

pub(crate) struct MtuSearch {
    ceiling: usize,
    current: usize,
    /// What the latest search is about.
    path: Option<Path>,
    number: u16,
    rounds_left: u8,
    /// The distance between the last round's sizes.
    step: usize,
    /// The longest answer in this search.
    found: Option<usize>,
    last_round: Instant,
    has_sent_large: bool,
}

/// The probes to send now.
pub(crate) struct Round {
    pub(crate) search: u16,
    pub(crate) sizes: Vec<usize>,
}

impl MtuSearch {
    pub(crate) fn new(ceiling: usize, now: Instant) -> Self {
        Self {
            ceiling,
            current: ceiling,
            path: None,
            number: 0,
            rounds_left: 0,
            step: 0,
            found: None,
            last_round: now,
            has_sent_large: false,
        }
    }

    pub(crate) fn current(&self) -> usize {
        self.current
    }

    pub(crate) fn note_sent(&mut self, length: usize) {
        self.has_sent_large |= length > SMALLEST;
    }

    pub(crate) fn note_answer(&mut self, search: u16, length: usize) {
        let length = length.clamp(SMALLEST, self.ceiling);
        if search == self.number && self.found < Some(length) {
            if length != self.current {
                tracing::debug!(mtu = length, "the tunnel's path has another MTU");
            }
            self.found = Some(length);
            self.current = length;
        }
    }

    /// When the next round is due on this way to the peer.
    pub(crate) fn poll_timeout(&self, path: Path) -> Option<Instant> {
        let is_searching = self.rounds_left > 0 && self.found != Some(self.ceiling);
        match self.path {
            None => Some(self.last_round),
            // A peer that hops between addresses must not set off a round with each packet.
            Some(searched) if searched != path || is_searching => Some(self.last_round + ROUND_TIME),
            Some(_) => self.has_sent_large.then(|| self.last_round + RECHECK_AFTER),
        }
    }

    /// The round that is due, if one is.
    pub(crate) fn next_round(&mut self, path: Path, now: Instant) -> Option<Round> {
        if now < self.poll_timeout(path)? {
            return None;
        }
        if self.path != Some(path) || (self.has_sent_large && now >= self.last_round + RECHECK_AFTER) {
            self.path = Some(path);
            self.found = None;
            self.has_sent_large = false;
            self.number = self.number.wrapping_add(1);
            self.rounds_left = ROUNDS;
        }
        self.rounds_left -= 1;
        self.last_round = now;

        let doubt = if self.found.is_some() { self.step } else { self.ceiling - SMALLEST };
        self.step = doubt.div_ceil(PARTS);
        let ladder = (0..PARTS).map(|rung| self.found.unwrap_or(SMALLEST) + rung * self.step);
        // The likeliest two are in every round, so that a lost probe costs little.
        let mut sizes: Vec<_> = ladder.chain([self.ceiling, self.current]).collect();
        sizes.retain(|&size| self.found < Some(size) && size <= self.ceiling);
        sizes.sort_unstable_by(|a, b| b.cmp(a));
        sizes.dedup();
        Some(Round { search: self.number, sizes })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::packet::samples::seeded;

    struct Rig {
        search: MtuSearch,
        now: Instant,
        port: u16,
    }

    impl Rig {
        fn new(ceiling: usize) -> Self {
            let now = Instant::now();
            Self { search: MtuSearch::new(ceiling, now), now, port: 1 }
        }

        /// Lets `time` pass on a path that carries up to `limit`, and returns how many rounds were sent.
        fn run(&mut self, time: Duration, limit: usize) -> usize {
            let end = self.now + time;
            let mut rounds = 0;
            while self.now < end {
                let path = Path::to(([192, 0, 2, 1], self.port).into());
                if let Some(Round { search, sizes }) = self.search.next_round(path, self.now) {
                    sizes
                        .iter()
                        .filter(|&&size| size <= limit)
                        .for_each(|&size| self.search.note_answer(search, size));
                    rounds += 1;
                }
                self.now += ROUND_TIME;
            }
            rounds
        }
    }

    const LONG: Duration = Duration::from_secs(60);

    #[test]
    fn a_path_that_is_wide_enough_costs_one_round_and_an_idle_link_no_more() {
        assert_eq!(Rig::new(1420).run(LONG, 1420), 1);
    }

    #[test]
    fn a_peer_that_never_answers_leaves_the_mtu_alone() {
        let mut rig = Rig::new(1420);
        assert_eq!((rig.run(LONG, 0), rig.search.current()), (ROUNDS.into(), 1420));
    }

    #[test]
    fn a_lost_probe_is_made_good_in_the_next_round() {
        let mut rig = Rig::new(1420);
        rig.run(ROUND_TIME, 1419);
        rig.run(ROUND_TIME, 1420);
        assert_eq!(rig.search.current(), 1420);
    }

    #[test]
    fn an_answer_from_an_earlier_path_counts_for_nothing() {
        let mut rig = Rig::new(1420);
        rig.run(LONG, 1420);
        rig.port += 1;
        rig.run(LONG, 1000);
        rig.search.note_answer(1, 1420);
        assert_eq!(rig.search.current(), 1000);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_path_in_use_is_followed_to_the_byte_as_it_narrows_and_widens(
            ceiling in prop_oneof![256..1500usize, 256..9001usize],
            limits in prop::collection::vec(prop_oneof![256..1500usize, 256..9001usize], 4),
        ) {
            let mut rig = Rig::new(ceiling);
            for limit in limits {
                rig.search.note_sent(1000);
                rig.run(LONG, limit);
                prop_assert_eq!(rig.search.current(), limit.min(ceiling));
            }
        }
    }
}
