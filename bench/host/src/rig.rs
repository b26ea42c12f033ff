//! From nothing to three BMCs that answer: `playpen up --local`, and libvirt with sushy-tools and virtualbmc.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use playpen_bench_figures::{Target, print};
use tempfile::TempDir;

use crate::hosts::{Daemon, eventually, succeed};
use crate::server::{processes, status_kib};
use crate::statistics::median;

const MACHINES: usize = 3;
const CALLS: usize = 50;
const IPMI_CALLS: usize = 200;

const LAB: &str = "networks: [{name: lan, bridge: br0}]
machines: [{count: 3, cpus: 2, memory: 4Gi, bmc: {network: lan, username: admin, password: secret}}]";

#[derive(Args)]
pub struct Settings {
    /// The playpen to measure
    #[arg(long, value_name = "PATH")]
    binary: PathBuf,
    /// How many rounds each median is taken from
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
}

struct Sample {
    ready_ms: f64,
    call_ms: f64,
    ipmi_ms: f64,
    memory_mib: f64,
}

struct Host {
    folder: TempDir,
    playpen: PathBuf,
}

pub fn run(settings: &Settings) -> Result<()> {
    let host = Host { folder: tempfile::tempdir()?, playpen: settings.binary.canonicalize()? };
    let links = "link set lo up\nlink add br0 up type bridge\naddress add 172.22.0.1/24 dev br0\n";
    succeed(host.command("ip", &["-batch", "-"]), links)?;
    fs::write(host.folder.path().join("lab.yaml"), LAB)?;
    let _libvirt = host.start(Path::new("libvirtd"), &[])?;
    // It looks into each QEMU when it is first asked, which a host does only once.
    eventually(|| host.run("virsh", &["capabilities"]))?;

    let mut samples = [Vec::new(), Vec::new()];
    for round in 0..=settings.rounds {
        let pair = [host.with_playpen()?, host.with_libvirt().context("cannot measure libvirt")?];
        eprintln!(
            "round {round} of {}: playpen {:.0} ms, libvirt {:.0} ms",
            settings.rounds, pair[0].ready_ms, pair[1].ready_ms
        );
        // The first only brings both sides' files into memory.
        samples.iter_mut().zip(pair).filter(|_| round > 0).for_each(|(all, sample)| all.push(sample));
    }

    let both =
        |figure: fn(&Sample) -> f64| samples.each_ref().map(|all| median(all.iter().map(figure).collect()));
    let [ready, peer_ready] = both(|sample| sample.ready_ms);
    let [call, peer_call] = both(|sample| sample.call_ms);
    let [ipmi, peer_ipmi] = both(|sample| sample.ipmi_ms);
    let [memory, peer_memory] = both(|sample| sample.memory_mib);
    print([
        ("ready_ms", ready, None),
        ("peer_ready_ms", peer_ready, None),
        ("peer_over_ready", peer_ready / ready, Some(Target::AtLeast(6.0))),
        ("call_ms", call, None),
        ("peer_call_ms", peer_call, None),
        ("peer_over_call", peer_call / call, Some(Target::AtLeast(10.0))),
        ("ipmi_ms", ipmi, None),
        ("peer_ipmi_ms", peer_ipmi, None),
        ("peer_over_ipmi", peer_ipmi / ipmi, Some(Target::AtLeast(5.0))),
        ("memory_mib", memory, None),
        ("peer_memory_mib", peer_memory, None),
    ]);
    Ok(())
}

impl Host {
    fn command(&self, program: impl AsRef<Path>, arguments: &[&str]) -> Command {
        let mut command = Command::new(program.as_ref());
        let folder = self.folder.path();
        command.args(arguments).current_dir(folder).env_clear();
        command.envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "PYTHONPATH"));
        command.env("HOME", folder).env("TMPDIR", folder);
        command
    }

    fn run(&self, program: impl AsRef<Path>, arguments: &[&str]) -> Result<String> {
        succeed(self.command(program, arguments), "")
    }

    fn start(&self, program: &Path, arguments: &[&str]) -> Result<Daemon> {
        Ok(Daemon(self.command(program, arguments).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?))
    }

    fn with_playpen(&self) -> Result<Sample> {
        let urls =
            (0..MACHINES).map(|index| format!("https://172.22.0.{}/redfish/v1/Systems/1", 101 + index));
        let start = Instant::now();
        self.run(&self.playpen, &["up", "--local", "--key=bench", "--lab=lab.yaml"])?;
        let sample = self.measure(start, &Vec::from_iter(urls), &["playpen"]);
        let sample =
            sample.and_then(|sample| Ok(Sample { ipmi_ms: self.time_ipmi("172.22.0.101")?, ..sample }));
        self.run(&self.playpen, &["down", "--key=bench"])?;
        sample
    }

    /// As few programs as will do it. sushy-tools starts first, as it takes longest.
    fn with_libvirt(&self) -> Result<Sample> {
        let uuid = |index| format!("5f0c9c1e-7b0a-4d53-9d0e-00000000000{index}");
        let each = |line: &dyn Fn(usize) -> String| Vec::from_iter((0..MACHINES).map(line)).join(";");
        for index in 0..MACHINES {
            fs::write(
                self.folder.path().join(format!("node{index}.xml")),
                domain(index, &uuid(index), self.folder.path()),
            )?;
        }
        let start = Instant::now();
        let emulator = self.start(
            Path::new("sushy-emulator"),
            &["--libvirt-uri=qemu:///system", "--interface=172.22.0.1"],
        )?;
        for index in 0..MACHINES {
            self.run("qemu-img", &["create", "-f", "qcow2", &format!("node{index}.qcow2"), "20G"])?;
        }
        self.run("virsh", &[&each(&|index| format!("define node{index}.xml"))])?;
        eventually(|| Ok(std::net::TcpStream::connect("172.22.0.1:8000")?))?;
        let urls =
            (0..MACHINES).map(|index| format!("http://172.22.0.1:8000/redfish/v1/Systems/{}", uuid(index)));
        let sample = self.measure(start, &Vec::from_iter(urls), &["libvirtd", "sushy-emulator"]);
        drop(emulator);
        let sample = sample.and_then(|sample| Ok(Sample { ipmi_ms: self.with_virtualbmc()?, ..sample }));
        self.run("virsh", &[&each(&|index| format!("undefine --nvram node{index}"))])?;
        sample
    }

    /// It starts only now, so that it adds nothing to the peer's time until ready, or to its memory.
    fn with_virtualbmc(&self) -> Result<f64> {
        let _daemon = self.start(Path::new("vbmcd"), &["--foreground"])?;
        eventually(|| self.run("vbmc", &["list"]))?;
        self.run("vbmc", &["add", "node0", "--address=172.22.0.1", "--username=admin", "--password=secret"])?;
        self.run("vbmc", &["start", "node0"])?;
        let time = self.time_ipmi("172.22.0.1");
        self.run("vbmc", &["delete", "node0"])?;
        // A daemon that is killed leaves this, and the next would then not start.
        fs::remove_file(self.folder.path().join(".vbmc/master.pid"))?;
        time
    }

    /// The median time between two answers that one ipmitool prints, so that its start and its login are left out.
    fn time_ipmi(&self, address: &str) -> Result<f64> {
        fs::write(self.folder.path().join("calls"), "chassis power status\n".repeat(IPMI_CALLS))?;
        let login =
            ["-oL", "ipmitool", "-I", "lanplus", "-C", "3", "-H", address, "-U", "admin", "-P", "secret"];
        let mut command = self.command("stdbuf", &login);
        let mut ipmitool =
            Daemon(command.args(["exec", "calls"]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?);
        let mut answers = Vec::new();
        for line in BufReader::new(ipmitool.0.stdout.take().context("it has no output")?).lines() {
            ensure!(line? == "Chassis Power is off", "{address} gave another answer");
            answers.push(Instant::now());
        }
        ensure!(answers.len() == IPMI_CALLS, "{address} answered {} of {IPMI_CALLS} calls", answers.len());
        Ok(median(answers.windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64() * 1000.0).collect()))
    }

    /// `programs` are those whose memory counts.
    fn measure(&self, start: Instant, urls: &[String], programs: &[&str]) -> Result<Sample> {
        let get = |urls: &[String]| {
            let options = [
                "-fsSk",
                "--max-time",
                "30",
                "--user",
                "admin:secret",
                "--write-out",
                "\ntook %{time_total}\n",
            ];
            let said = self
                .run("curl", &Vec::from_iter(options.into_iter().chain(urls.iter().map(String::as_str))))?;
            ensure!(said.matches("PowerState").count() == urls.len(), "a BMC did not answer: {said}");
            Ok(Vec::from_iter(
                said.lines().filter_map(|line| line.strip_prefix("took ")?.parse::<f64>().ok()),
            ))
        };
        get(urls)?;
        let ready_ms = start.elapsed().as_secs_f64() * 1000.0;
        // So that nothing is still starting on the same cores.
        std::thread::sleep(Duration::from_secs(1));
        let call_ms = median(get(&vec![urls[0].clone(); CALLS])?) * 1000.0;

        let is_counted = |process: &&PathBuf| {
            let name = fs::read_to_string(process.join("comm")).unwrap_or_default();
            programs.contains(&name.trim().trim_end_matches("-sweeper"))
        };
        let shares = processes()?
            .iter()
            .filter(is_counted)
            .filter_map(|process| status_kib(process, "smaps_rollup", "Pss:"))
            .sum::<u32>();
        Ok(Sample { ready_ms, call_ms, ipmi_ms: f64::NAN, memory_mib: f64::from(shares) / 1024.0 })
    }
}

fn domain(index: usize, uuid: &str, folder: &Path) -> String {
    format!(
        "<domain type='qemu'>
          <name>node{index}</name><uuid>{uuid}</uuid><memory unit='GiB'>4</memory><vcpu>2</vcpu>
          <os firmware='efi'><type arch='x86_64' machine='q35'>hvm</type></os>
          <features><acpi/></features>
          <devices>
            <disk type='file'><driver name='qemu' type='qcow2'/><source file='{}/node{index}.qcow2'/><target dev='vda'/></disk>
            <interface type='bridge'><source bridge='br0'/><model type='virtio'/></interface>
            <serial type='pty'/>
          </devices>
        </domain>",
        folder.display()
    )
}
