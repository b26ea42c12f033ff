//! `alloc`.

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use playpen_api::{
    AllocRequest, PublicKey, ResourceType,
    lab::{ControlPlaneSettings, MachineSpec},
};
use playpen_client::{ControlPlaneVersion, LabOptions, Seed, StoredKey, wg_quick};
use serde_json::json;

use super::{
    choice::Choice,
    claim::{Key, describe, key_store},
    tunnel::Route,
};
use crate::{
    flags::{ServerFlags, values},
    process::output,
};

/// Claim machines or a control plane, and print the answer as JSON. Repeating it gives the same ones
///
/// The control plane of a lab file is claimed too, with the key KEY/control-plane. Disk images and --from reach
/// the machines at the first `playpen connect`.
#[derive(Args)]
#[command(after_help = "Examples:
  playpen alloc --key job-42 --ttl 30m | jq .network
  playpen alloc --key job-42 --lab lab.yaml | jq .machines
  playpen alloc --key job-42/control-plane --control-plane=1.34 -o kubeconfig >kubeconfig
  playpen alloc --key job-42 -o wg-quick >playpen.conf; sudo wg-quick up ./playpen.conf")]
pub struct Alloc {
    #[command(flatten)]
    key: Key,
    #[command(flatten)]
    choice: Choice,
    /// Claim a Kubernetes control plane, and no machine [default: the server's newest version]
    #[arg(long, value_name = "VERSION", num_args = 0..=1, default_missing_value = "", value_parser = values::version)]
    #[arg(conflicts_with_all = ["count", "public_key", "lab", "from", "bridge", "cpus", "memory", "disk"])]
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
    #[command(flatten, next_help_heading = "With -o wg-quick, or to send a control plane its settings")]
    route: Route,
    #[command(flatten)]
    server: ServerFlags,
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
        ensure!(!is_config || self.control_plane.is_none(), "-o wg-quick is for machines");
        let mut lab = self.choice.options()?;
        let route = self.route.options();
        let has_settings = lab.control_plane_settings != ControlPlaneSettings::default();
        ensure!(
            is_config || !self.route.is_set() || has_settings && route.mtu.is_none(),
            "--endpoint and --mtu need -o wg-quick, or `playpen connect`"
        );
        lab.connect.endpoint = route.endpoint;
        lab.find_bridges().await?;
        let is_placed =
            |machine: &MachineSpec| machine.bmc.network.is_some() || machine.bmc.address.is_some();
        ensure!(
            !is_config || lab.connect.bridges.is_empty() && !lab.machines.iter().any(is_placed),
            "-o wg-quick cannot join a host's bridge or put a BMC on a network; use `playpen up`"
        );
        ensure!(
            lab.seed == Seed::Blank || !is_config && self.public_key.is_none(),
            "an image or a snapshot is sent by `playpen connect`, so it does not go with -o wg-quick or --public-key"
        );
        lab.seed.check(&lab.progress).await?;
        let has_control_plane = self.control_plane.is_some() || lab.control_plane.is_some();
        ensure!(
            self.output != AnswerFormat::Kubeconfig || has_control_plane,
            "-o kubeconfig needs --control-plane"
        );

        let client = self.server.client().await?;
        let store = key_store()?;
        let stored = store.entry(&client, &self.key.key).await?;
        let request = self.request(&lab, &stored)?;
        let (allocation, plane) = match &lab.control_plane {
            Some(_) => {
                let (machines, plane) = client.alloc_with_control_plane(&request, &lab).await?;
                store.entry(&client, &self.key.key.for_control_plane()?).await?.save(&plane)?;
                (machines, plane.control_plane)
            }
            None => (client.alloc(&request).await?, None),
        };
        if self.public_key.is_none() {
            stored.save(&allocation)?;
            stored.save_bridges(&lab.connect.bridges)?;
            stored.save_seed(&lab.seed)?;
        }
        match self.output {
            AnswerFormat::Json if allocation.control_plane.is_some() => {
                output::secret(format_args!("{:#}", json!(allocation)))
            }
            AnswerFormat::Json => output::json(json!(allocation)),
            AnswerFormat::Text => output::result(describe(&allocation).join("\n")),
            AnswerFormat::Kubeconfig => {
                let plane =
                    plane.or(allocation.control_plane).context("the server's answer has no control plane")?;
                output::secret(plane.kubeconfig.expose().trim_end())
            }
            AnswerFormat::WgQuick => {
                let private_key = self.public_key.is_none().then(|| stored.private_key()).transpose()?;
                output::secret(wg_quick(&allocation, private_key.as_ref(), &self.route.options())?)
            }
        }
    }

    fn request(&self, lab: &LabOptions, stored: &StoredKey) -> Result<AllocRequest> {
        let mut request = lab.request();
        request.idempotency_key = self.key.key.clone();
        request.wait_seconds = Some(self.choice.wait);
        request.ttl_seconds = self.ttl;
        request.wire_guard_public_key = match (&self.control_plane, self.public_key) {
            (Some(version), _) => {
                request.resource_type = ResourceType::ControlPlane;
                request.kubernetes_version = version.as_requested().map(str::to_owned);
                None
            }
            (None, Some(own)) => Some(own),
            (None, None) => Some(stored.private_key()?.public_key()),
        };
        Ok(request)
    }
}
