//! A network namespace, and the ways to make things inside it from outside.

use std::ffi::CStr;
use std::io;
use std::net::{IpAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{Mode, OFlags, Stat, fstat, stat};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::net::TcpSocket;

use crate::device::{Device, Kind, Layer, Request};
use crate::processes::Processes;
use crate::unshare::{Owner, Unshare};
use crate::{Error, Links, Result, Sweeper, helper};

/// A network namespace.
///
/// One made by [`Namespace::create`] has no name and no mount. Only descriptors hold it, so it vanishes with
/// its holder, even after SIGKILL. No thread of this process ever enters it: sockets and devices are opened
/// there by a helper that lives for a fraction of a millisecond, and then work from any thread.
///
/// Dropping it kills every process still inside. [`Namespace::close`] asks them first.
#[derive(Debug)]
pub struct Namespace {
    /// `None` for the process's own namespace.
    created: Option<Created>,
}

#[derive(Debug)]
struct Created {
    handles: Arc<Handles>,
    /// `None` if they are another process's to end.
    processes: Option<Processes>,
    sweeper: Option<Sweeper>,
}

#[derive(Debug)]
struct Handles {
    user: Option<OwnedFd>,
    network: OwnedFd,
}

impl Handles {
    /// Opens the namespaces that the caller is in. Makes only system calls.
    fn open(owner: Owner) -> Result<Self, Errno> {
        let open = |path: &CStr| rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
        let user = (owner == Owner::New).then(|| open(c"/proc/self/ns/user")).transpose()?;
        Ok(Self { user, network: open(c"/proc/self/ns/net")? })
    }

    /// Moves the caller, which must be single-threaded, inside. Makes only system calls.
    fn join(&self) -> Result<(), Errno> {
        if let Some(user) = &self.user {
            move_into_link_name_space(user.as_fd(), Some(LinkNameSpaceType::User))?;
        }
        move_into_link_name_space(self.network.as_fd(), Some(LinkNameSpaceType::Network))
    }
}

impl Namespace {
    /// The namespace that this process is in. Closing or dropping it does nothing.
    pub fn current() -> Self {
        Self { created: None }
    }

    /// Creates an empty namespace: it has only `lo`, which is down.
    ///
    /// Without `CAP_SYS_ADMIN` and `CAP_NET_ADMIN` it comes with a user namespace, in which the caller is uid
    /// and gid 0 and no other id exists.
    pub fn create() -> Result<Self> {
        let unshare = Unshare::prepare();
        // SAFETY: `apply` and `open` make only system calls.
        let handles = unsafe { helper::run(|| unshare.apply().map(Handles::open)) }
            .map_err(|cause| Error::failed("start a process to create a network namespace", cause))??
            .map_err(|errno| Error::failed("open the new namespace in /proc/self/ns", errno))?;
        let processes = Processes::of(handles.network.as_fd())
            .map_err(|errno| Error::failed("identify the new network namespace", errno))?;
        Ok(Self {
            created: Some(Created { handles: Arc::new(handles), processes: Some(processes), sweeper: None }),
        })
    }

    /// One that another process has made, from its [`descriptors`](Self::descriptors). Closing or dropping it ends
    /// nothing.
    pub fn borrowed(network: OwnedFd, user: Option<OwnedFd>) -> Result<Self> {
        let identify = |stat: Stat| (stat.st_dev, stat.st_ino);
        let failed = |errno| Error::failed("identify a network namespace", errno);
        // The kernel lets nobody enter the user namespace that they are in.
        if identify(fstat(&network).map_err(failed)?) == identify(stat(c"/proc/self/ns/net").map_err(failed)?)
        {
            return Ok(Self::current());
        }
        let handles = Arc::new(Handles { user, network });
        Ok(Self { created: Some(Created { handles, processes: None, sweeper: None }) })
    }

    /// Has every process inside killed if this one dies without dropping the namespace, as by SIGKILL.
    pub fn swept(mut self) -> Result<Self> {
        if let Some(Created { handles, processes: Some(processes), sweeper }) = &mut self.created {
            // SAFETY: `kill` makes only system calls.
            let started = unsafe { Sweeper::start(Some(handles.network.as_fd()), &|| processes.kill() == 0) };
            *sweeper = Some(
                started
                    .map_err(|cause| Error::failed("start a process to clean up after this one", cause))?,
            );
        }
        Ok(self)
    }

    /// Connects to the kernel to configure this namespace's interfaces. Needs a tokio runtime.
    pub fn links(&self) -> Result<Links> {
        // Protocol zero is NETLINK_ROUTE.
        Links::new(self.socket("a netlink", AddressFamily::NETLINK, SocketType::DGRAM)?)
    }

    /// Creates a TUN interface, which carries bare IP packets and lasts as long as the [`Device`].
    ///
    /// It has checksum and TCP segmentation offload unless the kernel refuses: see [`Device::has_offload`].
    pub fn open_tun(&self, name: &str) -> Result<Device> {
        self.open_with_offload(name, Layer::Ip)
    }

    /// The same for a TAP interface, which carries Ethernet frames.
    pub fn open_tap(&self, name: &str) -> Result<Device> {
        self.open_with_offload(name, Layer::Ethernet)
    }

    fn open_with_offload(&self, name: &str, layer: Layer) -> Result<Device> {
        match self.open_device(name, Kind::Offload(layer)) {
            Err(error) if error.is_any_of(&[libc::EINVAL, libc::ENOTTY, libc::EOPNOTSUPP]) => {
                tracing::debug!(%error, "going without offload");
                self.open_device(name, Kind::Plain(layer))
            }
            outcome => outcome,
        }
    }

    /// Like [`Namespace::open_tun`], but never with offload: each read and write is one finished packet.
    pub fn open_plain_tun(&self, name: &str) -> Result<Device> {
        self.open_device(name, Kind::Plain(Layer::Ip))
    }

    /// Like [`Namespace::open_tap`], but never with offload: each read and write is one finished frame.
    pub fn open_plain_tap(&self, name: &str) -> Result<Device> {
        self.open_device(name, Kind::Plain(Layer::Ethernet))
    }

    /// Creates a TAP interface that lasts as long as the namespace. A process inside that has our uid can
    /// open it by name, and needs no capability to do so.
    pub fn make_persistent_tap(&self, name: &str) -> Result<()> {
        self.open_device(name, Kind::PersistentTap).map(drop)
    }

    /// An unconnected, blocking IPv4 TCP socket that lives inside.
    pub fn tcp_socket(&self) -> Result<OwnedFd> {
        self.socket("a TCP", AddressFamily::INET, SocketType::STREAM)
    }

    /// An unbound, blocking IPv4 UDP socket that lives inside.
    pub fn udp_socket(&self) -> Result<OwnedFd> {
        self.socket("a UDP", AddressFamily::INET, SocketType::DGRAM)
    }

    /// As [`Namespace::tcp_socket`], for IPv6.
    pub fn tcp6_socket(&self) -> Result<OwnedFd> {
        self.socket("an IPv6 TCP", AddressFamily::INET6, SocketType::STREAM)
    }

    /// As [`Namespace::udp_socket`], for IPv6.
    pub fn udp6_socket(&self) -> Result<OwnedFd> {
        self.socket("an IPv6 UDP", AddressFamily::INET6, SocketType::DGRAM)
    }

    /// An unconnected TCP socket for tokio that lives inside, in the family of `address`.
    pub fn async_tcp_socket(&self, address: IpAddr) -> io::Result<TcpSocket> {
        let made = if address.is_ipv4() { self.tcp_socket() } else { self.tcp6_socket() };
        let socket = TcpStream::from(made.map_err(io::Error::other)?);
        socket.set_nonblocking(true)?;
        Ok(TcpSocket::from_std_stream(socket))
    }

    /// Makes `command` run inside.
    ///
    /// Call this before anything else that hooks the command: [`confine`](crate::confine) takes away the
    /// right to enter, and renumbering descriptors may overwrite those of the namespace.
    pub fn enter(&self, command: &mut Command) {
        let Some(created) = &self.created else { return };
        let handles = Arc::clone(&created.handles);
        // SAFETY: `join` makes only system calls, so it is safe between fork and exec.
        unsafe { command.pre_exec(move || Ok(handles.join()?)) };
    }

    /// For a program that enters by itself: the network namespace, and the user namespace if one came with it.
    ///
    /// `None` for [`Namespace::current`].
    pub fn descriptors(&self) -> Option<(BorrowedFd<'_>, Option<BorrowedFd<'_>>)> {
        let Handles { user, network } = &*self.created.as_ref()?.handles;
        Some((network.as_fd(), user.as_ref().map(AsFd::as_fd)))
    }

    /// Ends every process still inside, daemons included: with SIGTERM, and after `grace` with SIGKILL.
    ///
    /// A process that has moved on into a network namespace of its own is no longer inside.
    pub async fn close(self, grace: Duration) {
        self.end_processes(grace).await;
    }

    /// As [`Namespace::close`], but the namespace stays.
    pub async fn end_processes(&self, grace: Duration) {
        if let Some(Created { processes: Some(processes), .. }) = &self.created {
            processes.end(grace).await;
        }
    }

    fn socket(&self, what: &str, family: AddressFamily, kind: SocketType) -> Result<OwnedFd> {
        // SAFETY: the closure is one system call.
        unsafe { self.inside(|| rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None)) }?
            .map_err(|errno| Error::failed(format!("open {what} socket"), errno))
    }

    fn open_device(&self, name: &str, kind: Kind) -> Result<Device> {
        let request = Request::new(name, kind)?;
        // SAFETY: `open` makes only system calls.
        let opened = unsafe { self.inside(|| request.open()) }?;
        request.finish(opened)
    }

    /// Does at once what dropping it would.
    pub fn kill_processes(&self) {
        if let Some(Created { processes: Some(processes), .. }) = &self.created {
            processes.kill_now();
        }
    }

    /// Runs `work` inside the namespace.
    ///
    /// # Safety
    ///
    /// As for [`helper::run`]: `work` may only make system calls.
    unsafe fn inside<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        let Some(created) = &self.created else { return Ok(work()) };
        // SAFETY: `join` makes only system calls, and the caller vouches for `work`.
        unsafe { helper::run(|| created.handles.join().map(|()| work())) }
            .and_then(|joined| Ok(joined?))
            .map_err(|cause| Error::failed("enter the network namespace", cause))
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        self.kill_processes();
    }
}
