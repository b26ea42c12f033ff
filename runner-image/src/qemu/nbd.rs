//! Serves a disk or a streamed image to QEMU by the Network Block Device protocol, over a socket pair.
//!
//! No flush is offered. A write is in the host's cache when it is answered, and a machine does not outlive its host.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use crate::machine::media::Stream;
use crate::store::SharedDisk;

/// Its name, that options follow, and the flags for a fixed handshake without padding.
const GREETING: &[u8] = b"NBDMAGICIHAVEOPT\0\x03";
const OPTION_REPLY: u64 = 0x0003_e889_0455_65a9;
const REPLY: u32 = 0x6744_6698;

const OPTION_GO: u32 = 7;
const ACKNOWLEDGED: u32 = 1;
const INFORMATION: u32 = 3;
const UNSUPPORTED: u32 = 1 << 31 | 1;

/// That there are flags, and that it takes trims, zeroes and fast zeroes.
const DISK_FEATURES: u16 = 1 | 1 << 5 | 1 << 6 | 1 << 11;
/// That there are flags, and that it is read-only.
const IMAGE_FEATURES: u16 = 1 | 1 << 1;

const READ: u16 = 0;
const WRITE: u16 = 1;
const DISCONNECT: u16 = 2;
const TRIM: u16 = 4;
const WRITE_ZEROES: u16 = 6;

/// The most that QEMU sends or asks for at once.
const MAX_REQUEST_BYTES: usize = 32 << 20;

/// QEMU rounds a file up to this, too.
const SECTOR_BYTES: u64 = 512;

pub(super) enum Export {
    Disk(SharedDisk),
    Image(Arc<Stream>),
}

/// Returns QEMU's end. A thread serves the other until that is closed.
pub(super) fn serve(export: Export) -> io::Result<OwnedFd> {
    let (ours, theirs) = UnixStream::pair()?;
    std::thread::Builder::new().name("disk".into()).spawn(move || {
        let mut client = Client(BufReader::new(ours));
        let (size, features) = match &export {
            Export::Disk(disk) => (disk.lock().size(), DISK_FEATURES),
            Export::Image(stream) => (stream.length().next_multiple_of(SECTOR_BYTES), IMAGE_FEATURES),
        };
        let ended = client.negotiate(size, features).and_then(|()| client.transmit(&export));
        tracing::trace!(?ended, "QEMU has left a disk");
    })?;
    Ok(theirs.into())
}

struct Client(BufReader<UnixStream>);

impl Client {
    fn take<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }

    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.get_mut().write_all(bytes)
    }

    fn negotiate(&mut self, size: u64, features: u16) -> io::Result<()> {
        self.send(GREETING)?;
        let _flags = self.take::<4>()?;
        loop {
            let _magic = self.take::<8>()?;
            let option = u32::from_be_bytes(self.take()?);
            let length = u32::from_be_bytes(self.take()?);
            io::copy(&mut self.0.by_ref().take(length.into()), &mut io::sink())?;
            let mut reply = |kind: u32, data: &[u8]| {
                let words = [option, kind, data.len() as u32].map(u32::to_be_bytes);
                self.send(&[&OPTION_REPLY.to_be_bytes(), words.as_flattened(), data].concat())
            };
            if option == OPTION_GO {
                reply(INFORMATION, &[&[0, 0][..], &size.to_be_bytes(), &features.to_be_bytes()].concat())?;
                return reply(ACKNOWLEDGED, &[]);
            }
            reply(UNSUPPORTED, &[])?;
        }
    }

    fn transmit(&mut self, export: &Export) -> io::Result<()> {
        // One this large is mapped: only the pages in use cost memory, and they go back with it. The allocator would keep a
        // smaller one, in another arena for each run's thread.
        let mut buffer = vec![0; MAX_REQUEST_BYTES];
        loop {
            let _magic_and_flags = self.take::<6>()?;
            let command = u16::from_be_bytes(self.take()?);
            let cookie = self.take::<8>()?;
            let offset = u64::from_be_bytes(self.take()?);
            let length = u32::from_be_bytes(self.take()?);
            let data_bytes = if matches!(command, READ | WRITE) { length as usize } else { 0 };
            if command == DISCONNECT || data_bytes > MAX_REQUEST_BYTES {
                return Ok(());
            }
            let data = &mut buffer[..data_bytes];
            if command == WRITE {
                self.0.read_exact(data)?;
            }
            let outcome = match (command, export) {
                (READ, Export::Image(stream)) => stream.read(data, offset),
                (READ, Export::Disk(disk)) => disk.lock().read(data, offset),
                (WRITE, Export::Disk(disk)) => disk.lock().write(data, offset),
                (TRIM | WRITE_ZEROES, Export::Disk(disk)) => disk.lock().zero(offset, length.into()),
                _ => Err(ErrorKind::InvalidInput.into()),
            };
            let error: u32 = match outcome.map_err(|error| error.kind()) {
                Ok(()) => 0,
                Err(ErrorKind::InvalidInput) => 22,
                Err(ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge) => 28,
                Err(_) => 5,
            };
            self.send(&[&REPLY.to_be_bytes()[..], &error.to_be_bytes(), &cookie].concat())?;
            if command == READ && error == 0 {
                self.send(data)?;
            }
        }
    }
}
