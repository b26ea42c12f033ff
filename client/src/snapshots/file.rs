//! The snapshot file. `docs/snapshots.md` gives its format.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, ErrorKind, Read, Seek, Write},
    path::{Path, PathBuf},
};

use playpen_api::{
    lab::{LabSpec, MAX_FILE_BYTES, NetworkSpec},
    snapshot::{Shelf, check_name},
};
use playpen_sparse::{Reader, Writer};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::together::{blame, path_of};
use crate::{Bmc, Error, Progress, Result, background::in_background, bmc::failed, draft::Draft};

const MAGIC: [u8; 8] = *b"PLAYSNAP";
const VERSION: u32 = 1;
const CONTENTS_PART: &str = "contents";

/// zstd's quickest but for its negative ones. The next ones gain little on memory and disks.
const LEVEL: i32 = 1;

/// What comes before the machines.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Contents {
    name: String,
    /// As a lab file.
    lab: Value,
    /// The names of the machines that were on.
    machines_on: Vec<String>,
}

/// A file that [`Snapshots::export`](super::Snapshots::export) has written, open for reading.
pub struct SnapshotFile {
    path: PathBuf,
    pub(super) name: String,
    pub(super) machines_on: Vec<String>,
    lab: LabSpec,
    /// At the next machine.
    input: BufReader<zstd::Decoder<'static, BufReader<File>>>,
    /// The same open file, to see how far that has got.
    file: File,
    bytes: u64,
}

fn damaged(how: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("it is damaged: {how}"))
}

/// Says what a decoder's error means.
fn explain(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| match error.kind() {
        ErrorKind::Other if !error.to_string().starts_with("it is") => Error::file(path)(damaged(error)),
        ErrorKind::UnexpectedEof => Error::file(path)("it is cut short"),
        _ => Error::file(path)(error),
    }
}

impl SnapshotFile {
    /// Reads its start.
    pub fn open(path: &Path) -> Result<Self> {
        Self::read_start(path).map_err(explain(path))
    }

    fn read_start(path: &Path) -> io::Result<Self> {
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a plain file"));
        }
        let mut file = File::open(path)?;
        let mut head = [0; 12];
        file.read_exact(&mut head)?;
        let [magic @ .., a, b, c, d] = head;
        match u32::from_be_bytes([a, b, c, d]) {
            _ if magic != MAGIC => return Err(io::Error::other("it is not a snapshot of Playpen's")),
            VERSION => {}
            other => {
                return Err(io::Error::other(format!(
                    "it is of version {other}, which needs a later playpen"
                )));
            }
        }
        let mut input = BufReader::new(zstd::Decoder::new(file.try_clone()?)?);
        let mut reader = Reader::new(&mut input);
        reader.expect_part(CONTENTS_PART)?;
        let text = reader.whole(2 * MAX_FILE_BYTES)?;
        reader.expect_end()?;
        let Contents { name, lab, machines_on } =
            serde_json::from_slice(&text).map_err(|_| damaged("its contents cannot be read"))?;
        check_name(&name).map_err(damaged)?;
        let lab = LabSpec::read(lab.to_string().as_bytes()).map_err(damaged)?;
        let mut disks = lab.machines.iter().flat_map(|machine| machine.disks.iter().flatten());
        if disks.any(|disk| disk.image.is_some()) || lab.control_plane.is_some() {
            return Err(damaged("its lab asks for more than machines"));
        }
        Ok(Self { path: path.into(), name, machines_on, lab, input, bytes: file.metadata()?.len(), file })
    }

    /// The lab that it is of, with all that was drawn at random.
    pub fn lab(&self) -> &LabSpec {
        &self.lab
    }

    /// Reads it to its end, and fails if it is cut or damaged.
    pub async fn verify(mut self, progress: &Progress) -> Result<()> {
        let tell = progress.of(format!("checking {}", self.path.display()));
        in_background(move || {
            for _ in self.lab.machine_names() {
                self.copy_machine(Writer::new(io::sink()), &tell)?;
            }
            self.expect_end()
        })
        .await
    }

    /// Gives each machine its snapshot, under the name that it had.
    pub(super) async fn import(
        mut self,
        machines: &[Bmc<'_>],
        is_cold: bool,
        progress: &Progress,
    ) -> Result<()> {
        if !machines.iter().map(|bmc| &bmc.hardware().name).eq(&self.lab.machine_names()) {
            return Err(Error::file(&self.path)("it is of other machines than the claim's"));
        }
        let part = path_of(&self.name)? + if is_cold { "/Cold" } else { "" };
        for bmc in machines {
            let tell = progress.of(format!("loading {}", self.path.display()));
            let upload = bmc.upload(&part, move |writer| self.copy_machine(writer, &tell).map(|()| self));
            self = upload.await.map_err(|error| blame(bmc, error))?;
        }
        in_background(move || self.expect_end()).await
    }

    fn copy_machine(&mut self, writer: Writer<impl Write>, tell: &impl Fn(u64, u64)) -> Result<()> {
        let copied = |_| tell((&self.file).stream_position().unwrap_or_default(), self.bytes);
        copy(Reader::new(&mut self.input), writer, explain(&self.path), failed, copied)
    }

    /// It is here that the checksum is compared.
    fn expect_end(mut self) -> Result<()> {
        let rest = self.input.fill_buf().map_err(explain(&self.path))?;
        if rest.is_empty() { Ok(()) } else { Err(Error::file(&self.path)(damaged("more follows its end"))) }
    }
}

/// Copies one machine's stream, and tells `copied` the length of each piece.
fn copy(
    mut reader: Reader<impl Read>,
    mut writer: Writer<impl Write>,
    unreadable: impl Fn(io::Error) -> Error,
    unwritable: impl Fn(io::Error) -> Error,
    mut copied: impl FnMut(u64),
) -> Result<()> {
    while let Some(part) = reader.next_part().map_err(&unreadable)? {
        writer.part(&part.name, part.size).map_err(&unwritable)?;
        while let Some((offset, bytes)) = reader.next_data().map_err(&unreadable)? {
            copied(bytes.len() as u64);
            writer.data(offset, bytes).map_err(&unwritable)?;
        }
    }
    writer.end().map_err(unwritable)
}

/// `shelves` are those of `machines`.
pub(super) async fn export(
    machines: &[Bmc<'_>],
    shelves: Vec<Shelf>,
    networks: &[NetworkSpec],
    name: &str,
    path: &Path,
    progress: &Progress,
) -> Result<()> {
    let part = path_of(name)?;
    let mut machines_on = Vec::new();
    let mut total: u64 = 0;
    for (bmc, shelf) in machines.iter().zip(&shelves) {
        let machine = &bmc.hardware().name;
        let info = shelf.snapshots.iter().find(|info| info.name == name);
        let info = info.ok_or_else(|| Error::Bmc(format!("{machine} has no snapshot {name}")))?;
        machines_on.extend(info.is_on.then(|| machine.clone()));
        total = total.saturating_add(info.bytes);
    }
    let lab = lab_of(networks, shelves);
    LabSpec::read(lab.to_string().as_bytes())
        .map_err(|invalid| Error::Option(format!("no lab file can make these machines again: {invalid}")))?;

    let draft = Draft::new(path)?;
    let mut output =
        begin(draft.file()?, &Contents { name: name.into(), lab, machines_on }).map_err(Error::file(path))?;
    let mut done = 0;
    for bmc in machines {
        let tell = progress.of(format!("exporting {name}"));
        let path = path.to_owned();
        let download = bmc.download(&part, move |reader| {
            let copied = |bytes| {
                done += bytes;
                tell(done, total);
            };
            copy(reader, Writer::new(&mut output), failed, |error| Error::file(&path)(error), copied)?;
            Ok((output, done))
        });
        (output, done) = download.await.map_err(|error| blame(bmc, error))?;
    }
    output.finish().map_err(Error::file(path))?;
    draft.keep().await
}

fn lab_of(networks: &[NetworkSpec], shelves: Vec<Shelf>) -> Value {
    let mut machines = Vec::from_iter(shelves.into_iter().map(|shelf| shelf.machine));
    for bmc in machines.iter_mut().map(|machine| &mut machine.bmc) {
        // The server that gives the subnet gives the same address in it, too.
        bmc.address.take_if(|_| {
            networks.iter().any(|network| network.name == bmc.network && network.subnet.is_none())
        });
    }
    json!({"networks": networks, "machines": machines})
}

fn begin(mut file: File, contents: &Contents) -> io::Result<zstd::Encoder<'static, File>> {
    file.write_all(&[&MAGIC[..], &VERSION.to_be_bytes()].concat())?;
    let mut output = zstd::Encoder::new(file, LEVEL)?;
    output.include_checksum(true)?;
    let mut writer = Writer::new(&mut output);
    writer.whole(CONTENTS_PART, &serde_json::to_vec(contents)?)?;
    writer.end()?;
    Ok(output)
}
