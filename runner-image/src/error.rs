//! Why a runner cannot start, or cannot go on.

use std::io;
use std::net::{IpAddr, SocketAddr};

use crate::host::HostError;
use crate::qemu::QemuError;

/// Why a runner cannot start, or cannot go on.
///
/// Its `Display` is the complete message, with the cause and the remedy, and has no `source` to add to it.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(pub(crate) RunnerError);

/// Each message is one line, since the last line that a pod logs is given as the reason that it failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RunnerError {
    #[error(
        "{0} is not set: `playpen runner` is started by the operator, not by hand; run `playpen serve` or \
         `playpen run --local -- COMMAND`"
    )]
    MissingVariable(&'static str),
    #[error("cannot read {name}: {problem}; run an operator and runners of the same version")]
    BadVariable { name: &'static str, problem: String },
    #[error(transparent)]
    Setting(#[from] playpen_api::Invalid),
    #[error(
        "the pod's address, {0}, is also an address of the tunnel: move --runner-wireguard-server-address \
         and --runner-wireguard-client-address out of the cluster's pod subnet"
    )]
    AddressClash(IpAddr),
    #[error(
        "cannot bind {what} to {protocol} port {} of {}: {cause}{}",
        address.port(), address.ip(), bind_remedy(cause)
    )]
    Bind { what: &'static str, protocol: &'static str, address: SocketAddr, cause: io::Error },
    #[error("cannot {operation}: {cause}")]
    Io { operation: String, cause: io::Error },
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] playpen_https::Error),
    #[error("{0} stopped unexpectedly: this is a bug, please report it with the log above")]
    Died(&'static str),
    #[error(transparent)]
    Host(#[from] HostError),
    #[error(transparent)]
    Links(#[from] playpen_netlink::Error),
    #[error(transparent)]
    Tunnel(#[from] playpen_tunnel::Error),
    #[error(transparent)]
    Qemu(#[from] QemuError),
    #[error("{0}")]
    MissingPrograms(String),
    #[error("{program} ended ({how}){last_line}")]
    ProgramEnded { program: &'static str, how: String, last_line: String },
    #[error("the control plane did not become usable: {0}")]
    ControlPlaneUnusable(String),
}

impl RunnerError {
    pub fn io(operation: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { operation: operation.into(), cause }
    }
}

fn bind_remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::AddrInUse => "; stop the program that has that port, or choose another",
        io::ErrorKind::AddrNotAvailable => "; choose an address that this host has",
        io::ErrorKind::PermissionDenied => "; a port below 1024 needs CAP_NET_BIND_SERVICE",
        _ => "",
    }
}
