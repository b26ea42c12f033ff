//! Keeps WireGuard private keys between commands, so that a retry or a later connect has the same one.
//!
//! Each claim has a folder, named by the hash of the server's URL and the idempotency key. It holds
//! `private.key`, as `wg` writes one, and the last answer in `alloc.json`.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{ErrorKind, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use playpen_api::{Allocation, IdempotencyKey, PrivateKey};
use tempfile::NamedTempFile;

use crate::{Error, Result};

const KEY_FILE: &str = "private.key";
const ANSWER_FILE: &str = "alloc.json";

/// A folder of private keys that only its owner can read.
#[derive(Debug, Clone)]
pub struct KeyStore(PathBuf);

/// The place of one claim in a [`KeyStore`]. It may be empty.
#[derive(Debug, Clone)]
pub struct StoredKey(PathBuf);

impl KeyStore {
    /// The store in `folder`, which is made when it is first needed.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self(folder.into())
    }

    /// The place of this key's claim on this server.
    pub fn entry(&self, server: &str, key: &IdempotencyKey) -> StoredKey {
        StoredKey(self.0.join(key.digest(server)))
    }
}

impl StoredKey {
    /// The private key. If there is none yet, one is made, and racing callers all get that one.
    pub fn private_key(&self) -> Result<PrivateKey> {
        let path = self.0.join(KEY_FILE);
        if !path.exists() {
            let file = self.draft(&format!("{}\n", PrivateKey::generate().to_secret().expose()))?;
            if let Err(failure) = file.persist_noclobber(&path)
                && failure.error.kind() != ErrorKind::AlreadyExists
            {
                return Err(Error::file(&path)(failure.error));
            }
        }
        fs::read_to_string(&path).map_err(Error::file(&path))?.parse().map_err(Error::file(&path))
    }

    /// Remembers the answer, for a later connect.
    pub fn save(&self, allocation: &Allocation) -> Result<()> {
        let path = self.0.join(ANSWER_FILE);
        let file = self.draft(&format!("{:#}\n", serde_json::json!(allocation)))?;
        file.persist(&path).map(drop).map_err(Error::file(&path))
    }

    /// The answer that was saved last.
    pub fn allocation(&self) -> Result<Option<Allocation>> {
        let path = self.0.join(ANSWER_FILE);
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => serde_json::from_slice(&bytes.map_err(Error::file(&path))?)
                .map_err(|_| Error::file(&path)("it is damaged; repeat the alloc to write it again")),
        }
    }

    /// Reserves the private key for one tunnel, until the result is dropped. `None` if another process
    /// has it: two tunnels with one key would take the machine's traffic from each other.
    pub fn lock(&self) -> Result<Option<File>> {
        let folder = File::open(self.folder()?).map_err(Error::file(&self.0))?;
        match folder.try_lock() {
            Ok(()) => Ok(Some(folder)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(Error::file(&self.0)(error)),
        }
    }

    /// Whether this is the private key that is stored.
    pub fn holds(&self, key: &PrivateKey) -> bool {
        fs::read_to_string(self.0.join(KEY_FILE))
            .is_ok_and(|text| key.to_secret().matches(text.trim().as_bytes()))
    }

    /// Forgets the key and the answer.
    pub fn remove(&self) -> Result<()> {
        match fs::remove_dir_all(&self.0) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::file(&self.0)(error)),
            _ => Ok(()),
        }
    }

    fn folder(&self) -> Result<&Path> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0).map_err(Error::file(&self.0))?;
        Ok(&self.0)
    }

    /// A whole file of mode 0600, ready to be given its name.
    fn draft(&self, text: &str) -> Result<NamedTempFile> {
        let written = NamedTempFile::new_in(self.folder()?).and_then(|mut file| {
            file.write_all(text.as_bytes())?;
            file.as_file().sync_data().map(|()| file)
        });
        written.map_err(Error::file(&self.0))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn racing_callers_share_one_private_key_for_each_server_until_it_is_removed() {
        let folder = tempfile::tempdir().unwrap();
        let (store, key) = (KeyStore::new(folder.path().join("keys")), "../job".parse().unwrap());
        let public = |server| store.entry(server, &key).private_key().unwrap().public_key();
        let keys =
            std::thread::scope(|s| [(); 8].map(|()| s.spawn(|| public("a"))).map(|t| t.join().unwrap()));
        assert_eq!(keys, [keys[0]; 8]);
        assert_ne!(public("b"), keys[0]);

        let entry = store.entry("a", &key);
        assert_eq!(fs::metadata(entry.0.join(KEY_FILE)).unwrap().permissions().mode() & 0o777, 0o600);
        let held = entry.lock().unwrap();
        assert!(held.is_some() && entry.lock().unwrap().is_none());
        entry.remove().unwrap();
        assert_ne!(public("a"), keys[0]);
    }
}
