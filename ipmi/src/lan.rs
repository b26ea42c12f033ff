//! The whole of one BMC's port.

use std::net::SocketAddr;
use std::time::Instant;

use crate::bmc::{Bmc, Privilege};
use crate::channel;
use crate::handshake::{Handshakes, Login};
use crate::message::{Answer, Envelope, Request};
use crate::packet::{self, Packet, Sealed, kind};
use crate::session::{Arrival, IDLE_TIMEOUT, MAX_SESSIONS, Session};
use crate::session_commands::Sessions;

/// A command for the BMC to carry out, and then to give to [`Lan::answer`].
#[derive(Debug)]
pub struct Call {
    /// Names it there.
    pub ticket: Ticket,
    /// That of its session. The BMC knows what each command needs.
    pub privilege: Privilege,
    /// The command.
    pub request: Request,
}

/// Names a [`Call`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ticket(u64);

/// After each call of a method, send what [`next_datagram`](Self::next_datagram) has.
#[derive(Default)]
pub struct Lan {
    handshakes: Handshakes,
    sessions: Sessions,
    last_ticket: u64,
}

impl Lan {
    /// Takes a datagram. One that is malformed, forged or replayed is dropped.
    pub fn receive(
        &mut self,
        datagram: &[u8],
        peer: SocketAddr,
        now: Instant,
        bmc: &mut impl Bmc,
    ) -> Option<Call> {
        self.wake(now, bmc);
        let reply = match Packet::parse(datagram)? {
            Packet::Sealed(packet) => return self.receive_sealed(&packet, peer, now, bmc),
            Packet::Ping { tag } => packet::pong(tag),
            Packet::Old(message) => packet::old(&answer_stranger(message)?),
            Packet::Sessionless { kind: kind::MESSAGE, payload } => {
                packet::sessionless(kind::MESSAGE, &answer_stranger(payload)?)
            }
            Packet::Sessionless { kind, payload } => {
                let reply = self.shake_hands(kind, payload, peer, now, bmc)?;
                packet::sessionless(kind + 1, &reply)
            }
        };
        self.sessions.outbox.push_back((peer, reply));
        None
    }

    /// Answers a call, unless its session has gone.
    pub fn answer(&mut self, Ticket(serial): Ticket, answer: &Answer, bmc: &mut impl Bmc) {
        let Sessions { all, outbox, .. } = &mut self.sessions;
        outbox.extend(all.iter_mut().find_map(|it| Some((it.peer, it.answer(serial, answer, bmc)?))));
    }

    /// Whether a session has the console, and has acknowledged all that it was sent.
    pub fn wants_console(&self) -> bool {
        self.sessions.serial.as_ref().is_some_and(|serial| serial.is_drained())
    }

    /// Takes what the machine has printed. Give it only when it [wants](Self::wants_console) that, which bounds it.
    pub fn send_console(&mut self, output: &[u8], now: Instant, bmc: &mut impl Bmc) {
        self.sessions.serial.iter_mut().for_each(|serial| serial.queue(output));
        self.wake(now, bmc);
    }

    /// When [`wake`](Self::wake) next has work.
    pub fn wake_at(&self) -> Option<Instant> {
        let ends = self.sessions.all.iter().map(|session| session.last_heard + IDLE_TIMEOUT);
        ends.chain(self.sessions.serial.as_ref().and_then(|serial| serial.retry_at())).min()
    }

    /// Ends the sessions that have been idle, and sends the console's output that is due.
    pub fn wake(&mut self, now: Instant, bmc: &mut impl Bmc) {
        self.handshakes.expire(now);
        let has_expired = |it: &Session| now.saturating_duration_since(it.last_heard) >= IDLE_TIMEOUT;
        while let Some(index) = self.sessions.all.iter().position(has_expired) {
            self.remove(index, bmc);
        }
        let Some(viewer) = self.sessions.all.iter().find(|session| self.sessions.has_console(session)) else {
            return;
        };
        if bmc
            .rights(viewer.login.user)
            .is_none_or(|it| it.privilege < Privilege::Operator || !it.may_use_console)
        {
            self.sessions.end_console(bmc);
        }
        if let Some(payload) = self.sessions.serial.as_mut().and_then(|serial| serial.next(now)) {
            self.sessions.send_serial(&payload, bmc);
        }
    }

    /// Ends every session, as a restart of the BMC does. Calls that are at work can still be answered.
    pub fn restart(&mut self, bmc: &mut impl Bmc) {
        self.handshakes = Handshakes::default();
        (0..self.sessions.all.len()).for_each(|index| self.sessions.close(index, bmc));
    }

    /// How many sessions are open.
    pub fn open_sessions(&self) -> usize {
        self.sessions.open().count()
    }

    /// The next to send, and where to.
    pub fn next_datagram(&mut self) -> Option<(SocketAddr, Vec<u8>)> {
        self.sessions.outbox.pop_front()
    }

    fn shake_hands(
        &mut self,
        kind: u8,
        payload: &[u8],
        peer: SocketAddr,
        now: Instant,
        bmc: &mut impl Bmc,
    ) -> Option<Vec<u8>> {
        let has_room = bmc.session_limit().is_none_or(|limit| self.open_sessions() < limit);
        match kind {
            kind::OPEN_SESSION => {
                let id = u32::from_le_bytes(bmc.random()).max(1);
                let id = (has_room && self.sessions.position(id).is_none()).then_some(id);
                self.handshakes.open(payload, peer, now, id, bmc)
            }
            kind::RAKP_1 => self.handshakes.challenge(payload, bmc),
            kind::RAKP_3 => {
                let (reply, login) = self.handshakes.finish(payload, has_room, bmc)?;
                login.into_iter().for_each(|login| self.admit(login, peer, now, bmc));
                Some(reply)
            }
            _ => None,
        }
    }

    /// Many clients are killed before they log out, so refusing a login would lock the BMC's users out.
    fn admit(&mut self, login: Login, peer: SocketAddr, now: Instant, bmc: &mut impl Bmc) {
        let Sessions { all, .. } = &self.sessions;
        let worth = |it: &Session| (!it.is_closed, self.sessions.has_console(it), it.last_heard);
        if all.len() == MAX_SESSIONS
            && let Some(least) = (0..all.len()).min_by_key(|index| worth(&all[*index]))
        {
            self.remove(least, bmc);
        }
        self.sessions.all.push(Session::new(login, peer, now));
    }

    fn remove(&mut self, index: usize, bmc: &mut impl Bmc) {
        self.sessions.close(index, bmc);
        self.sessions.all.remove(index);
    }

    fn receive_sealed(
        &mut self,
        packet: &Sealed<'_>,
        peer: SocketAddr,
        now: Instant,
        bmc: &mut impl Bmc,
    ) -> Option<Call> {
        let index = self.sessions.position(packet.session)?;
        let session = &mut self.sessions.all[index];
        let payload = packet.open(&session.login.keys)?;
        let Some(rights) = bmc.rights(session.login.user) else {
            self.remove(index, bmc);
            return None;
        };
        session.privilege = session.privilege.min(rights.privilege);
        let is_fresh = session.window.admit(packet.sequence);
        if is_fresh && !session.is_closed {
            session.peer = peer;
            session.last_heard = now;
        }
        if packet.kind == kind::SERIAL && is_fresh {
            let serial = self.sessions.serial.as_mut().filter(|serial| serial.session == packet.session)?;
            if let Some(acknowledgement) = serial.receive(&payload, bmc) {
                self.sessions.send_serial(&acknowledgement, bmc);
            }
            self.wake(now, bmc);
            return None;
        }

        let (envelope, request) = Envelope::open(&payload).filter(|_| packet.kind == kind::MESSAGE)?;
        self.last_ticket += 1;
        let ticket = Ticket(self.last_ticket);
        let privilege = session.privilege;
        match session.arrive(ticket.0, packet.sequence, is_fresh, envelope, &request) {
            Arrival::Dropped => {}
            Arrival::Answered(message) => {
                self.sessions.outbox.push_back((session.peer, session.seal(kind::MESSAGE, &message, bmc)));
            }
            Arrival::New => match self.sessions.answer(index, rights, &request, bmc) {
                Some(answer) => self.answer(ticket, &answer, bmc),
                None => return Some(Call { ticket, privilege, request }),
            },
        }
        None
    }
}

/// Outside a session, a client may only ask how to log in.
fn answer_stranger(message: &[u8]) -> Option<Vec<u8>> {
    let (envelope, request) = Envelope::open(message)?;
    Some(envelope.reply(&request, &channel::answer(&request)?))
}
