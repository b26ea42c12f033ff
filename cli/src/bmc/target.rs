//! The flag that every BMC command has.

use clap::Args;
use playpen_api::runner::MAX_MEMBERS;
use playpen_client::Bmc;

use crate::flags::values::{variable, within};

/// Which machine a shortcut is for.
#[derive(Args)]
pub struct Target {
    /// Which of the claim's machines, counting from 0
    #[arg(long, short, env = variable("PLAYPEN_MACHINE"), value_name = "N", default_value = "0", global = true)]
    #[arg(value_parser = within(0..=usize::from(MAX_MEMBERS - 1)))]
    machine: usize,
}

impl Target {
    pub fn bmc(&self) -> playpen_client::Result<Bmc<'static>> {
        Bmc::from_environment(self.machine)
    }
}
