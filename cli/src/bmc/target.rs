//! The flags that every BMC command has.

use anyhow::Result;
use clap::Args;
use playpen_client::Bmc;

use crate::{flags::values::variable, lab::Outside};

/// Which machine a BMC command is for.
#[derive(Args)]
pub struct Target {
    /// Which of the claim's machines: its name, or its number, counting from 0
    #[arg(long, short, env = variable("PLAYPEN_MACHINE"), value_name = "NAME", default_value = "0", global = true)]
    machine: String,
    #[command(flatten)]
    lab: Outside,
}

impl Target {
    pub async fn bmc(&self) -> Result<Bmc<'static>> {
        // It is needed until the program ends.
        Ok(Box::leak(Box::new(self.lab.handle().await?)).bmc(&self.machine)?)
    }
}
