//! What one runner is told to make.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{
    spec::{MachineSpec, NicSpec},
    validation,
    values::NicModel,
};
use crate::{Architecture, Invalid, MacAddress, runner::RunnerSettings};

/// What one runner is to make.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MachinePlan {
    /// No other machine of the lab has it.
    pub name: String,
    /// The index of the entry of `machines` that it comes from.
    pub entry: usize,
    /// That entry as it is for this one machine, without its name, its count and its NICs.
    pub spec: MachineSpec,
    /// Its NICs.
    pub nics: Vec<NicPlan>,
    /// The network on which its BMC is a host, and its address there.
    pub bmc: Option<(String, IpNet)>,
}

/// One NIC of a [`MachinePlan`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NicPlan {
    /// The name of its network.
    pub network: String,
    /// `None` for its pool's.
    pub model: Option<NicModel>,
    /// `None` for a random one.
    pub mac: Option<MacAddress>,
    /// One in each subnet of its network.
    pub addresses: Vec<IpAddr>,
}

impl MachinePlan {
    /// The machine that a claim without a lab gets. `member` are the settings of its place, `index`.
    pub fn plain(member: &RunnerSettings, index: u8) -> Self {
        let addresses = vec![member.guest_ipv4.into()];
        let nic = NicPlan { network: member.vxlan_interface.clone(), model: None, mac: None, addresses };
        Self {
            name: format!("machine{index}"),
            entry: 0,
            spec: MachineSpec::default(),
            nics: vec![nic],
            bmc: None,
        }
    }

    /// Where an error about it is, as in `machines[0]`.
    pub fn path(&self) -> String {
        format!("machines[{}]", self.entry)
    }

    /// Checks that a machine of this architecture can have its parts.
    pub fn check_architecture(&self, architecture: Architecture) -> Result<(), Invalid> {
        let nics = self.nics.iter().map(|nic| NicSpec { model: nic.model, ..NicSpec::default() });
        let spec = MachineSpec { nics: Some(nics.collect()), ..self.spec.clone() };
        Ok(validation::check_architecture(&spec, architecture, &self.path())?)
    }
}
