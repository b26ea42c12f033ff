//! Makes the model of a machine real, with QEMU and swtpm.
//!
//! Start at [`driver`], which the model's supervisor calls. [`mod@warm_up`] does all that is slow before any claim.
//! For each boot it edits the [`uefi`] variables, and then starts a new [`instance`] of QEMU, whose [`arguments`] and
//! [`devices`] derive from the hardware. Its disks are served by [`nbd`], and [`snapshot`] saves and loads it.

mod arguments;
mod devices;
mod driver;
mod environment;
mod error;
mod hotplug;
mod in_band;
mod input;
mod instance;
mod medium;
mod migration;
mod nbd;
mod qmp;
mod screen;
mod slots;
mod snapshot;
mod spawn;
mod storage;
mod taps;
mod tpm;
mod uefi;
mod version;
mod warm_up;

pub(crate) use self::devices::tap_name;
pub(crate) use self::driver::Qemu;
pub(crate) use self::environment::Environment;
pub(crate) use self::error::QemuError;
pub(crate) use self::warm_up::{WarmHost, warm_up};
