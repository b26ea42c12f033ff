//! A kubelet device plugin that offers `/dev/net/tun` and `/dev/kvm`, so that no runner's pod needs privilege.
//!
//! Start at [`run`]. The plugin opens neither device and holds no Kubernetes credentials: it tells the kubelet which
//! files the node has, and the container runtime makes them in each pod that asks.

mod grpc;
mod messages;
mod node;
mod offer;
mod service;
#[cfg(test)]
mod tests;

use std::{convert::Infallible, io, path::PathBuf};

use playpen_api::host::Device;

use crate::offer::Offer;

/// Where the plugin finds what it needs of its node.
#[derive(Debug, Clone)]
pub struct Folders {
    /// The kubelet's folder for device plugins, which holds `kubelet.sock`.
    pub plugins: PathBuf,
    /// The node's `/dev`.
    pub devices: PathBuf,
}

/// Why the plugin cannot go on. A kubelet that is away is no such reason.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Its socket cannot be made.
    #[error("cannot listen at {0:?}: {1}; --plugin-dir must be the kubelet's folder for device plugins")]
    Listen(PathBuf, io::Error),
    /// It cannot see the node's devices.
    #[error("cannot read {0:?}: {1}; --device-dir must be the node's /dev")]
    Devices(PathBuf, io::Error),
}

/// Offers each [`Device`] to the kubelet, and again to each kubelet that follows it, until it is dropped.
pub async fn run(folders: &Folders) -> Result<Infallible, Error> {
    std::fs::read_dir(&folders.devices).map_err(|cause| Error::Devices(folders.devices.clone(), cause))?;
    let offers = Device::ALL.map(|device| Box::pin(Offer::new(device, folders).keep_up()));
    futures::future::select_all(offers).await.0
}
