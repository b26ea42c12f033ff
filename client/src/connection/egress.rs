//! A way out of the namespace, through slirp4netns.
//!
//! That program turns packets into the host's sockets, whatever their source address. So the namespace only has
//! to route the guest's packets to it and answer ARP for the guest, and there is no NAT rule anywhere.
//! Routes refuse what is bound for a cloud's metadata service. Name lookups go to an address of the program's, so they
//! work even where the host's name server is that service.

use std::{
    fs::{self, File},
    io,
    net::Ipv4Addr,
    os::fd::{AsRawFd, OwnedFd},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use command_fds::CommandFdExt;
use ipnet::Ipv4Net;
use playpen_api::EGRESS_DNS;
use playpen_netlink::{Links, Namespace};
use tokio::{
    io::AsyncReadExt,
    net::UnixStream,
    process::{Child, Command},
    sync::Mutex,
    time::timeout,
};

use super::{
    environment::{Briefing, RESOLV_CONF},
    metadata,
};
use crate::{Error, Result, error::printable};

const PROGRAM: &str = "slirp4netns";
const INTERFACE: &str = "egress0";
const START_TIMEOUT: Duration = Duration::from_secs(10);

/// slirp4netns puts its name server at the third address.
const NETWORK: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::from_bits(EGRESS_DNS.to_bits() - 3), 24);

#[derive(Debug)]
pub(super) struct Egress {
    program: Mutex<Child>,
    log: PathBuf,
    /// The program ends when this closes, and so even if we are killed.
    _exit_pipe: UnixStream,
    /// What stands in for the host's file, which may name a server on the host's loopback.
    resolv_conf: Option<PathBuf>,
}

impl Egress {
    /// Gives `namespace` a default route. `folder` must last as long as the result.
    pub async fn start(namespace: &Namespace, links: &Links, folder: &Path) -> Result<Self> {
        for network in metadata::NETWORKS {
            links.prohibit(network).await?;
        }
        let failed = || Error::system(format!("start {PROGRAM}"));
        // A file, since nobody would read a pipe until the end.
        let log = folder.join("egress.log");
        let file = File::create(&log).map_err(Error::file(&log))?;
        let (mut exit_pipe, mut program) = spawn(namespace, file).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Error::Option(format!(
                "a way out needs {PROGRAM}, which is not installed: on Debian, `apt install {PROGRAM}`"
            )),
            _ => failed()(cause),
        })?;
        if !matches!(timeout(START_TIMEOUT, exit_pipe.read_u8()).await, Ok(Ok(_))) {
            let _ = program.start_kill();
            return Err(failed()(exit_error(&mut program, &log).await));
        }

        let own = folder.join("resolv.conf");
        let resolv_conf = match fs::read(RESOLV_CONF) {
            Ok(hosts) => {
                fs::write(&own, with_our_server(&String::from_utf8_lossy(&hosts)))
                    .map_err(Error::file(&own))?;
                Some(own)
            }
            // Then the host has no name server to lend.
            Err(_) => None,
        };
        let egress = Self { program: Mutex::new(program), log, _exit_pipe: exit_pipe, resolv_conf };

        // Tried now, since later it would look like a fault of the user's command.
        let mut briefing = Briefing::default();
        egress.name_its_server(&mut briefing);
        Command::from(briefing.command(namespace, PROGRAM)).arg("--version").output().await.map_err(|cause| {
            Error::Option(format!(
                "a way out needs its own {RESOLV_CONF}, which cannot be mounted: {cause}. Start a container with \
                 `--security-opt apparmor=unconfined`"
            ))
        })?;
        Ok(egress)
    }

    /// Opens the way to the interface `name` as well, behind which is `subnet`.
    pub async fn share(&self, links: &Links, name: &str, subnet: Ipv4Net) -> Result<()> {
        if subnet.contains(&NETWORK) || NETWORK.contains(&subnet) {
            return Err(Error::Option(format!("a way out needs {NETWORK}, but the server uses {subnet}")));
        }
        for name in [INTERFACE, name] {
            links.enable_forwarding(name).await?;
        }
        Ok(links.enable_proxy_arp(INTERFACE).await?)
    }

    pub fn name_its_server(&self, briefing: &mut Briefing) {
        briefing.set("PLAYPEN_DNS_IP", EGRESS_DNS.to_string());
        briefing.resolv_conf.clone_from(&self.resolv_conf);
    }

    pub async fn failed(&self) -> Error {
        let mut program = self.program.lock().await;
        Error::system(format!("keep {PROGRAM} running"))(exit_error(&mut program, &self.log).await)
    }
}

fn spawn(namespace: &Namespace, log: File) -> io::Result<(UnixStream, Child)> {
    let (network, user) = namespace.descriptors().ok_or(io::ErrorKind::Unsupported)?;
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let mut passed = Vec::new();
    let mut pass = |descriptor: OwnedFd| {
        let number = descriptor.as_raw_fd();
        passed.push(descriptor);
        number
    };
    let mut command = Command::new(PROGRAM);
    command.args(["--configure", "--mtu=65520", "--disable-host-loopback", "--enable-seccomp"]);
    command.arg(format!("--cidr={NETWORK}"));
    command.arg(format!("--ready-fd={}", pass(theirs.try_clone()?.into())));
    command.arg(format!("--exit-fd={}", pass(theirs.into())));
    if let Some(user) = user {
        command.arg(format!("--userns-path=/proc/self/fd/{}", pass(user.try_clone_to_owned()?)));
    }
    let network = format!("/proc/self/fd/{}", pass(network.try_clone_to_owned()?));
    command.args(["--netns-type=path", &network, INTERFACE]).preserved_fds(passed);
    // A group of its own keeps Ctrl-C, which is the command's to interpret, away from it.
    command.process_group(0).kill_on_drop(true);
    let child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn()?;
    Ok((UnixStream::from_std(ours)?, child))
}

/// Waits for the program's end, and says why it ended.
async fn exit_error(program: &mut Child, log: &Path) -> io::Error {
    let status = match program.wait().await {
        Ok(status) => status,
        Err(error) => return error,
    };
    let said = fs::read(log).unwrap_or_default();
    let said = String::from_utf8_lossy(&said);
    let errors: Vec<_> = said.lines().filter(|line| !line.starts_with("WARNING")).collect();
    io::Error::other(printable(&format!("it ended with {status}. {}", errors.join("; "))))
}

fn with_our_server(hosts: &str) -> String {
    let kept = hosts.lines().filter(|line| !line.trim_start().starts_with("nameserver"));
    kept.fold(format!("nameserver {EGRESS_DNS}\n"), |text, line| text + line + "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_name_servers_of_the_host_are_replaced() {
        let hosts = "nameserver 127.0.0.53\nsearch ci.svc\n  nameserver ::1\noptions ndots:5";
        assert_eq!(with_our_server(hosts), "nameserver 198.19.254.3\nsearch ci.svc\noptions ndots:5\n");
    }
}
