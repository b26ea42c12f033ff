//! Writes claims to the state folder, one at a time and off the async workers.
//!
//! While the server runs, claims live in memory. Their files only let the next server answer 410 and keep the queue. A grant
//! waits for its file, and a release waits up to a second for the file to go. Renewals and expiry
//! go on whether the disk is full, slow or broken.

use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;

use super::state_dir::StateDir;
use crate::model::Claim;

pub(super) struct ClaimFiles {
    state: Arc<StateDir>,
    /// By the claim's name. A later state takes the place of an earlier one, so the claims bound this.
    queue: Mutex<IndexMap<String, Job>>,
    has_work: Notify,
}

#[derive(Default)]
struct Job {
    /// `None` removes the file.
    claim: Option<Claim>,
    waiting: Vec<oneshot::Sender<Result<(), String>>>,
}

impl ClaimFiles {
    pub fn new(state: Arc<StateDir>) -> Self {
        Self { state, queue: Mutex::default(), has_work: Notify::new() }
    }

    /// Queues a write, or with `None` a removal. It happens whether or not its outcome is awaited.
    pub fn put(&self, name: &str, claim: Option<Claim>) -> oneshot::Receiver<Result<(), String>> {
        let (tell, outcome) = oneshot::channel();
        let mut queue = self.queue.lock();
        let job = queue.entry(name.to_owned()).or_default();
        job.claim = claim;
        job.waiting.retain(|waiting| !waiting.is_closed());
        job.waiting.push(tell);
        self.has_work.notify_one();
        outcome
    }

    /// Works until `stop`, and then finishes what is queued.
    pub async fn run(&self, stop: &CancellationToken) {
        loop {
            match self.next() {
                Some((name, job)) => self.carry_out(name, job).await,
                None if stop.is_cancelled() => return,
                None => drop(stop.run_until_cancelled(self.has_work.notified()).await),
            }
        }
    }

    /// One that somebody waits for, if there is any.
    fn next(&self) -> Option<(String, Job)> {
        let mut queue = self.queue.lock();
        let urgent = queue.values().position(|job| job.waiting.iter().any(|waiting| !waiting.is_closed()));
        queue.shift_remove_index(urgent.unwrap_or(0))
    }

    async fn carry_out(&self, name: String, Job { claim, waiting }: Job) {
        let state = self.state.clone();
        let write = move || match claim {
            Some(claim) => state.save_claim(&claim),
            None => state.remove_claim(&name),
        };
        let outcome = match tokio::task::spawn_blocking(write).await {
            Ok(written) => written.map_err(|error| error.to_string()),
            Err(interrupted) => Err(interrupted.to_string()),
        };
        if let Err(cause) = &outcome {
            tracing::warn!(cause, "cannot record a claim");
        }
        for waiting in waiting {
            let _ = waiting.send(outcome.clone());
        }
    }
}
