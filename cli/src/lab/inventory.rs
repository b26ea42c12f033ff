//! `inventory`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use playpen_client::Inventory;
use serde_json::{Value, json};

use super::rig::Outside;
use crate::process::output;

/// Print a lab's machines and the logins of their BMCs, in the form that a provisioner loads
#[derive(Args)]
#[command(after_help = "Examples:
  playpen inventory --key job-42 -o ironic >nodes.json && baremetal create nodes.json
  playpen inventory --key job-42 -o metal3 --virtual-media | kubectl apply -f -")]
pub struct PrintInventory {
    #[command(flatten)]
    lab: Outside,
    /// Whose form
    #[arg(long, short, value_name = "FORMAT", default_value = "json", ignore_case = true)]
    output: Tool,
    /// For ironic and metal3: boot from virtual media, and not from the network
    #[arg(long)]
    virtual_media: bool,
    /// Have the tool use IPMI, and not Redfish
    #[arg(long, conflicts_with_all = ["virtual_media", "ca_file", "insecure"])]
    ipmi: bool,
    /// For json, ironic and ansible: where the tool has the BMCs' certificates, as in a container [default: where they are]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Have the tool not verify the BMCs' certificates. Metal3 and Tinkerbell never do
    #[arg(long, conflicts_with = "ca_file")]
    insecure: bool,
    /// For metal3 and tinkerbell: the resources' namespace [default: kubectl's; for tinkerbell, default]
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Tool {
    Json,
    /// Nodes and ports, for `baremetal create`
    Ironic,
    /// BareMetalHosts and Secrets
    Metal3,
    /// Hardware, BMC Machines and Secrets
    Tinkerbell,
    /// An inventory in YAML
    Ansible,
}

impl PrintInventory {
    pub async fn run(self) -> Result<()> {
        let is_for_kubernetes = matches!(self.output, Tool::Metal3 | Tool::Tinkerbell);
        let has_media = matches!(self.output, Tool::Ironic | Tool::Metal3);
        ensure!(!self.virtual_media || has_media, "--virtual-media is for -o ironic and -o metal3");
        ensure!(self.ca_file.is_none() || !is_for_kubernetes, "--ca-file is for -o json, ironic and ansible");
        ensure!(
            self.namespace.is_none() || is_for_kubernetes,
            "--namespace is for -o metal3 and -o tinkerbell"
        );

        let mut inventory = match self.lab.rig().await? {
            Some(rig) => rig.inventory(),
            None => Inventory::from_environment()?,
        };
        if self.insecure || self.ca_file.is_some() {
            inventory = inventory.with_ca_file(self.ca_file.as_deref());
        }
        if self.virtual_media {
            inventory = inventory.with_virtual_media();
        }
        if self.ipmi {
            inventory = inventory.with_ipmi()?;
        }
        output::secret(match self.output {
            Tool::Json => format!("{:#}", json!(inventory)),
            Tool::Ironic => format!("{:#}", inventory.for_ironic()),
            Tool::Metal3 => self.documents(inventory.for_metal3()?),
            Tool::Tinkerbell => {
                self.documents(inventory.for_tinkerbell(self.namespace.as_deref().unwrap_or("default"))?)
            }
            Tool::Ansible => inventory.for_ansible().trim_end().into(),
        })
    }

    /// A stream of YAML whose documents are JSON, in which no reader takes a MAC or a WWN for a number.
    fn documents(&self, resources: Vec<Value>) -> String {
        let document = |mut resource: Value| {
            if let Some(namespace) = &self.namespace {
                resource["metadata"]["namespace"] = json!(namespace);
            }
            format!("---\n{resource:#}")
        };
        Vec::from_iter(resources.into_iter().map(document)).join("\n")
    }
}
