//! Where each part is on the PCI bus.
//!
//! Every slot is fixed for good, since guests name their devices by them: `enp0s1`, `by-path/pci-0000:00:02.0`. Boot
//! entries do too. Slots 3 and 5 are the board's.

use playpen_api::lab::MAX_NICS;
use playpen_api::runner::MAX_DISKS;

/// Each disk has a controller of its own.
pub(super) const DISKS: [u8; MAX_DISKS] = [2, 8, 9, 10, 11, 12, 13, 14];
pub(super) const NICS: [u8; MAX_NICS] = [1, 16, 17, 18, 19, 20, 21, 22];
pub(super) const CD_CONTROLLER: u8 = 4;
pub(super) const USB_CONTROLLER: u8 = 6;
