//! The labs that are up on this host, for `status`.

use anyhow::Result;
use playpen_api::IdempotencyKey;
use playpen_client::rig::RigFolder;
use serde::Serialize;

use super::record::{Record, Server, parent_folder};

#[derive(Serialize)]
pub struct Listing {
    key: IdempotencyKey,
    /// `up`, `starting`, or `disconnected` while it has no holder.
    state: &'static str,
    machines: Vec<String>,
    /// Its URL, or `local`.
    server: String,
    /// The file in which its daemons say what has happened.
    log: String,
}

impl Listing {
    pub const HEADER: [&str; 4] = ["LAB", "STATE", "MACHINES", "SERVER"];

    /// In the order of their keys. A user with no home has none.
    pub async fn all() -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for folder in parent_folder().iter().flat_map(|parent| RigFolder::all(parent)) {
            let Ok(Some(record)) = folder.record::<Record>() else { continue };
            let state = match (folder.holder().is_alive().await?, folder.allocation()?) {
                (true, Some(_)) => "up",
                (true, None) => "starting",
                (false, _) => "disconnected",
            };
            let machines = record.options()?.machine_names();
            let server = if let Server::Shared { url, .. } = record.server { url } else { "local".into() };
            all.push(Self {
                key: record.key,
                state,
                machines,
                server,
                log: folder.log().display().to_string(),
            });
        }
        all.sort_by_cached_key(|lab| lab.row());
        Ok(all)
    }

    pub fn row(&self) -> [String; 4] {
        [self.key.expose().into(), self.state.into(), self.machines.join(" "), self.server.clone()]
    }
}
