//! Keeps what is written within a limit, and off the last of the host's disk.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use playpen_api::ByteSize;
use rustix::fs::{FallocateFlags, fallocate, fstatfs, fstatvfs};

/// What is left free, since a full disk would stop the machine too.
const SPARE_BYTES: u64 = 8 << 20;

const PAGE_BYTES: u64 = 4096;

const TMPFS: u64 = 0x0102_1994;

/// Fails unless the file system of `file` has room for that many bytes more.
pub(crate) fn check_free_space(file: impl AsFd, bytes: u64) -> io::Result<()> {
    let disk = fstatvfs(file)?;
    match bytes <= disk.f_bavail.saturating_mul(disk.f_frsize).saturating_sub(SPARE_BYTES) {
        true => Ok(()),
        false => Err(io::Error::new(ErrorKind::StorageFull, "the runner's disk is full")),
    }
}

/// What is left of the limit on a machine's snapshots.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Room {
    limit: ByteSize,
    left: u64,
}

impl Room {
    pub fn new(limit: ByteSize) -> Self {
        Self { limit, left: limit.0 }
    }

    /// A write takes every page that it touches.
    pub fn spend_on(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.spend((offset % PAGE_BYTES + bytes.len() as u64).next_multiple_of(PAGE_BYTES))
    }

    pub fn spend(&mut self, bytes: u64) -> io::Result<()> {
        self.left = self.left.checked_sub(bytes).ok_or_else(|| {
            let limit = self.limit;
            let over =
                format!("the machine's snapshots would take more than the {limit} that they may; delete one");
            io::Error::new(ErrorKind::QuotaExceeded, over)
        })?;
        Ok(())
    }
}

/// A sparse file that is written within a [`Room`].
pub(crate) struct NewFile {
    file: File,
    is_paid_for: bool,
}

impl NewFile {
    pub fn create(path: &Path) -> io::Result<Self> {
        Ok(Self { file: File::create_new(path)?, is_paid_for: false })
    }

    pub fn set_size(&self, size: u64) -> io::Result<()> {
        self.file.set_len(size)
    }

    /// As [`set_size`](Self::set_size), for one that will be mapped. In a tmpfs even reading a hole would then fill it,
    /// and kill the reader if there is no room.
    pub fn set_mapped_size(&mut self, size: u64, room: &mut Room) -> io::Result<()> {
        if u64::try_from(i128::from(fstatfs(&self.file)?.f_type)) == Ok(TMPFS) {
            room.spend(size)?;
            check_free_space(&self.file, size)?;
            fallocate(&self.file, FallocateFlags::empty(), 0, size)?;
            self.is_paid_for = true;
        }
        self.set_size(size)
    }

    pub fn write(&self, offset: u64, bytes: &[u8], room: &mut Room) -> io::Result<()> {
        if !self.is_paid_for {
            room.spend_on(offset, bytes)?;
            check_free_space(&self.file, bytes.len() as u64)?;
        }
        self.file.write_all_at(bytes, offset)
    }
}
