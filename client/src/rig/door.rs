//! A [daemon](super::daemon)'s own side of its socket.

use std::{
    fs::File,
    io::{self, IoSlice},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixListener as Listener,
    },
    sync::Arc,
    time::Duration,
};

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde::Serialize;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, Interest},
    net::{UnixListener, UnixStream},
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::daemon::{ENTER, MAX_DESCRIPTORS, STOP};
use crate::{Error, Result};

/// How long visitors have to take their last line.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);

fn send(stream: &UnixStream, descriptors: &[OwnedFd]) -> io::Result<usize> {
    let descriptors = Vec::from_iter(descriptors.iter().map(AsFd::as_fd));
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    Ok(sendmsg(stream, &[IoSlice::new(&[ENTER])], &mut control, SendFlags::NOSIGNAL)?)
}

#[derive(Clone)]
enum State {
    Starting,
    Ready(Arc<(String, Vec<OwnedFd>)>),
    Ending(String),
}

/// A daemon's own side of its socket. Visitors are served until the process ends.
pub struct Door {
    state: watch::Sender<State>,
    stop: CancellationToken,
}

impl Door {
    /// Takes the socket that [`Daemon::start`](super::Daemon::start) has handed over.
    pub fn open() -> Result<Self> {
        let take = || {
            let listener = Listener::from(io::stdin().as_fd().try_clone_to_owned()?);
            listener.local_addr()?;
            listener.set_nonblocking(true)?;
            // No child may keep it open.
            rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
            UnixListener::from_std(listener)
        };
        let listener = take().map_err(Error::system("take the socket that `playpen up` hands over"))?;
        let door = Self { state: watch::Sender::new(State::Starting), stop: CancellationToken::new() };
        let state = door.state.clone();
        let stop = door.stop.clone();
        tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => drop(tokio::spawn(serve(stream, state.clone(), stop.clone()))),
                    Err(_) => sleep(Duration::from_millis(100)).await,
                }
            }
        });
        Ok(door)
    }

    /// Greets those who are waiting, and all who come later.
    pub fn greet(&self, greeting: &impl Serialize, descriptors: Vec<OwnedFd>) -> Result<()> {
        let line = serde_json::to_string(greeting)
            .map_err(|error| Error::system("greet a visitor")(error.into()))?;
        self.state.send_replace(State::Ready(Arc::new((line + "\n", descriptors))));
        Ok(())
    }

    /// Whether anybody is staying.
    pub fn has_visitors(&self) -> bool {
        self.state.receiver_count() > 0
    }

    /// Resolves when somebody has asked the daemon to end.
    pub async fn stopped(&self) {
        self.stop.cancelled().await;
    }

    /// Tells those who are staying why the daemon ends.
    pub async fn close(&self, reason: &str) {
        self.state.send_replace(State::Ending(reason.replace('\n', " ") + "\n"));
        let _ = timeout(FAREWELL_TIMEOUT, self.state.closed()).await;
    }
}

async fn serve(
    mut stream: UnixStream,
    state: watch::Sender<State>,
    stop: CancellationToken,
) -> io::Result<()> {
    if stream.read_u8().await? == STOP {
        stop.cancel();
    } else if stay(&mut stream, state.subscribe()).await? {
        return Ok(());
    }
    // The visitor learns from the end of this connection that a new daemon may be started.
    stream.read_u8().await.map(drop)
}

/// Returns whether the visitor was let in.
async fn stay(stream: &mut UnixStream, mut state: watch::Receiver<State>) -> io::Result<bool> {
    let mut is_inside = false;
    loop {
        let now = state.borrow_and_update().clone();
        match now {
            State::Starting => {}
            State::Ready(greeting) => {
                stream.async_io(Interest::WRITABLE, || send(stream, &greeting.1)).await?;
                stream.write_all(greeting.0.as_bytes()).await?;
                is_inside = true;
            }
            State::Ending(reason) if is_inside => {
                return stream.write_all(reason.as_bytes()).await.map(|()| true);
            }
            State::Ending(_) => return Ok(false),
        }
        tokio::select! {
            Ok(()) = state.changed() => {}
            _ = stream.read_u8() => return Ok(true),
        }
    }
}
