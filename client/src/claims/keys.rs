//! Keeps WireGuard private keys between commands, so that a retry or a later connect has the same one.
//!
//! ```text
//! HASH/                 of the server's URL and the idempotency key
//!   CLAIM/              the claim's name, which differs from caller to caller
//!     private.key       as `wg` writes one
//!     alloc.json        the last answer
//!     bridges.json      the host's bridges that its lab file names, if any
//!     seed.json         what its machines are to start with, if anything
//!     credentials       a digest of those that got it, by which it is found while the server is down
//! ```
//!
//! For a server that does not say who the caller is, the files are in `HASH/` itself. They move to the claim's folder
//! once a server shows whose they are.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, ErrorKind},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use playpen_api::{Alloc, Allocation, IdempotencyKey, PrivateKey, PublicKey};
use serde::de::DeserializeOwned;

use super::status::KeyStatus;
use crate::{Client, Error, Result, Seed, private_files};

const KEY_FILE: &str = "private.key";
const ANSWER_FILE: &str = "alloc.json";
const BRIDGES_FILE: &str = "bridges.json";
const SEED_FILE: &str = "seed.json";
const CREDENTIALS_FILE: &str = "credentials";

/// A folder of private keys that only its owner can read.
#[derive(Debug, Clone)]
pub struct KeyStore(PathBuf);

/// The place of one claim in a [`KeyStore`]. It may be empty.
#[derive(Debug, Clone)]
pub struct StoredKey {
    /// The folder of all callers who use this key's text on this server.
    shared: PathBuf,
    /// That folder, or one in it.
    folder: PathBuf,
    credentials: String,
}

impl KeyStore {
    /// The store in `folder`, which is made when it is first needed.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self(folder.into())
    }

    /// The place of this key's claim. It asks the server who the client is.
    pub async fn entry(&self, client: &Client, key: &IdempotencyKey) -> Result<StoredKey> {
        let unnamed = self.unnamed(client, key);
        match client.look_up(key).await? {
            Some(status) => unnamed.entry_of(&status, key),
            None => Ok(unnamed),
        }
    }

    /// As [`entry`](Self::entry), but a tunnel needs no server, so an outage does not hide a saved answer.
    pub async fn entry_or_saved(&self, client: &Client, key: &IdempotencyKey) -> Result<StoredKey> {
        match self.entry(client, key).await {
            Err(error) if matches!(error, Error::Unreachable { .. }) || error.code() >= Some(500) => {
                let saved = self.saved_entry(client, key);
                if saved.allocation()?.is_some() { Ok(saved) } else { Err(error) }
            }
            found => found,
        }
    }

    /// Removes the private key that has this public one, without asking the server. Its claim must have ended.
    pub fn forget(&self, server: &str, key: &IdempotencyKey, public_key: PublicKey) -> Result<()> {
        let shared = self.0.join(key.digest(server));
        let folders = fs::read_dir(&shared).into_iter().flatten().flatten().map(|entry| entry.path());
        let has_it = |folder: &PathBuf| {
            let text = fs::read_to_string(folder.join(KEY_FILE)).unwrap_or_default();
            text.parse::<PrivateKey>().is_ok_and(|own| own.public_key() == public_key)
        };
        let found = folders.chain([shared.clone()]).find(has_it);
        found.map_or(Ok(()), |folder| StoredKey { shared, folder, credentials: String::new() }.remove())
    }

    /// The place where an answer was saved with the client's very credentials.
    fn saved_entry(&self, client: &Client, key: &IdempotencyKey) -> StoredKey {
        let unnamed = self.unnamed(client, key);
        let is_ours = |folder: &PathBuf| {
            fs::read_to_string(folder.join(CREDENTIALS_FILE)).is_ok_and(|digest| digest == client.credentials)
        };
        let mut folders =
            fs::read_dir(&unnamed.shared).into_iter().flatten().flatten().map(|entry| entry.path());
        match folders.find(is_ours) {
            Some(folder) => StoredKey { folder, ..unnamed },
            None => unnamed,
        }
    }

    fn unnamed(&self, client: &Client, key: &IdempotencyKey) -> StoredKey {
        let shared = self.0.join(key.digest(client.server()));
        StoredKey { folder: shared.clone(), shared, credentials: client.credentials.clone() }
    }
}

impl StoredKey {
    /// The private key. If there is none yet, one is made, and racing callers all get that one.
    pub fn private_key(&self) -> Result<PrivateKey> {
        let path = self.folder.join(KEY_FILE);
        if !path.exists() {
            let file = private_files::unnamed(
                self.made_folder()?,
                format!("{}\n", PrivateKey::generate().to_secret().expose()).as_bytes(),
            )?;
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
        self.write(CREDENTIALS_FILE, &self.credentials)?;
        self.write(ANSWER_FILE, &format!("{:#}\n", serde_json::json!(allocation)))
    }

    /// The answer that was saved last.
    pub fn allocation(&self) -> Result<Option<Allocation>> {
        self.read(ANSWER_FILE)
    }

    /// Remembers [`ConnectOptions::bridges`](crate::ConnectOptions::bridges), of which the answer says nothing.
    pub fn save_bridges(&self, bridges: &BTreeMap<usize, String>) -> Result<()> {
        match bridges.is_empty() && !self.folder.join(BRIDGES_FILE).exists() {
            true => Ok(()),
            false => self.write(BRIDGES_FILE, &format!("{}\n", serde_json::json!(bridges))),
        }
    }

    /// The bridges that were saved last.
    pub fn bridges(&self) -> Result<BTreeMap<usize, String>> {
        Ok(self.read(BRIDGES_FILE)?.unwrap_or_default())
    }

    /// Remembers what the machines are to start with, for whoever first connects to them.
    pub fn save_seed(&self, seed: &Seed) -> Result<()> {
        match *seed == Seed::Blank && !self.folder.join(SEED_FILE).exists() {
            true => Ok(()),
            false => self.write(SEED_FILE, &serde_json::to_string(seed).map_err(Error::file(&self.folder))?),
        }
    }

    /// What was saved last.
    pub fn seed(&self) -> Result<Seed> {
        Ok(self.read(SEED_FILE)?.unwrap_or_default())
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        private_files::read_json(&self.folder.join(name), "repeat the alloc to write it again")
    }

    /// Reserves the private key for one tunnel, until the result is dropped. `None` if another process
    /// has it: two tunnels with one key would take the machine's traffic from each other.
    pub fn lock(&self) -> Result<Option<File>> {
        let folder = File::open(self.made_folder()?).map_err(Error::file(&self.folder))?;
        match folder.try_lock() {
            Ok(()) => Ok(Some(folder)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(Error::file(&self.folder)(error)),
        }
    }

    /// Removes it, if it still has this private key. After a dealloc by somebody else, it may be another command's.
    pub fn forget(&self, private_key: &PrivateKey) -> Result<()> {
        if self.holds(private_key) { self.remove() } else { Ok(()) }
    }

    /// Forgets the private key if the server, asked once, says that it opens no claim. Returns the claim that it opens.
    pub async fn forget_unless_claimed(
        &self,
        client: &Client,
        key: &IdempotencyKey,
        private_key: &PrivateKey,
    ) -> Result<Option<Alloc>> {
        let once = client.clone().with_patience(Duration::ZERO);
        let Ok(Some(status)) = once.look_up(key).await else { return Ok(None) };
        match status.claim_for(Some(private_key.public_key())) {
            Some(claim) => Ok(Some(claim.clone())),
            None => self.forget(private_key).map(|()| None),
        }
    }

    /// Whether this is the private key that is stored.
    fn holds(&self, key: &PrivateKey) -> bool {
        fs::read_to_string(self.folder.join(KEY_FILE))
            .is_ok_and(|text| key.to_secret().matches(text.trim().as_bytes()))
    }

    /// Forgets the key and the answer. Other callers' stay.
    pub fn remove(&self) -> Result<()> {
        let remove_files = || {
            for entry in fs::read_dir(&self.folder)? {
                let entry = entry?;
                if !entry.file_type()?.is_dir() {
                    fs::remove_file(entry.path())?;
                }
            }
            io::Result::Ok(())
        };
        match remove_files() {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(Error::file(&self.folder)(error));
            }
            _ => {}
        }
        // These fail while another caller has a folder inside.
        let _ = fs::remove_dir(&self.folder);
        let _ = fs::remove_dir(&self.shared);
        Ok(())
    }

    /// The caller's own place, with what this unnamed one holds of that caller's claim.
    fn entry_of(self, status: &KeyStatus, key: &IdempotencyKey) -> Result<Self> {
        let name = key.digest(&status.caller);
        let own = Self { folder: self.shared.join(&name), ..self.clone() };
        let answer = self.allocation().ok().flatten();
        let is_our_answer = answer.as_ref().and_then(|answer| Some(answer.claim.as_ref()?.name == name));
        let private_key = fs::read_to_string(self.folder.join(KEY_FILE)).ok();
        let parsed = private_key.as_ref().and_then(|text| text.parse::<PrivateKey>().ok());
        let opens_our_claim = parsed.is_some_and(|key| status.claim_for(Some(key.public_key())).is_some());
        if !opens_our_claim && is_our_answer != Some(true) {
            return Ok(own);
        }
        if let Some(text) = &private_key {
            own.write(KEY_FILE, text)?;
        }
        // Where the answer is another caller's, the private key serves both.
        if is_our_answer != Some(false) {
            answer.map(|answer| own.save(&answer)).transpose()?;
            self.remove()?;
        }
        Ok(own)
    }

    fn write(&self, name: &str, text: &str) -> Result<()> {
        private_files::write(self.made_folder()?, name, text.as_bytes())
    }

    fn made_folder(&self) -> Result<&Path> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.folder)
            .map_err(Error::file(&self.folder))?;
        Ok(&self.folder)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use jiff::Timestamp;
    use playpen_api::{
        Endpoint,
        claim::{ClaimSpec, ClaimStatus},
    };

    use super::*;

    fn unnamed(folder: &Path) -> StoredKey {
        let shared = folder.join("keys/hash");
        StoredKey { folder: shared.clone(), shared, credentials: "digest".into() }
    }

    fn job() -> IdempotencyKey {
        "../job".parse().unwrap()
    }

    /// The entry of a caller, whose claim answers `key` if one is given.
    fn entry(folder: &Path, caller: &str, key: Option<&PrivateKey>) -> StoredKey {
        let claim = key.map(|key| {
            let mut spec =
                ClaimSpec::new(caller.into(), Default::default(), "pool".into(), Default::default());
            spec.wire_guard_public_key = Some(key.public_key());
            Alloc::new(Default::default(), spec, ClaimStatus::pending(vec![], Timestamp::MIN, Timestamp::MIN))
        });
        unnamed(folder).entry_of(&KeyStatus { caller: caller.into(), claim }, &job()).unwrap()
    }

    fn answer(caller: &str) -> Allocation {
        let claim = serde_json::json!({"name": job().digest(caller), "uid": "1"});
        let endpoint = Endpoint::host_port("node".into(), 1);
        serde_json::from_value(serde_json::json!({"pod": {}, "endpoint": endpoint, "claim": claim})).unwrap()
    }

    #[test]
    fn racing_commands_share_one_private_key_for_each_caller_until_it_is_removed() {
        let folder = tempfile::tempdir().unwrap();
        let public = |caller| entry(folder.path(), caller, None).private_key().unwrap().public_key();
        let keys =
            std::thread::scope(|s| [(); 8].map(|()| s.spawn(|| public("a"))).map(|t| t.join().unwrap()));
        assert_eq!(keys, [keys[0]; 8]);
        let others = public("b");
        assert_ne!(others, keys[0]);

        let own = entry(folder.path(), "a", None);
        assert_eq!(fs::metadata(own.folder.join(KEY_FILE)).unwrap().permissions().mode() & 0o777, 0o600);
        let held = own.lock().unwrap();
        assert!(held.is_some() && own.lock().unwrap().is_none());
        assert!(entry(folder.path(), "b", None).lock().unwrap().is_some());
        own.remove().unwrap();
        unnamed(folder.path()).remove().unwrap();
        assert_ne!(public("a"), keys[0]);
        assert_eq!(public("b"), others);
    }

    #[test]
    fn files_without_a_caller_go_to_the_one_whose_claim_they_are_for() {
        let folder = tempfile::tempdir().unwrap();
        let old = unnamed(folder.path());
        let key = old.private_key().unwrap();
        old.save(&answer("last")).unwrap();

        let stranger = entry(folder.path(), "stranger", Some(&PrivateKey::generate()));
        assert!(!stranger.holds(&key) && stranger.allocation().unwrap().is_none());
        stranger.remove().unwrap();

        let first = entry(folder.path(), "first", Some(&key));
        assert!(first.holds(&key) && first.allocation().unwrap().is_none());
        first.remove().unwrap();

        let last = entry(folder.path(), "last", None);
        assert!(last.holds(&key) && !old.holds(&key));
        assert_eq!(last.allocation().unwrap(), Some(answer("last")));
        last.remove().unwrap();
        assert!(!old.shared.exists());
    }
}
