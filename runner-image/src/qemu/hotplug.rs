//! What changes under a running guest: its discs, its cables and the health of its disks.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use serde_json::json;

use super::devices::{self, CD_DRIVE, STICK, STICK_NODE, USB_BUS};
use super::medium::Medium;
use super::nbd;
use super::nbd::Export;
use super::qmp::COMMAND_TIMEOUT;
use super::qmp::{Qmp, QmpError};
use crate::machine::media::Streams;
use crate::machine::{Devices, Disc, Slot};

/// What QMP calls the socket of a streamed image, until a drive has taken it.
const STREAM: &str = "stream";

pub(super) fn serve_stream(streams: &Streams, slot: Slot) -> Option<io::Result<OwnedFd>> {
    streams.of(slot).map(|stream| nbd::serve(Export::Image(stream)))
}

pub(super) async fn change_devices(
    qmp: &mut Qmp,
    have: &mut Devices,
    wanted: Devices,
    streams: &Streams,
) -> Result<(), QmpError> {
    for slot in Slot::ALL {
        let image = async |qmp: &mut Qmp| {
            let Some(socket) = serve_stream(streams, slot) else { return Ok(Medium::File(slot)) };
            qmp.hand_over(STREAM, socket.map_err(QmpError::Unserved)?.as_fd()).await?;
            Ok::<_, QmpError>(Medium::Served(STREAM.into()))
        };
        match (slot, have.disc(slot) == Disc::Present, wanted.disc(slot) == Disc::Present) {
            (Slot::Cd, false, true) => {
                let disc = image(qmp).await?;
                qmp.insert_disc(CD_DRIVE, &disc).await?
            }
            (Slot::Cd, true, false) => qmp.eject_disc(CD_DRIVE).await?,
            (Slot::Usb, false, true) => {
                let stick = image(qmp).await?;
                qmp.plug_stick(USB_BUS, STICK, STICK_NODE, &stick).await?
            }
            (Slot::Usb, true, false) => qmp.unplug_stick(STICK, STICK_NODE).await?,
            _ => {}
        }
        have.set_disc(slot, wanted.disc(slot));
    }
    for (nic, is_pulled) in wanted.faults.cable_pulled.into_iter().enumerate() {
        if have.faults.cable_pulled[nic] != is_pulled {
            qmp.set_link(&devices::nic_id(nic), !is_pulled).await?;
            have.faults.cable_pulled[nic] = is_pulled;
        }
    }
    for (disk, has_failed) in wanted.faults.disk_failed.into_iter().enumerate() {
        if have.faults.disk_failed[disk] != has_failed {
            let node = devices::disk_node(disk);
            let [failing, healthy] = [true, false].map(|has_failed| devices::node_below(disk, has_failed));
            match has_failed {
                true => qmp.fail_disk(&node, &failing, &healthy).await?,
                false => qmp.mend_disk(&node, &failing, &healthy).await?,
            }
            have.faults.disk_failed[disk] = has_failed;
        }
    }
    Ok(())
}

impl Qmp {
    async fn set_link(&mut self, nic: &str, up: bool) -> Result<(), QmpError> {
        self.command("set_link", json!({"name": nic, "up": up})).await
    }

    /// The format is named, since QEMU would follow a qcow2 header to any file that it names.
    async fn insert_disc(&mut self, drive: &str, disc: &Medium) -> Result<(), QmpError> {
        // The guest may have locked the empty tray.
        self.eject_disc(drive).await?;
        let disc = json!({"id": drive, "filename": disc.file_name(), "format": "raw", "read-only-mode": "read-only"});
        self.command("blockdev-change-medium", disc).await
    }

    async fn eject_disc(&mut self, drive: &str) -> Result<(), QmpError> {
        self.command("eject", json!({"id": drive, "force": true})).await
    }

    async fn plug_stick(&mut self, bus: &str, id: &str, node: &str, image: &Medium) -> Result<(), QmpError> {
        self.command("blockdev-add", image.node(node)).await?;
        let stick = json!({"driver": "usb-storage", "bus": bus, "port": "1", "id": id, "drive": node, "removable": true});
        let plugged = self.command("device_add", stick).await;
        if plugged.is_err() {
            self.command("blockdev-del", json!({"node-name": node})).await?;
        }
        plugged
    }

    async fn unplug_stick(&mut self, id: &str, node: &str) -> Result<(), QmpError> {
        self.command("device_del", json!({"id": id})).await?;
        // The guest is not asked, but QEMU frees the device a moment later, and until then it holds the node.
        let deadline = tokio::time::Instant::now() + COMMAND_TIMEOUT;
        loop {
            match self.command("blockdev-del", json!({"node-name": node})).await {
                Err(QmpError::Refused(..)) if tokio::time::Instant::now() < deadline => {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// Puts a node that fails every request between a disk and its `healthy` one. It is made only now, since QEMU 10
    /// would leave one that is unused inactive after a restore.
    async fn fail_disk(&mut self, disk: &str, failing: &str, healthy: &str) -> Result<(), QmpError> {
        // This event comes once, at the start. Those of reads and writes would let a discard through before them.
        let errors = json!([{"event": "none"}]);
        let node = json!({"driver": "blkdebug", "node-name": failing, "discard": "unmap", "image": healthy, "inject-error": errors});
        self.command("blockdev-add", node).await?;
        self.move_disk(disk, failing).await
    }

    async fn mend_disk(&mut self, disk: &str, failing: &str, healthy: &str) -> Result<(), QmpError> {
        self.move_disk(disk, healthy).await?;
        self.command("blockdev-del", json!({"node-name": failing})).await
    }

    /// Puts another block node under a raw one.
    async fn move_disk(&mut self, disk: &str, onto: &str) -> Result<(), QmpError> {
        let options = json!({"driver": "raw", "node-name": disk, "discard": "unmap", "file": onto});
        self.command("blockdev-reopen", json!({"options": [options]})).await
    }
}
