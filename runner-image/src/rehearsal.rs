//! Starts a machine once, as a runner would, to learn whether this host can and how fast.

use std::path::Path;
use std::sync::Arc;

use playpen_api::runner::{Accelerator, RunnerSettings};
use playpen_api::{Architecture, ByteSize};
use playpen_netlink::Namespace;
use tokio_util::sync::CancellationToken;

use crate::Error;
use crate::error::Failure;
use crate::host::Host;
use crate::vm::{self, Chassis, Hardware, TAP, Vm};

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
pub async fn rehearse(architecture: Architecture, work_dir: &Path) -> Result<Speed, Error> {
    start_once(architecture, work_dir).await.map_err(Error)
}

async fn start_once(architecture: Architecture, work_dir: &Path) -> Result<Speed, Failure> {
    let (host, namespace, mut settings) =
        (Host::find(architecture)?, Namespace::create()?, RunnerSettings::default());
    namespace.make_persistent_tap(TAP)?;
    (settings.cpus, settings.memory, settings.disk_size) = (1, ByteSize::mib(256), ByteSize::mib(1));
    let chassis = Chassis {
        hardware: Hardware::generate(architecture, &settings, &host.firmware),
        host,
        work_dir: work_dir.into(),
        namespace: Arc::new(namespace),
        stop: CancellationToken::new(),
    };
    match Vm::commission(chassis, Accelerator::Kvm).await {
        Ok(_) => Ok(Speed::Kvm),
        Err(vm::Error::KvmRequired(obstacle)) => Ok(Speed::Emulated(obstacle)),
        Err(error) => Err(error.into()),
    }
}
