//! Brings a control plane to the guests' link.

use std::net::IpAddr;

use http::Uri;
use kube::config::Kubeconfig;
use playpen_api::{Allocation, ControlPlane};

use super::{endpoint::EndpointOverride, mapping::PortMapping};
use crate::{Error, Result};

fn section(allocation: &Allocation) -> Result<&ControlPlane> {
    allocation
        .control_plane
        .as_ref()
        .ok_or_else(|| Error::Answer("it does not describe a control plane".into()))
}

/// The port that makes `guestAPIServerURL` answer.
pub(super) fn port(allocation: &Allocation, endpoint: &EndpointOverride) -> Result<PortMapping> {
    let text = &section(allocation)?.guest_api_server_url;
    let url = text.parse::<Uri>().ok();
    let address = url.as_ref().and_then(|url| url.host()?.parse::<IpAddr>().ok());
    Ok(PortMapping {
        address: Some(
            address.ok_or_else(|| Error::Answer(format!("{text:?} is not a URL on the guests' link")))?,
        ),
        port: url.and_then(|url| url.port_u16()).unwrap_or(443),
        to_host: endpoint.apply(&allocation.endpoint).0.to_owned(),
        to_port: allocation.endpoint.api_server_tcp_port,
    })
}

/// The administrator's kubeconfig, for use inside the namespace.
pub(super) fn kubeconfig(allocation: &Allocation) -> Result<String> {
    let plane = section(allocation)?;
    // The parser's message could repeat a part of the text, which holds a private key.
    let mut config = Kubeconfig::from_yaml(plane.kubeconfig.expose())
        .map_err(|_| Error::Answer("the control plane's kubeconfig is not one".into()))?;
    for cluster in config.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        cluster.server = Some(plane.guest_api_server_url.clone());
    }
    Ok(format!("{:#}\n", serde_json::json!(config)))
}
