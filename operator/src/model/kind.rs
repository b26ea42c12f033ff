//! The two things that can be lent.

use std::fmt;

use playpen_api::{Architecture, KubernetesVersion, ResourceType};

/// What a pool's pods hold. A pool's name may come back with another kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Machine { architecture: Architecture },
    ControlPlane { architecture: Architecture, version: KubernetesVersion },
}

impl Kind {
    /// From the three fields that resources and labels spread it over. `None` if a control plane has no version.
    pub fn from_fields(
        resource_type: ResourceType,
        architecture: Architecture,
        version: Option<KubernetesVersion>,
    ) -> Option<Self> {
        match resource_type {
            ResourceType::ControlPlane => Some(Self::ControlPlane { architecture, version: version? }),
            _ => Some(Self::Machine { architecture }),
        }
    }

    pub fn to_fields(self) -> (ResourceType, Architecture, Option<KubernetesVersion>) {
        match self {
            Self::Machine { architecture } => (ResourceType::Runner, architecture, None),
            Self::ControlPlane { architecture, version } => {
                (ResourceType::ControlPlane, architecture, Some(version))
            }
        }
    }

    pub fn resource_type(self) -> ResourceType {
        self.to_fields().0
    }

    pub fn architecture(self) -> Architecture {
        self.to_fields().1
    }

    /// Whether it is what a request's `kubernetesVersion` asks for. Anything suits a request that has none.
    pub fn has_version(self, asked: Option<&str>) -> bool {
        asked.is_none_or(
            |asked| matches!(self, Self::ControlPlane { version, .. } if version.satisfies(asked)),
        )
    }

    /// The name of the pool that the flags define for it. It has no dots, as pods are named after it.
    pub fn built_in_pool(self) -> String {
        match self {
            Self::Machine { architecture } => format!("runner-{architecture}"),
            Self::ControlPlane { version, .. } => format!("control-plane-{version}").replace('.', "-"),
        }
    }
}

impl Default for Kind {
    fn default() -> Self {
        Self::Machine { architecture: Architecture::default() }
    }
}

/// For a message: `amd64 machine`.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Machine { architecture } => write!(f, "{architecture} machine"),
            Self::ControlPlane { version, .. } => write!(f, "{version} control plane"),
        }
    }
}
