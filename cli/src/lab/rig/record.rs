//! What `up` was asked for, as the lab's folder keeps it.

use std::{path::absolute, time::Duration};

use anyhow::{Result, ensure};
use playpen_api::{
    Architecture, IdempotencyKey, Secret,
    lab::{ControlPlaneSettings, LabSpec},
    runner::RunnerSettings,
};
use playpen_client::{
    Client, ConnectOptions, ControlPlaneVersion, KubeconfigOrigin, LabOptions, Seed, rig::RigFolder,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{flags::values, process::output};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub key: IdempotencyKey,
    lab: Shape,
    connection: ConnectOptions,
    pub server: Server,
    wait_seconds: u64,
    lease_seconds: u64,
    /// How much its daemons are to say.
    pub daemon_flags: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Shape {
    /// The networks and the machines, as a lab file.
    file: Value,
    count: u32,
    architecture: Option<Architecture>,
    pool: Option<String>,
    control_plane: Option<ControlPlaneVersion>,
    control_plane_pool: Option<String>,
    control_plane_settings: ControlPlaneSettings,
    seed: Seed,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Server {
    /// Its private key is in the key store, as that of `alloc` is.
    Shared {
        url: String,
        origin: Option<KubeconfigOrigin>,
    },
    Private {
        settings: Box<RunnerSettings>,
        private_key: Secret,
    },
}

/// The note of when a `down` that could not release the machines stopped their holder, unless one has started since.
pub const STOPPED: &str = "stopped";

/// The note of whether the last holder has yet to leave its artifacts. `down` says if it is to.
pub const WANTS_ARTIFACTS: &str = "wants-artifacts";

/// The note of the public half of the holder's key in the key store.
pub const PUBLIC_KEY: &str = "public-key";

pub fn parent_folder() -> Result<std::path::PathBuf> {
    Ok(values::state_home()?.join("labs"))
}

pub fn folder_of(key: &IdempotencyKey) -> Result<RigFolder> {
    Ok(RigFolder::of(&parent_folder()?, key))
}

impl Record {
    pub fn new(options: LabOptions, server: Server, daemon_flags: Vec<String>) -> Result<Self> {
        let LabOptions {
            claim,
            count,
            networks,
            machines,
            control_plane,
            control_plane_pool,
            control_plane_settings,
            seed,
            mut connect,
            ..
        } = options;
        connect.pcap = connect.pcap.map(absolute).transpose()?;
        Ok(Self {
            key: claim.key,
            lab: Shape {
                file: json!({"networks": networks, "machines": machines}),
                count,
                architecture: claim.architecture,
                pool: claim.pool,
                control_plane,
                control_plane_pool,
                control_plane_settings,
                seed,
            },
            connection: connect,
            server,
            wait_seconds: claim.wait.as_secs(),
            lease_seconds: claim.lease.as_secs(),
            daemon_flags,
        })
    }

    pub fn lease(&self) -> Duration {
        Duration::from_secs(self.lease_seconds)
    }

    /// For a shared server, its private key is still to be set.
    pub fn options(&self) -> Result<LabOptions> {
        let Shape {
            file,
            count,
            architecture,
            pool,
            control_plane,
            control_plane_pool,
            control_plane_settings,
            seed,
        } = self.lab.clone();
        let mut options = LabOptions::from(LabSpec::read(file.to_string().as_bytes())?);
        options.count = count;
        options.control_plane = control_plane;
        options.control_plane_pool = control_plane_pool;
        options.control_plane_settings = control_plane_settings;
        options.seed = seed;
        options.progress = output::transfers();
        options.connect = self.connection.clone();
        options.claim.key = self.key.clone();
        options.claim.architecture = architecture;
        options.claim.pool = pool;
        options.claim.wait = Duration::from_secs(self.wait_seconds);
        options.claim.lease = self.lease();
        if let Server::Private { private_key, .. } = &self.server {
            options.claim.private_key = private_key.expose().parse()?;
        }
        Ok(options)
    }

    /// Fails unless a second `up` that asks for `other` has nothing to change.
    pub fn check_same(&self, other: &Self) -> Result<()> {
        let is_same_server = match (&self.server, &other.server) {
            (Server::Shared { url, .. }, Server::Shared { url: other, .. }) => url == other,
            (Server::Private { settings, .. }, Server::Private { settings: other, .. }) => settings == other,
            _ => false,
        };
        for (is_same, what) in [
            (self.lab == other.lab, "other machines or networks"),
            (self.connection == other.connection, "other flags for its tunnel"),
            (is_same_server, "another server"),
            (self.lease_seconds == other.lease_seconds, "another --lease"),
        ] {
            ensure!(
                is_same,
                "this key's lab is up with {what}; run `playpen down` first, or use another key"
            );
        }
        Ok(())
    }
}

/// A client of the server at `url`, which was found by `origin` when the lab came up.
pub async fn find_again(url: &str, origin: Option<&KubeconfigOrigin>) -> Result<Client> {
    let client = Client::from_origin(origin).await?.on_retry(output::retries());
    let found = client.server();
    ensure!(found == url, "this lab is of {url}, and its kubeconfig now leads to {found}");
    Ok(client)
}
