//! What a runner is told at its start, and how a pod and a child of `playpen serve` differ in starting and ending.

use std::cell::Cell;
use std::env::VarError;
use std::fmt::Display;
use std::fs::DirBuilder;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use playpen_api::runner::{MAX_MEMBERS, POD_WORK_DIR, RunnerSettings};
use playpen_netlink::Links;
use playpen_protocol::control_plane::API_SERVER_PORT;
use playpen_protocol::{
    CONTROL_PORT, LOCAL_VARIABLE, LocalLaunch, LocalReport, POD_IP_VARIABLE, POD_UID_VARIABLE, PROBE_PORT,
};
use serde::de::DeserializeOwned;
use socket2::{Domain, Socket, Type};
use tokio_util::sync::CancellationToken;

use crate::error::RunnerError;

/// What the path to the client is taken to carry, when it cannot be seen from here.
const ETHERNET_MTU: u32 = 1500;

/// Bounds the connections that wait to be accepted.
const BACKLOG: i32 = 128;

pub(crate) enum Launch {
    Pod,
    Local {
        launch: LocalLaunch,
        /// Whether the parent has been told that the runner is ready.
        was_ready: Cell<bool>,
    },
}

/// The sockets that face the outside.
pub(crate) struct Sockets<T> {
    /// The one that the holder of the claim reaches.
    pub public: T,
    pub control: TcpListener,
    pub probes: Option<TcpListener>,
}

impl Launch {
    pub fn from_environment() -> Result<Self, RunnerError> {
        match variable(LOCAL_VARIABLE, |json| serde_json::from_str(json)) {
            Ok(launch) => Ok(Self::Local { launch, was_ready: Cell::new(false) }),
            Err(RunnerError::MissingVariable(_)) => Ok(Self::Pod),
            Err(error) => {
                write_report(&LocalReport::Failed(error.to_string()));
                Err(error)
            }
        }
    }

    pub fn work_dir(&self) -> &Path {
        match self {
            Self::Pod => Path::new(POD_WORK_DIR),
            Self::Local { launch, .. } => &launch.work_dir,
        }
    }

    pub fn make_work_dir(&self) -> Result<(), RunnerError> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(self.work_dir());
        made.map_err(RunnerError::io(format!("create the work folder {}", self.work_dir().display())))
    }

    /// A machine's public socket.
    pub fn bind_tunnel(&self, settings: &RunnerSettings) -> Result<UdpSocket, RunnerError> {
        let address = match self {
            Self::Pod => {
                check_apart(pod_ip()?, settings)?;
                (Ipv6Addr::UNSPECIFIED, settings.wireguard_listen_port).into()
            }
            Self::Local { launch, .. } => launch.tunnel_address,
        };
        let bound = bind(address, Type::DGRAM).map(Into::into);
        bound.map_err(|cause| RunnerError::Bind { what: "the tunnel", protocol: "UDP", address, cause })
    }

    /// A control plane's public socket.
    pub fn bind_api_server(&self) -> Result<TcpListener, RunnerError> {
        listen(
            "the API server",
            match self {
                // On loopback the API server itself has this port.
                Self::Pod => (pod_ip()?, API_SERVER_PORT).into(),
                Self::Local { launch, .. } => launch.tunnel_address,
            },
        )
    }

    /// Binds the other outer sockets. A child process then leaves them behind, and moves into a network namespace
    /// of its own, which only a process with one thread can do.
    pub fn enter_network<T>(&self, public: T) -> Result<Sockets<T>, RunnerError> {
        match self {
            // Linux answers for any of its addresses on any link. The tunnel passes only packets to its
            // own address, so its client cannot reach what listens on the pod's alone.
            Self::Pod => Ok(Sockets {
                public,
                control: listen("the control API", (pod_ip()?, CONTROL_PORT).into())?,
                probes: Some(listen("the probes", (pod_ip()?, PROBE_PORT).into())?),
            }),
            Self::Local { .. } => {
                let control = listen("the control API", (Ipv4Addr::LOCALHOST, 0).into())?;
                crate::memory::raise_own_oom_score();
                playpen_netlink::isolate_process()?;
                Ok(Sockets { public, control, probes: None })
            }
        }
    }

    /// The MTU of the link by which the tunnel's datagrams leave.
    pub async fn link_mtu(&self, links: &Links) -> Result<u32, RunnerError> {
        Ok(match self {
            Self::Pod => links.default_route_mtu().await?.unwrap_or(ETHERNET_MTU),
            Self::Local { .. } => ETHERNET_MTU,
        })
    }

    /// Cancels `stop` when a child process's stdin ends, as it does however its parent dies.
    pub fn stop_with_parent(&self, stop: CancellationToken) -> Result<(), RunnerError> {
        if let Self::Local { .. } = self {
            // A read of stdin cannot be interrupted, and one by tokio would keep the runtime from ending. So
            // this thread is left to end with the process.
            let watch = move || {
                let _ = io::copy(&mut io::stdin(), &mut io::sink());
                stop.cancel();
            };
            let spawned = std::thread::Builder::new().name("stdin".into()).spawn(watch);
            spawned.map_err(RunnerError::io("start a thread to watch stdin"))?;
        }
        Ok(())
    }

    /// Tells a child process's parent that the runner is ready.
    pub fn report(&self, ready: &LocalReport) {
        if let Self::Local { was_ready, .. } = self {
            was_ready.set(true);
            write_report(ready);
        }
    }

    /// Cleans up after a child process. A pod's folder goes with the pod.
    pub fn finish(self, outcome: Result<(), RunnerError>) -> Result<(), RunnerError> {
        let Self::Local { launch: LocalLaunch { work_dir, .. }, was_ready } = self else { return outcome };
        if let Err(error) = std::fs::remove_dir_all(&work_dir)
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!("cannot remove {}: {error}", work_dir.display());
        }
        // This comes last, as a parent that reads it may kill us.
        match &outcome {
            Ok(()) if was_ready.get() => {}
            Ok(()) => {
                write_report(&LocalReport::Failed("the runner was told to stop before it was ready".into()))
            }
            Err(error) => write_report(&LocalReport::Failed(error.to_string())),
        }
        outcome
    }
}

/// The spec in the variable `name`, and the UID of the runner's pod.
pub(crate) fn read_spec<T: DeserializeOwned>(name: &'static str) -> Result<(T, String), RunnerError> {
    Ok((variable(name, |json| serde_json::from_str(json))?, variable(POD_UID_VARIABLE, str::parse)?))
}

fn pod_ip() -> Result<IpAddr, RunnerError> {
    variable(POD_IP_VARIABLE, str::parse)
}

/// The settings of each place in a claim that this runner could be given.
pub(crate) fn members(settings: &RunnerSettings) -> impl Iterator<Item = RunnerSettings> {
    (0..MAX_MEMBERS).filter_map(|index| settings.for_member(index).ok())
}

fn variable<T, E: Display>(
    name: &'static str,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T, RunnerError> {
    let bad = |problem: &dyn Display| RunnerError::BadVariable { name, problem: problem.to_string() };
    match std::env::var(name) {
        Ok(text) if !text.is_empty() => parse(&text).map_err(|error| bad(&error)),
        Ok(_) | Err(VarError::NotPresent) => Err(RunnerError::MissingVariable(name)),
        Err(error) => Err(bad(&error)),
    }
}

/// With the server's address the control API would be open to the tunnel, and with the client's the BMC
/// could not answer.
fn check_apart(pod: IpAddr, settings: &RunnerSettings) -> Result<(), RunnerError> {
    let ends = |member: RunnerSettings| [member.wireguard_server_address, member.wireguard_client_address];
    if members(settings).flat_map(ends).any(|end| pod == end.addr()) {
        return Err(RunnerError::AddressClash(pod));
    }
    Ok(())
}

fn write_report(report: &LocalReport) {
    let written = serde_json::to_string(report).map_err(io::Error::from);
    if let Err(error) = written.and_then(|line| writeln!(io::stdout(), "{line}")) {
        tracing::debug!(%error, "the parent no longer listens");
    }
}

/// `[::]` takes IPv4 too, and stands for `0.0.0.0` on a kernel without IPv6.
fn bind(address: SocketAddr, kind: Type) -> io::Result<Socket> {
    let every_address = address.ip() == Ipv6Addr::UNSPECIFIED;
    let socket = match Socket::new(Domain::for_address(address), kind, None) {
        Err(_) if every_address => return bind((Ipv4Addr::UNSPECIFIED, address.port()).into(), kind),
        socket => socket?,
    };
    if every_address {
        socket.set_only_v6(false)?;
    }
    // The connections of the port's last runner may linger. For UDP it would let two runners share the port.
    socket.set_reuse_address(kind == Type::STREAM)?;
    socket.bind(&address.into()).map(|()| socket)
}

fn listen(what: &'static str, address: SocketAddr) -> Result<TcpListener, RunnerError> {
    let listener = bind(address, Type::STREAM).and_then(|socket| {
        socket.listen(BACKLOG)?;
        socket.set_nonblocking(true).map(|()| socket.into())
    });
    listener.map_err(|cause| RunnerError::Bind { what, protocol: "TCP", address, cause })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_may_share_the_tunnels_subnet_but_not_its_addresses() {
        let apart = |pod: &str| check_apart(pod.parse().unwrap(), &RunnerSettings::default()).is_ok();
        assert!(["10.88.0.3", "10.88.16.1", "10.244.0.1", "fd00::1"].into_iter().all(apart));
        assert!(!["10.88.0.1", "10.88.0.2", "10.88.15.1"].into_iter().any(apart));
    }
}
