//! What QEMU runs in, whatever the machine's hardware.

use std::path::PathBuf;
use std::sync::Arc;

use playpen_api::Architecture;
use playpen_netlink::Namespace;
use tokio::sync::OnceCell;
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
    qemu_version: OnceCell<QemuVersion>,
}

impl Environment {
    pub fn new(
        architecture: Architecture,
        host: Host,
        work_dir: PathBuf,
        namespace: Arc<Namespace>,
        stop: CancellationToken,
    ) -> Self {
        Self { architecture, host, work_dir, namespace, stop, qemu_version: OnceCell::new() }
    }

    /// It is asked only once it matters, which keeps a runner's start short.
    pub(super) async fn qemu_version(&self) -> &QemuVersion {
        let ask = async || {
            self.stop.run_until_cancelled(QemuVersion::of(&self.host.qemu)).await.unwrap_or_default()
        };
        self.qemu_version.get_or_init(ask).await
    }

    /// The one that has the machine's files.
    pub fn folder(&self) -> PathBuf {
        files::live_folder(&self.work_dir)
    }
}
