//! The plain data that all other modules share, whichever backend it comes from.

mod claim;
mod event;
mod kind;
mod meta;
mod node;
mod pod;
mod pool;

pub(crate) use self::{
    claim::{Claim, ClaimSpec, Contents, NODE_GRACE, Need, loss},
    event::{Change, Event, JOBS_NOTE, Note},
    kind::Kind,
    meta::{Meta, after},
    node::Node,
    pod::{Availability, Owner, Pinned, Pod, PodState, PublicIdentity, TemplateKey},
    pool::{Declaration, NewPod, Pool, PoolFailures, StartFailure},
};
