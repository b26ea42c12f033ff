//! What the commands of a claim share: its key, and the store of private keys.

use std::fs::File;

use anyhow::{Context, Result};
use clap::Args;
use playpen_api::{Allocation, IdempotencyKey, PodInfo};
use playpen_client::{KeyStore, StoredKey};

use crate::flags::values::{self, variable};

#[derive(Args)]
pub struct Key {
    /// The claim's idempotency key: any text that is unique to the job
    #[arg(long, env = variable("PLAYPEN_KEY"), hide_env_values = true)]
    pub key: IdempotencyKey,
}

pub fn key_store() -> Result<KeyStore> {
    Ok(KeyStore::new(values::state_home()?.join("keys")))
}

pub fn lock(stored: &StoredKey) -> Result<File> {
    stored
        .lock()?
        .context("another `playpen run`, `up` or `connect` is using this key; a cable has one end here")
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
