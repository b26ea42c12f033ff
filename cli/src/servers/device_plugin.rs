//! `device-plugin`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use playpen_device_plugin::Folders;

use crate::{flags::values::variable, process::signals::Signals};

/// Offer this node's /dev/kvm and /dev/net/tun to runner pods. The Helm chart runs this on every node
#[derive(Args)]
#[command(after_help = "Example:\n  playpen device-plugin --device-dir /host/dev")]
pub struct DevicePlugin {
    /// The kubelet's folder for device plugins
    #[arg(long, env = variable("PLAYPEN_PLUGIN_DIR"), value_name = "DIR")]
    #[arg(default_value = "/var/lib/kubelet/device-plugins")]
    plugin_dir: PathBuf,
    /// Where the node's /dev is mounted
    #[arg(long, env = variable("PLAYPEN_DEVICE_DIR"), value_name = "DIR", default_value = "/dev")]
    device_dir: PathBuf,
}

impl DevicePlugin {
    pub async fn run(self) -> Result<()> {
        let folders = Folders { plugins: self.plugin_dir, devices: self.device_dir };
        match Signals::catch()?.race(playpen_device_plugin::run(&folders)).await {
            Ok(Err(error)) => Err(error.into()),
            Err(_stopped) => Ok(()),
        }
    }
}
