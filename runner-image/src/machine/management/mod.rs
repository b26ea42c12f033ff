//! What the BMC knows besides the machine's own state, whichever protocol asks: the [`controller`] itself and its
//! [`updates`], its [`accounts`], the [`faults`] and [`quirks`] that it has been given, and the [`health`] and
//! [`sensors`] that follow. It has a [`clock`], a [`watchdog`], [`tasks`] and a store of [`trust`] too.

pub(crate) mod accounts;
pub(super) mod clock;
pub(super) mod controller;
pub(super) mod faults;
pub(super) mod health;
pub(super) mod quirks;
pub(super) mod role;
pub(crate) mod sensors;
pub(super) mod tasks;
pub(super) mod trust;
pub(super) mod updates;
pub(super) mod version;
pub(super) mod watchdog;
