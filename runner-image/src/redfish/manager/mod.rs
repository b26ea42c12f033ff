//! The `Manager`, which is in [`bmc`], and the services that it offers. Some show under the System too.

pub(super) mod bmc;
pub(super) mod certificates;
pub(super) mod log;
pub(super) mod media;
pub(super) mod tasks;
pub(super) mod updates;
