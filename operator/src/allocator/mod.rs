//! Alloc, renew and dealloc. Every replica serves them all. Start at `alloc.rs`.
//!
//! A request may be dropped at any await, as it is when its caller hangs up. That is a crash like any
//! other: a repeat of the request finishes the work, or the reconciler undoes it.

mod alloc;
mod binding;
mod leases;
mod limits;
mod refusals;
mod request;

#[cfg(test)]
pub(crate) use self::limits::PENDING_GRACE;
pub(crate) use self::{
    alloc::{Allocator, MayHold},
    leases::Leases,
    limits::{Lifetimes, MAX_HOLD, check_size},
    request::{AdmittedAlloc, AdmittedLab, NewClaim},
};
