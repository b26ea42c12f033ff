//! The other kind of runner: a Kubernetes control plane. Start at [`runner`].
//!
//! ```text
//!  holder ── TCP ──▶ relay ──┬─▶ kube-apiserver ──▶ etcd
//!    ▲                       │      ▲       └── webhooks, kubelets ──▶ egress ──┐
//!    │                       │   controller manager, scheduler                  │
//!    │                       └─▶ holder/: settings, tokens, logs, snapshots     │
//!    └───────────────────────────────── dials ◀─────────────────────────────────┘
//! ```
//!
//! The four programs reach only loopback: on one host in a network namespace of their own, and in a pod because each
//! of their sockets is bound to it. If one ends, so does the runner: a claim must be lost, and not go on with a cluster
//! that half works. [`cluster`] owns them, and [`objects`] is what the runner keeps in the cluster.

mod addresses;
mod api;
mod cluster;
mod destination;
mod egress;
mod etcd;
mod holder;
mod logs;
mod objects;
mod pki;
mod programs;
mod runner;
mod supervisor;

pub(crate) use self::programs::Programs;
pub(crate) use self::runner::run;
