//! `doctor`.

mod check;
mod cluster;
mod host;
mod server;

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use playpen_api::Architecture;
use serde_json::json;

use self::{
    check::{Check, Verdict, all_pass},
    server::Wanted,
};
use crate::{
    flags::ServerFlags,
    process::{output::Output, signals::Signals},
};

/// Check this host and the server, and say how to mend what is wrong
///
/// It borrows a machine for a moment, to try the tunnel. The exit code is 1 if a check fails. What only
/// `run --local` and `serve` need is a warning when there is a server to borrow from.
#[derive(Args)]
#[command(after_help = "Examples:\n  playpen doctor\n  playpen doctor --local --arch arm64")]
pub struct Doctor {
    /// Check only this host, as for `run --local` and `serve` [default: if no server is configured]
    #[arg(long, conflicts_with_all = ["kubeconfig", "context", "pool"])]
    local: bool,
    /// The architecture of the machines [default: this host's; from a server, any that is ready]
    #[arg(long, visible_alias = "architecture")]
    arch: Option<Architecture>,
    /// The pool to borrow from
    #[arg(long)]
    pool: Option<String>,
    /// A bridge of this host that a lab is to be plugged into. It gets two ports for a moment. Repeatable
    #[arg(long, value_name = "NAME")]
    bridge: Vec<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    server: ServerFlags,
}

impl Doctor {
    pub async fn run(self) -> Result<ExitCode> {
        let checks = match Signals::catch()?.race(self.examine()).await {
            Ok(checks) => checks,
            Err(code) => return Ok(code),
        };
        self.output.print(json!(checks), Vec::from_iter(checks.iter().map(Check::line)).join("\n"))?;
        Ok(u8::from(checks.iter().any(|check| check.verdict == Verdict::Failed)).into())
    }

    async fn examine(&self) -> Vec<Check> {
        let is_local = self.local || (self.pool.is_none() && !self.server.is_configured());
        let mut checks = host::network();
        let can_connect = all_pass(&checks);
        checks.extend(host::bridges(&self.bridge).await);
        let architecture = self.arch.or(Architecture::host()).unwrap_or_default();
        checks.extend(
            host::machines(
                architecture,
                can_connect,
                if is_local { Verdict::Failed } else { Verdict::Warning },
            )
            .await,
        );
        if !is_local {
            let wanted = Wanted { arch: self.arch, pool: self.pool.clone() };
            checks.extend(server::examine(&self.server, &wanted, can_connect).await);
        } else if !self.local {
            checks.push(Check::new(
                "server",
                Verdict::Skipped,
                "none is configured; set KUBECONFIG to check one",
            ));
        }
        checks
    }
}
