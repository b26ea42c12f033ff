//! The table of open sessions. The time is passed in.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use playpen_api::Secret;

/// Bounds the table. Many provisioners never log out, so a login to a full table closes the session that has
/// been idle longest: refusing it would lock the BMC's users out.
const MAX_SESSIONS: usize = 64;

/// How long a session lasts without being used.
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(30 * 60);

#[derive(Debug)]
pub(crate) struct Session {
    pub id: u64,
    pub user: u64,
    token: Secret,
    last_used: Instant,
}

#[derive(Debug, Default)]
pub(crate) struct Sessions {
    /// The least recently used comes first.
    open: Vec<Session>,
    last_id: u64,
    /// Those of the BMC, as of the latest call.
    restarts: u64,
}

impl Sessions {
    /// A new session's id and token.
    pub fn open(&mut self, user: u64, now: Instant) -> (u64, Secret) {
        self.expire(now);
        if self.open.len() == MAX_SESSIONS {
            self.open.remove(0);
        }
        self.last_id += 1;
        let token = Secret::generate();
        self.open.push(Session { id: self.last_id, user, token: token.clone(), last_used: now });
        (self.last_id, token)
    }

    /// The user of the open session that has `token`, which then counts as used.
    pub fn authenticate(&mut self, token: &[u8], now: Instant) -> Option<u64> {
        self.expire(now);
        let index = self.open.iter().position(|session| session.token.matches(token))?;
        self.open[index].last_used = now;
        self.open[index..].rotate_left(1);
        self.open.last().map(|session| session.user)
    }

    /// The user of each open session, by the session's id.
    pub fn users(&mut self, now: Instant) -> BTreeMap<u64, u64> {
        self.expire(now);
        self.open.iter().map(|session| (session.id, session.user)).collect()
    }

    /// A restart ends them all.
    pub fn follow_restarts(&mut self, restarts: u64) {
        if std::mem::replace(&mut self.restarts, restarts) != restarts {
            self.open.clear();
        }
    }

    pub fn close_where(&mut self, is_to_close: impl Fn(&Session) -> bool) {
        self.open.retain(|session| !is_to_close(session));
    }

    fn expire(&mut self, now: Instant) {
        self.open.retain(|session| now.saturating_duration_since(session.last_used) < IDLE_TIMEOUT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn works(sessions: &mut Sessions, token: &Secret, now: Instant) -> bool {
        sessions.authenticate(token.expose().as_bytes(), now) == Some(7)
    }

    #[test]
    fn a_session_lasts_while_it_is_used_and_no_longer() {
        let mut sessions = Sessions::default();
        let start = Instant::now();
        let (used_id, used) = sessions.open(7, start);
        let (_, idle) = sessions.open(7, start);
        assert!(works(&mut sessions, &used, start + IDLE_TIMEOUT / 2));
        assert!(works(&mut sessions, &used, start + IDLE_TIMEOUT));
        assert!(!works(&mut sessions, &idle, start + IDLE_TIMEOUT));
        assert_eq!(sessions.users(start + IDLE_TIMEOUT), [(used_id, 7)].into());
        assert!(sessions.users(start + IDLE_TIMEOUT * 2).is_empty());
    }

    #[test]
    fn a_closed_sessions_token_is_dead_and_its_id_is_not_reused() {
        let mut sessions = Sessions::default();
        let now = Instant::now();
        let (id, token) = sessions.open(7, now);
        sessions.close_where(|session| session.id == id);
        assert!(!works(&mut sessions, &token, now));
        assert_ne!(sessions.open(7, now).0, id);
        assert_eq!(sessions.authenticate(b"", now), None);
    }

    #[test]
    fn a_full_table_gives_up_the_session_that_has_been_idle_longest() {
        let mut sessions = Sessions::default();
        let now = Instant::now();
        let tokens: Vec<_> = (0..MAX_SESSIONS).map(|_| sessions.open(7, now).1).collect();
        assert!(works(&mut sessions, &tokens[0], now));
        sessions.open(7, now);
        assert_eq!(sessions.users(now).len(), MAX_SESSIONS);
        assert!(works(&mut sessions, &tokens[0], now));
        assert!(!works(&mut sessions, &tokens[1], now));
    }
}
