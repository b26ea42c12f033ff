//! What can be borrowed.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Invalid;

/// Drops what people vary when they type a name: case, space around it, hyphens and underscores.
fn fold(text: &str) -> String {
    text.trim().to_ascii_lowercase().replace(['-', '_'], "")
}

/// A machine's processor architecture.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    /// x86-64.
    #[default]
    Amd64,
    /// 64-bit Arm.
    Arm64,
}

impl Architecture {
    /// Every architecture.
    pub const ALL: [Self; 2] = [Self::Amd64, Self::Arm64];

    /// The architecture that this program runs on, if machines can have it.
    pub fn host() -> Option<Self> {
        std::env::consts::ARCH.parse().ok()
    }

    /// The name that Kubernetes and the API use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }
}

impl FromStr for Architecture {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match fold(text).as_str() {
            "amd64" | "x8664" => Ok(Self::Amd64),
            "arm64" | "aarch64" => Ok(Self::Arm64),
            _ => Err(Invalid::new(format!("{} is unknown; use amd64 or arm64", Invalid::quote(text)))),
        }
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// The kind of thing that a claim holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum ResourceType {
    /// A machine with a BMC.
    #[default]
    Runner,
    /// A Kubernetes control plane.
    ControlPlane,
}

impl FromStr for ResourceType {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match fold(text).as_str() {
            "runner" => Ok(Self::Runner),
            "controlplane" => Ok(Self::ControlPlane),
            _ => {
                Err(Invalid::new(format!("{} is unknown; use runner or controlPlane", Invalid::quote(text))))
            }
        }
    }
}

impl fmt::Display for ResourceType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Runner => "runner",
            Self::ControlPlane => "controlPlane",
        })
    }
}
