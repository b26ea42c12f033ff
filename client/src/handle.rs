//! A way to a lab's BMCs that a task can own.

use std::sync::Arc;

use futures::future::join_all;
use playpen_api::{Allocation, oem::Diagnosis};
use playpen_netlink::Namespace;

use crate::{
    Bmc, Result, Snapshots,
    answer::{machine_names, of_environment},
    snapshots::BRIDGES_VARIABLE,
};

/// It reaches a lab's BMCs for as long as the lab's connection lasts, in this process or another.
#[derive(Debug, Clone)]
pub struct LabHandle {
    pub(crate) allocation: Arc<Allocation>,
    /// `None` if this process is inside.
    namespace: Option<Arc<Namespace>>,
    bridges: String,
}

impl LabHandle {
    pub(crate) fn new(allocation: &Allocation, namespace: &Arc<Namespace>, bridges: &str) -> Self {
        Self {
            allocation: allocation.clone().into(),
            namespace: Some(Arc::clone(namespace)),
            bridges: bridges.into(),
        }
    }

    /// For a process that was started in a lab's namespace, as by `playpen run`.
    pub fn from_environment() -> Result<Self> {
        let bridges = std::env::var(BRIDGES_VARIABLE).unwrap_or_default();
        Ok(Self { allocation: of_environment()?.into(), namespace: None, bridges })
    }

    /// In the order of the answer.
    pub fn machine_names(&self) -> Vec<String> {
        machine_names(&self.allocation)
    }

    /// The BMC of a machine, by its name or counting from 0.
    pub fn bmc(&self, machine: impl ToString) -> Result<Bmc<'_>> {
        Bmc::named(&self.allocation, &machine.to_string(), self.namespace.as_deref())
    }

    /// The snapshots of all its machines.
    pub fn snapshots(&self) -> Result<Snapshots<'_>> {
        Snapshots::new(&self.allocation, self.namespace.as_deref(), &self.bridges)
    }

    /// [That](Bmc::diagnosis) of each machine, with its name.
    pub async fn diagnoses(&self) -> Vec<(String, Result<Option<Diagnosis>>)> {
        let ask = async |(index, name)| (name, async { self.bmc(index)?.diagnosis().await }.await);
        join_all(self.machine_names().into_iter().enumerate().map(ask)).await
    }
}
