//! Splits QEMU's migration stream into an image of the guest's memory, and a stream with all the rest.
//!
//! A QEMU that maps the image privately and then loads the rest is the saved machine. That takes the same time for any
//! size of memory, and leaves the image as it was. QEMU can itself leave memory out of the stream only where that is
//! mapped as shared, and so could not save such a machine again.

use std::io::{self, BufRead, ErrorKind};
use std::path::Path;

use playpen_sparse::MAX_DATA_BYTES;

use crate::store::{NewFile, Room, files};

const PAGE_BYTES: usize = 4096;

// What each piece of the stream begins with.
const SECTION_START: u8 = 1;
const SECTION_PART: u8 = 2;
const SECTION_END: u8 = 3;
const SUBSECTION: u8 = 5;
const CONFIGURATION: u8 = 7;
const COMMAND: u8 = 8;
const FOOTER: u8 = 0x7e;

// Each record of the section `ram` begins with an offset, whose low bits say what follows.
const ZERO_PAGE: u64 = 0x02;
const BLOCK_LIST: u64 = 0x04;
const PAGE: u64 = 0x08;
const END_OF_RECORDS: u64 = 0x10;
/// Some releases of QEMU 8.1 send it though they have only one channel.
const FLUSH_CHANNELS: u64 = 0x200;
/// Without it, the name of a block comes first.
const SAME_BLOCK: u64 = 0x20;

/// Writes the two files into `folder`. `memory` is the name that QEMU has for the guest's. It blocks.
pub(super) fn split(input: impl BufRead, memory: &str, folder: &Path, room: Room) -> io::Result<()> {
    let create = |name| {
        NewFile::create(&folder.join(name)).map(|file| Output { file, offset: 0, unwritten: Vec::new() })
    };
    let (devices, image) = (create(files::DEVICES)?, create(files::MEMORY)?);
    Splitter { input, memory_name: memory.as_bytes(), block: Vec::new(), devices, image, room }.run()
}

fn unknown(what: impl std::fmt::Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("this QEMU saves {what}, which Playpen does not know"))
}

/// Gathers small writes that follow each other.
struct Output {
    file: NewFile,
    offset: u64,
    unwritten: Vec<u8>,
}

impl Output {
    fn end(&self) -> u64 {
        self.offset + self.unwritten.len() as u64
    }

    fn write(&mut self, offset: u64, bytes: &[u8], room: &mut Room) -> io::Result<()> {
        if offset != self.end() || self.unwritten.len() >= MAX_DATA_BYTES {
            self.flush(room)?;
            self.offset = offset;
        }
        self.unwritten.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self, room: &mut Room) -> io::Result<()> {
        self.file.write(self.offset, &self.unwritten, room)?;
        self.unwritten.clear();
        Ok(())
    }
}

struct Splitter<'a, R> {
    input: R,
    memory_name: &'a [u8],
    /// The one that the last page was of.
    block: Vec<u8>,
    devices: Output,
    image: Output,
    room: Room,
}

impl<R: BufRead> Splitter<'_, R> {
    fn run(mut self) -> io::Result<()> {
        let _magic_and_version = self.pass::<8>()?;
        self.split_memory()?;
        while let rest @ [_, ..] = self.input.fill_buf()? {
            let length = rest.len();
            self.devices.write(self.devices.end(), rest, &mut self.room)?;
            self.input.consume(length);
        }
        self.devices.flush(&mut self.room)?;
        self.image.flush(&mut self.room)
    }

    /// Goes on to the end of the section `ram`, which only the configuration comes before.
    fn split_memory(&mut self) -> io::Result<()> {
        let mut image_end = 0;
        loop {
            match self.pass()? {
                [CONFIGURATION] => {
                    let length = u32::from_be_bytes(self.pass()?);
                    self.pass_many(length.into())?;
                }
                [SUBSECTION] => {
                    let name = self.pass_name()?;
                    let [_version @ .., bits] = self.pass::<8>()?;
                    if name != b"configuration/target-page-bits" || u32::from(bits) != PAGE_BYTES.ilog2() {
                        return Err(unknown(name.escape_ascii()));
                    }
                }
                [COMMAND] => {
                    let [_, _, length @ ..] = self.pass::<4>()?;
                    self.pass_many(u16::from_be_bytes(length).into())?;
                }
                [FOOTER] => _ = self.pass::<4>()?,
                [kind @ (SECTION_START | SECTION_PART | SECTION_END)] => {
                    let _id = self.pass::<4>()?;
                    if kind == SECTION_START {
                        let name = self.pass_name()?;
                        if name != b"ram" {
                            return Err(unknown(name.escape_ascii()));
                        }
                        let _instance_and_version = self.pass::<8>()?;
                    }
                    while self.split_record(&mut image_end)? {}
                    if kind == SECTION_END {
                        return Ok(());
                    }
                }
                [other] => return Err(unknown(format_args!("a section of kind {other}"))),
            }
        }
    }

    /// Returns whether another follows. `image_end` is how far the image has been written.
    fn split_record(&mut self, image_end: &mut u64) -> io::Result<bool> {
        let head = self.take::<8>()?;
        let flags = u64::from_be_bytes(head) % PAGE_BYTES as u64;
        let offset = u64::from_be_bytes(head) - flags;
        let kind = flags & !SAME_BLOCK;
        if let END_OF_RECORDS | BLOCK_LIST | FLUSH_CHANNELS = kind {
            self.keep(&head)?;
            if kind == BLOCK_LIST {
                self.pass_block_list(offset)?;
            }
            return Ok(kind != END_OF_RECORDS);
        }
        let is_named = flags & SAME_BLOCK == 0;
        if is_named {
            self.block = self.take_name()?;
        }
        let page;
        let contents: &[u8] = match kind {
            ZERO_PAGE => &self.take::<1>()?,
            PAGE => {
                page = self.take::<PAGE_BYTES>()?;
                &page
            }
            _ => return Err(unknown(format_args!("a page with the flags {flags:#x}"))),
        };
        if self.block != self.memory_name {
            let name =
                if is_named { [&[self.block.len() as u8][..], &self.block].concat() } else { Vec::new() };
            [&head, &name[..], contents].into_iter().try_for_each(|bytes| self.keep(bytes))?;
        } else if kind == PAGE {
            self.image.write(offset, contents, &mut self.room)?;
            *image_end = (*image_end).max(self.image.end());
        } else if offset < *image_end {
            // A page may come twice.
            self.image.write(offset, &[0; PAGE_BYTES], &mut self.room)?;
        }
        Ok(true)
    }

    fn pass_block_list(&mut self, mut total_bytes: u64) -> io::Result<()> {
        let mut memory_bytes = None;
        while total_bytes > 0 {
            let name = self.pass_name()?;
            let size = u64::from_be_bytes(self.pass()?);
            total_bytes = total_bytes.saturating_sub(size);
            memory_bytes = memory_bytes.or((name == self.memory_name).then_some(size));
        }
        let size = memory_bytes.ok_or_else(|| unknown("its memory under another name"))?;
        self.image.file.set_mapped_size(size, &mut self.room)
    }

    fn take<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.input.read_exact(&mut bytes).map(|()| bytes)
    }

    fn take_name(&mut self) -> io::Result<Vec<u8>> {
        let mut name = vec![0; self.take::<1>()?[0].into()];
        self.input.read_exact(&mut name).map(|()| name)
    }

    fn keep(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.devices.write(self.devices.end(), bytes, &mut self.room)
    }

    /// Takes them, and keeps them in the stream.
    fn pass<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let bytes = self.take()?;
        self.keep(&bytes).map(|()| bytes)
    }

    fn pass_many(&mut self, count: u64) -> io::Result<Vec<u8>> {
        (0..count).map(|_| self.pass().map(|[byte]| byte)).collect()
    }

    fn pass_name(&mut self) -> io::Result<Vec<u8>> {
        let [length] = self.pass()?;
        self.pass_many(length.into())
    }
}
