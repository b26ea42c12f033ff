//! A way to a lab's BMCs that a task can own.

use std::sync::Arc;

use futures::future::join_all;
use playpen_api::{Allocation, oem::Diagnosis};
use playpen_netlink::Namespace;

use crate::{
    Bmc, ControlPlaneApi, Error, Result, Snapshots,
    answer::{machine_names, of_environment},
    connection::environment::Briefing,
    control_plane::KUBECONFIG_VARIABLE,
};

/// It reaches a lab's BMCs for as long as the lab's connection lasts, in this process or another.
#[derive(Debug, Clone)]
pub struct LabHandle {
    pub(crate) allocation: Arc<Allocation>,
    /// `None` if this process is inside.
    namespace: Option<Arc<Namespace>>,
    briefing: Briefing,
}

impl LabHandle {
    pub(crate) fn new(allocation: &Allocation, namespace: &Arc<Namespace>, briefing: &Briefing) -> Self {
        Self {
            allocation: allocation.clone().into(),
            namespace: Some(Arc::clone(namespace)),
            briefing: briefing.clone(),
        }
    }

    /// For a process that was started in a lab's namespace, as by `playpen run`.
    pub fn from_environment() -> Result<Self> {
        Ok(Self {
            allocation: of_environment()?.into(),
            namespace: None,
            briefing: Briefing::of_environment(),
        })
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
        Snapshots::new(&self.allocation, self.namespace.as_deref(), &self.briefing)
    }

    /// It fails if the lab has none.
    pub fn control_plane(&self) -> Result<ControlPlaneApi<'_>> {
        match self.briefing.get(KUBECONFIG_VARIABLE) {
            "" => {
                Err(Error::Option("this lab has no control plane; ask for one with --control-plane".into()))
            }
            path => ControlPlaneApi::inside(path, self.namespace.as_deref())?.ok_or(Error::NoControlPlaneApi),
        }
    }

    /// [That](Bmc::diagnosis) of each machine, with its name.
    pub async fn diagnoses(&self) -> Vec<(String, Result<Option<Diagnosis>>)> {
        let ask = async |(index, name)| (name, async { self.bmc(index)?.diagnosis().await }.await);
        join_all(self.machine_names().into_iter().enumerate().map(ask)).await
    }
}
