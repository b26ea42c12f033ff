//! The flags that shape a connection.

use std::path::PathBuf;

use clap::{Args, value_parser};
use playpen_api::Allocation;
use playpen_client::{ConnectOptions, Connection, EndpointOverride, PortMapping};

use super::claim::describe;
use crate::process::output::progress;

/// How to reach the machine.
#[derive(Args)]
#[command(next_help_heading = "Tunnel")]
pub struct Route {
    /// Where the machine is from here, as HOST, :PORT or HOST:PORT [default: as the server says]
    #[arg(long, value_name = "ADDRESS")]
    endpoint: Option<EndpointOverride>,
    /// A bound on packets in the tunnel [default: what the path takes]. The guests' links keep their own
    #[arg(long, value_name = "BYTES", value_parser = value_parser!(u16).range(mtus()))]
    mtu: Option<u16>,
}

fn mtus() -> std::ops::RangeInclusive<i64> {
    let (least, most) = ConnectOptions::MTUS.into_inner();
    least.into()..=most.into()
}

impl Route {
    pub fn is_set(&self) -> bool {
        self.endpoint.is_some() || self.mtu.is_some()
    }

    pub fn options(&self) -> ConnectOptions {
        let mut options = ConnectOptions::default();
        options.endpoint = self.endpoint.clone().unwrap_or_default();
        options.mtu = self.mtu;
        options
    }
}

#[derive(Args)]
#[command(next_help_heading = "Tunnel")]
#[allow(rustdoc::broken_intra_doc_links, reason = "these comments are the text of --help")]
pub struct Tunnel {
    #[command(flatten)]
    route: Route,
    /// Lead a TCP port out of the namespace: PORT, or [ADDRESS:]PORT[:HOST]:PORT. Repeatable
    ///
    /// With 8080:mirror.example:80, the command, the guest and the BMC reach that server at port 8080 of
    /// PLAYPEN_GATEWAY_IP. HOST is this host unless given.
    #[arg(long, value_name = "PORTS", value_delimiter = ',')]
    forward: Vec<PortMapping>,
    /// Lead a TCP port of this host into the namespace: PORT, or [ADDRESS:]PORT[:HOST]:PORT. Repeatable
    ///
    /// With 2222:guest:22, port 2222 of 127.0.0.1 is the guest's SSH. HOST is guest, bmc, a machine's NAME, NAME.NIC,
    /// bmc.NAME, an IP address or, unless given, the namespace itself. Port 0 takes a free one.
    #[arg(long, value_name = "PORTS", value_delimiter = ',')]
    publish: Vec<PortMapping>,
    /// Give the command, the guest and the BMC outbound access, with DNS at PLAYPEN_DNS_IP. Needs slirp4netns
    ///
    /// This host's loopback, link-local addresses and clouds' metadata services stay out of reach. --forward names an exception.
    #[arg(long)]
    egress: bool,
    /// Record each cable, for Wireshark. With lab.pcap, machine 1 goes in lab.1.pcap and its NIC 2 in lab.1-2.pcap
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
}

impl Tunnel {
    pub fn options(&self) -> ConnectOptions {
        let mut options = self.route.options();
        options.forward = self.forward.clone();
        options.publish = self.publish.clone();
        options.egress = self.egress;
        options.pcap = self.pcap.clone();
        options
    }
}

/// Says what a connection that was made with `options` leads to.
pub fn announce(
    options: &ConnectOptions,
    machines: &Allocation,
    control_plane: Option<&Allocation>,
    connection: &Connection,
) {
    for line in control_plane.into_iter().chain([machines]).flat_map(describe) {
        progress(format_args!("connected to {line}"));
    }
    for (address, PortMapping { to_host, to_port, .. }) in connection.forwarded().iter().zip(&options.forward)
    {
        progress(format_args!("port {} inside leads to port {to_port} of {to_host} outside", address.port()));
    }
    for (address, PortMapping { to_host, to_port, .. }) in connection.published().iter().zip(&options.publish)
    {
        progress(format_args!("{address} outside leads to port {to_port} of {to_host} inside"));
    }
}
