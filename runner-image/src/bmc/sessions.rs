//! The table of open sessions. The time is passed in.

use std::time::{Duration, Instant};

use playpen_api::Secret;

/// Bounds the table. Many provisioners never log out, so a login to a full table closes the session that has
/// been idle longest: refusing it would lock the BMC's one user out.
const MAX_SESSIONS: usize = 64;

/// How long a session lasts without being used.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(30 * 60);

#[derive(Debug)]
struct Session {
    id: u64,
    token: Secret,
    last_used: Instant,
}

#[derive(Debug, Default)]
pub(super) struct Sessions {
    /// The least recently used comes first.
    open: Vec<Session>,
    last_id: u64,
}

impl Sessions {
    /// A new session's id and token.
    pub fn open(&mut self, now: Instant) -> (u64, Secret) {
        self.expire(now);
        if self.open.len() == MAX_SESSIONS {
            self.open.remove(0);
        }
        self.last_id += 1;
        let token = Secret::generate();
        self.open.push(Session { id: self.last_id, token: token.clone(), last_used: now });
        (self.last_id, token)
    }

    /// Whether `token` is that of an open session, which then counts as used.
    pub fn authenticate(&mut self, token: &[u8], now: Instant) -> bool {
        self.expire(now);
        let Some(index) = self.open.iter().position(|session| session.token.matches(token)) else {
            return false;
        };
        self.open[index].last_used = now;
        self.open[index..].rotate_left(1);
        true
    }

    /// The ids of the open sessions, oldest first.
    pub fn ids(&mut self, now: Instant) -> Vec<u64> {
        self.expire(now);
        let mut ids: Vec<_> = self.open.iter().map(|session| session.id).collect();
        ids.sort_unstable();
        ids
    }

    pub fn close(&mut self, id: u64) {
        self.open.retain(|session| session.id != id);
    }

    fn expire(&mut self, now: Instant) {
        self.open.retain(|session| now.saturating_duration_since(session.last_used) < IDLE_TIMEOUT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn works(sessions: &mut Sessions, token: &Secret, now: Instant) -> bool {
        sessions.authenticate(token.expose().as_bytes(), now)
    }

    #[test]
    fn a_session_lasts_while_it_is_used_and_no_longer() {
        let (mut sessions, start) = (Sessions::default(), Instant::now());
        let ((used_id, used), (_, idle)) = (sessions.open(start), sessions.open(start));
        assert!(works(&mut sessions, &used, start + IDLE_TIMEOUT / 2));
        assert!(works(&mut sessions, &used, start + IDLE_TIMEOUT));
        assert!(!works(&mut sessions, &idle, start + IDLE_TIMEOUT));
        assert_eq!(sessions.ids(start + IDLE_TIMEOUT), [used_id]);
        assert!(sessions.ids(start + IDLE_TIMEOUT * 2).is_empty());
    }

    #[test]
    fn a_closed_sessions_token_is_dead_and_its_id_is_not_reused() {
        let (mut sessions, now) = (Sessions::default(), Instant::now());
        let (id, token) = sessions.open(now);
        sessions.close(id);
        assert!(!works(&mut sessions, &token, now));
        assert_ne!(sessions.open(now).0, id);
        assert!(!sessions.authenticate(b"", now));
    }

    #[test]
    fn a_full_table_gives_up_the_session_that_has_been_idle_longest() {
        let (mut sessions, now) = (Sessions::default(), Instant::now());
        let tokens: Vec<_> = (0..MAX_SESSIONS).map(|_| sessions.open(now).1).collect();
        assert!(works(&mut sessions, &tokens[0], now));
        sessions.open(now);
        assert_eq!(sessions.ids(now).len(), MAX_SESSIONS);
        assert!(works(&mut sessions, &tokens[0], now));
        assert!(!works(&mut sessions, &tokens[1], now));
    }
}
