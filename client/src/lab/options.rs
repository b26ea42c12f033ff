//! What can be asked of a lab.

use std::{path::Path, time::Duration};

use ipnet::IpNet;
use playpen_api::{
    AllocRequest, Allocation, Architecture, IdempotencyKey, PrivateKey,
    lab::{ControlPlaneSettings, ControlPlaneSpec, LabSpec, MAX_MTU, MachineSpec, NetworkSpec, Subnets},
    runner::MAX_MEMBERS,
};
use playpen_netlink::Bridge;
use tokio_util::sync::CancellationToken;

use crate::{
    ConnectOptions, ControlPlaneApi, Error, HostBridge, Progress, Result, Seed, SnapshotFile,
    claims::DEFAULT_LEASE,
};

/// Which machines to claim, and for how long. The default is amd64, under keys made for the occasion.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ClaimOptions {
    /// Names the claim. With the same two keys, a job that is retried gets its machine back.
    pub key: IdempotencyKey,
    /// Our end of the tunnel.
    pub private_key: PrivateKey,
    /// Defaults to that of `pool`, else to amd64.
    pub architecture: Option<Architecture>,
    /// The pool to claim from.
    pub pool: Option<String>,
    /// How long to wait in the queue.
    pub wait: Duration,
    /// How long the claim outlives its last renewal. The server's limit wins if it is lower.
    pub lease: Duration,
}

impl Default for ClaimOptions {
    fn default() -> Self {
        Self {
            key: IdempotencyKey::random(),
            private_key: PrivateKey::generate(),
            architecture: None,
            pool: None,
            wait: Duration::from_secs(5 * 60),
            lease: DEFAULT_LEASE,
        }
    }
}

/// What to claim, and how to connect to it. The default is one machine.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LabOptions {
    /// The machines. Its times hold for the whole lab.
    pub claim: ClaimOptions,
    /// How many of them, up to 16, unless `machines` says.
    pub count: u32,
    /// The networks between them, as in a lab file. Without any, they share one.
    pub networks: Vec<NetworkSpec>,
    /// What they are made of, as in a lab file. The architecture and the pool of `claim` are their defaults.
    pub machines: Vec<MachineSpec>,
    /// A control plane too, which is claimed first, under the key `KEY/control-plane`.
    pub control_plane: Option<ControlPlaneVersion>,
    /// The pool to take that control plane from, if not the one that the server chooses.
    pub control_plane_pool: Option<String>,
    /// Its settings, as in a lab file. The version is that of `control_plane`.
    pub control_plane_settings: ControlPlaneSettings,
    /// What the machines start with. The `image` of each disk in `machines` is added to it.
    pub seed: Seed,
    /// Who is told while that is checked and sent.
    pub progress: Progress,
    /// The connection.
    pub connect: ConnectOptions,
    /// Ends the claiming with [`Error::Cancelled`], after giving back what it has claimed.
    pub cancel: CancellationToken,
}

impl Default for LabOptions {
    fn default() -> Self {
        Self {
            claim: ClaimOptions::default(),
            count: 1,
            networks: Vec::new(),
            machines: Vec::new(),
            control_plane: None,
            control_plane_pool: None,
            control_plane_settings: ControlPlaneSettings::default(),
            seed: Seed::Blank,
            progress: Progress::default(),
            connect: ConnectOptions::default(),
            cancel: CancellationToken::new(),
        }
    }
}

/// The options for a lab file, which [`LabSpec::read`] reads.
impl From<LabSpec> for LabOptions {
    fn from(LabSpec { networks, machines, control_plane, .. }: LabSpec) -> Self {
        let mut control_plane_settings = ControlPlaneSettings::default();
        let control_plane = match control_plane {
            Some(ControlPlaneSpec::Settings(settings)) => {
                control_plane_settings = *settings;
                Some(
                    control_plane_settings
                        .version
                        .take()
                        .map_or(ControlPlaneVersion::Newest, ControlPlaneVersion::Of),
                )
            }
            Some(ControlPlaneSpec::Version(version)) => Some(ControlPlaneVersion::Of(version)),
            Some(ControlPlaneSpec::Wanted(true)) => Some(ControlPlaneVersion::Newest),
            Some(ControlPlaneSpec::Wanted(false)) | None => None,
        };
        Self { networks, machines, control_plane, control_plane_settings, ..Self::default() }
    }
}

impl LabOptions {
    /// For a new claim that starts where a snapshot was taken, with the same hardware. If it `is_cold`, the machines that
    /// were on boot from their disks instead, which any server allows.
    pub fn from_snapshot(path: &Path, is_cold: bool) -> Result<Self> {
        let lab = SnapshotFile::open(path)?.lab().clone();
        let path = std::path::absolute(path).map_err(Error::file(path))?;
        Ok(Self { seed: Seed::Snapshot { path, is_cold }, ..lab.into() })
    }

    /// Takes the `image` of each disk into [`seed`](Self::seed). A relative path is from the working folder.
    /// [`Client::claim_lab`](crate::Client::claim_lab) does this itself.
    pub fn take_images(&mut self) -> Result<()> {
        self.seed.take_images(&mut self.machines)
    }

    /// Takes the `bridge` of each network into [`connect`](Self::connect), and gives that network the bridge's subnets and
    /// MTU. It fails if this host has no such bridge. [`Client::claim_lab`](crate::Client::claim_lab) does this itself.
    pub async fn find_bridges(&mut self) -> Result<()> {
        for (index, network) in self.networks.iter_mut().enumerate() {
            let Some(name) = network.bridge.take() else { continue };
            let Bridge { mtu, addresses, .. } = HostBridge::find(&name).await?.settings;
            let mtu = u16::try_from(mtu).unwrap_or(u16::MAX).min(MAX_MTU);
            if let Some(wanted) = network.mtu.filter(|wanted| *wanted > mtu) {
                return Err(Error::Option(format!(
                    "networks[{index}].mtu is {wanted}, and the bridge {name} carries only {mtu}; raise that, or leave this out"
                )));
            }
            let is_foreign = |subnet: &&IpNet| addresses.iter().all(|own| own.trunc() != subnet.trunc());
            if let (Seed::Snapshot { .. }, Some(Subnets(saved))) = (&self.seed, &network.subnet)
                && let Some(subnet) = saved.iter().find(is_foreign).filter(|_| !addresses.is_empty())
            {
                tracing::warn!(
                    "the snapshot's machines are in {}, where the bridge {name} has no address",
                    subnet.trunc()
                );
            }
            // The host's own address in a subnet is the gateway.
            let with_gateway =
                |subnet: IpNet| *addresses.iter().find(|own| own.trunc() == subnet).unwrap_or(&subnet);
            let first_of = |is_ipv4| addresses.iter().find(|own| own.addr().is_ipv4() == is_ipv4).copied();
            network.subnet = Some(Subnets(match network.subnet.take() {
                Some(Subnets(given)) => given.into_iter().map(with_gateway).collect(),
                None => [true, false].into_iter().filter_map(first_of).collect(),
            }));
            network.mtu.get_or_insert(mtu);
            network.external = true;
            if self.connect.bridges.values().any(|other| *other == name) {
                return Err(Error::Option(format!(
                    "two networks name the bridge {name}, which would make them one"
                )));
            }
            self.connect.bridges.insert(index, name);
        }
        Ok(())
    }

    /// The request for its machines, without the times.
    pub fn request(&self) -> AllocRequest {
        let mut request = AllocRequest::runner(self.claim.key.clone(), self.claim.private_key.public_key());
        request.architecture = self.claim.architecture;
        request.pool.clone_from(&self.claim.pool);
        // Other servers of this protocol do not know the field.
        request.count = Some(self.count).filter(|count| *count != 1);
        request.networks.clone_from(&self.networks);
        request.machines.clone_from(&self.machines);
        request
    }

    /// The names that its machines will have.
    pub fn machine_names(&self) -> Vec<String> {
        let unnamed =
            || (0..self.count.min(MAX_MEMBERS.into())).map(|index| format!("machine{index}")).collect();
        self.request().lab().map_or_else(unnamed, |lab| lab.machine_names())
    }

    /// Gives a control plane that has just been claimed its settings, if there are any.
    pub(super) async fn configure(&self, control_plane: &Allocation) -> Result<()> {
        if self.control_plane_settings == ControlPlaneSettings::default() {
            return Ok(());
        }
        ControlPlaneApi::of(control_plane, &self.connect.endpoint)?
            .configure(&self.control_plane_settings)
            .await
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.control_plane.is_some() && self.connect.control_plane.is_some() {
            return Err(Error::Option(
                "a lab has one control plane: claim one or give one, and not both".into(),
            ));
        }
        self.control_plane_settings.check().map_err(|invalid| Error::Option(invalid.to_string()))?;
        if self.control_plane.is_none() && self.control_plane_settings != ControlPlaneSettings::default() {
            return Err(Error::Option(
                "there are settings for a control plane, and none is asked for".into(),
            ));
        }
        if self.control_plane.is_none() && self.control_plane_pool.is_some() {
            return Err(Error::Option("a pool is named for a control plane, and none is asked for".into()));
        }
        Ok(())
    }
}

/// Which version of Kubernetes to ask for.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum ControlPlaneVersion {
    /// The newest that the server has.
    #[default]
    Newest,
    /// One such as `1.34.3`, or `1.34` for its newest patch.
    Of(String),
}

impl ControlPlaneVersion {
    /// The `kubernetesVersion` of a request.
    pub fn as_requested(&self) -> Option<&str> {
        match self {
            Self::Newest => None,
            Self::Of(version) => Some(version),
        }
    }
}
