//! What a runner is told at its start, and all that differs between a pod and a child of `playpen serve`.

use std::cell::Cell;
use std::env::VarError;
use std::fmt::Display;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::path::Path;

use playpen_api::runner::{
    CONTROL_PORT, LOCAL_VARIABLE, LocalLaunch, LocalReport, MAX_MEMBERS, POD_IP_VARIABLE, POD_UID_VARIABLE,
    POD_WORK_DIR, PROBE_PORT, RunnerSettings, RunnerSpec, SPEC_VARIABLE,
};
use playpen_netlink::Links;
use socket2::{Domain, Socket, Type};
use tokio_util::sync::CancellationToken;

use crate::error::Failure;

/// What the path to the client is taken to carry, when it cannot be seen from here.
const ETHERNET_MTU: u32 = 1500;

pub(crate) enum Launch {
    Pod,
    Local {
        launch: LocalLaunch,
        /// The parent is told exactly once how the start went.
        reported: Cell<bool>,
    },
}

/// The sockets that face the outside.
pub(crate) struct Sockets {
    pub tunnel: UdpSocket,
    pub control: TcpListener,
    pub probes: Option<TcpListener>,
}

impl Launch {
    pub fn from_environment() -> Result<Self, Failure> {
        match variable(LOCAL_VARIABLE, |json| serde_json::from_str(json)) {
            Ok(launch) => Ok(Self::Local { launch, reported: Cell::new(false) }),
            Err(Failure::MissingVariable(_)) => Ok(Self::Pod),
            Err(failure) => {
                write_report(&LocalReport::Failed(failure.to_string()));
                Err(failure)
            }
        }
    }

    pub fn work_dir(&self) -> &Path {
        match self {
            Self::Pod => Path::new(POD_WORK_DIR),
            Self::Local { launch, .. } => &launch.work_dir,
        }
    }

    /// Binds the outer sockets. A child process then leaves them behind, and moves into a network namespace
    /// of its own, which only a process with one thread can do.
    pub fn enter_network(&self, settings: &RunnerSettings) -> Result<Sockets, Failure> {
        match self {
            Self::Pod => {
                // Linux answers for any of its addresses on any link. The tunnel passes only packets to its
                // own address, so its client cannot reach what listens on the pod's alone.
                let address = variable(POD_IP_VARIABLE, str::parse::<IpAddr>)?;
                check_apart(address, settings)?;
                Ok(Sockets {
                    tunnel: bind_tunnel((Ipv6Addr::UNSPECIFIED, settings.wireguard_listen_port).into())?,
                    control: listen("the control API", (address, CONTROL_PORT).into())?,
                    probes: Some(listen("the probes", (address, PROBE_PORT).into())?),
                })
            }
            Self::Local { launch, .. } => {
                let tunnel = bind_tunnel(launch.tunnel_address)?;
                let control = listen("the control API", (Ipv4Addr::LOCALHOST, 0).into())?;
                playpen_netlink::isolate_process()?;
                Ok(Sockets { tunnel, control, probes: None })
            }
        }
    }

    /// The MTU of the link by which the tunnel's datagrams leave.
    pub async fn link_mtu(&self, links: &Links) -> Result<u32, Failure> {
        Ok(match self {
            Self::Pod => links.default_route_mtu().await?.unwrap_or(ETHERNET_MTU),
            Self::Local { .. } => ETHERNET_MTU,
        })
    }

    /// Cancels `stop` when a child process's stdin ends, as it does however its parent dies.
    pub fn stop_with_parent(&self, stop: CancellationToken) -> Result<(), Failure> {
        if let Self::Local { .. } = self {
            // A read of stdin cannot be interrupted, and one by tokio would keep the runtime from ending. So
            // this thread is left to end with the process.
            let watch = move || {
                let _ = io::copy(&mut io::stdin(), &mut io::sink());
                stop.cancel();
            };
            let spawned = std::thread::Builder::new().name("stdin".into()).spawn(watch);
            spawned.map_err(Failure::io("start a thread to watch stdin"))?;
        }
        Ok(())
    }

    /// Tells a child process's parent how the start went, unless it has been told.
    pub fn report(&self, report: &LocalReport) {
        if let Self::Local { reported, .. } = self
            && !reported.replace(true)
        {
            write_report(report);
        }
    }

    /// Cleans up after a child process. A pod's folder goes with the pod.
    pub fn finish(self, outcome: Result<(), Failure>) -> Result<(), Failure> {
        if let Self::Local { launch: LocalLaunch { work_dir, .. }, .. } = &self
            && let Err(error) = std::fs::remove_dir_all(work_dir)
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!("cannot remove {}: {error}", work_dir.display());
        }
        // This comes last, as a parent that reads it may kill us.
        self.report(&LocalReport::Failed(match &outcome {
            Ok(()) => "the runner was told to stop before it was ready".into(),
            Err(failure) => failure.to_string(),
        }));
        outcome
    }
}

/// The runner's spec, with settings that can work, and the UID of its pod.
pub(crate) fn read_spec() -> Result<(RunnerSpec, String), Failure> {
    let spec: RunnerSpec = variable(SPEC_VARIABLE, |json| serde_json::from_str(json))?;
    spec.settings.validate()?;
    Ok((spec, variable(POD_UID_VARIABLE, str::parse)?))
}

/// The settings of each place in a claim that this runner could be given.
pub(crate) fn members(settings: &RunnerSettings) -> impl Iterator<Item = RunnerSettings> {
    (0..MAX_MEMBERS).filter_map(|index| settings.for_member(index).ok())
}

fn variable<T, E: Display>(
    name: &'static str,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T, Failure> {
    let bad = |problem: &dyn Display| Failure::BadVariable { name, problem: problem.to_string() };
    match std::env::var(name) {
        Ok(text) if !text.is_empty() => parse(&text).map_err(|error| bad(&error)),
        Ok(_) | Err(VarError::NotPresent) => Err(Failure::MissingVariable(name)),
        Err(error) => Err(bad(&error)),
    }
}

/// With the server's address the control API would be open to the tunnel, and with the client's the BMC
/// could not answer.
fn check_apart(pod: IpAddr, settings: &RunnerSettings) -> Result<(), Failure> {
    let ends = |member: RunnerSettings| [member.wireguard_server_address, member.wireguard_client_address];
    if members(settings).flat_map(ends).any(|end| pod == end.addr()) {
        return Err(Failure::AddressClash(pod));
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
fn bind_tunnel(address: SocketAddr) -> Result<UdpSocket, Failure> {
    let every_address = address.ip() == Ipv6Addr::UNSPECIFIED;
    let socket = match Socket::new(Domain::for_address(address), Type::DGRAM, None) {
        Err(_) if every_address => return bind_tunnel((Ipv4Addr::UNSPECIFIED, address.port()).into()),
        socket => socket,
    };
    let bound = socket.and_then(|socket| {
        if every_address {
            socket.set_only_v6(false)?;
        }
        socket.bind(&address.into())?;
        Ok(socket.into())
    });
    bound.map_err(|cause| Failure::Bind { what: "the tunnel", protocol: "UDP", address, cause })
}

fn listen(what: &'static str, address: SocketAddr) -> Result<TcpListener, Failure> {
    let listener =
        TcpListener::bind(address).and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
    listener.map_err(|cause| Failure::Bind { what, protocol: "TCP", address, cause })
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
