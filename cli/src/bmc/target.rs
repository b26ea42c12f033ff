//! The flag that every BMC command has.

use clap::Args;
use playpen_client::Bmc;

use crate::flags::values::variable;

/// Which machine a shortcut is for.
#[derive(Args)]
pub struct Target {
    /// Which of the claim's machines: its name, or its number, counting from 0
    #[arg(long, short, env = variable("PLAYPEN_MACHINE"), value_name = "NAME", default_value = "0", global = true)]
    machine: String,
}

impl Target {
    pub fn bmc(&self) -> playpen_client::Result<Bmc<'static>> {
        Bmc::from_environment(&self.machine)
    }
}
