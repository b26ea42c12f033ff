//! Two network namespaces on a veth pair, and the programs that run in them.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use playpen_netlink::Namespace;

pub const PATH_MTU: u16 = 1500;
/// Bounds the wait for a program to start, or for a tunnel to carry its first packet.
const START_DEADLINE: Duration = Duration::from_secs(20);

pub struct Hosts {
    pub server: Host,
    pub client: Host,
}

pub struct Host {
    pub namespace: Namespace,
    /// The last part of each of its addresses.
    pub number: u8,
    pub ipv6: bool,
}

/// A program that is killed when this is dropped.
pub struct Daemon(pub Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Hosts {
    pub fn new(ipv6: bool) -> Result<Self> {
        let host = |number| Namespace::create().map(|namespace| Host { namespace, number, ipv6 });
        let server = host(1)?;
        let client = host(2)?;
        // `ip` can name a namespace only by a process in it.
        let process = client.start("sleep 60")?;
        server.run(&format!("ip link add eth0 type veth peer name eth0 netns {}", process.0.id()))?;
        for host in [&server, &client] {
            host.run("ip link set lo up")?;
            host.bring_up("eth0", PATH_MTU, host.endpoint().ip())?;
        }
        Ok(Self { server, client })
    }

    /// Each host, with the other.
    pub fn pairs(&self) -> [(&Host, &Host); 2] {
        [(&self.server, &self.client), (&self.client, &self.server)]
    }
}

impl Host {
    /// Where its WireGuard listens.
    pub fn endpoint(&self) -> SocketAddr {
        SocketAddr::new(self.address(1), 51820)
    }

    /// What VXLAN is addressed to.
    pub fn tunnel_address(&self) -> Ipv4Addr {
        Ipv4Addr::new(10, 88, 0, self.number)
    }

    /// What the measured traffic is addressed to.
    pub fn guest_address(&self) -> IpAddr {
        self.address(2)
    }

    fn address(&self, subnet: u8) -> IpAddr {
        match self.ipv6 {
            true => Ipv6Addr::new(0xfd00, subnet.into(), 0, 0, 0, 0, 0, self.number.into()).into(),
            false => Ipv4Addr::new(192, 168, subnet, self.number).into(),
        }
    }

    pub fn bring_up(&self, interface: &str, mtu: u16, address: IpAddr) -> Result<()> {
        let subnet = if address.is_ipv6() { "64 nodad" } else { "24" };
        self.run(&format!("ip link set {interface} mtu {mtu} up"))?;
        self.run(&format!("ip address add dev {interface} {address}/{subnet}")).map(drop)
    }

    /// Runs a command line of plain words to its end, and returns what it printed.
    pub fn run(&self, line: &str) -> Result<String> {
        self.run_with_input(line, "")
    }

    pub fn run_with_input(&self, line: &str, input: &str) -> Result<String> {
        succeed(self.command(line), input).with_context(|| format!("in `{line}`"))
    }

    pub fn start(&self, line: &str) -> Result<Daemon> {
        let child = self.command(line).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        child.map(Daemon).with_context(|| format!("cannot start `{line}`"))
    }

    pub fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap_or_default());
        self.namespace.enter(command.args(words));
        command
    }
}

/// Runs a command to its end, and returns what it printed.
pub fn succeed(mut command: Command, input: &str) -> Result<String> {
    let program = command.get_program().to_owned();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot run {program:?}"))?;
    child.stdin.take().context("a child has no input")?.write_all(input.as_bytes())?;
    let output = child.wait_with_output()?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(output.status.success(), "{program:?} failed with {}: {stdout}{stderr}", output.status);
    Ok(stdout.into_owned())
}

/// Repeats a step that fails until something has started.
pub fn eventually<T>(mut step: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + START_DEADLINE;
    loop {
        match step() {
            Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(20)),
            outcome => return outcome,
        }
    }
}
