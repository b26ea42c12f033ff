//! What decides the next boot: the [`setup`] with its [`bios`] settings and its [`boot_order`], and the [`plan`] that follows.

pub(super) mod bios;
pub(super) mod boot_order;
pub(super) mod plan;
pub(super) mod setup;
pub(super) mod static_address;
