//! What the runner keeps in its cluster, and that none of Kubernetes's own programs makes.

pub(super) mod addons;
pub(super) mod approval;
pub(super) mod bootstrap;
mod kinds;
pub(super) mod kubeadm;
pub(super) mod tokens;
pub(super) mod trial;
