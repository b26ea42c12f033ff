//! Waits for the socket and the devices, and gives each a bounded turn.
//!
//! While the socket cannot take more, the devices are not read. Their queues then fill, which slows the
//! senders behind them, instead of our dropping what we have just paid to encrypt.

use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use playpen_netlink::Device;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::interfaces::{self, Interfaces};
use super::socket::Socket;
use crate::engine::{Engine, HEADROOM, Side};
use crate::outbox::Outbox;
use crate::packet::MAX_PACKET;
use crate::packet::virtio::Offload;
use crate::{Config, Diagnostics, Error, Result, Way};

/// The most cables in a tunnel, so that a wait allocates nothing.
pub(super) const MAX_CABLES: usize = 8;
/// A source's turn ends after this many bytes, so that a bulk transfer cannot starve its own acknowledgements
/// or the other interface.
const TURN_BYTES: usize = 256 * 1024;
/// It also ends after this many system calls, which is what bounds a turn of small packets.
const TURN_CALLS: usize = 64;
/// A turn that moves this much is part of a bulk transfer.
const BULK_BYTES: usize = 16 * 1024;
/// Such turns come this close only at about a gigabit a second.
const FAST: Duration = Duration::from_micros(500);
/// At that speed the thread does not wait to be woken, for this long after each. More is about to come, and waking a
/// core, above all a virtual one, costs the sender more than a batch takes to encrypt.
const LINGER: Duration = Duration::from_micros(200);
/// It looks this often instead, as a network card moderates its interrupts. The core is free for others meanwhile.
const NAP: Duration = Duration::from_micros(20);
/// The largest IP packet, with room to spare for our own, the Ethernet and VLAN headers.
const READ_BYTES: usize = MAX_PACKET + 512;

pub(super) struct EventLoop {
    engine: Engine,
    socket: Socket,
    interfaces: Interfaces,
    outbox: Outbox,
    buffer: Box<[u8]>,
    last_bulk: Instant,
    awake_until: Instant,
    first_cable: usize,
}

#[derive(Default, PartialEq)]
struct Ready {
    stop: bool,
    socket: bool,
    socket_error: bool,
    ip: bool,
    cables: [bool; MAX_CABLES],
}

impl EventLoop {
    pub(super) fn new(config: &Config, socket: Socket, interfaces: Interfaces) -> Self {
        let now = Instant::now();
        let engine = Engine::new(config, interfaces.ethernet.len(), interfaces.all_have_offload(), now);
        Self {
            engine,
            socket,
            interfaces,
            outbox: Outbox::new(),
            buffer: vec![0; READ_BYTES].into(),
            last_bulk: now,
            awake_until: now,
            first_cable: 0,
        }
    }

    pub(super) fn engine(&self) -> &Engine {
        &self.engine
    }

    pub(super) fn diagnostics(&self) -> Diagnostics {
        let session = self.engine.session();
        Diagnostics {
            established: session.is_established(),
            last_heard: session.last_heard(),
            rejected: session.rejected(),
            send_error: self.socket.send_error(),
            unreachable: self.socket.unreachable(),
            mtu: self.engine.mtu() as u16,
        }
    }

    /// Runs until `stop` is readable. Calls `report` after each round of turns.
    pub(super) fn run(mut self, stop: &OwnedFd, mut report: impl FnMut(Diagnostics)) -> Result<()> {
        let mut established = false;
        loop {
            let before = Instant::now();
            let lingers = before < self.awake_until;
            let wake_at = if lingers { Some(before) } else { self.engine.poll_timeout() };
            let ready = self.wait(stop, wake_at.map(|at| at.saturating_duration_since(before)))?;
            if lingers && ready == Ready::default() {
                std::thread::sleep(NAP);
                continue;
            }
            if ready.stop {
                return Ok(());
            }
            let now = Instant::now();
            self.engine.handle_timeout(now, &mut self.outbox);
            if ready.socket_error {
                self.socket.take_errors();
            }
            if ready.socket {
                self.receive(now)?;
            }
            self.socket.flush(&mut self.outbox, now);
            if ready.ip {
                self.send_from(Side::Ip, now)?;
            }
            // A full socket ends the round early, so no cable may always come first.
            self.first_cable = (self.first_cable + 1) % MAX_CABLES;
            for cable in (self.first_cable..MAX_CABLES).chain(0..self.first_cable) {
                if ready.cables[cable] {
                    self.send_from(Side::Cable(cable), now)?;
                }
            }
            if !established && self.engine.session().is_established() {
                self.socket.ignore_errors();
                established = true;
            }
            report(self.diagnostics());
        }
    }

    fn wait(&self, stop: &OwnedFd, timeout: Option<Duration>) -> Result<Ready> {
        let Interfaces { ip, ethernet } = &self.interfaces;
        let (socket_events, device_events) = match self.outbox.used() {
            0 => (PollFlags::IN, PollFlags::IN),
            _ => (PollFlags::IN | PollFlags::OUT, PollFlags::empty()),
        };
        let mut sources: [_; 3 + MAX_CABLES] = std::array::from_fn(|index| match index {
            0 => PollFd::new(stop, PollFlags::IN),
            1 => PollFd::new(&self.socket, socket_events),
            2 => PollFd::new(ip, device_events),
            _ => PollFd::new(ethernet.get(index - 3).unwrap_or(ip), device_events),
        });
        let timeout = timeout.map(|timeout| Timespec::try_from(timeout).unwrap_or_default());
        match poll(&mut sources[..3 + ethernet.len()], timeout.as_ref()) {
            Ok(_) => {}
            Err(Errno::INTR) => return Ok(Ready::default()),
            Err(errno) => return Err(Error::io("wait for packets", errno)),
        }
        let [stop_events, socket_events, ip_events, cable_events @ ..] =
            sources.map(|source| source.revents());
        let mut cables = [false; MAX_CABLES];
        for (index, tap) in ethernet.iter().enumerate() {
            cables[index] = is_readable(tap, cable_events[index])?;
        }
        Ok(Ready {
            stop: !stop_events.is_empty(),
            socket: socket_events.intersects(PollFlags::IN | PollFlags::ERR),
            socket_error: socket_events.contains(PollFlags::ERR),
            ip: is_readable(ip, ip_events)?,
            cables,
        })
    }

    fn receive(&mut self, now: Instant) -> Result<()> {
        let Self { engine, socket, interfaces, outbox, .. } = self;
        let mut bytes = 0;
        for _ in 0..TURN_CALLS {
            let received =
                socket.receive(|datagram, from| engine.receive(datagram, from, now, outbox, interfaces))?;
            bytes += received.bytes;
            if !received.more_may_wait || bytes >= TURN_BYTES {
                break;
            }
        }
        engine.finish_receiving(now, outbox, interfaces);
        self.end_turn(bytes);
        Ok(())
    }

    fn send_from(&mut self, side: Side, now: Instant) -> Result<()> {
        let Self { engine, socket, interfaces, outbox, buffer, .. } = self;
        let device = interfaces.device(side);
        let offset = interfaces::read_offset(device);
        let mut bytes = 0;
        for _ in 0..TURN_CALLS {
            if bytes >= TURN_BYTES || outbox.used() >= TURN_BYTES {
                break;
            }
            let read = match device.read(&mut buffer[offset..]) {
                Ok(length) => &mut buffer[..(offset + length).min(READ_BYTES)],
                Err(error) => match error.raw_os_error() {
                    _ if error.kind() == ErrorKind::WouldBlock => break,
                    // The kernel has dropped a frame that it could not describe in a virtio-net header.
                    Some(libc::EINVAL) => continue,
                    Some(libc::EBADFD | libc::EFAULT) => return Err(deleted(device)),
                    _ => return Err(Error::io(format!("read from {}", device.name()), error)),
                },
            };
            bytes += read.len();
            let Some(offload) = interfaces::offload(device, read) else { continue };
            match side {
                Side::Ip => engine.send_packet(offload, &mut read[HEADROOM..], outbox),
                Side::Cable(cable) => {
                    let wire = &engine.cables()[cable];
                    wire.show(Way::Out, &read[HEADROOM..]);
                    if let Some(answer) = wire.answer(&read[HEADROOM..]) {
                        wire.show(Way::In, &answer);
                        interfaces::write(device, Offload::default(), &answer);
                    } else {
                        engine.send_frame(cable, offload, read, outbox);
                    }
                }
            }
            // So that the peer can work meanwhile.
            socket.flush_full_batches(outbox, now);
        }
        socket.flush(outbox, now);
        self.end_turn(bytes);
        Ok(())
    }

    fn end_turn(&mut self, bytes: usize) {
        if bytes >= BULK_BYTES {
            let now = Instant::now();
            if now - std::mem::replace(&mut self.last_bulk, now) < FAST {
                self.awake_until = now + LINGER;
            }
        }
    }
}

fn is_readable(device: &Device, events: PollFlags) -> Result<bool> {
    if events.contains(PollFlags::ERR) { Err(deleted(device)) } else { Ok(events.contains(PollFlags::IN)) }
}

fn deleted(device: &Device) -> Error {
    Error::InterfaceDeleted(device.name().to_owned())
}
