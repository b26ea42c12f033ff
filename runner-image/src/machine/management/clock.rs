//! The BMC's clock, which its user may set. The guest's is another.

use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// It begins as the host's, in UTC.
#[derive(Debug, Default)]
pub(crate) struct Clock(Mutex<Setting>);

/// How it differs from the host's.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(in crate::machine) struct Setting {
    ahead: SignedDuration,
    zone_seconds: i32,
}

impl Clock {
    /// What IPMI's 32 bits of seconds can tell.
    pub const LATEST: Timestamp = Timestamp::constant(u32::MAX as i64, 0);

    pub fn now(&self) -> Timestamp {
        let now = Timestamp::now().checked_add(self.0.lock().ahead).unwrap_or(Self::LATEST);
        now.clamp(Timestamp::UNIX_EPOCH, Self::LATEST)
    }

    /// It differs after each time that it has been set.
    pub fn revision(&self) -> u64 {
        self.0.lock().ahead.as_nanos() as u64
    }

    /// The one in which it shows its time.
    pub fn zone(&self) -> Offset {
        Offset::from_seconds(self.0.lock().zone_seconds).unwrap_or(Offset::UTC)
    }

    pub(in crate::machine) fn set(&self, time: Option<Timestamp>, zone: Option<Offset>) {
        let mut setting = self.0.lock();
        setting.ahead = time.map_or(setting.ahead, |time| time.duration_since(Timestamp::now()));
        setting.zone_seconds = zone.map_or(setting.zone_seconds, Offset::seconds);
    }

    pub(in crate::machine) fn save(&self) -> Setting {
        *self.0.lock()
    }

    pub(in crate::machine) fn restore(&self, saved: Setting) {
        *self.0.lock() = saved;
    }
}
