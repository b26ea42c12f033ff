//! `tokens`.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use playpen_api::administration::{Token, TokenRequest};
use serde_json::json;

use crate::{
    flags::{ServerFlags, values},
    process::output::{self, Output, table, time_left},
};

/// Make, list and revoke expiring credentials for CI, with your own rights
#[derive(Args)]
#[command(after_help = "Example:\n  playpen tokens create ci --pool runner-amd64 >ci.kubeconfig")]
pub struct Tokens {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    server: ServerFlags,
}

#[derive(Subcommand)]
enum Action {
    /// Make a token, and print a kubeconfig that holds it. It is shown only this once
    #[command(after_help = "Example:\n  playpen tokens create ci --pool small --ttl 90d >ci.kubeconfig")]
    Create {
        /// What it is listed and revoked by
        name: String,
        /// A pool that it may claim from. Repeat it for more
        #[arg(long = "pool", value_name = "POOL", required = true, value_delimiter = ',')]
        pools: Vec<String>,
        /// How long it lasts: at most a year, and on Kubernetes at least 10m
        #[arg(long, value_name = "TIME", default_value = "30d", value_parser = values::lifetime)]
        ttl: u32,
        /// The server's URL as CI reaches it [default: as in your kubeconfig]
        #[arg(long, value_name = "URL")]
        server_url: Option<String>,
    },
    /// Show the tokens, without their secrets
    #[command(after_help = "Example:\n  playpen tokens list")]
    List(Output),
    /// Make a token stop working, end its open requests, and release its claims
    #[command(after_help = "Example:\n  playpen tokens revoke ci")]
    Revoke {
        /// The token's name
        name: String,
    },
}

impl Tokens {
    pub async fn run(self) -> Result<()> {
        let tokens = self.server.client().await?.tokens().await?;
        match self.action {
            Action::Create { name, pools, ttl, server_url } => {
                ensure!(
                    server_url.iter().all(|url| url.to_ascii_lowercase().starts_with("https://")),
                    "--server-url must begin with https://"
                );
                let made = tokens.create(&TokenRequest::new(name, pools, ttl)?).await?;
                let Token { name, user, expires_at, .. } = &made.token;
                output::progress(format_args!("token {name} is the user {user} until {expires_at}"));
                output::secret(tokens.kubeconfig(&made, server_url.as_deref()).expose())
            }
            Action::List(output) => {
                let all = tokens.list().await?;
                let row = |token: &Token| {
                    [
                        token.name.clone(),
                        token.pools.join(","),
                        time_left(Some(token.expires_at)),
                        token.user.clone(),
                    ]
                };
                output.print(json!(all), table(["TOKEN", "POOLS", "EXPIRES IN", "USER"], all.iter().map(row)))
            }
            Action::Revoke { name } => Ok(tokens.revoke(&name).await?),
        }
    }
}
