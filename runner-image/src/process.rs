//! A confined child the end of whose stderr is kept.

use std::ffi::OsString;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use command_fds::CommandFdExt;
use playpen_netlink::Namespace;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::memory::{self, OomKills};

/// Bounds what is kept of a child's stderr. A guest can make QEMU complain without end.
const STDERR_BYTES: usize = 4 << 10;

/// What stands between two lines of that.
pub(crate) const LINE_BREAK: &str = " | ";

/// Bounds the wait for a killed child, which has only its memory to give back.
const REAP_TIMEOUT: Duration = Duration::from_secs(30);

/// Bounds the wait for a dying child to finish, and for what it left in a pipe.
pub(crate) const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Spawn<'a> {
    pub program: &'a Path,
    pub arguments: Vec<OsString>,
    /// Descriptors that the child gets under the numbers that they have now.
    pub sockets: Vec<OwnedFd>,
    pub stdin: Stdio,
    pub stdout: Stdio,
}

/// Dropping it kills the child, but only [`Process::kill`] waits until it has gone.
pub(crate) struct Process {
    child: Child,
    /// The end of it so far.
    stderr: watch::Receiver<Vec<u8>>,
    reader: AbortOnDropHandle<()>,
    oom_kills_at_start: OomKills,
}

impl Process {
    pub fn spawn(spawn: Spawn<'_>, namespace: &Namespace, work_dir: &Path) -> io::Result<Self> {
        let mut command = Command::new(spawn.program);
        command.args(spawn.arguments).stdin(spawn.stdin).stdout(spawn.stdout);
        namespace.enter(command.as_std_mut());
        command.as_std_mut().preserved_fds(spawn.sockets);
        Self::start(command, work_dir, |_| {})
    }

    /// Starts a command that is ready but for its folder, its stderr and its confinement. `copy` sees all of that stderr.
    pub fn start(
        mut command: Command,
        work_dir: &Path,
        copy: impl Fn(&[u8]) + Send + 'static,
    ) -> io::Result<Self> {
        let (stderr_writer, stderr_reader) = pipe::pipe()?;
        command
            // With relative paths, nothing depends on the length of the folder's name or on commas in it.
            .current_dir(work_dir)
            // In a pod no other folder is writable.
            .env("TMPDIR", ".")
            // Ctrl-C in a terminal is for the runner, which ends its children in order.
            .process_group(0)
            .stderr(stderr_writer.into_blocking_fd()?)
            .kill_on_drop(true);
        playpen_netlink::confine(command.as_std_mut());
        let oom_kills_at_start = OomKills::now();
        let child = command.spawn()?;
        let (kept, stderr) = watch::channel(Vec::new());
        let reader = AbortOnDropHandle::new(tokio::spawn(keep_tail(stderr_reader, kept, copy)));
        Ok(Self { child, stderr, reader, oom_kills_at_start })
    }

    /// Makes the kernel kill this child, and not the runner, when memory runs out.
    pub fn raise_oom_score(&self) {
        self.child.id().into_iter().for_each(memory::raise_oom_score);
    }

    /// Resolves when the child has written one of `words` to its stderr.
    pub fn says(&self, words: &'static [&str]) -> impl Future<Output = ()> + use<> {
        let mut stderr = self.stderr.clone();
        let has_any = |kept: &Vec<u8>| words.iter().any(|word| String::from_utf8_lossy(kept).contains(word));
        async move {
            if stderr.wait_for(has_any).await.is_err() {
                std::future::pending().await
            }
        }
    }

    /// Waits for the child to exit. It is cancel-safe.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    /// How the child exited, if it has or is just about to.
    pub async fn exit(&mut self) -> Option<String> {
        let status = timeout(DRAIN_TIMEOUT, self.wait()).await.ok()?.ok()?;
        Some(memory::describe_exit(status, self.oom_kills_at_start, OomKills::now()))
    }

    /// Kills and reaps the child, and returns the end of its stderr as one line.
    pub async fn kill(mut self) -> String {
        if timeout(REAP_TIMEOUT, self.child.kill()).await.is_err() {
            tracing::warn!(pid = self.child.id(), "a child has not gone {REAP_TIMEOUT:?} after SIGKILL");
        }
        // A child of the child may keep the pipe open.
        let _ = timeout(DRAIN_TIMEOUT, self.reader).await;
        one_line(&self.stderr.borrow())
    }
}

/// Hands a descriptor to a child that is running, along with a few bytes. It does not wait.
pub(crate) fn send_descriptor(socket: impl AsFd, bytes: &[u8], descriptor: BorrowedFd<'_>) -> io::Result<()> {
    let descriptors = [descriptor];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    rights.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(socket, &[IoSlice::new(bytes)], &mut rights, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)?;
    Ok(())
}

async fn keep_tail(mut stderr: pipe::Receiver, kept: watch::Sender<Vec<u8>>, copy: impl Fn(&[u8])) {
    let mut buffer = [0; 1024];
    while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
        copy(&buffer[..length]);
        kept.send_modify(|kept| {
            kept.extend(&buffer[..length]);
            kept.drain(..kept.len().saturating_sub(STDERR_BYTES));
        });
    }
}

fn one_line(stderr: &[u8]) -> String {
    let text = String::from_utf8_lossy(stderr);
    // QEMU warns at every start of a name that the firmware demands, and that is never why it failed.
    let says_something = |line: &&str| !line.is_empty() && !line.contains("externally provided fw_cfg");
    let lines = text.split(char::is_control).map(str::trim).filter(says_something);
    lines.collect::<Vec<_>>().join(LINE_BREAK)
}
