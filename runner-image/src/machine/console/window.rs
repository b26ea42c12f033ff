//! Which of the console's output is still open to a wait for text.
//!
//! ```text
//!  ── closed ──┬───── open, but for the matches ─────┬── open ──▶
//!            start                              latest match
//! ```
//!
//! An action of the BMC closes all that came before it. What the guest does closes only what the waits have already
//! passed, so its last lines stay open however late the next wait begins.

use std::ops::Range;

use playpen_api::console::Marks;

/// Bounds the matches that are remembered. All up to the end of the earliest is closed to make room.
const MAX_MATCHES: usize = 256;

/// Something that divides the output into before and after.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mark {
    /// The BMC has begun a boot, or has asked the guest to.
    Boot,
    /// It has done something else to the power, or has interrupted the guest.
    Action,
    /// The guest has rebooted or stopped by itself, or has been typed on.
    Turn,
}

#[derive(Debug, Default)]
pub(super) struct MatchWindow {
    /// The position of the last [`Mark::Boot`].
    pub boot: u64,
    turn: u64,
    start: u64,
    /// In the order of their ends.
    matched: Vec<Range<u64>>,
}

impl MatchWindow {
    pub fn mark(&mut self, mark: Mark, position: u64) {
        if mark == Mark::Boot {
            self.boot = position;
        }
        match mark {
            Mark::Boot | Mark::Action => self.start = position,
            Mark::Turn => self.turn = position,
        }
        self.close_what_is_past();
    }

    pub fn record(&mut self, text: Range<u64>) {
        let place = self.matched.partition_point(|earlier| earlier.end <= text.end);
        self.matched.insert(place, text);
        if self.matched.len() > MAX_MATCHES {
            self.start = self.start.max(self.matched[0].end);
        }
        self.close_what_is_past();
    }

    pub fn marks(&self, end: u64) -> Marks {
        Marks { start: self.start, matched: self.matched.clone(), end, is_off: false }
    }

    fn close_what_is_past(&mut self) {
        let latest_match = self.matched.last().map_or(0, |text| text.end);
        self.start = self.start.max(latest_match.min(self.turn));
        self.matched.retain(|text| text.end > self.start);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of ten texts of ten bytes each, the ones that a new wait may match.
    fn open(window: &MatchWindow) -> Vec<u64> {
        (0..10).filter(|text| window.marks(100).admits(&(text * 10..text * 10 + 10))).collect()
    }

    #[test]
    fn an_action_closes_all_before_it_and_a_match_only_itself() {
        let mut window = MatchWindow::default();
        window.mark(Mark::Action, 50);
        window.record(80..90);
        window.record(60..70);
        window.record(10..20);
        assert_eq!(open(&window), [5, 7, 9]);
        assert!(!window.marks(100).admits(&(75..81)), "part of a match is the same occurrence");
    }

    #[test]
    fn the_guests_reboot_closes_what_the_waits_have_passed_whichever_comes_first() {
        let mut early = MatchWindow::default();
        early.record(20..30);
        early.mark(Mark::Turn, 60);
        let mut late = MatchWindow::default();
        late.mark(Mark::Turn, 60);
        assert_eq!(open(&late).len(), 10);
        late.record(20..30);

        for mut window in [early, late] {
            assert_eq!(open(&window), [3, 4, 5, 6, 7, 8, 9]);
            window.record(80..90);
            assert_eq!(open(&window), [6, 7, 9]);
        }
    }

    #[test]
    fn a_match_that_is_forgotten_does_not_open_again() {
        let mut window = MatchWindow::default();
        let texts = || (0..2 * MAX_MATCHES as u64).map(|text| text * 2..text * 2 + 1);
        texts().for_each(|text| window.record(text));
        let marks = window.marks(u64::MAX);
        assert_eq!(marks.matched.len(), MAX_MATCHES);
        assert!(!texts().any(|text| marks.admits(&text)));
    }
}
