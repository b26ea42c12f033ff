//! Boots that really fail, and what Playpen then says and keeps.

#![allow(clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

mod artifacts;
mod diagnoses;
mod typing;

use std::path::PathBuf;

use playpen_api::Architecture;
use playpen_tests::{Claimed, LocalServer, eventually, guest_media, when};
use serde_json::Value;

/// A machine of its own server, and what it can boot.
struct Rig {
    claimed: Claimed,
    media: PathBuf,
    _server: LocalServer,
}

impl Rig {
    async fn new(architecture: Architecture) -> Self {
        let (server, claimed) = LocalServer::lend(architecture, &[]).await;
        Self { claimed, media: guest_media(architecture).await, _server: server }
    }

    async fn run(&self, script: &str) -> String {
        self.claimed.script(script).await.success()
    }

    /// With these arguments of `playpen boot`.
    async fn boot(&self, arguments: &str) {
        self.run(&format!("playpen power off; playpen boot {arguments}; playpen power on")).await;
    }

    async fn why(&self) -> Value {
        self.claimed.script("playpen why -o json").await.json()
    }

    /// Waits for a diagnosis. The first must have this cause, and each of these words.
    async fn says(&self, cause: &str, words: &[&str]) {
        let found =
            eventually("there is a diagnosis", async || when(self.why().await, |found| found[0].is_object()))
                .await;
        let message = found[0]["message"].as_str().unwrap();
        assert!(found[0]["cause"] == cause && words.iter().all(|word| message.contains(word)), "{found:#}");
    }
}
