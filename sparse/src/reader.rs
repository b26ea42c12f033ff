//! Reads a stream that anybody may have written.

use std::io::{self, ErrorKind, Read};

use crate::{DATA, END, MAX_DATA_BYTES, PART};

const MAX_NAME_BYTES: usize = 32;

/// What a part says of itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Part {
    /// Lower-case letters, digits and `-`.
    pub name: String,
    /// With its holes.
    pub size: u64,
}

/// It reads nothing past the stream's end, so another may follow. All data that it gives is inside its part, and in order.
#[derive(Debug)]
pub struct Reader<R> {
    input: R,
    /// The kind and the number of a record that has been read, and not yet given.
    unused: Option<(u8, u64)>,
    bytes: Vec<u8>,
    /// What is left of the part.
    open: std::ops::Range<u64>,
}

fn damaged(how: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("it is damaged: {how}"))
}

impl<R: Read> Reader<R> {
    /// `input` should have a buffer.
    pub fn new(input: R) -> Self {
        Self { input, unused: None, bytes: Vec::new(), open: 0..0 }
    }

    /// Passes over what is left of the part, and begins the next. `None` is the end of the stream.
    pub fn next_part(&mut self) -> io::Result<Option<Part>> {
        while self.next_data()?.is_some() {}
        let Some((PART, size)) = self.unused.take_if(|(kind, _)| *kind == PART) else { return Ok(None) };
        let is_plain = |byte: &u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        if self.bytes.len() > MAX_NAME_BYTES || !self.bytes.iter().all(is_plain) {
            return Err(damaged("a part has no proper name"));
        }
        self.open = 0..size;
        Ok(Some(Part { name: String::from_utf8_lossy(&self.bytes).into(), size }))
    }

    /// As [`next_part`](Self::next_part), where that must have this name. Returns its size.
    pub fn expect_part(&mut self, name: &str) -> io::Result<u64> {
        let part = self.next_part()?.filter(|part| part.name == name);
        part.map(|part| part.size).ok_or_else(|| damaged(&format!("it lacks the part `{name}`")))
    }

    /// Fails unless the stream ends with the part that has been begun.
    pub fn expect_end(&mut self) -> io::Result<()> {
        self.next_part()?
            .map_or(Ok(()), |part| Err(damaged(&format!("the part `{}` is one too many", part.name))))
    }

    /// The part's next data, and where that goes.
    pub fn next_data(&mut self) -> io::Result<Option<(u64, &[u8])>> {
        if self.unused.is_none() {
            self.unused = Some(self.read_record().map_err(|error| match error.kind() {
                ErrorKind::UnexpectedEof => io::Error::new(ErrorKind::UnexpectedEof, "it is cut short"),
                _ => error,
            })?);
        }
        let Some((_, offset)) = self.unused.take_if(|(kind, _)| *kind == DATA) else { return Ok(None) };
        let end = offset.checked_add(self.bytes.len() as u64);
        let end = end.filter(|end| self.open.contains(&offset) && (offset + 1..=self.open.end).contains(end));
        self.open.start = end.ok_or_else(|| damaged("data lies outside its part"))?;
        Ok(Some((offset, &self.bytes)))
    }

    /// All of a part that has just been begun, if it has at most `limit` bytes.
    pub fn whole(&mut self, limit: usize) -> io::Result<Vec<u8>> {
        if self.open.end > limit as u64 {
            return Err(damaged(&format!("a part has more than the {limit} bytes that it may")));
        }
        let mut whole = vec![0; self.open.end as usize];
        while let Some((offset, bytes)) = self.next_data()? {
            whole[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        }
        Ok(whole)
    }

    fn read_record(&mut self) -> io::Result<(u8, u64)> {
        let mut head = [0; 13];
        self.input.read_exact(&mut head)?;
        let [kind, number @ .., a, b, c, d] = head;
        let length = u32::from_be_bytes([a, b, c, d]) as usize;
        if ![PART, DATA, END].contains(&kind) {
            return Err(damaged("a record is of no known kind"));
        }
        if length > MAX_DATA_BYTES {
            return Err(damaged("a record is too long"));
        }
        self.bytes.resize(length, 0);
        self.input.read_exact(&mut self.bytes)?;
        Ok((kind, u64::from_be_bytes(number)))
    }
}
