//! The time to a cluster's first write: from a warm pool, and with etcd and an API server that start as under envtest.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use kube::config::Kubeconfig;
use playpen_bench_figures::Target;
use playpen_https::Credentials;
use serde_json::{Value, json};

use crate::hosts::{Daemon, succeed};
use crate::server::LocalServer;
use crate::statistics::median;

/// How long a start may take.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(5);

const ETCD: &str = "http://127.0.0.1:2379";

#[derive(Args)]
pub struct Settings {
    /// The playpen to measure
    #[arg(long)]
    binary: PathBuf,
    /// How many rounds each median is taken from
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
}

pub fn run(settings: &Settings) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let output = |words: &[&str]| {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]);
        succeed(command, "")
    };
    output(&["ip", "link", "set", "lo", "up"])?;
    // The first of each only fills the page cache. No Playpen runs beside the cold starts.
    let rounds = 0..=settings.rounds;
    let cold: Vec<_> = rounds.clone().map(|_| runtime.block_on(start_cold())).collect::<Result<_>>()?;

    let version = output(&["kube-apiserver", "--version"])?;
    let version = version.split_whitespace().last().context("kube-apiserver has no version")?;
    let options = ["--control-plane-count=1", "--control-plane-versions", version];
    let server = LocalServer::start_with(&settings.binary, 0, &options)?;
    let claims: Vec<_> = rounds.map(|_| runtime.block_on(claim(&server))).collect::<Result<_>>()?;

    let [cold, claim] =
        [cold, claims].map(|times| median(times[1..].iter().map(|time| time.as_secs_f64() * 1e3).collect()));
    playpen_bench_figures::print([
        ("claim_ms", claim, None),
        ("cold_ms", cold, None),
        ("cold_over_claim", cold / claim, Some(Target::AtLeast(20.0))),
    ]);
    Ok(())
}

async fn until(mut step: impl AsyncFnMut() -> Result<()>, pause: Duration) -> Result<()> {
    let start = Instant::now();
    loop {
        match step().await {
            Err(_) if start.elapsed() < PATIENCE => tokio::time::sleep(pause).await,
            outcome => return outcome,
        }
    }
}

/// Makes a namespace, as soon as it can.
async fn write(kubeconfig: &str) -> Result<()> {
    let config =
        kube::Config::from_custom_kubeconfig(Kubeconfig::from_yaml(kubeconfig)?, &Default::default()).await?;
    let client = kube::Client::try_from(config)?;
    let create = async || {
        let body = json!({"metadata": {"name": "first"}}).to_string().into_bytes();
        let request = kube::core::Request::new("/api/v1/namespaces").create(&Default::default(), body)?;
        Ok(client.request::<Value>(request).await.map(drop)?)
    };
    until(create, POLL).await
}

async fn claim(server: &LocalServer) -> Result<Duration> {
    let is_warm = async || {
        let status: Value = serde_json::from_str(&succeed(server.playpen(&["status", "-o=json"]), "")?)?;
        let is_at_rest = |pool: &Value| pool["ready"] == 1 && pool["terminating"] == 0;
        ensure!(status["pools"].as_array().into_iter().flatten().any(is_at_rest), "{status}");
        Ok(())
    };
    until(is_warm, Duration::from_millis(200)).await?;
    // Its controllers are still starting when it turns ready.
    tokio::time::sleep(Duration::from_secs(3)).await;
    let start = Instant::now();
    write(&succeed(server.playpen(&["alloc", "--key=k", "--control-plane", "-o=kubeconfig"]), "")?).await?;
    let time = start.elapsed();
    succeed(server.playpen(&["dealloc", "--key=k"]), "")?;
    Ok(time)
}

fn daemon(folder: &Path, words: &str) -> Result<Daemon> {
    let words = Vec::from_iter(words.split_whitespace());
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).current_dir(folder).stderr(Stdio::null());
    command.spawn().map(Daemon).with_context(|| format!("cannot start {}", words[0]))
}

async fn start_cold() -> Result<Duration> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    let credentials = Credentials::self_signed("cold", &[])?;
    fs::write(folder.join("crt"), credentials.certificate_pem())?;
    fs::write(folder.join("key"), credentials.private_key_pem())?;
    fs::write(folder.join("tokens"), "token,admin,admin,system:masters\n")?;
    let kubeconfig = json!({
        "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": true}}],
        "users": [{"name": "a", "user": {"token": "token"}}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "current-context": "a",
    });

    let start = Instant::now();
    let _etcd = daemon(
        folder,
        &format!("etcd --unsafe-no-fsync --listen-client-urls={ETCD} --advertise-client-urls={ETCD}"),
    )?;
    until(async || Ok(tokio::net::TcpStream::connect("127.0.0.1:2379").await.map(drop)?), POLL).await?;
    let api_server = format!(
        "kube-apiserver --etcd-servers={ETCD} --bind-address=127.0.0.1 --advertise-address=192.0.2.1 --tls-cert-file=crt
        --tls-private-key-file=key --token-auth-file=tokens --authorization-mode=RBAC --service-cluster-ip-range=10.0.0.0/24
        --service-account-issuer=https://cold --service-account-key-file=crt --service-account-signing-key-file=key
        --disable-admission-plugins=ServiceAccount"
    );
    let _api_server = daemon(folder, &api_server)?;
    write(&kubeconfig.to_string()).await?;
    Ok(start.elapsed())
}
