//! Bad habits of real BMCs, which a machine's can be given.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Invalid;

/// A habit of some real BMCs that has broken a provisioner.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Quirk {
    /// For 5 s after a power action, the BMC reports the state from before it.
    SlowPower,
    /// Turning on a machine that is on is refused, and so is any other power action on one that is off.
    StrictPower,
    /// A PATCH without If-Match is refused.
    EtagRequired,
    /// Each protocol has room for 4 sessions, and refuses a further login.
    FewSessions,
    /// A one-time boot override reads back, but is lost at the next power action.
    ForgetsOnce,
    /// A lasting boot override is refused.
    NoContinuous,
    /// For 15 s after a boot has begun, changes to the boot and BIOS settings are refused.
    BusyDuringPost,
    /// A drive that is full refuses an insert, and one that is empty an eject.
    MediaNeedsEject,
    /// An insert without TransferProtocolType is refused.
    MediaNeedsProtocol,
    /// Some values that are not Redfish's are taken for those that were meant.
    Lenient,
}

impl Quirk {
    /// Each with its name.
    pub const NAMES: [(&str, Self); 10] = [
        ("slow-power", Self::SlowPower),
        ("strict-power", Self::StrictPower),
        ("etag-required", Self::EtagRequired),
        ("few-sessions", Self::FewSessions),
        ("forgets-once", Self::ForgetsOnce),
        ("no-continuous", Self::NoContinuous),
        ("busy-during-post", Self::BusyDuringPost),
        ("media-needs-eject", Self::MediaNeedsEject),
        ("media-needs-protocol", Self::MediaNeedsProtocol),
        ("lenient", Self::Lenient),
    ];
}

impl FromStr for Quirk {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        crate::text::choose(&text.trim().replace(['_', ' '], "-"), &Self::NAMES)
    }
}

impl fmt::Display for Quirk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize].0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quirk_has_one_name_everywhere() {
        for (name, quirk) in Quirk::NAMES {
            assert_eq!((serde_json::json!(quirk), quirk.to_string()), (name.into(), name.into()));
            assert_eq!(name.to_uppercase().replace('-', "_").parse(), Ok(quirk));
        }
    }
}
