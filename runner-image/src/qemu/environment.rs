//! What QEMU runs in, whatever the machine's hardware.

use std::path::PathBuf;
use std::sync::Arc;

use playpen_api::Architecture;
use playpen_netlink::Namespace;
use tokio_util::sync::CancellationToken;

use super::version::QemuVersion;
use crate::host::Host;
use crate::store::files;

pub(crate) struct Environment {
    pub architecture: Architecture,
    pub host: Host,
    pub work_dir: PathBuf,
    /// The namespace that has a TAP interface for each NIC.
    pub namespace: Arc<Namespace>,
    /// Cuts every wait short. Futures that own processes are told to stop rather than dropped, so that they
    /// can reap them.
    pub stop: CancellationToken,
}

impl Environment {
    pub(super) async fn qemu_version(&self) -> QemuVersion {
        self.stop.run_until_cancelled(QemuVersion::of(&self.host.qemu)).await.unwrap_or_default()
    }

    /// The one that has the machine's files.
    pub fn folder(&self) -> PathBuf {
        files::live_folder(&self.work_dir)
    }
}
