//! The other kind of runner: a Kubernetes control plane. Start at [`runner`].
//!
//! ```text
//!  holder ── TCP ──▶ relay ──▶ kube-apiserver ──▶ etcd
//!                                 ▲       └── webhooks, proxies ──▶ refused
//!        controller manager, scheduler
//! ```
//!
//! The four programs reach only loopback: on one host in a network namespace of their own, and in a pod because each
//! of their sockets is bound to it. If one ends, so does the runner: a claim must be lost, and not go on with a cluster
//! that half works.

mod addresses;
mod api;
mod bootstrap;
mod egress;
mod pki;
mod programs;
mod runner;
mod supervisor;
mod trial;

pub(crate) use self::programs::Programs;
pub(crate) use self::runner::run;
