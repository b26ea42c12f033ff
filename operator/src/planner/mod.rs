//! Decides what the reconciler should do. It is a plain function of its inputs, the time included.

mod claims;
mod contention;
mod defects;
mod host_ports;
mod plan;
mod pools;
mod share;
#[cfg(test)]
mod tests;

pub(crate) use self::plan::{Action, Inputs, Plan, Retirement};

pub(crate) fn plan(inputs: &Inputs<'_>) -> Plan {
    let mut plan = Plan::default();
    claims::plan(inputs, &mut plan);
    pools::plan(inputs, &mut plan);
    plan
}
