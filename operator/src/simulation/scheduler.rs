//! Runs tasks in an order that only the seed decides.
//!
//! Tokio keeps the paused clock, but it cannot do the ordering: its `watch` channel wakes receivers in an
//! order that differs from run to run.

use std::{
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::dice::Dice;

/// Far more than any history takes. One that gets here is spinning.
const MAX_STEPS: usize = 500_000;

#[derive(Clone, Default)]
pub struct Scheduler(Arc<Mutex<Queues>>);

#[derive(Default)]
struct Queues {
    spawned: Vec<BoxFuture<'static, ()>>,
    /// Sorted, so that the order of waking leaves no mark.
    woken: Vec<usize>,
    runtime: Option<Waker>,
    stopped: bool,
}

struct TaskWaker(Scheduler, usize);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        let mut queues = self.0.0.lock();
        if let Err(index) = queues.woken.binary_search(&self.1) {
            queues.woken.insert(index, self.1);
        }
        if let Some(runtime) = queues.runtime.take() {
            runtime.wake();
        }
    }
}

impl Scheduler {
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.lock().spawned.push(Box::pin(task));
    }

    pub fn stop(&self) {
        self.0.lock().stopped = true;
    }

    /// Runs the tasks until one of them calls [`Self::stop`], and drops the rest.
    pub async fn run(&self, mut dice: Dice) {
        let mut tasks = Vec::new();
        let mut steps = 0;
        let work = poll_fn(|context| {
            loop {
                let mut queues = self.0.lock();
                while let Some(task) = queues.spawned.pop() {
                    queues.woken.push(tasks.len());
                    tasks.push(Some((task, Waker::from(Arc::new(TaskWaker(self.clone(), tasks.len()))))));
                }
                if queues.stopped {
                    return Poll::Ready(());
                }
                if queues.woken.is_empty() {
                    queues.runtime = Some(context.waker().clone());
                    return Poll::Pending;
                }
                let choice = dice.below(queues.woken.len());
                let slot = &mut tasks[queues.woken.remove(choice)];
                drop(queues);
                if let Some((task, waker)) = slot
                    && task.as_mut().poll(&mut Context::from_waker(waker)).is_ready()
                {
                    *slot = None;
                }
                steps += 1;
                assert!(steps < MAX_STEPS, "the tasks never come to rest");
            }
        });
        tokio::task::coop::unconstrained(work).await;
    }
}

/// Lets `delay` pass. Even none gives every other task a chance to run first.
pub async fn pause(delay: Duration) {
    if !delay.is_zero() {
        return tokio::time::sleep(delay).await;
    }
    let mut paused = false;
    poll_fn(|context| {
        if std::mem::replace(&mut paused, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
