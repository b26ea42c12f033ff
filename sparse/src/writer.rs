//! Writes a stream.

use std::io::{self, Write};

use crate::{DATA, END, MAX_DATA_BYTES, PART};

/// Without [`end`](Self::end), a reader takes what it has written for a stream that was cut.
#[derive(Debug)]
pub struct Writer<W>(W);

impl<W: Write> Writer<W> {
    /// `output` should have a buffer.
    pub fn new(output: W) -> Self {
        Self(output)
    }

    /// Begins a part, which is all zero but for the data that follows.
    pub fn part(&mut self, name: &str, size: u64) -> io::Result<()> {
        self.record(PART, size, name.as_bytes())
    }

    /// It must lie past all earlier data of the part.
    pub fn data(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let offsets = (offset..).step_by(MAX_DATA_BYTES);
        bytes.chunks(MAX_DATA_BYTES).zip(offsets).try_for_each(|(piece, at)| self.record(DATA, at, piece))
    }

    /// A small part, with all of its data.
    pub fn whole(&mut self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.part(name, bytes.len() as u64)?;
        self.data(0, bytes)
    }

    /// Sends on what is in the buffer.
    pub fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }

    /// Ends the stream, and flushes it.
    pub fn end(mut self) -> io::Result<()> {
        self.record(END, 0, &[])?;
        self.0.flush()
    }

    fn record(&mut self, kind: u8, number: u64, bytes: &[u8]) -> io::Result<()> {
        self.0
            .write_all(&[&[kind][..], &number.to_be_bytes(), &(bytes.len() as u32).to_be_bytes()].concat())?;
        self.0.write_all(bytes)
    }
}
