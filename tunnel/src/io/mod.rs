//! The thread that moves packets between the kernel and the engine, and the handle that owns it.

mod event_loop;
mod interfaces;
mod options;
mod socket;

use std::net::UdpSocket;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::JoinHandle;

use playpen_netlink::Device;
use rustix::event::{EventfdFlags, eventfd};
use tokio::sync::watch;

use self::event_loop::{EventLoop, MAX_CABLES};
use self::interfaces::Interfaces;
use self::socket::Socket;
pub use self::socket::path_mtu;
use crate::{Cable, Config, Diagnostics, Error, Result};

/// A running tunnel. Dropping it stops its thread, and closes its socket and devices.
///
/// It has a thread of its own so that a busy runtime cannot delay packets, nor a busy link the runtime.
#[derive(Debug)]
pub struct Tunnel {
    status: watch::Receiver<Status>,
    cables: Vec<Cable>,
    stop: Arc<OwnedFd>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Debug)]
struct Status {
    diagnostics: Diagnostics,
    failure: Option<Error>,
}

impl Tunnel {
    /// Starts carrying the packets of `ip`, a TUN, and the frames of `ethernet`, up to 8 TAPs, over `socket`.
    ///
    /// The socket must be bound. It may be IPv4, IPv6 or both, and in another network
    /// namespace than the devices. The caller gives those their addresses and MTUs, and brings them up.
    pub fn start(config: Config, socket: UdpSocket, ip: Device, ethernet: Vec<Device>) -> Result<Self> {
        config.check(ethernet.len())?;
        if ethernet.len() > MAX_CABLES {
            return Err(Error::Config(format!(
                "it has {} cables, and may have {MAX_CABLES}",
                ethernet.len()
            )));
        }
        let socket = Socket::new(socket, config.endpoint)?;
        let event_loop = EventLoop::new(&config, socket, Interfaces { ip, ethernet });
        let cables = event_loop.engine().cables().to_vec();

        let stop =
            Arc::new(eventfd(0, EventfdFlags::CLOEXEC).map_err(|errno| Error::io("open an eventfd", errno))?);
        let (report, status) =
            watch::channel(Status { diagnostics: event_loop.diagnostics(), failure: None });
        let run = {
            let stop = Arc::clone(&stop);
            move || {
                // Only a change that someone can be waiting for wakes anyone.
                let update = |new: Diagnostics| {
                    report.send_if_modified(|status| {
                        let is_news = new.established != status.diagnostics.established;
                        status.diagnostics = new;
                        is_news
                    });
                };
                if let Err(error) = event_loop.run(&stop, update) {
                    report.send_modify(|status| status.failure = Some(error));
                }
            }
        };
        let thread = std::thread::Builder::new()
            .name("tunnel".to_owned())
            .spawn(run)
            .map_err(|cause| Error::io("start its thread", cause))?;
        Ok(Self { status, cables, stop, thread: Some(thread) })
    }

    /// Its cables, in the order of their TAPs.
    pub fn cables(&self) -> &[Cable] {
        &self.cables
    }

    /// What the tunnel knows of its path and its peer.
    pub fn diagnostics(&self) -> Diagnostics {
        self.status.borrow().diagnostics.clone()
    }

    /// Resolves once the first handshake is confirmed.
    ///
    /// WireGuard does not answer a wrong key, so that looks the same as a blocked port: this never resolves.
    /// Give it a timeout, race it with [`Tunnel::failed`], and then ask [`Diagnostics::likely_cause`].
    pub async fn established(&self) {
        if self.status.clone().wait_for(|status| status.diagnostics.established).await.is_err() {
            std::future::pending().await
        }
    }

    /// Resolves if the tunnel stops for good. A silent peer is not a failure: the tunnel waits for it.
    pub async fn failed(&self) -> Error {
        let mut status = self.status.clone();
        let stopped = status.wait_for(|status| status.failure.is_some()).await;
        stopped.ok().and_then(|status| status.failure.clone()).unwrap_or(Error::Crashed)
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        // The loop never blocks but in `poll`, and does bounded work between two, so the join is prompt.
        if rustix::io::write(&self.stop, &1u64.to_ne_bytes()).is_ok()
            && let Some(thread) = self.thread.take()
        {
            // A panic has been printed already, and reported through `failed`.
            let _ = thread.join();
        }
    }
}
