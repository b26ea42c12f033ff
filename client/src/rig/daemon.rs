//! A background process, known by a socket.
//!
//! Whoever starts it makes that socket and hands it over as its standard input. So from the first moment to the last, the
//! socket takes connections exactly if the process lives. No process id is needed, and nothing can be stale.
//!
//! A visitor sends one byte. To [`ENTER`], it gets a greeting once the daemon is ready: one byte with some descriptors,
//! and a line of JSON. It may then stay, and gets one more line when the daemon ends. To [`STOP`], it gets nothing, and
//! the connection closes when the process has ended. That can be a moment before the socket does, so a visitor waits for
//! both.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, IoSliceMut},
    mem::MaybeUninit,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{fs::OpenOptionsExt, net::UnixListener as Listener},
    },
    path::PathBuf,
    process::{Command, Stdio},
    time::Duration,
};

use rustix::fs::{Mode, OFlags, open};
use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use serde::de::DeserializeOwned;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest},
    net::UnixStream,
    time::{sleep, timeout},
};

use crate::{Error, Result};

pub(super) const ENTER: u8 = b'e';
pub(super) const STOP: u8 = b's';

/// A namespace's two.
pub(super) const MAX_DESCRIPTORS: usize = 2;

/// Time to give back a claim to a server that is slow, or to stop every machine.
const STOP_TIMEOUT: Duration = Duration::from_secs(90);

const POLL: Duration = Duration::from_millis(2);

/// A background process as others see it. It need not be running.
#[derive(Debug)]
pub struct Daemon {
    folder: PathBuf,
    name: &'static str,
    log: PathBuf,
}

/// A stay with a daemon that was ready.
#[derive(Debug)]
pub struct Visit(BufReader<UnixStream>);

/// The socket of one process. It never leads to a later one that has taken its name.
struct Address(OwnedFd);

impl Address {
    /// `None` if the process has ended.
    async fn connect(&self) -> io::Result<Option<UnixStream>> {
        loop {
            match UnixStream::connect(format!("/proc/self/fd/{}", self.0.as_raw_fd())).await {
                // Its queue is full.
                Err(error) if error.kind() == ErrorKind::WouldBlock => sleep(POLL).await,
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => return Ok(None),
                outcome => return outcome.map(Some),
            }
        }
    }

    async fn closed(&self) {
        while let Ok(Some(_)) = self.connect().await {
            sleep(POLL).await;
        }
    }
}

impl Daemon {
    pub(super) fn new(folder: PathBuf, name: &'static str, log: PathBuf) -> Self {
        Self { folder, name, log }
    }

    /// A path of its socket, for as long as the file is open. The real one may be longer than a socket's can be.
    fn socket(&self) -> io::Result<(File, String)> {
        let folder = File::open(&self.folder)?;
        let path = format!("/proc/self/fd/{}/{}.socket", folder.as_raw_fd(), self.name);
        Ok((folder, path))
    }

    async fn connect(&self) -> Result<Option<(Address, UnixStream)>> {
        let path = self.folder.join(format!("{}.socket", self.name));
        let address = match open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
            Err(Errno::NOENT) => return Ok(None),
            file => Address(file.map_err(|errno| self.failed("reach")(errno.into()))?),
        };
        let stream = address.connect().await.map_err(self.failed("reach"))?;
        Ok(stream.map(|stream| (address, stream)))
    }

    fn failed(&self, verb: &str) -> impl FnOnce(io::Error) -> Error {
        Error::system(format!("{verb} the lab's {}", self.name))
    }

    /// Whether it has been started, and has not ended.
    pub async fn is_alive(&self) -> Result<bool> {
        Ok(self.connect().await?.is_some())
    }

    /// Starts a program that opens a [`Door`](super::Door). The lab must be locked, and the daemon not alive.
    pub fn start(&self, mut command: Command) -> Result<()> {
        let mut start = || {
            let (_folder, path) = self.socket()?;
            let _ = fs::remove_file(&path);
            let door = OwnedFd::from(Listener::bind(&path)?);
            let log = File::options().create(true).append(true).mode(0o600).open(&self.log)?;
            playpen_netlink::detach(&mut command);
            command.stdin(door).stdout(Stdio::null()).stderr(log).spawn().map(drop)
        };
        start().map_err(self.failed("start"))
    }

    /// Waits until it is ready, and returns its greeting. `None` if it is not alive, or ends first.
    pub async fn enter<T: DeserializeOwned>(&self) -> Result<Option<(Visit, T, Vec<OwnedFd>)>> {
        let Some((address, mut stream)) = self.connect().await? else { return Ok(None) };
        let enter = async {
            stream.write_u8(ENTER).await?;
            let descriptors = stream.async_io(Interest::READABLE, || receive(&stream)).await?;
            let mut visit = Visit(BufReader::new(stream));
            let greeting = visit.line().await.ok_or(ErrorKind::UnexpectedEof)?;
            io::Result::Ok((visit, greeting, descriptors))
        };
        let Ok((visit, greeting, descriptors)) = enter.await else {
            let _ = timeout(STOP_TIMEOUT, address.closed()).await;
            return Ok(None);
        };
        let stranger =
            |_| Error::Option("another version of playpen holds this lab; take it down, and up again".into());
        Ok(Some((visit, serde_json::from_str(&greeting).map_err(stranger)?, descriptors)))
    }

    /// Has it end, and waits until it has. It is fine if it is not alive.
    pub async fn stop(&self) -> Result<()> {
        let Some((address, mut stream)) = self.connect().await? else { return Ok(()) };
        // Either fails only because it has ended.
        let stop = async { (stream.write_u8(STOP).await, stream.read_u8().await, address.closed().await) };
        timeout(STOP_TIMEOUT, stop).await.map(drop).map_err(|elapsed| self.failed("stop")(elapsed.into()))
    }
}

impl Visit {
    async fn line(&mut self) -> Option<String> {
        let mut line = String::new();
        self.0.read_line(&mut line).await.ok()?;
        line.strip_suffix('\n').map(Into::into)
    }

    /// Resolves when the daemon ends, with its reason unless it was killed.
    pub async fn ended(&mut self) -> Option<String> {
        self.line().await
    }
}

fn receive(stream: &UnixStream) -> io::Result<Vec<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(stream, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let descriptors = control.drain().filter_map(|message| match message {
        RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
        _ => None,
    });
    Ok(descriptors.flatten().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One that ends at its first visit, and whose socket outlasts that connection.
    fn slow_to_end(folder: &tempfile::TempDir) -> Daemon {
        let daemon = Daemon::new(folder.path().into(), "holder", folder.path().join("log"));
        let listener = tokio::net::UnixListener::bind(folder.path().join("holder.socket")).unwrap();
        tokio::spawn(async move {
            listener.accept().await.unwrap().0.read_u8().await.unwrap();
            sleep(Duration::from_millis(100)).await;
        });
        daemon
    }

    #[tokio::test]
    async fn a_daemon_that_was_stopped_is_not_alive() {
        let folder = tempfile::tempdir().unwrap();
        let daemon = slow_to_end(&folder);
        daemon.stop().await.unwrap();
        assert!(!daemon.is_alive().await.unwrap());
    }

    #[tokio::test]
    async fn a_daemon_that_ended_before_its_greeting_is_not_alive() {
        let folder = tempfile::tempdir().unwrap();
        let daemon = slow_to_end(&folder);
        assert!(daemon.enter::<()>().await.unwrap().is_none());
        assert!(!daemon.is_alive().await.unwrap());
    }
}
