//! What Playpen's server and its callers say to each other, and how it is parsed. Nothing here does I/O, but to look up
//! a time zone.
//!
//! Start with [`AllocRequest`] and [`Allocation`], the two halves of the HTTP API. [`lab`] is the
//! hardware that a job asks for, [`claim`] what the operator stores, [`pool`] what an administrator declares, [`labels`] what the operator writes on pods, and
//! [`runner`] the settings that shape a machine.

pub mod administration;
mod allocation;
mod body;
mod byte_size;
mod cause;
pub mod claim;
pub mod console;
pub mod control_plane;
pub mod feed;
pub mod host;
mod idempotency_key;
mod identity;
mod invalid;
mod ipmi;
pub mod keyboard;
mod kinds;
pub mod lab;
pub mod labels;
mod mac;
pub mod names;
pub mod oem;
mod overview;
pub mod pool;
mod quirk;
mod request;
pub mod runner;
mod secret;
pub mod snapshot;
pub mod text;
mod time_span;
pub mod urls;
mod version;
mod wireguard;

pub use allocation::{
    Access, Allocation, ClaimInfo, ControlPlane, Endpoint, GuestNetwork, InternalHost, MachineInfo, PodInfo,
    Redfish, Vxlan, WireGuard,
};
pub use byte_size::ByteSize;
pub use cause::Cause;
pub use idempotency_key::IdempotencyKey;
pub use identity::{IdentityRequest, IdentityToken};
pub use invalid::Invalid;
pub use ipmi::IpmiInfo;
pub use kinds::{Architecture, ResourceType};
pub use mac::{MacAddress, MacPrefix};
pub use overview::{Alloc, AllocList, Capacity, PoolCapacity};
pub use quirk::Quirk;
pub use request::{AllocRequest, DeallocRequest, RenewRequest, Renewal};
pub use secret::Secret;
pub use time_span::TimeSpan;
pub use version::KubernetesVersion;
pub use wireguard::{PrivateKey, PublicKey};

/// The API group of the HTTP API.
pub const GROUP: &str = "playpen.unbounded-cloud.io";

/// The API group of the `Claim` and `Pool` resources.
pub const FLEET_GROUP: &str = "fleet.playpen.unbounded-cloud.io";

/// The version of the HTTP API.
pub const VERSION: &str = "v1alpha1";

/// The path under which the API is served.
pub const BASE_PATH: &str = "/apis/playpen.unbounded-cloud.io/v1alpha1";

/// The header that carries an [`IdempotencyKey`]. It wins over the body's key.
pub const IDEMPOTENCY_KEY_HEADER: &str = "idempotency-key";

/// The largest request body that the API reads.
pub const MAX_BODY_BYTES: usize = 64 * 1024;

/// The name server in a client's namespace, if that has a way out. The BMC asks there too.
///
/// It is from the range for benchmarks, so it hides no real host.
pub const EGRESS_DNS: std::net::Ipv4Addr = std::net::Ipv4Addr::new(198, 19, 254, 3);

/// Implements serde's traits through `Display` and `FromStr`, so that JSON is checked like any other text.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl schemars::JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                String::json_schema(generator)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(deserializer)?
                    .parse()
                    .map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;
