//! The operator's settings. Errors name the flag of the same meaning.

mod kubernetes;
mod local;
mod shared;

pub use self::{
    kubernetes::KubernetesConfig,
    local::LocalConfig,
    shared::{Config, ControlPlaneConfig},
};
