//! Pools, and the declarations that they come from.

use std::{collections::BTreeMap, sync::Arc};

use playpen_api::{
    Invalid,
    pool::{PoolSpec, PoolStatus},
};
use serde::{Deserialize, Serialize};

use super::{Kind, Meta, Pod, TemplateKey};

/// A set of interchangeable machines, or control planes.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Pool {
    pub name: String,
    pub kind: Kind,
    /// How many to keep ready.
    pub target: usize,
    /// The size, claimed ones included, below which it does not shrink yet.
    pub hold: usize,
    /// The most that it may have, claimed ones included.
    pub maximum: Option<usize>,
    /// A hash of everything that its pods are made from.
    pub template: String,
    /// What it changes of the flags.
    pub spec: Arc<PoolSpec>,
    /// `None` on one host.
    pub image: Option<String>,
    /// The pool as it was when it last made a ready pod, if its template has changed since.
    pub proven: Option<Arc<Pool>>,
}

impl Pool {
    pub fn is_built_in(&self) -> bool {
        self.name == self.kind.built_in_pool()
    }

    /// Itself, and what it was when it last worked: all that it makes pods from, the newest first.
    pub fn templates(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.proven.as_deref())
    }

    pub fn template_key(&self) -> TemplateKey {
        (self.name.clone(), self.template.clone())
    }

    /// Whether the pod was made for this pool, from any of its templates.
    pub fn has(&self, pod: &Pod) -> bool {
        self.name == pod.pool && self.kind == pod.kind
    }

    /// Whether the pod shows that this pool's present template works.
    pub fn is_proven_by(&self, pod: &Pod) -> bool {
        self.has(pod) && pod.template == self.template && pod.pinned.is_some()
    }
}

/// A `Pool` resource, or an entry of the pools file.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Declaration {
    pub meta: Meta,
    /// Grows with every change to the spec.
    pub generation: i64,
    pub spec: Result<PoolSpec, Invalid>,
    pub status: PoolStatus,
}

/// For each pool that has one, the last failure to start a pod.
pub(crate) type PoolFailures = BTreeMap<String, StartFailure>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StartFailure {
    pub reason: String,
    /// How many tries in a row have failed.
    pub tries: usize,
}

/// A pod to create.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct NewPod {
    pub name: String,
    pub pool: Pool,
    pub host_port: Option<u16>,
}
