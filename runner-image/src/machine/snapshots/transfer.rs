//! Sends snapshots and disks to the holder, and takes them back.

use std::io::{self, Read, Write};

use playpen_api::ByteSize;
use playpen_api::snapshot::DISK_PART;
use playpen_protocol::SnapshotTrust;
use playpen_sparse::{Reader, Writer};

use super::contents::{Description, Snapshot};
use super::format::{
    COLD_REMEDY, HEAD_PART, Head, Import, MAX_SMALL_PART_BYTES, Origin, read_disk, refuse, write_disk,
    write_snapshot,
};
use super::signature::Signer;
use crate::machine::error::MachineError;
use crate::machine::events::{Event, SnapshotEvent};
use crate::machine::server::Machine;
use crate::store::{Room, in_background};

impl Machine {
    /// Returns once it has begun. If it fails later, the stream lacks its end.
    pub async fn export_snapshot(
        &self,
        name: &str,
        output: impl Write + Send + 'static,
    ) -> Result<(), MachineError> {
        let turn = self.shelf.take_export_turn()?;
        let snapshot = self.shelf.find(name)?;
        let head = Head {
            memory: self.origin_of(&snapshot.description).await?,
            description: snapshot.description.clone(),
        };
        let signer = self.shelf.config.trust.as_ref().map(Signer::new);
        export(turn, move || write_snapshot(Writer::new(output), &head, &snapshot.frozen, signer));
        Ok(())
    }

    /// As [`export_snapshot`](Self::export_snapshot). It is of one instant, also while the guest writes.
    pub async fn export_disk(
        &self,
        slot: usize,
        output: impl Write + Send + 'static,
    ) -> Result<(), MachineError> {
        let turn = self.shelf.take_export_turn()?;
        let disk = self.supervisor.copy_disk(slot).await?;
        export(turn, move || {
            let mut writer = Writer::new(output);
            write_disk(&mut writer, DISK_PART, &disk)?;
            writer.end()
        });
        Ok(())
    }

    /// The disk changes only once all of the image has come.
    pub async fn import_disk(
        &self,
        slot: usize,
        input: impl Read + Send + 'static,
    ) -> Result<(), MachineError> {
        let _turn = self.shelf.take_turn()?;
        let size = self.supervisor.copy_disk(slot).await?.size();
        self.status().check_off()?;
        let store = self.shelf.config.store.clone();
        let disk = in_background(move || {
            let mut reader = Reader::new(input);
            let image = reader.expect_part(DISK_PART)?;
            if image > size {
                return Err(refuse(format!(
                    "the image has {}, and disk {slot} only {}",
                    ByteSize(image),
                    ByteSize(size)
                )));
            }
            let disk = read_disk(&mut reader, &store, size, &mut Room::new(ByteSize(u64::MAX)))?;
            reader.expect_end().map(|()| disk)
        });
        self.supervisor.put_disk(slot, disk.await?).await
    }

    /// If it `is_cold`, it becomes a snapshot of the machine just after a power cut.
    pub async fn import_snapshot(
        &self,
        name: String,
        is_cold: bool,
        input: impl Read + Send + 'static,
    ) -> Result<(), MachineError> {
        let _turn = self.shelf.take_turn()?;
        let room = self.shelf.room_for(&name, None).await?;
        let (reader, text) = in_background(|| {
            let mut reader = Reader::new(input);
            reader.expect_part(HEAD_PART)?;
            reader.whole(MAX_SMALL_PART_BYTES).map(|text| (reader, text))
        })
        .await?;
        // The parser's own message might repeat a password.
        let unreadable = |_| refuse("it is damaged, or of a later Playpen than the runner's");
        let Head { mut description, memory } = serde_json::from_slice(&text).map_err(unreadable)?;
        description.check(&self.hardware).map_err(refuse)?;
        if is_cold {
            description.machine.cut_power();
        }
        let mut signer = self.check_origin(&description, memory).await?.map(Signer::new);
        signer.iter_mut().for_each(|signer| signer.add(HEAD_PART, 0, &text));

        let disks = description.machine.state.status.raid.disks_of_guest(&self.hardware.disks);
        let import = Import {
            reader,
            store: self.shelf.config.store.clone(),
            room,
            signer,
            memory_bytes: description.machine.is_on().then_some(ByteSize::mib(self.hardware.memory_mib).0),
            disk_sizes: disks.map(|(slot, disk)| (slot, disk.size_bytes)).collect(),
        };
        let (frozen, has_own_variables) = in_background(|| import.run()).await?;
        self.shelf.room_for(&name, Some(frozen.usage())).await?;
        self.accounts.adopt(&mut description.bmc.users);
        if !has_own_variables {
            self.events.record(Event::UefiVariablesReset {
                cause: "the snapshot's are for another firmware".into(),
            });
        }
        self.shelf.put(Snapshot { name, description, frozen }, SnapshotEvent::Imported);
        Ok(())
    }

    /// What this runner would say of such a snapshot's memory.
    async fn origin_of(&self, description: &Description) -> Result<Option<Origin>, MachineError> {
        if !description.machine.is_on() {
            return Ok(None);
        }
        let status = &description.machine.state.status;
        let platform = self.supervisor.platform(status.bios.clone(), status.secure_boot).await?;
        Ok(Some(Origin { platform, signer: self.shelf.config.trust.as_ref().map(Signer::id) }))
    }

    /// Returns the trust by which its memory must have been signed, unless it need not be.
    async fn check_origin(
        &self,
        description: &Description,
        origin: Option<Origin>,
    ) -> Result<Option<&SnapshotTrust>, MachineError> {
        let Some(here) = self.origin_of(description).await? else { return Ok(None) };
        let there = origin.ok_or_else(|| refuse("it is damaged: it does not say where it was saved"))?;
        let problem = match &self.shelf.config.trust {
            _ if there.platform != here.platform => {
                let there = playpen_api::text::one_line(&there.platform, 200);
                format!("it was saved by {there}, and this runner has {}", here.platform)
            }
            Some(trust) if trust.takes_any => return Ok(None),
            Some(trust) if there.signer == here.signer => return Ok(Some(trust)),
            _ => {
                "another server saved it, and a shared server loads only the memory that it has signed".into()
            }
        };
        Err(MachineError::Snapshot(format!("its memory cannot be resumed: {problem}. {COLD_REMEDY}")))
    }
}

fn export(turn: impl Send + 'static, write: impl FnOnce() -> io::Result<()> + Send + 'static) {
    tokio::task::spawn_blocking(move || {
        let _turn = turn;
        if let Err(error) = write() {
            tracing::info!(%error, "an export has ended early");
        }
    });
}
