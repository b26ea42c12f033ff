//! The UDP socket, with segmentation and receive offload where the kernel has them.

use std::io::{self, ErrorKind, IoSliceMut};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use rustix::net::sockopt;

use super::options;
use crate::outbox::{Batch, Outbox, Path};
use crate::{Error, Result, Unreachable};

/// How many datagrams, or runs of them that the kernel has merged, one system call receives.
const RECEIVE_SLOTS: usize = 8;
/// How many it receives in a bulk transfer. More would leave the processor's cache before they are decrypted.
const BULK_SLOTS: usize = 2;
/// A system call that brings this much is part of a bulk transfer.
const BULK_BYTES: usize = 32 * 1024;
const SLOT_BYTES: usize = 64 * 1024;
/// How long to send datagrams singly after a batch was refused. The route, and the reason, may change.
const BATCHING_PAUSE: Duration = Duration::from_secs(10);
/// Bounds the ICMP errors that are read in one turn.
const ERRORS_PER_TURN: usize = 16;

/// The MTU of the route to `endpoint`, for [`inner_mtu`](crate::inner_mtu). Nothing is sent.
pub fn path_mtu(endpoint: SocketAddr) -> io::Result<u32> {
    let address = endpoint.ip().to_canonical();
    if address.is_ipv4() {
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
        socket.connect((address, endpoint.port()))?;
        Ok(sockopt::ip_mtu(&socket)?)
    } else {
        let socket = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?;
        socket.connect(endpoint)?;
        Ok(sockopt::ipv6_mtu(&socket)?)
    }
}

pub(super) struct Socket {
    socket: UdpSocket,
    state: UdpSocketState,
    slots: Box<[u8]>,
    in_bulk: bool,
    is_ipv6: bool,
    /// Whether the kernel knows batches at all.
    can_batch: bool,
    batching_pause: Option<BatchingPause>,
    send_error: Option<Arc<io::Error>>,
    unreachable: Option<Unreachable>,
}

/// Datagrams of at least `size` are sent singly, `until` then.
struct BatchingPause {
    size: usize,
    until: Instant,
}

/// What one call to [`Socket::receive`] took.
pub(super) struct Received {
    pub(super) bytes: usize,
    pub(super) more_may_wait: bool,
}

impl Socket {
    pub(super) fn new(socket: UdpSocket, endpoint: Option<SocketAddr>) -> Result<Self> {
        let failed = |cause| Error::io("set up its UDP socket", cause);
        let local = socket.local_addr().map_err(failed)?;
        if let Some(endpoint) = endpoint.filter(|endpoint| endpoint.is_ipv6() && local.is_ipv4()) {
            return Err(Error::Config(format!(
                "a socket on {local} cannot reach {endpoint}: bind it to [::]"
            )));
        }
        let state = UdpSocketState::new((&socket).into()).map_err(failed)?;
        let is_ipv6 = local.is_ipv6();
        options::allow_fragmentation(&socket, is_ipv6, true).map_err(failed)?;
        options::enlarge_buffers(&socket).map_err(failed)?;
        options::skip_timestamps(&socket);
        options::report_icmp_errors(&socket, is_ipv6, endpoint.is_some());
        Ok(Self {
            can_batch: state.max_gso_segments() > 1,
            slots: vec![0; RECEIVE_SLOTS * SLOT_BYTES].into(),
            socket,
            state,
            in_bulk: false,
            is_ipv6,
            batching_pause: None,
            send_error: None,
            unreachable: None,
        })
    }

    /// Why the last datagram could not be sent, if it could not.
    pub(super) fn send_error(&self) -> Option<Arc<io::Error>> {
        self.send_error.clone()
    }

    pub(super) fn unreachable(&self) -> Option<Unreachable> {
        self.unreachable
    }

    /// Reads what the network has said about a client's first handshakes.
    pub(super) fn take_errors(&mut self) {
        let errors = std::iter::from_fn(|| self.state.recv_transport_error((&self.socket).into()).ok()?);
        for error in errors.take(ERRORS_PER_TURN) {
            self.unreachable = Unreachable::from_errno(error.raw_errno).or(self.unreachable);
        }
    }

    /// Stops listening to ICMP errors. Anyone can forge one, and each makes the next send fail.
    pub(super) fn ignore_errors(&mut self) {
        options::report_icmp_errors(&self.socket, self.is_ipv6, false);
        self.unreachable = None;
    }

    /// Makes one system call, and passes each datagram that it brings to `take`.
    pub(super) fn receive(&mut self, mut take: impl FnMut(&[u8], Path)) -> Result<Received> {
        let mut memory = self.slots.chunks_mut(SLOT_BYTES);
        let mut slots: [_; RECEIVE_SLOTS] =
            std::array::from_fn(|_| IoSliceMut::new(memory.next().unwrap_or_default()));
        let mut metadata = [RecvMeta::default(); RECEIVE_SLOTS];
        let wanted = if self.in_bulk { BULK_SLOTS } else { RECEIVE_SLOTS };
        let count = match self.state.recv((&self.socket).into(), &mut slots[..wanted], &mut metadata) {
            Ok(count) => count,
            Err(error) if is_passing(&error) => 0,
            Err(error) => return Err(Error::io("receive from its UDP socket", error)),
        };
        let mut received = Received { bytes: 0, more_may_wait: count == wanted };
        for (slot, meta) in slots.iter().zip(&metadata).take(count) {
            let path = Path { remote: meta.addr, local: meta.dst_ip, is_probe: false };
            let bytes = slot.get(..meta.len).unwrap_or_default();
            // An empty datagram has a stride of zero.
            bytes.chunks(meta.stride.max(1)).for_each(|datagram| take(datagram, path));
            received.bytes += bytes.len();
        }
        if count > 0 {
            self.in_bulk = received.bytes >= BULK_BYTES;
            // The largest TCP frame takes two batches, and the second comes while the first is decrypted.
            // Looking again lets the frame reach the kernel in one piece.
            received.more_may_wait |= self.in_bulk;
        }
        Ok(received)
    }

    /// Sends until `outbox` is empty or the kernel's buffer is full. What cannot be sent at all is dropped:
    /// the network may come back, and the protocols inside know how to deal with loss.
    pub(super) fn flush(&mut self, outbox: &mut Outbox, now: Instant) {
        self.send_down_to(0, outbox, now);
    }

    /// The same, but for the last batch, which more may join.
    pub(super) fn flush_full_batches(&mut self, outbox: &mut Outbox, now: Instant) {
        self.send_down_to(1, outbox, now);
    }

    fn send_down_to(&mut self, batches: usize, outbox: &mut Outbox, now: Instant) {
        while outbox.batches() > batches
            && let Some(Batch { path, size, bytes }) = outbox.front()
        {
            let batched = bytes.len() > size && self.may_batch(size, now);
            let contents = if batched { bytes } else { &bytes[..size.min(bytes.len())] };
            let transmit = Transmit {
                destination: path.remote,
                src_ip: path.local,
                ecn: None,
                contents,
                segment_size: batched.then_some(size),
            };
            if path.is_probe {
                self.send_probe(&transmit);
            } else if let Err(error) = self.state.try_send((&self.socket).into(), &transmit) {
                if error.kind() == ErrorKind::WouldBlock {
                    return;
                }
                if let Some(size) = refused_size(&error, size).filter(|_| batched) {
                    tracing::debug!(%error, size, "sending the tunnel's datagrams one by one");
                    self.batching_pause = Some(BatchingPause { size, until: now + BATCHING_PAUSE });
                    continue;
                }
                if self.send_error.as_ref().is_none_or(|last| last.kind() != error.kind()) {
                    tracing::debug!(%error, to = %path.remote, "cannot send the tunnel's datagrams");
                    self.send_error = Some(Arc::new(error));
                }
            } else {
                self.send_error = None;
            }
            outbox.consume(contents.len());
        }
    }

    fn may_batch(&self, size: usize, now: Instant) -> bool {
        self.can_batch
            && self.batching_pause.as_ref().is_none_or(|pause| size < pause.size || now >= pause.until)
    }

    /// A probe that cannot be sent has its answer: it is too large.
    fn send_probe(&self, transmit: &Transmit<'_>) {
        let sent = options::allow_fragmentation(&self.socket, self.is_ipv6, false)
            .and_then(|()| self.state.try_send((&self.socket).into(), transmit));
        if let Err(error) = sent.and(options::allow_fragmentation(&self.socket, self.is_ipv6, true)) {
            tracing::trace!(%error, size = transmit.contents.len(), "dropped a probe");
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Besides the obvious, the kernel may report an ICMP error from the network, as any of these.
fn is_passing(error: &io::Error) -> bool {
    use libc::*;
    let from_icmp = [
        ECONNREFUSED,
        EHOSTUNREACH,
        ENETUNREACH,
        EHOSTDOWN,
        ENONET,
        EACCES,
        EMSGSIZE,
        EPROTO,
        ENOPROTOOPT,
        EOPNOTSUPP,
    ];
    error
        .raw_os_error()
        .is_some_and(|code| [EAGAIN, ENOMEM, EPERM].contains(&code) || from_icmp.contains(&code))
}

/// The size of datagram from which on batches are no use, if that is what `error` says.
///
/// The kernel will fragment a datagram that is too long for its route, but not a batch of them (EMSGSIZE, or
/// EINVAL from an older one). Nor can it send any batch through IPsec or some devices (EIO).
fn refused_size(error: &io::Error, size: usize) -> Option<usize> {
    match error.raw_os_error()? {
        libc::EMSGSIZE | libc::EINVAL => Some(size),
        libc::EIO => Some(0),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use playpen_netlink::Namespace;
    use rustix::event::{PollFd, PollFlags, Timespec, poll};

    use super::*;

    /// Sends a batch to itself over a loopback with this MTU, after `prepare` has taken something away.
    async fn assert_batch_arrives(mtu: u32, prepare: impl FnOnce(&mut Socket)) -> Socket {
        let namespace = Namespace::create().unwrap();
        let address = SocketAddr::from(([127, 0, 0, 1], 1000));
        let links = namespace.links().unwrap();
        links.set_mtu("lo", mtu).await.unwrap();
        links.set_up("lo").await.unwrap();
        let socket = namespace.udp_socket().unwrap();
        rustix::net::bind(&socket, &address).unwrap();
        let mut socket = Socket::new(socket.into(), None).unwrap();
        prepare(&mut socket);

        let mut outbox = Outbox::new();
        let mut received = Vec::new();
        let sent: Vec<_> = (0..20).map(|byte| vec![byte; if byte < 19 { 1400 } else { 50 }]).collect();
        sent.iter().for_each(|datagram| outbox.push(Path::to(address), datagram));
        socket.flush(&mut outbox, Instant::now());
        while received.len() < sent.len() {
            let deadline = Timespec { tv_sec: 30, tv_nsec: 0 };
            assert_eq!(poll(&mut [PollFd::new(&socket, PollFlags::IN)], Some(&deadline)), Ok(1));
            socket.receive(|datagram, _| received.push(datagram.to_vec())).unwrap();
        }
        assert_eq!(received, sent);
        socket
    }

    #[tokio::test]
    async fn a_kernel_without_either_offload_carries_the_same_datagrams() {
        let no_gro = |socket: &mut Socket| {
            options::set_flag(&socket.socket, libc::SOL_UDP, libc::UDP_GRO, false).unwrap();
        };
        assert_batch_arrives(1500, no_gro).await;
        assert_batch_arrives(1500, |socket| socket.can_batch = false).await;
    }

    #[tokio::test]
    async fn a_batch_that_the_kernel_refuses_leaves_one_by_one() {
        // It will not batch datagrams that have no checksum.
        let no_checksums = |socket: &mut Socket| {
            options::set_flag(&socket.socket, libc::SOL_SOCKET, libc::SO_NO_CHECK, true).unwrap();
        };
        assert!(!assert_batch_arrives(1500, no_checksums).await.may_batch(1400, Instant::now()));
    }

    #[tokio::test]
    async fn a_narrow_route_pauses_only_batches_that_are_too_wide() {
        let before = Instant::now();
        let socket = assert_batch_arrives(1280, |_| {}).await;
        assert!(!socket.may_batch(1400, before) && socket.may_batch(1200, before));
        assert!(socket.may_batch(1400, Instant::now() + BATCHING_PAUSE));
    }

    #[test]
    fn a_device_that_cannot_take_batches_pauses_them_all() {
        let refused = |code| refused_size(&io::Error::from_raw_os_error(code), 1400);
        assert_eq!([libc::EIO, libc::ENETUNREACH].map(refused), [Some(0), None]);
    }
}
