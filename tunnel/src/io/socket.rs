//! The UDP socket, with segmentation and receive offload where the kernel has them.

use std::io::{self, ErrorKind, IoSliceMut};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use rustix::net::sockopt::{self, Ipv4PathMtuDiscovery, Ipv6PathMtuDiscovery};

use crate::outbox::{Batch, Outbox, Path};
use crate::{Error, Result};

/// Each of the kernel's two buffers: some milliseconds at full speed, to ride out a thread being descheduled.
const KERNEL_BUFFER_BYTES: usize = 4 * 1024 * 1024;
/// How many datagrams, or runs of them that the kernel has merged, one system call receives.
const RECEIVE_SLOTS: usize = 8;
const SLOT_BYTES: usize = 64 * 1024;
/// How long to send datagrams singly after a batch was refused. The route, and the reason, may change.
const BATCHING_PAUSE: Duration = Duration::from_secs(10);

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
    /// When batches may next be sent. `None` if the kernel cannot take them at all.
    batch_from: Option<Instant>,
    /// So that a lasting error is logged once.
    last_send_error: Option<ErrorKind>,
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
        allow_fragmentation(&socket, local).map_err(failed)?;
        enlarge_buffers(&socket).map_err(failed)?;
        let batch_from = (state.max_gso_segments() > 1).then(Instant::now);
        let slots = vec![0; RECEIVE_SLOTS * SLOT_BYTES].into();
        Ok(Self { socket, state, slots, batch_from, last_send_error: None })
    }

    /// Makes one system call, and passes each datagram that it brings to `take`.
    pub(super) fn receive(&mut self, mut take: impl FnMut(&[u8], Path)) -> Result<Received> {
        let mut memory = self.slots.chunks_mut(SLOT_BYTES);
        let mut slots: [_; RECEIVE_SLOTS] =
            std::array::from_fn(|_| IoSliceMut::new(memory.next().unwrap_or_default()));
        let mut metadata = [RecvMeta::default(); RECEIVE_SLOTS];
        let count = match self.state.recv((&self.socket).into(), &mut slots, &mut metadata) {
            Ok(count) => count,
            Err(error) if is_passing(&error) => 0,
            Err(error) => return Err(Error::io("receive from its UDP socket", error)),
        };
        let mut received = Received { bytes: 0, more_may_wait: count == RECEIVE_SLOTS };
        for (slot, meta) in slots.iter().zip(&metadata).take(count) {
            let path = Path { remote: meta.addr, local: meta.dst_ip };
            let bytes = slot.get(..meta.len).unwrap_or_default();
            // An empty datagram has a stride of zero.
            bytes.chunks(meta.stride.max(1)).for_each(|datagram| take(datagram, path));
            received.bytes += bytes.len();
        }
        Ok(received)
    }

    /// Sends until `outbox` is empty or the kernel's buffer is full. What cannot be sent at all is dropped:
    /// the network may come back, and the protocols inside know how to deal with loss.
    pub(super) fn flush(&mut self, outbox: &mut Outbox, now: Instant) {
        while let Some(Batch { path, size, bytes }) = outbox.front() {
            let batched = bytes.len() > size && self.batch_from.is_some_and(|from| now >= from);
            let contents = if batched { bytes } else { &bytes[..size.min(bytes.len())] };
            let transmit = Transmit {
                destination: path.remote,
                src_ip: path.local,
                ecn: None,
                contents,
                segment_size: batched.then_some(size),
            };
            match self.state.try_send((&self.socket).into(), &transmit) {
                Ok(()) => self.last_send_error = None,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) if batched && refuses_batches(&error) => {
                    tracing::debug!(%error, size, "sending the tunnel's datagrams one by one");
                    self.batch_from = Some(now + BATCHING_PAUSE);
                    continue;
                }
                Err(error) => {
                    if self.last_send_error.replace(error.kind()) != Some(error.kind()) {
                        tracing::debug!(%error, to = %path.remote, "cannot send the tunnel's datagrams");
                    }
                }
            }
            outbox.consume(contents.len());
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Besides the obvious, a connected socket reports each ICMP error that the network sends it.
fn is_passing(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(
        error.kind(),
        WouldBlock
            | OutOfMemory
            | ConnectionRefused
            | HostUnreachable
            | NetworkUnreachable
            | PermissionDenied
    )
}

/// The kernel will fragment a datagram that is too long for its route, but not a batch of them (EMSGSIZE, or
/// EINVAL from an older one). Nor can it send a batch through IPsec or some devices (EIO).
fn refuses_batches(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMSGSIZE | libc::EINVAL | libc::EIO))
}

/// Undoes quinn-udp's "don't fragment". QUIC finds the path's MTU by losing packets and we do not, so on a
/// path that is narrower than it looks, slow is better than dead.
#[allow(unsafe_code, reason = "rustix has no IPV6_DONTFRAG")]
fn allow_fragmentation(socket: &UdpSocket, local: SocketAddr) -> io::Result<()> {
    // On an IPv6 socket this governs its IPv4 traffic.
    sockopt::set_ip_mtu_discover(socket, Ipv4PathMtuDiscovery::DONT)?;
    if local.is_ipv4() {
        return Ok(());
    }
    sockopt::set_ipv6_mtu_discover(socket, Ipv6PathMtuDiscovery::DONT)?;
    let off: libc::c_int = 0;
    let length = size_of_val(&off) as libc::socklen_t;
    // SAFETY: the pointer and the length describe `off`, which outlives the call.
    let status = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_IPV6,
            libc::IPV6_DONTFRAG,
            (&raw const off).cast(),
            length,
        )
    };
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// With `NET_ADMIN` the host's limits can be exceeded. Without it, we get as much as they allow.
fn enlarge_buffers(socket: &UdpSocket) -> io::Result<()> {
    sockopt::set_socket_recv_buffer_size_force(socket, KERNEL_BUFFER_BYTES)
        .or_else(|_| sockopt::set_socket_recv_buffer_size(socket, KERNEL_BUFFER_BYTES))?;
    sockopt::set_socket_send_buffer_size_force(socket, KERNEL_BUFFER_BYTES)
        .or_else(|_| sockopt::set_socket_send_buffer_size(socket, KERNEL_BUFFER_BYTES))?;
    Ok(())
}
