//! Files that hold passwords and keys. Only their owner can read them, and they are whole or not there.

use std::{
    fs,
    io::{ErrorKind, Write},
    path::Path,
};

use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

use crate::{Error, Result};

/// `remedy` is for one that is damaged.
pub(crate) fn read_json<T: DeserializeOwned>(path: &Path, remedy: &str) -> Result<Option<T>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        // The parser's own message might repeat a password.
        bytes => serde_json::from_slice(&bytes.map_err(Error::file(path))?)
            .map_err(|_| Error::file(path)(format!("it is damaged; {remedy}"))),
    }
}

/// One that is ready to be given its name.
pub(crate) fn unnamed(folder: &Path, bytes: &[u8]) -> Result<NamedTempFile> {
    let write = || {
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(bytes)?;
        file.as_file().sync_data().map(|()| file)
    };
    write().map_err(Error::file(folder))
}

pub(crate) fn write(folder: &Path, name: &str, bytes: &[u8]) -> Result<()> {
    let path = folder.join(name);
    unnamed(folder, bytes)?.persist(&path).map(drop).map_err(Error::file(&path))
}
