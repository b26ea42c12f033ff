//! What Playpen's server and its callers say to each other, and how it is parsed. Nothing here does I/O, but to look up
//! a time zone.
//!
//! Start with [`AllocRequest`] and [`Allocation`], the two halves of the HTTP API. [`lab`] is the
//! hardware that a job asks for, [`claim`] what the operator stores, [`pool`] what an administrator declares, [`labels`] what the operator writes on pods, and
//! [`runner`] the settings that shape a machine.

pub mod administration;
pub mod claim;
pub mod console;
pub mod control_plane;
pub mod feed;
pub mod host;
mod invalid;
pub mod keyboard;
pub mod lab;
pub mod labels;
mod messages;
pub mod names;
pub mod oem;
pub mod pool;
pub mod runner;
pub mod snapshot;
pub mod text;
pub mod urls;
mod values;

pub use invalid::Invalid;
pub use messages::allocation::{
    Access, Allocation, ClaimInfo, ControlPlane, Endpoint, GuestNetwork, InternalHost, MachineInfo, PodInfo,
    Redfish, Vxlan, WireGuard,
};
pub use messages::cause::Cause;
pub use messages::identity::{IdentityRequest, IdentityToken};
pub use messages::ipmi::IpmiInfo;
pub use messages::overview::{Alloc, AllocList, Capacity, PoolCapacity};
pub use messages::request::{AllocRequest, DeallocRequest, RenewRequest, Renewal};
pub use values::byte_size::ByteSize;
pub use values::idempotency_key::IdempotencyKey;
pub use values::kinds::{Architecture, ResourceType};
pub use values::mac::{MacAddress, MacPrefix};
pub use values::quirk::Quirk;
pub use values::secret::Secret;
pub use values::time_span::TimeSpan;
pub use values::version::KubernetesVersion;
pub use values::wireguard::{PrivateKey, PublicKey};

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
