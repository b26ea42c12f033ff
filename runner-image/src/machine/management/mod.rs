//! What the BMC knows besides the machine's own state, whichever protocol asks: its [`accounts`], the [`faults`] that
//! have been injected, and the [`health`] that follows.

pub(crate) mod accounts;
pub(super) mod faults;
pub(super) mod health;
