//! The parts of a snapshot's stream, and how each is written and read. `docs/snapshots.md` lists them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;

use playpen_api::snapshot::DISK_PART;
use playpen_sparse::{Reader, Writer};
use serde::{Deserialize, Serialize};

use super::contents::Description;
use super::signature::Signer;
use crate::store::{Disk, Frozen, NewFile, Room, Store, files};

pub(super) const HEAD_PART: &str = "machine";

const SIGNATURE_PART: &str = "signature";

/// Bounds the head, and each file that the firmware or the TPM reads whole.
pub(super) const MAX_SMALL_PART_BYTES: usize = 4 << 20;

pub(super) const COLD_REMEDY: &str = "--cold boots it from its disks instead";

/// The first part of a snapshot's stream.
#[derive(Serialize, Deserialize)]
pub(super) struct Head {
    pub description: Description,
    /// For a machine that was on.
    pub memory: Option<Origin>,
}

/// Where memory was saved.
#[derive(Serialize, Deserialize)]
pub(super) struct Origin {
    pub platform: String,
    pub signer: Option<String>,
}

pub(super) fn refuse(why: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why.into())
}

fn disk_part(slot: usize) -> String {
    format!("{DISK_PART}{slot}")
}

pub(super) fn write_disk(writer: &mut Writer<impl Write>, name: &str, disk: &Disk) -> io::Result<()> {
    writer.part(name, disk.size())?;
    disk.for_each_extent(|offset, bytes| writer.data(offset, bytes))
}

pub(super) fn read_disk(
    reader: &mut Reader<impl Read>,
    store: &Store,
    size: u64,
    room: &mut Room,
) -> io::Result<Disk> {
    let mut disk = store.blank_disk(size);
    while let Some((offset, bytes)) = reader.next_data()? {
        room.spend_on(offset, bytes)?;
        disk.write(bytes, offset)?;
    }
    Ok(disk)
}

pub(super) fn write_snapshot(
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
pub(super) struct Import<R> {
    pub reader: Reader<R>,
    pub store: Store,
    pub room: Room,
    /// Unless any memory will do.
    pub signer: Option<Signer>,
    /// Unless the machine is to be off.
    pub memory_bytes: Option<u64>,
    pub disk_sizes: BTreeMap<usize, u64>,
}

impl<R: Read> Import<R> {
    /// Returns too whether its UEFI variables suit this firmware. Otherwise it has the machine's present ones.
    pub fn run(mut self) -> io::Result<(Frozen, bool)> {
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
