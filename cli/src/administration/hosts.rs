//! `hosts`.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use playpen_client::{DrainOptions, Drained, Host};
use serde_json::json;

use crate::{
    flags::{ServerFlags, values},
    process::output::{self, Output, table, time_left},
};

const DRAIN_TIMEOUT: Duration = Duration::from_secs(60 * 60);

/// Look after the nodes of a cluster that machines run on, with your own rights
#[derive(Args)]
#[command(after_help = "Example:\n  playpen hosts drain node7 && playpen hosts remove node7")]
pub struct Hosts {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    server: ServerFlags,
}

#[derive(Args)]
struct Named {
    /// The node's name
    host: String,
}

#[derive(Subcommand)]
enum Action {
    /// Show each host's architecture, address, health and machines
    #[command(after_help = "Example:\n  playpen hosts list -o json | jq '.[].claimed'")]
    List(Output),
    /// Stop placing and handing out machines there. Claims and other workloads go on
    #[command(after_help = "Example:\n  playpen hosts cordon node7")]
    Cordon(Named),
    /// Undo `cordon` or `drain`
    #[command(after_help = "Example:\n  playpen hosts uncordon node7")]
    Uncordon(Named),
    Drain(Drain),
    /// Delete a host's Node, unless it has a live claim
    #[command(after_help = "Example:\n  playpen hosts remove node7")]
    Remove(Named),
    Invite(Invite),
}

/// Cordon a host, move its idle machines, and wait for its claims to end. It fails if any is left
#[derive(Args)]
#[command(after_help = "Example:\n  playpen hosts drain node7 --timeout 20m --force")]
struct Drain {
    #[command(flatten)]
    named: Named,
    /// How long to wait [default: 1h; with --force, 0]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    timeout: Option<Duration>,
    /// Then end the claims that are left. Their holders get a 410 that says why
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    output: Output,
}

/// Make a bootstrap token, and print the command that joins a new host with it
#[derive(Args)]
#[command(after_help = "Example:\n  playpen hosts invite --ttl 1d", args_conflicts_with_subcommands = true)]
struct Invite {
    #[command(subcommand)]
    action: Option<InviteAction>,
    /// How long it lasts: at most 7d
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = values::duration)]
    ttl: Duration,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum InviteAction {
    /// Show the invites, without their secrets
    #[command(after_help = "Example:\n  playpen hosts invite list")]
    List(Output),
    /// Make an invite stop working. Hosts that have joined with it stay
    #[command(after_help = "Example:\n  playpen hosts invite revoke k3x9ab")]
    Revoke {
        /// The part of its token before the dot
        id: String,
    },
}

impl Hosts {
    pub async fn run(self) -> Result<()> {
        let hosts = self.server.client().await?.hosts().await?;
        match self.action {
            Action::List(output) => {
                let all = hosts.list().await?;
                let header = ["HOST", "ARCHITECTURE", "ADDRESS", "HEALTH", "IDLE", "CLAIMED"];
                output.print(json!(all), table(header, all.iter().map(row)))?;
            }
            Action::Cordon(Named { host }) => hosts.cordon(&host).await?,
            Action::Uncordon(Named { host }) => {
                if !hosts.uncordon(&host).await? {
                    output::warn(format_args!("{host} gets no machine until `kubectl uncordon {host}` too"));
                }
            }
            Action::Drain(drain) => drain.run(&hosts).await?,
            Action::Remove(Named { host }) => {
                hosts.remove(&host).await?;
                output::progress(format_args!(
                    "removed {host}; run `kubeadm reset` there, or its kubelet rejoins when it restarts"
                ));
            }
            Action::Invite(invite) => invite.run(&hosts).await?,
        }
        Ok(())
    }
}

fn row(host: &Host) -> [String; 6] {
    let states = [
        (host.ready, "Ready"),
        (!host.ready, "NotReady"),
        (host.cordoned, "Cordoned"),
        (host.unschedulable, "SchedulingDisabled"),
    ];
    let states = states.into_iter().filter(|(holds, _)| *holds).map(|(_, state)| state.to_owned());
    let health = Vec::from_iter(states.chain(host.problems.iter().cloned())).join(",");
    let address = host.address.clone().unwrap_or("none".into());
    [
        host.name.clone(),
        host.architecture.clone(),
        address,
        health,
        host.idle.to_string(),
        host.claimed.to_string(),
    ]
}

impl Drain {
    async fn run(self, hosts: &playpen_client::Hosts) -> Result<()> {
        let host = &self.named.host;
        let mut options = DrainOptions::default();
        let waiting = output::Waiting::default();
        options.timeout = self.timeout.unwrap_or(if self.force { Duration::ZERO } else { DRAIN_TIMEOUT });
        options.force = self.force;
        let drained = hosts
            .drain(host, &options, |so_far| waiting.on(format!("{} claim(s) on {host}", so_far.remaining)))
            .await?;
        let Drained { moved, finished, forced, remaining, .. } = drained;
        let counts = format!(
            "{moved} idle machine(s) moved; claims: {finished} finished, {forced} forced, {remaining} left"
        );
        self.output.print(json!(drained), counts)?;
        ensure!(
            remaining == 0,
            "{host} is cordoned but still has claims; drain it again, with --force to end them"
        );
        Ok(())
    }
}

impl Invite {
    async fn run(self, hosts: &playpen_client::Hosts) -> Result<()> {
        match self.action {
            None => {
                let (invite, command) = hosts.invite(self.ttl).await?;
                let left = time_left(invite.expires_at);
                output::progress(format_args!(
                    "invite {} lasts {left}; run this as root on the new host:",
                    invite.id
                ));
                let mut data = json!(invite);
                data["command"] = json!(command);
                self.output.print_secret(data, command.expose().into())
            }
            Some(InviteAction::List(output)) => {
                let all = hosts.invites().await?;
                let rows = all.iter().map(|invite| [invite.id.clone(), time_left(invite.expires_at)]);
                output.print(json!(all), table(["INVITE", "EXPIRES IN"], rows))
            }
            Some(InviteAction::Revoke { id }) => Ok(hosts.revoke_invite(&id).await?),
        }
    }
}
