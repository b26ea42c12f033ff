//! What the BMC knows besides the machine's own state, whichever protocol asks: the [`controller`] itself and its
//! [`updates`], its [`accounts`], the [`faults`] and [`quirks`] that it has been given, and the [`health`] and
//! [`sensors`] that follow.

pub(crate) mod accounts;
pub(super) mod controller;
pub(super) mod faults;
pub(super) mod health;
pub(super) mod quirks;
pub(crate) mod sensors;
pub(super) mod updates;
