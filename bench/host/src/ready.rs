//! From a warm pool to a BMC's first answer, by `playpen run` and by stock programs.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Args;
use playpen_bench_figures::{Target, print};
use serde_json::{Value, json};

use crate::hosts::succeed;
use crate::server::{LocalServer, largest_mib};
use crate::statistics::median;

const API: &str = "https://127.0.0.1:8443/apis/playpen.unbounded-cloud.io/v1alpha1";
const POOL: usize = 2;

/// Both ways end with this, in a shell that has the variables of `playpen run`.
const ASK_BMC: &str = r#"exec curl -fsS -m 30 -w '\n' --cacert "$PLAYPEN_REDFISH_CA" \
    -u "$PLAYPEN_REDFISH_USERNAME:$PLAYPEN_REDFISH_PASSWORD" "$PLAYPEN_REDFISH_URL/redfish/v1/Systems/1""#;

/// One machine with four NICs, each on a network of its own, and a disk on each bus.
const SHAPED: &str = "networks: [{name: a}, {name: b}, {name: c}, {name: d}]
machines:
  - nics: [{network: a}, {network: b}, {network: c}, {network: d}]
    disks: [{bus: virtio}, {bus: scsi}, {bus: nvme}, {bus: sata}]";

#[derive(Args)]
pub struct Settings {
    /// The playpen to measure
    #[arg(long, value_name = "PATH")]
    binary: PathBuf,
    /// How many rounds each median is taken from
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
}

pub fn run(settings: &Settings) -> Result<()> {
    let bench = LocalServer::start(&settings.binary, POOL)?;

    // Not before the server has taken its folder, which must be empty.
    bench.wait_for_rest()?;
    fs::write(bench.folder.path().join("shaped.yaml"), SHAPED)?;
    // So that no way shares the cores with the replacement of another's machine.
    let run = |flags: &[&str]| {
        bench.wait_for_rest()?;
        let words = [&["run", "--quiet"], flags, &["--", "sh", "-c", ASK_BMC]].concat();
        first_answer(bench.playpen(&words), Instant::now())
    };

    let mut ours = Vec::new();
    let mut shaped = Vec::new();
    let mut stock = Vec::new();
    for round in 1..=settings.rounds {
        let first = run(&[])?;
        let second = run(&["--lab=shaped.yaml"])?;
        bench.wait_for_rest()?;
        let third = bench.with_stock_programs().context("cannot measure the stock programs")?;
        eprintln!(
            "round {round} of {}: playpen {first:.1} ms, shaped {second:.1} ms, stock {third:.1} ms",
            settings.rounds
        );
        ours.push(first);
        shaped.push(second);
        stock.push(third);
    }

    // One runner now gets a claim, a tunnel and a BMC that has been used.
    bench.wait_for_rest()?;
    succeed(bench.playpen(&["alloc", "--key=held"]), "")?;
    first_answer(bench.playpen(&["connect", "--key=held", "-q", "--", "sh", "-c", ASK_BMC]), Instant::now())?;
    bench.wait_for_rest()?;

    let ours = median(ours);
    let shaped = median(shaped);
    let stock = median(stock);
    print([
        ("ready_ms", ours, None),
        ("stock_ms", stock, None),
        ("over_stock", stock / ours, Some(Target::AtLeast(2.0))),
        ("shaped_ms", shaped, None),
        ("shaped_over_default", shaped / ours, Some(Target::AtMost(1.5))),
        ("runner_rss_mib", largest_mib("runner")?, Some(Target::AtMost(24.0))),
    ]);
    Ok(())
}

impl LocalServer {
    fn post(&self, path: &str, body: &Value) -> Result<String> {
        let token = fs::read_to_string(self.folder.path().join("token"))?;
        let login = format!("Authorization: Bearer {}", token.trim());
        let url = format!("{API}/{path}");
        self.output(
            &["curl", "-fsS", "-m", "30", "--cacert", "ca.crt", "-H", &login, "-d", &body.to_string(), &url],
            "",
        )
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
        fs::write(self.folder.path().join("bmc.pem"), field("/redfish/certPEM"))?;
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

/// The milliseconds from `start` until `command` has printed the System.
fn first_answer(mut command: Command, start: Instant) -> Result<f64> {
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let mut line = String::new();
    BufReader::new(child.stdout.take().context("a child has no output")?).read_line(&mut line)?;
    let taken = start.elapsed();
    ensure!(child.wait()?.success() && line.contains("PowerState"), "the BMC did not answer: {line}");
    Ok(taken.as_secs_f64() * 1000.0)
}
