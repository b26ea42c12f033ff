//! From a warm pool to a BMC's first answer, by `playpen run` and by stock programs.
//!
//! It must run as root in network, mount and PID namespaces of its own, which `hack/bench` gives it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::{Value, json};

use crate::hosts::{Daemon, eventually};
use crate::report::{Target, median, print};

const API: &str = "https://127.0.0.1:8443/apis/playpen.unbounded-cloud.io/v1alpha1";
const POOL: u64 = 2;

/// Both ways end with this, in a shell that has the variables of `playpen run`.
const ASK_BMC: &str = r#"exec curl -fsS -w '\n' --cacert "$PLAYPEN_REDFISH_CA" \
    -u "$PLAYPEN_REDFISH_USERNAME:$PLAYPEN_REDFISH_PASSWORD" "$PLAYPEN_REDFISH_URL/redfish/v1/Systems/1""#;

#[derive(Args)]
pub struct Settings {
    /// The playpen to measure
    #[arg(long, value_name = "PATH")]
    binary: PathBuf,
    /// How many rounds each median is taken from
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
}

struct Bench<'a> {
    playpen: &'a Path,
    folder: &'a Path,
}

pub fn run(settings: &Settings) -> Result<()> {
    let (folder, playpen) = (tempfile::tempdir()?, settings.binary.canonicalize()?);
    let bench = Bench { playpen: &playpen, folder: folder.path() };
    bench.output(&["ip", "link", "set", "lo", "up"], "")?;
    let mut serve = bench.playpen(&["serve", "--state-dir=.", "--log-level=error", "--runner-arm64-count=0"]);
    let _server = Daemon(serve.arg(format!("--runner-amd64-count={POOL}")).spawn()?);

    let (mut ours, mut stock) = (Vec::new(), Vec::new());
    for round in 1..=settings.rounds {
        bench.wait_for_full_pool()?;
        let first =
            first_answer(bench.playpen(&["run", "--quiet", "--", "sh", "-c", ASK_BMC]), Instant::now())?;
        bench.wait_for_full_pool()?;
        let second = bench.with_stock_programs().context("cannot measure the stock programs")?;
        eprintln!("round {round} of {}: playpen {first:.1} ms, stock {second:.1} ms", settings.rounds);
        ours.push(first);
        stock.push(second);
    }

    // One runner now gets a claim, a tunnel and a BMC that has been used.
    bench.wait_for_full_pool()?;
    succeed(bench.playpen(&["alloc", "--key=held"]), "")?;
    first_answer(bench.playpen(&["connect", "--key=held", "-q", "--", "sh", "-c", ASK_BMC]), Instant::now())?;
    bench.wait_for_full_pool()?;

    let (ours, stock) = (median(ours), median(stock));
    print(vec![
        ("ready_ms".into(), ours, None),
        ("stock_ms".into(), stock, None),
        ("over_stock".into(), stock / ours, Some(Target::AtLeast(2.0))),
        ("runner_rss_mib".into(), largest_runner_mib()?, Some(Target::AtMost(20.0))),
    ]);
    Ok(())
}

impl Bench<'_> {
    fn command(&self, program: impl AsRef<std::ffi::OsStr>, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(self.folder).env_clear();
        command.envs(std::env::vars_os().filter(|(name, _)| name == "PATH"));
        command.env("HOME", self.folder).env("KUBECONFIG", self.folder.join("kubeconfig"));
        command
    }

    fn playpen(&self, arguments: &[&str]) -> Command {
        self.command(self.playpen, arguments)
    }

    fn output(&self, words: &[&str], input: &str) -> Result<String> {
        succeed(self.command(words[0], &words[1..]), input)
    }

    /// So that neither way shares the cores with the replacement of the other's machine.
    fn wait_for_full_pool(&self) -> Result<()> {
        eventually(|| {
            let status: Value = serde_json::from_str(&succeed(self.playpen(&["status", "-o=json"]), "")?)?;
            let is_full = |pool: &Value| pool["ready"] == POOL && pool["starting"] == 0;
            ensure!(status["pools"].as_array().is_some_and(|pools| pools.iter().any(is_full)), "{status}");
            Ok(())
        })?;
        std::thread::sleep(Duration::from_millis(200));
        Ok(())
    }

    fn post(&self, path: &str, body: &Value) -> Result<String> {
        let token = fs::read_to_string(self.folder.join("token"))?;
        let (login, url) = (format!("Authorization: Bearer {}", token.trim()), format!("{API}/{path}"));
        self.output(&["curl", "-fsS", "--cacert", "ca.crt", "-H", &login, "-d", &body.to_string(), &url], "")
    }

    /// As few programs as will do it. They are spared a shell, and jq to read the answer.
    fn with_stock_programs(&self) -> Result<f64> {
        let start = Instant::now();
        let private = self.output(&["wg", "genkey"], "")?;
        let request = json!({"idempotencyKey": "stock", "wireGuardPublicKey": self.output(&["wg", "pubkey"], &private)?});
        let answer: Value = serde_json::from_str(&self.post("allocs", &request)?)?;
        let field = |path: &str| {
            let value = answer.pointer(path).unwrap_or(&Value::Null);
            value.as_str().map_or(value.to_string(), str::to_owned)
        };

        // It returns once it can be configured. As ours does, its socket stays outside the namespace.
        let mut daemon = self.command("wireguard-go", &["wg0"]);
        ensure!(
            daemon.stdout(Stdio::null()).stderr(Stdio::null()).status()?.success(),
            "wireguard-go failed"
        );
        let config = format!(
            "[Interface]\nPrivateKey={private}\n[Peer]\nPublicKey={}\nEndpoint={}:{}\nAllowedIPs={}\n",
            field("/wireGuard/serverPublicKey"),
            field("/endpoint/host"),
            field("/endpoint/wireGuardUDPPort"),
            field("/vxlan/serverAddress"),
        );
        self.output(&["wg", "setconf", "wg0", "/dev/stdin"], &config)?;
        let links = format!(
            "link set lo up\naddress add {client} dev wg0\nlink set wg0 up\nroute add {server} dev wg0\n\
             link add vxlan0 up mtu 1500 type vxlan id {} remote {server} dstport {}\naddress add {}/24 dev vxlan0\n",
            field("/vxlan/vni"),
            field("/vxlan/udpPort"),
            field("/network/gatewayIPv4"),
            client = field("/wireGuard/clientAddress"),
            server = field("/vxlan/serverAddress"),
        );
        self.output(&["ip", "-batch", "-"], "netns add job\nlink set wg0 netns job\n")?;
        self.output(&["ip", "-netns", "job", "-batch", "-"], &links)?;
        fs::write(self.folder.join("bmc.pem"), field("/redfish/certPEM"))?;
        let mut ask = self.command("ip", &["netns", "exec", "job", "sh", "-c", ASK_BMC]);
        ask.env("PLAYPEN_REDFISH_CA", "bmc.pem");
        for name in ["url", "username", "password"] {
            ask.env(format!("PLAYPEN_REDFISH_{}", name.to_uppercase()), field(&format!("/redfish/{name}")));
        }
        let taken = first_answer(ask, start)?;

        self.output(&["ip", "-netns", "job", "link", "delete", "wg0"], "")?;
        self.output(&["ip", "netns", "delete", "job"], "")?;
        self.post("deallocs", &json!({"idempotencyKey": "stock"}))?;
        Ok(taken)
    }
}

fn succeed(mut command: Command, input: &str) -> Result<String> {
    let program = command.get_program().to_owned();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot run {program:?}"))?;
    child.stdin.take().context("a child has no input")?.write_all(input.as_bytes())?;
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{program:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// The milliseconds from `start` until `command` has printed the System.
fn first_answer(mut command: Command, start: Instant) -> Result<f64> {
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let mut line = String::new();
    BufReader::new(child.stdout.take().context("a child has no output")?).read_line(&mut line)?;
    let taken = start.elapsed();
    ensure!(child.wait()?.success() && line.contains("PowerState"), "the BMC did not answer: {line}");
    Ok(taken.as_secs_f64() * 1000.0)
}

fn largest_runner_mib() -> Result<f64> {
    let resident_kib = |process: fs::DirEntry| {
        let words = fs::read(process.path().join("cmdline")).ok()?;
        words.split(|byte| *byte == 0).nth(1).filter(|word| *word == b"runner")?;
        let status = fs::read_to_string(process.path().join("status")).ok()?;
        status
            .lines()
            .find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse::<u32>().ok())
    };
    let largest = fs::read_dir("/proc")?.flatten().filter_map(resident_kib).max();
    Ok(f64::from(largest.context("found no runner")?) / 1024.0)
}
