//! The `Pool` resource: a set of interchangeable machines or control planes, as an administrator declares it.
//!
//! What a spec leaves out comes from the operator's flags. [`PoolSpec::read`] and [`read_file`] are the ways in:
//! they refuse what they do not know, and name the field.

mod autoscaling;
mod reading;
mod rules;
mod schedule;
mod spec;
#[cfg(test)]
mod tests;
mod validation;

pub use self::{
    autoscaling::{Autoscaling, GitHub},
    reading::read_file,
    schedule::{LocalTime, Repeat, Schedule},
    spec::{Audience, Disk, Kvm, KvmSource, MAX_WARM, Machine, Placement, Pool, PoolSpec, PoolStatus},
    validation::NOT_A_LABEL,
};
