//! Raw and qcow2 files.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use imago::{
    DenyImplicitOpenGate, FormatAccess, FormatCreateBuilder, FormatDriverBuilder, file::File as Storage,
    qcow2::Qcow2,
};
use playpen_sparse::MAX_DATA_BYTES;

use super::qcow2;
use crate::{Error, Result};

const QCOW2_MAGIC: &[u8] = b"QFI\xfb";

/// What people take for a disk image, by its first bytes. As a raw one, it would only fail to boot.
const OTHER_FORMATS: [(&[u8], &str); 12] = [
    (b"\x1f\x8b\x08", "compressed with gzip; unpack it first"),
    (b"\xfd7zXZ\0", "compressed with xz; unpack it first"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it first"),
    (b"BZh91AY", "compressed with bzip2; unpack it first"),
    (b"PK\x03\x04", "a ZIP archive; unpack it first"),
    (b"KDMV", "a VMDK; convert it with `qemu-img convert -O qcow2`"),
    (b"# Disk DescriptorFile", "a VMDK; convert it with `qemu-img convert -O qcow2`"),
    (b"vhdxfile", "a VHDX; convert it with `qemu-img convert -O qcow2`"),
    (b"conectix", "a VHD; convert it with `qemu-img convert -O qcow2`"),
    (b"<<< ", "a VDI; convert it with `qemu-img convert -O qcow2`"),
    (b"PLAYSNAP", "a snapshot; start from it with --from"),
    (b"version https://git-lfs", "a pointer of Git LFS; run `git lfs pull`"),
];

/// How a disk is written to a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ImageFormat {
    /// QEMU's, which is only as large as its data.
    Qcow2,
    /// Byte for byte, in a sparse file.
    Raw,
}

impl ImageFormat {
    /// Raw for a name that ends in `.raw` or `.img`, and qcow2 for any other.
    pub fn of_name(path: &Path) -> Self {
        let is_raw =
            |ending: &std::ffi::OsStr| ["raw", "img"].iter().any(|raw| ending.eq_ignore_ascii_case(raw));
        if path.extension().is_some_and(is_raw) { Self::Raw } else { Self::Qcow2 }
    }
}

/// One that is open for reading. Its name does not say its format: many a qcow2 is called `.img`.
pub(crate) struct Image {
    path: PathBuf,
    file: File,
    file_bytes: u64,
    qcow2: Option<FormatAccess<Storage>>,
}

/// Keeps a failure to read an image apart from one of whoever is given its data.
enum Stop {
    Image(io::Error),
    Visitor(Error),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Image(error)
    }
}

impl Image {
    pub fn open(path: &Path) -> Result<Self> {
        Self::read_head(path).map_err(Error::file(path))
    }

    fn read_head(path: &Path) -> io::Result<Self> {
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a plain file"));
        }
        let mut file = File::open(path)?;
        let mut head = Vec::new();
        (&file).take(64).read_to_end(&mut head)?;
        let file_bytes = file.seek(SeekFrom::End(0))?;
        let qcow2 = match OTHER_FORMATS.iter().find(|(magic, _)| head.starts_with(magic)) {
            _ if head.is_empty() => return Err(io::Error::other("it is empty")),
            Some((_, what)) => return Err(io::Error::other(format!("it is {what}"))),
            None if head.starts_with(QCOW2_MAGIC) => Some(qcow2::open(&file, file_bytes)?),
            None => None,
        };
        Ok(Self { path: path.into(), file, file_bytes, qcow2 })
    }

    /// That of the disk that it is an image of.
    pub fn size(&self) -> u64 {
        self.qcow2.as_ref().map_or(self.file_bytes, FormatAccess::size)
    }

    /// Calls `visit` with all but its holes, in order. It blocks.
    pub fn for_each_piece(&self, mut visit: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        let visit = |offset, bytes: &[u8]| visit(offset, bytes).map_err(Stop::Visitor);
        let outcome = match &self.qcow2 {
            Some(qcow2) => read_qcow2(qcow2, visit),
            None => playpen_sparse::for_each_piece(&self.file, visit),
        };
        outcome.map_err(|stop| match stop {
            Stop::Image(error) => Error::file(&self.path)(error),
            Stop::Visitor(error) => error,
        })
    }
}

fn read_qcow2(
    qcow2: &FormatAccess<Storage>,
    mut visit: impl FnMut(u64, &[u8]) -> Result<(), Stop>,
) -> Result<(), Stop> {
    let mut buffer = vec![0; MAX_DATA_BYTES];
    qcow2::for_each_stored(qcow2, |range, _| {
        range.clone().step_by(MAX_DATA_BYTES).try_for_each(|offset| {
            let bytes = &mut buffer[..(range.end - offset).min(MAX_DATA_BYTES as u64) as usize];
            qcow2.read(&mut *bytes, offset)?;
            visit(offset, bytes)
        })
    })
}

/// One that is being written.
pub(super) enum NewImage {
    Qcow2(FormatAccess<Storage>),
    Raw(File),
}

impl NewImage {
    pub fn create(file: File, format: ImageFormat, size: u64) -> io::Result<Self> {
        if format == ImageFormat::Raw {
            return file.set_len(size).map(|()| Self::Raw(file));
        }
        let builder = Qcow2::<Storage>::create_builder(file.try_into()?).size(size);
        let qcow2 = builder
            .create_open(DenyImplicitOpenGate::default(), |file| Ok(Qcow2::builder(file).write(true)))?;
        Ok(Self::Qcow2(FormatAccess::new(qcow2)))
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Qcow2(qcow2) => qcow2.write(bytes, offset),
            Self::Raw(file) => file.write_all_at(bytes, offset),
        }
    }

    pub fn finish(self) -> io::Result<()> {
        if let Self::Qcow2(qcow2) = self { qcow2.flush() } else { Ok(()) }
    }
}
