//! A kubelet device plugin that offers `/dev/net/tun` and `/dev/kvm`, so that no runner's pod needs privilege.
//!
//! Start at [`run`]. The plugin opens neither device and holds no Kubernetes credentials: it tells the kubelet which
//! files the node has, and the container runtime makes them in each pod that asks.

mod error;
mod grpc;
mod messages;
mod node;
mod offer;
mod service;
#[cfg(test)]
mod tests;

pub use self::{
    error::Error,
    offer::{Folders, run},
};
