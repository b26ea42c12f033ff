//! What each caller has open at this replica: so that none can take what the others need, and so that it can be ended.
//!
//! Connections and long requests are both shared by one rule. A caller gets another only while it has fewer than are
//! free. So the first caller can take half, the second half of the rest, and some are always left.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use playpen_https::{ConnectionId, MAX_CONNECTIONS};
use tokio_util::sync::CancellationToken;

use crate::{Refusal, RefusalKind};

/// Bounds the watches and waiting allocs of all callers. One caller's half is a pool's full queue, and leaves it
/// connections for its own renewals.
const MAX_LONG_REQUESTS: usize = 512;

#[derive(Clone, Default)]
pub(crate) struct OpenRequests(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    callers: HashMap<String, Usage>,
    /// The sums over all callers.
    connections: usize,
    long_requests: usize,
}

#[derive(Default)]
struct Usage {
    /// How many requests are open on each.
    connections: HashMap<ConnectionId, usize>,
    long_requests: usize,
    ended: CancellationToken,
}

/// One request, until it is dropped.
pub(crate) struct OpenRequest {
    all: OpenRequests,
    caller: String,
    connection: ConnectionId,
    is_long: Mutex<bool>,
    ended: CancellationToken,
}

fn has_room(own: usize, taken: usize, limit: usize) -> bool {
    own < limit.saturating_sub(taken)
}

impl OpenRequests {
    pub fn open(&self, caller: &str, connection: ConnectionId) -> Result<OpenRequest, Refusal> {
        let state = &mut *self.0.lock();
        let own = state.callers.get(caller).map(|usage| &usage.connections);
        if own.is_none_or(|own| !own.contains_key(&connection)) {
            // A caller's first is never refused: it has its connection already.
            if let Some(own) = own.filter(|own| !has_room(own.len(), state.connections, MAX_CONNECTIONS)) {
                return Err(RefusalKind::TooManyRequests.because(format!(
                    "you have requests open on {} connections, which is your share; repeat this one later",
                    own.len()
                )));
            }
            state.connections += 1;
        }
        let usage = state.callers.entry(caller.to_owned()).or_default();
        *usage.connections.entry(connection).or_default() += 1;
        Ok(OpenRequest {
            all: self.clone(),
            caller: caller.to_owned(),
            connection,
            is_long: Mutex::new(false),
            ended: usage.ended.clone(),
        })
    }

    /// Ends the requests that the caller has open now.
    pub fn end(&self, caller: &str) {
        if let Some(usage) = self.0.lock().callers.get_mut(caller) {
            std::mem::take(&mut usage.ended).cancel();
        }
    }
}

impl OpenRequest {
    /// Asks that this request may wait or stream.
    pub fn prolong(&self) -> Result<(), Refusal> {
        let mut is_long = self.is_long.lock();
        if *is_long {
            return Ok(());
        }
        let state = &mut *self.all.0.lock();
        let usage = state.callers.entry(self.caller.clone()).or_default();
        if !has_room(usage.long_requests, state.long_requests, MAX_LONG_REQUESTS) {
            return Err(RefusalKind::TooManyRequests.because(format!(
                "you have {} watches and waiting allocs open, which is your share; one watch shows all your claims",
                usage.long_requests
            )));
        }
        *is_long = true;
        usage.long_requests += 1;
        state.long_requests += 1;
        Ok(())
    }

    /// Cancelled when the caller's credentials are revoked.
    pub fn ended(&self) -> &CancellationToken {
        &self.ended
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        let state = &mut *self.all.0.lock();
        let Some(usage) = state.callers.get_mut(&self.caller) else { return };
        if *self.is_long.get_mut() {
            usage.long_requests -= 1;
            state.long_requests -= 1;
        }
        match usage.connections.get_mut(&self.connection) {
            Some(requests @ 2..) => *requests -= 1,
            _ => {
                usage.connections.remove(&self.connection);
                state.connections -= 1;
            }
        }
        if usage.connections.is_empty() {
            state.callers.remove(&self.caller);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_greedy_caller_gets_half_of_what_is_left_and_all_comes_back() {
        let all = OpenRequests::default();
        let grab = |caller: &str| {
            let open = Vec::from_iter(std::iter::from_fn(|| all.open(caller, ConnectionId::unique()).ok()));
            let long = open.iter().filter(|request| request.prolong().is_ok()).count();
            (open, long)
        };
        let taken = ["first", "second", "third"].map(grab);
        assert_eq!(
            taken.each_ref().map(|(open, long)| (open.len(), *long)),
            [(320, 256), (160, 128), (80, 64)]
        );
        drop(taken);
        let state = all.0.lock();
        assert_eq!((state.callers.len(), state.connections, state.long_requests), (0, 0, 0));
    }

    #[test]
    fn requests_that_share_a_connection_count_as_one() {
        let all = OpenRequests::default();
        let connection = ConnectionId::unique();
        let open = Vec::from_iter((0..1000).map(|_| all.open("proxied", connection).unwrap()));
        assert_eq!((open.len(), all.0.lock().connections), (1000, 1));
    }

    #[test]
    fn ending_a_callers_requests_spares_others_and_its_later_ones() {
        let all = OpenRequests::default();
        let open = |caller| all.open(caller, ConnectionId::unique()).unwrap();
        let earlier = [open("revoked"), open("other")];
        all.end("revoked");
        assert_eq!(earlier.each_ref().map(|request| request.ended().is_cancelled()), [true, false]);
        assert!(!open("revoked").ended().is_cancelled());
    }
}
