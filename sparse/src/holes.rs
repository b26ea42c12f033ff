//! Finds what is worth sending.

use std::{fs::File, io, os::unix::fs::FileExt};

use rustix::{
    fs::{SeekFrom, seek},
    io::Errno,
};

use crate::MAX_DATA_BYTES;

/// The smallest hole, as on most file systems.
const ZEROS: [u8; 4096] = [0; 4096];

/// The runs of `bytes` that are not all zero, each with its offset. `bytes` begin at `offset`.
pub fn without_zeros(offset: u64, bytes: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    let is_zero = |page: &&[u8]| **page == ZEROS[..page.len()];
    let mut position = 0;
    std::iter::from_fn(move || {
        position += bytes[position..].chunks(ZEROS.len()).take_while(is_zero).map(<[u8]>::len).sum::<usize>();
        let start = position;
        let filled = bytes[start..].chunks(ZEROS.len()).take_while(|page| !is_zero(page));
        position += filled.map(<[u8]>::len).sum::<usize>();
        (position > start).then(|| (offset + start as u64, &bytes[start..position]))
    })
}

/// Calls `visit` with each run of a file that is not all zero, in order, and in pieces of at most [`MAX_DATA_BYTES`].
pub fn for_each_extent(file: &File, mut visit: impl FnMut(u64, &[u8]) -> io::Result<()>) -> io::Result<()> {
    for_each_piece(file, |offset, piece| {
        without_zeros(offset, piece).try_for_each(|(offset, run)| visit(offset, run))
    })
}

/// The same with all that the file has stored, which is all but its holes.
pub fn for_each_piece<E: From<io::Error>>(
    file: &File,
    mut visit: impl FnMut(u64, &[u8]) -> Result<(), E>,
) -> Result<(), E> {
    let mut buffer = vec![0; MAX_DATA_BYTES];
    let mut end = 0;
    loop {
        let start = match seek(file, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => return Ok(()),
            start => start.map_err(io::Error::from)?,
        };
        end = seek(file, SeekFrom::Hole(start)).map_err(io::Error::from)?;
        for offset in (start..end).step_by(MAX_DATA_BYTES) {
            let piece = &mut buffer[..(end - offset).min(MAX_DATA_BYTES as u64) as usize];
            file.read_exact_at(piece, offset)?;
            visit(offset, piece)?;
        }
    }
}
