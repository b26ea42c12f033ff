//! The `ComputerSystem`, which is in [`computer_system`], and its parts.

pub(super) mod bios;
pub(super) mod boot;
pub(super) mod boot_options;
pub(super) mod computer_system;
pub(super) mod faults;
pub(super) mod feed;
pub(super) mod inventory;
pub(super) mod nic;
pub(super) mod peripherals;
pub(super) mod secure_boot;
pub(super) mod serial;
pub(super) mod snapshots;
pub(super) mod storage;
pub(super) mod volumes;
