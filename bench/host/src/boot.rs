//! From power-on to a machine's first DHCP request, against a plain QEMU with the same devices and firmware.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, net};

use anyhow::{Context, Result};
use clap::Args;
use playpen_bench_figures::{Target, print};
use playpen_client::{BootSource, Reset};
use playpen_netlink::Namespace;
use serde_json::json;

use crate::hosts::{Daemon, Host};
use crate::machine::{self, QEMU, RunningQemu};
use crate::server::LocalServer;
use crate::statistics::median;

const DEADLINE: Duration = Duration::from_secs(120);

/// What stands behind each device, under the name that Playpen's command line gives it.
const BACKENDS: &str = "-nodefaults -no-user-config -display none -serial file:console \
    -drive if=pflash,unit=1,format=raw,file=variables -drive if=none,id=disk0,format=raw,file=disk \
    -netdev tap,id=cable0,ifname=cable,script=no,downscript=no \
    -chardev socket,id=swtpm,path=swtpm -tpmdev emulator,id=tpm,chardev=swtpm -device ipmi-bmc-sim,id=bmc";

#[derive(Args)]
pub struct Settings {
    /// The playpen to measure
    #[arg(long, value_name = "PATH")]
    binary: PathBuf,
    /// How many boots each median is taken from
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
}

pub fn run(&Settings { ref binary, rounds }: &Settings) -> Result<()> {
    let server = LocalServer::start(binary, 1)?;
    let (mut lent, mut plain) = (Vec::new(), Vec::new());
    for round in 1..=rounds {
        let (ours, options) = machine::block_on(boot_lent(&server))?;
        server.wait_for_rest()?;
        let theirs = boot_plain(&server, &options)?;
        eprintln!("round {round} of {rounds}: {ours:.0} ms, and {theirs:.0} ms in plain QEMU");
        lent.push(ours);
        plain.push(theirs);
    }
    let (lent, plain) = (median(lent), median(plain));
    print([
        ("over_plain_qemu", lent / plain, Some(Target::AtMost(1.05))),
        ("playpen_ms", lent, None),
        ("plain_qemu_ms", plain, None),
    ]);
    Ok(())
}

/// Where a DHCP server would listen.
struct DhcpPort(net::UdpSocket);

impl DhcpPort {
    fn open(namespace: &Namespace) -> Result<Self> {
        let socket: OwnedFd = namespace.udp_socket()?;
        rustix::net::bind(&socket, &net::SocketAddr::from(([0; 4], 67)))?;
        let socket = net::UdpSocket::from(socket);
        socket.set_read_timeout(Some(DEADLINE))?;
        Ok(Self(socket))
    }

    /// Waits for a request, and returns the milliseconds since `start`.
    fn first_request(&self, start: Instant) -> Result<f64> {
        self.0.recv(&mut [0; 1500]).context("no DHCP request came")?;
        Ok(start.elapsed().as_secs_f64() * 1e3)
    }
}

/// The first boot of a new machine. Returns the options of its board and its devices too.
async fn boot_lent(server: &LocalServer) -> Result<(f64, Vec<String>)> {
    server.wait_for_rest()?;
    let lab = machine::claim(server, json!({})).await?;
    let bmc = lab.connection().bmc()?;
    let port = DhcpPort::open(lab.connection().namespace())?;
    bmc.boot_once(BootSource::Pxe).await?;
    server.wait_for_rest()?;

    let start = Instant::now();
    bmc.reset(Reset::On).await?;
    let time = port.first_request(start)?;

    let qemu = RunningQemu::find()?;
    let is_device = |option: &str, value: &str| match option {
        "-global" | "-smbios" | "-uuid" => true,
        "-device" => !value.starts_with("ipmi-bmc-extern"),
        _ => false,
    };
    let options = [qemu.board(), qemu.options(is_device)].concat();
    lab.release().await?;
    Ok((time, options))
}

/// It has the firmware's own new variables, and is told to start with its NIC.
fn boot_plain(server: &LocalServer, options: &[String]) -> Result<f64> {
    let folder = tempfile::tempdir_in(server.folder.path())?;
    let code =
        options.iter().find_map(|value| value.split_once("readonly=on,file=")).context("no firmware")?.1;
    fs::copy(code.replace("_CODE", "_VARS"), folder.path().join("variables"))
        .context("cannot find its variables")?;
    fs::File::create(folder.path().join("disk"))?.set_len(20 << 30)?;
    let host = Host { namespace: Namespace::create()?, number: 1, ipv6: false };
    host.run("ip tuntap add cable mode tap")?;
    host.bring_up("cable", 1500, host.guest_address())?;
    let port = DhcpPort::open(&host.namespace)?;
    let first =
        |value: &String| format!("{value}{}", if value.contains("netdev=") { ",bootindex=0" } else { "" });

    let start = Instant::now();
    let mut swtpm = host.command("swtpm socket --tpm2 --tpmstate dir=. --ctrl type=unixio,path=swtpm");
    let _swtpm = Daemon(swtpm.current_dir(&folder).stderr(Stdio::null()).spawn()?);
    wait_for(&folder.path().join("swtpm"), start)?;
    let mut qemu = host.command(&format!("{QEMU} {BACKENDS}"));
    let _qemu = Daemon(qemu.args(options.iter().map(first)).current_dir(&folder).spawn()?);
    port.first_request(start)
}

fn wait_for(socket: &Path, start: Instant) -> Result<()> {
    while !socket.exists() {
        anyhow::ensure!(start.elapsed() < DEADLINE, "swtpm did not start");
        std::thread::sleep(Duration::from_micros(200));
    }
    Ok(())
}
