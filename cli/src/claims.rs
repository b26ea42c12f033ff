//! `alloc`, `renew`, `identity` and `dealloc`, and the flags that all client commands share.

use std::{fs::File, path::PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use playpen_api::{
    AllocRequest, Allocation, Architecture, IdempotencyKey, IdentityRequest, PodInfo, PublicKey,
    runner::MAX_MEMBERS,
};
use playpen_client::{Client, ControlPlaneVersion, KeyStore, StoredKey, wg_quick};
use serde_json::json;

use crate::{
    output::{self, Output},
    tunnel::Route,
    values::{self, variable},
};

#[derive(Args)]
#[command(next_help_heading = "Server")]
pub struct Server {
    /// The kubeconfig of a cluster or of `playpen serve` [default: as kubectl finds it]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context of that kubeconfig to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
}

impl Server {
    pub async fn client(&self) -> Result<Client> {
        let client = Client::from_kubeconfig(self.kubeconfig.as_deref(), self.context.as_deref()).await?;
        Ok(client.on_retry(output::retries()))
    }

    /// Whether there is anything to find a server by, sound or not.
    pub fn is_configured(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some() || Client::can_infer()
    }

    /// For a server that has given out a claim: if it is silent now, its address is not to blame.
    async fn known_client(&self) -> Result<Client> {
        Ok(self.client().await?.with_patience(Client::PATIENCE))
    }
}

#[derive(Args)]
pub struct Key {
    /// The claim's idempotency key: any text that is unique to the job
    #[arg(long, env = variable("PLAYPEN_KEY"), hide_env_values = true)]
    pub key: IdempotencyKey,
}

/// Which machine to ask for.
#[derive(Args)]
pub struct Choice {
    /// amd64 or arm64 [default: amd64; with --local, this host's]
    #[arg(long, visible_alias = "architecture")]
    pub arch: Option<Architecture>,
    /// The pool to borrow from, as `playpen status` names them
    #[arg(long)]
    pub pool: Option<String>,
    /// How many machines, up to 16: all of them, or none
    #[arg(long, value_name = "N", default_value = "1", value_parser = values::within(1..=u32::from(MAX_MEMBERS)))]
    pub count: u32,
    /// How long to wait for a machine. 0: fail if none is ready
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = values::seconds)]
    pub wait: u32,
}

pub fn key_store() -> Result<KeyStore> {
    Ok(KeyStore::new(values::state_home()?.join("keys")))
}

pub fn lock(stored: &StoredKey) -> Result<File> {
    stored.lock()?.context("another `playpen run` or `connect` is using this key; a machine has one cable")
}

/// One line for each thing that was borrowed.
pub fn describe(allocation: &Allocation) -> Vec<String> {
    let line = |what: String, pod: &PodInfo| {
        format!("{what} {} on {}", pod.name, pod.node_name).escape_debug().to_string()
    };
    match &allocation.control_plane {
        Some(plane) => vec![line(format!("{} control plane", plane.kubernetes_version), &allocation.pod)],
        None => allocation
            .all_machines()
            .iter()
            .map(|one| line(format!("{} machine", one.pod.architecture), &one.pod))
            .collect(),
    }
}

/// Claim machines or a control plane, and print the answer as JSON. Repeating it gives the same ones
#[derive(Args)]
#[command(after_help = "Examples:
  playpen alloc --key job-42 --ttl 30m | jq .network
  playpen alloc --key job-42/control-plane --control-plane=1.34 -o kubeconfig >kubeconfig
  playpen alloc --key job-42 -o wg-quick >playpen.conf; sudo wg-quick up ./playpen.conf")]
pub struct Alloc {
    #[command(flatten)]
    key: Key,
    #[command(flatten)]
    choice: Choice,
    /// Claim a Kubernetes control plane, and no machine [default: the server's newest version]
    #[arg(long, value_name = "VERSION", num_args = 0..=1, default_missing_value = "", value_parser = values::version)]
    #[arg(conflicts_with_all = ["count", "public_key"])]
    control_plane: Option<ControlPlaneVersion>,
    /// How long the claim lasts [default: the server's]
    #[arg(long, value_name = "TIME", value_parser = values::lifetime)]
    ttl: Option<u32>,
    /// A WireGuard key of your own [default: one is made, and kept for `playpen connect`]
    #[arg(long, value_name = "BASE64")]
    public_key: Option<PublicKey>,
    /// How to print the answer
    #[arg(long, short, value_name = "FORMAT", default_value = "json", ignore_case = true)]
    output: AnswerFormat,
    #[command(flatten, next_help_heading = "With -o wg-quick")]
    route: Route,
    #[command(flatten)]
    server: Server,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum AnswerFormat {
    Text,
    Json,
    /// A configuration for stock WireGuard, with the private key and the VXLAN steps
    WgQuick,
    /// The administrator's kubeconfig of a control plane
    Kubeconfig,
}

impl Alloc {
    pub async fn run(self) -> Result<()> {
        let is_config = self.output == AnswerFormat::WgQuick;
        ensure!(
            is_config || !self.route.is_set(),
            "--endpoint and --mtu need -o wg-quick, or `playpen connect`"
        );
        let is_one_machine = self.control_plane.is_none() && self.choice.count == 1;
        ensure!(
            !is_config || is_one_machine,
            "-o wg-quick is for one machine; `playpen connect` joins several"
        );
        let is_kubeconfig = self.output == AnswerFormat::Kubeconfig;
        ensure!(!is_kubeconfig || self.control_plane.is_some(), "-o kubeconfig needs --control-plane");

        let (client, key) = (self.server.client().await?, self.key.key);
        let stored = key_store()?.entry(&client, &key).await?;
        let mut request = match (&self.control_plane, self.public_key) {
            (Some(version), _) => AllocRequest::control_plane(key, version.as_requested().map(str::to_owned)),
            (None, Some(own)) => AllocRequest::runner(key, own),
            (None, None) => AllocRequest::runner(key, stored.private_key()?.public_key()),
        };
        request.count = Some(self.choice.count).filter(|count| *count > 1);
        (request.architecture, request.pool) = (self.choice.arch, self.choice.pool);
        (request.wait_seconds, request.ttl_seconds) = (Some(self.choice.wait), self.ttl);
        let allocation = client.alloc(&request).await?;
        if self.public_key.is_none() {
            stored.save(&allocation)?;
        }
        match self.output {
            AnswerFormat::Json if allocation.control_plane.is_some() => {
                output::secret(format_args!("{:#}", json!(allocation)))
            }
            AnswerFormat::Json => output::json(json!(allocation)),
            AnswerFormat::Text => output::result(describe(&allocation).join("\n")),
            AnswerFormat::Kubeconfig => {
                let plane = allocation.control_plane.context("the server's answer has no control plane")?;
                output::secret(plane.kubeconfig.expose().trim_end())
            }
            AnswerFormat::WgQuick => {
                let private_key = self.public_key.is_none().then(|| stored.private_key()).transpose()?;
                output::secret(wg_quick(&allocation, private_key.as_ref(), &self.route.options())?)
            }
        }
    }
}

/// Move the end of a claim, and print the new one
#[derive(Args)]
#[command(after_help = "Example:\n  playpen renew --key job-42 --ttl 10m")]
pub struct Renew {
    #[command(flatten)]
    key: Key,
    /// How long from now it should last [default: as long as it was claimed for]
    #[arg(long, value_name = "TIME", value_parser = values::lifetime)]
    ttl: Option<u32>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: Server,
}

impl Renew {
    pub async fn run(self) -> Result<()> {
        let renewal = self.server.known_client().await?.renew(&self.key.key, self.ttl).await?;
        self.output.print(json!(renewal), renewal.expires_at.map_or("never".into(), |end| end.to_string()))
    }
}

/// Print a short-lived signed token (JWT) that names a claim, its owner and its pool
#[derive(Args)]
#[command(after_help = "Example:\n  playpen identity --key job-42 --audience https://vault.example.com")]
pub struct Identity {
    #[command(flatten)]
    key: Key,
    /// The service that is to accept the token
    #[arg(long)]
    audience: String,
    /// How long it lasts: at most 1h, and no longer than the claim [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = values::lifetime)]
    ttl: Option<u32>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: Server,
}

impl Identity {
    pub async fn run(self) -> Result<()> {
        let mut request = IdentityRequest::new(self.key.key, self.audience);
        request.ttl_seconds = self.ttl;
        let answer = self.server.known_client().await?.identity(&request).await?;
        self.output.print(json!(answer), answer.token.expose())
    }
}

/// Give back what a key holds. It is no error if that is nothing
#[derive(Args)]
#[command(after_help = "Example:\n  playpen dealloc --key job-42")]
pub struct Dealloc {
    #[command(flatten)]
    key: Key,
    #[command(flatten)]
    server: Server,
}

impl Dealloc {
    pub async fn run(self) -> Result<()> {
        let client = self.server.known_client().await?;
        let stored = key_store()?.entry(&client, &self.key.key).await?;
        client.dealloc(&self.key.key).await?;
        Ok(stored.remove()?)
    }
}
