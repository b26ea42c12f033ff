//! Finds and ends the processes in a network namespace.
//!
//! A daemon leaves its parent, its process group and its session, but it keeps its namespace. So that is
//! what we look for.

use std::ffi::CStr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, statat};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, getpid, kill_process, pidfd_open, pidfd_send_signal};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::{sleep, timeout};

use crate::directory;

/// Bounds the wait after SIGKILL, which a process stuck in the kernel can outlast.
const KILL_DEADLINE: Duration = Duration::from_secs(5);
/// Bounds the sweeps made where we cannot wait. Each catches what was forked during the one before.
const IMMEDIATE_SWEEPS: usize = 3;
/// How often to look again when there is no pidfd to wait on.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The processes in one network namespace. The namespace must be held open, or its identity may be reused.
#[derive(Debug)]
pub(crate) struct Processes {
    device: u64,
    inode: u64,
}

impl Processes {
    pub(crate) fn of(namespace: BorrowedFd<'_>) -> Result<Self, Errno> {
        let stat = rustix::fs::fstat(namespace)?;
        Ok(Self { device: stat.st_dev, inode: stat.st_ino })
    }

    /// Asks every process to exit, kills those left after `grace`, and waits for them to go.
    pub(crate) async fn end(&self, grace: Duration) {
        // A stopped process sees SIGTERM only once it runs again.
        if self.signal(&[Signal::TERM, Signal::CONT]) == 0 {
            return;
        }
        let exited = async {
            while let Some(process) = self.find(Some) {
                process.exited().await;
            }
        };
        if timeout(grace, exited).await.is_ok() {
            return;
        }
        let killed = async {
            while self.kill() > 0 {
                sleep(POLL_INTERVAL).await;
            }
        };
        if timeout(KILL_DEADLINE, killed).await.is_err() {
            let mut pids = Vec::new();
            self.for_each(|process| pids.push(process.pid.as_raw_pid()));
            tracing::warn!(?pids, "processes in the network namespace outlived SIGKILL");
        }
    }

    /// Kills every process, without waiting.
    pub(crate) fn kill_now(&self) {
        for _ in 0..IMMEDIATE_SWEEPS {
            if self.kill() == 0 {
                break;
            }
        }
    }

    /// Sends SIGKILL to every process, and returns how many there were. Makes only system calls.
    pub(crate) fn kill(&self) -> usize {
        self.signal(&[Signal::KILL])
    }

    fn signal(&self, signals: &[Signal]) -> usize {
        let mut count = 0;
        self.for_each(|process| {
            signals.iter().for_each(|&signal| process.signal(signal));
            count += 1;
        });
        count
    }

    fn for_each(&self, mut visit: impl FnMut(Process)) {
        self.find(|process| {
            visit(process);
            None::<()>
        });
    }

    /// One at a time, so that only one pidfd is open however many processes there are.
    fn find<T>(&self, mut visit: impl FnMut(Process) -> Option<T>) -> Option<T> {
        let ourselves = getpid();
        let procfs = directory::open(CWD, c"/proc").ok()?;
        directory::find(&procfs, |name| {
            let pid = Pid::from_raw(directory::number(name)?)?;
            if pid == ourselves || !self.includes(&procfs, name) {
                return None;
            }
            let process = Process { pid, pidfd: pidfd_open(pid, PidfdFlags::empty()).ok() };
            // The pid may have gone to another process before the pidfd pinned it.
            if self.includes(&procfs, name) { visit(process) } else { None }
        })
    }

    fn includes(&self, procfs: &OwnedFd, name: &CStr) -> bool {
        let Ok(process) = directory::open(procfs, name) else { return false };
        // A main thread that has exited is in no namespace, while the other threads may live on.
        let by_threads = || {
            let tasks = directory::open(&process, c"task").ok()?;
            directory::find(&tasks, |task| self.includes_task(&directory::open(&tasks, task).ok()?))
        };
        self.includes_task(&process).or_else(by_threads).unwrap_or(false)
    }

    /// `None` if the task has exited.
    fn includes_task(&self, task: &OwnedFd) -> Option<bool> {
        match statat(task, c"ns/net", AtFlags::empty()) {
            Ok(namespace) => Some((namespace.st_dev, namespace.st_ino) == (self.device, self.inode)),
            Err(Errno::NOENT) => None,
            Err(_) => Some(false),
        }
    }
}

struct Process {
    pid: Pid,
    /// Missing before Linux 5.3, and under some seccomp filters.
    pidfd: Option<OwnedFd>,
}

impl Process {
    fn signal(&self, signal: Signal) {
        // Failure means that it has exited, or is not ours to end. The next sweep tells which.
        let _ = match &self.pidfd {
            Some(pidfd) => pidfd_send_signal(pidfd, signal),
            None => kill_process(self.pid, signal),
        };
    }

    /// Returns when the process may have exited.
    async fn exited(self) {
        // SAFETY: an `OwnedFd` is one open descriptor for as long as it lives.
        let watch =
            |pidfd: OwnedFd| unsafe { AsyncFd::register_with_interest(pidfd, Interest::READABLE) }.ok();
        match self.pidfd.and_then(watch) {
            Some(pidfd) if pidfd.readable().await.is_ok() => {}
            _ => sleep(POLL_INTERVAL).await,
        }
    }
}
