//! Runners, as the operator starts them and calls them. That is the same on both backends.

mod client;
mod control;
mod spec;

pub(crate) use self::{client::RunnerClient, control::RunnerControl, spec::RunnerSpecs};
