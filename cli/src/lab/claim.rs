//! What the commands of a claim share: its key, the choice of machines, and the store of private keys.

use std::fs::File;

use anyhow::{Context, Result};
use clap::Args;
use playpen_api::{Allocation, Architecture, IdempotencyKey, PodInfo, runner::MAX_MEMBERS};
use playpen_client::{KeyStore, StoredKey};

use crate::flags::values::{self, variable};

#[derive(Args)]
pub struct Key {
    /// The claim's idempotency key: any text that is unique to the job
    #[arg(long, env = variable("PLAYPEN_KEY"), hide_env_values = true)]
    pub key: IdempotencyKey,
}

/// Which machine to ask for.
#[derive(Args)]
pub struct Choice {
    /// amd64 or arm64 [default: amd64; for `run --local`, this host's]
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

/// One line for each thing that was claimed.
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
