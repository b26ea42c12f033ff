//! The BMC's UDP port: gives [`Lan`] its datagrams, its time and its users.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures::StreamExt;
use futures::future::OptionFuture;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use playpen_api::Quirk;
use playpen_diagnosis::LoginOutcome;
use playpen_ipmi::{Bmc, Call, Code, Lan, LoginStep, Rights, channel};
use tokio::net::UdpSocket;
use tokio::sync::mpsc;
use tokio::time::sleep_until;

use super::service::Service;
use super::{commands, device, users};
use crate::machine::{FEW_SESSIONS, Machine, User, Viewer};

/// Above any request. What is longer is cut, and then fails its check.
const MAX_DATAGRAM_BYTES: usize = 1024;

/// Bounds the commands that are at work, which a fault can make last for minutes.
const MAX_CALLS: usize = 256;

/// Bounds the packets of keys that wait for the guest.
const KEY_QUEUE: usize = 16;

/// Runs for ever.
pub(crate) async fn serve_lan(service: Arc<Service>, socket: UdpSocket) {
    let (keyboard, mut keys) = mpsc::channel(KEY_QUEUE);
    let type_keys = async {
        while let Some((breaks, keys)) = keys.recv().await {
            if breaks {
                // As with keys, nothing hears it while the machine is off.
                let _ = service.machine.send_break().await;
            }
            service.machine.console.send_input(keys).await;
        }
    };
    let bmc = Model { machine: &service.machine, viewer: None, keyboard };
    tokio::join!(type_keys, serve(&service, &socket, bmc));
}

async fn serve(service: &Service, socket: &UdpSocket, mut bmc: Model<'_>) {
    let controller = &service.machine.controller;
    let mut restarts = controller.restarts();
    let mut lan = Lan::default();
    let mut calls = FuturesUnordered::new();
    let mut buffer = [0; MAX_DATAGRAM_BYTES];
    loop {
        let output =
            OptionFuture::from(bmc.viewer.as_mut().filter(|_| lan.wants_console()).map(Viewer::next));
        let due = OptionFuture::from(lan.wake_at().map(|at| sleep_until(at.into())));
        tokio::select! {
            biased;
            () = controller.restarted_since(restarts) => {
                restarts = controller.restarts();
                lan.restart(&mut bmc);
            }
            Some((ticket, answer)) = calls.next() => lan.answer(ticket, &answer, &mut bmc),
            Some(()) = due => lan.wake(Instant::now(), &mut bmc),
            Some(Some((_, output))) = output => lan.send_console(&output, Instant::now(), &mut bmc),
            received = socket.recv_from(&mut buffer) => {
                let Some((length, peer)) = received.ok().filter(|_| !controller.is_away()) else { continue };
                match lan.receive(&buffer[..length], peer, Instant::now(), &mut bmc) {
                    Some(call) if calls.len() == MAX_CALLS => lan.answer(call.ticket, &Err(Code::BUSY), &mut bmc),
                    Some(Call { ticket, privilege, request }) => calls.push(async move {
                        (ticket, commands::run(service, channel::LAN, privilege, &request).await)
                    }),
                    None => {}
                }
            }
        }
        service.notes.lock().open_sessions = lan.open_sessions() as u8;
        while let Some((peer, datagram)) = lan.next_datagram() {
            // One that cannot be sent is as one that was lost, and will be asked for again.
            let _ = socket.send_to(&datagram, peer).await;
        }
    }
}

struct Model<'a> {
    machine: &'a Machine,
    viewer: Option<Viewer>,
    keyboard: mpsc::Sender<(bool, Bytes)>,
}

fn may_log_in(user: &User) -> bool {
    user.is_enabled && user.has_ipmi()
}

impl Bmc for Model<'_> {
    fn guid(&self) -> [u8; 16] {
        device::guid_of(self.machine)
    }

    fn find_user(&self, name: &[u8]) -> Option<(u64, Vec<u8>)> {
        let found = self.machine.accounts.find(|user| user.name.as_bytes() == name && may_log_in(user));
        found.map(|(id, user)| (id, user.password.expose().into()))
    }

    fn note_login(&self, name: &[u8], step: LoginStep) {
        let (outcome, words) = match step {
            LoginStep::Challenged => (LoginOutcome::Challenged, "challenged"),
            LoginStep::Refused => (LoginOutcome::Refused, "refused"),
            LoginStep::Accepted => (LoginOutcome::Accepted, "accepted"),
        };
        let name = String::from_utf8_lossy(name);
        let timeline = &self.machine.timeline;
        timeline.note_login("IPMI", "", &name, outcome);
        timeline.add_request(
            Timestamp::now(),
            &format!("IPMI login as {name:?} -> {words}"),
            step == LoginStep::Refused,
        );
    }

    fn rights(&self, user: u64) -> Option<Rights> {
        let User { slot, role, ipmi, .. } = self.machine.accounts.get(user).filter(may_log_in)?;
        Some(Rights { slot, privilege: users::privilege_of(role), may_use_console: ipmi.has_console })
    }

    fn session_limit(&self) -> Option<usize> {
        self.machine.faults.has(Quirk::FewSessions).then_some(FEW_SESSIONS)
    }

    fn open_console(&mut self) -> bool {
        self.viewer = self.machine.console.view();
        self.viewer.as_mut().map(Viewer::skip_to_end).is_some()
    }

    fn close_console(&mut self) {
        self.viewer = None;
    }

    fn type_keys(&mut self, breaks: bool, keys: &[u8]) -> bool {
        self.keyboard.try_send((breaks, Bytes::copy_from_slice(keys))).is_ok()
    }

    fn random<const N: usize>(&mut self) -> [u8; N] {
        rand::random()
    }
}
