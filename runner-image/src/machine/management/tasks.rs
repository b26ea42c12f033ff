//! Work that outlasts the request for it: downloads, firmware updates, and changes of volumes that wait for a reset.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::watch;

use crate::machine::management::clock::Clock;
use crate::machine::outbound::DownloadError;

/// Bounds the tasks that are remembered. The oldest that has ended makes room.
const MAX_TASKS: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum TaskError {
    /// An image for a drive has not arrived. Each URL is without its secrets.
    Media {
        url: String,
        cause: DownloadError,
    },
    Firmware {
        url: String,
        cause: DownloadError,
    },
    Failed(String),
}

/// When a change is to take effect.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
pub(crate) enum ApplyTime {
    Immediate,
    OnReset,
}

impl ApplyTime {
    pub const ALL: [Self; 2] = [Self::Immediate, Self::OnReset];
}

pub(crate) type Outcome = Result<(), TaskError>;

#[derive(Debug, Clone)]
pub(crate) struct Task {
    pub id: u64,
    pub name: String,
    pub awaits_reset: bool,
    pub percent: u8,
    pub started: Timestamp,
    pub ended: Option<(Timestamp, Outcome)>,
}

#[derive(Debug)]
pub(crate) struct TaskList {
    /// Oldest first.
    tasks: watch::Sender<VecDeque<Task>>,
    clock: Arc<Clock>,
}

impl TaskList {
    pub(in crate::machine) fn new(clock: Arc<Clock>) -> Self {
        Self { tasks: watch::Sender::default(), clock }
    }

    pub fn ids(&self) -> Vec<u64> {
        self.tasks.borrow().iter().map(|task| task.id).collect()
    }

    pub fn get(&self, id: u64) -> Option<Task> {
        self.tasks.borrow().iter().find(|task| task.id == id).cloned()
    }

    /// Waits until a task has ended.
    pub async fn end_of(&self, id: u64) {
        let is_over = |tasks: &VecDeque<Task>| tasks.iter().all(|task| task.id != id || task.ended.is_some());
        // This fails only without a sender, and `self` has one.
        let _ = self.tasks.subscribe().wait_for(is_over).await;
    }

    /// Returns its id. Each caller bounds how many it has that have not ended.
    pub(in crate::machine) fn begin(&self, name: String, awaits_reset: bool) -> u64 {
        let id = self.tasks.borrow().back().map_or(1, |last| last.id + 1);
        self.tasks.send_modify(|tasks| {
            tasks.push_back(Task {
                id,
                name,
                awaits_reset,
                percent: 0,
                started: self.clock.now(),
                ended: None,
            });
            let oldest = tasks.iter().position(|task| task.ended.is_some());
            oldest.filter(|_| tasks.len() > MAX_TASKS).and_then(|oldest| tasks.remove(oldest));
        });
        id
    }

    pub(in crate::machine) fn advance(&self, id: u64, percent: u8) {
        self.edit(id, |task| task.percent = percent);
    }

    pub(in crate::machine) fn end(&self, id: u64, outcome: Outcome) {
        self.edit(id, |task| {
            task.percent = if outcome.is_ok() { 100 } else { task.percent };
            task.ended = Some((self.clock.now(), outcome));
        });
    }

    fn edit(&self, id: u64, edit: impl FnOnce(&mut Task)) {
        self.tasks.send_modify(|tasks| tasks.iter_mut().find(|task| task.id == id).map_or((), edit));
    }
}
