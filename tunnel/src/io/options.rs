//! The options of the UDP socket.

use std::io;
use std::net::UdpSocket;
use std::os::fd::AsRawFd;

use libc::c_int;
use rustix::net::sockopt::{self, Ipv4PathMtuDiscovery, Ipv6PathMtuDiscovery};

/// Each of the kernel's two buffers: some milliseconds at full speed, to ride out a thread being descheduled.
const KERNEL_BUFFER_BYTES: usize = 4 * 1024 * 1024;

/// Only probes forbid it. Until they have found that a path has narrowed, slow is better than dead.
pub(super) fn allow_fragmentation(socket: &UdpSocket, is_ipv6: bool, allow: bool) -> io::Result<()> {
    let (ipv4, ipv6) = match allow {
        true => (Ipv4PathMtuDiscovery::DONT, Ipv6PathMtuDiscovery::DONT),
        false => (Ipv4PathMtuDiscovery::DO, Ipv6PathMtuDiscovery::DO),
    };
    // On an IPv6 socket this governs its IPv4 traffic.
    sockopt::set_ip_mtu_discover(socket, ipv4)?;
    if is_ipv6 {
        sockopt::set_ipv6_mtu_discover(socket, ipv6)?;
        set_flag(socket, libc::IPPROTO_IPV6, libc::IPV6_DONTFRAG, !allow)?;
    }
    Ok(())
}

/// With `NET_ADMIN` the host's limits can be exceeded. Without it, we get as much as they allow.
pub(super) fn enlarge_buffers(socket: &UdpSocket) -> io::Result<()> {
    sockopt::set_socket_recv_buffer_size_force(socket, KERNEL_BUFFER_BYTES)
        .or_else(|_| sockopt::set_socket_recv_buffer_size(socket, KERNEL_BUFFER_BYTES))?;
    sockopt::set_socket_send_buffer_size_force(socket, KERNEL_BUFFER_BYTES)
        .or_else(|_| sockopt::set_socket_send_buffer_size(socket, KERNEL_BUFFER_BYTES))?;
    Ok(())
}

/// quinn-udp asks for them, which makes the kernel read the clock for every packet on the host.
pub(super) fn skip_timestamps(socket: &UdpSocket) {
    let _ = set_flag(socket, libc::SOL_SOCKET, libc::SO_TIMESTAMPNS, false);
}

/// The errors only explain a failure, so a kernel that refuses this is no reason to stop.
pub(super) fn report_icmp_errors(socket: &UdpSocket, is_ipv6: bool, on: bool) {
    let _ = set_flag(socket, libc::IPPROTO_IP, libc::IP_RECVERR, on);
    if is_ipv6 {
        let _ = set_flag(socket, libc::IPPROTO_IPV6, libc::IPV6_RECVERR, on);
    }
}

#[allow(unsafe_code, reason = "rustix lacks these options")]
pub(super) fn set_flag(socket: &UdpSocket, level: c_int, option: c_int, on: bool) -> io::Result<()> {
    let value = c_int::from(on);
    let length = size_of_val(&value) as libc::socklen_t;
    // SAFETY: the pointer and the length describe `value`, which outlives the call.
    let status =
        unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, (&raw const value).cast(), length) };
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
