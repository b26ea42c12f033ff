//! What `hack/bench` tells the benchmark.

use std::{net::Ipv4Addr, path::PathBuf};

#[derive(clap::Args)]
pub struct AllocSettings {
    /// The cluster's state folder, as `hack/cluster exec client` sets it
    #[arg(long, env = "PLAYPEN_TEST_CLUSTER")]
    pub cluster: PathBuf,
    /// The chart to install
    #[arg(long)]
    pub chart: PathBuf,
    /// Its values
    #[arg(long)]
    pub values: PathBuf,
    /// The first address of a /16 that the cluster routes to this network namespace
    #[arg(long)]
    pub runner_network: Ipv4Addr,
}
