//! A claim's life after alloc. Start at [`HeldClaim`].

mod attempt;
mod held;
mod keys;
mod lease;
mod status;

pub(crate) use self::{
    attempt::Attempt,
    held::{DEFAULT_LEASE, seconds},
};
pub use self::{
    held::HeldClaim,
    keys::{KeyStore, StoredKey},
    status::KeyStatus,
};
