//! Real boots on both architectures, judged by the guest's console.

#![allow(clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

mod faults;
mod firmware;
mod guest;
mod sources;
mod streams;

use std::path::PathBuf;

use axum::Router;
use playpen_api::Architecture;
use playpen_client::{BootSource, Reset};
use playpen_tests::{Claimed, LocalServer, Terminal, eventually, guest_media, when};
use tower_http::services::ServeDir;

/// Declares each test once for each architecture.
#[macro_export]
macro_rules! on_both {
    ($($test:ident),*) => {$(
        mod $test {
            #[tokio::test]
            async fn amd64() {
                super::$test(playpen_api::Architecture::Amd64).await;
            }

            #[tokio::test]
            async fn arm64() {
                super::$test(playpen_api::Architecture::Arm64).await;
            }
        }
    )*};
}

/// A machine of its own server, and what it can boot.
struct Rig {
    claimed: Claimed,
    media: PathBuf,
    server: LocalServer,
}

impl Rig {
    async fn new(architecture: Architecture, flags: &[&str]) -> Self {
        let (server, claimed) = LocalServer::lend(architecture, flags).await;
        Self { claimed, media: guest_media(architecture).await, server }
    }

    fn files(&self) -> Router {
        Router::new().fallback_service(ServeDir::new(&self.media))
    }

    async fn insert_iso(&self) {
        self.claimed.bmc().cd().insert_file(&self.media.join("boot.iso"), |_| {}).await.unwrap();
    }

    /// Cuts the power if it is on, and boots once from `source`.
    async fn boot(&self, source: BootSource) -> Terminal {
        self.claimed.bmc().boot_once(source).await.unwrap();
        self.claimed.bmc().reset(Reset::PowerCycle).await.unwrap();
        self.claimed.terminal().await
    }

    /// The quickest way to a shell.
    async fn boot_iso(&self) -> Terminal {
        self.claimed.boot_iso("0", &self.media).await
    }

    async fn turns_off(&self) {
        eventually("it is off", async || when(self.claimed.bmc().is_on().await.unwrap(), |is_on| !is_on))
            .await;
    }
}
