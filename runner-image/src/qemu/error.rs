//! Why QEMU cannot run the machine.

use std::io;
use std::path::PathBuf;

use super::qmp::QmpError;
use crate::machine::MachineError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum QemuError {
    #[error("cannot write {}: {cause}; the work folder must be writable and have room", path.display())]
    Storage { path: PathBuf, cause: io::Error },
    #[error("cannot use {} as UEFI's variable store: {problem}", path.display())]
    Variables { path: PathBuf, problem: String },
    #[error("cannot run {}: {cause}", program.display())]
    Spawn { program: PathBuf, cause: io::Error },
    #[error("{cause}{detail}")]
    Qmp { cause: QmpError, detail: String },
    #[error(
        "KVM is required, but {0}. Use hosts with working KVM, or allow emulation with \
         --runner-accelerator=auto, or `machine.accelerator: auto` in a Pool"
    )]
    KvmRequired(String),
    #[error(transparent)]
    Links(#[from] playpen_netlink::Error),
    #[error("the runner is stopping")]
    Stopping,
}

impl From<QemuError> for MachineError {
    fn from(error: QemuError) -> Self {
        match error {
            QemuError::Stopping => Self::Stopping,
            other => Self::Hypervisor(other.to_string()),
        }
    }
}

impl From<QmpError> for MachineError {
    fn from(error: QmpError) -> Self {
        Self::Hypervisor(error.to_string())
    }
}
