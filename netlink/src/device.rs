//! TUN and TAP devices, which are made by ioctl and not over netlink.

use std::ffi::{c_char, c_int, c_short, c_ulong};
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags};

use crate::{Error, Result};

/// Checks that TUN and TAP devices can be opened. If not, the error says how to fix that.
pub fn check_tun() -> Result<()> {
    open_control().map(drop).map_err(|cause| Error::TunUnavailable { cause })
}

/// Our end of a TUN or TAP interface. It never blocks, and each read or write is one whole packet.
#[derive(Debug)]
pub struct Device {
    fd: OwnedFd,
    name: String,
    offload: bool,
}

impl Device {
    /// The name of the interface.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether each frame, read or written, follows a 10-byte virtio-net header in native byte order.
    ///
    /// If so, a frame that is read may lack its checksum, and a TCP frame may be up to 64 KiB long.
    pub fn has_offload(&self) -> bool {
        self.offload
    }

    /// Takes one packet that the kernel sent out of the interface, cut short if `buffer` is too small.
    pub fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(rustix::io::read(&self.fd, buffer)?)
    }

    /// Gives the kernel one packet, as if the interface had received it.
    pub fn write(&self, packet: &[u8]) -> io::Result<usize> {
        Ok(rustix::io::write(&self.fd, packet)?)
    }

    /// As [`Device::write`], for one packet in several parts.
    pub fn write_vectored(&self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        Ok(rustix::io::writev(&self.fd, parts)?)
    }

    /// The size of the header before each frame. Whoever shares a TAP's descriptor can change it.
    pub fn header_size(&self) -> io::Result<c_int> {
        let mut size: c_int = 0;
        // SAFETY: TUNGETVNETHDRSZ writes one integer.
        check(unsafe { libc::ioctl(self.fd.as_raw_fd(), libc::TUNGETVNETHDRSZ, &raw mut size) })?;
        Ok(size)
    }

    /// Sets that size back, and turns offload off, since there is no telling what that was.
    pub fn reset_framing(&self, header_size: c_int) -> io::Result<()> {
        // SAFETY: TUNSETVNETHDRSZ reads one integer.
        check(unsafe { libc::ioctl(self.fd.as_raw_fd(), libc::TUNSETVNETHDRSZ, &raw const header_size) })?;
        set(self.fd.as_fd(), Setting::Offload, 0)
    }
}

impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Plain(Layer),
    Offload(Layer),
    PersistentTap,
}

/// What a device carries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layer {
    Ip,
    Ethernet,
}

impl Layer {
    fn flag(self) -> c_int {
        if self == Self::Ip { libc::IFF_TUN } else { libc::IFF_TAP }
    }
}

/// The step at which [`Request::open`] failed.
pub(crate) enum Failure {
    Control(io::Error),
    Interface(io::Error),
}

/// A device to be made. The work is split in three because the middle part may run in the helper process.
pub(crate) struct Request<'a> {
    name: &'a str,
    kind: Kind,
}

impl<'a> Request<'a> {
    pub(crate) fn new(name: &'a str, kind: Kind) -> Result<Self> {
        check_name(name)?;
        Ok(Self { name, kind })
    }

    /// Makes the interface in the caller's network namespace. Makes only system calls.
    pub(crate) fn open(&self) -> Result<OwnedFd, Failure> {
        let fd = open_control().map_err(Failure::Control)?;
        self.configure(fd.as_fd()).map_err(Failure::Interface)?;
        Ok(fd)
    }

    pub(crate) fn finish(self, opened: Result<OwnedFd, Failure>) -> Result<Device> {
        let Self { name, kind } = self;
        match opened {
            Ok(fd) => Ok(Device { fd, name: name.to_owned(), offload: matches!(kind, Kind::Offload(_)) }),
            Err(Failure::Control(cause)) => Err(Error::TunUnavailable { cause }),
            Err(Failure::Interface(cause)) => {
                let kind = if matches!(kind, Kind::Plain(Layer::Ip) | Kind::Offload(Layer::Ip)) {
                    "TUN"
                } else {
                    "TAP"
                };
                Err(Error::failed(format!("create the {kind} interface {name}"), cause))
            }
        }
    }

    fn configure(&self, fd: BorrowedFd<'_>) -> io::Result<()> {
        match self.kind {
            Kind::Plain(layer) => attach(fd, self.name, layer.flag()),
            Kind::Offload(layer) => {
                attach(fd, self.name, layer.flag() | libc::IFF_VNET_HDR)?;
                set(fd, Setting::Offload, libc::TUN_F_CSUM | libc::TUN_F_TSO4 | libc::TUN_F_TSO6)
            }
            Kind::PersistentTap => {
                attach(fd, self.name, libc::IFF_TAP)?;
                set(fd, Setting::Owner, rustix::process::geteuid().as_raw())?;
                set(fd, Setting::Persist, 1)
            }
        }
    }
}

/// Stricter than the kernel, which would cut a long name short and treat `%d` as a pattern.
pub(crate) fn check_name(name: &str) -> Result<()> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.+".contains(&byte);
    if (1..libc::IFNAMSIZ).contains(&name.len()) && name.bytes().all(allowed) {
        Ok(())
    } else {
        Err(Error::InvalidName(name.to_owned()))
    }
}

fn open_control() -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(c"/dev/net/tun", OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?)
}

fn attach(fd: BorrowedFd<'_>, name: &str, flags: c_int) -> io::Result<()> {
    // SAFETY: `ifreq` is plain data, for which zeroes are valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (slot, byte) in request.ifr_name.iter_mut().zip(name.bytes()) {
        *slot = byte as c_char;
    }
    request.ifr_ifru.ifru_flags = (flags | libc::IFF_NO_PI) as c_short;
    // SAFETY: TUNSETIFF reads and writes one `ifreq`.
    check(unsafe { libc::ioctl(fd.as_raw_fd(), libc::TUNSETIFF, &raw mut request) })
}

enum Setting {
    Offload,
    Owner,
    Persist,
}

fn set(fd: BorrowedFd<'_>, setting: Setting, value: u32) -> io::Result<()> {
    let request = match setting {
        Setting::Offload => libc::TUNSETOFFLOAD,
        Setting::Owner => libc::TUNSETOWNER,
        Setting::Persist => libc::TUNSETPERSIST,
    };
    // SAFETY: each of these requests takes an integer by value, and touches none of our memory.
    check(unsafe { libc::ioctl(fd.as_raw_fd(), request, c_ulong::from(value)) })
}

fn check(status: c_int) -> io::Result<()> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
