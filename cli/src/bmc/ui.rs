//! `ui`.

use anyhow::Result;
use clap::Args;
use futures::future::OptionFuture;
use playpen_client::{LabHandle, ListenAddress, Page, Subject, rig::Rig};

use crate::{
    flags::ServerFlags,
    lab::{Outside, is_inside},
    process::{output, signals::Signals},
};

/// Serve a live page of a lab, and print its URL. With no lab, or with a server named, it shows the server's pools, queue and claims
///
/// The page has each machine's screen, keyboard, serial console, power, boot, media, faults and snapshots, the timeline
/// and the networks. Whoever has the URL on this host controls the lab. It ends with the lab, or at Ctrl-C.
#[derive(Args)]
#[command(mut_arg("key", |key| key.conflicts_with_all(["kubeconfig", "context"])))]
#[command(after_help = "Example:\n  playpen ui --key job-42 --listen 8080")]
pub struct Ui {
    /// A port, or an address of loopback with one [default: a free port of 127.0.0.1]
    #[arg(long, value_name = "ADDR")]
    listen: Option<ListenAddress>,
    #[command(flatten)]
    lab: Outside,
    #[command(flatten)]
    server: ServerFlags,
}

impl Ui {
    pub async fn run(self) -> Result<()> {
        let listener = self.listen.unwrap_or_default().listen().await?;
        let wants_server = self.server.is_named();
        let mut rig = if wants_server { None } else { self.lab.rig().await? };
        let subject = match &rig {
            Some(rig) => Subject::Lab(rig.handle()),
            None if is_inside() && !wants_server => {
                output::warn(
                    "this port is in the lab's namespace; for a browser outside, use `run --ui` or `ui --key`",
                );
                Subject::Lab(LabHandle::from_environment()?)
            }
            None => {
                let client = self.server.client().await?;
                client.capacity().await?;
                Subject::Server(client.on_retry(|_| {}))
            }
        };
        let mut signals = Signals::catch()?;
        let page = Page::serve(listener, subject)?;
        output::result(page.url())?;
        let reason = tokio::select! {
            _ = signals.next() => "`playpen ui` was stopped.".into(),
            Some(error) = OptionFuture::from(rig.as_mut().map(Rig::lost)) => {
                output::progress(&error);
                format!("The lab is gone: {error}.")
            }
        };
        page.close(&reason).await;
        Ok(())
    }
}
