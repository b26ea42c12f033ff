//! Finds and ends the processes in a network namespace.
//!
//! A daemon leaves its parent, its process group and its session, but it keeps its namespace. So that is
//! what we look for.

use std::fs;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, getpid, kill_process, pidfd_open, pidfd_send_signal};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::{sleep, timeout};

/// Bounds the wait after SIGKILL, which a process stuck in the kernel can outlast.
const KILL_DEADLINE: Duration = Duration::from_secs(5);
/// Bounds the sweeps made where we cannot wait. Each catches what was forked during the one before.
const IMMEDIATE_SWEEPS: usize = 3;
/// How often to look again when there is no pidfd to wait on.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The processes in one network namespace. The namespace must be held open, or its identity may be reused.
#[derive(Debug)]
pub(crate) struct Residents {
    device: u64,
    inode: u64,
}

impl Residents {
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
            while let Some(resident) = self.find_one() {
                resident.exited().await;
            }
        };
        if timeout(grace, exited).await.is_ok() {
            return;
        }
        let killed = async {
            while self.signal(&[Signal::KILL]) > 0 {
                sleep(POLL_INTERVAL).await;
            }
        };
        if timeout(KILL_DEADLINE, killed).await.is_err() {
            let pids: Vec<_> = self.find().map(|resident| resident.pid.as_raw_pid()).collect();
            tracing::warn!(?pids, "processes in the network namespace outlived SIGKILL");
        }
    }

    /// Kills every process, without waiting.
    pub(crate) fn kill_now(&self) {
        for _ in 0..IMMEDIATE_SWEEPS {
            if self.signal(&[Signal::KILL]) == 0 {
                break;
            }
        }
    }

    /// Sends `signals` to every process, and returns how many there were.
    fn signal(&self, signals: &[Signal]) -> usize {
        self.find().inspect(|resident| signals.iter().for_each(|&signal| resident.signal(signal))).count()
    }

    fn find_one(&self) -> Option<Resident> {
        self.find().next()
    }

    /// Lazy, so that only one pidfd is open however many processes there are.
    fn find(&self) -> impl Iterator<Item = Resident> {
        let ourselves = getpid();
        entries("/proc")
            .filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
            .filter(move |&pid| pid != ourselves && self.includes(pid))
            .map(|pid| Resident { pid, pidfd: pidfd_open(pid, PidfdFlags::empty()).ok() })
            // The pid may have gone to another process before the pidfd pinned it.
            .filter(|resident| self.includes(resident.pid))
    }

    fn includes(&self, pid: Pid) -> bool {
        let process = Path::new("/proc").join(pid.as_raw_pid().to_string());
        // A main thread that has exited is in no namespace, while the other threads may live on.
        self.includes_task(&process)
            .or_else(|| entries(process.join("task")).find_map(|task| self.includes_task(&task.path())))
            .unwrap_or(false)
    }

    /// `None` if the task has exited.
    fn includes_task(&self, task: &Path) -> Option<bool> {
        match fs::metadata(task.join("ns/net")) {
            Ok(namespace) => Some((namespace.dev(), namespace.ino()) == (self.device, self.inode)),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => None,
            Err(_) => Some(false),
        }
    }
}

/// Processes come and go while we read, so an entry that cannot be read is no error.
fn entries<P: AsRef<Path>>(directory: P) -> impl Iterator<Item = fs::DirEntry> + use<P> {
    fs::read_dir(directory).into_iter().flatten().flatten()
}

struct Resident {
    pid: Pid,
    /// Missing before Linux 5.3, and under some seccomp filters.
    pidfd: Option<OwnedFd>,
}

impl Resident {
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
