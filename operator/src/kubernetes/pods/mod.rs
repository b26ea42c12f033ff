//! What runners' pods are made of, and why one finds no node.

mod devices;
pub(super) mod template;
pub(super) mod unschedulable;
