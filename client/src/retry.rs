//! Decides whether to repeat a failed request. Every request of the API is safe to repeat.

use std::time::Duration;

use tokio::time::Instant;

use crate::Error;

const FIRST_PAUSE: Duration = Duration::from_millis(100);

/// Well inside the time for which a waiter keeps its place.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// An API server that has just started answers 401, 403 and 404 until its caches have filled.
const WARM_UP: Duration = Duration::from_secs(10);

/// One run of failures.
#[derive(Default)]
pub(crate) struct Retry {
    pause: Duration,
    /// When the first and the latest sign of an outage came.
    outage: Option<(Instant, Instant)>,
}

impl Retry {
    /// How long to wait before the next try, or `None` to give up.
    pub fn after(&mut self, error: &Error, patience: Duration, now: Instant) -> Option<Duration> {
        let (first, latest) = match (error, error.code()) {
            _ if error.refusal_cause().is_some() => return None,
            (Error::Unreachable { .. }, _) | (_, Some(408 | 429 | 500 | 502..=504)) => {
                *self.outage.insert((self.outage.map_or(now, |(first, _)| first), now))
            }
            (_, Some(401 | 403 | 404)) => self.outage?,
            _ => return None,
        };
        if now - first >= patience || now - latest >= WARM_UP {
            return None;
        }
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        // Callers that failed together should not all come back together.
        Some(self.pause.mul_f64(rand::random_range(0.5..=1.0)))
    }
}

#[cfg(test)]
mod tests {
    use playpen_api::Cause;

    use super::*;
    use crate::Refused;

    const PATIENCE: Duration = Duration::from_secs(60);

    fn refused(code: u16, cause: Option<Cause>) -> Error {
        Error::Refused(Refused { code, message: String::new(), cause })
    }

    fn unreachable() -> Error {
        Error::Unreachable { server: String::new(), cause: String::new() }
    }

    /// For how many seconds `error` is put up with, if it comes once a second from `start` on.
    fn endured(retry: &mut Retry, error: &Error, start: Instant) -> u64 {
        (0..).find(|s| retry.after(error, PATIENCE, start + Duration::from_secs(*s)).is_none()).unwrap()
    }

    #[test]
    fn an_outage_is_waited_out_and_a_verdict_is_not() {
        let seconds = |error| endured(&mut Retry::default(), &error, Instant::now());
        assert_eq!(seconds(unreachable()), 60);
        assert_eq!(seconds(refused(503, None)), 60);
        assert_eq!(seconds(refused(503, Some(Cause::NoMachineReady))), 0);
        for code in [400, 401, 403, 404, 409, 410, 413] {
            assert_eq!(seconds(refused(code, None)), 0, "{code}");
        }
    }

    #[test]
    fn a_server_that_is_back_gets_a_moment_to_learn_who_may_do_what() {
        let mut retry = Retry::default();
        let start = Instant::now();
        assert!(retry.after(&unreachable(), PATIENCE, start).is_some());
        assert_eq!(retry.after(&refused(404, Some(Cause::NoSuchClaim)), PATIENCE, start), None);
        assert_eq!(endured(&mut retry, &refused(403, None), start), 10);
    }
}
