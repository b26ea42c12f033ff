//! Snapshots and disks as streams. `docs/snapshots.md` lists their parts.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;

use playpen_api::ByteSize;
use playpen_api::snapshot::DISK_PART;
use playpen_protocol::SnapshotTrust;
use playpen_sparse::{Reader, Writer};
use serde::{Deserialize, Serialize};

use super::contents::{Description, Snapshot};
use super::signature::Signer;
use crate::machine::error::MachineError;
use crate::machine::events::{Event, SnapshotEvent};
use crate::machine::server::Machine;
use crate::store::{Disk, Frozen, NewFile, Room, Store, files, in_background};

const HEAD_PART: &str = "machine";
const SIGNATURE_PART: &str = "signature";

/// Bounds the head, and each file that the firmware or the TPM reads whole.
const MAX_SMALL_PART_BYTES: usize = 4 << 20;

const COLD_REMEDY: &str = "--cold boots it from its disks instead";

/// The first part of a snapshot's stream.
#[derive(Serialize, Deserialize)]
struct Head {
    description: Description,
    /// For a machine that was on.
    memory: Option<Origin>,
}

/// Where memory was saved.
#[derive(Serialize, Deserialize)]
struct Origin {
    platform: String,
    signer: Option<String>,
}

fn refuse(why: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why.into())
}

fn disk_part(slot: usize) -> String {
    format!("{DISK_PART}{slot}")
}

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

fn write_disk(writer: &mut Writer<impl Write>, name: &str, disk: &Disk) -> io::Result<()> {
    writer.part(name, disk.size())?;
    disk.for_each_extent(|offset, bytes| writer.data(offset, bytes))
}

fn read_disk(reader: &mut Reader<impl Read>, store: &Store, size: u64, room: &mut Room) -> io::Result<Disk> {
    let mut disk = store.blank_disk(size);
    while let Some((offset, bytes)) = reader.next_data()? {
        room.spend_on(offset, bytes)?;
        disk.write(bytes, offset)?;
    }
    Ok(disk)
}

fn write_snapshot(
    mut writer: Writer<impl Write>,
    head: &Head,
    frozen: &Frozen,
    mut signer: Option<Signer>,
) -> io::Result<()> {
    let text = serde_json::to_vec(head)?;
    signer.iter_mut().for_each(|signer| signer.add(HEAD_PART, 0, &text));
    writer.whole(HEAD_PART, &text)?;
    for (part, name, _) in files::ALL {
        let file = match File::open(frozen.folder.path().join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            file => file?,
        };
        let size = file.metadata()?.len();
        let mut signer = signer.as_mut().filter(|_| files::LIVE.contains(&part));
        signer.iter_mut().for_each(|signer| signer.add(part, size, &[]));
        writer.part(part, size)?;
        playpen_sparse::for_each_extent(&file, |offset, bytes| {
            signer.iter_mut().for_each(|signer| signer.add(part, offset, bytes));
            writer.data(offset, bytes)
        })?;
    }
    frozen.disks.iter().try_for_each(|(slot, disk)| write_disk(&mut writer, &disk_part(*slot), disk))?;
    if let Some(signer) = signer {
        writer.whole(SIGNATURE_PART, signer.finish().expose().as_bytes())?;
    }
    writer.end()
}

/// The rest of a snapshot's stream, after its head.
struct Import<R> {
    reader: Reader<R>,
    store: Store,
    room: Room,
    /// Unless any memory will do.
    signer: Option<Signer>,
    /// Unless the machine is to be off.
    memory_bytes: Option<u64>,
    disk_sizes: BTreeMap<usize, u64>,
}

impl<R: Read> Import<R> {
    /// Returns too whether its UEFI variables suit this firmware. Otherwise it has the machine's present ones.
    fn run(mut self) -> io::Result<(Frozen, bool)> {
        let mut frozen = Frozen { folder: self.store.new_folder()?, disks: BTreeMap::new() };
        let chip = self.store.live_folder().join(files::VARIABLES);
        let mut signature = Vec::new();
        while let Some(part) = self.reader.next_part()? {
            let file = files::ALL.into_iter().find(|(name, ..)| *name == part.name);
            let disk = self
                .disk_sizes
                .iter()
                .find(|(slot, size)| disk_part(**slot) == part.name && **size == part.size);
            match (file, disk) {
                (Some((_, files::VARIABLES, _)), _) if part.size != chip.metadata()?.len() => {}
                (Some((name, ..)), _) if files::LIVE.contains(&name) && self.memory_bytes.is_none() => {}
                (Some((_, name, true)), _)
                    if name != files::VARIABLES && part.size > MAX_SMALL_PART_BYTES as u64 =>
                {
                    return Err(refuse(format!("it is damaged: its part `{}` is too large", part.name)));
                }
                (Some((part_name, name, _)), _) => {
                    self.read_file(part_name, part.size, &frozen.folder.path().join(name))?
                }
                (_, Some((&slot, &size))) => {
                    frozen
                        .disks
                        .insert(slot, read_disk(&mut self.reader, &self.store, size, &mut self.room)?);
                }
                _ if part.name == SIGNATURE_PART => signature = self.reader.whole(MAX_SMALL_PART_BYTES)?,
                _ => {
                    return Err(refuse(format!(
                        "it is damaged: this machine has no place for its part `{}`",
                        part.name
                    )));
                }
            }
        }
        if self.signer.is_some_and(|signer| !signer.finish().matches(&signature)) {
            return Err(refuse(format!("its memory has changed since this server signed it. {COLD_REMEDY}")));
        }
        let path = |name| frozen.folder.path().join(name);
        let size_of = |name| path(name).metadata().ok().map(|file| file.len());
        let has_live_parts = size_of(files::MEMORY) == self.memory_bytes && size_of(files::DEVICES).is_some();
        if frozen.disks.len() != self.disk_sizes.len() || self.memory_bytes.is_some() && !has_live_parts {
            return Err(refuse("it is damaged: it lacks a disk or its memory"));
        }
        let has_own_variables = size_of(files::VARIABLES).is_some();
        if !has_own_variables {
            files::copy(&chip, &path(files::VARIABLES))?;
        }
        Ok((frozen, has_own_variables))
    }

    fn read_file(&mut self, part: &str, size: u64, path: &Path) -> io::Result<()> {
        let mut signer = self.signer.as_mut().filter(|_| files::LIVE.contains(&part));
        signer.iter_mut().for_each(|signer| signer.add(part, size, &[]));
        let mut file = NewFile::create(path)?;
        if part == files::MEMORY { file.set_mapped_size(size, &mut self.room) } else { file.set_size(size) }?;
        while let Some((offset, bytes)) = self.reader.next_data()? {
            signer.iter_mut().for_each(|signer| signer.add(part, offset, bytes));
            file.write(offset, bytes, &mut self.room)?;
        }
        Ok(())
    }
}
