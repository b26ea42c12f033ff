//! The two cipher suites, and a session's keys (13.28 to 13.32). There is no suite without a password or encryption.

use aes::Aes128;
use cbc::cipher::block_padding::NoPadding;
use cbc::cipher::{BlockDecryptMut, BlockEncryptMut, KeyIvInit};
use ring::hmac;
use subtle::ConstantTimeEq;

const BLOCK: usize = 16;

/// Both encrypt with AES-128 in CBC mode.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Suite {
    Sha1 = 3,
    Sha256 = 17,
}

impl Suite {
    /// The stronger comes first.
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha1];

    /// The numbers of those for authentication, integrity and confidentiality.
    pub fn algorithms(self) -> [u8; 3] {
        match self {
            Self::Sha1 => [1, 1, 1],
            Self::Sha256 => [3, 4, 1],
        }
    }

    /// How much of a signature a packet carries.
    pub fn code_bytes(self) -> usize {
        match self {
            Self::Sha1 => 12,
            Self::Sha256 => 16,
        }
    }

    fn key(self, secret: &[u8]) -> hmac::Key {
        match self {
            Self::Sha1 => hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret),
            Self::Sha256 => hmac::Key::new(hmac::HMAC_SHA256, secret),
        }
    }

    pub fn sign(self, secret: &[u8], parts: &[&[u8]]) -> Vec<u8> {
        hmac::sign(&self.key(secret), &parts.concat()).as_ref().into()
    }
}

/// In constant time.
pub(crate) fn is_same(expected: &[u8], offered: &[u8]) -> bool {
    expected.ct_eq(offered).into()
}

pub(crate) struct Keys {
    pub suite: Suite,
    integrity: hmac::Key,
    cipher: [u8; BLOCK],
}

impl Keys {
    /// The constants have 20 bytes, whatever the hash.
    pub fn derive(suite: Suite, session_key: &[u8]) -> Self {
        let [first, second] = [1, 2].map(|byte| suite.sign(session_key, &[&[byte; 20]]));
        Self { suite, integrity: suite.key(&first), cipher: std::array::from_fn(|index| second[index]) }
    }

    pub fn code(&self, signed: &[u8]) -> Vec<u8> {
        hmac::sign(&self.integrity, signed).as_ref()[..self.suite.code_bytes()].into()
    }

    pub fn encrypt(&self, vector: [u8; BLOCK], payload: &[u8]) -> Vec<u8> {
        let padding = (BLOCK - 1 - payload.len() % BLOCK) as u8;
        let padded = Vec::from_iter(payload.iter().copied().chain(1..=padding).chain([padding]));
        let cipher = cbc::Encryptor::<Aes128>::new(&self.cipher.into(), &vector.into());
        [&vector[..], &cipher.encrypt_padded_vec_mut::<NoPadding>(&padded)].concat()
    }

    /// Only for a packet whose code has been checked.
    pub fn decrypt(&self, payload: &[u8]) -> Option<Vec<u8>> {
        let (vector, blocks) = payload.split_first_chunk::<BLOCK>()?;
        let cipher = cbc::Decryptor::<Aes128>::new(&self.cipher.into(), vector.into());
        let mut plain = cipher.decrypt_padded_vec_mut::<NoPadding>(blocks).ok()?;
        let padding = plain.pop()?;
        plain.truncate(plain.len().checked_sub(padding.into())?);
        Some(plain)
    }
}
