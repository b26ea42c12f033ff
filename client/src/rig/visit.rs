//! A lab that another process holds.

use std::{ffi::OsStr, path::PathBuf, process::Command, sync::Arc};

use playpen_api::Allocation;
use playpen_netlink::Namespace;
use serde::{Deserialize, Serialize};

use super::{Door, daemon::Visit, folder::RigFolder};
use crate::{
    Error, Inventory, Lab, LabHandle, Result,
    connection::environment::{Briefing, CA_VARIABLE},
};

/// What a holder tells each visitor, beside its namespace's descriptors.
#[derive(Debug, Serialize, Deserialize)]
struct Greeting {
    allocation: Allocation,
    briefing: Briefing,
    ca_file: PathBuf,
}

/// A lab that is up. Dropping it changes nothing.
#[derive(Debug)]
pub struct Rig {
    namespace: Arc<Namespace>,
    greeting: Greeting,
    visit: Visit,
}

impl Rig {
    /// For a holder: lets other processes use its lab.
    pub fn offer(lab: &Lab, folder: &RigFolder, door: &Door) -> Result<()> {
        let ca_file = folder.save_allocation(lab.allocation())?;
        let mut briefing = lab.connection().briefing.clone();
        briefing.set(CA_VARIABLE, &ca_file);
        let descriptors = lab.connection().namespace().descriptors().into_iter();
        let descriptors = descriptors.flat_map(|(network, user)| [network].into_iter().chain(user));
        let copies = descriptors.map(|descriptor| descriptor.try_clone_to_owned()).collect::<Result<_, _>>();
        let greeting = Greeting { allocation: lab.allocation().clone(), briefing, ca_file };
        door.greet(&greeting, copies.map_err(Error::system("share the namespace"))?)
    }

    /// Waits until the holder has connected. `None` if there is none, or it ends first.
    pub async fn enter(folder: &RigFolder) -> Result<Option<Self>> {
        let Some((visit, greeting, descriptors)) = folder.holder().enter().await? else { return Ok(None) };
        let mut descriptors = descriptors.into_iter();
        let network = descriptors
            .next()
            .ok_or_else(|| Error::Option("the lab's holder has sent no namespace".into()))?;
        Ok(Some(Self {
            namespace: Namespace::borrowed(network, descriptors.next())?.into(),
            greeting,
            visit,
        }))
    }

    /// The server's answer for the machines.
    pub fn allocation(&self) -> &Allocation {
        &self.greeting.allocation
    }

    /// As [`Connection::command`](crate::Connection::command). What it leaves running lasts as long as the holder.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.greeting.briefing.command(&self.namespace, program)
    }

    /// A way to its BMCs for tasks of their own.
    pub fn handle(&self) -> LabHandle {
        LabHandle::new(self.allocation(), &self.namespace, &self.greeting.briefing)
    }

    /// Its machines, for a provisioner.
    pub fn inventory(&self) -> Inventory {
        Inventory::of(self.allocation(), &self.greeting.ca_file)
    }

    /// Resolves, with the reason, when the holder ends.
    pub async fn lost(&mut self) -> Error {
        let killed = || "the lab's holder was killed; the next `playpen up` or `exec` reconnects".into();
        Error::Lost(self.visit.ended().await.unwrap_or_else(killed))
    }
}
