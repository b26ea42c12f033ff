//! Starts a machine once, as a runner would, to learn whether this host can and how fast.

use std::path::Path;
use std::sync::Arc;

use playpen_api::runner::{Accelerator, RunnerSettings};
use playpen_api::{Architecture, ByteSize};
use playpen_netlink::Namespace;
use tokio_util::sync::CancellationToken;

use crate::error::{Error, RunnerError};
use crate::host::Host;
use crate::qemu::{self, Environment, QemuError};

/// How machines run on a host.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Speed {
    /// The firmware has run under KVM.
    Kvm,
    /// They are emulated, for this reason.
    Emulated(String),
}

/// Starts a small machine with no cable and stops it again. Its files are left in `work_dir`.
///
/// # Errors
///
/// If it cannot start even under emulation.
pub async fn try_machine(architecture: Architecture, work_dir: &Path) -> Result<Speed, Error> {
    start_once(architecture, work_dir).await.map_err(Error)
}

async fn start_once(architecture: Architecture, work_dir: &Path) -> Result<Speed, RunnerError> {
    let host = Host::find(architecture)?;
    let namespace = Arc::new(Namespace::create()?);
    namespace.make_persistent_tap(&qemu::tap_name(0))?;
    let stop = CancellationToken::new();
    let environment = Environment { architecture, host, work_dir: work_dir.into(), namespace, stop };

    let mut settings = RunnerSettings::default();
    settings.cpus = 1;
    settings.memory = ByteSize::mib(256);
    settings.disk_size = ByteSize::mib(1);
    settings.set_accelerator(Accelerator::Kvm);
    match qemu::warm_up(environment, &settings).await {
        Ok(_) => Ok(Speed::Kvm),
        Err(QemuError::KvmRequired(obstacle)) => Ok(Speed::Emulated(obstacle)),
        Err(error) => Err(error.into()),
    }
}
