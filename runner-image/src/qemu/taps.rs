//! The machine's ends of its cables. We open them, so that a QEMU which takes another's place can share them.
//!
//! They are closed while the machine is off, or frames would wait in them for the next boot.

use std::ffi::c_int;
use std::io;
use std::sync::Arc;

use playpen_netlink::{Device, Namespace};

use super::devices::tap_name;

/// More than a TAP queues. It bounds the reading of one that is being flooded.
const MAX_WAITING_FRAMES: usize = 4096;

/// One for each NIC.
#[derive(Clone)]
pub(super) struct Taps(Arc<[Device]>);

/// What a QEMU has set for each, as suits its guest's driver.
pub(super) struct Framing(Vec<c_int>);

impl Taps {
    pub fn open(namespace: &Namespace, count: usize) -> playpen_netlink::Result<Self> {
        (0..count).map(|nic| namespace.open_tap(&tap_name(nic))).collect::<Result<_, _>>().map(Self)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Device> {
        self.0.iter()
    }

    /// Drops the frames that are waiting. To a guest that is rewound they would come from its future.
    pub fn drain(&self) {
        for tap in self.iter() {
            (0..MAX_WAITING_FRAMES).find(|_| tap.read(&mut [0; 64]).is_err());
        }
    }

    pub fn framing(&self) -> io::Result<Framing> {
        self.iter().map(Device::header_size).collect::<Result<_, _>>().map(Framing)
    }

    /// Undoes what another QEMU has set since.
    pub fn reset_framing(&self, Framing(sizes): Framing) -> io::Result<()> {
        self.iter().zip(sizes).try_for_each(|(tap, size)| tap.reset_framing(size))
    }
}
